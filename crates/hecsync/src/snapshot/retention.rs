//! The parts of a snapshot that speak of an entity by its id, and not by its slot.
//!
//! An entity that is missing from its block's chunk is gone, unless the chunk's *keep list* names
//! it. It then stays until it turns up in a block, or a *record* removes it.

use super::columns::Columns;
use super::decoded::Decoded;
use super::header::{get_signed, put_signed};
use super::subset;
use crate::bits::{BitReader, BitWriter, ones};
use crate::ids::{FrameNumber, Tick, Timestamp};
use crate::schema::NetId;
use crate::simd::Portable;

/// Writes entities, each with the slot that it had. They are sorted by id.
pub(crate) fn put_keep_list(
    out: &mut BitWriter,
    entities: impl Iterator<Item = (NetId, usize)> + Clone,
    baseline: Option<(u64, Columns<'_>)>,
) {
    let is_in_baseline = |&(id, slot): &(NetId, usize)| {
        baseline.is_some_and(|(mask, version)| mask >> slot & 1 != 0 && version.id(slot) == id)
    };
    let slots = entities.clone().filter(is_in_baseline);
    let slots = slots.fold(0, |mask, (_, slot)| mask | 1 << slot);
    subset::put(Portable, out, slots, baseline.map_or(0, |(mask, _)| mask));
    let mut last = 0;
    for (id, _) in entities.filter(|entity| !is_in_baseline(entity)) {
        out.flag(true);
        out.number(id.0 - std::mem::replace(&mut last, id.0));
    }
    out.flag(false);
}

pub(crate) fn get_keep_list(
    input: &mut BitReader<'_>,
    baseline: Option<&Decoded>,
    ids: &mut Vec<NetId>,
) {
    if let Some(base) = baseline {
        ids.extend(ones(subset::get(Portable, input, base.mask)).map(|slot| base.id(slot)));
    }
    let mut last = 0u64;
    while input.flag() && !input.failed() {
        last = last.wrapping_add(input.number());
        ids.push(NetId(last));
    }
}

/// Which entity a record is about.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Subject {
    Id(NetId),
    /// A chunk follows that holds the entity alone, as it was at this time.
    State(Timestamp),
}

/// The start of a record.
#[derive(Debug, Clone, Copy)]
pub(crate) struct RecordHeader {
    /// The frame at which the entity left view, and the number of the last message that must be
    /// handled before its removal.
    pub gone: Option<(FrameNumber, u64)>,
    pub subject: Subject,
}

impl RecordHeader {
    /// `now` is the snapshot's time.
    pub fn write(&self, out: &mut BitWriter, now: Timestamp) {
        out.flag(self.gone.is_some());
        if let Some((frame, last_call)) = self.gone {
            out.number(now.frame - frame);
            out.number(last_call);
        }
        out.flag(matches!(self.subject, Subject::State(_)));
        match self.subject {
            Subject::Id(id) => out.number(id.0),
            Subject::State(time) => {
                out.number(now.frame - time.frame);
                put_signed(out, time.tick_offset().wrapping_sub(now.tick_offset()));
            }
        }
    }

    pub fn read(input: &mut BitReader<'_>, now: Timestamp) -> Self {
        let frame =
            |input: &mut BitReader<'_>| FrameNumber(now.frame.0.saturating_sub(input.number()));
        let gone = input.flag().then(|| (frame(input), input.number()));
        let subject = if input.flag() {
            let frame = frame(input);
            let offset = now.tick_offset().wrapping_add(get_signed(input));
            let tick = Tick(frame.0.wrapping_add(offset));
            Subject::State(Timestamp { frame, tick })
        } else {
            Subject::Id(NetId(input.number()))
        };
        Self { gone, subject }
    }
}
