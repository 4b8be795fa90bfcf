//! The workloads' components, in the two encodings that are measured.

use std::{f32::consts::TAU, time::Duration};

use bevy::{prelude::*, state::app::StatesPlugin, time::TimeUpdateStrategy};
use bevy_replicon::{
    prelude::*,
    shared::replication::registry::ctx::{SerializeCtx, WriteCtx},
};
use bytes::{Buf, Bytes};
use serde::{Deserialize, Serialize};

use crate::workload::{Body, TICK_RATE_HZ};

/// How position and heading are sent.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Encoding {
    /// Two components of floats, through serde.
    Default,
    /// Quantised as hecsync's are, and merged into one component of eight bytes.
    Best,
}

#[derive(Component, Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Position([f32; 3]);

#[derive(Component, Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Heading(f32);

#[derive(Component, Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Health(u16);

#[derive(Component, Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Kind(u8);

/// Centimetres in 20, 20 and 14 bits, then the heading in 10.
#[derive(Component, Clone, Copy, PartialEq)]
struct Pose(u64);

impl Pose {
    fn of(body: &Body) -> Self {
        let [x, y, z] = body.position.map(|metres| (metres * 100.0).round() as u64);
        let heading = (body.heading / TAU * 1024.0).round() as u64 % 1024;
        Self(x | y << 20 | z << 40 | heading << 54)
    }

    fn write(_: &mut SerializeCtx, pose: &Self, message: &mut Vec<u8>) -> Result {
        message.extend(pose.0.to_le_bytes());
        Ok(())
    }

    fn read(_: &mut WriteCtx, message: &mut Bytes) -> Result<Self> {
        Ok(Self(message.try_get_u64_le()?))
    }
}

impl Encoding {
    /// An app for either end, which ticks at every update and needs no handshake.
    pub(crate) fn app(self) -> App {
        let mut app = App::new();
        let replicon =
            RepliconPlugins
                .set(ServerPlugin::new(PostUpdate))
                .set(RepliconSharedPlugin {
                    auth_method: AuthMethod::None,
                });
        app.add_plugins((MinimalPlugins, StatesPlugin, replicon));
        // On the real clock, slow ticks would let ack records expire.
        let tick = Duration::from_secs(1) / TICK_RATE_HZ;
        app.insert_resource(TimeUpdateStrategy::ManualDuration(tick));
        match self {
            Self::Default => app.replicate::<Position>().replicate::<Heading>(),
            Self::Best => app.replicate_with(RuleFns::new(Pose::write, Pose::read)),
        };
        app.replicate::<Health>().replicate::<Kind>().finish();
        app
    }

    pub(crate) fn spawn(self, world: &mut World, body: &Body) -> Entity {
        let common = (Replicated, Health(body.health), Kind(body.kind));
        match self {
            Self::Default => world.spawn((common, Position(body.position), Heading(body.heading))),
            Self::Best => world.spawn((common, Pose::of(body))),
        }
        .id()
    }

    /// Writes only what differs, since the peer resends whatever is written.
    pub(crate) fn write(self, entity: &mut EntityWorldMut, body: &Body) {
        fn set<C>(entity: &mut EntityWorldMut, value: C)
        where
            C: Component<Mutability = bevy::ecs::component::Mutable> + PartialEq,
        {
            let mut component = entity.get_mut::<C>().expect("spawned with it");
            component.set_if_neq(value);
        }
        match self {
            Self::Default => {
                set(entity, Position(body.position));
                set(entity, Heading(body.heading));
            }
            Self::Best => set(entity, Pose::of(body)),
        }
        set(entity, Health(body.health));
        set(entity, Kind(body.kind));
    }

    pub(crate) fn equals(self, entity: EntityRef, body: &Body) -> bool {
        let is_in_place = match self {
            Self::Default => {
                entity.get() == Some(&Position(body.position))
                    && entity.get() == Some(&Heading(body.heading))
            }
            Self::Best => entity.get() == Some(&Pose::of(body)),
        };
        is_in_place
            && entity.get() == Some(&Health(body.health))
            && entity.get() == Some(&Kind(body.kind))
    }
}
