//! `--web`: the inspector page, and the requests behind it.
//!
//! Connections have threads of their own. They pass their questions to the loop that owns the
//! client, so the world is read only while a page is open, and a slow browser holds nothing up.

mod answers;
mod http;

use std::{
    net::TcpListener,
    path::Path,
    sync::mpsc::{Receiver, SyncSender, sync_channel},
    time::Duration,
};

use anyhow::Context;
use hecsync::{Client, NetId};

use crate::{dump, lens::Lens};
use http::{Request, Response};

const MAX_WAITING: usize = 64;
/// Questions answered between two looks at the server, so that pages cannot starve the client.
const MAX_BATCH: usize = 4;

macro_rules! page_file {
    ($name:literal, $kind:literal) => {
        (
            $name,
            $kind,
            include_str!(concat!("../../web/page/", $name)),
        )
    };
}

const FILES: [(&str, &str, &str); 8] = [
    page_file!("index.html", "text/html; charset=utf-8"),
    page_file!("style.css", "text/css"),
    page_file!("icon.svg", "image/svg+xml"),
    page_file!("main.js", "text/javascript"),
    page_file!("api.js", "text/javascript"),
    page_file!("map.js", "text/javascript"),
    page_file!("charts.js", "text/javascript"),
    page_file!("panels.js", "text/javascript"),
];

/// Where a recording's playback is.
pub struct Timeline {
    pub first: u64,
    pub last: u64,
    pub playing: bool,
    /// Nothing until the first page starts it, so that no tick goes by unseen.
    pub speed: Option<f64>,
    pub problem: Option<String>,
}

/// What the page asks of a recording's playback.
pub enum Control {
    Seek(u64),
    /// At this multiple of the recorded rate.
    Play(f64),
    Pause,
}

pub struct Inspector {
    title: String,
    questions: Receiver<(Request, SyncSender<Response>)>,
}

impl Inspector {
    /// Listens, and says where: on standard output, unless the `dump` goes there.
    pub fn start(address: &str, title: &str, dump: Option<&Path>) -> anyhow::Result<Self> {
        let listener = TcpListener::bind(address)
            .with_context(|| format!("cannot serve the inspector on {address}"))?;
        let local = listener.local_addr()?;
        dump::report(dump, &format!("inspector on http://{local}"))?;
        if !local.ip().is_loopback() {
            log!("warning: the inspector has no password, so all who reach {local} see the world");
        }
        let (ask, questions) = sync_channel(MAX_WAITING);
        let name = address.rsplit_once(':').map_or(address, |(name, _)| name);
        http::spawn(listener, name.into(), move |request| {
            let name = if request.path == "/" {
                "/index.html"
            } else {
                &request.path
            }
            .strip_prefix('/');
            if let Some(&(_, kind, text)) = FILES.iter().find(|file| Some(file.0) == name) {
                return Response::ok(kind, text);
            }
            let (reply, response) = sync_channel(1);
            let answered = ask
                .try_send((request, reply))
                .ok()
                .and_then(|()| response.recv().ok());
            answered.unwrap_or_else(|| Response::error("503 Service Unavailable"))
        });
        Ok(Self {
            title: title.into(),
            questions,
        })
    }

    /// Answers the questions that have come, after waiting up to `wait` for the first.
    pub fn serve(
        &self,
        client: &Client,
        lens: &Lens,
        timeline: Option<&Timeline>,
        wait: Duration,
    ) -> Option<Control> {
        let first = self.questions.recv_timeout(wait).ok();
        for (request, reply) in first
            .into_iter()
            .chain(self.questions.try_iter())
            .take(MAX_BATCH)
        {
            let control = timeline.and_then(|_| control(&request));
            let json =
                |value: serde_json::Value| Response::ok("application/json", value.to_string());
            let response = match (request.path.as_str(), request.parameter("id")) {
                _ if control.is_some() => json(true.into()),
                ("/frame", _) => Response::ok(
                    "application/octet-stream",
                    answers::frame(client, lens, timeline),
                ),
                ("/status", _) => json(answers::status(
                    client,
                    lens,
                    &self.title,
                    timeline.is_none(),
                )),
                ("/entity", Some(id)) => json(answers::entity(client, NetId::from_bits(id))),
                _ => Response::error("404 Not Found"),
            };
            // The browser may have gone.
            let _ = reply.send(response);
            if control.is_some() {
                return control;
            }
        }
        None
    }
}

fn control(request: &Request) -> Option<Control> {
    match Some(request.path.as_str()).filter(|_| request.is_post)? {
        "/seek" => request.parameter("tick").map(Control::Seek),
        "/play" => request
            .parameter("speed")
            .filter(|speed| (0.01..=100.0).contains(speed))
            .map(Control::Play),
        "/pause" => Some(Control::Pause),
        _ => None,
    }
}
