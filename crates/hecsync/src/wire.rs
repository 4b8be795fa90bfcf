//! The messages that travel over the link, in each direction.

use std::time::Duration;

use crate::bits::{BitReader, BitWriter};
use crate::delivery::Delivery;
use crate::detail::{Bands, Grant, MAX_BANDS};
use crate::ids::{ComponentId, ConnectionId, FrameNumber, Tick};
use crate::prediction::{InputReport, Inputs};
use crate::protocol::{read_text, write_text};
use crate::rpc::Target;
use crate::schema::{Blob, DecodeError, NetId};
use crate::server::ResumeToken;
use crate::snapshot::{State, WriteTime};

/// Raised with each change to what is sent.
pub(crate) const WIRE_VERSION: u32 = 6;
/// The largest message or list of RPC arguments.
pub(crate) const MAX_PAYLOAD: usize = 16 << 20;
/// What a message's own fields, and the lengths within its payload, may add to that.
pub(crate) const MAX_ENVELOPE: usize = 64 << 10;
/// The smallest byte budget: a datagram and its acknowledgements.
pub(crate) const MIN_BUDGET: u32 = 1600;
/// How often in a tick a client sends its writes, unless calls follow them.
pub(crate) const WRITES_PER_TICK: f64 = 4.0;
/// The most items in any list of a message.
pub(crate) const MAX_LIST: usize = 4096;

/// A value with a bit-level form.
pub(crate) trait WireFormat: Sized {
    fn write(&self, out: &mut BitWriter);
    fn read(input: &mut BitReader<'_>) -> Self;

    fn encode(&self) -> Vec<u8> {
        let mut out = BitWriter::default();
        self.write(&mut out);
        out.to_bytes()
    }

    fn decode(bytes: &[u8]) -> Result<Self, DecodeError> {
        let mut input = BitReader::new(bytes);
        let value = Self::read(&mut input);
        let whole = !input.failed() && input.remaining() < 8;
        whole
            .then_some(value)
            .ok_or(DecodeError::new("not a message of this protocol"))
    }
}

macro_rules! wire_as {
    ($($type:ty: |$value:ident, $out:ident| $write:expr, |$input:ident| $read:expr;)*) => {$(
        impl WireFormat for $type {
            fn write(&self, $out: &mut BitWriter) {
                let $value = self;
                $write
            }

            fn read($input: &mut BitReader<'_>) -> Self {
                $read
            }
        }
    )*};
}

impl<A: WireFormat, B: WireFormat> WireFormat for (A, B) {
    fn write(&self, out: &mut BitWriter) {
        self.0.write(out);
        self.1.write(out);
    }

    fn read(input: &mut BitReader<'_>) -> Self {
        (A::read(input), B::read(input))
    }
}

/// Bytes, with their length first.
#[derive(Debug, Default, Clone)]
pub(crate) struct Bytes(pub Vec<u8>);

/// An RPC's id: a hash, so all its bits count.
#[derive(Debug, Clone, Copy)]
pub(crate) struct RpcId(pub u32);

fn or_fail<T: Default, E>(result: Result<T, E>, input: &mut BitReader<'_>) -> T {
    result.inspect_err(|_| input.fail()).unwrap_or_default()
}

wire_as! {
    bool: |value, out| out.flag(*value), |input| input.flag();
    u64: |value, out| out.number(*value), |input| input.number();
    u32: |value, out| out.number((*value).into()), |input| or_fail(input.number().try_into(), input);
    u16: |value, out| out.number((*value).into()), |input| or_fail(input.number().try_into(), input);
    f64: |value, out| out.put(value.to_bits(), 64), |input| f64::from_bits(input.get(64));
    RpcId: |id, out| out.put(id.0.into(), 32), |input| Self(input.get(32) as u32);
    WriteTime: |time, out| out.put(time.0.into(), 16), |input| Self(input.get(16) as u16);
    ResumeToken: |token, out| token.to_bytes().into_iter().for_each(|byte| out.put(byte.into(), 8)),
        |input| Self::from_bytes(std::array::from_fn(|_| input.get(8) as u8));
    NetId: |id, out| id.0.write(out), |input| Self(WireFormat::read(input));
    FrameNumber: |frame, out| frame.0.write(out), |input| Self(WireFormat::read(input));
    Tick: |tick, out| tick.0.write(out), |input| Self(WireFormat::read(input));
    [f64; 3]: |point, out| point.iter().for_each(|axis| axis.write(out)),
        |input| std::array::from_fn(|_| f64::read(input));
    ConnectionId: |id, out| id.0.write(out), |input| Self(WireFormat::read(input));
    ComponentId: |id, out| out.number(id.0.into()), |input| Self(or_fail(input.number().try_into(), input));
    Bands: |bands, out| bands.0.write(out), |input| {
        let bands = Vec::<(f64, u32)>::read(input);
        if bands.len() > MAX_BANDS || !bands.iter().all(|&(distance, _)| distance > 0.0) {
            input.fail();
            return Self::new();
        }
        bands.into_iter().fold(Self::new(), |all, (distance, ticks)| all.beyond(distance, ticks))
    };
    Duration: |time, out| out.number(time.as_micros().try_into().unwrap_or(u64::MAX)),
        |input| Self::from_micros(input.number());
    String: |text, out| write_text(out, text), |input| or_fail(read_text(input), input);
    Bytes: |bytes, out| {
        out.number(bytes.0.len() as u64);
        out.bytes(&bytes.0);
    }, |input| {
        let (len, mut bytes) = (input.number(), Vec::new());
        input.bytes(len.try_into().unwrap_or(usize::MAX), &mut bytes);
        Self(bytes)
    };
}

impl<T: WireFormat> WireFormat for Option<T> {
    fn write(&self, out: &mut BitWriter) {
        out.flag(self.is_some());
        self.iter().for_each(|value| value.write(out));
    }

    fn read(input: &mut BitReader<'_>) -> Self {
        input.flag().then(|| T::read(input))
    }
}

impl<T: WireFormat> WireFormat for Vec<T> {
    fn write(&self, out: &mut BitWriter) {
        out.number(self.len() as u64);
        self.iter().for_each(|value| value.write(out));
    }

    fn read(input: &mut BitReader<'_>) -> Self {
        let count = input.number();
        if count > MAX_LIST.min(input.remaining()) as u64 {
            input.fail();
        }
        (0..count)
            .map_while(|_| (!input.failed()).then(|| T::read(input)))
            .collect()
    }
}

/// Fields travel in the order in which they are listed.
macro_rules! wire_struct {
    ($name:ident: $($field:ident),*) => {
        impl WireFormat for $name {
            fn write(&self, out: &mut BitWriter) {
                $(self.$field.write(out);)*
            }

            fn read(input: &mut BitReader<'_>) -> Self {
                Self { $($field: WireFormat::read(input)),* }
            }
        }
    };
}

/// A variant is its number, then its fields. The first stands in for an unknown one.
macro_rules! wire_enum {
    ($name:ident { $first:ident, $($tag:literal => $variant:ident $(($($item:ident),*))? $({ $($field:ident),* })?,)* }) => {
        impl WireFormat for $name {
            fn write(&self, out: &mut BitWriter) {
                match self {
                    Self::$first => out.put(0, 4),
                    $(Self::$variant $(($($item),*))? $({ $($field),* })? => {
                        out.put($tag, 4);
                        $($($item.write(out);)*)?
                        $($($field.write(out);)*)?
                    })*
                }
            }

            fn read(input: &mut BitReader<'_>) -> Self {
                match input.get(4) {
                    0 => Self::$first,
                    $($tag => {
                        $($(let $item = WireFormat::read(input);)*)?
                        Self::$variant $(($($item),*))? $({ $($field: WireFormat::read(input)),* })?
                    })*
                    _ => {
                        input.fail();
                        Self::$first
                    }
                }
            }
        }
    };
}

#[cfg(feature = "cluster")]
pub(crate) use wire_enum;
pub(crate) use wire_struct;

wire_enum!(Delivery { Latest, 1 => EveryTick, 2 => EveryNth(n), 3 => Dashboard(period), });
wire_enum!(Target {
    Server, 1 => NotServer, 2 => Owner, 3 => NotOwner, 4 => Me, 5 => NotMe, 6 => Everyone,
    7 => ClientsAndHost, 8 => Connections(list),
});

/// What a client is, and the part of the protocol that it has.
#[derive(Debug, Clone)]
pub(crate) enum ClientKind {
    /// A spectator that takes the server's description.
    Tool,
    Player {
        hash: u64,
    },
    /// The hashes of its components, in its own order.
    Spectator {
        components: Vec<u64>,
    },
    /// A player that takes the server's description.
    UntypedPlayer,
}
wire_enum!(ClientKind { Tool, 1 => Player { hash }, 2 => Spectator { components }, 3 => UntypedPlayer, });

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct View {
    pub point: [f64; 3],
    pub range: f64,
}
wire_struct!(View: point, range);
wire_struct!(Grant: range, bands, components);

#[derive(Debug, Clone)]
pub(crate) struct Hello {
    pub kind: ClientKind,
    pub delivery: Delivery,
    pub budget: Option<u32>,
    pub view: Option<View>,
    pub bands: Bands,
    /// The names of the only components that it wants.
    pub components: Option<Vec<String>>,
    pub payload: Bytes,
    pub resume: Option<ResumeToken>,
}
wire_struct!(Hello: kind, delivery, budget, view, bands, components, payload, resume);

impl Hello {
    pub fn is_spectator(&self) -> bool {
        !matches!(
            self.kind,
            ClientKind::Player { .. } | ClientKind::UntypedPlayer
        )
    }
}

#[derive(Debug)]
pub(crate) struct ClientRpc {
    pub id: NetId,
    pub rpc: RpcId,
    pub target: Option<Target>,
    pub arguments: Bytes,
}
wire_struct!(ClientRpc: id, rpc, target, arguments);

#[derive(Debug, Clone)]
pub(crate) struct OwnerWrite {
    pub id: NetId,
    pub component: u32,
    /// The number of the server's last assignment that the owner knows of.
    pub assignment: u32,
    /// Whether the blobs are coded against the write before, and not against the assignment.
    pub follows: bool,
    pub lanes: Vec<u32>,
    pub blobs: Bytes,
    pub time: WriteTime,
}
wire_struct!(OwnerWrite: id, component, assignment, follows, lanes, blobs, time);

impl OwnerWrite {
    /// Each write costs the size of its value, however short it is, so none may come twice.
    pub fn are_in_order(writes: &[Self]) -> bool {
        writes.is_sorted_by(|a, b| (a.id, a.component) < (b.id, b.component))
    }

    pub fn encode_blobs(new: &State, base: &State) -> Bytes {
        let mut out = BitWriter::default();
        for (blob, base) in new.blobs.iter().zip(&base.blobs) {
            out.flag(!blob.same(base));
            if !blob.same(base) {
                blob.encode(Some(base), &mut out);
            }
        }
        Bytes(out.to_bytes())
    }

    /// The value, given the one that it was coded against.
    pub fn state(&self, base: &State) -> Result<State, DecodeError> {
        let mut input = BitReader::new(&self.blobs.0);
        let decode = |base: &Blob| match input.flag() {
            true => Blob::decode(Some(base), &mut input),
            false => Ok(base.clone()),
        };
        let blobs = base.blobs.iter().map(decode).collect::<Result<_, _>>()?;
        if input.failed() || input.remaining() >= 8 {
            return Err(DecodeError::new("a write fits no component"));
        }
        let lanes = self.lanes.clone();
        Ok(State { lanes, blobs })
    }
}

#[derive(Debug)]
pub(crate) enum ToServer {
    /// The game has finished one scene operation.
    Loaded,
    /// The hello is nested, so that any later version can read the number before it.
    Hello {
        version: u32,
        hello: Bytes,
    },
    Ready {
        scene: u32,
    },
    AddPlayer {
        scene: u32,
    },
    View(View),
    User {
        index: u32,
        bytes: Bytes,
    },
    Rpc(ClientRpc),
    /// All for entities that were born on one node.
    Writes(Vec<OwnerWrite>),
    Inputs(Inputs),
    Request {
        number: u64,
        index: u32,
        bytes: Bytes,
    },
}
wire_enum!(ToServer {
    Loaded, 1 => Hello { version, hello }, 2 => Ready { scene }, 3 => AddPlayer { scene },
    4 => View(view), 5 => User { index, bytes }, 6 => Rpc(call), 7 => Writes(writes),
    8 => Inputs(inputs), 9 => Request { number, index, bytes },
});

impl ToServer {
    /// Whether an encoded message is one that the engine paces: writes or inputs.
    pub fn is_paced(bytes: &[u8]) -> bool {
        matches!(BitReader::new(bytes).get(4), 7 | 8)
    }
}

#[derive(Debug, Clone)]
pub(crate) enum SceneOperation {
    /// The server has no scene.
    Nothing,
    /// Replicas from before `frame` go, but for persistent ones.
    Change {
        frame: FrameNumber,
        main: Option<String>,
        additive: Vec<String>,
    },
    Load(String),
    Unload(String),
}
wire_enum!(SceneOperation {
    Nothing, 1 => Change { frame, main, additive }, 2 => Load(name), 3 => Unload(name),
});

#[derive(Debug, Default, Clone, Copy, PartialEq)]
pub(crate) struct TickSchedule {
    pub tick_rate: f64,
    pub paused: bool,
}
wire_struct!(TickSchedule: tick_rate, paused);

impl TickSchedule {
    pub fn running(tick_rate: f64) -> Self {
        let paused = false;
        Self { tick_rate, paused }
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Call {
    pub id: NetId,
    pub rpc: RpcId,
    pub sender: Option<ConnectionId>,
    /// The entity must have reached this frame.
    pub frame: FrameNumber,
    /// Entities among the arguments that must be there.
    pub awaits: Vec<NetId>,
    pub arguments: Bytes,
}
wire_struct!(Call: id, rpc, sender, frame, awaits, arguments);

#[derive(Debug)]
pub(crate) enum ToClient {
    /// The server has given this connection a player, and so counts it as ready.
    MadeReady,
    Welcome {
        connection: ConnectionId,
        schedule: TickSchedule,
        /// The largest message that the server takes.
        max_message_bytes: u32,
        description: Option<Bytes>,
        scene: u32,
        operation: SceneOperation,
    },
    /// The server's description, from which the client works out what differs.
    Mismatch(Bytes),
    Schedule(TickSchedule),
    Scene {
        scene: u32,
        operation: SceneOperation,
    },
    User {
        index: u32,
        /// The entities that it names and that must be there.
        awaits: Vec<NetId>,
        bytes: Bytes,
    },
    Rpc(Call),
    /// A whole snapshot with no calls, which is the usual one and a byte shorter.
    Frame(Bytes),
    /// A reliable snapshot, whose removals wait for this many of the messages after it.
    Snapshot {
        bytes: Bytes,
        is_whole: bool,
        calls: u64,
    },
    /// What follows waits until this many messages of the bulk stream are applied.
    AwaitBulk(u64),
    /// The client has been brought all that it could see when it became ready.
    Joined,
    Granted(Grant),
    Answer {
        number: u64,
        /// The entities that must be there, each with the frame that it must reach.
        awaits: Vec<(NetId, FrameNumber)>,
        refusal: Option<String>,
        bytes: Bytes,
    },
    InputReport(InputReport),
    Token(ResumeToken),
}
wire_enum!(ToClient {
    MadeReady,
    1 => Welcome { connection, schedule, max_message_bytes, description, scene, operation },
    2 => Mismatch(description), 3 => Schedule(schedule), 4 => Scene { scene, operation },
    5 => User { index, awaits, bytes }, 6 => Rpc(call), 7 => Frame(bytes),
    8 => Snapshot { bytes, is_whole, calls }, 9 => AwaitBulk(count), 10 => Joined,
    11 => Granted(grant), 12 => Answer { number, awaits, refusal, bytes },
    13 => InputReport(report), 14 => Token(token),
});

impl ToClient {
    /// The entities that must be there before it is handled, each with the frame it must reach.
    pub fn awaited(&self) -> impl Iterator<Item = (NetId, FrameNumber)> {
        let (subject, states, named) = match self {
            Self::Rpc(call) => (Some((call.id, call.frame)), &[][..], &call.awaits[..]),
            Self::User { awaits, .. } => (None, &[][..], &awaits[..]),
            Self::Answer { awaits, .. } => (None, &awaits[..], &[][..]),
            _ => (None, &[][..], &[][..]),
        };
        let named = named.iter().map(|&id| (id, FrameNumber::NONE));
        subject
            .into_iter()
            .chain(states.iter().copied())
            .chain(named)
    }
}
