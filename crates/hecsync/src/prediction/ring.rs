//! One connection's inputs on the server, until their ticks.

use std::ops::Range;

use super::input::{InputOps, InputStatus, TickInput};
use super::input_wire::{InputReport, Inputs, WireInput};
use super::sent::behind;
use super::window;
use crate::error::Error;
use crate::ids::{FineTick, Tick};
use crate::schema::DecodeError;

/// What became of a connection's inputs.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct InputStats {
    /// The ticks that had their own input.
    pub used: u64,
    /// The ticks since the first of those that did not.
    pub missed: u64,
    /// The inputs that first came after their tick.
    pub late: u64,
    /// The copies that came over a second before their tick, and were dropped.
    pub early: u64,
    /// The inputs that the validator refused. Their ticks count as missed too.
    pub rejected: u64,
    /// By how many ticks inputs were last early. It is negative if they were late.
    pub margin_ticks: i64,
}

#[derive(Debug, Default, Clone, Copy)]
struct Slot {
    tick: Option<Tick>,
    behind: u32,
    /// How many ticks early it came.
    waited: i64,
}

/// What a client says that it drew when it made an input.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Claim {
    /// In ticks before the input's own.
    pub behind: Option<f64>,
    pub waited: i64,
}

#[derive(Debug)]
pub(crate) struct InputRing {
    slots: Box<[Slot]>,
    /// Those of each slot in turn.
    lanes: Box<[u32]>,
    epoch: u32,
    is_closed: bool,
    newest: Option<Tick>,
    /// The least margin since the last report, if anything has come.
    margin: Option<i64>,
    /// The last input that was used, and its tick.
    last: Option<(Vec<u32>, Tick)>,
    /// The input up to which presses have been counted.
    counted: Option<Vec<u32>>,
    /// That of the last step.
    pub current: TickInput,
    pub stats: InputStats,
}

impl InputRing {
    pub fn new(ops: &InputOps, tick_rate: f64) -> Self {
        let slots = window(tick_rate) as usize;
        Self {
            slots: vec![Slot::default(); slots].into(),
            lanes: vec![0; slots * ops.widths.len()].into(),
            epoch: 0,
            is_closed: false,
            newest: None,
            margin: None,
            last: None,
            counted: None,
            current: ops.idle(),
            stats: InputStats::default(),
        }
    }

    /// Drops all that waits, and all that the client sends until it starts another epoch.
    pub fn close(&mut self, ops: &InputOps, tick_rate: f64) {
        *self = Self {
            epoch: self.epoch,
            is_closed: true,
            stats: self.stats,
            ..Self::new(ops, tick_rate)
        };
    }

    /// `next` is the first tick that has not been stepped.
    pub fn accept(
        &mut self,
        ops: &InputOps,
        inputs: &Inputs,
        next: Tick,
    ) -> Result<(), DecodeError> {
        if inputs.epoch < self.epoch {
            return Ok(());
        } else if inputs.epoch > self.epoch {
            self.slots.fill(Slot::default());
            (self.epoch, self.is_closed) = (inputs.epoch, false);
            (self.newest, self.margin, self.last, self.counted) = (None, None, None, None);
        }
        let margin = inputs.newest.since(next);
        self.margin = Some(self.margin.map_or(margin, |known| known.min(margin)));
        if self.is_closed {
            return Ok(());
        }
        let (known, is_first) = (self.newest, self.counted.is_none());
        inputs.visit(ops, |tick, input| {
            match tick.since(next) {
                ..0 => {
                    self.stats.late += u64::from(known.is_none_or(|known| tick.since(known) > 0));
                    if is_first {
                        input.lanes.clone_into(self.counted.get_or_insert_default());
                    }
                }
                waited if waited < self.slots.len() as i64 => self.store(tick, input, waited),
                _ => return self.stats.early += 1,
            }
            if self.newest.is_none_or(|newest| tick.since(newest) > 0) {
                self.newest = Some(tick);
            }
        })
    }

    /// Takes the host's own input for the tick that is about to be stepped.
    pub(super) fn accept_local(&mut self, tick: Tick, lanes: &[u32], drawn: Option<FineTick>) {
        self.store(
            tick,
            WireInput {
                lanes,
                behind: behind(drawn, tick),
            },
            0,
        );
    }

    fn place(&self, tick: Tick) -> (usize, Range<usize>) {
        let index = (tick.0 % self.slots.len() as u64) as usize;
        let lanes = self.lanes.len() / self.slots.len();
        (index, index * lanes..(index + 1) * lanes)
    }

    /// The first copy wins.
    fn store(&mut self, tick: Tick, WireInput { lanes, behind }: WireInput<'_>, waited: i64) {
        let (index, range) = self.place(tick);
        if self.slots[index].tick != Some(tick) {
            self.slots[index] = Slot {
                tick: Some(tick),
                behind,
                waited,
            };
            self.lanes[range].copy_from_slice(lanes);
        }
    }

    /// Makes the input of `tick` the current one. Gives what it claims if it came, and an error if
    /// the validator refused it.
    pub(super) fn advance(
        &mut self,
        ops: &InputOps,
        tick: Tick,
        tick_rate: f64,
    ) -> Result<Option<Claim>, Error> {
        let (index, range) = self.place(tick);
        let (slot, lanes) = (&mut self.slots[index], &self.lanes[range]);
        let has_come = slot.tick.take_if(|held| *held == tick).is_some();
        let previous = has_come
            .then(|| self.counted.replace(lanes.into()))
            .flatten();
        if has_come
            && ops
                .validator
                .as_ref()
                .is_none_or(|is_valid| is_valid(lanes))
        {
            self.current = TickInput {
                lanes: lanes.into(),
                previous,
                status: InputStatus::Received,
            };
            self.last = Some((lanes.into(), tick));
            self.stats.used += 1;
            let behind = (slot.behind != 0).then(|| f64::from(slot.behind) / FineTick::PER_TICK);
            return Ok(Some(Claim {
                behind,
                waited: slot.waited,
            }));
        }
        let last = self
            .last
            .as_ref()
            .map(|(lanes, then)| (&lanes[..], tick.since(*then)));
        self.stats.missed += u64::from(last.is_some());
        self.stats.rejected += u64::from(has_come);
        self.current = ops.missing(last, tick_rate);
        if has_come {
            Err(Error::InputRejected)
        } else {
            Ok(None)
        }
    }

    /// What the client is to be told at the step of `tick`.
    pub(super) fn take_report(&mut self, tick: Tick) -> Option<InputReport> {
        self.stats.margin_ticks = self.margin.take()?;
        Some(InputReport {
            epoch: self.epoch,
            is_closed: self.is_closed,
            tick,
            newest: self.newest.map(|newest| newest.since(tick)),
            margin: self.stats.margin_ticks,
        })
    }
}
