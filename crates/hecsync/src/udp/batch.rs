//! The datagrams that one system call can send, to any number of peers.

use super::backlog::Flow;
use super::format::MAX_DATAGRAM;
use super::wire::{MAX_RUNS, MAX_SEGMENTS, Path, Run};

/// The system reads them while they are still in the cache.
const MAX_BYTES: usize = 32 << 10;

#[derive(Default)]
pub(super) struct SendBatch {
    runs: Vec<Run>,
    /// The flow of each run.
    flows: Vec<Flow>,
    /// It keeps its length when the batch is cleared, so that nothing is zeroed twice.
    bytes: Vec<u8>,
}

impl SendBatch {
    fn len(&self) -> usize {
        self.runs.last().map_or(0, |run| run.range.end)
    }

    pub fn is_full(&self) -> bool {
        self.runs.len() >= MAX_RUNS || self.len() + MAX_DATAGRAM > MAX_BYTES
    }

    /// Where to write the next datagram.
    pub fn spare(&mut self) -> &mut [u8; MAX_DATAGRAM] {
        let start = self.len();
        if self.bytes.len() < start + MAX_DATAGRAM {
            self.bytes.resize(start + MAX_DATAGRAM, 0);
        }
        (self.bytes[start..].first_chunk_mut()).expect("it has just been made long enough")
    }

    /// Adds the first `len` bytes of the [`spare`](Self::spare) room, which must be some.
    pub fn push(&mut self, flow: Flow, path: Path, len: usize, max_segments: usize) {
        let start = self.len();
        match self.runs.last_mut() {
            Some(run)
                if self.flows.last() == Some(&flow)
                    && run.path == path
                    && len <= run.segment
                    && run.range.len().is_multiple_of(run.segment)
                    && run.datagrams() < max_segments.min(MAX_SEGMENTS) =>
            {
                run.range.end += len;
            }
            _ => {
                self.flows.push(flow);
                self.runs.push(Run {
                    path,
                    range: start..start + len,
                    segment: len,
                });
            }
        }
    }

    pub fn runs(&self) -> &[Run] {
        &self.runs
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The datagrams of one run.
    pub fn datagrams(&self, index: usize) -> impl Iterator<Item = (Flow, Path, &[u8])> {
        let (flow, run) = (self.flows[index], &self.runs[index]);
        let datagrams = self.bytes[run.range.clone()].chunks(run.segment);
        datagrams.map(move |datagram| (flow, run.path, datagram))
    }

    pub fn clear(&mut self) {
        self.runs.clear();
        self.flows.clear();
    }
}
