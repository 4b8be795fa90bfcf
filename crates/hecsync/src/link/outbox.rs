//! Finished datagrams, and the checksum that guards them on a plain transport.

use super::datagram::MAX_DATAGRAM;
use super::elastic::Elastic;
use crate::error::Error;

const CHECKSUM_BYTES: usize = 4;
/// Differs from zero so that another program's CRC-32 does not pass for ours.
const CHECKSUM_SEED: u32 = u32::from_le_bytes(*b"hecs");
/// Two datagrams of this size hold the largest unreliable message.
const MIN_DATAGRAM_BYTES: usize = 640;
/// A caller that never transmits stops the link instead of filling memory.
const MAX_WAITING_BYTES: usize = 64 << 20;

/// A datagram to hand to the transport.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Datagram<'a> {
    /// Never empty, and within the transport's [limit](TransportTraits::max_datagram_bytes).
    pub bytes: &'a [u8],
    /// Whether it carries reliable data, for a transport that resends by itself.
    pub reliable: bool,
    /// Whether the transport may add more than its overhead, which a budget forbids.
    #[cfg_attr(target_family = "wasm", allow(dead_code))]
    pub(crate) may_pad: bool,
}

/// What the transport under a [`Server`](crate::Server) or [`Client`](crate::Client) provides.
///
/// The default assumes nothing, and adds a 4-byte checksum to each datagram. Both ends must agree
/// on [`authenticated`](Self::authenticated); the rest describes what this end sends.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct TransportTraits {
    authenticated: bool,
    resends: bool,
    overhead_bytes: u16,
    max_datagram_bytes: u16,
}

impl Default for TransportTraits {
    fn default() -> TransportTraits {
        Self {
            authenticated: false,
            resends: false,
            overhead_bytes: 0,
            max_datagram_bytes: (MAX_DATAGRAM + CHECKSUM_BYTES) as u16,
        }
    }
}

impl TransportTraits {
    /// The transport drops altered and foreign datagrams, so no checksum is needed. It may also
    /// hand over an empty datagram to say that the peer is alive.
    #[must_use]
    pub fn authenticated(mut self, authenticated: bool) -> Self {
        self.authenticated = authenticated;
        self
    }

    /// The transport resends the datagrams marked [`reliable`](Datagram::reliable).
    #[must_use]
    pub fn resending(mut self, resends: bool) -> Self {
        self.resends = resends;
        self
    }

    /// The bytes that the transport adds to each datagram, which count against budgets.
    #[must_use]
    pub fn overhead_bytes(mut self, bytes: u16) -> Self {
        self.overhead_bytes = bytes;
        self
    }

    /// The largest datagram that the transport carries from this end: 1,168 bytes by default, which
    /// is also the most that is used. An unreliable message that does not fit goes in two.
    ///
    /// # Errors
    ///
    /// If it is under 640.
    pub fn max_datagram_bytes(mut self, bytes: usize) -> Result<Self, Error> {
        if bytes < MIN_DATAGRAM_BYTES {
            return Err(Error::InvalidSetting(
                "a transport must carry datagrams of 640 bytes",
            ));
        }
        self.max_datagram_bytes = bytes.min(MAX_DATAGRAM + CHECKSUM_BYTES) as u16;
        Ok(self)
    }

    fn checksum_bytes(self) -> usize {
        if self.authenticated {
            0
        } else {
            CHECKSUM_BYTES
        }
    }

    /// The largest payload, which is a datagram without its checksum.
    pub(crate) fn max_payload(self) -> usize {
        (usize::from(self.max_datagram_bytes) - self.checksum_bytes()).min(MAX_DATAGRAM)
    }

    pub(crate) fn is_authenticated(self) -> bool {
        self.authenticated
    }

    pub(crate) fn resends(self) -> bool {
        self.resends
    }
}

#[derive(Debug)]
pub(super) struct Outbox {
    transport: TransportTraits,
    bytes: Elastic<Vec<u8>>,
    ends: Elastic<Vec<(usize, bool)>>,
}

fn checksum(bytes: &[u8]) -> [u8; CHECKSUM_BYTES] {
    let mut hasher = crc32fast::Hasher::new_with_initial(CHECKSUM_SEED);
    hasher.update(bytes);
    hasher.finalize().to_le_bytes()
}

impl Outbox {
    pub fn new(transport: TransportTraits) -> Self {
        Self {
            transport,
            bytes: Elastic::default(),
            ends: Elastic::default(),
        }
    }

    /// What a payload grows by on the wire.
    pub fn overhead(&self) -> usize {
        self.transport.checksum_bytes() + usize::from(self.transport.overhead_bytes)
    }

    pub fn is_full(&self) -> bool {
        self.bytes.len() >= MAX_WAITING_BYTES
    }

    /// The payload of a received datagram, if it is intact.
    pub fn verify<'a>(&self, bytes: &'a [u8]) -> Option<&'a [u8]> {
        let payload = if self.transport.authenticated {
            bytes
        } else {
            let (payload, sum) = bytes.split_last_chunk()?;
            (checksum(payload) == *sum).then_some(payload)?
        };
        (payload.len() <= MAX_DATAGRAM).then_some(payload)
    }

    /// Returns the datagram's size on the wire.
    pub fn push(&mut self, reliable: bool, write: impl FnOnce(&mut Vec<u8>)) -> usize {
        let start = self.bytes.len();
        write(self.bytes.room_for(MAX_DATAGRAM + CHECKSUM_BYTES));
        let size = self.bytes.len() - start;
        debug_assert!(size <= self.transport.max_payload());
        if !self.transport.authenticated {
            let sum = checksum(&self.bytes[start..]);
            self.bytes.extend(sum);
        }
        self.ends.room_for(1).push((self.bytes.len(), reliable));
        size + self.overhead()
    }

    pub fn trim(&mut self) {
        self.bytes.trim();
        self.ends.trim();
    }

    pub fn drain(&mut self, may_pad: bool, mut send: impl FnMut(Datagram<'_>)) {
        let mut start = 0;
        for (end, reliable) in self.ends.drain(..) {
            send(Datagram {
                bytes: &self.bytes[start..end],
                reliable,
                may_pad,
            });
            start = end;
        }
        self.bytes.clear();
    }
}
