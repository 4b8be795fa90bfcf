//! Keeps text from being taken for a formula.

use std::borrow::Cow;

/// Whether a spreadsheet would compute it, once any marks of text before it are gone.
fn is_formula(text: &str) -> bool {
    let bare = text.trim_start_matches('\'');
    bare.starts_with(['\t', '\r']) || bare.trim_start().starts_with(['=', '+', '-', '@'])
}

/// Puts an apostrophe, which marks text, before what would be a formula.
pub fn as_text(text: &str) -> Cow<'_, str> {
    match is_formula(text) {
        true => format!("'{text}").into(),
        false => text.into(),
    }
}

/// The inverse of [`as_text`].
pub fn from_text(field: &str) -> &str {
    (field.strip_prefix('\'').filter(|text| is_formula(text))).unwrap_or(field)
}
