//! Certificates are renewed while the listener runs.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use hecsync_web::{WebListener, WebSettings};
use wtransport::Identity;

use crate::support::*;

#[tokio::test]
async fn its_own_is_replaced_by_one_that_pages_were_told_of() {
    let (listener, _server) =
        listen(WebSettings::default().renew_every(Duration::from_secs(2))).unwrap();
    let (addr, first) = (listener.local_addr(), hashes(listener.local_addr()));
    let before = web_transport(addr, &first, None).await.unwrap();

    let second = until(|| Some(hashes(addr)).filter(|now| *now != first));
    assert_eq!(second[0], first[1]);
    assert!(!first.contains(&second[1]));
    assert!(web_transport(addr, &first, None).await.is_ok());
    assert!(web_transport(addr, &first[..1], None).await.is_err());

    until(|| (hashes(addr) != second).then_some(()));
    assert!(web_transport(addr, &first, None).await.is_err());
    assert!(web_transport(addr, &hashes(addr), None).await.is_ok());
    // The game has sent nothing, so this is a keep-alive.
    assert_eq!(*before.receive_datagram().await.unwrap(), [0]);
    assert!(before.quic_connection().close_reason().is_none());
}

fn paths(name: &str) -> [PathBuf; 2] {
    ["chain", "key"]
        .map(|part| Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{name}-{part}.pem")))
}

/// Writes a new certificate and its key, and returns its hash.
fn issue([chain, key]: &[PathBuf; 2]) -> [u8; 32] {
    let identity = Identity::self_signed(["localhost"]).unwrap();
    let certificate = &identity.certificate_chain().as_slice()[0];
    fs::write(chain, certificate.to_pem()).unwrap();
    fs::write(key, identity.private_key().to_secret_pem()).unwrap();
    *certificate.hash().as_ref()
}

#[tokio::test]
async fn files_are_read_again_and_half_a_renewal_changes_nothing() {
    let (files, other) = (paths("renewed"), paths("other"));
    let old = issue(&files);
    let settings = WebSettings::default().certificate_files(&files[0], &files[1]);
    let (listener, _server) = listen(settings.renew_every(Duration::ZERO)).unwrap();
    assert!(listener.url().starts_with("https://"));
    let shows = async |hash| {
        web_transport(listener.local_addr(), &[hash], None)
            .await
            .is_ok()
    };

    let new = issue(&other);
    fs::copy(&other[0], &files[0]).unwrap();
    assert_eq!([shows(old).await, shows(new).await], [true, false]);
    fs::copy(&other[1], &files[1]).unwrap();
    assert_eq!([shows(old).await, shows(new).await], [false, true]);
}

#[test]
fn a_listener_that_cannot_start_names_the_cause() {
    let (files, other) = (paths("good"), paths("unrelated"));
    let _ = [&files, &other].map(issue);
    for ([chain, key], cause) in [
        ([&files[0], &other[1]], "unrelated-key.pem"),
        (
            [&files[1], &files[1]],
            "good-key.pem: it holds no PEM certificate",
        ),
        ([&files[0], &files[0]], "good-chain.pem"),
        ([&PathBuf::from("absent.pem"), &files[1]], "absent.pem"),
    ] {
        let error = listen(WebSettings::default().certificate_files(chain, key)).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
    let (listener, server) = listen(WebSettings::default()).unwrap();
    let bind = |addr| WebListener::bind(addr, server.acceptor(), WebSettings::default());
    let addr = listener.local_addr();
    assert!(
        bind(addr)
            .unwrap_err()
            .to_string()
            .contains(&format!("{addr} (TCP)"))
    );
    assert!(
        bind(server.local_addr())
            .unwrap_err()
            .to_string()
            .contains("cannot listen")
    );
    drop(listener);
    until(|| bind(addr).ok().map(drop));
}
