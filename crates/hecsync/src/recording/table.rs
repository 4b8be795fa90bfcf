//! The recorded world as rows by id, and how one tick follows from the last.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::coder::{Coder, Reader, Writer};
use super::error::Fault;
use super::format::Format;
use super::model::{ListContexts, Memory, Model, OVERRUN};
use super::row::{Row, Values};
use crate::schema::NetId;
use crate::snapshot::WireComponent;

const ABSENT: Fault = Fault::Malformed("an absent entity is removed or changed");
/// How far the list of touched rows may outgrow the table before all count as touched.
const SPARE_TOUCHED: usize = 1024;

/// A fresh table codes a key frame.
#[derive(Debug, Default)]
pub(super) struct Table {
    pub rows: FxHashMap<NetId, Row>,
    /// The rows that have a flag in the next record, by rising id. In format 1 that is all, and in
    /// format 2 those that changed in either of the last two.
    flagged: Vec<NetId>,
    /// In format 2, the id of the last arrival.
    last_arrival: u64,
    model: Box<Model>,
    memory: Memory,
    /// The ids that reading has added, changed or removed. Nothing stands for any.
    pub touched: Option<Vec<NetId>>,
}

/// What a tick does to a table. Each list is sorted by id.
#[derive(Default)]
pub(super) struct Step<'a> {
    removals: Vec<NetId>,
    changes: Vec<(NetId, Values<'a>)>,
    arrivals: Vec<(NetId, Values<'a>)>,
}

impl Step<'_> {
    pub fn is_empty(&self) -> bool {
        self.removals.is_empty() && self.changes.is_empty() && self.arrivals.is_empty()
    }
}

fn put_ids(
    out: &mut Writer<'_>,
    contexts: &mut ListContexts,
    ids: impl ExactSizeIterator<Item = NetId>,
) {
    out.number(&mut contexts.count, ids.len() as u64);
    let mut next = 0;
    for NetId(id) in ids {
        out.number(&mut contexts.gap, id - next);
        next = id.wrapping_add(1);
    }
}

/// Reads at most `most` rising numbers.
fn get_rising(
    input: &mut Reader<'_>,
    contexts: &mut ListContexts,
    most: usize,
) -> Result<Vec<u64>, Fault> {
    let count = input.number(&mut contexts.count, 0);
    if count > most as u64 {
        return Err(ABSENT);
    }
    let mut next = Some(0u64);
    let mut read = || {
        let number = next?.checked_add(input.number(&mut contexts.gap, 0))?;
        next = number.checked_add(1);
        Some(number)
    };
    (0..count).map(|_| read().ok_or(ABSENT)).collect()
}

impl Table {
    pub fn layout_count(&self) -> usize {
        self.model.layout_count()
    }

    /// Compares entities that may have changed with their rows. They come by rising id, each with
    /// its values unless it is gone. Equal layouts must be the same `Arc`.
    pub fn step_to<'a>(
        &self,
        entities: impl Iterator<Item = (NetId, Option<Values<'a>>)>,
    ) -> Step<'a> {
        let mut step = Step::default();
        for (id, values) in entities {
            match (self.rows.get(&id), values) {
                (Some(row), Some(values)) if Arc::ptr_eq(&row.layout, values.layout) => {
                    step.changes
                        .extend(row.differs(&values).then_some((id, values)));
                }
                (row, values) => {
                    step.removals.extend(row.map(|_| id));
                    step.arrivals.extend(values.map(|values| (id, values)));
                }
            }
        }
        step
    }

    /// Writes a step in format 2. The work follows the step, and the last two.
    pub fn write(&mut self, step: &Step<'_>, bytes: &mut Vec<u8>) {
        let (mut writer, model) = (Writer::new(bytes), &mut *self.model);
        let out = &mut writer;
        put_ids(out, &mut model.removals, step.removals.iter().copied());
        step.removals.iter().for_each(|id| _ = self.rows.remove(id));

        let mut changes = step.changes.iter().peekable();
        let mut woken: Vec<&(NetId, Values<'_>)> = Vec::new();
        self.flagged.retain(|id| {
            let Some(row) = self.rows.get_mut(id) else {
                return false;
            };
            woken.extend(std::iter::from_fn(|| {
                changes.next_if(|change| change.0 < *id)
            }));
            let change = changes.next_if(|change| change.0 == *id);
            out.flag(
                &mut model.changed[usize::from(row.history)],
                change.is_some(),
            );
            change.inspect(|(_, values)| model.put_change(out, row, values));
            row.note(change.is_some());
            row.history != 0
        });
        woken.extend(changes);

        put_ids(out, &mut model.woken, woken.iter().map(|change| change.0));
        for (id, values) in woken {
            if let Some(row) = self.rows.get_mut(id) {
                model.put_change(out, row, values);
                row.note(true);
                self.flagged.push(*id);
            }
        }
        self.flagged.sort();

        out.number(&mut model.arrivals, step.arrivals.len() as u64);
        self.rows.reserve(step.arrivals.len());
        for (id, values) in &step.arrivals {
            let row = model.put_arrival(out, &mut self.last_arrival, *id, values);
            self.rows.insert(*id, row);
        }
        writer.finish();
    }

    /// Reads one record's changes. After a fault the table is of no use.
    pub fn read(
        &mut self,
        format: Format,
        bytes: &[u8],
        components: &[WireComponent],
        max_bytes: usize,
    ) -> Result<(), Fault> {
        let input = &mut Reader::new(bytes);
        self.memory.max = max_bytes;
        self.read_removals(format, input)?;
        self.read_flagged(format, input)?;
        match format {
            Format::One => self.last_arrival = self.flagged.last().map_or(0, |id| id.0),
            Format::Two => self.read_woken(input)?,
        }
        self.read_arrivals(format, input, components)?;
        // Two sorted runs, which this sort merges.
        self.flagged.sort();
        (self.touched).take_if(|touched| touched.len() > 2 * self.rows.len() + SPARE_TOUCHED);
        (input.remaining() == 1).then_some(()).ok_or(OVERRUN)
    }

    fn read_removals(&mut self, format: Format, input: &mut Reader<'_>) -> Result<(), Fault> {
        for number in get_rising(input, &mut self.model.removals, self.rows.len())? {
            let id = match format {
                Format::One => usize::try_from(number)
                    .ok()
                    .and_then(|place| self.flagged.get(place).copied()),
                Format::Two => Some(NetId(number)),
            };
            let (id, row) = id
                .and_then(|id| self.rows.remove_entry(&id))
                .ok_or(ABSENT)?;
            self.memory.used -= row.heap_bytes();
            touch(&mut self.touched, id);
        }
        Ok(())
    }

    fn read_flagged(&mut self, format: Format, input: &mut Reader<'_>) -> Result<(), Fault> {
        let mut kept = 0;
        for place in 0..self.flagged.len() {
            let id = self.flagged[place];
            let Some(row) = self.rows.get_mut(&id) else {
                continue;
            };
            let has_changed = input.flag(&mut self.model.changed[usize::from(row.history)], false);
            if has_changed {
                self.model.get_change(input, row, &mut self.memory)?;
                touch(&mut self.touched, id);
            }
            row.note(has_changed);
            self.flagged[kept] = id;
            kept += usize::from(row.history != 0 || format == Format::One);
        }
        self.flagged.truncate(kept);
        Ok(())
    }

    fn read_woken(&mut self, input: &mut Reader<'_>) -> Result<(), Fault> {
        for id in get_rising(input, &mut self.model.woken, self.rows.len())?
            .into_iter()
            .map(NetId)
        {
            let row = self
                .rows
                .get_mut(&id)
                .filter(|row| row.history == 0)
                .ok_or(ABSENT)?;
            self.model.get_change(input, row, &mut self.memory)?;
            row.note(true);
            self.flagged.push(id);
            touch(&mut self.touched, id);
        }
        Ok(())
    }

    fn read_arrivals(
        &mut self,
        format: Format,
        input: &mut Reader<'_>,
        components: &[WireComponent],
    ) -> Result<(), Fault> {
        for _ in 0..input.number(&mut self.model.arrivals, 0) {
            let (id, row) = (self.model).get_arrival(
                input,
                &mut self.last_arrival,
                components,
                &mut self.memory,
            )?;
            if self.rows.insert(id, row).is_some() {
                return Err(Fault::Malformed("two entities have one id"));
            }
            self.flagged.extend((format == Format::One).then_some(id));
            touch(&mut self.touched, id);
        }
        Ok(())
    }
}

fn touch(touched: &mut Option<Vec<NetId>>, id: NetId) {
    touched.iter_mut().for_each(|touched| touched.push(id));
}
