//! From bytes to numbered lines.

use std::borrow::Cow;

use super::Problem;

const BINARY_FORMATS: [(&[u8], &str); 5] = [
    (b"PK\x03\x04", "a zip archive or a spreadsheet"),
    (b"\xd0\xcf\x11\xe0", "a spreadsheet"),
    (b"\x1f\x8b", "a gzip archive"),
    (b"\x28\xb5\x2f\xfd", "a zstd archive"),
    (b"PAR1\x15", "a Parquet file"),
];

/// Decodes UTF-8, or UTF-16 after a byte-order mark. Other bytes become U+FFFD, which spoils only
/// the labels of a file in a legacy code page, as its digits are ASCII.
pub(super) fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, Problem> {
    if let Some((_, format)) = BINARY_FORMATS
        .iter()
        .find(|(magic, _)| bytes.starts_with(magic))
    {
        return Err(Problem::NotText(format));
    }
    Ok(encoding_rs::UTF_8.decode(bytes).0)
}

/// Space of any kind, and the invisible marks that editors and DOS leave behind.
pub(super) fn is_padding(c: char) -> bool {
    c.is_whitespace() || matches!(c, '\u{feff}' | '\u{200b}' | '\u{1a}' | '\0')
}

/// The start of a line in the text. Lines end in LF, CRLF or CR.
#[derive(Clone, Copy)]
pub(super) struct Cursor<'a> {
    rest: &'a str,
    number: usize,
}

impl<'a> Cursor<'a> {
    pub fn new(text: &'a str) -> Self {
        Self {
            rest: text,
            number: 1,
        }
    }

    /// The number of this line, counted from 1.
    pub fn number(&self) -> usize {
        self.number
    }

    /// This line and all that follow it.
    pub fn rest(&self) -> &'a str {
        self.rest
    }

    /// This line without its ending, or `None` at the end of the text.
    pub fn line(&self) -> Option<&'a str> {
        let end = self.rest.bytes().position(|b| b == b'\n' || b == b'\r');
        (!self.rest.is_empty()).then(|| &self.rest[..end.unwrap_or(self.rest.len())])
    }

    /// Moves to the next line.
    pub fn advance(&mut self) {
        let ending = &self.rest[self.line().map_or(0, str::len)..];
        self.rest = ending
            .strip_prefix("\r\n")
            .or_else(|| ending.strip_prefix(['\r', '\n']))
            .unwrap_or(ending);
        self.number += 1;
    }
}

/// What follows the comment mark, if the line is a comment.
pub(super) fn comment(line: &str) -> Option<&str> {
    // A spreadsheet quotes a comment that contains its separator.
    let line = line.trim_start_matches(|c| is_padding(c) || c == '"');
    (line.starts_with(['#', '%']) || line.starts_with("//"))
        .then(|| line.trim_start_matches(['#', '%', '/']))
}

/// Whether the line holds nothing but separators, empty quotes or a ruler.
pub(super) fn is_blank(line: &str) -> bool {
    line.chars()
        .all(|c| is_padding(c) || matches!(c, ',' | ';' | '|' | '"' | '-' | '=' | '`'))
}
