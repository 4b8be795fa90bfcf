//! Consecutive datagrams that one system call can send, by segmentation offload.

use super::backlog::Flow;
use super::wire::Path;

/// A queue on the way may drop a batch as a whole, so it stays well under the system's limit.
const MAX_SEGMENTS: usize = 16;

/// Datagrams for one path, end to end. All have one length, but for a shorter last one.
#[derive(Default)]
pub(super) struct SendBatch {
    /// `None` while it is empty.
    route: Option<(Flow, Path)>,
    segment: usize,
    bytes: Vec<u8>,
}

impl SendBatch {
    /// Whether a datagram of `len` bytes can be pushed.
    pub fn accepts(&self, flow: Flow, path: Path, len: usize, max_segments: usize) -> bool {
        self.route.is_none_or(|route| {
            route == (flow, path)
                && len <= self.segment
                && self.bytes.len().is_multiple_of(self.segment)
                && self.bytes.len() < self.segment * max_segments.min(MAX_SEGMENTS)
        })
    }

    /// `datagram` must not be empty.
    pub fn push(&mut self, flow: Flow, path: Path, datagram: &[u8]) {
        if self.route.replace((flow, path)).is_none() {
            self.segment = datagram.len();
            self.bytes.clear();
        }
        self.bytes.extend_from_slice(datagram);
    }

    /// Empties it. The last value is the length of a segment.
    pub fn take(&mut self) -> Option<(Flow, Path, &[u8], usize)> {
        let (flow, path) = self.route.take()?;
        Some((flow, path, &self.bytes, self.segment))
    }
}
