//! Effects fire once, and calls are not sent again.

use hecsync::*;

use super::game::*;

/// The bangs that a client raised, and those that it took back.
fn bangs(events: &[ClientEvent]) -> [Vec<u32>; 2] {
    let mut lists = [Vec::new(), Vec::new()];
    for event in events {
        match event {
            ClientEvent::Effect(effect) => lists[0].push(effect.get::<Bang>().unwrap().0),
            ClientEvent::EffectCancelled(effect) => lists[1].push(effect.get::<Bang>().unwrap().0),
            _ => {}
        }
    }
    lists
}

#[test]
fn n16_through_replays_each_effect_and_each_call_happens_once() {
    for link in links() {
        let mut sim = start(link);
        let other = join(&mut sim, ClientSettings::default(), link.0);
        for tick in 0..300 {
            if tick % 15 == 0 {
                controls(&mut sim).fire.press();
            }
            sim.world.get::<&mut X>(player(&sim, 0)).unwrap().0 += 0.5;
            sim.step();
            assert!(
                tick % 15 != 1 || bangs(&sim.peers[0].events)[0].len() == tick / 15 + 1,
                "it fires at once"
            );
        }
        sim.run(90);
        assert!(
            sim.peers[0]
                .game
                .steps
                .iter()
                .any(|step| step.is_replay && step.fired > 0)
        );
        for peer in [0, other] {
            assert_eq!(
                bangs(&sim.peers[peer].events),
                [Vec::from_iter(1..=20), Vec::new()]
            );
        }
        assert_eq!(sim.game.calls.len(), 20);
    }
}

#[test]
fn n16_a_replay_cancels_an_effect_that_it_loses_and_fires_one_that_it_finds() {
    for (link, is_jammed) in links()
        .into_iter()
        .flat_map(|link| [(link, true), (link, false)])
    {
        let mut sim = start(link);
        let entity = player(&sim, 0);
        sim.world.get::<&mut Gun>(entity).unwrap().is_jammed = !is_jammed;
        sim.run(30);
        sim.world.get::<&mut Gun>(entity).unwrap().is_jammed = is_jammed;
        controls(&mut sim).fire.press();
        sim.run(60);
        let expected = [vec![1], Vec::from_iter(is_jammed.then_some(1))];
        assert_eq!(bangs(&sim.peers[0].events), expected, "seed {}", link.1);
    }
}

#[test]
fn the_server_raises_an_effect_on_those_that_see_its_entity() {
    for link in links() {
        let mut sim = start(link);
        let [seen, hidden] = [(); 2].map(|()| sim.world.spawn((Replicated::new(), X(0.0))));
        sim.server
            .set_visibility(&sim.world, hidden, Visibility::Hidden)
            .unwrap();
        for (entity, number) in [(seen, 1), (hidden, 2)] {
            sim.server.effect(&sim.world, entity, Bang(number)).unwrap();
            sim.server.despawn(&mut sim.world, entity).unwrap();
        }
        assert_eq!(
            sim.server.effect(&sim.world, player(&sim, 0), Coin),
            Err(Error::NotRegistered("Coin"))
        );
        sim.run(60);
        assert_eq!(bangs(&sim.peers[0].events)[0], [1]);
    }
}
