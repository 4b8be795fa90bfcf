//! What can be wrong with a trace, and where.

use std::{
    fmt, io,
    path::{Path, PathBuf},
};

use super::row::MAX_TICK;

/// A [`Problem`] and its place in the input.
#[derive(Debug)]
pub struct Error {
    file: Option<PathBuf>,
    line: Option<usize>,
    column: Option<(usize, String)>,
    problem: Box<Problem>,
}

/// Why a trace was refused.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant's message is its description")]
pub enum Problem {
    #[error("{0}")]
    Io(io::Error),
    #[error("the trace is larger than the limit of {0} bytes")]
    TooLarge(usize),
    #[error("this is {0}, not text; unpack it or save it as CSV")]
    NotText(&'static str),
    #[error(
        "no header can be read between the file's NUL characters; if it is UTF-32, or UTF-16 \
         without a byte-order mark, save it as UTF-8"
    )]
    NulCharacters,
    #[error("the trace has no rows")]
    NoRows,
    #[error(
        "no header names the columns; add a first line such as `tick,id,x,y,z`, or count them \
         with --columns tick=1,id=2,x=3,y=4"
    )]
    NoHeader,
    #[error(
        "missing column {missing}; found {found}. Name other columns with --columns, as in \
         --columns tick=Frame_Number,id=Vehicle_ID,x=Local_X,y=Local_Y"
    )]
    MissingColumn { missing: String, found: String },
    #[error("missing column `tick`; if `{0}` holds seconds, say so with --columns time={0}")]
    MissingTick(String),
    #[error("--columns counts up to column {0}, and no row has numbers there")]
    NoSuchColumn(usize),
    #[error("`{0}` is not a whole number; for a column of seconds, use time= in --columns")]
    FractionalTick(String),
    #[error("columns {first} and {second} could both be `{role}`; rename one or use --columns")]
    RepeatedColumn {
        role: &'static str,
        first: usize,
        second: usize,
    },
    #[error("--columns gives column `{0}` two meanings")]
    SharedColumn(String),
    #[error(
        "`{0}` has an unknown unit; use m, dm, cm, mm, km, in, ft or yd, or give the whole name \
         to --columns to take its numbers as metres"
    )]
    UnknownUnit(String),
    #[error("a row of data comes before the header on line {0}")]
    RowBeforeHeader(usize),
    #[error(
        "the row has {found} fields and the header {expected}; quote any value that contains the \
         separator"
    )]
    FieldCount { found: usize, expected: usize },
    #[error("the row has more than {0} fields")]
    TooManyFields(usize),
    #[error("a quote is never closed")]
    OpenQuote,
    #[error("the value is missing")]
    MissingValue,
    #[error("`{0}` is not a number")]
    NotANumber(String),
    #[error("`{0}` is not a finite number")]
    NotFinite(String),
    #[error("`{0}` is not a whole number that fits 64 bits")]
    NotWhole(String),
    #[error(
        "`{0}` could have a decimal mark or a thousands separator; use one decimal mark \
         throughout, and no thousands separators"
    )]
    Ambiguous(String),
    #[error("tick {0} is outside 0 to {MAX_TICK}")]
    TickOutOfRange(i64),
    #[error("id {id} is repeated at tick {tick}; it first appears on line {first_line}")]
    Repeated {
        tick: u64,
        id: String,
        first_line: usize,
    },
}

impl Error {
    /// What is wrong.
    pub fn problem(&self) -> &Problem {
        &self.problem
    }

    /// The line at fault, counted from 1.
    pub fn line(&self) -> Option<usize> {
        self.line
    }

    /// The field at fault, counted from 1.
    pub fn column(&self) -> Option<usize> {
        self.column.as_ref().map(|&(number, _)| number)
    }

    pub(super) fn in_file(mut self, path: &Path) -> Self {
        self.file = Some(path.to_owned());
        self
    }

    pub(super) fn on_line(mut self, line: usize) -> Self {
        self.line = Some(line);
        self
    }

    pub(super) fn in_column(mut self, index: usize, name: &str) -> Self {
        self.column = Some((index + 1, excerpt(name)));
        self
    }
}

impl From<Problem> for Error {
    fn from(problem: Problem) -> Self {
        Self {
            file: None,
            line: None,
            column: None,
            problem: Box::new(problem),
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(file) = &self.file {
            write!(f, "{}: ", file.display())?;
        }
        match (self.line, &self.column) {
            (Some(line), Some((number, name))) => {
                write!(f, "line {line}, column {number} ({name}): ")?;
            }
            (Some(line), None) => write!(f, "line {line}: ")?,
            (None, _) => {}
        }
        self.problem.fmt(f)
    }
}

impl std::error::Error for Error {}

/// Text from the file, made short and safe to print on a terminal.
pub(super) fn excerpt(text: &str) -> String {
    const MAX_CHARS: usize = 40;
    let mut chars = text.chars().map(|c| if c.is_control() { '?' } else { c });
    let mut short: String = chars.by_ref().take(MAX_CHARS).collect();
    if chars.next().is_some() {
        short.push('…');
    }
    short
}
