//! The listener, and the thread that runs both transports.

mod ack_delay;
mod certificates;
mod error;
pub mod http;
pub mod origins;
mod outbox;
mod quic;
mod settings;
mod site;
mod slots;
mod websocket;
mod webtransport;

use std::net::{SocketAddr, TcpListener, ToSocketAddrs, UdpSocket};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;
use std::{fmt, io, thread};

use hecsync::transport::Acceptor;
use tokio::sync::watch;
use wtransport::tls::WEBTRANSPORT_ALPN;

pub use error::WebError;
pub use settings::WebSettings;

use certificates::Certificates;
use origins::Origins;
use site::Site;

/// How long a drop waits for the connections that are ending.
const LINGER: Duration = Duration::from_millis(500);
/// With port 0, the free TCP port may be taken for UDP.
const PORT_ATTEMPTS: usize = 16;
const MAX_HTTP_CONNECTIONS: usize = 1024;

/// Admits browsers to a server: WebTransport on a UDP port, and WebSocket on the TCP port of the
/// same number. To the game they are connections like any other.
///
/// Once it is dropped it takes no newcomers. Those that are connected stay for as long as the server does.
///
/// ```
/// use hecsync::{Protocol, UdpServer};
/// use hecsync_web::{WebListener, WebSettings};
///
/// let server = UdpServer::bind("127.0.0.1:0", Protocol::builder().build()?)?;
/// let settings = WebSettings::default().allow_origin("https://game.example");
/// let listener = WebListener::bind("127.0.0.1:0", server.acceptor(), settings)?;
/// println!("pages connect to {}", listener.url());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use = "dropping it stops the listening"]
pub struct WebListener {
    addr: SocketAddr,
    is_secure: bool,
    stop: watch::Sender<bool>,
    has_ended: Arc<(Mutex<bool>, Condvar)>,
}

/// What each newcomer is checked against, and added to. Every connection's task holds one.
#[derive(Clone)]
struct Admission {
    acceptor: Acceptor,
    origins: Arc<Origins>,
    stop: watch::Receiver<bool>,
}

impl Admission {
    async fn stopped(&self) {
        let _ = self.stop.clone().wait_for(|&stop| stop).await;
    }
}

impl WebListener {
    /// Listens on `addr`, on a thread of its own. Port 0 picks a free port. A relay's acceptor
    /// is `relay.server().acceptor()`.
    ///
    /// # Errors
    ///
    /// If the port is taken for TCP or UDP, an origin is not one, or the certificate cannot be read.
    pub fn bind(
        addr: impl ToSocketAddrs,
        acceptor: Acceptor,
        settings: WebSettings,
    ) -> Result<Self, WebError> {
        let is_secure = settings.certificate.is_some();
        let origins = Origins::new(&settings.origins)?.under_any_name(is_secure);
        let certificates = Arc::new(Certificates::new(
            settings.certificate,
            settings.renew_every,
        )?);
        let tls = is_secure
            .then(|| certificates.tls_config(b"http/1.1"))
            .transpose()?;
        let (tcp, udp, addr) = bind_both(addr)?;
        let (stop, stopped) = watch::channel(false);
        let admission = Admission {
            acceptor,
            origins: Arc::new(origins),
            stop: stopped,
        };

        let runtime = http::runtime().map_err(WebError::Start)?;
        let (tcp, endpoint) = {
            let _context = runtime.enter();
            let tcp = http::Listener::new(tcp, MAX_HTTP_CONNECTIONS).map_err(WebError::Start)?;
            (
                tcp.tls(tls),
                quic::endpoint(udp, certificates.tls_config(WEBTRANSPORT_ALPN)?)?,
            )
        };
        let site = Site {
            admission: admission.clone(),
            certificates,
            files: settings.files,
            port: settings.public_port.unwrap_or(addr.port()),
        };
        let has_ended = Arc::new((Mutex::new(false), Condvar::new()));
        let (ended, tasks) = (Arc::clone(&has_ended), stop.clone());
        let run = async move {
            tokio::select! {
                () = admission.stopped() => {}
                () = webtransport::listen(&endpoint, &admission) => {}
                () = tcp.serve(move |request, from| std::future::ready(site.respond(request, from))) => {}
            }
            drop(admission);
            tasks.closed().await;
            endpoint.close(0u32.into(), b"");
            let _ = tokio::time::timeout(LINGER / 2, endpoint.wait_idle()).await;
        };
        let work = move || {
            runtime.block_on(run);
            drop(runtime);
            *ended.0.lock().unwrap_or_else(PoisonError::into_inner) = true;
            ended.1.notify_all();
        };
        (thread::Builder::new()
            .name("hecsync-web".into())
            .spawn(work))
        .map_err(WebError::Start)?;
        Ok(Self {
            addr,
            is_secure,
            stop,
            has_ended,
        })
    }

    /// The address that it listens on, with both protocols.
    pub fn local_addr(&self) -> SocketAddr {
        self.addr
    }

    /// That address as a page gives it to `connect`: `http://…`, or `https://…` with
    /// [a certificate](WebSettings::certificate_files).
    pub fn url(&self) -> String {
        format!(
            "http{}://{}",
            if self.is_secure { "s" } else { "" },
            self.addr
        )
    }
}

fn bind_both(addr: impl ToSocketAddrs) -> Result<(TcpListener, UdpSocket, SocketAddr), WebError> {
    let addrs = Vec::from_iter(addr.to_socket_addrs().map_err(WebError::Resolve)?);
    let wanted = *addrs
        .first()
        .ok_or_else(|| WebError::Resolve(io::Error::other("the name has no address")))?;
    let attempt = || {
        let failure = |protocol, addr| {
            move |cause| WebError::Bind {
                protocol,
                addr,
                cause,
            }
        };
        let tcp = TcpListener::bind(&addrs[..]).map_err(failure("TCP", wanted))?;
        let addr = tcp.local_addr().map_err(failure("TCP", wanted))?;
        Ok((
            tcp,
            UdpSocket::bind(addr).map_err(failure("UDP", addr))?,
            addr,
        ))
    };
    let retries = if wanted.port() == 0 { PORT_ATTEMPTS } else { 0 };
    (0..retries).fold(attempt(), |bound, _| bound.or_else(|_| attempt()))
}

impl Drop for WebListener {
    fn drop(&mut self) {
        self.stop.send_replace(true);
        let has_ended = self
            .has_ended
            .0
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        drop((self.has_ended.1).wait_timeout_while(has_ended, LINGER, |has_ended| !*has_ended));
    }
}

impl fmt::Debug for WebListener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("WebListener").field(&self.url()).finish()
    }
}
