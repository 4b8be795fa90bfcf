//! `--metrics`, and the log of connections.

use std::{
    io::{Read, Write},
    net::TcpStream,
    thread,
    time::Duration,
};

use crate::support::Process;

/// Asks the server that printed this line.
pub fn get(line: &str, path: &str) -> String {
    let address = line.trim().strip_prefix("metrics on http://").expect(line);
    let (mut stream, mut response) = (TcpStream::connect(address).unwrap(), String::new());
    write!(
        stream,
        "GET {path} HTTP/1.1\r\nHost: any.name\r\nConnection: close\r\n\r\n"
    )
    .unwrap();
    stream.read_to_string(&mut response).unwrap();
    response
}

#[test]
fn serve_counts_and_logs_its_connections() {
    let (mut server, address) = Process::serve(
        "--metrics 127.0.0.1:0 --token sesame --wait-for 1 --ticks 3",
        &[],
    );
    let line = server.line();
    let page = get(&line, "/metrics");
    for expected in [
        "text/plain; version=0.0.4",
        "\nhecsync_connections 0\n",
        "hecsync_stage_seconds_total{stage=\"pack\"}",
        "hecsync_dropped_total{cause=\"unauthentic\"} 0",
    ] {
        assert!(page.contains(expected), "{page}");
    }
    assert!(get(&line, "/other").starts_with("HTTP/1.1 404"));

    Process::start(&format!("watch {address}"), &[]).fail(1, "refused");
    let is_counted = |_| {
        thread::sleep(Duration::from_millis(20));
        get(&line, "/metrics").contains("hecsync_connections_ended_total{reason=\"refused\"} 1")
    };
    assert!((0..3000).any(is_counted));
    Process::start(&format!("watch {address} --token sesame"), &[]).succeed();
    let log = server.end().stderr;
    assert!(
        log.contains("refused") && log.contains("connected from 127.0.0.1:"),
        "{log}"
    );
}
