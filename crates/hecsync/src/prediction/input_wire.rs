//! Inputs on their way to the server, and what it says of their arrival.

use super::input::InputOps;
use crate::bits::{BitReader, BitWriter, unzigzag, zigzag};
use crate::ids::Tick;
use crate::schema::{DecodeError, NetId};
use crate::wire::{Bytes, WireFormat, wire_struct};

/// With these limits a message fits a datagram, and has at least its newest input.
pub(super) const MAX_LANES: usize = 128;
pub(super) const MAX_CONFIRMED: usize = 32;
const MAX_INPUTS: usize = 32;
const MAX_VALUE_BITS: usize = 8 * 720;

const MALFORMED: DecodeError = DecodeError::new("these are no inputs of this protocol");

/// One input of a message.
#[derive(Debug, Clone, Copy)]
pub(super) struct WireInput<'a> {
    pub lanes: &'a [u32],
    /// How far the drawn time was behind its tick, in 256ths of one. Zero if nothing was drawn.
    pub behind: u32,
}

/// The inputs of a run of ticks, newest first. Each is coded against the one before it in the
/// message, and the first against the default.
#[derive(Debug)]
pub(crate) struct Inputs {
    /// The client counts the pauses, rate changes and scenes that void its earlier inputs.
    pub(super) epoch: u32,
    pub(super) newest: Tick,
    count: u32,
    values: Bytes,
    /// The gaps between the ids of the entities that it predicts.
    predicted: Vec<u64>,
}
wire_struct!(Inputs: epoch, newest, count, values, predicted);

impl Inputs {
    /// Takes as many of `inputs` as fit.
    pub(super) fn new<'a>(
        ops: &'a InputOps,
        (epoch, newest): (u32, Tick),
        inputs: impl Iterator<Item = WireInput<'a>>,
        predicted: &[NetId],
    ) -> Self {
        let (mut out, mut item, mut count) = (BitWriter::default(), BitWriter::default(), 0);
        let mut base = WireInput {
            lanes: &ops.default,
            behind: 0,
        };
        for input in inputs.take(MAX_INPUTS) {
            item.clear();
            zigzag(input.behind.wrapping_sub(base.behind) as i32).write(&mut item);
            item.flag(input.lanes != base.lanes);
            if input.lanes != base.lanes {
                for ((&lane, old), &width) in input.lanes.iter().zip(base.lanes).zip(&ops.widths) {
                    item.flag(lane != *old);
                    if lane != *old {
                        item.put(lane.into(), width);
                    }
                }
            }
            if out.len() + item.len() > MAX_VALUE_BITS {
                break;
            }
            out.append(&item);
            (base, count) = (input, count + 1);
        }
        let gap =
            |last: &mut u64, id: &NetId| Some(id.0.wrapping_sub(std::mem::replace(last, id.0)));
        let values = Bytes(out.to_bytes());
        let predicted = predicted.iter().scan(0, gap).collect();
        Self {
            epoch,
            newest,
            count,
            values,
            predicted,
        }
    }

    /// Visits each input with its tick, newest first.
    pub(super) fn visit(
        &self,
        ops: &InputOps,
        mut visit: impl FnMut(Tick, WireInput<'_>),
    ) -> Result<(), DecodeError> {
        if !(1..=MAX_INPUTS).contains(&(self.count as usize)) {
            return Err(MALFORMED);
        }
        let mut input = BitReader::new(&self.values.0);
        let mut lanes = [0; MAX_LANES];
        let mut behind = 0u32;
        let lanes = &mut lanes[..ops.default.len()];
        lanes.copy_from_slice(&ops.default);
        for age in 0..i64::from(self.count) {
            behind = behind.wrapping_add_signed(unzigzag(u32::read(&mut input)));
            if input.flag() {
                for (lane, &width) in lanes.iter_mut().zip(&ops.widths) {
                    if input.flag() {
                        *lane = input.get(width) as u32;
                    }
                }
            }
            if input.failed() {
                return Err(MALFORMED);
            }
            (ops.check_lanes)(lanes)?;
            visit(self.newest.offset(-age), WireInput { lanes, behind });
        }
        (input.remaining() < 8).then_some(()).ok_or(MALFORMED)
    }

    /// The entities that the client wants confirmed at each tick.
    pub fn predicted(&self) -> impl Iterator<Item = NetId> {
        self.predicted
            .iter()
            .take(MAX_CONFIRMED)
            .scan(0u64, |id, &gap| {
                *id = id.wrapping_add(gap);
                Some(NetId(*id))
            })
    }
}

/// Sent at each tick before which inputs have come.
#[derive(Debug)]
pub(crate) struct InputReport {
    pub(super) epoch: u32,
    /// Whether the server takes no more inputs of that epoch.
    pub(super) is_closed: bool,
    /// The tick that the server is stepping.
    pub(super) tick: Tick,
    /// The newest input that it has, in ticks after that.
    pub(super) newest: Option<i64>,
    /// The least margin by which a message's newest input came early. That input is so many ticks
    /// after `tick`.
    pub(super) margin: i64,
}
wire_struct!(InputReport: epoch, is_closed, tick, newest, margin);

impl WireFormat for i64 {
    fn write(&self, out: &mut BitWriter) {
        zigzag((*self).clamp(i32::MIN.into(), i32::MAX.into()) as i32).write(out);
    }

    fn read(input: &mut BitReader<'_>) -> Self {
        unzigzag(u32::read(input)).into()
    }
}
