//! The inspector's HTTP. `web/test` tests the page itself, in a browser.

use std::{
    io::{Read, Write},
    net::TcpStream,
};

use crate::support::Process;

fn ask(address: &str, request: &str, headers: &str) -> String {
    let mut stream = TcpStream::connect(address).unwrap();
    let request = format!("{request} HTTP/1.1\r\nConnection: close\r\n{headers}\r\n\r\n");
    stream.write_all(request.as_bytes()).unwrap();
    let mut response = Vec::new();
    stream.read_to_end(&mut response).unwrap();
    String::from_utf8_lossy(&response).into()
}

#[test]
fn it_answers_its_own_page_and_no_other_site() {
    let (_server, server) = Process::serve("", &[]);
    let mut watch = Process::start(&format!("watch {server} --web 127.0.0.1:0"), &[]);
    let line = watch.line();
    let address = line.trim().strip_prefix("inspector on http://").unwrap();
    let own = &format!("Host: {address}");
    let _idle = TcpStream::connect(address).unwrap();

    let page = ask(address, "GET /", own);
    assert!(page.contains("<title>hecsync inspector</title>"));
    assert!(page.contains("Content-Security-Policy: default-src 'self'"));
    assert!(ask(address, "GET /status", "Host: localhost:1").contains(r#""position":"Position""#));
    for (request, headers, status) in [
        ("GET /status", "Host: other.example", 403),
        ("GET /status", "Accept: */*", 403),
        (
            "POST /pause",
            &format!("{own}\r\nOrigin: http://other.example"),
            403,
        ),
        ("POST /pause", own, 404),
        ("GET /entity?id=x", own, 404),
        ("GET /../Cargo.toml", own, 404),
        ("DELETE /", own, 405),
        ("POST /pause", &format!("{own}\r\nContent-Length: 1"), 413),
        ("GET /", &format!("{own}{}", "\r\nA: b".repeat(64)), 431),
        ("nonsense", own, 400),
    ] {
        let response = ask(address, request, headers);
        assert!(
            response.starts_with(&format!("HTTP/1.1 {status}")),
            "{request}: {response}"
        );
    }
    Process::start(&format!("run --ticks 1 --web {address}"), &[])
        .fail(1, "cannot serve the inspector");
}
