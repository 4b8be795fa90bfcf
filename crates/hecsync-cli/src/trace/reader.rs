//! From a table's records to rows.

use std::collections::HashMap;

use super::{
    Error, MAX_TICK, Problem, Row, Trace,
    columns::{Column, Role},
    error::excerpt,
    fields::Splitter,
    layout::Layout,
    number::Conventions,
    text::Cursor,
};
use crate::spreadsheet;

/// What a spreadsheet or a program writes where it has no value, or before a row of sums.
const NO_ID: [&str; 9] = [
    "#n/a",
    "#ref!",
    "#value!",
    "#name?",
    "#div/0!",
    "nan",
    "n/a",
    "total",
    "grand total",
];

struct Reader {
    conventions: Conventions,
    /// If the ids are text: the number of each.
    names: Option<HashMap<String, i64>>,
    /// If the ticks are given as times: that of each row.
    seconds: Vec<f64>,
}

pub(super) fn read<'a>(
    layout: &Layout<'a>,
    splitter: &mut Splitter<'a>,
    body: Cursor<'a>,
) -> Result<Trace, Error> {
    let id = layout.id_column();
    let (mut rows, reader) = match read_rows(layout, splitter, body, false) {
        Err(error)
            if error.column() == Some(id.index + 1)
                && matches!(
                    error.problem(),
                    Problem::NotANumber(_) | Problem::NotWhole(_)
                ) =>
        {
            let (rows, reader) = read_rows(layout, splitter, body, true)?;
            match reader.has_stray_name(&rows) {
                true => Err(error),
                false => Ok((rows, reader)),
            }
        }
        result => result,
    }?;
    let mut times = reader.seconds.clone();
    times.sort_unstable_by(f64::total_cmp);
    times.dedup();
    for ((row, _), time) in rows.iter_mut().zip(&reader.seconds) {
        row.tick = times.partition_point(|other| other < time) as u64;
    }
    let mut names = Vec::from_iter(reader.names.into_iter().flatten());
    names.sort_unstable_by_key(|&(_, number)| number);
    let names = Vec::from_iter(names.into_iter().map(|(name, _)| name));

    rows.sort_unstable_by_key(|&(row, line)| (row.tick, row.id, line));
    let repeat = rows
        .array_windows()
        .filter(|[(a, _), (b, _)]| (a.tick, a.id) == (b.tick, b.id))
        .min_by_key(|[_, (_, line)]| *line);
    if let Some(&[(row, first_line), (_, line)]) = repeat {
        let problem = Problem::Repeated {
            tick: row.tick,
            id: (names.get(row.id as usize))
                .map_or_else(|| row.id.to_string(), |name| excerpt(name)),
            first_line,
        };
        return Err(id.error(line, problem));
    }
    if rows.is_empty() {
        return Err(Problem::NoRows.into());
    }
    let rows = rows.into_iter().map(|(row, _)| row).collect();
    Ok(Trace { rows, names })
}

/// Each row with its line, in the file's order.
fn read_rows<'a>(
    layout: &Layout<'a>,
    splitter: &mut Splitter<'a>,
    body: Cursor<'a>,
    has_text_ids: bool,
) -> Result<(Vec<(Row, usize)>, Reader), Error> {
    let mut reader = Reader {
        conventions: Conventions::new(layout.is_comma_separated()),
        names: has_text_ids.then(HashMap::new),
        seconds: Vec::new(),
    };
    // `1,234` can only be read once the rest of the file has shown what a comma means.
    layout.for_each_record(splitter, body, |_, fields| {
        for column in
            (layout.columns().iter()).filter(|column| column.role != Role::Id || !has_text_ids)
        {
            reader
                .conventions
                .observe(fields.get(column.index).map_or("", |field| field));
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
            (reader.read_field(&mut row, column, field))
                .map_err(|problem| column.error(line, problem))?;
        }
        rows.push((row, line));
        Ok(())
    })?;
    Ok((rows, reader))
}

impl Reader {
    /// Whether one row alone has text for its id, among several with numbers. That is a mistake.
    fn has_stray_name(&self, rows: &[(Row, usize)]) -> bool {
        let mut texts = (self.names.iter().flatten())
            .filter(|(name, _)| self.conventions.integer(name).is_err());
        let (Some((_, &id)), None) = (texts.next(), texts.next()) else {
            return false;
        };
        rows.len() > 2 && rows.iter().filter(|(row, _)| row.id == id).count() == 1
    }

    fn read_field(&mut self, row: &mut Row, column: &Column, field: &str) -> Result<(), Problem> {
        match column.role {
            Role::Tick if column.is_time => self.seconds.push(self.conventions.real(field)?),
            Role::Tick => row.tick = self.tick(field)?,
            Role::Id => row.id = self.id(field)?,
            Role::X | Role::Y | Role::Z => {
                let metres = column.unit.to_metres(self.conventions.real(field)?);
                if !metres.is_finite() {
                    return Err(Problem::NotFinite(excerpt(field)));
                }
                row.position[column.role as usize - Role::X as usize] = metres;
            }
        }
        Ok(())
    }

    fn tick(&self, field: &str) -> Result<u64, Problem> {
        let tick = self
            .conventions
            .integer(field)
            .map_err(|problem| match problem {
                Problem::NotWhole(text)
                    if self
                        .conventions
                        .real(field)
                        .is_ok_and(|time| time.fract() != 0.0) =>
                {
                    Problem::FractionalTick(text)
                }
                other => other,
            })?;
        (u64::try_from(tick).ok().filter(|&tick| tick <= MAX_TICK))
            .ok_or(Problem::TickOutOfRange(tick))
    }

    fn id(&mut self, field: &str) -> Result<i64, Problem> {
        let Some(names) = &mut self.names else {
            return self.conventions.integer(field);
        };
        if field.is_empty() {
            return Err(Problem::MissingValue);
        } else if NO_ID.iter().any(|mark| field.eq_ignore_ascii_case(mark)) {
            return Err(Problem::NotANumber(excerpt(field)));
        }
        let name = spreadsheet::from_text(field).replace('\u{a0}', " ");
        let next = names.len() as i64;
        Ok(*names.entry(name).or_insert(next))
    }
}
