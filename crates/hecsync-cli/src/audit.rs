//! The check of an observer's copy against the server's world.
//!
//! Observers lag, so the server's side of each tick is kept as a digest. The last tick is compared
//! entity by entity.

use std::{
    collections::{BTreeMap, HashMap},
    hash::{DefaultHasher, Hash, Hasher},
};

use anyhow::{bail, ensure};
use hecsync::hecs::{Entity, World};

use crate::scene::{Heading, Health, Kind, Metres, Position, SourceId};

/// An observer that is further behind than this holds no tick worth checking.
const MAX_TICKS_KEPT: usize = 1 << 16;

/// The entity that an observer looks from, and how far.
pub type View = Option<(Entity, f64)>;

#[derive(Debug, PartialEq, Hash)]
struct State {
    id: SourceId,
    position: Position,
    direction: Option<u16>,
    health: Option<Health>,
    kind: Option<Kind>,
}

fn for_each_state(world: &World, view: View, mut visit: impl FnMut(State, Option<&Metres>)) {
    let eye = view.and_then(|(viewer, range)| Some((world.get::<&Metres>(viewer).ok()?.0, range)));
    let mut query = world.query::<(
        &SourceId,
        &Position,
        Option<&Heading>,
        Option<&Health>,
        Option<&Kind>,
        Option<&Metres>,
    )>();
    for (&id, &position, heading, health, kind, metres) in query.iter() {
        let is_in_view = eye.zip(metres).is_none_or(|((eye, range), Metres(at))| {
            (at[0] - eye[0]).powi(2) + (at[1] - eye[1]).powi(2) < range * range
        });
        if is_in_view {
            let direction = heading.map(|heading| heading.direction());
            visit(
                State {
                    id,
                    position,
                    direction,
                    health: health.copied(),
                    kind: kind.copied(),
                },
                metres,
            );
        }
    }
}

/// The same in whatever order the world holds its entities.
#[derive(Clone, Copy, Default, PartialEq)]
struct Digest {
    entities: u64,
    sum: u64,
}

fn digest(world: &World, view: View) -> Digest {
    let mut digest = Digest::default();
    for_each_state(world, view, |state, _| {
        let mut hasher = DefaultHasher::new();
        state.hash(&mut hasher);
        digest.entities += 1;
        digest.sum = digest.sum.wrapping_add(hasher.finish());
    });
    digest
}

/// What each observer should hold at each recent tick.
#[derive(Default)]
pub struct Audit {
    /// One digest for each observer, or a single one for all.
    digests: BTreeMap<u64, Vec<Digest>>,
}

impl Audit {
    /// Returns how many entities the observers may see, added up.
    pub fn record(&mut self, tick: u64, server: &World, views: &[View]) -> u64 {
        let distinct = if views.iter().all(Option::is_none) {
            &views[..1]
        } else {
            views
        };
        let digests: Vec<_> = distinct.iter().map(|&view| digest(server, view)).collect();
        let visible = digests
            .iter()
            .cycle()
            .take(views.len())
            .map(|digest| digest.entities)
            .sum();
        self.digests.insert(tick, digests);
        if self.digests.len() > MAX_TICKS_KEPT {
            self.digests.pop_first();
        }
        visible
    }

    pub fn check(&self, tick: u64, observer: usize, copy: &World) -> anyhow::Result<()> {
        let Some(digests) = self.digests.get(&tick) else {
            bail!("it holds tick {tick}, of which the server has no record");
        };
        let expected = digests[observer % digests.len()];
        ensure!(
            digest(copy, None) == expected,
            "its copy of tick {tick} differs from the server's world"
        );
        Ok(())
    }
}

/// Checks that `copy` holds just what is in view, and each position within half a step.
pub fn compare(server: &World, view: View, copy: &World, step: f64) -> anyhow::Result<()> {
    let (mut copies, mut held, mut seen) = (HashMap::new(), 0, 0);
    for_each_state(copy, None, |state, _| {
        held += 1;
        copies.insert(state.id, state);
    });
    let mut difference = None;
    for_each_state(server, view, |state, metres| {
        seen += 1;
        let copy = copies.get(&state.id);
        let mut axes = metres
            .iter()
            .flat_map(|metres| metres.0)
            .zip(state.position.metres(step));
        let is_near =
            axes.all(|(a, b)| (a - b).abs() <= step / 2.0 + (a.abs() + step) * 2.0 * f64::EPSILON);
        if copy != Some(&state) || !is_near {
            difference
                .get_or_insert_with(|| format!("the server has {state:?} and the copy {copy:?}"));
        }
    });
    if let Some(difference) = difference {
        bail!(difference);
    }
    ensure!(held == seen, "it holds {held} entities and may see {seen}");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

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
        let mut audit = Audit::default();
        audit.record(9, &server, &[None]);
        let verdicts = |copy: World| {
            (
                audit.check(9, 3, &copy).is_ok(),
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
}
