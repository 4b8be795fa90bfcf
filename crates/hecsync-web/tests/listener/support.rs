//! A listener, and the three ways to reach it.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::{Duration, Instant};

use hecsync::udp::UdpSettings;
use hecsync::{Protocol, ServerSettings, UdpServer};
use hecsync_web::{WebListener, WebSettings};
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::{self, WebSocket};
use wtransport::endpoint::ConnectOptions;
use wtransport::error::ConnectingError;
use wtransport::tls::Sha256Digest;
use wtransport::{ClientConfig, Connection, Endpoint};

/// Only a hang takes this long.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub fn server(protocol: Protocol, settings: ServerSettings) -> UdpServer {
    let udp = UdpSettings::default().linger(Duration::ZERO);
    UdpServer::bind_with("127.0.0.1:0", protocol, settings, udp).unwrap()
}

pub fn listen(settings: WebSettings) -> Result<(WebListener, UdpServer), hecsync_web::WebError> {
    let server = server(
        Protocol::builder().build().unwrap(),
        ServerSettings::default(),
    );
    Ok((
        WebListener::bind("127.0.0.1:0", server.acceptor(), settings)?,
        server,
    ))
}

pub fn until<T>(mut answer: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(answer) = answer() {
            return answer;
        }
        assert!(start.elapsed() < PATIENCE);
        std::thread::sleep(Duration::from_millis(20));
    }
}

pub fn ask_offer(addr: SocketAddr, headers: &str) -> String {
    ask(addr, "POST /hecsync/offer", headers)
}

pub fn ask(addr: SocketAddr, request: &str, headers: &str) -> String {
    let (mut stream, mut response) = (TcpStream::connect(addr).unwrap(), String::new());
    write!(
        stream,
        "{request} HTTP/1.1\r\nConnection: close\r\n{headers}\r\n\r\n"
    )
    .unwrap();
    stream.read_to_string(&mut response).unwrap();
    response
}

pub fn hashes(addr: SocketAddr) -> Vec<[u8; 32]> {
    let offer = ask_offer(addr, "Host: localhost");
    let numbers = offer
        .split_once("certificateHashes")
        .unwrap()
        .1
        .split(|c: char| !c.is_ascii_digit());
    let bytes = Vec::from_iter(numbers.filter_map(|number| number.parse::<u8>().ok()));
    bytes.as_chunks().0.into()
}

pub fn web_socket(stream: TcpStream, origin: Option<&str>) -> Option<WebSocket<TcpStream>> {
    let url = format!("ws://{}/hecsync/socket", stream.peer_addr().unwrap());
    let mut request = url.into_client_request().unwrap();
    request
        .headers_mut()
        .extend(origin.map(|origin| (Some(hyper::header::ORIGIN), origin.parse().unwrap())));
    Some(tungstenite::client(request, stream).ok()?.0)
}

pub async fn web_transport(
    addr: SocketAddr,
    hashes: &[[u8; 32]],
    origin: Option<&str>,
) -> Result<Connection, ConnectingError> {
    let config = ClientConfig::builder().with_bind_address((addr.ip(), 0).into());
    let config =
        config.with_server_certificate_hashes(hashes.iter().copied().map(Sha256Digest::new));
    let options = ConnectOptions::builder(format!("https://{addr}/hecsync"));
    let options = origin.into_iter().fold(options, |options, origin| {
        options.add_header("origin", origin)
    });
    Endpoint::client(config.build())
        .unwrap()
        .connect(options)
        .await
}
