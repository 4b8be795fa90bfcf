//! `mixed` and `marked` are what the manual says they are.

use std::collections::{BTreeSet, HashMap};

use hecsync::hecs::{Entity, World};
use hecsync_sim::{
    bench::{
        self, Options, Scenario,
        scene::{self, Health, Quantised, Scene},
    },
    workload::Workload,
};

fn named(name: &str, entities: usize, observers: usize) -> Workload {
    let mut workload = Workload::named(name).unwrap().with_entities(entities);
    workload.observers = observers;
    workload
}

/// Each entity's health, and how many components it has.
fn census(world: &World) -> HashMap<Entity, (u16, usize)> {
    let describe = |entity: hecsync::hecs::EntityRef<'_>| {
        let health = entity.get::<&Health>().unwrap().0;
        (entity.entity(), (health, entity.len()))
    };
    world.iter().map(describe).collect()
}

#[test]
fn mixed_has_the_stated_components_and_changes() {
    let workload = named("mixed", 10_000, 16);
    let protocol = scene::protocol::<Quantised>(&workload);
    let private = protocol.components().iter().filter(|c| c.is_owner_only());
    assert_eq!((protocol.components().len(), private.count()), (10, 1));

    let (mut scene, mut world) = (Scene::<Quantised>::new(&workload), World::new());
    scene.step(&mut world);
    let before = census(&world);
    // Five that all have, half of three markers, 5% names, 1% lists and the viewers' own.
    let components: usize = before.values().map(|&(_, count)| count).sum();
    assert_eq!(components, 50_000 + 15_000 + 500 + 100 + 16);

    scene.step(&mut world);
    let after = census(&world);
    let kept = (before.iter()).filter_map(|(entity, old)| Some((old, after.get(entity)?)));
    assert_eq!((kept.clone().count(), after.len()), (9_990, 10_000));
    // A few changes may fall on the ten replacements.
    let wounded = kept.clone().filter(|(old, new)| old.0 != new.0).count();
    let toggled = kept.filter(|(old, new)| old.1 != new.1).count();
    assert!((97..=100).contains(&wounded) && (18..=20).contains(&toggled));
    assert_eq!(scene.called().iter().collect::<BTreeSet<_>>().len(), 20);
}

#[test]
fn mixed_is_verified_with_a_client_for_each_delay() {
    let mut options = Options::default();
    options.ticks = Some(30);
    let report = bench::run_workload(&named("mixed", 3_000, 12), options).unwrap();
    assert_eq!((report.failure, report.real_clients), (None, 12));
    assert!(report.bytes_per_observer_tick <= 64_000.0 / 30.0);
}

#[test]
fn marked_sends_what_idle_does() {
    let [idle, marked] = ["idle", "marked"].map(|name| {
        let mut options = Options::default();
        options.ticks = Some(10);
        bench::run_workload(&named(name, 5_000, 3), options).unwrap()
    });
    assert_eq!(marked.failure, None);
    let ratio = marked.bytes_per_observer_tick / idle.bytes_per_observer_tick;
    assert!((0.9..1.1).contains(&ratio), "{marked:?} against {idle:?}");
}
