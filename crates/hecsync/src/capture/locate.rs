//! Where entities are, as the game's own position component says.

use std::marker::PhantomData;
use std::sync::Arc;

use hecs::{Archetype, Component, Entity, World};

use crate::protocol::{Extract, Reading, ScanMode, Shadow, gather};

pub(crate) type Point = [f64; 3];

trait PositionSource: Send + Sync {
    fn is_in(&self, archetype: &Archetype) -> bool;
    fn of_entity(&self, world: &World, entity: Entity) -> Option<Point>;
    fn of_row(&self, archetype: &Archetype, row: usize) -> Option<Point>;
    fn scan(&self, archetype: &Archetype, shadow: &mut Shadow, mode: ScanMode);
    fn gather(&self, world: &World, reading: &mut Reading<'_, f64>);
}

struct Coordinates<T, F, const AXES: usize>(F, PhantomData<fn(T)>);

impl<T, F: Fn(&T) -> [f64; AXES], const AXES: usize> Coordinates<T, F, AXES> {
    fn point(&self, value: &T) -> Point {
        let mut point = [0.0; 3];
        point[..AXES].copy_from_slice(&self.0(value));
        point
    }
}

impl<T, F: Fn(&T) -> [f64; AXES] + Sync, const AXES: usize> Extract<T> for Coordinates<T, F, AXES> {
    type Word = f64;
    const LEN: usize = AXES;

    #[inline(always)]
    fn extract(&self, value: &T, words: &mut [f64]) {
        words.copy_from_slice(&self.0(value));
    }
}

/// Coordinates are compared by their bits, or one that is not a number would move for ever.
struct CoordinateBits<'a, F, const AXES: usize>(&'a F);

impl<T, F, const AXES: usize> Extract<T> for CoordinateBits<'_, F, AXES>
where
    F: Fn(&T) -> [f64; AXES] + Sync,
{
    type Word = u32;
    const LEN: usize = 2 * AXES;

    #[inline(always)]
    fn extract(&self, value: &T, words: &mut [u32]) {
        for (axis, coordinate) in self.0(value).into_iter().enumerate() {
            let bits = coordinate.to_bits();
            (words[2 * axis], words[2 * axis + 1]) = (bits as u32, (bits >> 32) as u32);
        }
    }
}

impl<T: Component, F, const AXES: usize> PositionSource for Coordinates<T, F, AXES>
where
    F: Fn(&T) -> [f64; AXES] + Send + Sync,
{
    fn is_in(&self, archetype: &Archetype) -> bool {
        archetype.has::<T>()
    }

    fn of_entity(&self, world: &World, entity: Entity) -> Option<Point> {
        Some(self.point(&*world.get::<&T>(entity).ok()?))
    }

    fn of_row(&self, archetype: &Archetype, row: usize) -> Option<Point> {
        Some(self.point(archetype.get::<&T>()?.get(row)?))
    }

    fn scan(&self, archetype: &Archetype, shadow: &mut Shadow, mode: ScanMode) {
        if let Some(values) = archetype.get::<&T>() {
            shadow.scan(&values, &CoordinateBits(&self.0), mode);
        }
    }

    fn gather(&self, world: &World, reading: &mut Reading<'_, f64>) {
        gather(world, self, reading);
    }
}

#[derive(Clone)]
pub(crate) struct PositionReader {
    source: Arc<dyn PositionSource>,
    /// Two or three. With two, the third coordinate is always zero.
    pub axes: usize,
    /// About how far observers see, which sets the grain of the grouping.
    pub reach: f64,
}

impl PositionReader {
    pub fn new<T: Component, const AXES: usize>(
        reach: f64,
        read: impl Fn(&T) -> [f64; AXES] + Send + Sync + 'static,
    ) -> Self {
        Self {
            source: Arc::new(Coordinates(read, PhantomData)),
            axes: AXES,
            reach,
        }
    }

    pub fn locate(&self, world: &World, entity: Entity) -> Option<Point> {
        self.source.of_entity(world, entity)
    }

    pub(super) fn locate_row(&self, world: &World, table: u32, row: u32) -> Option<Point> {
        (self.source).of_row(world.archetypes().nth(table as usize)?, row as usize)
    }

    pub(super) fn is_in(&self, archetype: &Archetype) -> bool {
        self.source.is_in(archetype)
    }

    pub(super) fn scan(&self, archetype: &Archetype, shadow: &mut Shadow, mode: ScanMode) {
        self.source.scan(archetype, shadow, mode);
    }

    pub(super) fn gather(&self, world: &World, reading: &mut Reading<'_, f64>) {
        self.source.gather(world, reading);
    }
}
