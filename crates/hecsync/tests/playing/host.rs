//! A host runs the same game code.

use hecsync::prediction::{InputStatus, Predicted};
use hecsync::*;

use super::game::*;

fn hosted(settings: ServerSettings, link: (hecsync_sim::Conditions, u64)) -> (Sim, hecs::Entity) {
    let mut sim = Sim::new(protocol(), settings, link.1);
    sim.attach_host(ClientSettings::default()).unwrap();
    sim.host_interpolator = Some(Interpolator::default().component::<X>());
    join(&mut sim, ClientSettings::default(), link.0);
    let own = sim.host.as_ref().unwrap().player().unwrap();
    (sim, own)
}

#[test]
fn n21_a_hosts_input_goes_into_the_next_tick_and_is_stepped_once() {
    for link in links() {
        let (mut sim, own) = hosted(ServerSettings::default(), link);
        let host = sim.host.as_mut().unwrap();
        let input = host.input_mut::<Controls>().unwrap();
        input.walk = 1;
        input.fire.press();
        input.launch.press();
        host.predict(sim.now, &mut sim.world);
        sim.step();
        assert_eq!(
            (get::<X>(&sim.world, own), count::<Bullet>(&sim.world)),
            (X(0.2), 1)
        );

        controls(&mut sim).walk = 1;
        sim.run(30);
        let guest = player(&sim, 0);
        let mut last = sim.world.get::<&Drawn<X>>(guest).unwrap().0;
        for _ in 0..30 {
            step_by_frames(&mut sim, |sim| {
                let x = sim.world.get::<&Drawn<X>>(guest).unwrap().0;
                assert!((0.025..0.075).contains(&(x - std::mem::replace(&mut last, x))));
            });
        }
        let steps = Vec::from_iter(sim.game.steps.iter().filter(|step| step.entity == own));
        assert!(
            steps.len() == 61
                && steps
                    .iter()
                    .all(|step| !step.is_replay && step.status == InputStatus::Received)
        );
        assert_eq!(
            sim.host_events
                .iter()
                .filter(|event| matches!(event, ClientEvent::Effect(_)))
                .count(),
            1
        );
        assert_eq!(count::<Predicted>(&sim.world), 0);
    }
}

#[test]
fn f84_a_hosts_client_hook_runs_only_for_what_its_player_may_read() {
    for link in links() {
        let (mut sim, own) = hosted(ServerSettings::default(), link);
        let guest = player(&sim, 0);
        set(&mut sim.world, own, Secret(1));
        set(&mut sim.world, guest, Secret(2));
        sim.run(40);
        assert_eq!(
            (&sim.game.hooks, &sim.peers[0].game.hooks),
            (&vec![1], &vec![2])
        );
    }
}

#[test]
fn f84_a_despawned_entity_matches_no_query_and_the_host_still_gets_its_remains() {
    let (mut sim, _) = hosted(ServerSettings::default().despawn_at_once(true), links()[0]);
    let coin = sim.world.spawn((Replicated::new(), X(1.0), Coin));
    sim.run(5);
    sim.server.effect(&sim.world, coin, Bang(7)).unwrap();
    sim.server.despawn(&mut sim.world, coin).unwrap();
    assert_eq!(count::<Coin>(&sim.world), 0);
    sim.frame(ms(1));
    assert_eq!(count::<Coin>(&sim.world), 0);
    sim.run(2);
    let has_remains = |event: &ClientEvent| matches!(event, ClientEvent::Despawned(_, remains) if remains.get() == Some(&X(1.0)));
    assert!(sim.host_events.iter().any(has_remains) && !sim.world.contains(coin));
    assert!(
        sim.host_events
            .iter()
            .any(|event| matches!(event, ClientEvent::Effect(_)))
    );

    sim.server.change_scene(&mut sim.world, "next").unwrap();
    assert_eq!(count::<Gun>(&sim.world), 0);
}
