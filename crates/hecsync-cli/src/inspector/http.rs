//! Just enough HTTP for one page, with every resource bounded.

use std::{
    io::{self, Read, Write},
    net::{IpAddr, TcpListener, TcpStream},
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

const MAX_CONNECTIONS: usize = 64;
const MAX_HEAD_BYTES: usize = 16 << 10;
const MAX_HEADERS: usize = 64;
/// How long a connection may take over a request, or be idle before one.
const PATIENCE: Duration = Duration::from_secs(15);
/// The page loads nothing but its own files, and runs no inline script.
const POLICY: &str = "default-src 'self'; base-uri 'none'; frame-ancestors 'none'";

pub struct Request {
    pub is_post: bool,
    pub path: String,
    query: String,
}

impl Request {
    pub fn parameter<T: std::str::FromStr>(&self, name: &str) -> Option<T> {
        self.query
            .split('&')
            .find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))?
            .parse()
            .ok()
    }
}

pub struct Response {
    status: &'static str,
    kind: &'static str,
    body: Vec<u8>,
}

impl Response {
    pub fn ok(kind: &'static str, body: impl Into<Vec<u8>>) -> Self {
        Self {
            status: "200 OK",
            kind,
            body: body.into(),
        }
    }

    pub fn error(status: &'static str) -> Self {
        Self {
            status,
            kind: "text/plain",
            body: status.into(),
        }
    }

    fn write(&self, stream: &mut TcpStream) -> io::Result<()> {
        let head = format!(
            "HTTP/1.1 {}\r\nContent-Type: {}\r\nContent-Length: {}\r\nCache-Control: no-store\r\n\
             Content-Security-Policy: {POLICY}\r\nX-Content-Type-Options: nosniff\r\n\
             Cross-Origin-Resource-Policy: same-origin\r\n\r\n",
            self.status,
            self.kind,
            self.body.len()
        );
        stream.write_all(head.as_bytes())?;
        stream.write_all(&self.body)
    }
}

/// Answers requests on threads of their own. `name` is the host that the user asked to listen on.
pub fn spawn(
    listener: TcpListener,
    name: String,
    answer: impl Fn(Request) -> Response + Send + Sync + 'static,
) {
    let site = Arc::new((name, answer));
    thread::spawn(move || {
        for stream in listener.incoming() {
            let Ok(stream) = stream else {
                // Out of descriptors, most likely: trying again at once would spin.
                thread::sleep(Duration::from_millis(50));
                continue;
            };
            if Arc::strong_count(&site) <= MAX_CONNECTIONS {
                let site = site.clone();
                // A connection that fails or gets no thread concerns only its browser.
                let _ = thread::Builder::new().spawn(move || converse(stream, &site.0, &site.1));
            }
        }
    });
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

fn admit(head: &httparse::Request<'_, '_>, name: &str) -> Result<Request, &'static str> {
    let header = |wanted: &str| {
        let header = head
            .headers
            .iter()
            .find(|header| header.name.eq_ignore_ascii_case(wanted))?;
        Some(String::from_utf8_lossy(header.value))
    };
    let host = header("host")
        .filter(|host| is_own_host(host, name))
        .ok_or("403 Forbidden")?;
    if header("origin").is_some_and(|origin| origin.strip_prefix("http://") != Some(&host)) {
        return Err("403 Forbidden");
    }
    if header("transfer-encoding").is_some()
        || header("content-length").is_some_and(|length| length != "0")
    {
        return Err("413 Content Too Large");
    }
    let is_post = match head.method {
        Some("GET") => false,
        Some("POST") => true,
        _ => return Err("405 Method Not Allowed"),
    };
    let target = head.path.unwrap_or_default();
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    Ok(Request {
        is_post,
        path: path.into(),
        query: query.into(),
    })
}

fn converse(
    mut stream: TcpStream,
    name: &str,
    answer: impl Fn(Request) -> Response,
) -> io::Result<()> {
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.set_write_timeout(Some(PATIENCE))?;
    let (mut buffer, mut filled, mut since) = (vec![0; MAX_HEAD_BYTES], 0, Instant::now());
    loop {
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut head = httparse::Request::new(&mut headers);
        let used = match head.parse(&buffer[..filled]) {
            Ok(httparse::Status::Complete(used)) => used,
            Ok(httparse::Status::Partial)
                if filled < MAX_HEAD_BYTES && since.elapsed() < PATIENCE =>
            {
                match stream.read(&mut buffer[filled..])? {
                    0 => return Ok(()),
                    count => filled += count,
                }
                continue;
            }
            _ => return Response::error("400 Bad Request").write(&mut stream),
        };
        let asks_to_close = |header: &httparse::Header<'_>| {
            header.name.eq_ignore_ascii_case("connection")
                && header.value.eq_ignore_ascii_case(b"close")
        };
        let is_last = head.version == Some(0) || head.headers.iter().any(asks_to_close);
        match admit(&head, name) {
            Ok(request) => answer(request).write(&mut stream)?,
            Err(status) => return Response::error(status).write(&mut stream),
        }
        if is_last {
            return Ok(());
        }
        buffer.copy_within(used..filled, 0);
        (filled, since) = (filled - used, Instant::now());
    }
}
