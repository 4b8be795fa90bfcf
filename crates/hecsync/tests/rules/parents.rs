//! Parents on the server, and on a client, whose replicas are at different ticks.

use hecsync::hecs::Entity;
use hecsync::{ClientEvent, Error, Visibility};

use super::game::{Gun, Heading, Health, Position};
use super::table::{each_link, each_mode};

#[test]
fn f49_parents_never_form_a_cycle() {
    each_link(|case| {
        let mut t = case.table();
        let machine = t.join();
        let mut random = fastrand::Rng::with_seed(case.seed);
        // Noise between their blocks puts the three into datagrams of their own.
        let a = t.spawn((Gun,));
        let noise = |t: &mut super::table::Table, with_gun: bool| {
            for _ in 0..300 {
                let entity = t.spawn((Position(0.0, 0.0),));
                if with_gun {
                    t.world.insert_one(entity, Gun).unwrap();
                }
            }
        };
        server!(t.set_persistent(a, true)).unwrap();
        t.step();
        noise(&mut t, false);
        t.step();
        let b = t.spawn((Health(1),));
        server!(t.set_persistent(b, true)).unwrap();
        t.step();
        noise(&mut t, true);
        t.step();
        let mut chain = [a, b, t.spawn((Heading(0.0),))];
        t.rest();
        for _ in 0..200 {
            random.shuffle(&mut chain);
            for child in chain {
                server!(t.set_parent(child, None)).unwrap();
            }
            for pair in chain.windows(2) {
                server!(t.set_parent(pair[1], Some(pair[0]))).unwrap();
            }
            for position in t.world.query_mut::<&mut Position>() {
                position.0 = random.f32();
            }
            t.step();
            let client = t.client_ref(machine);
            for entity in chain {
                let up =
                    std::iter::successors(Some(t.replica(machine, entity)), |&e| client.parent(e));
                assert!(up.take(10).count() <= chain.len());
            }
        }
        t.rest();
        let [root, middle, leaf] = chain.map(|entity| t.replica(machine, entity));
        let parents = [root, middle, leaf].map(|replica| t.client_ref(machine).parent(replica));
        assert_eq!(parents, [None, Some(root), Some(middle)]);
    });
}

#[test]
fn f50_a_parent_that_comes_or_goes_raises_parent_changed() {
    each_mode(|case| {
        let mut t = case.table();
        let machine = t.join();
        let (parent, child) = (t.spawn((Gun,)), t.spawn((Health(1),)));
        server!(t.set_parent(child, Some(parent))).unwrap();
        let steps = [
            (Visibility::Hidden, 0),
            (Visibility::Shown, 1),
            (Visibility::Hidden, 2),
        ];
        for (visibility, changes) in steps {
            t.show(parent, machine, visibility);
            t.rest();
            let replica: Entity = t.replica(machine, child);
            let raised =
                count!(t.events_of(machine), ClientEvent::ParentChanged(e) if *e == replica);
            let has_parent = t.client_ref(machine).parent(replica).is_some();
            assert_eq!(
                (raised, has_parent),
                (changes, visibility == Visibility::Shown)
            );
        }
    });
}

/// `forest.rs` counts the work. This shows that the short search misses nothing.
#[test]
fn f65_a_parent_is_refused_just_when_the_child_is_among_its_ancestors() {
    each_link(|case| {
        let mut t = case.table();
        let mut random = fastrand::Rng::with_seed(case.seed);
        let mut entities = [(); 24].map(|()| t.spawn((Gun,)));
        let mut refusals = 0;
        for _ in 0..2000 {
            let [at, other] = [(); 2].map(|()| random.usize(..entities.len()));
            let (child, parent) = (entities[at], entities[other]);
            match random.u32(..20) {
                0 => t.step(),
                1 => server!(t.set_parent(child, None)).unwrap(),
                2 => {
                    t.world.despawn(child).unwrap();
                    entities[at] = t.spawn((Gun,));
                }
                _ => {
                    let before = server!(t.parent(child));
                    let is_cycle = std::iter::successors(Some(parent), |&e| server!(t.parent(e)))
                        .any(|ancestor| ancestor == child);
                    let result = server!(t.set_parent(child, Some(parent)));
                    assert_eq!(result.err(), is_cycle.then_some(Error::ParentCycle));
                    let expected = if is_cycle { before } else { Some(parent) };
                    assert_eq!(server!(t.parent(child)), expected);
                    refusals += u32::from(is_cycle && child != parent);
                }
            }
        }
        assert!(refusals > 50, "{refusals}");
    });
}
