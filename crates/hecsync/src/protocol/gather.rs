//! Reads scattered rows of a `hecs` column into the slots of a block.

use hecs::{ArchetypeColumn, Component, World};

use crate::bits::ones;
use crate::prefetch::prefetch_start;
use crate::simd::{InstructionSet, dispatch};

/// Words that fit the scratch space on the stack.
pub(super) const STACK_WORDS: usize = 256;
/// Values of up to this many words are turned into them by one vector loop over a block.
const VECTOR_WORDS: usize = 8;
/// The archetypes whose columns a reader holds at once.
const BORROWS: usize = 64;

/// Declares `len` words of scratch space, which the compiler can keep in registers.
macro_rules! with_scratch {
    ($name:ident, $len:expr) => {
        let mut stack = [Default::default(); $crate::protocol::gather::STACK_WORDS];
        let mut heap = Vec::new();
        let $name = if $len <= stack.len() {
            &mut stack[..$len]
        } else {
            heap.resize($len, Default::default());
            &mut heap[..]
        };
    };
}
pub(super) use with_scratch;

/// Turns a value into a fixed number of words.
pub(crate) trait Extract<T>: Sync {
    type Word: Copy + Default;
    const LEN: usize;

    fn extract(&self, value: &T, words: &mut [Self::Word]);
}

/// Some slots of a block, and where in the world their entities are.
#[derive(Debug, Clone, Copy)]
pub(crate) struct SlotRows<'a> {
    pub slots: u64,
    /// Whether the block has 64 slots, and the others are to get the value of one of these.
    pub is_whole: bool,
    /// The archetype of all of them, if that is known to be one.
    pub sole_table: Option<u32>,
    pub tables: &'a [u32],
    pub rows: &'a [u32],
}

impl SlotRows<'_> {
    /// If the other slots are to get a value, gives them that of the first.
    pub fn fill_others<Word: Copy>(&self, out: &mut [Word]) {
        for run in out.chunks_mut(self.rows.len()).filter(|_| self.is_whole) {
            let first = run[self.slots.trailing_zeros() as usize];
            ones(!self.slots).for_each(|slot| run[slot] = first);
        }
    }
}

/// One component type's columns, borrowed from the world.
pub(crate) trait RowReader<Word> {
    /// Asks for the values, which will be read soon.
    fn prefetch(&mut self, at: &SlotRows<'_>);

    /// Writes the values to their slots in `out`, which has a run as long as `at.rows` for each word.
    fn read(&mut self, at: &SlotRows<'_>, out: &mut [Word], instructions: InstructionSet);
}

/// What is done with a reader while it holds its columns.
pub(crate) type Reading<'a, Word> = dyn FnMut(&mut dyn RowReader<Word>) + 'a;

/// The columns of `T` that were last asked for. A borrow costs more than reading a value.
pub(crate) struct Borrows<'w, T: Component> {
    world: &'w World,
    tables: [u32; BORROWS],
    columns: [Option<ArchetypeColumn<'w, T>>; BORROWS],
}

impl<'w, T: Component> Borrows<'w, T> {
    pub fn new(world: &'w World) -> Self {
        Self {
            world,
            tables: [u32::MAX; BORROWS],
            columns: [const { None }; BORROWS],
        }
    }

    #[inline(always)]
    pub fn column(&mut self, table: u32) -> &[T] {
        let index = table as usize % BORROWS;
        if self.tables[index] != table {
            self.borrow(table);
        }
        self.columns[index].as_deref().unwrap_or_default()
    }

    #[inline(never)]
    fn borrow(&mut self, table: u32) {
        let archetype = self.world.archetypes().nth(table as usize);
        self.columns[table as usize % BORROWS] = archetype.and_then(|a| a.get::<&T>());
        self.tables[table as usize % BORROWS] = table;
    }

    /// The value of each slot, or that of the first in the others. Nothing if their archetypes
    /// cannot all be borrowed at once.
    #[inline(always)]
    fn values(&mut self, at: &SlotRows<'_>) -> Option<[&T; 64]> {
        let (rows, tables) = (at.rows.first_chunk::<64>()?, at.tables.first_chunk::<64>()?);
        let rows = or_first(rows, at.slots);
        if let Some(table) = at.sole_table {
            let column = self.column(table);
            let last = u32::try_from(column.len().checked_sub(1)?).ok()?;
            let mut values = [&column[0]; 64];
            for slot in 0..64 {
                values[slot] = &column[..=last as usize][rows[slot].min(last) as usize];
            }
            return Some(values);
        }
        let tables = or_first(tables, at.slots);
        if tables
            .iter()
            .any(|&table| self.tables[table as usize % BORROWS] != table)
        {
            tables.iter().for_each(|&table| _ = self.column(table));
            if tables
                .iter()
                .any(|&table| self.tables[table as usize % BORROWS] != table)
            {
                return None;
            }
        }
        let value = |slot: usize| {
            self.columns[tables[slot] as usize % BORROWS]
                .as_ref()?
                .get(rows[slot] as usize)
        };
        let mut values = [value(0)?; 64];
        for (slot, found) in values.iter_mut().enumerate() {
            *found = value(slot)?;
        }
        Some(values)
    }

    /// Calls `visit` with each slot and its value.
    #[inline(always)]
    pub fn for_each(&mut self, at: &SlotRows<'_>, mut visit: impl FnMut(usize, &T)) {
        if let Some(table) = at.sole_table {
            let column = self.column(table);
            for slot in ones(at.slots) {
                visit(slot, &column[at.rows[slot] as usize]);
            }
        } else {
            for slot in ones(at.slots) {
                visit(slot, &self.column(at.tables[slot])[at.rows[slot] as usize]);
            }
        }
    }
}

/// The values of `slots`, and that of the first of them in the others.
#[inline(always)]
fn or_first(values: &[u32; 64], slots: u64) -> [u32; 64] {
    let (mut picked, first) = ([0; 64], values[slots.trailing_zeros() as usize & 63]);
    for (half, slots) in [slots as u32, (slots >> 32) as u32].into_iter().enumerate() {
        for bit in 0..32 {
            let (slot, is_in) = (32 * half + bit, slots & 1 << bit != 0);
            picked[slot] = std::hint::select_unpredictable(is_in, values[slot], first);
        }
    }
    picked
}

struct Gather<'w, 'x, T: Component, X> {
    borrows: Borrows<'w, T>,
    extract: &'x X,
}

impl<T: Component, X: Extract<T>> RowReader<X::Word> for Gather<'_, '_, T, X> {
    fn prefetch(&mut self, at: &SlotRows<'_>) {
        self.borrows.for_each(at, |_, value| prefetch_start(value));
    }

    fn read(&mut self, at: &SlotRows<'_>, out: &mut [X::Word], instructions: InstructionSet) {
        let (extract, width) = (self.extract, at.rows.len());
        let out = &mut out[..X::LEN * width];
        if const { X::LEN <= VECTOR_WORDS } && at.is_whole {
            let borrows = &mut self.borrows;
            // This is compiled for each component, so debug builds are spared the second copy.
            let read = match cfg!(debug_assertions) {
                true => read_whole(borrows, at, extract, out),
                false => dispatch!(instructions, |_simd| read_whole(borrows, at, extract, out)),
            };
            if read.is_some() {
                return;
            }
        }
        with_scratch!(words, X::LEN);
        self.borrows.for_each(
            at,
            #[inline(always)]
            |slot, value| {
                extract.extract(value, words);
                for word in 0..X::LEN {
                    out[word * width + slot] = words[word];
                }
            },
        );
        at.fill_others(out);
    }
}

#[inline(always)]
fn read_whole<T: Component, X: Extract<T>>(
    borrows: &mut Borrows<'_, T>,
    at: &SlotRows<'_>,
    extract: &X,
    out: &mut [X::Word],
) -> Option<()> {
    let values = borrows.values(at)?;
    // The compiler knows that no value is in here, as it must to make vector code.
    let mut runs = [[X::Word::default(); 64]; VECTOR_WORDS];
    for (slot, value) in values.iter().enumerate() {
        let mut words = [X::Word::default(); VECTOR_WORDS];
        extract.extract(value, &mut words[..X::LEN]);
        for word in 0..X::LEN {
            runs[word][slot] = words[word];
        }
    }
    out[..64 * X::LEN].copy_from_slice(runs[..X::LEN].as_flattened());
    Some(())
}

/// Lends `reading` a reader of what `extract` gives of each `T`.
pub(crate) fn gather<T: Component, X: Extract<T>>(
    world: &World,
    extract: &X,
    reading: &mut Reading<'_, X::Word>,
) {
    let borrows = Borrows::<T>::new(world);
    reading(&mut Gather { borrows, extract });
}
