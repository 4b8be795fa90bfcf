//! Players that are programs. Each knows only what its own client has.

use hecsync::hecs::{Entity, World};
use hecsync::rewind::Rewindable;
use hecsync::{Client, Drawn, Error};

use crate::netcode::Controls;
use crate::rules::*;

/// Everything on a client's screen that a shot can hit.
pub fn targets(client: &Client, world: &mut World) -> Vec<(Entity, Position)> {
    let drawn = world
        .query_mut::<(Entity, &Drawn<Position>)>()
        .with::<&Health>()
        .without::<&Seated>();
    let others = drawn
        .into_iter()
        .filter(|&(entity, _)| !client.owns(entity));
    others.map(|(entity, at)| (entity, **at)).collect()
}

/// The same on the server, as it is now.
pub fn targets_now(world: &mut World, shooter: Entity) -> impl Iterator<Item = (Entity, Position)> {
    let all = world
        .query_mut::<(Entity, &Position)>()
        .with::<&Rewindable>()
        .into_iter();
    all.filter(move |&(entity, _)| entity != shooter)
        .map(|(entity, at)| (entity, *at))
}

/// Where the player is drawn, in the world's coordinates.
pub fn whereabouts(client: &Client, world: &World) -> Option<Position> {
    let own = world.get::<&Drawn<Position>>(client.player()?).ok()?;
    own.parent().map_or(Some(**own), |jeep| {
        Some(**world.get::<&Drawn<Position>>(jeep).ok()?)
    })
}

/// Steers towards a place. Returns whether it is there.
pub fn go_to(client: &mut Client, world: &World, goal: Position) -> Result<bool, Error> {
    let Some(at) = whereabouts(client, world) else {
        return Ok(false);
    };
    let (is_there, (sin, cos)) = (at.distance(goal) < 1.5, at.angle_to(goal).sin_cos());
    client.input_mut::<Controls>()?.walk = if is_there {
        [0; 2]
    } else {
        [cos, sin].map(|part| (part * 100.0) as i8)
    };
    Ok(is_there)
}

/// Aims at one of the monsters on screen, and pulls the trigger.
pub fn shoot(
    client: &mut Client,
    world: &mut World,
    random: &mut fastrand::Rng,
) -> Result<(), Error> {
    let Some(at) = whereabouts(client, world) else {
        return Ok(());
    };
    let monsters = world
        .query_mut::<&Drawn<Position>>()
        .with::<&Monster>()
        .into_iter();
    let in_range = Vec::from_iter(
        monsters
            .map(|at| **at)
            .filter(|&to| (3.0..15.0).contains(&at.distance(to))),
    );
    if let Some(target) = random.choice(in_range) {
        let controls = client.input_mut::<Controls>()?;
        controls.aim = at.angle_to(target);
        controls.fire.press();
    }
    Ok(())
}
