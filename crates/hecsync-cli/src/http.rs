//! The HTTP server of the inspector and the metrics: its limits, and who may ask it.

use std::{
    convert::Infallible, io, net::IpAddr, pin::pin, str::FromStr, sync::Arc, thread, time::Duration,
};

use http_body_util::Full;
use hyper::{
    Method, StatusCode,
    body::{Body, Bytes, Incoming},
    header::{self, HeaderValue},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{
    net::{TcpListener, TcpStream},
    time::{sleep, timeout},
};

const MAX_CONNECTIONS: usize = 64;
const MAX_HEAD_BYTES: usize = 16 << 10;
const MAX_HEADERS: usize = 64;
/// How long a connection may take over a request's head, or be idle before one.
const HEAD_TIMEOUT: Duration = Duration::from_secs(15);
/// A connection takes requests for this long, and has as long again for its last response.
/// That ends the wait for a peer that stops reading, for which `hyper` has no time-out.
const CONNECTION_LIFETIME: Duration = Duration::from_secs(30);
/// The page loads nothing but its own files, and runs no inline script.
const POLICY: &str = "default-src 'self'; base-uri 'none'; frame-ancestors 'none'";

pub type Request = hyper::Request<Incoming>;
pub type Response = hyper::Response<Full<Bytes>>;

pub fn parameter<T: FromStr>(request: &Request, name: &str) -> Option<T> {
    let mut pairs = request.uri().query()?.split('&');
    pairs
        .find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))?
        .parse()
        .ok()
}

pub fn ok(content_type: &'static str, body: impl Into<Bytes>) -> Response {
    let mut response = Response::new(Full::new(body.into()));
    for (name, value) in [
        ("content-type", content_type),
        ("cache-control", "no-store"),
        ("content-security-policy", POLICY),
        ("x-content-type-options", "nosniff"),
        ("cross-origin-resource-policy", "same-origin"),
    ] {
        response
            .headers_mut()
            .insert(name, HeaderValue::from_static(value));
    }
    response
}

pub fn error(status: StatusCode) -> Response {
    let mut response = ok("text/plain", status.to_string());
    *response.status_mut() = status;
    response
}

/// Serves on a thread of its own. With a `name`, the host that the user asked to listen on, it
/// answers under no other.
pub fn spawn<F: Future<Output = Response> + Send + 'static>(
    listener: std::net::TcpListener,
    name: Option<String>,
    respond: impl Fn(Request) -> F + Send + Sync + 'static,
) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    listener.set_nonblocking(true)?;
    let listener = runtime.block_on(async { TcpListener::from_std(listener) })?;
    let site = Arc::new((name, respond));
    let accept = async move {
        loop {
            match listener.accept().await {
                // Each open connection holds a reference to the site.
                Ok(_) if Arc::strong_count(&site) > MAX_CONNECTIONS => {}
                Ok((stream, _)) => {
                    let site = site.clone();
                    tokio::spawn(async move { serve(stream, site.0.as_deref(), &site.1).await });
                }
                // Out of descriptors, most likely: trying again at once would spin.
                Err(_) => sleep(Duration::from_millis(50)).await,
            }
        }
    };
    thread::Builder::new().spawn(move || runtime.block_on(accept))?;
    Ok(())
}

/// A connection that fails concerns only its browser, so errors are dropped.
async fn serve<F: Future<Output = Response>>(
    stream: TcpStream,
    name: Option<&str>,
    respond: &impl Fn(Request) -> F,
) {
    let _ = stream.set_nodelay(true);
    let service = service_fn(|request| async move {
        Ok::<_, Infallible>(match refusal(&request, name) {
            Some(status) => error(status),
            None => respond(request).await,
        })
    });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIMEOUT)
        .max_buf_size(MAX_HEAD_BYTES)
        .max_headers(MAX_HEADERS)
        .half_close(true)
        .title_case_headers(true)
        .serve_connection(TokioIo::new(stream), service);
    let mut connection = pin!(connection);
    if timeout(CONNECTION_LIFETIME, &mut connection).await.is_err() {
        connection.as_mut().graceful_shutdown();
        let _ = timeout(CONNECTION_LIFETIME, connection).await;
    }
}

fn refusal(request: &Request, name: Option<&str>) -> Option<StatusCode> {
    let header = |name| {
        request
            .headers()
            .get(name)
            .map(|value| value.to_str().unwrap_or(""))
    };
    let host = header(header::HOST).unwrap_or("");
    let is_other_site = |origin: &str| origin.strip_prefix("http://") != Some(host);
    if name.is_some_and(|name| !is_own_host(host, name))
        || header(header::ORIGIN).is_some_and(is_other_site)
    {
        Some(StatusCode::FORBIDDEN)
    } else if !request.body().is_end_stream() {
        Some(StatusCode::PAYLOAD_TOO_LARGE)
    } else if ![Method::GET, Method::POST].contains(request.method()) {
        Some(StatusCode::METHOD_NOT_ALLOWED)
    } else {
        None
    }
}

/// Another site can point a name of its own at this address, so only known names are answered.
fn is_own_host(host: &str, name: &str) -> bool {
    let host = host
        .rsplit_once(':')
        .filter(|(_, port)| port.parse::<u16>().is_ok())
        .map_or(host, |(host, _)| host);
    host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
        || [name, "localhost"]
            .iter()
            .any(|known| host.eq_ignore_ascii_case(known))
}
