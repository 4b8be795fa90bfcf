//! A peer's consecutive packets, which cross laminar's queue as one event.
//!
//! Each event costs an allocation, a turn in a channel and a look in the peer table.

use crate::udp::format::{LAMINAR_PLAIN, MAX_PAYLOAD};
use crate::udp::session::PeerId;

const MAX_BYTES: usize = 16 * MAX_PAYLOAD;

#[derive(Default)]
pub(super) struct Burst {
    /// `None` while it is empty.
    peer: Option<PeerId>,
    /// Plain packets with their headers, each after its length.
    bytes: Vec<u8>,
}

impl Burst {
    pub fn accepts(&self, peer: PeerId) -> bool {
        (self.peer).is_none_or(|own| own == peer && self.bytes.len() < MAX_BYTES)
    }

    /// `payload` is no longer than `MAX_PAYLOAD`.
    pub fn push(&mut self, peer: PeerId, payload: &[u8]) {
        if self.peer.replace(peer).is_none() {
            self.bytes.clear();
        }
        write(&mut self.bytes, payload);
    }

    /// Empties it. [`packets`] reads the bytes.
    pub fn take(&mut self) -> Option<(PeerId, Vec<u8>)> {
        Some((self.peer.take()?, self.bytes.clone()))
    }
}

pub(super) fn packets(mut bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let (len, packet);
        (len, bytes) = bytes.split_first_chunk()?;
        (packet, bytes) = bytes.split_at_checked(u16::from_ne_bytes(*len).into())?;
        Some(packet)
    })
}

/// The bytes of a burst of one packet, which has no payload.
pub(super) fn empty_packet() -> Vec<u8> {
    let mut bytes = Vec::new();
    write(&mut bytes, &[]);
    bytes
}

fn write(bytes: &mut Vec<u8>, payload: &[u8]) {
    let len = (LAMINAR_PLAIN.len() + payload.len()) as u16;
    bytes.extend_from_slice(&len.to_ne_bytes());
    bytes.extend_from_slice(&LAMINAR_PLAIN);
    bytes.extend_from_slice(payload);
}
