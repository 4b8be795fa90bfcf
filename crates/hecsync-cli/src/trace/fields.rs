//! Splitting a record into fields.

use super::{Problem, text::is_padding};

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
    /// In order of preference: commas and spaces also turn up inside values.
    pub const ALL: [Self; 5] = [
        Self::Tab,
        Self::Semicolon,
        Self::Comma,
        Self::Bar,
        Self::Spaces,
    ];

    fn matches(self, c: char) -> bool {
        match self {
            Self::Tab => c == '\t',
            Self::Semicolon => c == ';',
            Self::Comma => c == ',',
            Self::Bar => c == '|',
            Self::Spaces => c == ' ' || c == '\t',
        }
    }

    /// Replaces `fields` with those of the first record in `text`, and returns its length.
    ///
    /// Fields lose their padding and outer quotes, and empty ones at the end are dropped.
    /// A quoted field may contain separators and line breaks.
    pub fn split<'a>(self, text: &'a str, fields: &mut Vec<&'a str>) -> Result<usize, Problem> {
        let is_break = |c| c == '\n' || c == '\r';
        let is_indent =
            |c| is_padding(c) && !is_break(c) && (self == Self::Spaces || !self.matches(c));
        fields.clear();
        let mut rest = text;
        loop {
            if fields.len() == MAX_FIELDS {
                return Err(Problem::TooManyFields(MAX_FIELDS));
            }
            rest = rest.trim_start_matches(is_indent);
            let quoted = quoted_length(rest)?;
            let end = rest[quoted..]
                .find(|c| self.matches(c) || is_break(c))
                .map_or(rest.len(), |at| quoted + at);
            let field = rest[..end].trim_matches(is_padding);
            let inner = field.strip_prefix('"').and_then(|f| f.strip_suffix('"'));
            fields.push(inner.unwrap_or(field).trim_matches(is_padding));
            rest = &rest[end..];
            match rest.strip_prefix(|c| self.matches(c)) {
                Some(next) => rest = next,
                None => break,
            }
        }
        while fields.pop_if(|field| field.is_empty()).is_some() {}
        Ok(text.len() - rest.len())
    }
}

/// The length of the quoted text that `text` starts with, or 0.
fn quoted_length(text: &str) -> Result<usize, Problem> {
    let mut rest = text;
    // A doubled quote reads as one quoted run straight after another.
    while let Some(inside) = rest.strip_prefix('"') {
        rest = inside.split_once('"').ok_or(Problem::OpenQuote)?.1;
    }
    Ok(text.len() - rest.len())
}
