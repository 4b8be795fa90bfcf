//! What the server and the page share.

use hecsync::{Prefab, Protocol, ProtocolError, Replicate, RpcContext, rpcs};

/// The field is this many metres wide and high.
pub const SIZE: f32 = 40.0;

#[derive(Replicate, Clone, Copy, Default)]
pub struct Position {
    #[replicate(step = 0.01)]
    pub x: f32,
    #[replicate(step = 0.01)]
    pub y: f32,
}

/// Where a player is walking to.
#[derive(Replicate, Clone, Copy, Default)]
pub struct Goal(pub Position);

#[rpcs]
impl Goal {
    #[server_rpc]
    pub fn walk_to(ctx: &mut RpcContext, to: Position) {
        let is_inside = [to.x, to.y].iter().all(|axis| (0.0..=SIZE).contains(axis));
        if is_inside && let Ok(mut goal) = ctx.world.get::<&mut Goal>(ctx.entity) {
            goal.0 = to;
        }
    }
}

pub fn protocol() -> Result<Protocol, ProtocolError> {
    let start = Position {
        x: SIZE / 2.0,
        y: SIZE / 2.0,
    };
    let player = Prefab::new("Player").server(move || (start, Goal(start)));
    Protocol::builder()
        .component::<Position>()
        .component::<Goal>()
        .rpcs::<Goal>()
        .player_prefab(player)
        .build()
}
