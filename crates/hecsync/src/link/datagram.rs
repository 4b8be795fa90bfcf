//! The byte format of every datagram but snapshots.

use std::time::Duration;

use super::fragments::Half;
use super::payloads::PayloadQueue;
use super::stream::Channel;
use crate::error::DisconnectReason;
use crate::ids::PacketSeq;
use crate::varint::{read_varint, write_varint};

/// The largest payload. With a checksum and the UDP transport's framing it stays within 1,200.
pub(crate) const MAX_DATAGRAM: usize = 1164;
/// The most that a kind, a sequence number and a segment number take.
pub(super) const DATA_HEADER: usize = 20;
pub(crate) const MAX_UNRELIABLE: usize = MAX_DATAGRAM - DATA_HEADER - 2;
const MAX_REASON_BYTES: usize = 1024;

const ACK: u8 = 2;
const CONTROL: u8 = 4;
const BULK: u8 = 6;
const MESSAGES: u8 = 8;
const CLOSE: u8 = 10;
const FIRST_HALF: u8 = 12;
const SECOND_HALF: u8 = 14;

/// Snapshots are bit streams that start with a one; all other kinds are even.
pub(crate) fn is_snapshot(payload: &[u8]) -> bool {
    payload.first().is_some_and(|first| first & 1 == 1)
}

/// Which datagrams arrived: runs of received and missing numbers, from the newest down.
#[derive(Debug, Clone, Copy)]
pub(super) struct Ack<'a> {
    /// One past the newest number received; zero if there is none.
    pub end: u64,
    /// How long the newest waited for this acknowledgement.
    pub delay: Duration,
    pub runs: &'a [u8],
}

#[derive(Debug, Default)]
pub(super) struct Data<'a> {
    pub ack: Option<Ack<'a>>,
    pub sequence: Option<PacketSeq>,
    pub segment: Option<(Channel, u64, &'a [u8])>,
    pub messages: Vec<&'a [u8]>,
    pub fragment: Option<(Half, &'a [u8])>,
    pub probe: Option<Probe>,
    pub close: Option<DisconnectReason>,
}

/// What an acknowledgement that names nothing says of the round trip.
#[derive(Debug, Clone, Copy)]
pub(super) struct Probe {
    pub kind: ProbeKind,
    pub time: u16,
}

#[derive(Debug, Clone, Copy)]
pub(super) enum ProbeKind {
    /// Its time is the sender's clock.
    Ping,
    /// Its time is the ping's, plus how long that was held.
    Pong,
    /// Its time is the round trip that the sender measures.
    Report,
}

impl<'a> Data<'a> {
    pub fn parse(payload: &'a [u8]) -> Option<Self> {
        let (&kind, mut rest) = payload.split_first()?;
        let mut data = Self::default();
        match kind {
            ACK => {
                let end = read_varint(&mut rest)?;
                let number = read_varint(&mut rest)?;
                if let (0, Ok(time)) = (end, rest.try_into()) {
                    let kinds = [ProbeKind::Ping, ProbeKind::Pong, ProbeKind::Report];
                    let (kind, time) = (
                        *kinds.get(usize::try_from(number).ok()?)?,
                        u16::from_le_bytes(time),
                    );
                    data.probe = Some(Probe { kind, time });
                }
                let delay = Duration::from_millis(number);
                data.ack = Some(Ack {
                    end,
                    delay,
                    runs: rest,
                });
            }
            CONTROL | BULK => {
                data.sequence = Some(PacketSeq(read_varint(&mut rest)?));
                let channel = if kind == BULK {
                    Channel::Bulk
                } else {
                    Channel::Control
                };
                data.segment = Some((channel, read_varint(&mut rest)?, rest));
            }
            MESSAGES => {
                data.sequence = Some(PacketSeq(read_varint(&mut rest)?));
                while !rest.is_empty() {
                    let len = usize::try_from(read_varint(&mut rest)?).ok()?;
                    data.messages.push(rest.split_off(..len)?);
                }
            }
            FIRST_HALF | SECOND_HALF => {
                data.sequence = Some(PacketSeq(read_varint(&mut rest)?));
                let half = if kind == FIRST_HALF {
                    Half::First
                } else {
                    Half::Second
                };
                data.fragment = Some((half, rest));
            }
            CLOSE => {
                let (&code, text) = rest.split_first()?;
                data.close = Some(DisconnectReason::from_wire(
                    code,
                    str::from_utf8(text).ok()?,
                )?);
            }
            _ => return None,
        }
        Some(data)
    }
}

pub(super) fn write_ack(out: &mut Vec<u8>, ack: Ack<'_>) {
    out.push(ACK);
    write_varint(out, ack.end);
    write_varint(out, ack.delay.as_millis() as u64);
    out.extend_from_slice(ack.runs);
}

pub(super) fn write_segment_header(
    out: &mut Vec<u8>,
    sequence: PacketSeq,
    channel: Channel,
    number: u64,
) {
    out.push(if channel == Channel::Bulk {
        BULK
    } else {
        CONTROL
    });
    write_varint(out, sequence.0);
    write_varint(out, number);
}

/// Takes the oldest `count` of `messages`.
pub(super) fn write_messages(
    out: &mut Vec<u8>,
    sequence: PacketSeq,
    messages: &mut PayloadQueue,
    count: usize,
) {
    out.push(MESSAGES);
    write_varint(out, sequence.0);
    for _ in 0..count {
        write_varint(out, messages.peek().map_or(0, |(len, _)| len as u64));
        messages.pop_into(out);
    }
}

pub(super) fn write_fragment(out: &mut Vec<u8>, sequence: PacketSeq, half: Half, bytes: &[u8]) {
    out.push(if half == Half::First {
        FIRST_HALF
    } else {
        SECOND_HALF
    });
    write_varint(out, sequence.0);
    out.extend_from_slice(bytes);
}

pub(super) fn write_probe(out: &mut Vec<u8>, Probe { kind, time }: Probe) {
    out.extend([ACK, 0, kind as u8]);
    out.extend(time.to_le_bytes());
}

/// Cuts the text so that the payload has at most `max` bytes.
pub(super) fn write_close(out: &mut Vec<u8>, reason: &DisconnectReason, max: usize) {
    let (code, text) = reason.to_wire();
    out.extend([CLOSE, code]);
    out.extend_from_slice(
        &text.as_bytes()[..text.floor_char_boundary(MAX_REASON_BYTES.min(max - 2))],
    );
}
