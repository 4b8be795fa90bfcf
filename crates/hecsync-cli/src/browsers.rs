//! `--browsers`: admits pages to a server, and serves the viewer.

use std::{
    io::{self, Write},
    path::PathBuf,
};

use hecsync::UdpServer;
use hecsync_web::{__private::PACKAGE, WebError, WebListener, WebSettings};

use crate::{failure::bad_input, pages, values};

#[derive(clap::Args)]
#[command(next_help_heading = "Browsers")]
pub struct BrowserArgs {
    /// Also admit browsers, on this port of both TCP and UDP, and serve them a viewer
    #[arg(long, value_name = "ADDR", value_parser = values::address)]
    browsers: Option<String>,
    /// Let this origin's pages connect, such as https://game.example, or * for all; repeatable
    #[arg(long, value_name = "ORIGIN", requires = "browsers", value_parser = values::origin)]
    allow_origin: Vec<String>,
    /// The UDP port that pages dial, where a router or a container maps it to that of --browsers
    #[arg(long, value_name = "PORT", requires = "browsers")]
    browsers_port: Option<u16>,
    /// Speak HTTPS with this PEM certificate chain, which is read again each minute
    #[arg(long, value_name = "FILE", requires_all = ["browsers", "browsers_key"])]
    browsers_cert: Option<PathBuf>,
    /// The PEM key of --browsers-cert
    #[arg(long, value_name = "FILE", requires = "browsers_cert")]
    browsers_key: Option<PathBuf>,
}

impl BrowserArgs {
    /// Call it before a command's first line, so that a failure comes first.
    pub fn bind(&self, server: &UdpServer) -> anyhow::Result<Option<WebListener>> {
        let Some(address) = &self.browsers else {
            return Ok(None);
        };
        let files = pages::SHARED.iter().chain(pages::VIEWER).chain(&PACKAGE);
        let settings = files.fold(WebSettings::default(), |settings, &(path, bytes)| {
            settings.file(path, bytes)
        });
        // The name that it was told to listen on is its own.
        let own = values::origin(&format!("http://{address}")).ok();
        let mut settings =
            (self.allow_origin.iter().chain(&own)).fold(settings, WebSettings::allow_origin);
        if let Some((chain, key)) = self.browsers_cert.as_ref().zip(self.browsers_key.as_ref()) {
            settings = settings.certificate_files(chain, key);
        }
        let settings = self
            .browsers_port
            .into_iter()
            .fold(settings, WebSettings::public_port);
        match WebListener::bind(address, server.acceptor(), settings) {
            Err(error @ WebError::Certificate(_)) => Err(bad_input(error)),
            listener => Ok(Some(listener?)),
        }
    }
}

pub fn announce(listener: Option<&WebListener>) -> io::Result<()> {
    listener.map_or(Ok(()), |listener| {
        writeln!(io::stdout(), "browsers on {}", listener.url())
    })
}
