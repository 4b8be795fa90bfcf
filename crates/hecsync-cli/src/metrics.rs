//! `--metrics`: a server's figures, for Prometheus to scrape.

use std::{
    future,
    io::{self, Write},
    net::TcpListener,
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, Instant},
};

use anyhow::Context;
use hecsync::Metrics;

use crate::http;

/// A scrape gets figures that are at most this old, and never waits for a tick.
const REFRESH_INTERVAL: Duration = Duration::from_millis(100);

pub struct MetricsPage {
    latest: Arc<Mutex<Metrics>>,
    refreshed: Instant,
}

/// Takes the address first, so that a failure comes before a command's first line.
pub fn bind(address: Option<&str>) -> anyhow::Result<Option<TcpListener>> {
    let bind = |address| {
        TcpListener::bind(address).with_context(|| format!("cannot serve metrics on {address}"))
    };
    address.map(bind).transpose()
}

impl MetricsPage {
    /// Serves on a thread of its own, and says where.
    pub fn start(listener: TcpListener, first: Metrics) -> anyhow::Result<Self> {
        let (local, latest) = (listener.local_addr()?, Arc::new(Mutex::new(first)));
        let shared = latest.clone();
        // Prometheus may know this machine by any name.
        http::spawn(listener, None, move |request| {
            future::ready(match request.uri().path() {
                "/metrics" => {
                    let metrics = shared.lock().unwrap_or_else(PoisonError::into_inner);
                    http::ok(Metrics::CONTENT_TYPE, metrics.to_string())
                }
                _ => http::status(http::StatusCode::NOT_FOUND),
            })
        })?;
        writeln!(io::stdout(), "metrics on http://{local}")?;
        Ok(Self {
            latest,
            refreshed: Instant::now(),
        })
    }

    pub fn refresh(&mut self, metrics: impl FnOnce() -> Metrics) {
        if self.refreshed.elapsed() >= REFRESH_INTERVAL {
            let metrics = metrics();
            *self.latest.lock().unwrap_or_else(PoisonError::into_inner) = metrics;
            self.refreshed = Instant::now();
        }
    }
}
