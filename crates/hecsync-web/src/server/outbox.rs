//! One connection's datagrams, from the game thread to its socket.
//!
//! What has waited for too long is dropped. The server takes that for loss, and sends the newest
//! state in its place, so a slow page sees the present and not a growing past.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use hecsync::transport::{Peer, Sink};
use hecsync::{Datagram, DisconnectReason};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::slots::lock;

const MAX_AGE: Duration = Duration::from_millis(250);
const MAX_DATAGRAMS: usize = 4096;
/// It says only that its sender is alive. Chromium would drop an empty datagram.
const KEEP_ALIVE: &[u8] = &[0];
/// One is sent after this long with nothing from the game thread.
const KEEP_ALIVE_INTERVAL: Duration = Duration::from_millis(500);
/// How long the last datagrams get, once the server is done with the connection.
const LINGER: Duration = Duration::from_secs(1);

/// It is not a leave: a page that reloads, or that the browser has frozen, may come back for its player.
pub(super) fn closed_by_page() -> DisconnectReason {
    DisconnectReason::Transport("the page was closed".into())
}

/// Gives the server what a page has sent.
pub(super) fn deliver(peer: &Peer, bytes: &[u8]) {
    peer.deliver(if bytes == KEEP_ALIVE { &[] } else { bytes });
}

struct Queue(VecDeque<(Instant, Vec<u8>)>);

impl Queue {
    fn drop_stale(&mut self) {
        let now = Instant::now();
        let stale = self.0.partition_point(|(since, _)| now - *since > MAX_AGE);
        self.0
            .drain(..stale.max(self.0.len().saturating_sub(MAX_DATAGRAMS)));
    }
}

/// The game thread's end.
pub(super) struct Producer {
    gathered: Vec<Vec<u8>>,
    queue: Arc<Mutex<Queue>>,
    changes: watch::Sender<()>,
}

#[derive(Clone)]
pub(super) struct Outbox {
    queue: Arc<Mutex<Queue>>,
    changes: watch::Receiver<()>,
}

pub(super) fn new() -> (Producer, Outbox) {
    // The first one shows the page that datagrams get through.
    let queue = Arc::new(Mutex::new(Queue(
        [(Instant::now(), KEEP_ALIVE.into())].into(),
    )));
    let (sender, changes) = watch::channel(());
    let producer = Producer {
        gathered: Vec::new(),
        queue: Arc::clone(&queue),
        changes: sender,
    };
    (producer, Outbox { queue, changes })
}

impl Sink for Producer {
    fn send(&mut self, datagram: Datagram<'_>) {
        self.gathered.push(datagram.bytes.to_vec());
    }

    fn flush(&mut self) {
        let (now, mut queue) = (Instant::now(), lock(&self.queue));
        queue
            .0
            .extend(self.gathered.drain(..).map(|bytes| (now, bytes)));
        queue.drop_stale();
        drop(queue);
        self.changes.send_replace(());
    }
}

impl Outbox {
    pub fn try_next(&self) -> Option<Vec<u8>> {
        let mut queue = lock(&self.queue);
        queue.drop_stale();
        queue.0.pop_front().map(|(_, bytes)| bytes)
    }

    /// The next datagram, or nothing after the last.
    pub async fn next(&mut self) -> Option<Vec<u8>> {
        loop {
            if let Some(bytes) = self.try_next() {
                return Some(bytes);
            }
            match timeout(KEEP_ALIVE_INTERVAL, self.changes.changed()).await {
                Ok(Ok(())) => {}
                Ok(Err(_)) => return self.try_next(),
                Err(_) => return Some(KEEP_ALIVE.into()),
            }
        }
    }

    /// Ends a while after the server is done with the connection, and so ends every wait for the page.
    pub async fn overdue(mut self) {
        while self.changes.changed().await.is_ok() {}
        sleep(LINGER).await;
    }
}
