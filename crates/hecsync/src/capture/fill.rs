//! The block-order half of capture: reading changed rows into their blocks.
//!
//! A task takes a run of blocks and goes through it one component at a time, so that the world's
//! columns are borrowed once a run.

use std::cell::Cell;

use hecs::World;
use rayon::prelude::*;

use super::attributes::Attributes;
use super::block::Block;
use super::blocks::Work;
use super::locate::PositionReader;
use super::needs::Needs;
use super::shadows::Shadows;
use crate::bits::ones;
use crate::ids::FrameNumber;
use crate::prefetch::prefetch;
use crate::protocol::{Registry, RowReader};
use crate::simd::{InstructionSet, Simd, dispatch};
use crate::snapshot::{Part, PartKind, SLOTS, Update};

/// Changed blocks for fewer tasks than this are not worth a second thread.
const MIN_TASKS: usize = 4;
/// As many blocks as stay in the cache from one component to the next.
const RUN_BLOCKS: usize = 32;
/// How many scattered reads are asked for before their turn.
const PREFETCHED_ROWS: u32 = 24;
/// A block gives its spare memory back once it has rested for this many frames.
const REST_FRAMES: u64 = 64;

/// One part of one block to read.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Job {
    component: u32,
    /// Its place in the task's blocks.
    block: u32,
    part: u32,
}

#[derive(Default)]
struct Scratch {
    jobs: Vec<Job>,
    moved: Vec<u32>,
    lanes: Vec<u32>,
    coordinates: Vec<f64>,
}

thread_local!(static SCRATCH: Cell<Scratch> = Cell::default());

/// What blocks are filled from.
pub(super) struct Fill<'a> {
    pub world: &'a World,
    pub registry: &'a Registry,
    pub positions: Option<&'a PositionReader>,
    pub shadows: &'a Shadows,
    pub attributes: &'a Attributes,
    pub frame: FrameNumber,
    pub instructions: InstructionSet,
}

/// The numbers from `first` up to `end` in a sorted list.
fn between(numbers: &[u32], first: usize, end: usize) -> &[u32] {
    let position = |bound: usize| numbers.partition_point(|&number| (number as usize) < bound);
    &numbers[position(first)..position(end)]
}

impl Fill<'_> {
    /// With `task_blocks` it runs in parallel, in tasks of that many blocks.
    pub fn run(&self, work: Work<'_>, task_blocks: Option<usize>) {
        let task = |first: usize, blocks: &mut [Block]| {
            let (mut scratch, end) = (SCRATCH.take(), first + blocks.len());
            let prune = |blocks: &mut [Block], numbers: &[u32]| {
                dispatch!(self.instructions, |simd| self
                    .prune(simd, blocks, first, numbers, work.needs))
            };
            let mut audited = between(work.audited, first, end);
            for run in between(work.changed, first, end).chunks(RUN_BLOCKS) {
                let due = audited.partition_point(|block| Some(block) <= run.last());
                let due = audited.split_off(..due).unwrap_or_default();
                self.begin(blocks, first, run);
                prune(blocks, due);
                self.fill(blocks, first, run, &mut scratch);
            }
            prune(blocks, audited);
            SCRATCH.set(scratch);
        };
        match task_blocks.filter(|size| work.changed.len() >= MIN_TASKS * size) {
            Some(size) => (work.blocks.par_chunks_mut(size).enumerate())
                .for_each(|(number, blocks)| task(number * size, blocks)),
            None => task(0, work.blocks),
        }
    }

    fn begin(&self, blocks: &mut [Block], first: usize, run: &[u32]) {
        let indices = || run.iter().map(|&number| number as usize - first);
        indices().for_each(|index| prefetch(&blocks[index]));
        indices().for_each(|index| blocks[index].prefetch_books());
        for index in indices() {
            blocks[index].history.prefetch_oldest();
            blocks[index].begin(self.frame);
        }
    }

    #[inline(always)]
    fn prune(
        &self,
        simd: impl Simd,
        blocks: &mut [Block],
        first: usize,
        numbers: &[u32],
        needs: &Needs,
    ) {
        for &number in numbers {
            let (block, needed) = (&mut blocks[number as usize - first], needs.of(number));
            if block.born == FrameNumber::NONE || block.born > needed.as_of {
                continue;
            }
            block.history.prune(simd, needed);
            if block.is_touched(self.frame) {
                if needed.is_empty() && needed.as_of + 1 == self.frame {
                    block.history.forget_use();
                }
            } else if self.frame - block.history.changed_at() >= REST_FRAMES
                && block.history.has_spare_room()
            {
                block.history.rebuild(block.history.width());
            }
        }
    }

    fn fill(&self, blocks: &mut [Block], first: usize, run: &[u32], scratch: &mut Scratch) {
        let Scratch {
            jobs,
            moved,
            lanes,
            coordinates,
        } = scratch;
        jobs.clear();
        moved.clear();
        for index in run.iter().map(|&number| number - first as u32) {
            self.plan(&mut blocks[index as usize], index, jobs, moved);
        }
        jobs.sort_unstable();
        for jobs in jobs.chunk_by(|a, b| a.component == b.component) {
            let component = jobs[0].component as usize;
            let wire = &self.registry.wire[component];
            lanes.resize(lanes.len().max(wire.lanes.len() * SLOTS), 0);
            for job in jobs.iter().filter(|_| wire.blobs > 0) {
                self.copy_blobs(&mut blocks[job.block as usize], job.part as usize);
            }
            (self.registry.ops[component].source).gather(self.world, &mut |reader| {
                dispatch!(self.instructions, |simd| read_lanes(
                    (simd, self.instructions),
                    blocks,
                    jobs,
                    reader,
                    lanes
                ));
            });
        }
        if let Some(positions) = self.positions.filter(|_| !moved.is_empty()) {
            coordinates.resize(positions.axes * SLOTS, 0.0);
            positions.gather(self.world, &mut |reader| {
                dispatch!(self.instructions, |_simd| read_positions(
                    self.instructions,
                    blocks,
                    moved,
                    reader,
                    coordinates
                ));
            });
        }
    }

    /// Lists what the block must read of the world, and writes what comes from elsewhere.
    fn plan(&self, block: &mut Block, index: u32, jobs: &mut Vec<Job>, moved: &mut Vec<u32>) {
        let (sweep, occupied) = (&self.shadows.sweep, block.occupied);
        let repointed = block.repointed & occupied;
        for (part, slots) in block.layout.storage.parts.iter().zip(&mut block.dirty) {
            let PartKind::Component(component) = part.kind else {
                continue;
            };
            let is_swept = sweep.components.get(component).is_some_and(|bit| *bit);
            *slots = if is_swept {
                occupied
            } else {
                *slots & occupied | repointed
            };
            block.touched |= *slots;
            if part.lanes.is_empty() && part.blobs.is_empty() {
                *slots = 0;
            } else if *slots != 0 {
                jobs.push(Job {
                    component: component as u32,
                    block: index,
                    part: part.index as u32,
                });
            }
        }
        if block.positions.axes() > 0 {
            block.moved = if sweep.positions {
                occupied
            } else {
                block.moved & occupied | repointed
            };
            block.has_moved |= block.moved != 0;
            moved.extend(block.has_new_bounds().then_some(index));
        }
        ones(repointed).for_each(|slot| self.write_own_parts(block, slot));
    }

    /// Writes an entity's metadata, tags and range.
    fn write_own_parts(&self, block: &mut Block, slot: usize) {
        let (table, row) = block.row(slot);
        let table = &self.shadows.tables[table as usize];
        for part in &block.layout.storage.parts[..block.layout.first_component] {
            let changed = if part.kind == PartKind::Meta {
                let state = self.attributes.meta(block.id(slot)).to_state();
                block.history.set_state(part.lanes.start, 0, slot, &state)
            } else {
                block
                    .history
                    .set(part.lanes.start, slot, table.tags.unwrap_or(0))
            };
            block.dirty[part.index] |= u64::from(changed) << slot;
            block.changes.dirty |= u64::from(changed) << slot;
        }
        if block.positions.ranges().is_some() {
            let range = table.scopes[row as usize].own_range();
            block.positions.set_range(slot, range.unwrap_or(0.0));
        }
    }

    /// Takes a part's blobs from the shadows, which the scan has updated.
    fn copy_blobs(&self, block: &mut Block, part: usize) {
        let Part { lanes, blobs, .. } = &block.layout.storage.parts[part];
        let (position, mut changed) = (part - block.layout.first_component, 0);
        for slot in ones(block.dirty[part]) {
            let (table, row) = block.row(slot);
            let shadow = &self.shadows.tables[table as usize].shadows[position];
            for (field, blob) in blobs
                .clone()
                .zip(&shadow.blobs[row as usize * blobs.len()..])
            {
                changed |= u64::from(block.history.set_blob(field, slot, blob)) << slot;
            }
        }
        block.changes.dirty |= changed;
        if lanes.is_empty() {
            block.dirty[part] = changed;
        }
    }
}

/// About how many scattered reads a job takes, with those of its block's lanes.
#[inline(always)]
fn weight(blocks: &[Block], job: &Job) -> u32 {
    4 + blocks[job.block as usize].dirty[job.part as usize].count_ones()
}

/// Rows are scattered, so a block's are asked for while earlier ones are read.
#[inline(always)]
fn read_lanes<S: Simd>(
    (simd, instructions): (S, InstructionSet),
    blocks: &mut [Block],
    jobs: &[Job],
    reader: &mut dyn RowReader<u32>,
    scratch: &mut [u32],
) {
    let (mut ahead, mut rows_ahead) = (jobs.iter(), 0);
    for job in jobs {
        while rows_ahead < PREFETCHED_ROWS + weight(blocks, job)
            && let Some(next) = ahead.next()
        {
            let (block, part) = (&blocks[next.block as usize], next.part as usize);
            reader.prefetch(&block.slot_rows(block.dirty[part]));
            (block.history).prefetch_for_update(block.layout.storage.parts[part].lanes.clone());
            rows_ahead += weight(blocks, next);
        }
        rows_ahead -= weight(blocks, job);
        let (block, part) = (&mut blocks[job.block as usize], job.part as usize);
        let Part { lanes, blobs, .. } = &block.layout.storage.parts[part];
        let (lanes, has_blobs, slots) = (lanes.clone(), !blobs.is_empty(), block.dirty[part]);
        let (rows, values) = (
            block.slot_rows(slots),
            &mut scratch[..lanes.len() * block.history.width()],
        );
        reader.read(&rows, values, instructions);
        let update = Update {
            lanes,
            slots,
            is_whole: rows.is_whole,
        };
        let changed = block.history.update(simd, update, values);
        // Until now `changes` has the slots whose blobs changed.
        block.dirty[part] = changed
            | if has_blobs {
                slots & block.changes.dirty
            } else {
                0
            };
        block.changes.dirty |= changed;
    }
}

#[inline(always)]
fn read_positions(
    instructions: InstructionSet,
    blocks: &mut [Block],
    moved: &[u32],
    reader: &mut dyn RowReader<f64>,
    scratch: &mut [f64],
) {
    for (position, &index) in moved.iter().enumerate() {
        if let Some(&next) = moved.get(position + 1) {
            blocks[next as usize].positions.prefetch();
        }
        let block = &mut blocks[index as usize];
        let rows = block.slot_rows(block.moved);
        let values = &mut scratch[..block.positions.axes() * block.history.width()];
        reader.read(&rows, values, instructions);
        let slots = (rows.slots, rows.is_whole);
        block.positions.update(values, slots, block.occupied);
    }
}
