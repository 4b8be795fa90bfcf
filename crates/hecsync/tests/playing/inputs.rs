//! Inputs reach their ticks once, whatever the link and the client do.

use std::collections::BTreeMap;

use hecsync::prediction::{InputStatus, Step};
use hecsync::*;
use hecsync_sim::Conditions;

use super::game::*;

fn fired(log: &Log) -> u32 {
    log.steps
        .iter()
        .filter(|step| !step.is_replay)
        .map(|step| u32::from(step.fired))
        .sum()
}

#[test]
fn n1_both_ends_step_a_tick_with_the_same_rounded_input() {
    for link in links() {
        let mut sim = start(link);
        for tick in 0..200u8 {
            (controls(&mut sim).walk, controls(&mut sim).lean) =
                ((tick % 3) as i8 - 1, f32::from(tick) * 0.1);
            if tick % 20 == 0 {
                sim.world.get::<&mut X>(player(&sim, 0)).unwrap().0 += 1.0;
            }
            sim.step();
        }
        let mut sent = BTreeMap::new();
        for step in &sim.peers[0].game.steps {
            assert_eq!(
                *sent.entry(step.tick).or_insert(step.input),
                step.input,
                "a replay changed an input"
            );
            assert_eq!(step.input.lean % 0.25, 0.0);
        }
        let used = sim.game.steps[15..]
            .iter()
            .filter(|step| step.status == InputStatus::Received);
        assert!(
            used.inspect(|step| assert_eq!(step.input, sent[&step.tick]))
                .count()
                > 170
        );
    }
}

#[test]
fn n2_as_many_lost_datagrams_as_the_margin_lose_no_input() {
    for delay in [0, 25, 60, 140] {
        let mut sim = start((Conditions::default().delay(ms(delay)), 1));
        let before = input_stats(&sim).missed;
        for _ in 0..5 {
            cut_up(&mut sim, 2);
            sim.run(7);
        }
        assert_eq!(input_stats(&sim).missed, before, "{delay} ms");
        cut_up(&mut sim, 6);
        sim.run(10);
        assert!(input_stats(&sim).missed > before);
    }
}

#[test]
fn n2_repeats_are_small_and_cover_a_rough_link() {
    let mut sim = start((Conditions::rough(), 1));
    let (before, bytes) = (input_stats(&sim), sim.peers[0].up.bytes_offered());
    controls(&mut sim).walk = 1;
    sim.run(600);
    let missed = input_stats(&sim).missed - before.missed;
    let bytes = sim.peers[0].up.bytes_offered() - bytes;
    assert!(
        missed < 12 && bytes < 600 * 70,
        "{missed} missed, {bytes} bytes"
    );
}

#[test]
fn n3_a_client_with_a_fast_clock_moves_no_farther() {
    for link in links() {
        let mut sim = start(link);
        sim.peers[0].predicts = false;
        controls(&mut sim).walk = 1;
        let (start, first) = (sim.now, sim.server.current_tick());
        for tick in 0..150 {
            let now = sim.now + (sim.now - start) + ms(500) * (tick / 50);
            let peer = &mut sim.peers[0];
            peer.client
                .predict_with(now, &mut peer.world, &mut peer.game);
            sim.step();
        }
        assert!(
            sim.game
                .steps
                .iter()
                .map(|step| step.tick)
                .eq(first + 1..=first + 150)
        );
        let walked = get::<X>(&sim.world, player(&sim, 0)).0;
        assert!(walked > 1.0 && walked <= 150.0 * 0.2 + 1e-9, "{walked}");
    }
}

/// A message with one input, which is the default but for `walk`.
fn forged(epoch: u64, tick: u64, walk: u8) -> Vec<u8> {
    use hecsync::__private::BitWriter;
    let (mut values, mut message) = (BitWriter::default(), BitWriter::default());
    values.number(0);
    values.put(0b11, 2);
    values.put(walk.into(), 8);
    values.put(0, 4);
    message.put(8, 4);
    [epoch, tick, 1, values.to_bytes().len() as u64]
        .into_iter()
        .for_each(|number| message.number(number));
    message.bytes(&values.to_bytes());
    message.number(0);
    message.to_bytes()
}

#[test]
fn n3_n4_the_first_copy_wins_and_late_or_far_inputs_are_dropped_and_counted() {
    let mut sim = start((clean(), 1));
    sim.peers[0].predicts = false;
    sim.run(20);
    let (now, before) = (sim.server.current_tick(), input_stats(&sim));
    for (tick, walk) in [
        (now - 1, 1),
        (now + 20, 1),
        (now + 20, 255),
        (now + 60, 1),
        (u64::MAX / 3, 1),
    ] {
        sim.peers[0].client.send_raw(&forged(0, tick, walk));
    }
    sim.run(90);
    let used = Vec::from_iter(
        sim.game.steps[20..]
            .iter()
            .filter(|step| step.status == InputStatus::Received),
    );
    assert!(
        matches!(used[..], [step] if step.tick == now + 20 && step.input.walk == 1),
        "{used:?}"
    );
    let stats = input_stats(&sim);
    assert_eq!(
        (stats.late - before.late, stats.early - before.early),
        (1, 2)
    );
}

#[test]
fn n4_input_drives_only_what_is_owned_and_passes_the_validator() {
    for link in links() {
        let mut sim = start(link);
        let other = join(&mut sim, ClientSettings::default(), link.0);
        let bystander = sim.world.spawn((Replicated::new(), X(0.0)));
        sim.run(20);
        for entity in [bystander, player(&sim, other)] {
            let replica = sim.replica(0, entity).unwrap();
            sim.peers[0]
                .client
                .set_predicted(replica, Some(true))
                .unwrap();
        }
        controls(&mut sim).walk = 100;
        sim.run(40);
        assert!(input_stats(&sim).rejected > 20);
        assert!(
            sim.events
                .iter()
                .any(|event| matches!(event, ServerEvent::Report(Some(_), Error::InputRejected)))
        );
        assert_eq!(get::<X>(&sim.world, player(&sim, 0)).0, 0.0);
        controls(&mut sim).walk = 1;
        sim.run(40);
        let at = [player(&sim, 0), player(&sim, other), bystander]
            .map(|entity| get::<X>(&sim.world, entity).0);
        assert!(at[0] > 4.0 && at[1..] == [0.0; 2], "{at:?}");
    }
}

#[test]
fn n6_a_missing_input_is_the_last_for_a_quarter_second_and_a_press_fires_once() {
    for link in links() {
        let mut sim = start(link);
        controls(&mut sim).walk = 1;
        controls(&mut sim).fire.press();
        sim.run(20);
        sim.peers[0].up.conditions = link.0.loss(1.0);
        controls(&mut sim).fire.press();
        sim.run(25);
        let missing = Vec::from_iter(
            sim.game
                .steps
                .rsplit(|step| step.status == InputStatus::Received)
                .next()
                .unwrap(),
        );
        assert!(
            missing[..7]
                .iter()
                .all(|step| (step.status, step.input.walk) == (InputStatus::Repeated, 1))
        );
        assert!(
            missing[7..]
                .iter()
                .all(|step| (step.status, step.input.walk) == (InputStatus::Default, 0))
        );
        assert_eq!(
            sim.server.input(sim.peers[0].connection),
            Some((Controls::default(), InputStatus::Default))
        );
        assert_eq!(fired(&sim.game), 1);
        sim.peers[0].up.conditions = link.0;
        sim.run(90);
        assert_eq!(fired(&sim.game), 2);
    }
}

#[test]
fn n7_a_press_lands_once_whether_a_frame_runs_no_tick_or_three() {
    for (link, frame) in links()
        .into_iter()
        .flat_map(|link| [(link, 7), (link, 100)])
    {
        let mut sim = start(link);
        sim.peers[0].predicts = false;
        let (mut due, mut presses) = (sim.now, 0);
        for tick in 0..200 {
            step_by_frames(&mut sim, |sim| {
                if sim.now >= due {
                    due += ms(frame);
                    if tick < 150 {
                        controls(sim).fire.press();
                        presses += 1;
                    }
                    let peer = &mut sim.peers[0];
                    peer.client
                        .predict_with(sim.now, &mut peer.world, &mut peer.game);
                }
            });
        }
        assert_eq!(
            (fired(&sim.game), fired(&sim.peers[0].game)),
            (presses, presses)
        );
    }
}

#[test]
fn n7_no_input_outlasts_a_pause_a_rate_change_or_a_scene() {
    let interruptions: [fn(&mut Sim); 3] = [
        |sim| {
            sim.server.set_paused(true);
            (0..20).for_each(|_| sim.wait());
            controls(sim).fire.press();
            (0..5).for_each(|_| sim.wait());
            sim.server.set_paused(false);
        },
        |sim| sim.server.set_tick_rate(20.0).unwrap(),
        |sim| {
            sim.server
                .set_persistent(&sim.world, player(sim, 0), true)
                .unwrap();
            sim.server.change_scene(&mut sim.world, "next").unwrap();
            sim.server.scene_loaded().unwrap();
            until(sim, |sim| sim.peers[0].client.scene_loaded().is_ok());
        },
    ];
    for (link, interrupt) in links()
        .into_iter()
        .flat_map(|link| interruptions.map(|interrupt| (link, interrupt)))
    {
        let mut sim = start(link);
        controls(&mut sim).walk = 1;
        sim.run(15);
        controls(&mut sim).fire.press();
        sim.step();
        controls(&mut sim).walk = 0;
        let before = get::<X>(&sim.world, player(&sim, 0));
        interrupt(&mut sim);
        sim.run(60);
        assert_eq!(
            (get::<X>(&sim.world, player(&sim, 0)), fired(&sim.game)),
            (before, 0)
        );
        controls(&mut sim).fire.press();
        sim.run(30);
        assert_eq!(fired(&sim.game), 1);
    }
}

#[test]
fn an_input_that_cannot_work_is_refused_with_its_cause() {
    #[derive(Replicate, Default)]
    struct Chat(String);
    let cause = |builder: ProtocolBuilder| builder.build().unwrap_err().to_string();
    let with_input = || Protocol::builder().input(|_: &mut Step<Controls>| {});
    assert!(
        cause(Protocol::builder().input(|_: &mut Step<Chat>| {}))
            .contains("`Chat` cannot be an input")
    );
    assert!(cause(with_input().input(|_: &mut Step<Gun>| {})).contains("second input"));
    assert!(
        cause(Protocol::builder().component_with(ComponentSettings::<X>::new().predicted()))
            .contains("has no input")
    );
    let other = Protocol::builder()
        .input(|_: &mut Step<Gun>| {})
        .build()
        .unwrap();
    assert!(
        with_input()
            .build()
            .unwrap()
            .difference(&other)
            .unwrap()
            .contains("Controls (input)")
    );
    assert!(
        Client::new(other, ClientSettings::default())
            .input_mut::<Controls>()
            .is_err()
    );
}
