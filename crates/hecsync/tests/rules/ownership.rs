//! O: ownership.

use hecsync::{ClientEvent, ConnectionId, Error};

use super::game::{Aim, Gun, Secret};
use super::table::{SERVER, each_link, each_mode};

#[test]
fn o1_o2_a_transfer_is_one_step() {
    each_mode(|case| {
        let mut t = case.table();
        let machines @ [old, new, _] = [t.join(), t.join(), t.join()];
        let unowned = t.spawn((Gun,));
        let gun = t.spawn_for(old, (Gun,));
        assert_eq!(
            (
                t.owner(unowned),
                t.client_ref(old).owner(t.replica(old, unowned))
            ),
            (None, None)
        );
        t.give(gun, new);
        t.rest();
        let owner = Some(t.connection(new));
        for (machine, gained_and_lost) in machines.into_iter().zip([(1, 1), (1, 0), (0, 0)]) {
            let events = t.events_of(machine);
            let gained = count!(events, ClientEvent::OwnershipGained(_));
            assert_eq!(
                (gained, count!(events, ClientEvent::OwnershipLost(_))),
                gained_and_lost
            );
            assert_eq!(count!(events, ClientEvent::OwnerChanged(..)), 1);
            assert_eq!(
                count!(events, ClientEvent::OwnerChanged(_, to) if *to == owner),
                1
            );
            assert_eq!(count!(events, ClientEvent::Despawned(..)), 0);
            assert_eq!(t.client_ref(machine).owner(t.replica(machine, gun)), owner);
        }
    });
}

#[test]
fn o3_f22_owner_only_variables_move_with_ownership() {
    each_mode(|case| {
        let mut t = case.table();
        let (first, old, new) = (t.join(), t.join(), t.join());
        let secret = Some(Secret("now".into()));
        let entity = t.spawn_for(old, (Secret("before".into()),));
        t.set(SERVER, entity, Secret("now".into()));
        t.rest();
        t.give(entity, new);
        t.until(|t| t.client_ref(new).owns(t.replica(new, entity)));
        assert_eq!(t.get(new, entity), secret);
        t.rest();
        assert_eq!(t.get::<Secret>(old, entity), None);
        // A host that loses ownership must not take the value out of the server's world.
        for owner in [first, old] {
            t.give(entity, owner);
            t.rest();
        }
        assert_eq!(
            [SERVER, old, new].map(|machine| t.get(machine, entity)),
            [secret.clone(), secret, None]
        );
    });
}

#[test]
fn o4_f21_a_former_owners_writes_and_calls_in_flight_are_dropped() {
    each_link(|case| {
        let mut t = case.table();
        let (old, new) = (t.join(), t.join());
        let gun = t.spawn_for(old, (Gun, Aim(1.0)));
        t.mute(old, true);
        t.set(old, gun, Aim(9.0));
        call!(t, old, fire(gun, 1)).unwrap();
        t.run(2);
        t.give(gun, new);
        t.mute(old, false);
        t.rest();
        assert_eq!(
            [SERVER, old, new].map(|machine| t.get(machine, gun)),
            [Some(Aim(1.0)); 3]
        );
        assert_eq!(t.runs(SERVER, "fire"), []);
        assert_eq!(
            t.server_reports(),
            [
                Error::NotOwner("Aim".into()),
                Error::NotOwner("fire".into())
            ]
        );
    });
}

#[test]
fn o4_a_call_is_checked_when_it_is_handled() {
    each_mode(|case| {
        let mut t = case.table();
        let (old, new) = (t.join(), t.join());
        let gun = t.spawn_for(old, (Gun,));
        call!(t, old, fire(gun, 1)).unwrap();
        t.give(gun, new);
        t.rest();
        assert_eq!(
            (t.runs(SERVER, "fire"), t.server_reports()),
            (vec![], vec![Error::NotOwner("fire".into())])
        );
    });
}

#[test]
fn o5_an_entity_that_outlives_its_owner_passes_to_the_server() {
    each_mode(|case| {
        let mut t = case.table();
        let (owner, other) = (t.join(), t.join());
        let (kept, lost) = (t.spawn_for(owner, (Gun,)), t.spawn_for(owner, (Gun,)));
        server!(t.set_outlives_owner(kept, true)).unwrap();
        t.client(owner).disconnect();
        t.rest();
        assert_eq!((t.owner(kept), t.world.contains(lost)), (None, false));
        assert_eq!(t.client_ref(other).owner(t.replica(other, kept)), None);
    });
}

#[test]
fn o6_a_transfer_to_nobody_or_of_a_player_fails() {
    each_mode(|case| {
        let mut t = case.with_players();
        let (machine, other) = (t.join(), t.join());
        let (gun, player) = (t.spawn_for(machine, (Gun,)), t.player(machine).unwrap());
        let (nobody, other) = (ConnectionId::from_bits(99), t.connection(other));
        assert_eq!(
            server!(t.set_owner(gun, Some(nobody))),
            Err(Error::UnknownConnection(nobody))
        );
        assert_eq!(
            server!(t.set_owner(player, Some(other))),
            Err(Error::IsPlayer)
        );
        assert_eq!(server!(t.set_owner(player, None)), Err(Error::IsPlayer));
        assert_eq!(
            [t.owner(gun), t.owner(player)],
            [Some(t.connection(machine)); 2]
        );
    });
}
