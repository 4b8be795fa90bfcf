//! A value as JSON, for what has no column of its own.

use std::fmt::{self, Display, Formatter, Write};

use crate::schema::Value;

pub(super) struct Json<'a>(pub &'a Value);

fn quoted(f: &mut Formatter<'_>, text: &str) -> fmt::Result {
    f.write_char('"')?;
    for character in text.chars() {
        match character {
            '"' | '\\' => write!(f, "\\{character}")?,
            ..' ' => write!(f, "\\u{:04x}", u32::from(character))?,
            _ => f.write_char(character)?,
        }
    }
    f.write_char('"')
}

fn joined<T>(
    f: &mut Formatter<'_>,
    [open, close]: [char; 2],
    items: &[T],
    write: impl Fn(&mut Formatter<'_>, &T) -> fmt::Result,
) -> fmt::Result {
    f.write_char(open)?;
    for (index, item) in items.iter().enumerate() {
        f.write_str(if index == 0 { "" } else { "," })?;
        write(f, item)?;
    }
    f.write_char(close)
}

fn object(f: &mut Formatter<'_>, fields: &[(String, Value)]) -> fmt::Result {
    joined(f, ['{', '}'], fields, |f, (name, value)| {
        quoted(f, name)?;
        write!(f, ":{}", Json(value))
    })
}

impl Display for Json<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        const LIST: [char; 2] = ['[', ']'];
        match self.0 {
            number if number.as_f64().is_some_and(|number| !number.is_finite()) => {
                f.write_str("null")
            }
            Value::Bool(_) | Value::Int(_) | Value::UInt(_) | Value::F32(_) | Value::F64(_) => {
                self.0.fmt(f)
            }
            Value::NetId(id) => id.to_bits().fmt(f),
            Value::Char(character) => quoted(f, character.encode_utf8(&mut [0; 4])),
            Value::String(text) => quoted(f, text),
            Value::Bytes(bytes) => joined(f, LIST, bytes, |f, byte| byte.fmt(f)),
            Value::Option(None) => f.write_str("null"),
            Value::Option(Some(value)) => Json(value).fmt(f),
            Value::List(items) => joined(f, LIST, items, |f, item| Json(item).fmt(f)),
            Value::Map(entries) => joined(f, LIST, entries, |f, (key, value)| {
                write!(f, "[{},{}]", Json(key), Json(value))
            }),
            Value::Struct(_, fields) => object(f, fields),
            Value::Variant(name, fields) if fields.is_empty() => quoted(f, name),
            Value::Variant(name, fields) => {
                f.write_char('{')?;
                quoted(f, name)?;
                f.write_char(':')?;
                object(f, fields)?;
                f.write_char('}')
            }
        }
    }
}
