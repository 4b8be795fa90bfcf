//! A client that drops comes back, and a leaver can be read.

use hecsync::*;

use super::game::*;

struct Savings(u32);

fn with_grace(seconds: u64) -> ServerSettings {
    ServerSettings::default()
        .timeout(ms(3000))
        .player_grace(ms(1000 * seconds))
}

fn ending(sim: &mut Sim, peer: usize) -> DisconnectReason {
    until(sim, |sim| sim.peers[peer].client.is_disconnected());
    match sim.peers[peer].events.pop() {
        Some(ClientEvent::Disconnected(reason)) => reason,
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_client_resumes_all_that_it_had_before_or_after_the_server_notices_its_drop() {
    for (link, away) in links()
        .into_iter()
        .flat_map(|link| [(link, 10), (link, 200)])
    {
        let mut sim = start_with(
            with_grace(20),
            ClientSettings::default().payload("ann"),
            link,
        );
        let old = sim.peers[0].connection;
        let soldier = player(&sim, 0);
        let token = sim.peers[0].client.resume_token().unwrap();
        let [jeep, chest] =
            [(); 2].map(|()| sim.world.spawn((Replicated::new(), X(0.0), Secret(5))));
        sim.server.set_owner(&sim.world, jeep, Some(old)).unwrap();
        sim.server.set_team(old, Some(4)).unwrap();
        sim.server
            .reveal::<Secret>(&sim.world, chest, Audience::new().connection(old))
            .unwrap();
        sim.peers[0].stalled = true;
        sim.run(away);

        let back = sim.connect(
            ClientSettings::default()
                .resume(ResumeToken::from_bytes(token.to_bytes()))
                .payload("again"),
            link.0,
        );
        until(&mut sim, |sim| sim.peers[back].client.player().is_some());
        sim.peers[back].client.input_mut::<Controls>().unwrap().walk = 1;
        sim.run(60);
        let new = sim.peers[back].connection;
        assert!(
            sim.server.owned(&sim.world, new).eq([soldier, jeep]) && player(&sim, back) == soldier
        );
        assert_eq!(
            (sim.server.team(new), sim.server.payload(new)),
            (Some(4), Some(&b"again"[..]))
        );
        assert!(get::<X>(&sim.world, soldier).0 > 2.0 && count::<Gun>(&sim.world) == 1);
        assert_eq!(count::<Secret>(&sim.peers[back].world), 3);
        assert!(sim.events.iter().any(|event| matches!(*event, ServerEvent::Resumed { connection, previous, .. } if (connection, previous) == (new, old))));
        let reason = if away == 10 {
            DisconnectReason::Replaced
        } else {
            DisconnectReason::TimedOut
        };
        assert!(sim.events.iter().any(|event| matches!(event, ServerEvent::Disconnected(id, why) if (*id, why) == (old, &reason))));
        sim.run(700);
        assert!(
            sim.world.contains(soldier) && sim.peers[back].client.resume_token() == Some(token)
        );
    }
}

#[test]
fn a_token_that_is_guessed_expired_or_of_one_that_left_or_was_kicked_is_refused() {
    for (link, case) in links()
        .into_iter()
        .flat_map(|link| (0..4).map(move |case| (link, case)))
    {
        let mut sim = start_with(with_grace(2), ClientSettings::default(), link);
        let mut token = sim.peers[0].client.resume_token().unwrap().to_bytes();
        let soldier = player(&sim, 0);
        match case {
            0 => token[15] ^= 1,
            1 => sim.peers[0].stalled = true,
            2 => sim.peers[0].client.disconnect(),
            _ => sim.server.kick(sim.peers[0].connection, "cheat").unwrap(),
        }
        sim.run(if case < 3 { 170 } else { 0 });
        let other = sim.connect(
            ClientSettings::default().resume(ResumeToken::from_bytes(token)),
            link.0,
        );
        assert_eq!(
            ending(&mut sim, other),
            DisconnectReason::Refused("the resume token is unknown, or its time is up".into())
        );
        assert_eq!(sim.world.contains(soldier), case == 0);
    }
}

#[test]
fn tokens_do_not_follow_from_the_seed_and_the_approver_is_told_whose_one_is() {
    let settings = with_grace(5).approver(|request| match request.resumes {
        Some(previous) => Approval::Refuse(format!("not {previous}")),
        None => Approval::Accept,
    });
    let [mut sim, twin] =
        [(); 2].map(|()| start_with(settings.clone(), ClientSettings::default(), links()[0]));
    let token = sim.peers[0].client.resume_token().unwrap();
    assert_ne!(Some(token), twin.peers[0].client.resume_token());
    let other = sim.connect(ClientSettings::default().resume(token), clean());
    assert_eq!(
        ending(&mut sim, other),
        DisconnectReason::Refused("not 1".into())
    );
    assert!(
        !sim.peers[0].client.is_disconnected()
            && start(links()[0]).peers[0].client.resume_token().is_none()
    );
}

#[test]
fn f83_the_game_reads_a_leavers_last_state_however_it_goes() {
    for (link, case) in links()
        .into_iter()
        .flat_map(|link| (0..4).map(move |case| (link, case)))
    {
        let mut sim = start_with(with_grace(case / 3), ClientSettings::default(), link);
        let (soldier, connection) = (player(&sim, 0), sim.peers[0].connection);
        set(&mut sim.world, soldier, Savings(12));
        match case {
            0 => sim.peers[0].client.disconnect(),
            1 => {
                sim.server.effect(&sim.world, soldier, Bang(0)).unwrap();
                sim.server.kick(connection, "out").unwrap();
            }
            _ => sim.peers[0].stalled = true,
        }
        let mut saved = Vec::new();
        for _ in 0..200 {
            step_by_frames(&mut sim, |sim| {
                for event in sim.events.drain(..) {
                    if let ServerEvent::PlayerLeaving(id, player) = event {
                        saved.push((id, sim.world.get::<&Savings>(player).unwrap().0));
                    }
                }
            });
        }
        assert_eq!((saved, sim.world.len()), (vec![(connection, 12)], 0));
    }
}
