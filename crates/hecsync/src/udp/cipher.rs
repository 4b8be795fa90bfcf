//! Seals and opens the datagrams of one session.

use snow::StatelessTransportState;

use super::format::{CLIENT_HEADER, Kind, MAX_DATAGRAM, NONCE_BITS, SERVER_HEADER, SessionId, TAG};
use super::stats::Dropped;

const NONCE_SPAN: u64 = 1 << NONCE_BITS;
const WINDOW_WORDS: usize = 33;
/// One word short of the ring, because the newest word is only partly in use.
const REPLAY_WINDOW: u64 = (WINDOW_WORDS as u64 - 1) * 64;

pub(super) struct Cipher {
    noise: StatelessTransportState,
    /// Set on a client, whose datagrams carry it.
    session: Option<SessionId>,
    next_nonce: u64,
    window: ReplayWindow,
}

pub(super) struct Opened {
    pub len: usize,
    /// No datagram sent after this one has arrived yet.
    pub newest: bool,
}

impl Cipher {
    pub fn new(noise: StatelessTransportState, session: Option<SessionId>) -> Self {
        Self {
            noise,
            session,
            next_nonce: 0,
            window: ReplayWindow::new(),
        }
    }

    /// Returns the datagram's length, or `None` if it would be too long.
    pub fn seal(
        &mut self,
        kind: Kind,
        plain: &[u8],
        out: &mut [u8; MAX_DATAGRAM],
    ) -> Option<usize> {
        let nonce = self.next_nonce;
        self.next_nonce = nonce.checked_add(1)?;
        let first = (kind as u32) << NONCE_BITS | (nonce % NONCE_SPAN) as u32;
        out[..SERVER_HEADER].copy_from_slice(&first.to_be_bytes()[1..]);
        let mut header_len = SERVER_HEADER;
        if let Some(session) = self.session {
            out[SERVER_HEADER..CLIENT_HEADER].copy_from_slice(&session);
            header_len = CLIENT_HEADER;
        }
        let (header, body) = out.split_at_mut(header_len);
        let len = self
            .noise
            .write_message_with_additional_data(nonce, header, plain, body)
            .ok()?;
        Some(header_len + len)
    }

    /// Decrypts into `plain`. A datagram that fails is counted and leaves no other trace.
    pub fn open(
        &mut self,
        datagram: &[u8],
        plain: &mut [u8],
        dropped: &mut Dropped,
    ) -> Option<Opened> {
        let header_len = if self.session.is_some() {
            SERVER_HEADER
        } else {
            CLIENT_HEADER
        };
        if datagram.len() < header_len + TAG {
            dropped.foreign += 1;
            return None;
        }
        let (header, body) = datagram.split_at(header_len);
        let first = u32::from_be_bytes([0, header[0], header[1], header[2]]);
        let nonce = self.window.expand(u64::from(first) % NONCE_SPAN);
        if !self.window.is_fresh(nonce) {
            dropped.replayed += 1;
            return None;
        }
        let Ok(len) = self
            .noise
            .read_message_with_additional_data(nonce, header, body, plain)
        else {
            dropped.unauthentic += 1;
            return None;
        };
        let newest = nonce >= self.window.next;
        self.window.record(nonce);
        Some(Opened { len, newest })
    }
}

/// Which of the latest nonces have arrived.
struct ReplayWindow {
    /// One more than the highest nonce seen.
    next: u64,
    seen: [u64; WINDOW_WORDS],
}

impl ReplayWindow {
    fn new() -> Self {
        Self {
            next: 0,
            seen: [0; WINDOW_WORDS],
        }
    }

    /// The nonce with these low bits that is nearest to the one expected.
    fn expand(&self, low_bits: u64) -> u64 {
        let lowest = self.next.saturating_sub(NONCE_SPAN / 2);
        lowest + low_bits.wrapping_sub(lowest) % NONCE_SPAN
    }

    fn slot(word: u64) -> usize {
        (word % WINDOW_WORDS as u64) as usize
    }

    fn is_fresh(&self, nonce: u64) -> bool {
        nonce >= self.next
            || self.next - nonce <= REPLAY_WINDOW
                && self.seen[Self::slot(nonce / 64)] >> (nonce % 64) & 1 == 0
    }

    fn record(&mut self, nonce: u64) {
        for word in (self.next.div_ceil(64)..=nonce / 64).take(WINDOW_WORDS) {
            self.seen[Self::slot(word)] = 0;
        }
        self.seen[Self::slot(nonce / 64)] |= 1 << (nonce % 64);
        self.next = self.next.max(nonce + 1);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn the_window_agrees_with_a_set_across_wraps_of_the_short_nonce() {
        let (mut window, mut seen) = (ReplayWindow::new(), HashSet::new());
        for step in 0..300_000_u64 {
            let random = xxhash_rust::xxh64::xxh64(&step.to_le_bytes(), 0);
            let reach = if step % 1000 == 0 { 100_000 } else { 40 };
            let nonce = match random % 3 {
                0 => window.next + (random >> 8) % reach,
                _ => window.next.saturating_sub((random >> 8) % 2200),
            };
            assert_eq!(window.expand(nonce % NONCE_SPAN), nonce);
            let fresh = nonce + REPLAY_WINDOW >= window.next && seen.insert(nonce);
            assert_eq!(window.is_fresh(nonce), fresh, "nonce {nonce}");
            if fresh {
                window.record(nonce);
            }
        }
        assert!(window.next > NONCE_SPAN);
    }
}
