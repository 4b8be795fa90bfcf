//! The test's own account of who may see what, by brute force.

use std::collections::BTreeMap;

use hecsync::hecs::{Entity, World};
use hecsync::{ConnectionId, Server};

use crate::model::Position;

pub const RANGE: f64 = 40.0;

/// What was set on an entity.
#[derive(Default)]
pub struct Rules {
    pub team: Option<u32>,
    pub for_all: Option<bool>,
    pub for_one: BTreeMap<ConnectionId, bool>,
}

pub fn sees(
    server: &Server,
    world: &World,
    connection: ConnectionId,
    entity: Entity,
    limited: bool,
) -> bool {
    let rules = world.get::<&Rules>(entity).ok();
    let by_hand = rules
        .as_ref()
        .and_then(|rules| rules.for_one.get(&connection).copied().or(rules.for_all));
    let by_policy = || {
        let player = server.player(world, connection);
        let team = player.and_then(|player| world.get::<&Rules>(player).ok()?.team);
        let eye = player.and_then(|player| world.get::<&Position>(player).ok());
        let near = world.get::<&Position>(entity).ok().is_none_or(|at| {
            eye.is_some_and(|eye| {
                let (dx, dy) = (
                    f64::from(at.x) - f64::from(eye.x),
                    f64::from(at.y) - f64::from(eye.y),
                );
                dx * dx + dy * dy < RANGE * RANGE
            })
        });
        near && rules
            .as_ref()
            .and_then(|rules| rules.team)
            .is_none_or(|theirs| Some(theirs) == team)
    };
    server.owner(world, entity) == Some(connection)
        || by_hand.unwrap_or_else(|| !limited || by_policy())
}

/// Whether any setting by hand hides the entity from the connection, even one that another beats.
pub fn is_hidden(world: &World, connection: ConnectionId, entity: Entity) -> bool {
    let rules = world.get::<&Rules>(entity);
    rules.is_ok_and(|rules| {
        [rules.for_all, rules.for_one.get(&connection).copied()].contains(&Some(false))
    })
}
