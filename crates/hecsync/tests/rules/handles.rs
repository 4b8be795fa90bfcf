//! `hecs` as games use it: handles that repeat, and calls from inside a query.

use hecsync::hecs::{Entity, World};
use hecsync::{
    ClientEvent, Error, Interest, Replicated, Scope, ServerSettings, Target, Viewpoint, Visibility,
};

use super::game::{self, Gun, Health};
use super::table::{Case, SERVER, Table, each_link, each_mode};

fn by_teams(case: Case) -> Table {
    let settings = ServerSettings::default().interest(Interest::new().teams());
    case.table_with(game::protocol(), settings)
}

#[test]
fn f52_a_queued_call_does_not_pass_to_the_next_holder_of_its_handle() {
    each_link(|case| {
        let mut t = case.table();
        let (a, b) = (t.join(), t.join());
        let old = t.spawn_for(a, (Gun, Health(1)));
        t.set(SERVER, old, Health(2));
        let sim = &mut *t;
        sim.server.tick(sim.now, &mut sim.world);
        Gun::decree(&mut t.server, old, Target::Owner).unwrap();
        Gun::wave(&mut t.server, old, Target::Server).unwrap();
        t.world.clear();
        let new = t.spawn((Gun, Health(7)));
        assert_eq!(new, old);
        t.give(new, b);
        // This one is beyond doubt, as the new entity has its id.
        Gun::fired(&mut t.server, new, 1).unwrap();
        t.rest();
        assert_eq!(t.server_reports(), vec![Error::StaleHandle(old); 2]);
        assert_eq!(
            t.game,
            [],
            "neither the call nor the old entity's hook ran on the new one"
        );
        for machine in [a, b] {
            assert_eq!(
                (t.runs(machine, "decree"), t.runs(machine, "fired").len()),
                (vec![], 1)
            );
        }
    });
}

#[test]
fn f52_a_viewpoint_does_not_pass_to_the_next_holder_of_its_handle() {
    for (replicated, ticks) in [(false, true), (true, true), (false, false), (true, false)] {
        each_link(|case| {
            let mut t = by_teams(case);
            let (machine, other) = (t.join(), t.join());
            let camera = t.world.spawn((Scope::new().team(1),));
            if replicated {
                server!(t.spawn(camera)).unwrap();
            }
            t.spawn((Health(1), Scope::new().team(1)));
            let look = |t: &mut Table, machine| {
                let connection = t.connection(machine);
                (t.server
                    .set_viewpoints(connection, [Viewpoint::entity(camera)]))
                .unwrap();
            };
            look(&mut t, machine);
            t.rest();
            assert_eq!(t.replica_count(machine), 1 + usize::from(replicated));
            t.server.set_paused(!ticks);
            t.world.clear();
            let secret = t.spawn((Health(2), Scope::new().team(2)));
            assert_eq!(secret, camera);
            server!(t.id(secret)).unwrap();
            look(&mut t, other);
            (0..30).for_each(|_| if ticks { t.step() } else { t.wait() });
            t.rest();
            assert_eq!(t.server_reports(), [Error::StaleHandle(camera)]);
            let spawns = count!(t.events_of(machine), ClientEvent::Spawned(_));
            assert_eq!(
                (spawns, t.replica_count(machine)),
                (1 + usize::from(replicated), 0)
            );
            assert!(t.sees(other, secret));
        });
    }
}

#[test]
fn f52_a_client_that_clears_its_world_keeps_its_own_entities_to_itself() {
    each_link(|case| {
        let mut t = case.table();
        let machine = t.join();
        let door = t.spawn((Gun, Health(1)));
        t.rest();
        let (replica, id) = (t.replica(machine, door), t.id(door));
        t.peers[0].world.clear();
        let menu = t.peers[0].world.spawn((Gun, Health(50)));
        assert_eq!(menu, replica);
        Gun::fired(&mut t.server, door, 1).unwrap();
        t.run_unsettled();
        let client = t.client_ref(machine);
        assert_eq!(
            (
                client.entity(id),
                client.id(menu),
                client.entities().count()
            ),
            (None, None, 0)
        );
        assert_eq!(
            (&t.peers[0].game, t.reports(machine)),
            (&vec![], vec![Error::StaleHandle(menu)])
        );

        t.set(SERVER, door, Health(2));
        t.run_unsettled();
        assert_eq!(t.get(machine, door), Some(Health(2)));
        t.world.despawn(door).unwrap();
        t.rest();
        assert_eq!(*t.peers[0].world.get::<&Health>(menu).unwrap(), Health(50));
    });
}

#[test]
fn f53_the_servers_calls_work_inside_a_query_over_the_markers() {
    each_mode(|case| {
        let mut t = case.table();
        let (owner, other) = (t.join(), t.join());
        let connection = t.connection(owner);
        let known = t.spawn((Gun, Health(1)));
        t.rest();
        let entities = [known, t.spawn((Gun, Health(1)))];
        let sim = &mut *t;
        let (server, world): (_, &World) = (&mut sim.server, &sim.world);
        for (entity, marker, health) in &mut world.query::<(Entity, &Replicated, &mut Health)>() {
            health.0 = 2;
            assert_eq!(server.id(world, entity).ok(), marker.id());
            server.mark::<Health>(world, entity).unwrap();
            server.set_owner(world, entity, Some(connection)).unwrap();
            (server.set_visibility(world, entity, Visibility::Hidden)).unwrap();
        }
        t.rest();
        assert_eq!(entities.map(|e| t.get(owner, e)), [Some(Health(2)); 2]);
        assert_eq!(t.replica_count(other), 0);
    });
}
