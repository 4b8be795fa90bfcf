//! G5 through the whole stack. Each test holds both reliable modes to the same demands.

use hecsync::DisconnectReason;

use super::stack::{Note, Stack};
use super::virtual_net::{Link, ms};

const MODES: [bool; 2] = [false, true];

/// Lets the link fall quiet, then checks that both ends hold exactly `notes`.
fn assert_delivered(stack: &mut Stack, notes: &[Note], case: &str) {
    stack.run_until(ms(240_000), |stack| {
        stack.at_server.len().min(stack.at_client.len()) >= notes.len()
    });
    stack.run_until(ms(2_000), |_| false);
    assert_eq!(stack.endings, [], "{case}");
    assert!(
        stack.at_client == notes,
        "{case}: the client has {} of {}",
        stack.at_client.len(),
        notes.len()
    );
    assert!(
        stack.at_server == notes,
        "{case}: the server has {} of {}",
        stack.at_server.len(),
        notes.len()
    );
}

fn send_both_ways(stack: &mut Stack, note: &Note) {
    stack.server.send(stack.connection, note).unwrap();
    stack.client.send(note).unwrap();
}

#[test]
fn g5_messages_arrive_once_and_in_order_at_up_to_40_percent_loss() {
    for ordered in MODES {
        for (seed, loss) in (0..12).zip([0.0, 0.05, 0.2, 0.4].into_iter().cycle()) {
            let mut stack = Stack::connected(seed, ordered, Link::lossy(0.0));
            stack.net.link.loss = loss;
            let mut rng = fastrand::Rng::with_seed(seed);
            let notes: Vec<_> = (0..300)
                .map(|number| {
                    Note::new(
                        number,
                        if number % 50 == 0 {
                            9_000
                        } else {
                            rng.usize(..200)
                        },
                    )
                })
                .collect();
            for note in &notes {
                send_both_ways(&mut stack, note);
                (0..rng.usize(..3)).for_each(|_| stack.frame());
            }
            assert_delivered(
                &mut stack,
                &notes,
                &format!("seed {seed}, ordered {ordered}"),
            );
        }
    }
}

#[test]
fn g5_a_last_message_lost_to_an_outage_arrives_on_a_quiet_link() {
    for ordered in MODES {
        for cut in [[true, false], [false, true], [true, true]] {
            let mut stack = Stack::connected(1, ordered, Link::lossy(0.0));
            stack.net.link.cut = cut;
            let note = Note::new(0, 50);
            send_both_ways(&mut stack, &note);
            stack.run_until(ms(5_000), |_| false);
            stack.net.link.cut = [false; 2];
            assert_delivered(
                &mut stack,
                &[note],
                &format!("cut {cut:?}, ordered {ordered}"),
            );
        }
    }
}

#[test]
fn g5_a_message_of_16_mib_arrives_whole() {
    let note = Note::new(0, (16 << 20) - 64);
    for ordered in MODES {
        let mut stack = Stack::connected(
            1,
            ordered,
            Link {
                delay_ms: 10,
                jitter_ms: 4,
                ..Link::lossy(0.01)
            },
        );
        send_both_ways(&mut stack, &note);
        assert_delivered(
            &mut stack,
            std::slice::from_ref(&note),
            &format!("ordered {ordered}"),
        );
    }
}

#[test]
fn g5_a_dead_link_ends_the_connection_with_a_reason() {
    for ordered in MODES {
        let mut stack = Stack::connected(1, ordered, Link::lossy(0.0));
        stack.net.link.cut = [true; 2];
        send_both_ways(&mut stack, &Note::new(0, 50));
        stack.run_until(ms(11_000), |_| false);
        assert_eq!(
            stack.endings,
            [DisconnectReason::TimedOut, DisconnectReason::TimedOut]
        );
    }
}
