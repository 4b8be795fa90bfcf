//! Builds many new replicas of one chunk a column at a time.

use hecs::{ColumnBatch, ColumnBatchType};

use crate::bits::{ones, ones_where};
use crate::protocol::{ComponentOps, Rows};
use crate::replicated::Replicated;
use crate::simd::{InstructionSet, dispatch};
use crate::snapshot::{Decoded, PartKind};

/// A batch makes an archetype of its own first, which fewer entities do not repay.
pub(super) const MIN_ENTITIES: u32 = 8;

/// Those of `slots` that need nothing but their components: no prefab, and none to write.
pub(super) fn suitable(chunk: &Decoded, slots: u64) -> u64 {
    let mut kinds = chunk.storage().parts.iter().map(|part| part.kind);
    if slots.count_ones() < MIN_ENTITIES
        || kinds
            .clone()
            .any(|kind| matches!(kind, PartKind::Assigned(_)))
    {
        0
    } else if kinds.next() == Some(PartKind::Meta) {
        ones_where(slots, |slot| chunk.meta(slot).prefab.is_none())
    } else {
        slots
    }
}

#[derive(Debug, Default)]
pub(super) struct Spawner {
    rows: Rows,
}

impl Spawner {
    /// The entities in `slots`, which all have `tags`. Gives nothing if there are none, or if a
    /// value does not decode.
    pub fn batch(
        &mut self,
        instructions: InstructionSet,
        ops: &[ComponentOps],
        chunk: &Decoded,
        tags: u32,
        slots: u64,
    ) -> Option<ColumnBatch> {
        if slots == 0 {
            return None;
        }
        let columns = || {
            let components = chunk.storage().components(tags);
            components.filter_map(|(index, part)| Some((ops.get(index)?.column.rows()?, part)))
        };
        let mut types = ColumnBatchType::new();
        types.add::<Replicated>();
        columns().for_each(|(writer, _)| writer.declare(&mut types));
        let batch = types.into_batch(slots.count_ones());
        for (writer, part) in columns() {
            dispatch!(instructions, |simd| self
                .rows
                .extend(simd, chunk, part, slots));
            let filled = writer.fill(&batch, &self.rows);
            self.rows.clear();
            filled.ok()?;
        }
        let mut markers = batch.writer()?;
        for slot in ones(slots) {
            markers.push(Replicated::with_id(chunk.id(slot))).ok()?;
        }
        drop(markers);
        batch.build().ok()
    }
}
