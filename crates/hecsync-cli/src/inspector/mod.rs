//! `--web`: the inspector page, and the requests behind it.
//!
//! The HTTP server has a thread of its own. It passes requests to the loop that owns the
//! client, so the world is read only while a page is open, and a slow browser holds nothing up.

mod responses;
mod timeline;

use std::{
    net::TcpListener,
    path::Path,
    sync::mpsc::{Receiver, SyncSender, sync_channel},
    time::Duration,
};

use anyhow::Context;
use hecsync::{Client, NetId};
use hyper::{Method, StatusCode};
use tokio::sync::oneshot;

use crate::{
    dump,
    http::{self, Request, Response, parameter},
    position::PositionExtractor,
};
pub use timeline::{Control, Timeline};

const MAX_WAITING: usize = 64;
/// Requests answered between two polls of the client, so that pages cannot starve the client.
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

/// A request about the world, and where its response goes.
type Pending = (Request, oneshot::Sender<Response>);

pub struct Inspector {
    title: String,
    requests: Receiver<Pending>,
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
        let (sender, requests) = sync_channel(MAX_WAITING);
        let name = address.rsplit_once(':').map_or(address, |(name, _)| name);
        http::spawn(listener, Some(name.into()), move |request| {
            respond(request, sender.clone())
        })?;
        Ok(Self {
            title: title.into(),
            requests,
        })
    }

    /// Answers the requests that have come, after waiting up to `wait` for the first.
    pub fn serve(
        &self,
        client: &Client,
        extractor: &PositionExtractor,
        timeline: Option<&Timeline>,
        wait: Duration,
    ) -> Option<Control> {
        let first = self.requests.recv_timeout(wait).ok();
        for (request, reply) in first
            .into_iter()
            .chain(self.requests.try_iter())
            .take(MAX_BATCH)
        {
            let control = timeline.and_then(|_| control(&request));
            let json = |value: serde_json::Value| http::ok("application/json", value.to_string());
            let response = match (request.uri().path(), parameter(&request, "id")) {
                _ if control.is_some() => json(true.into()),
                ("/frame", _) => http::ok(
                    "application/octet-stream",
                    responses::frame(client, extractor, timeline),
                ),
                ("/status", _) => json(responses::status(
                    client,
                    extractor,
                    &self.title,
                    timeline.is_none(),
                )),
                ("/entity", Some(id)) => json(responses::entity(client, NetId::from_bits(id))),
                _ => http::error(StatusCode::NOT_FOUND),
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

/// Responds with a file of the page, or else with what [`Inspector::serve`] says.
async fn respond(request: Request, queue: SyncSender<Pending>) -> Response {
    let name = match request.uri().path() {
        "/" => Some("index.html"),
        path => path.strip_prefix('/'),
    };
    if let Some(&(_, kind, text)) = FILES.iter().find(|file| Some(file.0) == name) {
        return http::ok(kind, text);
    }
    let (reply, response) = oneshot::channel();
    // A full queue drops `reply`, which ends the wait below.
    let _ = queue.try_send((request, reply));
    response
        .await
        .unwrap_or_else(|_| http::error(StatusCode::SERVICE_UNAVAILABLE))
}

fn control(request: &Request) -> Option<Control> {
    match Some(request.uri().path()).filter(|_| request.method() == Method::POST)? {
        "/seek" => parameter(request, "tick").map(Control::Seek),
        "/play" => parameter(request, "speed")
            .filter(|speed| (0.01..=100.0).contains(speed))
            .map(Control::Play),
        "/pause" => Some(Control::Pause),
        _ => None,
    }
}
