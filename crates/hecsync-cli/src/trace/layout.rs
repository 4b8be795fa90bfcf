//! Finding the header and the separator, and walking the records below them.

use super::{
    ColumnNames, Error, Problem,
    columns::{self, Column, Role, Unit},
    fields::{Separator, Splitter},
    number::looks_numeric,
    text::{self, Cursor},
};

/// The search for a header gives up after this many rows of numbers.
const MAX_ROWS_BEFORE_HEADER: usize = 100;
/// Without a header, the search for the first row gives up after this many lines.
const MAX_LINES_BEFORE_ROWS: usize = 1000;
/// After this much text that is no header, only lines that may name a column are looked at.
const MAX_PROSE_BYTES: usize = 32 << 10;
/// Of the comments that could be the header, this many of the last are considered.
const MAX_CANDIDATES: usize = 32;

#[derive(Clone)]
pub(super) struct Layout<'a> {
    header: &'a str,
    header_line: usize,
    width: usize,
    separator: Separator,
    columns: Vec<Column>,
}

impl<'a> Layout<'a> {
    /// Returns the layout and the start of the data.
    pub fn detect(
        splitter: &mut Splitter<'a>,
        mut at: Cursor<'a>,
        names: &ColumnNames,
    ) -> Result<(Self, Cursor<'a>), Error> {
        if let Some(columns) = names.numbered() {
            return Self::without_header(splitter, at, columns);
        }
        let whole_text = at.rest();
        let mut candidates = Vec::new();
        let mut has_plain_header = false;
        let mut best_failure = None;
        let mut early_rows = Vec::new();
        let mut unit_row = None;
        while let Some(line) = at.line() {
            let comment = text::comment(line);
            let is_prose = || {
                candidates.is_empty()
                    && whole_text.len() - at.rest().len() + line.len() > MAX_PROSE_BYTES
                    && !names.may_be_in(line)
            };
            if text::is_blank(line) || (has_plain_header && comment.is_some()) || is_prose() {
                // Such a line is no header, and no row either.
            } else if has_plain_header {
                if unit_row.is_some()
                    || !candidates
                        .iter()
                        .any(|c: &Self| c.has_units(splitter, line))
                {
                    break;
                }
                unit_row = Some(line);
            } else if comment.is_none() && is_numeric_row(splitter, line) {
                if !candidates.is_empty() || early_rows.len() == MAX_ROWS_BEFORE_HEADER {
                    break;
                }
                early_rows.push((at.number(), line));
            } else {
                match Self::from_header(splitter, line, at.number(), names) {
                    Ok(layouts) => {
                        // A plain header overrules any comment, once no row has been seen.
                        has_plain_header = comment.is_none();
                        if has_plain_header {
                            candidates.clear();
                        }
                        candidates.splice(0..0, layouts);
                        candidates.truncate(MAX_CANDIDATES);
                    }
                    Err((score, problem)) => {
                        // A row of units is no header, and must not hide the one above it.
                        let score = score + usize::from(score > 2 && names.may_be_in(line));
                        // The line just above the data is the likeliest header among equals.
                        let best = best_failure.as_ref().map_or(2, |&(best, _)| best);
                        if score >= best {
                            best_failure = Some((score, Error::from(problem).on_line(at.number())));
                        }
                    }
                }
            }
            at.advance();
        }

        let Some(mut layout) = Self::best_for(splitter, &candidates, at.rest()) else {
            return Err(match best_failure {
                _ if whole_text.contains('\0') => Problem::NulCharacters.into(),
                Some((_, error)) => error,
                None if early_rows.is_empty() => Problem::NoRows.into(),
                None => Problem::NoHeader.into(),
            });
        };
        if let Some(&(line, _)) = early_rows
            .iter()
            .find(|(_, row)| layout.fit(splitter, row) == Fit::Exact)
        {
            return Err(Error::from(Problem::RowBeforeHeader(layout.header_line)).on_line(line));
        }
        if let Some(line) = unit_row {
            let fields = splitter.split(layout.separator, line);
            for column in &mut layout.columns {
                let unit = fields.get(column.index).and_then(|name| Unit::named(name));
                column.unit = unit.unwrap_or(column.unit);
            }
        }
        Ok((layout, at))
    }

    /// The data starts at the first line with a number where one belongs.
    fn without_header(
        splitter: &mut Splitter<'a>,
        mut at: Cursor<'a>,
        columns: Vec<Column>,
    ) -> Result<(Self, Cursor<'a>), Error> {
        let needed = columns
            .iter()
            .map(|column| column.index + 1)
            .max()
            .unwrap_or(0);
        let mut layout = Self {
            header: "",
            header_line: 0,
            width: needed,
            separator: Separator::Comma,
            columns,
        };
        for _ in 0..MAX_LINES_BEFORE_ROWS {
            let Some(line) = at.line() else { break };
            let numbers = |separator| {
                let fields = splitter.split(separator, line);
                let is_number =
                    |column: &&Column| fields.get(column.index).is_some_and(|f| looks_numeric(f));
                (
                    layout.numeric_columns().filter(is_number).count(),
                    separator,
                )
            };
            // The last of equals is taken, so the order of preference is reversed.
            let best = Separator::ALL
                .into_iter()
                .rev()
                .map(numbers)
                .max_by_key(|&(count, _)| count);
            if let Some((2.., separator)) = best.filter(|_| text::comment(line).is_none()) {
                layout.separator = separator;
                // Empty fields at the end of a row do not count, so the first may be narrow.
                let (mut next, rows) = (
                    at,
                    if separator == Separator::Spaces {
                        1
                    } else {
                        MAX_ROWS_BEFORE_HEADER
                    },
                );
                for _ in 0..rows {
                    let fields = splitter.split(separator, next.line().unwrap_or(""));
                    layout.width = layout.width.max(fields.len());
                    next.advance();
                }
                return Ok((layout, at));
            }
            at.advance();
        }
        Err(Problem::NoSuchColumn(needed).into())
    }

    /// All but the id, which may be text.
    fn numeric_columns(&self) -> impl Iterator<Item = &Column> {
        self.columns.iter().filter(|column| column.role != Role::Id)
    }

    /// Each way to read `line` as the header, or the likeliest reason that there is none.
    fn from_header(
        splitter: &mut Splitter<'a>,
        line: &'a str,
        number: usize,
        names: &ColumnNames,
    ) -> Result<Vec<Self>, (usize, Problem)> {
        let comment = text::comment(line);
        let texts = match comment {
            // `# columns: tick id x y`, and a first column that is called `#`.
            Some(text) => {
                let list = text.split_once([':', '=']).map(|(_, list)| list);
                vec![Some(text), list, Some(line)]
            }
            None => vec![Some(line)],
        };
        let mut layouts = Vec::new();
        let mut failure = (0, Problem::NoHeader);
        for text in texts.into_iter().flatten() {
            for separator in Separator::ALL {
                let header = header_names(splitter, separator, text);
                match columns::resolve(&header, names) {
                    Ok(columns) => layouts.push(Self {
                        header: line,
                        header_line: number,
                        width: header.len(),
                        separator,
                        columns,
                    }),
                    Err(problem) => {
                        let score = match problem {
                            // Prose splits at spaces too, so any other separator counts for more.
                            Problem::MissingColumn { .. } if separator == Separator::Spaces => {
                                header.len().min(2)
                            }
                            Problem::MissingColumn { .. } if header.len() < 4 => {
                                header.len().min(2)
                            }
                            Problem::MissingColumn { .. } => 3,
                            _ if header.len() < 4 => 0,
                            _ => 4,
                        };
                        if score > failure.0 {
                            failure = (score, problem);
                        }
                    }
                }
            }
        }
        if layouts.is_empty() {
            Err(failure)
        } else {
            Ok(layouts)
        }
    }

    /// The candidate that best explains the first record, whose separator may not be the header's.
    fn best_for(splitter: &mut Splitter<'a>, candidates: &[Self], record: &'a str) -> Option<Self> {
        let with_other_separators = candidates.iter().flat_map(|candidate| {
            Separator::ALL.map(|separator| Self {
                separator,
                ..candidate.clone()
            })
        });
        let all = candidates.iter().cloned().chain(with_other_separators);
        all.min_by_key(|layout| layout.fit(splitter, record))
    }

    fn fit(&self, splitter: &mut Splitter<'a>, record: &'a str) -> Fit {
        let fields = splitter.split(self.separator, record);
        let is_numeric =
            |column: &Column| fields.get(column.index).is_some_and(|f| looks_numeric(f));
        match (
            self.numeric_columns().all(is_numeric),
            fields.len() == self.width,
        ) {
            (true, true) => Fit::Exact,
            (true, false) => Fit::Numbers,
            (false, true) => Fit::Width,
            (false, false) => Fit::None,
        }
    }

    fn has_units(&self, splitter: &mut Splitter<'a>, line: &'a str) -> bool {
        let fields = splitter.split(self.separator, line);
        let mut coordinates = self.columns.iter().filter(|c| c.role.is_coordinate());
        coordinates.all(|c| {
            fields
                .get(c.index)
                .is_some_and(|f| Unit::named(f).is_some())
        })
    }

    pub fn columns(&self) -> &[Column] {
        &self.columns
    }

    pub fn id_column(&self) -> &Column {
        &self.columns[1]
    }

    pub fn is_comma_separated(&self) -> bool {
        self.separator == Separator::Comma
    }

    /// Calls `visit` with the line number and fields of every record from `at` on.
    pub fn for_each_record(
        &self,
        splitter: &mut Splitter<'a>,
        mut at: Cursor<'a>,
        mut visit: impl FnMut(usize, &[String]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let header = self.header.trim_matches(text::is_padding);
        while let Some(line) = at.line() {
            // Files joined end to end repeat their header.
            let is_header = line.trim_matches(text::is_padding) == header;
            if is_header || text::is_blank(line) || self.is_comment(splitter, line) {
                at.advance();
                continue;
            }
            let number = at.number();
            let fields = self
                .read_record(splitter, &mut at)
                .map_err(|problem| Error::from(problem).on_line(number))?;
            visit(number, &fields)?;
        }
        Ok(())
    }

    /// Where the first column is a label, a row may well begin with `#`.
    fn is_comment(&self, splitter: &mut Splitter<'a>, line: &'a str) -> bool {
        text::comment(line).is_some()
            && !line.starts_with("#N/A")
            && (self.columns.iter().any(|column| column.index == 0)
                || self.fit(splitter, line) != Fit::Exact)
    }

    fn read_record(
        &self,
        splitter: &mut Splitter<'a>,
        at: &mut Cursor<'a>,
    ) -> Result<Vec<String>, Problem> {
        let text = at.rest();
        let mut fields = splitter.read(self.separator, at)?;
        let needed = self.columns.iter().map(|c| c.index + 1).max().unwrap_or(0);
        if let Some(remark) = fields
            .iter()
            .skip(self.width)
            .position(|f| f.starts_with('#'))
        {
            fields.truncate(self.width + remark);
        }
        if let Some(last) = fields.last_mut()
            && let Some((value, _remark)) = last.split_once(" #")
        {
            last.truncate(value.trim_end().len());
        }
        let is_aligned = match self.separator {
            // Free text after the numbers is harmless. Any other difference may shift a column.
            Separator::Spaces if fields.len() > self.width => {
                self.width > needed && self.columns.len() == needed
            }
            Separator::Spaces => fields.len() == self.width || fields.len() < needed,
            // Tabs that line columns up by eye are repeated, or mixed with spaces.
            Separator::Tab if fields.len() > self.width || fields.len() < needed => {
                let words =
                    splitter.split(Separator::Spaces, &text[..text.len() - at.rest().len()]);
                if words.len() == self.width {
                    fields = words;
                }
                fields.len() <= self.width
            }
            _ => fields.len() <= self.width,
        };
        if !is_aligned {
            return Err(Problem::FieldCount {
                found: fields.len(),
                expected: self.width,
            });
        }
        Ok(fields)
    }
}

/// How well a layout explains a record, best first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Fit {
    Exact,
    Numbers,
    Width,
    None,
}

fn header_names<'a>(
    splitter: &mut Splitter<'a>,
    separator: Separator,
    text: &'a str,
) -> Vec<String> {
    let mut names = Vec::<String>::new();
    for field in splitter.split(separator, text) {
        let is_unit = |name: &String| field.starts_with(['(', '[', '/']) || name.ends_with('/');
        match names.last_mut() {
            Some(name) if separator == Separator::Spaces && is_unit(name) => name.push_str(&field),
            _ => names.push(field),
        }
    }
    names
}

fn is_numeric_row<'a>(splitter: &mut Splitter<'a>, line: &'a str) -> bool {
    Separator::ALL.into_iter().any(|separator| {
        let fields = splitter.split(separator, line);
        let numbers = fields.iter().filter(|field| looks_numeric(field)).count();
        let names_an_axis = fields.iter().any(|field| field.eq_ignore_ascii_case("x"));
        numbers >= 2 && !(names_an_axis && numbers < 4)
    })
}
