//! F95: each check of the harness can fail.

use hecsync::{
    ComponentSettings, Protocol, Replicate, Replicated, Visibility,
    hecs::{Entity, World},
};
use hecsync_sim::bench::{Bench, Link, Scenario};

use super::support::{Noise, Place, Row, bench, bench_of, protocol, with_views};

#[track_caller]
fn assert_fails(bench: Bench, scenario: impl Scenario, expected: &str) {
    let failure = match bench.run(scenario) {
        Ok(report) => report.failure.unwrap_or_default(),
        Err(error) => error.to_string(),
    };
    assert!(failure.contains(expected), "`{failure}`");
}

fn forcing(entity: usize, visibility: Visibility) -> Row {
    Row::with_game(move |turn| {
        (turn.server).set_visibility(turn.world, turn.entities[entity], visibility)
    })
}

#[test]
fn f95_a_missing_entity_fails() {
    assert_fails(bench(), forcing(5, Visibility::Hidden), "is missing");
}

#[test]
fn f95_an_entity_from_out_of_range_fails() {
    let expected = "it holds 12 entities and may see 11";
    assert_fails(
        with_views(bench()),
        forcing(99, Visibility::Shown),
        expected,
    );
}

#[test]
fn f95_a_difference_fails_though_it_lasts_one_tick() {
    let blink = Row::with_game(|turn| {
        let visibility = match turn.step {
            20 => Visibility::Hidden,
            _ => Visibility::Shown,
        };
        (turn.server).set_visibility(turn.world, turn.entities[5], visibility)
    });
    assert_fails(bench(), blink, "is missing");
}

/// Hides an entity from the last observer.
fn slighting_the_last() -> Row {
    Row::with_game(|turn| match turn.server.connections().last() {
        Some(last) => {
            (turn.server).set_visibility_for(turn.world, turn.entities[5], last, Visibility::Hidden)
        }
        None => Ok(()),
    })
}

#[test]
fn f95_other_bytes_for_an_observer_without_a_client_fail() {
    let expected = "observer 3 was sent other bytes";
    assert_fails(bench().observers(4), slighting_the_last(), expected);
}

#[test]
fn f95_a_difference_in_a_client_that_decodes_in_bursts_fails() {
    let lossy = bench().observers(9).link(Link::default().loss(0.1));
    assert_fails(lossy, slighting_the_last(), "observer 8 at tick");
}

#[test]
fn f95_a_disconnection_fails() {
    let kicking = Row::with_game(|turn| {
        let victim = turn.server.connections().next().filter(|_| turn.step == 5);
        victim.map_or(Ok(()), |victim| turn.server.kick(victim, "enough"))
    });
    assert_fails(bench(), kicking, "observer 0 was disconnected");
}

#[test]
fn f95_a_write_to_a_marked_component_that_is_not_marked_fails() {
    let marked = ComponentSettings::<Noise>::new().marked();
    let protocol = Protocol::builder().component::<Place>();
    let bench = bench_of(protocol.component_with(marked));
    assert_fails(bench, Row::new(100), "`Noise` of entity");
}

#[test]
fn f95_a_write_that_is_not_declared_fails() {
    let declaring = |skipped_step| {
        Row::with_game(move |turn| {
            let declared = &turn.entities[usize::from(turn.step == skipped_step)..];
            (declared.iter()).for_each(|&entity| turn.server.mark_entity(entity));
            Ok(())
        })
    };
    let report = bench().marked().run(declaring(u32::MAX)).unwrap();
    assert_eq!(report.failure, None);
    assert_fails(bench().marked(), declaring(20), "`Noise` of entity");
}

/// At step 5, calls the entities `sent` with those numbers, and tells the harness of `told`.
fn calling(sent: &'static [(usize, u32)], told: &'static [usize]) -> Row {
    Row::with_game(move |turn| {
        if turn.step == 5 {
            for &(entity, number) in sent {
                Place::ping(turn.server, turn.entities[entity], number)?;
            }
            (turn.called).extend(told.iter().map(|&entity| turn.entities[entity]));
        }
        Ok(())
    })
}

#[test]
fn f95_rpcs_must_reach_their_observers_once_and_in_order() {
    let lossy = || with_views(bench()).link(Link::default().loss(0.2));
    let honest = calling(&[(1, 0), (99, 1), (50, 2), (2, 3)], &[1, 99, 50, 2]);
    assert_eq!(lossy().run(honest).unwrap().failure, None);

    for (sent, told, expected) in [
        (&[(1, 0)][..], &[1, 2][..], "missed call 1"),
        (&[(2, 1), (1, 0)], &[1, 2], "missed call 0"),
        (&[(1, 0), (1, 0)], &[1], "ran call 0, which was not due"),
        (&[(2, 0)], &[1], "ran call 0, which was not due"),
        (&[(1, 0)], &[99], "ran call 0, which was not due"),
    ] {
        assert_fails(lossy(), calling(sent, told), expected);
    }
}

#[derive(Replicate, PartialEq)]
struct Wallet(u16);

/// Two viewers that see each other, each with a wallet.
#[derive(Default)]
struct Neighbours(Vec<Entity>);

impl Scenario for Neighbours {
    fn step(&mut self, world: &mut World) {
        if self.0.is_empty() {
            let bundle = |x: u16| (Replicated::new(), Place([x.into(), 0.0]), Wallet(x));
            self.0.extend(world.spawn_batch((0..2).map(bundle)));
        }
    }

    fn viewer(&self, observer: usize) -> Option<Entity> {
        self.0.get(observer).copied()
    }
}

#[test]
fn f95_an_owner_only_component_must_reach_its_owner_alone() {
    let wallets = |settings| with_views(bench_of(protocol().component_with(settings)));
    let private = || wallets(ComponentSettings::<Wallet>::new().owner_only());
    let report = (private().check_owner_only(Wallet::eq)).run(Neighbours::default());
    assert_eq!(report.unwrap().failure, None);

    let public = wallets(ComponentSettings::new()).check_owner_only(Wallet::eq);
    assert_fails(public, Neighbours::default(), "the `Wallet` of another's");
    let wrong = private().check_owner_only(Wallet::ne);
    assert_fails(wrong, Neighbours::default(), "`Wallet` of entity");
}
