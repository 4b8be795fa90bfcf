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

/// Decodes UTF-8, UTF-16 or UTF-32, with or without a byte-order mark, and otherwise Latin-1.
pub(super) fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, Problem> {
    if let Some((_, format)) = BINARY_FORMATS
        .iter()
        .find(|(magic, _)| bytes.starts_with(magic))
    {
        return Err(Problem::NotText(format));
    }
    Ok(match bytes {
        [0xff, 0xfe, 0, 0, ..] | [1..=255, 0, 0, 0, ..] => utf32(bytes, u32::from_le_bytes).into(),
        [0, 0, 0xfe, 0xff, ..] | [0, 0, 0, 1..=255, ..] => utf32(bytes, u32::from_be_bytes).into(),
        [0xff, 0xfe, ..] | [1..=255, 0, ..] => utf16(bytes, u16::from_le_bytes).into(),
        [0xfe, 0xff, ..] | [0, 1..=255, ..] => utf16(bytes, u16::from_be_bytes).into(),
        _ => match str::from_utf8(bytes) {
            Ok(text) => text.into(),
            // Numbers are ASCII in every legacy code page, so a wrong guess only garbles labels.
            Err(_) => {
                let bytes = bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(bytes);
                Cow::Owned(bytes.iter().copied().map(char::from).collect())
            }
        },
    })
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> String {
    char::decode_utf16(bytes.as_chunks().0.iter().copied().map(unit))
        .map(|c| c.unwrap_or(char::REPLACEMENT_CHARACTER))
        .collect()
}

fn utf32(bytes: &[u8], unit: fn([u8; 4]) -> u32) -> String {
    let units = bytes.as_chunks().0.iter().copied().map(unit);
    units
        .map(|c| char::from_u32(c).unwrap_or(char::REPLACEMENT_CHARACTER))
        .collect()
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

    /// Moves past a record of `length` bytes, which may span lines.
    pub fn advance_past(&mut self, length: usize) {
        let left = self.rest.len() - length;
        self.advance();
        while self.rest.len() > left {
            self.advance();
        }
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
