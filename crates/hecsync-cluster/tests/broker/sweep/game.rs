//! A game whose states and calls say where they came from.

use std::time::Duration;

use hecsync::{
    ComponentSettings, ConnectionId, Interest, NetId, Prefab, Protocol, Replicate, Replicated,
    RpcContext, ServerSettings, SyncList, rpcs,
};

pub const RANGE: f64 = 50.0;
/// Slow, as a history's cost follows its ticks, and its faults need seconds.
pub const TICK: Duration = Duration::from_millis(100);

#[derive(Replicate, Clone, Copy, Debug, PartialEq)]
pub struct Position(pub i32, pub i32);

impl Position {
    pub fn sees(self, other: Self) -> bool {
        i64::from(self.0 - other.0).pow(2) + i64::from(self.1 - other.1).pow(2)
            < (RANGE * RANGE) as i64
    }
}

/// Fixed for an entity's life, so that the checks know what to expect of it.
#[derive(Replicate, Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Player,
    /// Seen by distance, and by its owner.
    Plain,
    /// Like `Plain`, but also called, and shown or hidden by hand.
    Special,
    /// Seen by its owner alone.
    Hidden,
    /// Shown to all, and called.
    Shown,
    /// Like `Shown`, but never despawned. Each node has one, which clients call.
    Beacon,
}

/// Counts the changes of its entity's other components.
#[derive(Replicate, Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub u32);

/// Owner-only.
#[derive(Replicate, Clone, Copy, Debug, PartialEq)]
pub struct Secret(pub u32);

#[derive(Replicate, Clone, Debug, PartialEq)]
pub struct Cargo(pub SyncList<u32>);

/// The number of the last RPC that the node called on its entity.
#[derive(Replicate, Clone, Copy, Debug, PartialEq, PartialOrd)]
pub struct LastCall(pub u32);

/// An RPC's argument, or a message: the sending client or node process, and a running number.
#[derive(Replicate, Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Call {
    pub from: u64,
    pub number: u32,
}

/// An RPC that has run.
pub struct Run {
    pub call: Call,
    pub sender: Option<ConnectionId>,
    pub id: NetId,
    /// What its entity held then.
    pub last_call: Option<LastCall>,
}

fn note(ctx: &mut RpcContext<Vec<Run>>, call: Call) {
    let entity = ctx.world.entity(ctx.entity).unwrap();
    ctx.game.push(Run {
        call,
        sender: ctx.sender,
        id: entity.get::<&Replicated>().unwrap().id().unwrap(),
        last_call: entity.get::<&LastCall>().map(|last| *last),
    });
}

#[rpcs]
impl Kind {
    #[server_rpc(any_caller)]
    pub fn on_node(ctx: &mut RpcContext<Vec<Run>>, call: Call) {
        note(ctx, call);
    }

    #[client_rpc]
    pub fn on_client(ctx: &mut RpcContext<Vec<Run>>, call: Call) {
        note(ctx, call);
    }
}

pub fn protocol() -> Protocol {
    let player = Prefab::new("Player").server(|| (Kind::Player, Position(0, 0), Secret(0)));
    Protocol::builder()
        .component::<Kind>()
        .component::<Version>()
        .component::<Position>()
        .component::<Cargo>()
        .component::<LastCall>()
        .component_with(ComponentSettings::<Secret>::new().owner_only())
        .message::<Call>()
        .rpcs::<Kind>()
        .player_prefab(player)
        .build()
        .unwrap()
}

pub fn settings(node: u16) -> ServerSettings {
    let interest = Interest::new().distance_2d(RANGE, |at: &Position| [at.0, at.1]);
    ServerSettings::default()
        .node(node)
        .tick_rate(1.0 / TICK.as_secs_f64())
        .interest(interest)
}
