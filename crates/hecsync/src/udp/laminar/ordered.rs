//! laminar's reliable-ordered mode, fenced in.
//!
//! | laminar's fault | The guard |
//! |---|---|
//! | It has no resend timer, and only reliable packets carry acks | A reliable packet every beat, empty if need be |
//! | An ack covers 33 packets | 16 packets a beat, resends included |
//! | At 513 in flight it drops the connection and renumbers in silence | Its check is never called; ours ends the session with a reason |
//! | Fragments arrive corrupt, twice or out of order | Nothing is fragmented |
//! | A peer can open 256 streams, or send fragments | The bytes that would say so are not on the wire |
//! | It holds 32,768 packets behind a gap | Packets past the window are refused |

use std::collections::VecDeque;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::{Duration, Instant};

use laminar::{Config, Connection, ConnectionMessenger, Packet, SocketEvent, VirtualConnection};

use crate::udp::format::{LAMINAR_PLAIN, MAX_PAYLOAD};

pub(super) const UPDATE_INTERVAL: Duration = Duration::from_millis(16);
const PACKETS_PER_BEAT: i32 = 16;
/// How far the sender may run ahead of its oldest unacknowledged packet.
const WINDOW: usize = 256;
/// How far behind a duplicate may be and still be acknowledged.
const DUPLICATE_REACH: u16 = 4096;
/// laminar resends every lost nudge, all at once, so they slow down while no ack comes.
const QUIET_AFTER: Duration = Duration::from_millis(250);
const QUIET_NUDGE_INTERVAL: Duration = Duration::from_millis(128);
const MAX_IN_FLIGHT: u16 = 1024;
/// Room for the largest message, twice.
const MAX_BACKLOG_BYTES: usize = 32 << 20;
/// What a queue entry costs beyond its payload.
const BACKLOG_ENTRY_BYTES: usize = 64;

const ACK_HEADER: usize = 8;
/// The ack header, then the packet's place in the stream.
const DATA_HEADER: usize = ACK_HEADER + 2;
const NUDGE_PREFIX: [u8; 5] = [LAMINAR_PLAIN[0], LAMINAR_PLAIN[1], 0, 1, 0];
const DATA_PREFIX: [u8; 5] = [LAMINAR_PLAIN[0], LAMINAR_PLAIN[1], 0, 1, 2];
const STREAM: u8 = 0;
const NOWHERE: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::UNSPECIFIED), 0);

/// One peer's reliable stream, in both directions.
pub(super) struct OrderedStream {
    laminar: VirtualConnection,
    output: Output,
    backlog: VecDeque<Vec<u8>>,
    backlog_bytes: usize,
    /// From `oldest_place` on: the sequence number that last carried each unacknowledged packet.
    unacked: VecDeque<Option<u16>>,
    oldest_place: u16,
    expected_place: u16,
    /// Packets left in this beat. A burst of resends leaves a debt.
    allowance: i32,
    next_beat: Instant,
    last_sent: Option<Instant>,
    latest_ack: u16,
    latest_ack_at: Instant,
}

/// A frame that no honest peer sends.
pub(super) struct Malformed;

/// Collects what laminar emits.
struct Output {
    config: Config,
    packets: Vec<Vec<u8>>,
    delivered: Vec<Packet>,
}

impl ConnectionMessenger<SocketEvent> for Output {
    fn config(&self) -> &Config {
        &self.config
    }

    fn send_event(&mut self, _: &SocketAddr, event: SocketEvent) {
        if let SocketEvent::Packet(packet) = event
            && !packet.payload().is_empty()
        {
            self.delivered.push(packet);
        }
    }

    fn send_packet(&mut self, _: &SocketAddr, packet: &[u8]) {
        self.packets.push(packet.to_vec());
    }
}

impl OrderedStream {
    pub fn new(time: Instant) -> Self {
        let config = Config {
            fragment_size: MAX_PAYLOAD as u16,
            fragment_reassembly_buffer_size: 1,
            ..Config::default()
        };
        Self {
            laminar: VirtualConnection::new(NOWHERE, &config, time),
            output: Output {
                config,
                packets: Vec::new(),
                delivered: Vec::new(),
            },
            backlog: VecDeque::new(),
            backlog_bytes: 0,
            unacked: VecDeque::new(),
            oldest_place: 0,
            expected_place: 0,
            allowance: 0,
            next_beat: time,
            last_sent: None,
            latest_ack: u16::MAX,
            latest_ack_at: time,
        }
    }

    pub fn carries_data(frame: &[u8]) -> bool {
        frame.len() > ACK_HEADER
    }

    pub fn push(&mut self, payload: &[u8]) {
        self.backlog_bytes += payload.len() + BACKLOG_ENTRY_BYTES;
        self.backlog.push_back(payload.to_vec());
    }

    pub fn is_flushed(&self) -> bool {
        self.backlog.is_empty() && self.unacked.is_empty()
    }

    pub fn is_overrun(&self) -> bool {
        self.backlog_bytes > MAX_BACKLOG_BYTES || self.laminar.packets_in_flight() > MAX_IN_FLIGHT
    }

    pub fn handle_frame(
        &mut self,
        time: Instant,
        frame: &[u8],
        mut deliver: impl FnMut(&[u8]),
    ) -> Result<(), Malformed> {
        let packet = match frame.split_first_chunk::<DATA_HEADER>() {
            None if frame.len() == ACK_HEADER => [&NUDGE_PREFIX, frame].concat(),
            Some((header, payload)) if (1..=MAX_PAYLOAD).contains(&payload.len()) => {
                let ahead = u16_at(header, ACK_HEADER).wrapping_sub(self.expected_place);
                if usize::from(ahead) >= WINDOW && ahead.wrapping_neg() > DUPLICATE_REACH {
                    return Err(Malformed);
                }
                [&DATA_PREFIX, &header[..], &[STREAM], payload].concat()
            }
            _ => return Err(Malformed),
        };
        self.note_acks(time, frame);
        self.laminar.process_packet(&mut self.output, &packet, time);
        for packet in self.output.delivered.drain(..) {
            self.expected_place = self.expected_place.wrapping_add(1);
            deliver(packet.payload());
        }
        Ok(())
    }

    /// Reads the acks alongside laminar, which does not say what has arrived.
    fn note_acks(&mut self, time: Instant, frame: &[u8]) {
        let ack = u16_at(frame, 2);
        let earlier = u64::from(u16_at(frame, 4)) << 16 | u64::from(u16_at(frame, 6));
        let acked = earlier << 1 | 1;
        if (ack.wrapping_sub(self.latest_ack) as i16) > 0 {
            (self.latest_ack, self.latest_ack_at) = (ack, time);
        }
        for entry in &mut self.unacked {
            entry.take_if(|sequence| {
                acked
                    .checked_shr(ack.wrapping_sub(*sequence).into())
                    .is_some_and(|bits| bits & 1 == 1)
            });
        }
        while self.unacked.pop_front_if(|entry| entry.is_none()).is_some() {
            self.oldest_place = self.oldest_place.wrapping_add(1);
        }
    }

    pub fn transmit(&mut self, time: Instant, mut send: impl FnMut(&[u8])) {
        let on_beat = time >= self.next_beat;
        if on_beat {
            self.next_beat = time + UPDATE_INTERVAL;
            self.allowance = (self.allowance + PACKETS_PER_BEAT).min(PACKETS_PER_BEAT);
            if self.allowance > 0 {
                self.laminar.update(&mut self.output, time);
                self.emit(time, &mut send);
            }
        }
        while self.allowance > 0 && self.unacked.len() < WINDOW {
            let Some(payload) = self.backlog.pop_front() else {
                break;
            };
            self.backlog_bytes -= payload.len() + BACKLOG_ENTRY_BYTES;
            self.unacked.push_back(None);
            let packet = Packet::reliable_ordered(NOWHERE, payload, Some(STREAM));
            self.laminar.process_event(&mut self.output, packet, time);
            self.emit(time, &mut send);
        }
        let interval = if time - self.latest_ack_at > QUIET_AFTER {
            QUIET_NUDGE_INTERVAL
        } else {
            UPDATE_INTERVAL
        };
        if on_beat && self.last_sent.is_none_or(|sent| time - sent >= interval) {
            // Unordered, so that a lost nudge holds up no data.
            let nudge = Packet::reliable_unordered(NOWHERE, Vec::new());
            self.laminar.process_event(&mut self.output, nudge, time);
            self.emit(time, &mut send);
        }
    }

    /// Sends laminar's packets without their constant bytes.
    fn emit(&mut self, time: Instant, send: &mut impl FnMut(&[u8])) {
        for mut packet in self.output.packets.drain(..) {
            if packet.starts_with(&DATA_PREFIX) {
                packet.remove(DATA_PREFIX.len() + DATA_HEADER);
            }
            let frame = &packet[DATA_PREFIX.len()..];
            if Self::carries_data(frame) {
                let index = u16_at(frame, ACK_HEADER).wrapping_sub(self.oldest_place);
                if let Some(entry) = self.unacked.get_mut(index.into()) {
                    *entry = Some(u16_at(frame, 0));
                }
            }
            send(frame);
            self.allowance -= 1;
            self.last_sent = Some(time);
        }
    }
}

fn u16_at(bytes: &[u8], offset: usize) -> u16 {
    u16::from_be_bytes([bytes[offset], bytes[offset + 1]])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_constant_headers_are_the_ones_laminar_writes() {
        let time = Instant::now();
        let OrderedStream {
            mut laminar,
            mut output,
            ..
        } = OrderedStream::new(time);
        for (packet, prefix) in [
            (Packet::unreliable(NOWHERE, vec![7]), LAMINAR_PLAIN),
            (Packet::reliable_unordered(NOWHERE, vec![]), NUDGE_PREFIX),
            (
                Packet::reliable_ordered(NOWHERE, vec![7; MAX_PAYLOAD], Some(STREAM)),
                DATA_PREFIX,
            ),
        ] {
            laminar.process_event(&mut output, packet, time);
            assert_eq!(output.packets.pop().unwrap()[..5], prefix);
            assert!(output.packets.is_empty(), "nothing is fragmented");
        }
    }
}
