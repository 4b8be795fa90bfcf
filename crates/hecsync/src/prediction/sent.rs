//! The inputs that a client has sent, which never change afterwards.

use std::collections::VecDeque;

use super::input::{InputOps, InputStatus, TickInput};
use super::input_wire::WireInput;
use crate::ids::{FineTick, Tick};

/// The wire form of how far `drawn` is behind `tick`.
pub(super) fn behind(drawn: Option<FineTick>, tick: Tick) -> u32 {
    drawn.map_or(0, |drawn| {
        ((drawn.before(tick) * FineTick::PER_TICK) as u32).max(1)
    })
}

#[derive(Debug)]
pub(super) struct SentInput {
    pub tick: i64,
    pub lanes: Vec<u32>,
    pub behind: u32,
    /// The [offset](super::lead::Lead::offset) at which it first went, if a message began with it.
    pub offset: Option<f64>,
}

#[derive(Debug, Default)]
pub(super) struct SentInputs {
    /// Ticks rise.
    inputs: VecDeque<SentInput>,
    /// The newest that the server has.
    acknowledged: Option<i64>,
}

impl SentInputs {
    pub fn push(&mut self, input: SentInput) {
        self.inputs.push_back(input);
    }

    /// Keeps the last one before `tick` too, which presses are counted from.
    pub fn forget_before(&mut self, tick: i64) {
        while self.inputs.get(1).is_some_and(|next| next.tick < tick) {
            self.inputs.pop_front();
        }
    }

    pub fn acknowledge(&mut self, tick: Option<i64>) {
        self.acknowledged = self.acknowledged.max(tick);
    }

    /// Gives each offset once, as a message's copies say nothing new.
    pub fn take_offset(&mut self, tick: i64) -> Option<f64> {
        let index = self
            .inputs
            .binary_search_by_key(&tick, |input| input.tick)
            .ok()?;
        self.inputs[index].offset.take()
    }

    /// What the server uses for `tick`, if all that was sent comes on time.
    pub fn at(&self, ops: &InputOps, tick: i64, tick_rate: f64) -> TickInput {
        let mut earlier = self
            .inputs
            .range(..self.inputs.partition_point(|input| input.tick <= tick))
            .rev();
        match earlier.next() {
            Some(own) if own.tick == tick => TickInput {
                lanes: own.lanes.clone(),
                previous: earlier.next().map(|input| input.lanes.clone()),
                status: InputStatus::Received,
            },
            last => ops.missing(
                last.map(|last| (&last.lanes[..], tick - last.tick)),
                tick_rate,
            ),
        }
    }

    /// That of `newest`, and those in a row before it that are unacknowledged and not before `oldest`.
    pub fn to_send(&self, newest: i64, oldest: i64) -> impl Iterator<Item = WireInput<'_>> {
        let oldest = self
            .acknowledged
            .map_or(oldest, |known| oldest.max(known + 1))
            .min(newest);
        let run = self.inputs.iter().rev().zip((oldest..=newest).rev());
        run.map_while(|(input, tick)| {
            (input.tick == tick).then_some(WireInput {
                lanes: &input.lanes,
                behind: input.behind,
            })
        })
    }
}
