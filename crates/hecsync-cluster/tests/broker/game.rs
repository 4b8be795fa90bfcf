//! A small game that uses each kind of replication.

use hecsync::hecs::Entity;
use hecsync::{
    ComponentSettings, ConnectionId, Interest, Prefab, Protocol, ProtocolBuilder, Replicate,
    RpcContext, ServerSettings, rpcs,
};

pub const RANGE: f64 = 50.0;

#[derive(Replicate, Clone, Copy, Debug, PartialEq)]
pub struct Position(pub i32, pub i32);

/// Only the owner reads it.
#[derive(Replicate, Clone, Copy, Debug, PartialEq)]
pub struct Purse(pub u32);

/// The owner writes it, up to 100.
#[derive(Replicate, Clone, Copy, Debug, PartialEq)]
pub struct Throttle(pub u32);

#[derive(Replicate, Clone, Debug, PartialEq)]
pub struct Text(pub String);

#[derive(Replicate, Debug, PartialEq)]
pub struct Chat(pub u32);

/// The calls that a peer has handled: the entity, the sender and the argument.
pub type Calls = Vec<(Entity, Option<ConnectionId>, i32)>;

#[rpcs]
impl Position {
    /// Moves the entity north by one, and answers with where it then is.
    #[server_rpc(any_caller)]
    pub fn push(ctx: &mut RpcContext<Calls>, number: i32) {
        ctx.game.push((ctx.entity, ctx.sender, number));
        let north = {
            let mut position = ctx.world.get::<&mut Position>(ctx.entity).unwrap();
            position.1 += 1;
            position.1
        };
        Position::pushed(&mut ctx.net, ctx.entity, north).unwrap();
    }

    #[client_rpc]
    pub fn pushed(ctx: &mut RpcContext<Calls>, north: i32) {
        let seen = ctx.world.get::<&Position>(ctx.entity).unwrap().1;
        assert!(
            seen >= north,
            "the call for {north} overtook its state, {seen}"
        );
        ctx.game.push((ctx.entity, ctx.sender, north));
    }

    #[server_rpc]
    pub fn steer(ctx: &mut RpcContext<Calls>, east: i32) {
        ctx.game.push((ctx.entity, ctx.sender, east));
        ctx.world.get::<&mut Position>(ctx.entity).unwrap().0 = east;
    }
}

pub fn builder() -> ProtocolBuilder {
    let throttle = ComponentSettings::<Throttle>::new()
        .owner_writes()
        .validate(|_: &mut RpcContext<Calls>, _, new| new.0 <= 100);
    Protocol::builder()
        .component::<Position>()
        .component::<Text>()
        .component_with(ComponentSettings::<Purse>::new().owner_only())
        .component_with(throttle)
        .message::<Chat>()
        .rpcs::<Position>()
        .player_prefab(Prefab::new("Player").server(|| (Position(0, 0), Purse(7), Throttle(0))))
}

pub fn protocol() -> Protocol {
    builder().build().unwrap()
}

pub fn settings(node: u16) -> ServerSettings {
    let interest = Interest::new().distance_2d(RANGE, |at: &Position| [at.0, at.1]);
    ServerSettings::default()
        .node(node)
        .tick_rate(100.0)
        .interest(interest)
}
