//! Numbers as different locales write them.

use std::borrow::Cow;

use super::error::{Problem, excerpt};

const MARKS: [char; 2] = ['.', ','];
/// These group thousands and mean nothing else.
const GROUPERS: [char; 6] = [' ', '\u{a0}', '\u{202f}', '\u{2009}', '\'', '’'];

/// What one number reveals about its `.` and `,`, as indices into [`MARKS`].
enum Shape {
    Plain,
    Decimal(usize),
    /// This mark groups thousands, so the other is the decimal mark.
    Grouped(usize),
    /// Like `1,234`.
    Either(usize),
}

fn shape(field: &str) -> Shape {
    let Some(at) = field.rfind(MARKS) else {
        return Shape::Plain;
    };
    let mark = usize::from(field.as_bytes()[at] == b',');
    let (before, after) = (&field[..at], &field[at + 1..]);
    let digits = before.trim_start_matches(['-', '+', '−']);
    if before.contains(MARKS[mark]) {
        Shape::Grouped(mark)
    } else if before.contains(MARKS[1 - mark]) {
        Shape::Grouped(1 - mark)
    } else if is_leading_group(digits) && is_group(after) {
        Shape::Either(mark)
    } else {
        Shape::Decimal(mark)
    }
}

fn is_digits(text: &str) -> bool {
    text.bytes().all(|b| b.is_ascii_digit())
}

fn is_leading_group(text: &str) -> bool {
    (1..=3).contains(&text.len()) && is_digits(text) && !text.starts_with('0')
}

fn is_group(text: &str) -> bool {
    text.len() == 3 && is_digits(text)
}

/// Rewrites a number as Rust parses it, given its decimal mark. `None` if it is badly grouped.
fn normalise(field: &str, decimal: usize) -> Option<Cow<'_, str>> {
    let is_grouper = |c| c == MARKS[1 - decimal] || GROUPERS.contains(&c);
    if !field.contains(|c| c == ',' || c == '−' || is_grouper(c)) {
        return Some(field.into());
    }
    let (sign, unsigned) = match field.strip_prefix(['-', '−']) {
        Some(unsigned) => ("-", unsigned),
        None => ("", field.strip_prefix('+').unwrap_or(field)),
    };
    let (whole, fraction) = match unsigned.split_once(MARKS[decimal]) {
        Some((whole, fraction)) => (whole, format!(".{}", fraction.replace('−', "-"))),
        None => (unsigned, String::new()),
    };
    let mut groups = whole.split(is_grouper);
    if whole.contains(is_grouper)
        && !(groups.next().is_some_and(is_leading_group) && groups.all(is_group))
    {
        return None;
    }
    Some(format!("{sign}{}{fraction}", whole.replace(is_grouper, "")).into())
}

pub(super) fn looks_numeric(field: &str) -> bool {
    (0..2).any(|mark| normalise(field, mark).is_some_and(|text| text.parse::<f64>().is_ok()))
}

/// How a file uses `.` and `,`, learnt from its unambiguous numbers.
pub(super) struct Conventions {
    is_decimal: [bool; 2],
    is_grouping: [bool; 2],
    is_comma_separated: bool,
}

impl Conventions {
    pub fn new(is_comma_separated: bool) -> Self {
        Self {
            is_decimal: [false; 2],
            is_grouping: [false; 2],
            is_comma_separated,
        }
    }

    pub fn observe(&mut self, field: &str) {
        match shape(field) {
            Shape::Decimal(mark) if !self.is_decimal[mark] => {
                self.is_decimal[mark] = looks_numeric(field);
            }
            Shape::Grouped(mark) if looks_numeric(field) => {
                self.is_grouping[mark] = true;
                self.is_decimal[1 - mark] = true;
            }
            _ => {}
        }
    }

    fn normalise<'a>(&self, field: &'a str, is_whole: bool) -> Result<Cow<'a, str>, Problem> {
        if field.is_empty() {
            return Err(Problem::MissingValue);
        }
        let decimal = match shape(field) {
            Shape::Plain => 0,
            Shape::Decimal(mark) => mark,
            Shape::Grouped(mark) => 1 - mark,
            Shape::Either(mark) => match (self.is_decimal[mark], self.is_decimal[1 - mark]) {
                (true, _) if !self.is_grouping[mark] => mark,
                (false, true) if is_whole || self.is_grouping[mark] => 1 - mark,
                (false, false) if mark == 0 || !self.is_comma_separated => mark,
                _ => return Err(Problem::Ambiguous(excerpt(field))),
            },
        };
        normalise(field, decimal).ok_or_else(|| Problem::NotANumber(excerpt(field)))
    }

    pub fn real(&self, field: &str) -> Result<f64, Problem> {
        let text = self.normalise(field, false)?;
        match text.parse::<f64>() {
            Ok(value) if value.is_finite() => Ok(value),
            Ok(_) => Err(Problem::NotFinite(excerpt(field))),
            Err(_) => Err(Problem::NotANumber(excerpt(field))),
        }
    }

    /// Also accepts `12.0` and `1.2e1`, which tools that know only floats write.
    pub fn integer(&self, field: &str) -> Result<i64, Problem> {
        const EXACT_BELOW: f64 = (1u64 << 53) as f64;
        let text = self.normalise(field, true)?;
        text.parse().or_else(|_| match text.parse::<f64>() {
            Ok(value) if value.fract() == 0.0 && value.abs() < EXACT_BELOW => Ok(value as i64),
            Ok(_) => Err(Problem::NotWhole(excerpt(field))),
            Err(_) => Err(Problem::NotANumber(excerpt(field))),
        })
    }
}
