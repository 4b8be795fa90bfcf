//! R: RPC ids, sides, ownership and targets.

use hecsync::hecs::Entity;
use hecsync::{
    ClientSettings, Error, Protocol, ProtocolError, Replicate, RpcContext, Target, Visibility,
    rpc_id, rpcs,
};

use super::game::{self, Gun, Heading, Health};
use super::table::{Machine, SERVER, Table, carries, each_link, each_mode};

#[derive(Replicate)]
struct NetObject;

#[rpcs]
impl NetObject {
    #[server_rpc(
        signature = "Assembly-CSharp.dll / System.Void NetObject::OnFireServerRpc(System.Int32)"
    )]
    fn on_fire(_: &mut RpcContext, _num: i32) {}

    #[client_rpc(signature = "Assembly-CSharp.dll / System.Void NetObject::OnFireClientRpc()")]
    fn on_fired(_: &mut RpcContext) {}
}

/// Its two signatures have the same hash.
#[derive(Replicate)]
struct Twins;

#[rpcs]
impl Twins {
    #[client_rpc(signature = "twin772379665")]
    fn first(_: &mut RpcContext) {}

    #[client_rpc(signature = "twin2055336855")]
    fn second(_: &mut RpcContext) {}
}

#[test]
fn r1_an_id_is_the_xxhash32_of_type_method_and_argument_types() {
    // The algorithm's own test vector.
    assert_eq!(rpc_id(""), 0x02CC_5D05);
    let protocol = game::protocol();
    let fire = protocol
        .rpcs()
        .iter()
        .find(|rpc| rpc.name() == "fire")
        .unwrap();
    assert_eq!(
        (fire.signature(), fire.id()),
        ("Gun::fire(i32)", rpc_id("Gun::fire(i32)"))
    );
}

#[test]
fn r2_r3_the_table_has_the_ids_and_names_of_set_signatures() {
    let protocol = Protocol::builder()
        .component::<NetObject>()
        .rpcs::<NetObject>()
        .build()
        .unwrap();
    let table: Vec<_> = protocol
        .rpcs()
        .iter()
        .map(|rpc| (rpc.id(), rpc.name()))
        .collect();
    assert_eq!(
        table,
        [
            (524_416_466, "OnFireServerRpc"),
            (919_245_642, "OnFireClientRpc")
        ]
    );
}

#[test]
fn r3_registering_an_id_twice_fails_naming_both() {
    let error = Protocol::builder()
        .component::<Twins>()
        .rpcs::<Twins>()
        .build()
        .unwrap_err();
    assert!(matches!(error, ProtocolError::DuplicateRpc { .. }));
    let text = error.to_string();
    assert!(
        text.contains("twin772379665") && text.contains("twin2055336855"),
        "{text}"
    );
}

#[test]
fn r4_a_call_carries_no_name_and_small_integers_cost_less() {
    each_link(|case| {
        let mut t = case.table();
        let machine = t.join();
        let gun = t.spawn_for(machine, (Gun,));
        let mut largest_datagram = |n| {
            t.peers[0].up.start_log();
            (0..20).for_each(|_| call!(t, machine, fire(gun, n)).unwrap());
            t.rest();
            let log = t.peers[0].up.take_log();
            assert!(!carries(&log, "fire"));
            let is_reliable = |bytes: &&Vec<u8>| bytes[0] == 4;
            log.iter()
                .map(|(_, bytes)| bytes)
                .filter(is_reliable)
                .map(Vec::len)
                .max()
                .unwrap()
        };
        let (small, large) = (largest_datagram(7), largest_datagram(i32::MAX));
        assert!(
            small + 20 * 2 <= large && small < 20 * 11,
            "{small} and {large} bytes for 20 calls"
        );
    });
}

#[test]
fn r5_r9_r15_each_kind_goes_its_way_once_and_not_the_other() {
    each_mode(|case| {
        let mut t = case.table();
        let (owner, other, blind) = (t.join(), t.join(), t.join());
        let gun = t.spawn_for(owner, (Gun,));
        t.show(gun, blind, Visibility::Hidden);
        t.rest();
        assert_eq!(
            Gun::fire(&mut t.server, gun, 0),
            Err(Error::WrongSide("fire".into()))
        );
        assert_eq!(
            call!(t, owner, fired(gun, 0)),
            Err(Error::WrongSide("fired".into()))
        );
        call!(t, owner, fire(gun, 1)).unwrap();
        Gun::fired(&mut t.server, gun, 2).unwrap();
        t.rest();
        let runs = |machine| {
            let all = [t.runs(machine, "fire"), t.runs(machine, "fired")].concat();
            all.into_iter()
                .map(|run| (run.text, run.sender, run.on_server))
                .collect::<Vec<_>>()
        };
        let (fire, fired) = (
            ("fire 1".into(), Some(t.connection(owner)), true),
            ("fired 2".into(), None, false),
        );
        assert_eq!((runs(other), runs(blind)), (vec![fired.clone()], vec![]));
        if case.host {
            assert_eq!(runs(SERVER), [fire, fired]);
        } else {
            assert_eq!((runs(SERVER), runs(owner)), (vec![fire], vec![fired]));
        }
    });
}

#[test]
fn r6_a_peer_that_is_not_listening_sends_runs_and_keeps_nothing() {
    each_mode(|case| {
        let mut t = case.table();
        let gun = t.spawn((Gun,));
        let machine = t.dial(ClientSettings::default());
        assert_eq!(Gun::knock(t.client(machine), gun), Err(Error::NotListening));
        t.rest();
        call!(t, machine, knock(gun)).unwrap();
        Gun::wave(&mut t.server, gun, Target::Server).unwrap();
        let (replica, sim) = (t.replica(machine, gun), &mut *t);
        sim.server.stop(sim.now, &mut sim.world);
        let late = t.spawn((Gun,));
        assert_eq!(Gun::fired(&mut t.server, late, 1), Err(Error::NotListening));
        t.rest();
        assert_eq!(
            Gun::knock(t.client(machine), replica),
            Err(Error::NotListening)
        );
        assert_eq!((&t.game, t.runs(machine, "fired")), (&vec![], vec![]));
    });
}

#[test]
fn r7_a_server_rpc_needs_ownership_unless_it_opts_out() {
    each_mode(|case| {
        let mut t = case.table();
        let (stranger, owner) = (t.join(), t.join());
        let gun = t.spawn_for(owner, (Gun,));
        assert_eq!(
            call!(t, stranger, fire(gun, 1)),
            Err(Error::NotOwner("fire".into()))
        );
        assert_eq!(
            call!(t, stranger, command(gun, Target::Everyone)),
            Err(Error::NotOwner("command".into()))
        );
        call!(t, stranger, knock(gun)).unwrap();
        t.rest();
        assert_eq!((t.game.len(), t.server_reports()), (1, vec![]));
        assert_eq!(
            t.runs(SERVER, "knock")[0].sender,
            Some(t.connection(stranger))
        );
    });
}

/// Calls `wave`, and returns how often it ran on each machine.
fn wave(
    t: &mut Table,
    from: Option<Machine>,
    gun: Entity,
    target: &Target,
    machines: &[Machine],
) -> Vec<usize> {
    t.game.clear();
    t.peers.iter_mut().for_each(|peer| peer.game.clear());
    match from {
        Some(machine) => call!(t, machine, wave(gun, target.clone())).unwrap(),
        None => Gun::wave(&mut t.server, gun, target.clone()).unwrap(),
    }
    t.rest();
    let sender = from.map(|machine| t.connection(machine));
    let runs = machines.iter().map(|&machine| t.runs(machine, "wave"));
    runs.inspect(|runs| assert!(runs.iter().all(|run| run.sender == sender)))
        .map(|runs| runs.len())
        .collect()
}

#[test]
fn r8_r9_h5_a_universal_rpc_runs_once_on_each_machine_of_its_target() {
    each_mode(|case| {
        let mut t = case.table();
        let host = case.host.then(|| t.join());
        let (a, b, blind) = (t.join(), t.join(), t.join());
        let machines = [SERVER, a, b, blind];
        let listed = Target::Connections(
            [b, b, blind]
                .into_iter()
                .chain(host)
                .map(|s| t.connection(s))
                .collect(),
        );
        for owner in [None, Some(a)].into_iter().chain(host.map(Some)) {
            let gun = t.spawn((Gun,));
            owner.inspect(|&owner| t.give(gun, owner));
            t.show(gun, blind, Visibility::Hidden);
            t.rest();
            for from in [None, Some(b)].into_iter().chain(host.map(Some)) {
                let (me, owner) = (from.unwrap_or(SERVER), owner.unwrap_or(SERVER));
                let targets: [(Target, &dyn Fn(Machine) -> bool); 9] = [
                    (Target::Server, &|machine| machine == SERVER),
                    (Target::NotServer, &|machine| machine != SERVER),
                    (Target::Owner, &|machine| machine == owner),
                    (Target::NotOwner, &|machine| machine != owner),
                    (Target::Me, &|machine| machine == me),
                    (Target::NotMe, &|machine| machine != me),
                    (Target::Everyone, &|_| true),
                    (Target::ClientsAndHost, &|machine| {
                        machine != SERVER || case.host
                    }),
                    (listed.clone(), &|machine| {
                        machine == b || Some(machine) == host
                    }),
                ];
                for (target, includes) in targets {
                    let expected =
                        machines.map(|machine| usize::from(includes(machine) && machine != blind));
                    let runs = wave(&mut t, from, gun, &target, &machines);
                    assert_eq!(
                        runs, expected,
                        "{target:?} from {from:?}, owned by {owner:?}"
                    );
                }
            }
        }
    });
}

#[test]
fn r14_a_client_reports_a_call_on_an_entity_without_the_component() {
    each_mode(|case| {
        let mut t = case.table();
        let machine = t.join();
        let (rock, gun) = (t.spawn((Health(1),)), t.spawn((Gun,)));
        Gun::fired(&mut t.server, rock, 1).unwrap();
        Gun::fired(&mut t.server, gun, 2).unwrap();
        t.rest();
        assert_eq!(
            t.reports(machine),
            [Error::MissingComponent("fired".into())]
        );
        assert_eq!(t.heard(machine, "fired"), ["2"]);
    });
}

#[test]
fn r15_calls_from_inside_a_query_keep_their_arguments() {
    each_mode(|case| {
        let mut t = case.table();
        let machine = t.join();
        (0..3).for_each(|n| _ = t.spawn((Gun, Health(n))));
        let sim = &mut *t;
        for (entity, health) in sim.world.query_mut::<(Entity, &mut Health)>() {
            Gun::fired(&mut sim.server, entity, health.0).unwrap();
            health.0 = 99;
        }
        t.rest();
        assert_eq!(t.heard(machine, "fired"), ["0", "1", "2"]);
    });
}

#[test]
fn r12_a_handler_can_read_call_spawn_and_despawn_its_own_entity() {
    each_mode(|case| {
        let mut t = case.table();
        let machine = t.join();
        t.spawn((Gun,));
        let gun = t.spawn_for(machine, (Gun,));
        call!(t, machine, explode(gun)).unwrap();
        t.rest();
        assert_eq!(
            (t.heard(machine, "fired"), t.world.contains(gun)),
            (vec!["2".into()], false)
        );
        assert_eq!(t.world_of(machine).query::<&Heading>().iter().count(), 1);
        t.assert_holds_world(machine);
    });
}
