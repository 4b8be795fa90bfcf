//! The one order of state, hooks, calls, messages and despawns.

use hecsync::hecs::Entity;
use hecsync::{
    ClientEvent, ComponentSettings, Delivery, NetId, Replicate, RpcContext, ServerSettings,
    Visibility,
};

use super::game::{self, Chat, Gun, Health, Log, Position, Run, Secret};
use super::table::{Case, Machine, SECOND, SERVER, Table, each_link, each_mode};

/// Its hook writes down whether the entity that it names is there.
#[derive(Replicate, Debug, Clone, PartialEq)]
struct Follows(Option<NetId>);

#[derive(Replicate)]
struct Point(NetId);

fn table(case: Case, settings: ServerSettings) -> Table {
    let hook = |ctx: &mut RpcContext<Log>, _: &Follows, new: &Follows| {
        if let Ok(client) = ctx.net.client() {
            let text = format!(
                "follows {}",
                new.0.and_then(|id| client.entity(id)).is_some()
            );
            let (sender, health, aim) = Default::default();
            ctx.game.push(Run {
                text,
                sender,
                on_server: false,
                health,
                aim,
            });
        }
    };
    let follows = ComponentSettings::<Follows>::new().on_change(hook);
    let protocol = game::builder().component_with(follows).message::<Point>();
    case.table_with(protocol.build().unwrap(), settings)
}

fn noise(t: &mut Table, count: u32) {
    let mut random = fastrand::Rng::with_seed(1);
    (0..count).for_each(|_| _ = t.spawn((Position(random.f32(), random.f32()),)));
}

fn points(t: &Table, machine: Machine) -> usize {
    count!(t.events_of(machine), ClientEvent::Message(message) if message.get::<Point>().is_some())
}

#[test]
fn f47_hooks_run_after_all_the_state_that_has_arrived_and_before_calls() {
    each_link(|case| {
        let mut t = table(case, ServerSettings::default().rate_control(false));
        let machine = t.join();
        let follower = t.spawn((Gun, Follows(None)));
        t.rest();
        // The follower and its leader are several datagrams apart.
        noise(&mut t, 1000);
        let leader = t.spawn((Health(1),));
        let id = server!(t.id(leader)).unwrap();
        t.set(SERVER, follower, Follows(Some(id)));
        Gun::fired(&mut t.server, follower, 1).unwrap();
        // However they come, all have come by the client's next `receive`.
        t.peers[0].stalled = true;
        t.run(if case.rough { 2 * SECOND } else { 0 });
        t.peers[0].stalled = false;
        t.rest();
        let order = t.peers[machine.index()].game.iter().map(|run| &run.text);
        assert_eq!(Vec::from_iter(order), ["follows true", "fired 1"]);
    });
}

#[test]
fn f47_the_game_learns_when_its_join_is_complete_although_the_world_never_rests() {
    each_mode(|case| {
        let mut t = table(case, ServerSettings::default().budget(200_000));
        noise(&mut t, 3000);
        let machine = t.dial(Default::default());
        let mut random = fastrand::Rng::with_seed(2);
        for scene in 1..=2 {
            while count!(t.events_of(machine), ClientEvent::Joined) < scene {
                assert!(t.now.as_secs() < 30);
                let entities = Vec::from_iter(t.world.query_mut::<Entity>().with::<&Position>());
                for &entity in entities
                    .iter()
                    .filter(|_| case.delivery == Delivery::Latest)
                {
                    t.set(SERVER, entity, Position(random.f32(), 0.0));
                }
                // Some change block before they were ever sent.
                for entity in random.choose_multiple(entities, 20) {
                    t.world.insert_one(entity, Gun).unwrap();
                }
                t.step();
            }
            assert!(t.client_ref(machine).has_joined());
            assert_eq!(t.replica_count(machine), 3000);
            t.rest();
            assert_eq!(count!(t.events_of(machine), ClientEvent::Joined), scene);
            t.change_scene("next");
            noise(&mut t, 3000);
        }
    });
}

#[test]
fn f48_a_message_waits_for_the_entities_that_it_names() {
    each_mode(|case| {
        let mut t = table(case, ServerSettings::default());
        let machine = t.join();
        let connection = t.connection(machine);
        for sent in 1..=12 {
            let entity = t.spawn((Health(1),));
            let id = server!(t.id(entity)).unwrap();
            t.server.send(connection, &Point(id)).unwrap();
            t.until(|t| points(t, machine) == sent);
            assert!(t.sees(machine, entity));
        }
    });
}

#[test]
fn f48_a_message_does_not_wait_for_what_the_client_will_not_get() {
    each_link(|case| {
        let mut t = table(case, ServerSettings::default());
        let machine = t.join();
        let unready = t.join_with(hecsync::ClientSettings::default().auto_ready(false));
        let entities = [(); 4].map(|()| t.spawn((Secret("x".into()), Health(1))));
        for entity in entities {
            let id = server!(t.id(entity)).unwrap();
            t.server.broadcast(&Point(id)).unwrap();
        }
        t.show(entities[0], machine, Visibility::Hidden);
        t.world.despawn(entities[1]).unwrap();
        t.step();
        t.show(entities[2], machine, Visibility::Hidden);
        t.world.despawn(entities[3]).unwrap();
        t.rest();
        assert_eq!([machine, unready].map(|m| points(&t, m)), [4, 4]);
        assert_eq!(t.replica_count(machine) + t.replica_count(unready), 0);
    });
}

#[test]
fn a_host_and_a_remote_client_see_one_order() {
    let name = |event: &ClientEvent| match event {
        ClientEvent::Message(message) => Some(format!("chat {}", message.get::<Chat>()?.0)),
        ClientEvent::Spawned(_) => Some("spawned".into()),
        ClientEvent::Changed(..) => Some("changed".into()),
        ClientEvent::Despawned(..) => Some("despawned".into()),
        _ => None,
    };
    each_mode(|case| {
        if case.rough {
            return;
        }
        let mut t = case.table();
        let machine = t.join();
        let (stays, goes) = (t.spawn((Gun, Health(1))), t.spawn((Gun,)));
        t.rest();
        let before = t.events_of(machine).len();
        t.server.broadcast(&Chat(1)).unwrap();
        t.world.despawn(goes).unwrap();
        Gun::fired(&mut t.server, stays, 1).unwrap();
        t.server.broadcast(&Chat(2)).unwrap();
        t.set(SERVER, stays, Health(2));
        t.spawn((Gun,));
        t.rest();
        let mut events = Vec::from_iter(t.events_of(machine)[before..].iter().filter_map(name));
        events[1..3].sort();
        assert_eq!(
            events,
            ["chat 1", "changed", "spawned", "chat 2", "despawned"]
        );
        let log = if case.host { &t.game } else { &t.peers[0].game };
        assert_eq!(
            Vec::from_iter(log.iter().map(|run| &run.text)),
            ["health 1 2", "fired 1"]
        );
    });
}

#[test]
fn a_call_on_an_entity_that_went_with_its_scene_holds_nothing_up() {
    each_mode(|case| {
        let mut t = case.table();
        let machine = t.join();
        let old = t.spawn((Gun,));
        t.rest();
        t.change_scene("next");
        let (player, connection) = (t.world.spawn((Gun,)), t.connection(machine));
        server!(t.add_player(connection, player)).unwrap();
        Gun::fired(&mut t.server, old, 1).unwrap();
        Gun::fired(&mut t.server, player, 2).unwrap();
        t.rest();
        assert_eq!(t.heard(machine, "fired"), ["2"]);
    });
}

#[test]
fn g4_a_call_between_hiding_and_despawning_is_not_sent() {
    each_link(|case| {
        let mut t = case.table();
        let (hidden, other) = (t.join(), t.join());
        let gun = t.spawn((Gun,));
        t.rest();
        t.show(gun, other, Visibility::Hidden);
        t.show(gun, other, Visibility::ByPolicy);
        t.show(gun, hidden, Visibility::Hidden);
        Gun::fired(&mut t.server, gun, 1).unwrap();
        server!(t.despawn(gun)).unwrap();
        t.rest();
        assert_eq!([hidden, other].map(|m| t.runs(m, "fired").len()), [0, 1]);
    });
}

#[test]
fn calls_reach_an_observer_of_every_nth_tick_when_ticks_have_stopped() {
    each_link(|case| {
        let mut t = Case {
            delivery: Delivery::EveryNth(50),
            ..case
        }
        .table();
        let machine = t.join();
        let gun = t.spawn((Gun,));
        t.step();
        Gun::fired(&mut t.server, gun, 1).unwrap();
        (0..3 * SECOND).for_each(|_| t.wait());
        assert_eq!(t.heard(machine, "fired"), ["1"]);
    });
}
