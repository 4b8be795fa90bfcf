//! An HTTP server with limits, for the listener and for the program's pages.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use http_body_util::Full;
use hyper::body::{Body, Bytes, Incoming};
use hyper::header::{HeaderName, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_rustls::{TlsAcceptor, rustls};

pub use hyper::{Method, StatusCode};

use super::slots::Slots;

const MAX_HEAD_BYTES: usize = 16 << 10;
const MAX_HEADERS: usize = 64;
/// How long a connection may take over its TLS handshake or a request's head, or be idle before one.
const HEAD_TIMEOUT: Duration = Duration::from_secs(15);
/// A connection takes requests for this long, and has as long again for its last response.
/// That ends the wait for a peer that stops reading, for which `hyper` has no time-out.
const CONNECTION_LIFETIME: Duration = Duration::from_secs(30);
/// A large response gets the time on top that it takes at this rate.
const MIN_BYTES_PER_SECOND: u64 = 16 << 10;
/// What the system may hold unsent for a connection, where snapshots would go stale.
#[cfg(target_os = "linux")]
const MAX_UNSENT_BYTES: u32 = 16 << 10;

/// It has no body.
pub type Request = hyper::Request<Incoming>;
/// Its body is whole.
pub type Response = hyper::Response<Full<Bytes>>;

/// A header's value. One that is not ASCII is empty.
pub fn header<'r>(request: &'r Request, name: &str) -> Option<&'r str> {
    Some(request.headers().get(name)?.to_str().unwrap_or(""))
}

/// Sets a header, whose name is in lower case.
pub fn with_header(mut response: Response, name: &'static str, value: &'static str) -> Response {
    (response.headers_mut()).insert(
        HeaderName::from_static(name),
        HeaderValue::from_static(value),
    );
    response
}

/// A response that is never cached.
pub fn ok(content_type: &'static str, body: impl Into<Bytes>) -> Response {
    let headers = [
        ("content-type", content_type),
        ("cache-control", "no-store"),
        ("x-content-type-options", "nosniff"),
    ];
    let response = Response::new(Full::new(body.into()));
    (headers.into_iter()).fold(response, |response, (name, value)| {
        with_header(response, name, value)
    })
}

/// A file, with the type that its extension stands for.
pub fn file(path: &str, contents: impl Into<Bytes>) -> Response {
    let content_type = match path.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css",
        Some("js" | "mjs") => "text/javascript",
        Some("json") => "application/json",
        Some("wasm") => "application/wasm",
        Some("svg") => "image/svg+xml",
        Some("png") => "image/png",
        Some("jpg" | "jpeg") => "image/jpeg",
        _ => "application/octet-stream",
    };
    ok(content_type, contents)
}

/// A failure, with its cause as plain text.
pub fn error(status: StatusCode, cause: impl ToString) -> Response {
    let mut response = ok("text/plain; charset=utf-8", cause.to_string());
    *response.status_mut() = status;
    response
}

/// A failure that its status says all about.
pub fn status(status: StatusCode) -> Response {
    error(status, status)
}

/// For one thread.
pub fn runtime() -> io::Result<Runtime> {
    Builder::new_current_thread().enable_all().build()
}

/// A port, and the cap on its connections.
pub struct Listener {
    listener: TcpListener,
    slots: Slots,
    tls: Option<TlsAcceptor>,
}

impl Listener {
    /// Call it within a [`runtime`].
    pub fn new(listener: std::net::TcpListener, max_connections: usize) -> io::Result<Self> {
        listener.set_nonblocking(true)?;
        Ok(Self {
            listener: TcpListener::from_std(listener)?,
            slots: Slots::new(max_connections),
            tls: None,
        })
    }

    pub(super) fn tls(mut self, config: Option<rustls::ServerConfig>) -> Self {
        self.tls = config.map(|config| Arc::new(config).into());
        self
    }

    /// Answers each `GET` and `POST` that has no body. It never returns, and dropping it ends the
    /// connections that were not upgraded.
    pub async fn serve<F: Future<Output = Response> + Send + 'static>(
        self,
        respond: impl Fn(Request, SocketAddr) -> F + Send + Sync + 'static,
    ) {
        let (respond, mut tasks) = (Arc::new(respond), JoinSet::new());
        loop {
            while tasks.try_join_next().is_some() {}
            let Ok((stream, from)) = self.listener.accept().await else {
                // Out of descriptors, most likely: trying again at once would spin.
                sleep(Duration::from_millis(50)).await;
                continue;
            };
            let Some(slot) = self.slots.take(from) else {
                continue;
            };
            let _ = stream.set_nodelay(true);
            #[cfg(target_os = "linux")]
            let _ = socket2::SockRef::from(&stream).set_tcp_notsent_lowat(MAX_UNSENT_BYTES);
            let (respond, tls) = (Arc::clone(&respond), self.tls.clone());
            tasks.spawn(async move {
                let (_slot, respond) = (slot, |request| respond(request, from));
                match tls {
                    None => converse(stream, respond).await,
                    Some(tls) => {
                        if let Ok(Ok(stream)) = timeout(HEAD_TIMEOUT, tls.accept(stream)).await {
                            converse(stream, respond).await;
                        }
                    }
                }
            });
        }
    }
}

/// A connection that fails concerns only its browser, so errors are dropped.
async fn converse<F: Future<Output = Response>>(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    respond: impl Fn(Request) -> F,
) {
    let (respond, last_bytes) = (&respond, &AtomicU64::new(0));
    let service = service_fn(|request: Request| async move {
        Ok::<_, Infallible>(if !request.body().is_end_stream() {
            status(StatusCode::PAYLOAD_TOO_LARGE)
        } else if ![Method::GET, Method::POST].contains(request.method()) {
            with_header(status(StatusCode::METHOD_NOT_ALLOWED), "allow", "GET, POST")
        } else {
            let response = respond(request).await;
            last_bytes.store(response.body().size_hint().lower(), Relaxed);
            response
        })
    });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIMEOUT)
        .max_buf_size(MAX_HEAD_BYTES)
        .max_headers(MAX_HEADERS)
        .half_close(true)
        .title_case_headers(true)
        .serve_connection(TokioIo::new(stream), service)
        .with_upgrades();
    let mut connection = pin!(connection);
    if timeout(CONNECTION_LIFETIME, &mut connection).await.is_err() {
        connection.as_mut().graceful_shutdown();
        let extra = Duration::from_secs(last_bytes.load(Relaxed) / MIN_BYTES_PER_SECOND);
        let _ = timeout(CONNECTION_LIFETIME + extra, connection).await;
    }
}
