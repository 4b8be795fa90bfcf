//! What can be set about the listener.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use hyper::body::Bytes;

/// A listener's settings. Approval, time-outs and caps are the server's.
///
/// ```
/// use hecsync_web::WebSettings;
///
/// let settings = WebSettings::default()
///     .allow_origin("https://game.example")
///     .certificate_files("fullchain.pem", "privkey.pem")
///     .file("index.html", b"<h1>Hello</h1>");
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct WebSettings {
    pub(super) origins: Vec<String>,
    pub(super) certificate: Option<(PathBuf, PathBuf)>,
    pub(super) renew_every: Option<Duration>,
    pub(super) public_port: Option<u16>,
    pub(super) files: HashMap<String, Bytes>,
}

impl WebSettings {
    /// Lets the pages of this origin connect, such as `https://game.example`, or with `*` all.
    ///
    /// The listener's own pages always may, if they were opened by IP address, as `localhost`, or
    /// with its certificate. A program that is no browser names no origin, and is not checked.
    pub fn allow_origin(mut self, origin: impl Into<String>) -> Self {
        self.origins.push(origin.into());
        self
    }

    /// The PEM files of a certificate chain that browsers trust, and of its key. The TCP port then
    /// speaks HTTPS and `wss`. The files are read again each minute, so a renewal needs no restart.
    ///
    /// By default the TCP port is not encrypted, and WebTransport has a certificate of its own that
    /// pages accept by its hash.
    pub fn certificate_files(mut self, chain: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        self.certificate = Some((chain.into(), key.into()));
        self
    }

    /// How often the files are read again, or its own certificate is replaced. For that, 6 days is
    /// the default and the most. Open connections are not touched.
    pub fn renew_every(mut self, period: Duration) -> Self {
        self.renew_every = Some(period);
        self
    }

    /// The UDP port that pages are told to dial, where a router or a container maps it to the
    /// listener's. By default it is the listener's own.
    pub fn public_port(mut self, port: u16) -> Self {
        self.public_port = Some(port);
        self
    }

    /// Serves a file to all who ask, so that a game needs no other web server. Its type follows
    /// from its extension, and `index.html` is also its folder's page.
    pub fn file(mut self, path: &str, contents: impl Into<Cow<'static, [u8]>>) -> Self {
        let contents = match contents.into() {
            Cow::Borrowed(bytes) => Bytes::from_static(bytes),
            Cow::Owned(bytes) => bytes.into(),
        };
        self.files
            .insert(format!("/{}", path.trim_start_matches('/')), contents);
        self
    }
}

impl fmt::Debug for WebSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WebSettings")
            .field("origins", &self.origins)
            .field("certificate", &self.certificate)
            .field("renew_every", &self.renew_every)
            .field("public_port", &self.public_port)
            .field("files", &self.files.keys())
            .finish()
    }
}
