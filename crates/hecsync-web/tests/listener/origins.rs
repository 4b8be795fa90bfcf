//! The allow-list holds on each of the three ways in.

use std::net::TcpStream;

use hecsync_web::{WebError, WebSettings};

use crate::support::*;

#[tokio::test]
async fn only_listed_origins_and_its_own_get_in() {
    let listed = WebSettings::default()
        .allow_origin("HTTPS://Game.Example:443/")
        .allow_origin("http://localhost:5173");
    for (settings, allows_all) in [
        (listed, false),
        (WebSettings::default().allow_origin("*"), true),
    ] {
        let (listener, _server) = listen(settings).unwrap();
        let (addr, own) = (listener.local_addr(), listener.url());
        let allowed = [
            None,
            Some(&*own),
            Some("https://game.example"),
            Some("http://localhost:5173"),
        ];
        let others = [
            "http://game.example",
            "https://game.example:8443",
            "https://game.example.evil.example",
            "http://localhost:5174",
            "null",
            "",
        ];
        for origin in allowed.into_iter().chain(others.map(Some)) {
            let header = origin.map_or(String::new(), |origin| format!("\r\nOrigin: {origin}"));
            let offer = ask_offer(addr, &format!("Host: {addr}{header}"));
            let outcomes = [
                offer.starts_with("HTTP/1.1 200"),
                !offer.contains("does not allow the origin"),
                web_socket(TcpStream::connect(addr).unwrap(), origin).is_some(),
                web_transport(addr, &hashes(addr), origin).await.is_ok(),
            ];
            assert_eq!(
                outcomes,
                [allows_all || allowed.contains(&origin); 4],
                "{origin:?}"
            );
        }
    }
}

#[test]
fn a_name_that_another_site_points_here_is_not_its_own() {
    let (listener, _server) = listen(WebSettings::default()).unwrap();
    for (host, status) in [
        ("evil.example:80", "403"),
        ("localhost:80", "200"),
        ("[::1]:80", "200"),
    ] {
        let offer = ask_offer(
            listener.local_addr(),
            &format!("Host: {host}\r\nOrigin: http://{host}"),
        );
        assert_eq!(&offer[9..12], status, "{host}");
    }
}

#[test]
fn what_is_no_origin_is_an_error() {
    for text in [
        "game.example",
        "localhost:5173",
        "https://game.example/play",
        "https://*.example",
        "",
    ] {
        let outcome = listen(WebSettings::default().allow_origin(text));
        assert!(
            matches!(outcome, Err(WebError::Origin(named)) if named == text),
            "{text}"
        );
    }
}
