//! A modified client: it greets like any other, then sends messages that are written by hand.

use std::time::Duration;

use hecsync::{Client, ClientSettings, ConnectionId, NetId, rpc_id};
use hecsync_sim::Pipe;

use super::table::{SECOND, Table};

const CONTROL_DATAGRAM: u8 = 4;
const SEGMENT_BYTES: usize = 1000;

/// A message, lowest bit first.
#[derive(Debug, Default, Clone)]
pub struct Bits(Vec<bool>);

/// A target's number on the wire.
#[derive(Debug, Clone, Copy)]
pub enum To {
    NotServer = 1,
    Everyone = 6,
}

impl Bits {
    pub fn tag(tag: u64) -> Self {
        Self::default().put(tag, 4)
    }

    pub fn put(mut self, value: u64, width: u32) -> Self {
        self.0.extend((0..width).map(|bit| value >> bit & 1 == 1));
        self
    }

    /// Its width in an Elias gamma code, then its digits below the leading one.
    pub fn number(self, value: u64) -> Self {
        let width = u64::BITS - value.leading_zeros();
        let zeros = (width + 1).ilog2();
        self.put(0, zeros)
            .put(1, 1)
            .put((width + 1).into(), zeros)
            .put(value, width.saturating_sub(1))
    }

    pub fn ready(scene: u64) -> Self {
        Self::tag(2).number(scene)
    }

    pub fn add_player(scene: u64) -> Self {
        Self::tag(3).number(scene)
    }

    pub fn loaded() -> Self {
        Self::tag(0)
    }

    /// The second of the game's messages, which has no fields.
    pub fn ping() -> Self {
        Self::tag(5).number(1).number(0)
    }

    /// A call's entity and id, for an RPC of `Gun` that takes no arguments.
    pub fn call_head(entity: NetId, name: &str) -> Self {
        Self::tag(6)
            .number(entity.to_bits())
            .put(rpc_id(&format!("Gun::{name}()")).into(), 32)
    }

    pub fn call(entity: NetId, name: &str, target: Option<To>) -> Self {
        let head = Self::call_head(entity, name).put(target.is_some().into(), 1);
        target
            .into_iter()
            .fold(head, |bits, to| bits.put(to as u64, 4))
            .number(0)
    }

    fn write(entity: NetId, component: usize, assignment: u64, lanes: &[u32]) -> Self {
        let head = Self::tag(7)
            .number(1)
            .number(entity.to_bits())
            .number(component as u64)
            .number(assignment);
        let head = head.put(0, 1).number(lanes.len() as u64);
        lanes
            .iter()
            .fold(head, |bits, &lane| bits.number(lane.into()))
            .number(0)
            .put(0, 16)
    }

    /// With its length first, as the reliable stream has it.
    fn framed(&self) -> Vec<u8> {
        let byte = |bits: &[bool]| {
            bits.iter()
                .rev()
                .fold(0, |byte, &bit| byte << 1 | u8::from(bit))
        };
        varint(self.0.len().div_ceil(8))
            .into_iter()
            .chain(self.0.chunks(8).map(byte))
            .collect()
    }
}

fn varint(value: usize) -> Vec<u8> {
    match value {
        ..0x80 => vec![value as u8],
        _ => [vec![value as u8 | 0x80], varint(value >> 7)].concat(),
    }
}

pub struct RawClient {
    pub connection: ConnectionId,
    pipe: Pipe,
    segments: Vec<Vec<u8>>,
    sent_segments: usize,
    sequence: usize,
}

impl RawClient {
    /// Sends a real client's greeting. The table must be authenticated.
    pub fn greet(t: &mut Table) -> Self {
        let settings = ClientSettings::default().transport(t.transport);
        let mut segments = Vec::new();
        Client::new(t.server.protocol().clone(), settings).transmit(Duration::ZERO, |datagram| {
            if let [CONTROL_DATAGRAM, 0, 0, greeting @ ..] = datagram.bytes {
                segments.push(greeting.to_vec());
            }
        });
        assert_eq!(segments.len(), 1);
        let (now, pipe) = (t.now, Pipe::new(t.case.conditions(), t.case.seed));
        let connection = t.server.accept(now);
        let mut raw = Self {
            connection,
            pipe,
            segments,
            sent_segments: 0,
            sequence: 0,
        };
        raw.send(t, []);
        raw
    }

    /// Greets, and says that it is ready.
    pub fn join(t: &mut Table) -> Self {
        let mut raw = Self::greet(t);
        raw.send(t, [Bits::ready(0)]);
        assert!(t.server.is_ready(raw.connection));
        raw
    }

    /// Sends the messages, and lets time pass. It reads no acknowledgements, so it repeats itself.
    pub fn send(&mut self, t: &mut Table, messages: impl IntoIterator<Item = Bits>) {
        let stream: Vec<u8> = messages
            .into_iter()
            .flat_map(|message| message.framed())
            .collect();
        self.segments
            .extend(stream.chunks(SEGMENT_BYTES).map(<[u8]>::to_vec));
        for _ in 0..3 * SECOND {
            for (number, segment) in self.segments.iter().enumerate().skip(self.sent_segments) {
                let head = [
                    vec![CONTROL_DATAGRAM],
                    varint(self.sequence),
                    varint(number),
                ]
                .concat();
                self.pipe.send(t.now, &[&head, &segment[..]].concat());
                self.sequence += 1;
            }
            while let Some((arrived, bytes)) = self.pipe.receive(t.now) {
                t.server.handle_datagram(arrived, self.connection, &bytes);
            }
            t.step();
        }
        self.sent_segments = self.segments.len();
    }

    /// Writes a component. It reads no snapshots, so it tries each assignment number there can be.
    pub fn write<T: 'static>(&mut self, t: &mut Table, entity: NetId, lanes: &[u32]) {
        let component = t.server.protocol().component_id::<T>().unwrap().index();
        let assignments = 0..t.server.current_tick() + 8;
        self.send(
            t,
            assignments.map(|number| Bits::write(entity, component, number, lanes)),
        );
    }
}
