//! `--web`: the inspector page, and the requests behind it.
//!
//! The HTTP server has a thread of its own. It passes requests to the loop that owns the
//! client, so the world is read only while a page is open, and a slow browser holds nothing up.

mod fields;
mod frame;
mod responses;
mod search;
mod timeline;

use std::{
    net::TcpListener,
    path::Path,
    sync::mpsc::{Receiver, SyncSender, sync_channel},
    time::{Duration, Instant},
};

use anyhow::Context;
use hecsync::{Client, NetId, UdpClient};
use hecsync_web::__private::Origins;
use tokio::sync::oneshot;

use crate::{
    dump,
    http::{self, Method, Request, Response, StatusCode, parameter},
    interrupt, pages,
    position::PositionExtractor,
    values,
};
pub use timeline::{Control, Timeline};

const MAX_WAITING: usize = 64;
/// Requests answered between two polls of the client, so that pages cannot starve the client.
const MAX_BATCH: usize = 4;
/// An open page asks at least this often.
const PAGE_INTERVAL: Duration = Duration::from_millis(1500);

#[derive(clap::Args)]
pub struct AccessArgs {
    /// Let the inspector be reached at this origin, such as a TLS proxy's; repeatable
    #[arg(long, value_name = "ORIGIN", requires = "web", value_parser = values::origin)]
    allow_origin: Vec<String>,
}

/// What is inspected.
#[derive(Clone, Copy)]
pub enum Subject<'a> {
    Live(&'a UdpClient),
    Recording(&'a Client, &'a Timeline),
}

impl<'a> Subject<'a> {
    fn client(self) -> &'a Client {
        match self {
            Self::Live(client) => client,
            Self::Recording(client, _) => client,
        }
    }

    fn timeline(self) -> Option<&'a Timeline> {
        match self {
            Self::Live(_) => None,
            Self::Recording(_, timeline) => Some(timeline),
        }
    }
}

/// A request about the world, and where its response goes.
type Pending = (Request, oneshot::Sender<Response>);

pub struct Inspector {
    title: String,
    /// Tells a page that another run has taken the port.
    run: u32,
    requests: Receiver<Pending>,
    last_asked: Option<Instant>,
    /// The datagrams that had come from the server, and when that count last rose.
    heard: (u64, Instant),
}

impl Inspector {
    /// Listens, and says where: on standard output, unless the `dump` goes there.
    pub fn start(
        (address, access): (&str, &AccessArgs),
        title: &str,
        dump: Option<&Path>,
    ) -> anyhow::Result<Self> {
        let listener = TcpListener::bind(address)
            .with_context(|| format!("cannot serve the inspector on {address}"))?;
        let local = listener.local_addr()?;
        dump::report(dump, &format!("inspector on http://{local}"))?;
        if !local.ip().is_loopback() {
            log!("warning: the inspector has no password, so all who reach {local} see the world");
        }
        let (sender, requests) = sync_channel(MAX_WAITING);
        let name = address.rsplit_once(':').map_or(address, |(name, _)| name);
        let own = values::origin(&format!("http://{name}:{}", local.port()));
        let origins = Origins::new(&Vec::from_iter(
            access.allow_origin.iter().cloned().chain(own),
        ))?;
        http::spawn(listener, Some(origins), move |request| {
            respond(request, sender.clone())
        })?;
        Ok(Self {
            title: title.into(),
            run: fastrand::u32(..),
            requests,
            last_asked: None,
            heard: (0, Instant::now()),
        })
    }

    /// Answers the requests that have come, after waiting up to `wait` for the first.
    pub fn serve(
        &mut self,
        subject: Subject<'_>,
        extractor: &PositionExtractor,
        wait: Duration,
    ) -> Option<Control> {
        if let Subject::Live(client) = subject {
            let count = client.transport_stats().datagrams_received;
            if count != self.heard.0 {
                self.heard = (count, Instant::now());
            }
        }
        let first = self.requests.recv_timeout(wait).ok();
        for (request, reply) in first
            .into_iter()
            .chain(self.requests.try_iter())
            .take(MAX_BATCH)
        {
            self.last_asked = Some(Instant::now());
            let control = subject.timeline().and_then(|_| control(&request));
            let response = match control {
                Some(_) => Some(json(true.into())),
                None => self.answer(&request, subject, extractor),
            };
            // The browser may have gone.
            let _ = reply.send(response.unwrap_or_else(|| http::status(StatusCode::NOT_FOUND)));
            if control.is_some() {
                return control;
            }
        }
        None
    }

    fn answer(
        &self,
        request: &Request,
        subject: Subject<'_>,
        extractor: &PositionExtractor,
    ) -> Option<Response> {
        let (client, binary) = (subject.client(), |bytes| {
            http::ok("application/octet-stream", bytes)
        });
        Some(match request.uri().path() {
            "/frame" => {
                let field: Option<String> = parameter(request, "colour");
                binary(frame::current(
                    (subject, self.run),
                    extractor,
                    field.as_deref(),
                ))
            }
            "/earlier" => binary(
                subject
                    .timeline()?
                    .earlier(parameter(request, "index")?)?
                    .to_vec(),
            ),
            "/status" => json(responses::status(
                subject,
                extractor,
                &self.title,
                self.heard.1.elapsed(),
            )),
            "/entity" => json(responses::entity(
                client,
                NetId::from_bits(parameter(request, "id")?),
            )),
            "/find" => json(search::find(client, &parameter::<String>(request, "text")?)),
            _ => return None,
        })
    }

    /// Tells the pages that are open why nothing more comes. With none, it does not wait.
    pub fn finish(self, outcome: &anyhow::Result<()>) {
        let reason = match outcome {
            Err(error) => format!("The program has ended: {error:#}."),
            Ok(()) if interrupt::is_requested() => "The program was stopped.".into(),
            Ok(()) => "The server has stopped.".into(),
        };
        let is_watched = self
            .last_asked
            .is_some_and(|at| at.elapsed() < PAGE_INTERVAL);
        let end = Instant::now()
            + if is_watched {
                PAGE_INTERVAL
            } else {
                Duration::ZERO
            };
        while let Some(left) = end.checked_duration_since(Instant::now())
            && let Ok((_, reply)) = self.requests.recv_timeout(left)
        {
            let _ = reply.send(http::error(StatusCode::GONE, &reason));
        }
    }
}

fn json(value: serde_json::Value) -> Response {
    http::ok("application/json", value.to_string())
}

/// Responds with a file of the page, or else with what [`Inspector::serve`] says.
async fn respond(request: Request, queue: SyncSender<Pending>) -> Response {
    let name = match request.uri().path() {
        "/" => Some("index.html"),
        path => path.strip_prefix('/'),
    };
    if let Some(&(path, bytes)) = pages::SHARED
        .iter()
        .chain(pages::INSPECTOR)
        .find(|file| Some(file.0) == name)
    {
        return http::file(path, bytes);
    }
    let (reply, response) = oneshot::channel();
    // A full queue drops `reply`, which ends the wait below.
    let _ = queue.try_send((request, reply));
    response
        .await
        .unwrap_or_else(|_| http::status(StatusCode::SERVICE_UNAVAILABLE))
}

fn control(request: &Request) -> Option<Control> {
    let speed = || parameter(request, "speed").filter(|speed| (0.01..=100.0).contains(speed));
    match Some(request.uri().path()).filter(|_| request.method() == Method::POST)? {
        "/seek" => parameter(request, "tick").map(Control::Seek),
        "/play" => speed().map(Control::Play),
        "/speed" => speed().map(Control::Speed),
        "/pause" => Some(Control::Pause),
        _ => None,
    }
}
