//! A peer's consecutive packets, which cross laminar's queue as one event and are padded to leave
//! in few segmented sends.
//!
//! Each event costs an allocation, a turn in a channel and a look in the peer table. Each send
//! costs a trip through the system's network stack, and takes only datagrams of one length.

use crate::udp::format::{self, LAMINAR_PLAIN, MAX_PADDING};
use crate::udp::session::PeerId;
use crate::udp::wire::MAX_SEGMENTS;

/// A burst may take one byte of padding for this many of payload.
const BYTES_PER_PADDING: usize = 100;
/// Before each packet: its length, then its header.
const PREFIX: usize = size_of::<u16>() + LAMINAR_PLAIN.len();

#[derive(Default)]
pub(super) struct Burst {
    /// `None` while it is empty.
    peer: Option<PeerId>,
    may_pad: bool,
    lengths: Vec<usize>,
    /// End to end.
    payloads: Vec<u8>,
}

impl Burst {
    pub fn accepts(&self, peer: PeerId) -> bool {
        (self.peer).is_none_or(|own| own == peer && self.lengths.len() < MAX_SEGMENTS)
    }

    /// `payload` is no longer than `MAX_PAYLOAD`.
    pub fn push(&mut self, peer: PeerId, payload: &[u8], may_pad: bool) {
        if self.peer.replace(peer).is_none() {
            self.lengths.clear();
            self.payloads.clear();
            self.may_pad = true;
        }
        self.may_pad &= may_pad;
        self.lengths.push(payload.len());
        self.payloads.extend_from_slice(payload);
    }

    /// Empties it. [`packets`] reads the bytes.
    pub fn take(&mut self) -> Option<(PeerId, Vec<u8>)> {
        let peer = self.peer.take()?;
        let padding = &mut [0; MAX_SEGMENTS][..self.lengths.len()];
        if self.may_pad {
            choose_padding(
                &self.lengths,
                self.payloads.len() / BYTES_PER_PADDING,
                padding,
            );
        }
        let added = PREFIX * padding.len() + padding.iter().sum::<usize>();
        let mut bytes = Vec::with_capacity(self.payloads.len() + added);
        let mut start = 0;
        for (&len, &padding) in self.lengths.iter().zip(&*padding) {
            write(&mut bytes, &self.payloads[start..start + len], padding);
            start += len;
        }
        Some((peer, bytes))
    }
}

/// Cuts `lengths` into runs, each as long as what is left of `allowance` can make even. The last
/// of a run may stay shorter.
fn choose_padding(lengths: &[usize], mut allowance: usize, padding: &mut [usize]) {
    let mut start = 0;
    while let Some(&first) = lengths.get(start) {
        let (mut last, mut longest, mut sum, mut cost) = (start, first, 0, 0);
        while let Some(&next) = lengths.get(last + 1) {
            sum += lengths[last];
            let needed = longest.max(next) * (last + 1 - start) - sum;
            if needed > allowance.min(MAX_PADDING) {
                break;
            }
            (last, longest, cost) = (last + 1, longest.max(next), needed);
        }
        (start..last).for_each(|index| padding[index] = longest - lengths[index]);
        (start, allowance) = (last + 1, allowance - cost);
    }
}

fn write(bytes: &mut Vec<u8>, payload: &[u8], padding: usize) {
    let len = (LAMINAR_PLAIN.len() + payload.len() + padding) as u16;
    bytes.extend_from_slice(&len.to_ne_bytes());
    bytes.extend_from_slice(&format::plain_header(padding));
    bytes.extend_from_slice(payload);
    bytes.resize(bytes.len() + padding, 0);
}

/// The bytes of a burst of one packet, which has no payload.
pub(super) fn empty_packet() -> Vec<u8> {
    let mut bytes = Vec::new();
    write(&mut bytes, &[], 0);
    bytes
}

pub(super) fn packets(mut bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let (len, packet);
        (len, bytes) = bytes.split_first_chunk()?;
        (packet, bytes) = bytes.split_at_checked(u16::from_ne_bytes(*len).into())?;
        Some(packet)
    })
}
