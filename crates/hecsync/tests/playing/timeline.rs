//! Spawns, despawns, parent changes and effects at the drawn time.

use hecsync::*;

use super::game::*;

fn on_timeline(link: (hecsync_sim::Conditions, u64)) -> Sim {
    start_with(
        ServerSettings::default(),
        ClientSettings::default().drawn_timeline(true),
        link,
    )
}

fn draw_tick(sim: &Sim) -> f64 {
    sim.peers[0]
        .interpolator
        .as_ref()
        .unwrap()
        .clock()
        .draw_tick()
        .unwrap()
}

#[test]
fn f79_a_short_lived_bullet_is_drawn_for_its_whole_flight_and_its_effect_at_its_end() {
    for link in links() {
        let mut sim = on_timeline(link);
        let bullet = sim.world.spawn((Replicated::new(), X(100.0), Coin));
        let first = sim.server.current_tick() as f64 + 1.0;
        let (mut flight, mut events) = (Vec::new(), Vec::new());
        for tick in 0..60 {
            if (1..=3).contains(&tick) {
                sim.world.get::<&mut X>(bullet).unwrap().0 += 2.0;
            }
            if tick == 3 {
                sim.server.effect(&sim.world, bullet, Bang(1)).unwrap();
                sim.server.despawn(&mut sim.world, bullet).unwrap();
            }
            step_by_frames(&mut sim, |sim| {
                let time = draw_tick(sim) - first;
                flight.extend(
                    sim.peers[0]
                        .world
                        .query_mut::<&Drawn<X>>()
                        .with::<&Coin>()
                        .into_iter()
                        .map(|x| (time, x.0 - 100.0)),
                );
                events.extend(
                    sim.peers[0]
                        .events
                        .drain(..)
                        .filter_map(|event| match event {
                            ClientEvent::Appeared(_) => Some(("appeared", time)),
                            ClientEvent::Effect(_) => Some(("effect", time)),
                            ClientEvent::Vanished(_, remains) => {
                                remains.get::<Coin>().map(|_| ("vanished", time))
                            }
                            _ => None,
                        }),
                );
            });
        }
        let (names, times): (Vec<_>, Vec<_>) = events.into_iter().unzip();
        assert_eq!(names, ["appeared", "effect", "vanished"]);
        assert!(times[0] >= 0.0 && times[1] >= 3.0 && count::<Coin>(&sim.peers[0].world) == 0);
        assert!(
            flight.iter().all(|&(time, _)| time >= 0.0) && flight.last().unwrap().1 > 5.4,
            "{flight:?}"
        );
        if link.1 == 1 {
            assert!(
                flight[0].1 < 0.6
                    && flight
                        .iter()
                        .all(|&(time, x)| (x - 2.0 * time.min(3.0)).abs() < 0.01),
                "{flight:?}"
            );
            assert!(times[0] < 0.6 && times[2] < 3.6, "{times:?}");
        }
    }
}

#[test]
fn f77_f79_a_parent_changes_when_its_tick_is_drawn() {
    for link in links() {
        let mut sim = on_timeline(link);
        let [lift, walker] = [4.0, 0.0].map(|x| sim.world.spawn((Replicated::new(), X(x))));
        sim.run(40);
        let (replica, mut waited) = (sim.replica(0, walker).unwrap(), 0);
        for tick in 0..200 {
            let is_on = tick / 20 % 2 == 1;
            sim.server
                .set_parent(&sim.world, walker, is_on.then_some(lift))
                .unwrap();
            set(&mut sim.world, walker, X(if is_on { 0.0 } else { 4.0 }));
            step_by_frames(&mut sim, |sim| {
                let peer = &sim.peers[0];
                let shown = peer.world.get::<&Drawn<X>>(replica).unwrap();
                assert!(
                    tick < 20
                        || shown.0
                            + shown
                                .parent()
                                .map_or(0.0, |lift| drawn(peer, lift).unwrap())
                            == 4.0
                );
                waited += u32::from(shown.parent() != peer.client.parent(replica));
            });
        }
        assert!(waited > 9);
    }
}

#[test]
fn a_departed_entity_goes_although_nothing_draws_and_with_its_connection() {
    for is_leaving in [false, true] {
        let mut sim = on_timeline(links()[0]);
        let coin = sim.world.spawn((Replicated::new(), X(0.0), Coin));
        sim.run(10);
        sim.peers[0].interpolator = None;
        sim.world.despawn(coin).unwrap();
        sim.run(10);
        assert_eq!(
            (
                count::<Departed>(&sim.peers[0].world),
                sim.peers[0].client.entities().count()
            ),
            (1, 1)
        );
        if is_leaving {
            sim.peers[0].client.disconnect();
        }
        sim.run(if is_leaving { 1 } else { 60 });
        assert_eq!(count::<Coin>(&sim.peers[0].world), 0);
    }
}
