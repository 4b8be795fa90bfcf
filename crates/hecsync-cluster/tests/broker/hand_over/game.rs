//! A game with something of each kind that a parcel holds.

use std::time::Duration;

use hecsync::prediction::Step;
use hecsync::{
    ComponentSettings, ConnectionId, Interest, Interpolate, NetId, Prefab, Protocol,
    ProtocolBuilder, Replicate, Replicated, RpcContext, ServerSettings, SyncList, rpcs,
};
use hecsync_cluster::{HandOverSettings, NodeMap};

pub const RANGE: f64 = 60.0;
pub const TICK: Duration = Duration::from_millis(100);
/// The width of a node's strip.
pub const STRIP: f64 = 100.0;
pub const MARGIN: f64 = 2.0;
pub const GHOST_RANGE: f64 = 20.0;

#[derive(Replicate, Clone, Copy, Debug, PartialEq)]
pub struct Position(
    #[replicate(step = 0.25)] pub f64,
    #[replicate(step = 0.25)] pub f64,
);

impl Interpolate for Position {
    fn interpolate(&self, to: &Self, t: f64) -> Self {
        Self(self.0.interpolate(&to.0, t), self.1.interpolate(&to.1, t))
    }
}

/// The last tick for which a node simulated it.
#[derive(Replicate, Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stamp(pub u64);

/// Server-only: what it moves in a tick.
#[derive(Replicate, Clone, Copy, Debug, PartialEq)]
pub struct Velocity(pub f64, pub f64);

/// Server-only.
#[derive(Replicate, Clone, Copy, Debug, PartialEq)]
pub struct Purse(pub u64);

/// How many RPCs the nodes have called on it.
#[derive(Replicate, Clone, Copy, Debug, PartialEq, PartialOrd)]
pub struct Notices(pub u32);

/// Its owner writes it.
#[derive(Replicate, Clone, Debug, Default, PartialEq)]
pub struct Diary(pub SyncList<u32>);

/// Its changes run a hook on the node.
#[derive(Replicate, Clone, Copy, Debug, PartialEq)]
pub struct Mood(pub u32);

/// It is sent once.
#[derive(Replicate, Clone, Copy, Debug, PartialEq)]
pub struct Birthday(pub u32);

#[derive(Replicate, Default)]
pub struct Controls {
    pub east: i8,
}

/// Who called, and the number of the call among those of that caller on that entity.
#[derive(Replicate, Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Call {
    pub from: u64,
    pub number: u32,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Run {
    Pay {
        id: NetId,
        call: Call,
        sender: Option<ConnectionId>,
    },
    /// With what its entity held then.
    Notice {
        id: NetId,
        number: u32,
        held: Option<Notices>,
    },
    Mood(NetId, [u32; 2]),
}

fn id_of(ctx: &RpcContext<Vec<Run>>) -> NetId {
    ctx.world
        .get::<&Replicated>(ctx.entity)
        .unwrap()
        .id()
        .unwrap()
}

#[rpcs]
impl Position {
    #[server_rpc(any_caller)]
    pub fn pay(ctx: &mut RpcContext<Vec<Run>>, call: Call, amount: u64) {
        if let Ok(mut purse) = ctx.world.get::<&mut Purse>(ctx.entity) {
            purse.0 = purse.0.wrapping_add(amount);
        }
        let (id, sender) = (id_of(ctx), ctx.sender);
        ctx.game.push(Run::Pay { id, call, sender });
    }

    #[rpc(server_only)]
    pub fn notice(ctx: &mut RpcContext<Vec<Run>>, number: u32) {
        let held = ctx.world.get::<&Notices>(ctx.entity).ok().map(|held| *held);
        let id = id_of(ctx);
        ctx.game.push(Run::Notice { id, number, held });
    }
}

pub fn walk(step: &mut Step<Controls>) {
    if let Ok(at) = step.world.query_one_mut::<&mut Position>(step.entity) {
        at.0 += 3.0 * f64::from(step.input.east);
    }
}

/// `position` has the settings that a test needs beyond the usual.
pub fn builder(position: ComponentSettings<Position>) -> ProtocolBuilder {
    let mood =
        ComponentSettings::<Mood>::new().on_change(|ctx: &mut RpcContext<Vec<Run>>, old, new| {
            let id = id_of(ctx);
            ctx.game.push(Run::Mood(id, [old.0, new.0]));
        });
    let player = || (Position(50.0, 0.0), Stamp(0), Diary::default());
    Protocol::builder()
        .component_with(position)
        .component::<Stamp>()
        .component::<Notices>()
        .component_with(ComponentSettings::<Diary>::new().owner_writes())
        .component_with(ComponentSettings::<Birthday>::new().once())
        .component_with(mood)
        .server_only::<Velocity>()
        .server_only::<Purse>()
        .message::<Call>()
        .rpcs::<Position>()
        .player_prefab(Prefab::new("Player").server(player))
}

pub fn protocol() -> Protocol {
    builder(ComponentSettings::new()).build().unwrap()
}

pub fn settings(node: u16) -> ServerSettings {
    let interest = Interest::new().distance_2d(RANGE, |at: &Position| [at.0, at.1]);
    ServerSettings::default()
        .node(node)
        .tick_rate(1.0 / TICK.as_secs_f64())
        .max_rewind(Duration::from_secs(1))
        .interest(interest)
}

/// Strips along x, from zero on.
pub fn strips(nodes: u8) -> HandOverSettings {
    let map = NodeMap::grid([0.0; 2], [STRIP * f64::from(nodes), 1.0], [nodes, 1]);
    HandOverSettings::new()
        .map(map)
        .margin(MARGIN)
        .ghosts(GHOST_RANGE)
}
