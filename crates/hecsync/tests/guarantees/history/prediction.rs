//! What clients predict in a history: a sum of their inputs, and darts that they spawn.

use fastrand::Rng;
use hecsync::hecs::Entity;
use hecsync::prediction::{Predicted, Presses, Step};
use hecsync::{ComponentSettings, Delivery, ProtocolBuilder, Replicate};

use crate::support::Sim;

#[derive(Replicate, Default)]
struct Keys {
    push: i8,
    throw: Presses,
}

/// On players, and on some entities that change hands.
#[derive(Replicate, Debug, Clone, Copy, PartialEq)]
pub struct Stride(pub i32);

/// It lives for so many ticks more.
#[derive(Replicate, Debug, Clone, PartialEq)]
struct Dart(u8);

fn step(step: &mut Step<Keys>) {
    let entity = step.entity;
    match step
        .world
        .query_one_mut::<(Option<&mut Stride>, Option<&mut Dart>)>(entity)
        .unwrap()
    {
        (Some(stride), _) => {
            stride.0 += i32::from(step.input.push);
            if step.presses(|keys| keys.throw) > 0 {
                step.spawn((Dart(step.input.push as u8 % 16),));
            }
        }
        (_, Some(Dart(0))) => step.despawn(entity),
        (_, dart) => dart.unwrap().0 -= 1,
    }
}

pub fn register(protocol: ProtocolBuilder) -> ProtocolBuilder {
    protocol
        .component_with(ComponentSettings::<Stride>::new().predicted())
        .component_with(ComponentSettings::<Dart>::new().predicted())
        .input(step)
}

pub fn press_keys(sim: &mut Sim, random: &mut Rng) {
    for peer in &mut sim.peers {
        let keys = peer.client.input_mut::<Keys>().unwrap();
        keys.push = random.i8(..);
        if random.u8(..10) == 0 {
            keys.throw.press();
        }
    }
}

pub fn release_keys(sim: &mut Sim) {
    (sim.peers.iter_mut()).for_each(|peer| peer.client.input_mut::<Keys>().unwrap().push = 0);
}

/// Whether each client that predicts has arrived at the server's state, and has no dart left.
pub fn has_converged(sim: &mut Sim) -> bool {
    let (server, world) = (&sim.server, &sim.world);
    let mut peers = sim
        .peers
        .iter()
        .filter(|peer| peer.client.delivery() == Delivery::Latest);
    peers.all(|peer| {
        let mut predicted = peer
            .world
            .query::<(Entity, Option<&Stride>)>()
            .with::<&Predicted>();
        predicted.iter().all(|(replica, stride)| {
            let entity = peer
                .client
                .id(replica)
                .and_then(|id| server.entity(world, id));
            entity
                .and_then(|entity| world.get::<&Stride>(entity).ok())
                .is_some_and(|own| Some(&*own) == stride)
        })
    })
}
