//! What the TCP port answers: how to reach WebTransport, the WebSocket, and the game's files.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;

use hyper::body::Bytes;

use super::certificates::Certificates;
use super::http::{self, Request, Response, StatusCode};
use super::{Admission, websocket};

pub(super) struct Site {
    pub admission: Admission,
    pub certificates: Arc<Certificates>,
    pub files: HashMap<String, Bytes>,
    pub port: u16,
}

impl Site {
    pub fn respond(&self, request: Request, from: SocketAddr) -> Response {
        let (origin, host) = (
            http::header(&request, "origin"),
            http::header(&request, "host"),
        );
        let response = match request.uri().path() {
            "/hecsync/offer" | "/hecsync/socket"
                if !self.admission.origins.allows(origin, host.unwrap_or("")) =>
            {
                let origin = origin.unwrap_or("");
                http::error(
                    StatusCode::FORBIDDEN,
                    format!("the server does not allow the origin {origin}"),
                )
            }
            "/hecsync/offer" => self.offer(),
            "/hecsync/socket" => return websocket::upgrade(request, from, self.admission.clone()),
            path => return self.file(path),
        };
        // A page that is refused may read why.
        http::with_header(response, "access-control-allow-origin", "*")
    }

    fn offer(&self) -> Response {
        let (port, hashes) = (self.port, self.certificates.hashes());
        // Arrays of numbers print as JSON has them.
        http::ok(
            "application/json",
            format!(r#"{{"port":{port},"certificateHashes":{hashes:?}}}"#),
        )
    }

    fn file(&self, path: &str) -> Response {
        let path = percent_encoding::percent_decode_str(path).decode_utf8_lossy();
        let path = format!(
            "{path}{}",
            if path.ends_with('/') {
                "index.html"
            } else {
                ""
            }
        );
        match self.files.get(&path) {
            Some(contents) => http::file(&path, contents.clone()),
            None => http::status(StatusCode::NOT_FOUND),
        }
    }
}
