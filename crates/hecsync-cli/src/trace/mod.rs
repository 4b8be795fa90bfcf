//! Motion traces: a forgiving reader and a writer of the clean form.

mod columns;
mod error;
mod fields;
mod layout;
mod number;
mod row;
mod text;
mod write;

use std::{fs::File, io::Read, path::Path};

pub use columns::ColumnNames;
pub use error::{Error, Problem};
pub use row::{MAX_TICK, Row};
pub use write::Writer;

use columns::{Column, Role};
use fields::Splitter;
use layout::Layout;
use number::Conventions;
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
}

impl Trace {
    /// The rows, sorted by tick and then id.
    pub fn rows(&self) -> &[Row] {
        &self.rows
    }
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

    // `1,234` can only be read once the rest of the file has shown what a comma means.
    let mut conventions = Conventions::new(layout.is_comma_separated());
    layout.for_each_record(splitter, body, |_, fields| {
        for column in layout.columns() {
            conventions.observe(fields.get(column.index).map_or("", |field| field));
        }
        Ok(())
    })?;

    let mut rows = Vec::new();
    layout.for_each_record(splitter, body, |line, fields| {
        let mut row = Row {
            tick: 0,
            id: 0,
            position: [0.0; 3],
        };
        for column in layout.columns() {
            let field = fields.get(column.index).map_or("", |field| field);
            read_field(&mut row, column, field, &conventions)
                .map_err(|problem| column.error(line, problem))?;
        }
        rows.push((row, line));
        Ok(())
    })?;

    rows.sort_unstable_by_key(|&(row, line)| (row.tick, row.id, line));
    let repeat = rows
        .array_windows()
        .filter(|[(a, _), (b, _)]| (a.tick, a.id) == (b.tick, b.id))
        .min_by_key(|[_, (_, line)]| *line);
    if let Some(&[(Row { tick, id, .. }, first_line), (_, line)]) = repeat {
        let problem = Problem::Repeated {
            tick,
            id,
            first_line,
        };
        return Err(layout.id_column().error(line, problem));
    }
    if rows.is_empty() {
        return Err(Problem::NoRows.into());
    }
    let rows = rows.into_iter().map(|(row, _)| row).collect();
    Ok(Trace { rows })
}

fn read_field(
    row: &mut Row,
    column: &Column,
    field: &str,
    conventions: &Conventions,
) -> Result<(), Problem> {
    let axis = match column.role {
        Role::Tick => {
            let tick = conventions.integer(field)?;
            row.tick = u64::try_from(tick)
                .ok()
                .filter(|&tick| tick <= MAX_TICK)
                .ok_or(Problem::TickOutOfRange(tick))?;
            return Ok(());
        }
        Role::Id => {
            row.id = conventions.integer(field)?;
            return Ok(());
        }
        Role::X => 0,
        Role::Y => 1,
        Role::Z => 2,
    };
    row.position[axis] = column.unit.to_metres(conventions.real(field)?);
    if row.position[axis].is_finite() {
        Ok(())
    } else {
        Err(Problem::NotFinite(error::excerpt(field)))
    }
}
