//! The check that `run` makes of each copy can fail.

use hecsync::hecs::World;
use hecsync_cli::{
    components::{Metres, Position, SourceId},
    verify::{DigestHistory, compare},
};

fn world(entities: &[(i64, f64)]) -> World {
    let mut world = World::new();
    for &(id, x) in entities {
        let metres = Metres([x, 0.0, 0.0]);
        world.spawn((SourceId(id), Position::nearest(metres, 0.01), metres));
    }
    world
}

#[test]
fn a_stale_missing_or_extra_entity_is_found() {
    let server = world(&[(1, 0.5), (2, 7.0)]);
    let mut history = DigestHistory::default();
    history.record(9, &server, &[None]);
    let verdicts = |copy: World| {
        (
            history.check(9, 3, &copy).is_ok(),
            compare(&server, None, &copy, 0.01).is_ok(),
        )
    };
    assert_eq!(verdicts(world(&[(2, 7.0), (1, 0.5)])), (true, true));
    assert_eq!(verdicts(world(&[(1, 0.51), (2, 7.0)])), (false, false));
    assert_eq!(verdicts(world(&[(1, 0.5)])), (false, false));
    assert_eq!(
        verdicts(world(&[(1, 0.5), (2, 7.0), (2, 7.0)])),
        (false, false)
    );
}
