//! What travels over the broker, and how it is split to fit. Numbers are little-endian.

use std::collections::HashMap;
use std::{fmt, io};

use hecsync::__cluster::Region;

/// Raised with each change to what nodes and relays exchange.
pub(crate) const VERSION: u8 = 2;
/// The version, the sender's process and number, and the packet's serial, piece and piece count.
const PIECE_HEADER: usize = 1 + 8 + 2 + 4 + 4 + 4;
/// The bytes of incomplete packets that one subject may hold.
const MAX_PARTIAL_BYTES: usize = 512 << 20;
const MAX_PARTIALS: usize = 1024;

/// A subject under `hecsync.WORLD`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    Region(Region),
    Members,
    Process(u64),
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Region(region) => write!(f, "region.{region}"),
            Self::Members => f.write_str("members"),
            Self::Process(process) => write!(f, "to.{process:016x}"),
        }
    }
}

/// A packet that has arrived.
pub struct Incoming {
    pub subject: Subject,
    pub from: Member,
    pub packet: Packet,
}

/// A node or a relay.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Member {
    /// Random, and new at each start.
    pub process: u64,
    pub number: u16,
}

/// For a member's process id and number.
pub(crate) fn random() -> io::Result<u64> {
    getrandom::u64().map_err(|error| io::Error::other(format!("no random numbers: {error}")))
}

/// A stretch of a reliable link's bytes, perhaps empty, and how many have come the other way.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Segment {
    pub link: u64,
    pub received: u64,
    pub offset: u64,
    pub bytes: Vec<u8>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Packet {
    /// Announces a member, with the world's config if it is a node. One that is joining `asks`
    /// all others, which answer it alone.
    Presence {
        asks: bool,
        config: Option<Vec<u8>>,
    },
    /// A running node's regular announcement, with the digest of its config.
    Beacon {
        digest: u64,
    },
    Region {
        frame: u64,
        bytes: Vec<u8>,
    },
    /// Of a link between a node and a relay.
    Segment(Segment),
    /// Of a link between two nodes.
    PeerSegment(Segment),
    /// The sender has closed this link, or does not know it.
    Reset {
        link: u64,
    },
    /// Stands for any packet of another cluster version.
    Foreign {
        version: u8,
    },
}

fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    bytes.split_off(..N)?.try_into().ok()
}

impl Packet {
    /// What the packet counts against a queue's limit.
    pub(crate) fn queued_bytes(&self) -> usize {
        size_of::<Incoming>()
            + match self {
                Self::Region { bytes, .. } => bytes.len(),
                Self::Segment(segment) | Self::PeerSegment(segment) => segment.bytes.len(),
                Self::Presence { config, .. } => config.as_ref().map_or(0, Vec::len),
                _ => 0,
            }
    }

    fn encode(&self) -> Vec<u8> {
        let (kind, numbers, rest): (u8, &[u64], &[u8]) = match self {
            Self::Presence { asks, config: None } => (u8::from(*asks), &[], &[]),
            Self::Presence {
                asks,
                config: Some(config),
            } => (2 + u8::from(*asks), &[], config),
            Self::Region { frame, bytes } => (4, &[*frame], bytes),
            Self::Segment(segment) | Self::PeerSegment(segment) => (
                if matches!(self, Self::Segment(_)) {
                    5
                } else {
                    7
                },
                &[segment.link, segment.received, segment.offset],
                &segment.bytes,
            ),
            Self::Reset { link } => (6, &[*link], &[]),
            Self::Beacon { digest } => (8, &[*digest], &[]),
            Self::Foreign { .. } => (u8::MAX, &[], &[]),
        };
        let mut bytes = vec![kind];
        bytes.extend(numbers.iter().flat_map(|number| number.to_le_bytes()));
        bytes.extend_from_slice(rest);
        bytes
    }

    fn decode(mut bytes: &[u8]) -> Option<Self> {
        let [kind] = take(&mut bytes)?;
        let mut number = || take(&mut bytes).map(u64::from_le_bytes);
        Some(match kind {
            0..4 => Self::Presence {
                asks: kind & 1 != 0,
                config: (kind >= 2).then(|| bytes.to_vec()),
            },
            4 => Self::Region {
                frame: number()?,
                bytes: bytes.to_vec(),
            },
            5 | 7 => [Self::Segment, Self::PeerSegment][usize::from(kind == 7)](Segment {
                link: number()?,
                received: number()?,
                offset: number()?,
                bytes: bytes.to_vec(),
            }),
            6 => Self::Reset { link: number()? },
            8 => Self::Beacon { digest: number()? },
            _ => return None,
        })
    }

    /// The packet as messages of at most `max_payload` bytes.
    pub fn split(&self, from: Member, serial: u32, max_payload: usize) -> Vec<Vec<u8>> {
        let whole = self.encode();
        let pieces = whole.chunks(max_payload.saturating_sub(PIECE_HEADER).max(1));
        let count = pieces.len() as u32;
        let with_header = |(index, piece): (u32, &[u8])| {
            let (process, number) = (from.process.to_le_bytes(), from.number.to_le_bytes());
            let place = [serial, index, count].map(u32::to_le_bytes);
            [
                &[VERSION][..],
                &process,
                &number,
                place.as_flattened(),
                piece,
            ]
            .concat()
        };
        (0..).zip(pieces).map(with_header).collect()
    }
}

/// Puts the packets of one subject together. One that lacks a piece is lost.
#[derive(Default)]
pub struct Assembler {
    /// By process: the packet's serial, its next piece, and the bytes so far.
    partials: HashMap<u64, (u32, u32, Vec<u8>)>,
}

impl Assembler {
    pub fn push(&mut self, mut message: &[u8]) -> Option<(Member, Packet)> {
        let [version] = take(&mut message)?;
        let from = Member {
            process: u64::from_le_bytes(take(&mut message)?),
            number: u16::from_le_bytes(take(&mut message)?),
        };
        if version != VERSION {
            return Some((from, Packet::Foreign { version }));
        }
        let mut number = || take(&mut message).map(u32::from_le_bytes);
        let (serial, index, count) = (number()?, number()?, number()?);
        let partial = self.partials.remove(&from.process);
        if (index, count) == (0, 1) {
            return Some((from, Packet::decode(message)?));
        }
        let mut bytes = match partial {
            _ if index == 0 => Vec::new(),
            Some((known, next, bytes)) if (known, next) == (serial, index) => bytes,
            _ => return None,
        };
        bytes.extend_from_slice(message);
        if index + 1 == count {
            return Some((from, Packet::decode(&bytes)?));
        }
        let others: usize = self.partials.values().map(|partial| partial.2.len()).sum();
        if self.partials.len() >= MAX_PARTIALS || others + bytes.len() > MAX_PARTIAL_BYTES {
            self.partials.clear();
        } else {
            self.partials
                .insert(from.process, (serial, index + 1, bytes));
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FROM: Member = Member {
        process: 7,
        number: 3,
    };

    fn frame(frame: u64) -> Packet {
        Packet::Region {
            frame,
            bytes: (0..=255).cycle().take(1000).collect(),
        }
    }

    #[test]
    fn a_packet_that_lacks_any_piece_is_lost_and_the_next_is_not() {
        let (first, second) = (frame(1).split(FROM, 1, 200), frame(2).split(FROM, 2, 200));
        assert!(first.len() > 2 && first.iter().all(|piece| piece.len() <= 200));
        for lost in 0..first.len() {
            let mut pieces = [first.clone(), second.clone()].concat();
            pieces.remove(lost);
            let mut assembler = Assembler::default();
            let packets: Vec<_> = pieces.iter().filter_map(|p| assembler.push(p)).collect();
            assert_eq!(packets, [(FROM, frame(2))]);
        }
    }

    #[test]
    fn a_cut_message_is_dropped() {
        let whole = &Packet::Reset { link: 9 }.split(FROM, 0, 1000)[0];
        for len in 0..whole.len() {
            assert_eq!(Assembler::default().push(&whole[..len]), None);
        }
    }
}
