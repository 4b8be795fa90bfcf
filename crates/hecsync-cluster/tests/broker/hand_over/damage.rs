//! Nodes trust each other, but no message from one may make another panic.

use hecsync::rewind::Rewindable;
use hecsync::{ComponentSettings, Replicated, hecs::Entity};

use super::cluster::{Cluster, seconds};
use super::game::{self, Birthday, Call, Diary, Mood, Position, Purse};
use crate::memory::seeds;

#[test]
fn changed_bits_between_nodes_cause_no_panic() {
    seeds::sweep(0..40, |seed| {
        let protocol = game::builder(ComponentSettings::new().rewound())
            .build()
            .unwrap();
        let mut cluster = Cluster::empty(seed, protocol, game::strips(2).max_wait(seconds(0.0)));
        cluster.start_node(1);
        let first = cluster.start_node(0);
        let rest = || {
            (
                Purse(0),
                Mood(0),
                Birthday(0),
                Diary([1, 2].into_iter().collect()),
                Rewindable,
            )
        };
        let ids = [(); 6].map(|()| first.spawn(Position(95.0, 0.0), rest()));
        first.set_parent(ids[1], ids[0]);
        cluster.start_relay(1);
        cluster.run(seconds(0.5));
        (cluster.broker.damage, cluster.allows_two_owners) = (0.2, true);
        let mut random = cluster.random.fork();
        cluster.play(seconds(2.0), |node| {
            for (at, mood) in node.world.query_mut::<(&mut Position, &mut Mood)>() {
                (at.0, mood.0) = (random.u8(90..110).into(), random.u32(..2));
            }
            let ghosts = node.node.ghosts_mut();
            let ghost = ghosts.query::<Entity>().with::<&Replicated>().iter().next();
            let _ = ghost.map(|ghost| Position::pay(ghosts, ghost, Call { from: 0, number: 0 }, 0));
        });
        let sent = cluster
            .nodes
            .values()
            .map(|node| node.node.cluster_stats().sent_bytes);
        assert!(sent.sum::<u64>() > 1000);
    });
}
