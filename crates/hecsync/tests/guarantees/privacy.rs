//! G4: what an observer may not see leaves its payloads as they are.

use hecsync::hecs::Entity;
use hecsync::{Interest, ServerSettings, Viewpoint, Visibility};

use crate::model::*;
use crate::support::*;

/// What the first peer is sent while `meddle` writes to a far entity, a hidden one and another's.
fn payloads(
    link: (hecsync_sim::Conditions, u64),
    budget: bool,
    meddle: impl Fn(&mut Sim, [Entity; 3], u16),
) -> Vec<Vec<u8>> {
    let settings = ServerSettings::default()
        .interest(Interest::new().distance_2d(30.0, |p: &Position| [p.x, p.y]));
    let mut sim = start(
        if budget {
            settings.budget(1600)
        } else {
            settings
        },
        None,
        link,
    );
    sim.connect(observer(), link.0);
    sim.settle().unwrap();
    let (us, them) = (sim.peers[0].connection, sim.peers[1].connection);
    sim.server
        .set_viewpoints(us, [Viewpoint::at([0.0; 3])])
        .unwrap();
    // So few entities share one block, seen or not.
    let entities: Vec<_> = (0..40)
        .map(|x| spawn_at(&mut sim, x as f32 * 2.0, 0.0))
        .collect();
    entities
        .iter()
        .for_each(|&entity| set(&mut sim, entity, Health(5)));
    let subjects @ [_, hidden, owned] = [entities[35], entities[2], entities[3]];
    sim.server
        .set_visibility_for(&sim.world, hidden, us, Visibility::Hidden)
        .unwrap();
    sim.server.set_owner(&sim.world, owned, Some(them)).unwrap();
    set(&mut sim, owned, Secret(0));
    let mut visitor = entities[1];
    sim.peers[0].down.start_log();
    for tick in 0..120 {
        if tick % 40 < 20 {
            jiggle(&mut sim, 0.5);
        }
        // Which slot a newcomer gets must not tell either.
        if tick % 7 == 0 {
            sim.world.despawn(visitor).unwrap();
        } else if tick % 7 == 1 + tick / 7 % 6 {
            visitor = spawn_at(&mut sim, 1.0, 1.0);
            set(&mut sim, visitor, Health(5));
        }
        meddle(&mut sim, subjects, tick);
        sim.step();
    }
    sim.peers[0]
        .down
        .take_log()
        .into_iter()
        .map(|(_, bytes)| bytes)
        .collect()
}

#[test]
fn g4_hidden_entities_and_private_components_leave_payloads_identical() {
    for (link, budget) in links().flat_map(|link| [(link, false), (link, true)]) {
        let untouched = payloads(link, budget, |_, _, _| {});
        let meddled = payloads(link, budget, |sim, [far, hidden, owned], tick| {
            set(sim, far, Health(tick * 500));
            set(sim, hidden, Health(tick));
            set(sim, owned, Secret(u64::from(tick) << 40));
        });
        assert!(untouched == meddled);
        assert!(
            untouched
                != payloads(link, budget, |sim, [.., owned], tick| set(
                    sim,
                    owned,
                    Health(tick)
                ))
        );
    }
}
