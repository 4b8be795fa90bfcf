//! All of the game's input, prediction and rewinding.

use hecsync::prediction::{Presses, Step};
use hecsync::{ComponentSettings, ProtocolBuilder, Replicate};

use crate::rules::{self, Ammo, Position, Rocket, Shot};

#[derive(Replicate, Default)]
pub struct Controls {
    pub walk: [i8; 2],
    #[replicate(angle, bits = 16)]
    pub aim: f32,
    pub fire: Presses,
    pub launch: Presses,
}

pub fn register(protocol: ProtocolBuilder) -> ProtocolBuilder {
    protocol
        .component_with(ComponentSettings::<Position>::new().predicted().rewound())
        .component_with(ComponentSettings::<Ammo>::new().predicted().owner_only())
        .component_with(ComponentSettings::<Rocket>::new().predicted())
        .effect::<Shot>()
        .input(step)
}

fn step(step: &mut Step<Controls>) {
    let (me, aim) = (step.entity, step.input.aim);
    let from = rules::advance(step.world, me, step.input.walk, step.seconds);
    if rules::is_spent(step.world, me) {
        if let Some((_, world)) = step.server() {
            rules::blast(world, from);
        }
        step.despawn(me);
    } else if step.presses(|input| input.launch) > 0 && rules::take_ammo(step.world, me, 5) {
        step.spawn((from, Rocket::new(aim)));
    } else if step.presses(|input| input.fire) > 0 && rules::take_ammo(step.world, me, 1) {
        let shot = Shot { from, aim };
        step.effect(me, shot);
        let seen = step.rewind::<Position>();
        let victim = seen.and_then(|seen| shot.first_hit(seen.iter()));
        if let Some((victim, (server, world))) = victim.zip(step.server()) {
            rules::hit(server, world, me, victim);
        }
    }
}
