//! Where entities are, as the game's own position component says.

use std::sync::Arc;

use hecs::{Archetype, Component, Entity, World};
use rayon::prelude::*;

pub(crate) type Point = [f64; 3];

const TASK_GROUPS: usize = 128;

trait Positions: Send + Sync {
    fn one(&self, world: &World, entity: Entity) -> Option<Point>;
    fn scan(
        &self,
        archetype: &Archetype,
        shadow: &mut Vec<Point>,
        dirty: &mut [u64],
        parallel: bool,
    ) -> bool;
}

struct Reader<T, F>(F, std::marker::PhantomData<fn(T)>);

impl<T: Component, F: Fn(&T) -> Point + Send + Sync> Reader<T, F> {
    fn scan_rows(&self, values: &[T], shadow: &mut [Point], dirty: &mut [u64]) -> bool {
        let mut any = 0;
        for ((values, shadow), dirty) in values.chunks(64).zip(shadow.chunks_mut(64)).zip(dirty) {
            if *dirty == u64::MAX {
                values
                    .iter()
                    .zip(shadow)
                    .for_each(|(value, then)| *then = self.0(value));
                any = u64::MAX;
                continue;
            }
            for (row, (value, then)) in values.iter().zip(shadow).enumerate() {
                let now = self.0(value);
                if now.map(f64::to_bits) != then.map(f64::to_bits) {
                    *then = now;
                    *dirty |= 1 << row;
                    any = u64::MAX;
                }
            }
        }
        any != 0
    }
}

impl<T: Component, F: Fn(&T) -> Point + Send + Sync> Positions for Reader<T, F> {
    fn one(&self, world: &World, entity: Entity) -> Option<Point> {
        world.get::<&T>(entity).ok().map(|value| self.0(&value))
    }

    fn scan(
        &self,
        archetype: &Archetype,
        shadow: &mut Vec<Point>,
        dirty: &mut [u64],
        parallel: bool,
    ) -> bool {
        let Some(values) = archetype.get::<&T>() else {
            return false;
        };
        let values: &[T] = &values;
        shadow.resize(values.len(), [0.0; 3]);
        if !parallel {
            return self.scan_rows(values, shadow, dirty);
        }
        in_tasks(shadow, dirty, &|first_row, shadow, dirty| {
            self.scan_rows(&values[first_row..], shadow, dirty)
        })
    }
}

type ScanRows<'a> = dyn Fn(usize, &mut [Point], &mut [u64]) -> bool + Sync + 'a;

// Kept apart from the typed loop, so that `rayon` is compiled once and not for each policy.
fn in_tasks(shadow: &mut [Point], dirty: &mut [u64], scan_rows: &ScanRows<'_>) -> bool {
    let rows = TASK_GROUPS * 64;
    (
        shadow.par_chunks_mut(rows),
        dirty.par_chunks_mut(TASK_GROUPS),
    )
        .into_par_iter()
        .enumerate()
        .map(|(task, (shadow, dirty))| scan_rows(task * rows, shadow, dirty))
        .reduce(|| false, |a, b| a | b)
}

#[derive(Clone)]
pub(crate) struct PositionReader {
    positions: Arc<dyn Positions>,
    /// Two or three. With two, the third coordinate is always zero.
    pub axes: usize,
    /// About how far observers see, which sets the grain of the grouping.
    pub reach: f64,
}

impl PositionReader {
    pub fn new<T: Component>(
        axes: usize,
        reach: f64,
        read: impl Fn(&T) -> Point + Send + Sync + 'static,
    ) -> Self {
        Self {
            positions: Arc::new(Reader(read, std::marker::PhantomData)),
            axes,
            reach,
        }
    }

    pub fn locate(&self, world: &World, entity: Entity) -> Option<Point> {
        self.positions.one(world, entity)
    }

    /// Updates `shadow`, adds the rows that moved to `dirty`, and says whether any may have.
    pub(super) fn scan(
        &self,
        archetype: &Archetype,
        shadow: &mut Vec<Point>,
        dirty: &mut [u64],
        parallel: bool,
    ) -> bool {
        self.positions.scan(archetype, shadow, dirty, parallel)
    }
}
