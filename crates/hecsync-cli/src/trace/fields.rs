//! Splitting a record into fields.

use std::{
    collections::VecDeque,
    io::{self, Read},
};

use super::{
    Problem,
    text::{Cursor, is_padding},
};

/// As many as a spreadsheet has.
const MAX_FIELDS: usize = 16_384;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Separator {
    Tab,
    Semicolon,
    Comma,
    Bar,
    /// Any run of spaces and tabs. It cannot express an empty field.
    Spaces,
}

impl Separator {
    /// As declared, which is the order of preference: commas and spaces also turn up in values.
    pub const ALL: [Self; 5] = [
        Self::Tab,
        Self::Semicolon,
        Self::Comma,
        Self::Bar,
        Self::Spaces,
    ];

    fn byte(self) -> u8 {
        match self {
            Self::Tab => b'\t',
            Self::Semicolon => b';',
            Self::Comma => b',',
            Self::Bar => b'|',
            Self::Spaces => b' ',
        }
    }
}

/// Splits records at any separator. It keeps a reader for each, as they are slow to build.
pub(super) struct Splitter<'a> {
    readers: [csv::Reader<CsvLines<'a>>; 5],
    record: csv::StringRecord,
}

impl<'a> Splitter<'a> {
    pub fn new() -> Self {
        let reader = |separator: Separator| {
            csv::ReaderBuilder::new()
                .delimiter(separator.byte())
                .has_headers(false)
                .flexible(true)
                .from_reader(CsvLines {
                    separator,
                    at: Cursor::new(""),
                    unread: VecDeque::new(),
                    has_open_quote: false,
                })
        };
        Self {
            readers: Separator::ALL.map(reader),
            record: csv::StringRecord::new(),
        }
    }

    /// Reads the record that starts `at`, and moves past it.
    ///
    /// Fields lose their padding and quotes, and empty ones at the end are dropped.
    /// A quoted field may contain separators and line breaks.
    pub fn read(
        &mut self,
        separator: Separator,
        at: &mut Cursor<'a>,
    ) -> Result<Vec<String>, Problem> {
        let reader = &mut self.readers[separator as usize];
        reader.get_mut().at = *at;
        reader
            .read_record(&mut self.record)
            .map_err(|error| Problem::Io(error.into()))?;
        if std::mem::take(&mut reader.get_mut().has_open_quote) {
            return Err(Problem::OpenQuote);
        }
        if self.record.len() > MAX_FIELDS {
            return Err(Problem::TooManyFields(MAX_FIELDS));
        }
        *at = reader.get_ref().at;
        let trim = |field: &str| field.trim_matches(is_padding).to_owned();
        let mut fields: Vec<_> = self.record.iter().map(trim).collect();
        while fields.pop_if(|field| field.is_empty()).is_some() {}
        Ok(fields)
    }

    /// The fields of the first record in `text`, or none if it is malformed.
    pub fn split(&mut self, separator: Separator, text: &'a str) -> Vec<String> {
        if text.is_empty() {
            return Vec::new();
        }
        self.read(separator, &mut Cursor::new(text))
            .unwrap_or_default()
    }
}

/// Gives `csv` one line at a time, so that it never reads past a record and into a comment. It
/// also removes what `csv` has no setting for: runs of spaces, and padding before a quote.
struct CsvLines<'a> {
    separator: Separator,
    at: Cursor<'a>,
    unread: VecDeque<u8>,
    has_open_quote: bool,
}

impl CsvLines<'_> {
    fn load_line(&mut self) {
        let Some(line) = self.at.line() else {
            // Only an open quote outlasts the last line. Closing it keeps the reader usable.
            self.has_open_quote = true;
            return self.unread.extend(b"\"\n");
        };
        self.at.advance();
        let (delimiter, is_spaces) = (self.separator.byte(), self.separator == Separator::Spaces);
        for part in line.split(|c| c == char::from(delimiter) || (is_spaces && c == '\t')) {
            match part.trim_start_matches(is_padding) {
                "" if is_spaces => continue,
                quoted if quoted.starts_with('"') => self.unread.extend(quoted.as_bytes()),
                _ => self.unread.extend(part.as_bytes()),
            }
            self.unread.push_back(delimiter);
        }
        self.unread.pop_back();
        // The space makes a record of an empty line, which `csv` would skip.
        self.unread.extend(b" \n");
    }
}

impl Read for CsvLines<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.unread.is_empty() {
            self.load_line();
        }
        self.unread.read(out)
    }
}
