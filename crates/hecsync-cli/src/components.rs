//! What the program's sources replicate.

use std::f64::consts::TAU;

use hecsync::{Client, Protocol, Replicate, Replicated, Schema, Value, hecs::World};

const DIRECTIONS: f64 = 1024.0;

/// An entity's unquantised position. Observers are not sent it.
#[derive(Replicate, Clone, Copy)]
pub struct Metres(pub [f64; 3]);

/// A boid's metres a second. Observers are not sent it.
#[derive(Replicate, Clone, Copy)]
pub struct Velocity(pub [f64; 2]);

/// What a workload's entity needs to go on on another node. Observers are not sent it.
#[derive(Replicate, Clone, Copy)]
pub struct Slot {
    pub index: u32,
    pub heading: f32,
}

impl Metres {
    /// What every entity of a source starts with. The source fills in the position.
    pub fn bundle(self, id: SourceId) -> (Replicated, SourceId, Position, Self) {
        (Replicated::new(), id, Position::default(), self)
    }
}

/// Whole multiples of [`SourceInfo::step`], which is chosen at run time.
#[derive(Replicate, Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Position {
    pub x: i64,
    pub y: i64,
    pub z: i64,
}

impl Position {
    /// Beyond this, an `f64` cannot count steps.
    pub const MAX_STEPS: f64 = (1u64 << 53) as f64;

    pub fn nearest(metres: Metres, step: f64) -> Self {
        let [x, y, z] = metres.0.map(|axis| (axis / step + 0.5).floor() as i64);
        Self { x, y, z }
    }

    pub fn metres(self, step: f64) -> [f64; 3] {
        [self.x, self.y, self.z].map(|steps| steps as f64 * step)
    }
}

/// The source's own number for an entity.
#[derive(Replicate, Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SourceId(pub i64);

/// An id that was text in its trace.
#[derive(Replicate, Clone, Debug)]
pub struct SourceName(pub String);

/// Radians.
#[derive(Replicate, Clone, Copy, Debug)]
pub struct Heading(#[replicate(angle, bits = 10)] f32);

impl Heading {
    /// Rounds here, so that the server and its observers agree on [`Self::direction`].
    pub fn new(radians: f64) -> Self {
        let direction = (radians / TAU * DIRECTIONS).round().rem_euclid(DIRECTIONS);
        Self((direction / DIRECTIONS * TAU) as f32)
    }

    pub fn direction(self) -> u16 {
        (f64::from(self.0) / TAU * DIRECTIONS).round() as u16
    }
}

#[derive(Replicate, Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Health(pub u16);

#[derive(Replicate, Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Kind(pub u8);

/// The world-level value that tells an observer how to read the rest.
#[derive(Replicate, Clone, Copy, Debug, PartialEq)]
pub struct SourceInfo {
    /// Metres.
    pub step: f64,
    /// Set from the source's last tick on. Later ticks only repeat it for observers that missed it.
    pub last_tick: Option<u64>,
}

impl SourceInfo {
    pub fn of(world: &World) -> Option<Self> {
        world.query::<&Self>().iter().next().copied()
    }

    /// Whether the client's server is one of this program's, and not a user's own.
    pub fn is_in(client: &Client) -> bool {
        let mut components = client.protocol().components().iter();
        components.any(|info| info.name() == Self::NAME && *info.schema() == Schema::of::<Self>())
    }

    /// The value that a client holds, read by field name so that it needs no Rust types.
    pub fn seen_by(client: &Client) -> Option<Self> {
        let component = client
            .protocol()
            .component_named(Self::NAME)
            .filter(|_| Self::is_in(client))?;
        let mut values = client
            .globals()
            .flat_map(|entity| client.values(entity).unwrap_or_default());
        let (_, info) = values.find(|value| value.0 == component)?;
        let last_tick = match info.field("last_tick")? {
            Value::Option(Some(tick)) => match **tick {
                Value::UInt(tick) => tick.try_into().ok(),
                _ => None,
            },
            _ => None,
        };
        Some(Self {
            step: info.field("step")?.as_f64()?,
            last_tick,
        })
    }
}

/// The one protocol of all sources, so that `watch` need not know which it will meet.
pub fn protocol() -> Protocol {
    Protocol::builder()
        .component::<Position>()
        .component::<SourceId>()
        .component::<SourceName>()
        .component::<Heading>()
        .component::<Health>()
        .component::<Kind>()
        .component::<SourceInfo>()
        .server_only::<Metres>()
        .server_only::<Velocity>()
        .server_only::<Slot>()
        .build()
        .expect("these components are distinct")
}
