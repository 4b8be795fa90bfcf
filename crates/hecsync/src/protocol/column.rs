//! The loops that need a component's Rust type: between `hecs` columns and lanes.

use std::any::Any;
use std::marker::PhantomData;

use hecs::{Archetype, Component, Entity, EntityBuilder, World};
use rayon::prelude::*;

use crate::bits::ones;
use crate::replicated::Replicated;
use crate::schema::{Blob, DecodeError, Field};
use crate::snapshot::{Part, SLOTS, State, Version};

/// Rows to a parallel task.
const TASK_ROWS: usize = 128 * SLOTS;
/// Lanes that fit the scratch space on the stack.
const STACK_LANES: usize = 256;
/// With more changed rows of 64 than this, one vector loop over all is faster.
const DENSE_ROWS: u32 = 12;

/// A column as it was at the last capture, in the same row order.
#[derive(Debug, Default)]
pub(crate) struct Shadow {
    raw: Vec<u32>,
    pub lanes: Vec<u32>,
    pub blobs: Vec<Blob>,
    /// The rows that the last scan found changed, 64 to a word.
    pub changed: Vec<u64>,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Scan<'a> {
    /// Rows to read again whatever they hold.
    pub forced: &'a [u64],
    /// Whether to look for changes in the other rows.
    pub compare: bool,
    pub parallel: bool,
}

/// A run of a shadow's rows.
struct Task<'a> {
    first_row: usize,
    raw: &'a mut [u32],
    lanes: &'a mut [u32],
    changed: &'a mut [u64],
    forced: &'a [u64],
    compare: bool,
}

// Kept apart from the typed loops, so that `rayon` is compiled once and not for each component.
impl Shadow {
    fn resize(&mut self, rows: usize, lanes: usize, scan: Scan<'_>) {
        self.raw.resize(rows * lanes, 0);
        self.lanes.resize(rows * lanes, 0);
        self.changed.resize(scan.forced.len(), 0);
        if lanes == 0 {
            self.changed.copy_from_slice(scan.forced);
        }
    }

    fn in_tasks(&mut self, stride: usize, scan: Scan<'_>, run: &(dyn Fn(Task<'_>) + Sync)) {
        let (
            Self {
                raw,
                lanes,
                changed,
                ..
            },
            Scan {
                forced,
                compare,
                parallel,
            },
        ) = (self, scan);
        let (words, masks) = (TASK_ROWS * stride, TASK_ROWS / SLOTS);
        if !parallel || raw.len() <= words {
            return run(Task {
                first_row: 0,
                raw,
                lanes,
                changed,
                forced,
                compare,
            });
        }
        let parts = (
            raw.par_chunks_mut(words),
            lanes.par_chunks_mut(words),
            changed.par_chunks_mut(masks),
            forced.par_chunks(masks),
        );
        parts
            .into_par_iter()
            .enumerate()
            .for_each(|(index, (raw, lanes, changed, forced))| {
                run(Task {
                    first_row: index * TASK_ROWS,
                    raw,
                    lanes,
                    changed,
                    forced,
                    compare,
                });
            });
    }
}

/// Slots of a version, and the replicas that they go to.
pub(crate) struct Rows<'a> {
    pub version: &'a Version,
    pub part: &'a Part,
    pub slots: u64,
    pub entities: &'a [Entity; SLOTS],
}

pub(crate) trait TypedColumn: Send + Sync {
    fn scan(&self, archetype: &Archetype, shadow: &mut Shadow, scan: Scan<'_>);
    fn state(&self, world: &World, entity: Entity) -> Option<State>;
    fn boxed(&self, state: &State) -> Result<Box<dyn Any>, DecodeError>;
    /// Updates the component in place, or inserts it.
    fn set(&self, world: &mut World, entity: Entity, state: &State) -> Result<(), DecodeError>;
    fn remove(&self, world: &mut World, entity: Entity);
    fn add(&self, builder: &mut EntityBuilder, state: &State) -> Result<(), DecodeError>;
    /// Returns the slots that could not be updated in place.
    fn update(&self, world: &mut World, rows: &Rows<'_>) -> u64;
}

pub(super) struct Column<T, M>(PhantomData<fn() -> (T, M)>);

impl<T, M> Column<T, M> {
    pub fn new() -> Self {
        Self(PhantomData)
    }
}

/// Runs `body` with `len` words of scratch space, which the compiler can keep in registers.
#[inline(always)]
fn with_scratch<R>(len: usize, body: impl FnOnce(&mut [u32]) -> R) -> R {
    let (mut stack, mut heap) = ([0; STACK_LANES], Vec::new());
    body(if len <= STACK_LANES {
        &mut stack[..len]
    } else {
        heap.resize(len, 0);
        &mut heap
    })
}

#[inline(always)]
fn raw_difference<T: Field<M>, M>(value: &T, raw: &[u32], scratch: &mut [u32]) -> u32 {
    value.raw(scratch);
    scratch
        .iter()
        .zip(raw)
        .fold(0, |bits, (now, then)| bits | (now ^ then))
}

#[inline(always)]
fn changed_rows<T: Field<M>, M>(values: &[T], raw: &[u32], scratch: &mut [u32]) -> u64 {
    let mut mask = 0;
    for (half, values) in values.chunks(32).enumerate() {
        let (raw, mut bits) = (&raw[half * 32 * T::LANES..], 0u32);
        for (row, (value, raw)) in values.iter().zip(raw.chunks_exact(T::LANES)).enumerate() {
            bits |= u32::from(raw_difference(value, raw, scratch) != 0) << (row as u32 & 31);
        }
        mask |= u64::from(bits) << (32 * half);
    }
    mask
}

// This is compiled for each component, so debug builds are spared the second copy.
#[cfg_attr(
    not(debug_assertions),
    multiversion::multiversion(targets("x86_64+avx2+bmi1+bmi2+lzcnt+popcnt"))
)]
fn scan_lanes<T: Field<M>, M>(values: &[T], task: Task<'_>) {
    let Task {
        raw,
        lanes,
        changed,
        forced,
        compare,
        ..
    } = task;
    let (mut stack, mut heap) = ([0; STACK_LANES], Vec::new());
    let scratch = if T::LANES <= STACK_LANES {
        &mut stack[..T::LANES]
    } else {
        heap.resize(T::LANES, 0);
        &mut heap[..]
    };
    let stride = SLOTS * T::LANES;
    let groups =
        (raw.chunks_mut(stride).zip(lanes.chunks_mut(stride))).zip(changed.iter_mut().zip(forced));
    for (group, ((raw, lanes), (changed, &forced))) in groups.enumerate() {
        let values = &values[group * SLOTS..][..raw.len() / T::LANES];
        // Rows that were at rest mostly still are, and finding that out takes no mask.
        let mut suspect = compare && *changed != 0;
        if compare && !suspect {
            let mut bits = 0;
            for (value, raw) in values.iter().zip(raw.chunks_exact(T::LANES)) {
                bits |= raw_difference(value, raw, scratch);
            }
            suspect = bits != 0;
        }
        *changed = forced
            | if suspect {
                changed_rows(values, raw, scratch)
            } else {
                0
            };
        if changed.count_ones() > DENSE_ROWS && compare {
            for (value, raw) in values.iter().zip(raw.chunks_exact_mut(T::LANES)) {
                value.raw(raw);
            }
            for (value, lanes) in values.iter().zip(lanes.chunks_exact_mut(T::LANES)) {
                value.write(lanes);
            }
        } else {
            for row in ones(*changed) {
                values[row].raw(&mut raw[row * T::LANES..][..T::LANES]);
                values[row].write(&mut lanes[row * T::LANES..][..T::LANES]);
            }
        }
    }
}

fn scan_blobs<T: Field<M>, M>(values: &[T], shadow: &mut Shadow, scan: Scan<'_>) {
    shadow
        .blobs
        .resize(values.len() * T::BLOBS, Blob::default());
    let groups = values
        .chunks(SLOTS)
        .zip(shadow.blobs.chunks_mut(SLOTS * T::BLOBS));
    for ((values, blobs), (changed, &forced)) in
        groups.zip(shadow.changed.iter_mut().zip(scan.forced))
    {
        for row in ones(if scan.compare {
            u64::MAX >> (SLOTS - values.len())
        } else {
            forced
        }) {
            let differs = values[row].write_blobs(&mut blobs[row * T::BLOBS..][..T::BLOBS]);
            *changed |= u64::from(differs) << row;
        }
    }
}

// These two need no type, so they are compiled once and not for each component.
fn blank_state(lanes: usize, blobs: usize) -> State {
    let (lanes, blobs) = (vec![0; lanes], vec![Blob::default(); blobs]);
    State { lanes, blobs }
}

fn insert(
    column: &dyn TypedColumn,
    world: &mut World,
    entity: Entity,
    state: &State,
) -> Result<(), DecodeError> {
    let mut builder = EntityBuilder::new();
    column.add(&mut builder, state)?;
    // An entity that is gone needs no value.
    let _ = world.insert(entity, builder.build());
    Ok(())
}

impl<T: Component + Field<M>, M: 'static> TypedColumn for Column<T, M> {
    fn scan(&self, archetype: &Archetype, shadow: &mut Shadow, scan: Scan<'_>) {
        let Some(values) = archetype.get::<&T>() else {
            return;
        };
        let values: &[T] = &values;
        shadow.resize(values.len(), T::LANES, scan);
        if const { T::LANES > 0 } {
            shadow.in_tasks(T::LANES, scan, &|task| {
                scan_lanes::<T, M>(&values[task.first_row..], task)
            });
        }
        if const { T::BLOBS > 0 } {
            scan_blobs(values, shadow, scan);
        }
    }

    fn state(&self, world: &World, entity: Entity) -> Option<State> {
        let value = world.get::<&T>(entity).ok()?;
        let mut state = blank_state(T::LANES, T::BLOBS);
        T::write(&value, &mut state.lanes);
        T::write_blobs(&value, &mut state.blobs);
        Some(state)
    }

    fn boxed(&self, state: &State) -> Result<Box<dyn Any>, DecodeError> {
        Ok(Box::new(T::read(&state.lanes[..T::LANES], &state.blobs)?))
    }

    fn set(&self, world: &mut World, entity: Entity, state: &State) -> Result<(), DecodeError> {
        if let Ok(mut value) = world.get::<&mut T>(entity) {
            return T::update(&mut value, &state.lanes[..T::LANES], &state.blobs);
        }
        insert(self, world, entity, state)
    }

    fn remove(&self, world: &mut World, entity: Entity) {
        let _ = world.remove_one::<T>(entity);
    }

    fn add(&self, builder: &mut EntityBuilder, state: &State) -> Result<(), DecodeError> {
        builder.add(T::read(&state.lanes[..T::LANES], &state.blobs)?);
        Ok(())
    }

    fn update(&self, world: &mut World, rows: &Rows<'_>) -> u64 {
        let mut replicas = world.view_mut::<(&Replicated, &mut T)>();
        let columns = &rows.version.lanes[rows.part.lanes.start..][..T::LANES];
        let mut blobs = Vec::new();
        with_scratch(T::LANES, |lanes| {
            let mut failed = 0;
            for slot in ones(rows.slots) {
                for (lane, column) in lanes.iter_mut().zip(columns) {
                    *lane = column[slot];
                }
                if const { T::BLOBS > 0 } {
                    blobs.clear();
                    blobs.extend(
                        rows.version.blobs[rows.part.blobs.clone()]
                            .iter()
                            .map(|c| c[slot].clone()),
                    );
                }
                let updated =
                    replicas
                        .get_mut(rows.entities[slot])
                        .is_some_and(|(marker, value)| {
                            marker.get() == rows.version.id(slot)
                                && value.update(lanes, &blobs).is_ok()
                        });
                failed |= u64::from(!updated) << slot;
            }
            failed
        })
    }
}
