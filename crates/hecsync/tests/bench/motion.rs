//! The motion is what the workloads say it is.

use hecsync_sim::workload::{Motion, Workload};

fn motion(name: &str) -> Motion {
    Motion::new(&Workload::named(name).unwrap())
}

#[test]
fn the_stated_share_moves_at_the_stated_speed() {
    let mut motion = motion("broadcast");
    let before = motion.bodies().to_vec();
    motion.step();
    let pairs = before.iter().zip(motion.bodies());
    let moved: Vec<_> = pairs.filter(|(old, new)| old != new).collect();
    assert_eq!(moved.len(), 1_000);
    for (old, new) in moved {
        let [dx, dy, dz] = [0, 1, 2].map(|axis| new.position[axis] - old.position[axis]);
        let turned_back = (dx, dy) == (0.0, 0.0);
        assert!(turned_back || (1.49..5.01).contains(&(dx.hypot(dy) * 30.0)));
        assert_eq!(dz, 0.0);
    }
}

#[test]
fn movers_turn_back_at_the_edge() {
    let mut motion = motion("clump");
    (0..100).for_each(|_| motion.step());
    let before = motion.bodies().to_vec();
    motion.step();
    let pairs = before.iter().zip(motion.bodies());
    assert!(
        pairs
            .filter(|(old, new)| old.position == new.position)
            .count()
            < 100
    );
    let mut coordinates = motion.bodies().iter().flat_map(|body| body.position);
    assert!(coordinates.all(|metres| (0.0..=31.6).contains(&metres)));
}

#[test]
fn rough_replaces_a_hundredth_and_staggers_its_acks() {
    let mut motion = motion("rough");
    motion.step();
    let mut replaced = motion.replaced().to_vec();
    replaced.sort_unstable();
    replaced.dedup();
    assert_eq!(replaced.len(), 100);
    let link = Workload::named("rough").unwrap().link;
    assert_eq!(
        [0, 1, 5, 6].map(|observer| link.ack_delay_of(observer)),
        [1, 2, 6, 1]
    );
}

#[test]
fn the_seed_decides_the_motion() {
    let after_a_step = |seed| {
        let mut workload = Workload::named("rough").unwrap();
        workload.seed = seed;
        let mut motion = Motion::new(&workload);
        motion.step();
        motion.fingerprint()
    };
    assert_eq!(after_a_step(1), after_a_step(1));
    assert_ne!(after_a_step(1), after_a_step(2));
}
