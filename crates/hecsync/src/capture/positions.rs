//! The true positions of a block's entities, which interest is judged by.

use super::bounds::Bounds;
use super::locate::Point;
use crate::aligned::AlignedVec;
use crate::bits::ones;
use crate::prefetch::prefetch;
use crate::simd::{Simd, first_slots};

trait Coordinate: Copy + Default + PartialOrd + Into<f64> {
    fn nearest(value: f64) -> Self;
}

impl Coordinate for f32 {
    #[inline(always)]
    fn nearest(value: f64) -> Self {
        value as f32
    }
}

impl Coordinate for f64 {
    #[inline(always)]
    fn nearest(value: f64) -> Self {
        value
    }
}

/// A run of the block's width for each axis. Vacant slots hold any values.
#[derive(Debug)]
enum Coordinates {
    /// For as long as that loses nothing.
    Single(AlignedVec<f32>),
    Double(AlignedVec<f64>),
}

macro_rules! with_values {
    ($coordinates:expr, |$values:ident| $body:expr) => {
        match $coordinates {
            Coordinates::Single($values) => $body,
            Coordinates::Double($values) => $body,
        }
    };
}

#[derive(Debug)]
pub(crate) struct Positions {
    coordinates: Coordinates,
    /// How far each entity is seen from. Empty unless they have ranges of their own.
    ranges: Box<[f64]>,
    width: u8,
    axes: u8,
    /// Whether every entity's coordinates are numbers, so that the bounds hold them all.
    pub is_bounded: bool,
    pub bounds: Bounds,
}

impl Positions {
    pub(super) fn new(axes: usize, has_ranges: bool, width: usize) -> Self {
        Self {
            coordinates: Coordinates::Single(AlignedVec::filled(axes * width, 0.0)),
            ranges: vec![0.0; if has_ranges && axes > 0 { width } else { 0 }].into(),
            width: width as u8,
            axes: axes as u8,
            is_bounded: true,
            bounds: Bounds::EMPTY,
        }
    }

    /// Zero if the entities have no position.
    #[inline(always)]
    pub fn axes(&self) -> usize {
        self.axes.into()
    }

    #[inline(always)]
    fn axis<'v, T>(&self, values: &'v [T], axis: usize) -> &'v [T] {
        &values[axis * usize::from(self.width)..][..self.width.into()]
    }

    #[inline(always)]
    pub fn ranges(&self) -> Option<&[f64]> {
        Some(&*self.ranges).filter(|ranges| !ranges.is_empty())
    }

    #[inline(always)]
    pub fn point(&self, slot: usize) -> Point {
        let mut point = [0.0; 3];
        for (axis, coordinate) in point.iter_mut().enumerate().take(self.axes()) {
            *coordinate = with_values!(&self.coordinates, |values| widen(
                self.axis(values, axis)[slot]
            ));
        }
        point
    }

    /// The slots whose squared distance from `centre` is under `limit`.
    #[inline(always)]
    pub fn nearer(&self, simd: impl Simd, centre: Point, limit: f64) -> u64 {
        with_values!(&self.coordinates, |values| {
            let (x, y) = (self.axis(values, 0), self.axis(values, 1));
            match self.axes {
                2 => simd.nearer([x, y], [centre[0], centre[1]], limit),
                _ => simd.nearer([x, y, self.axis(values, 2)], centre, limit),
            }
        })
    }

    /// The slots whose coordinate is at least `low` and under `high`.
    #[inline(always)]
    pub fn between(&self, axis: usize, [low, high]: [f64; 2]) -> u64 {
        let mut mask = 0;
        with_values!(&self.coordinates, |values| {
            for (slot, &value) in self.axis(values, axis).iter().enumerate() {
                mask |= u64::from((low <= widen(value)) & (widen(value) < high)) << (slot & 63);
            }
        });
        mask
    }

    pub(super) fn set_range(&mut self, slot: usize, range: f64) {
        self.ranges[slot] = range;
    }

    pub(super) fn widen(&mut self, width: usize) {
        let (old, len) = (usize::from(self.width), self.axes() * width);
        with_values!(&mut self.coordinates, |values| {
            let mut wider = AlignedVec::filled(len, 0.0);
            for (to, from) in wider.chunks_mut(width).zip(values.chunks(old)) {
                to[..old].copy_from_slice(from);
            }
            *values = wider;
        });
        if !self.ranges.is_empty() {
            self.ranges = [&self.ranges[..], &vec![0.0; width - old]].concat().into();
        }
        self.width = width as u8;
    }

    /// Takes in `slots` of `new`, which has a run for each axis, and renews the bounds of the
    /// `occupied` ones. With `is_whole`, every slot of `new` has the position of some entity.
    #[inline(always)]
    pub(super) fn update(&mut self, new: &[f64], (slots, is_whole): (u64, bool), occupied: u64) {
        let (width, axes) = (usize::from(self.width), self.axes());
        while !with_values!(&mut self.coordinates, |values| store(
            values, new, width, slots, is_whole
        )) {
            self.use_doubles();
        }
        (self.bounds.low, self.bounds.high, self.is_bounded) = ([0.0; 3], [0.0; 3], true);
        for axis in 0..axes {
            let slots = if is_whole {
                first_slots(width)
            } else {
                occupied
            };
            let (low, high, all_numbers) = with_values!(&self.coordinates, |values| extent(
                self.axis(values, axis),
                slots
            ));
            (self.bounds.low[axis], self.bounds.high[axis]) = (low, high);
            self.is_bounded &= all_numbers;
        }
    }

    #[cold]
    fn use_doubles(&mut self) {
        if let Coordinates::Single(values) = &self.coordinates {
            let mut doubles = AlignedVec::filled(values.len(), 0.0);
            (doubles.iter_mut().zip(values.iter())).for_each(|(to, &from)| *to = from.into());
            self.coordinates = Coordinates::Double(doubles);
        }
    }

    #[inline(always)]
    pub fn prefetch(&self) {
        with_values!(&self.coordinates, |values| prefetch(&values[..]));
    }
}

#[inline(always)]
fn widen(value: impl Coordinate) -> f64 {
    value.into()
}

/// Returns whether every value is held exactly.
#[inline(always)]
fn store<T: Coordinate>(
    values: &mut [T],
    new: &[f64],
    width: usize,
    slots: u64,
    is_whole: bool,
) -> bool {
    let mut lost = 0;
    let mut set = |value: &mut T, new: f64| {
        *value = T::nearest(new);
        lost |= widen(*value).to_bits() ^ new.to_bits();
    };
    if is_whole {
        for (value, &new) in values.iter_mut().zip(new) {
            set(value, new);
        }
    } else {
        for (values, new) in values.chunks_mut(width).zip(new.chunks(width)) {
            for slot in ones(slots) {
                set(&mut values[slot], new[slot]);
            }
        }
    }
    lost == 0
}

/// The least and greatest of `slots` that are numbers, and whether all are.
#[inline(always)]
fn extent<T: Coordinate>(column: &[T], slots: u64) -> (f64, f64, bool) {
    let lesser = |a: T, b: T| if a < b { a } else { b };
    let greater = |a: T, b: T| if a > b { a } else { b };
    let (mut low, mut high) = (T::nearest(f64::INFINITY), T::nearest(f64::NEG_INFINITY));
    let mut all_numbers = true;
    match column.first_chunk::<64>().filter(|_| slots == u64::MAX) {
        Some(values)
            if values
                .iter()
                .fold(true, |all, value| all & value.partial_cmp(value).is_some()) =>
        {
            (low, high) = (fold_halves(values, lesser), fold_halves(values, greater));
        }
        _ => {
            for slot in ones(slots) {
                (low, high) = (lesser(column[slot], low), greater(column[slot], high));
                all_numbers &= !widen(column[slot]).is_nan();
            }
        }
    }
    (low.into(), high.into(), all_numbers)
}

/// Combines the values pairwise, half with half, which makes vector code.
#[inline(always)]
fn fold_halves<T: Coordinate>(values: &[T; 64], combine: impl Fn(T, T) -> T) -> T {
    let mut run = [T::default(); 16];
    for (i, value) in run.iter_mut().enumerate() {
        *value = combine(
            combine(values[i], values[i + 16]),
            combine(values[i + 32], values[i + 48]),
        );
    }
    let mut run = std::hint::black_box(run);
    for half in [8, 4, 2, 1] {
        for i in 0..half {
            run[i] = combine(run[i], run[i + half]);
        }
    }
    run[0]
}
