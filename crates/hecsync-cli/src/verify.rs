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
use hecsync_sim::Comparer;

use crate::components::{Heading, Health, Kind, Metres, Position, SourceId};

/// An observer that is further behind than this holds no tick worth checking.
const MAX_TICKS_KEPT: usize = 1 << 16;

/// The entity that an observer looks from, and how far.
pub type View = Option<(Entity, f64)>;

/// Whether a place is in `view`. A copy has no [`Metres`], and holds only what is in view.
fn view_filter(world: &World, view: View) -> impl Fn(Option<&Metres>) -> bool {
    let circle =
        view.and_then(|(viewer, range)| Some((world.get::<&Metres>(viewer).ok()?.0, range)));
    move |metres| {
        circle
            .zip(metres)
            .is_none_or(|((centre, range), Metres(at))| {
                (at[0] - centre[0]).powi(2) + (at[1] - centre[1]).powi(2) < range * range
            })
    }
}

/// A hash of a world that does not depend on the order of its entities.
#[derive(Clone, Copy, Default, PartialEq)]
struct Digest {
    entities: u64,
    sum: u64,
}

fn digest(world: &World, view: View) -> Digest {
    let mut digest = Digest::default();
    let is_in_view = view_filter(world, view);
    let mut query = world.query::<(
        (&SourceId, &Position, Option<&Health>, Option<&Kind>),
        Option<&Heading>,
        Option<&Metres>,
    )>();
    for (exact, heading, _) in query.iter().filter(|&(.., metres)| is_in_view(metres)) {
        let mut hasher = DefaultHasher::new();
        (exact, heading.map(|heading| heading.direction())).hash(&mut hasher);
        digest.entities += 1;
        digest.sum = digest.sum.wrapping_add(hasher.finish());
    }
    digest
}

/// What each observer should hold at each recent tick.
#[derive(Default)]
pub struct DigestHistory {
    /// One digest for each observer, or a single one for all.
    digests: BTreeMap<u64, Vec<Digest>>,
}

impl DigestHistory {
    /// Keeps the digests of `tick`. Returns how many entities the observers may see, added up.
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
    // Entities are paired by the source's ids, so that the check does not rely on the engine's.
    let mut copies = copy.query::<(&SourceId, Entity)>();
    let held = copies.iter().len();
    let copies: HashMap<_, _> = copies.iter().collect();
    let is_in_view = view_filter(server, view);
    let mut pairs = Vec::new();
    let mut originals = server.query::<(Entity, &SourceId, &Position, &Metres)>();
    for (entity, id, position, metres) in originals.iter().filter(|&(.., at)| is_in_view(Some(at)))
    {
        let is_near = |(a, b): (f64, f64)| {
            (a - b).abs() <= step / 2.0 + (a.abs() + step) * 2.0 * f64::EPSILON
        };
        ensure!(
            metres.0.into_iter().zip(position.metres(step)).all(is_near),
            "{id:?} is more than half a step from its {position:?}"
        );
        pairs.push((entity, copies.get(id).copied()));
    }
    let difference = Comparer::default()
        .check(Position::eq)
        .check(|a: &Heading, b| a.direction() == b.direction())
        .check(Health::eq)
        .check(Kind::eq)
        .difference(server, copy, &pairs, held);
    difference.map_or(Ok(()), |difference| bail!(difference))
}
