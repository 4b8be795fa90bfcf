//! A game with every kind of component, and an account of what its handlers saw.

use std::collections::BTreeMap;

use hecsync::hecs::{Entity, World};
use hecsync::{
    ComponentSettings, ConnectionId, ListChange, NetId, Prefab, Protocol, ProtocolBuilder,
    Replicate, Replicated, RpcContext, SyncList, rpcs,
};
use hecsync_sim::Checker;

#[derive(Replicate, Debug, Clone, Copy, PartialEq)]
pub struct Position {
    #[replicate(step = 0.01)]
    pub x: f32,
    #[replicate(step = 0.01)]
    pub y: f32,
}

#[derive(Replicate, Debug, Clone, Copy, PartialEq)]
pub struct Health(pub u16);

#[derive(Replicate, Debug, Clone, Copy, PartialEq)]
pub struct Frozen;

#[derive(Replicate, Debug, Clone, PartialEq)]
pub struct Label(pub String);

#[derive(Replicate, Debug, Clone, Copy, PartialEq)]
pub enum Order {
    Idle,
    Follow(NetId),
    Patrol {
        radius: Option<i64>,
        corners: [u8; 3],
    },
}

#[derive(Replicate, Debug, Clone, PartialEq)]
pub struct Cargo(pub SyncList<u32>);

/// Owner-only.
#[derive(Replicate, Debug, Clone, Copy, PartialEq)]
pub struct Secret(pub u64);

/// Owner-written; multiples of seven are rejected.
#[derive(Replicate, Debug, Clone, Copy, PartialEq)]
pub struct Steering(pub i32);

/// Holds the number of the last even-numbered RPC that was called on its entity.
#[derive(Replicate, Debug, Clone, Copy, PartialEq)]
pub struct Bell(pub u32);

/// Not replicated.
pub struct Local;

#[derive(Replicate, Debug, Clone, PartialEq)]
pub struct Letter(pub u32, pub Vec<u8>);

#[derive(Debug, Default)]
pub struct Game {
    pub rings: Vec<u32>,
    /// On the server, the length of the last draft that each connection wrote.
    pub drafts: BTreeMap<ConnectionId, usize>,
}

#[rpcs]
impl Bell {
    #[client_rpc]
    pub fn ring(ctx: &mut RpcContext<Game>, number: u32) {
        let held = ctx.world.get::<&Bell>(ctx.entity).unwrap().0;
        assert!(
            held >= number || number % 2 == 1,
            "G6: call {number} ran on a state from before it ({held})"
        );
        ctx.game.rings.push(number);
    }
}

fn replay(_: &mut RpcContext<Game>, old: &Cargo, new: &Cargo) {
    let mut items = old.0.to_vec();
    for change in new.0.changes_since(&old.0) {
        match change {
            ListChange::Add { value, .. } => items.push(value),
            ListChange::Insert { index, value } => items.insert(index, value),
            ListChange::Set { index, new, .. } => items[index] = new,
            ListChange::Remove { index, .. } => _ = items.remove(index),
            _ => items.clear(),
        }
    }
    assert_eq!(
        items,
        new.0.to_vec(),
        "V9: the changes do not lead to the new list"
    );
}

pub fn protocol() -> Protocol {
    let player = Prefab::new("Player")
        .server(|| (Position { x: 0.0, y: 0.0 }, Steering(1), Secret(0), Bell(0)));
    without_player().player_prefab(player).build().unwrap()
}

pub fn without_player() -> ProtocolBuilder {
    let steering = ComponentSettings::<Steering>::new().owner_writes();
    Protocol::builder()
        .component::<Position>()
        .component::<Health>()
        .component::<Frozen>()
        .component_with(ComponentSettings::<Label>::new().every(3))
        .component::<Order>()
        .component::<Bell>()
        .component_with(ComponentSettings::<Cargo>::new().on_change(replay))
        .component_with(ComponentSettings::<Secret>::new().owner_only())
        .component_with(steering.validate(|_: &mut RpcContext, _, new| new.0 % 7 != 0))
        .message::<Letter>()
        .rpcs::<Bell>()
}

/// Half a step plus one ulp.
pub fn close(a: f32, b: f32) -> bool {
    f64::from((a - b).abs()) <= 0.005 + f64::from(a.abs().next_up() - a.abs())
}

pub fn checker() -> Checker {
    Checker::new()
        .within(|a: &Position, b| close(a.x, b.x) && close(a.y, b.y))
        .exact::<Health>()
        .exact::<Frozen>()
        .exact::<Label>()
        .exact::<Order>()
        .exact::<Cargo>()
        .exact::<Secret>()
        .exact::<Steering>()
        .exact::<Bell>()
}

pub fn replicated(world: &World) -> Vec<Entity> {
    world
        .query::<Entity>()
        .with::<&Replicated>()
        .iter()
        .collect()
}
