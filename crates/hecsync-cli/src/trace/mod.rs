//! Motion traces: a forgiving reader and a writer of the clean form.

mod columns;
mod error;
mod fields;
mod layout;
mod number;
mod reader;
mod row;
mod text;
mod write;

use std::{collections::HashSet, fs::File, io::Read, path::Path};

pub use columns::ColumnNames;
pub use error::{Error, Problem};
pub use row::{MAX_TICK, Row};
pub use write::Writer;

use fields::Splitter;
use layout::Layout;
use text::Cursor;

/// How to read a trace.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// Header names that replace the usual ones.
    pub columns: ColumnNames,
    /// Larger input is refused. Memory use is linear in the input's size.
    pub max_bytes: usize,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            columns: ColumnNames::default(),
            max_bytes: 1 << 30,
        }
    }
}

/// A whole trace: at least one row, sorted by tick and then id, with no pair repeated.
#[derive(Clone, Debug, PartialEq)]
pub struct Trace {
    rows: Vec<Row>,
    /// If the ids were text: each by its number.
    names: Vec<String>,
}

impl Trace {
    /// The rows, sorted by tick and then id.
    pub fn rows(&self) -> &[Row] {
        &self.rows
    }

    /// The text that an id stands for, if the file's ids were text.
    pub fn name(&self, id: i64) -> Option<&str> {
        self.names
            .get(usize::try_from(id).ok()?)
            .map(String::as_str)
    }

    /// The greatest number that divides every gap between ticks, if there are three or more. Else 1.
    pub fn stride(&self) -> u64 {
        let gaps = self
            .rows
            .array_windows()
            .map(|[row, next]| next.tick - row.tick);
        let (count, stride) = (gaps.filter(|&gap| gap > 0)).fold((0, 0), |(count, stride), gap| {
            (count + 1u64, common_divisor(stride, gap))
        });
        if count < 2 { 1 } else { stride }
    }

    /// Whether any id has more than one row.
    pub fn has_lasting_id(&self) -> bool {
        let mut seen = HashSet::new();
        !self.rows.iter().all(|row| seen.insert(row.id))
    }
}

fn common_divisor(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { common_divisor(b, a % b) }
}

/// Reads the trace in a file. Errors name the file.
pub fn read(path: &Path, options: &Options) -> Result<Trace, Error> {
    let mut bytes = Vec::new();
    let limit = (options.max_bytes as u64).saturating_add(1);
    File::open(path)
        .and_then(|file| file.take(limit).read_to_end(&mut bytes))
        .map_err(|error| Error::from(Problem::Io(error)))
        .and_then(|_| parse(&bytes, options))
        .map_err(|error| error.in_file(path))
}

/// Reads a trace from the contents of a file. No input makes it panic.
pub fn parse(bytes: &[u8], options: &Options) -> Result<Trace, Error> {
    if bytes.len() > options.max_bytes {
        return Err(Problem::TooLarge(options.max_bytes).into());
    }
    let text = text::decode(bytes)?;
    let splitter = &mut Splitter::new();
    let (layout, body) = Layout::detect(splitter, Cursor::new(&text), &options.columns)?;
    reader::read(&layout, splitter, body)
}
