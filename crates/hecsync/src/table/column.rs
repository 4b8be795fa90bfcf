//! One column of a table, laid out as Arrow and Parquet want it.

use std::fmt::Write;
use std::ops::Range;

use super::json::Json;
use crate::schema::{Scalar, Value};

/// The values of a [`Column`], one after another.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum ColumnValues {
    /// Booleans.
    Bool(Vec<bool>),
    /// Signed integers of up to 64 bits.
    Int(Vec<i64>),
    /// Unsigned ones, and network ids.
    UInt(Vec<u64>),
    /// Floats of 32 bits.
    F32(Vec<f32>),
    /// Floats of 64 bits.
    F64(Vec<f64>),
    /// All the texts joined, and where each ends.
    Text(String, Vec<usize>),
}

macro_rules! with_items {
    ($values:expr, |$items:ident| $body:expr) => {
        match $values {
            ColumnValues::Bool($items) => $body,
            ColumnValues::Int($items) => $body,
            ColumnValues::UInt($items) => $body,
            ColumnValues::F32($items) => $body,
            ColumnValues::F64($items) => $body,
            ColumnValues::Text(_, $items) => $body,
        }
    };
}

/// Where the item at `index` starts, given where each ends.
fn start(ends: &[usize], index: usize) -> usize {
    index.checked_sub(1).map_or(0, |before| ends[before])
}

impl ColumnValues {
    /// The text at this index, or nothing if the values are not text.
    ///
    /// # Panics
    ///
    /// If there are not so many.
    pub fn text(&self, index: usize) -> Option<&str> {
        match self {
            Self::Text(text, ends) => Some(&text[start(ends, index)..ends[index]]),
            _ => None,
        }
    }

    fn len(&self) -> usize {
        with_items!(self, |items| items.len())
    }

    /// Adds a value, or with `None` a zero.
    #[inline]
    fn push(&mut self, value: Option<&Value>) {
        match (self, value) {
            (Self::Bool(items), Some(&Value::Bool(value))) => items.push(value),
            (Self::Int(items), Some(&Value::Int(value))) => items.push(value as i64),
            (Self::UInt(items), Some(&Value::UInt(value))) => items.push(value as u64),
            (Self::UInt(items), Some(Value::NetId(id))) => items.push(id.to_bits()),
            (Self::F32(items), Some(&Value::F32(value))) => items.push(value),
            (Self::F64(items), Some(&Value::F64(value))) => items.push(value),
            (Self::Text(text, ends), _) => {
                match value {
                    None => {}
                    Some(Value::String(own)) => text.push_str(own),
                    Some(&Value::Char(own)) => text.push(own),
                    // Writing to a string cannot fail.
                    Some(other) => _ = write!(text, "{}", Json(other)),
                }
                ends.push(text.len());
            }
            (values, _) => with_items!(values, |items| items.push(Default::default())),
        }
    }
}

/// One field of a [`Table`](super::Table)'s component, in each row.
#[derive(Debug, Clone, PartialEq)]
pub struct Column {
    pub(super) name: String,
    pub(super) scalar: Option<Scalar>,
    values: ColumnValues,
    present: Option<Vec<bool>>,
    list_ends: Option<Vec<usize>>,
}

impl Column {
    pub(super) fn new(
        name: String,
        values: ColumnValues,
        is_optional: bool,
        is_list: bool,
    ) -> Self {
        Self {
            name,
            scalar: None,
            values,
            present: is_optional.then(Vec::new),
            list_ends: is_list.then(Vec::new),
        }
    }

    /// The field's dotted path.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The type in the schema of its values, if that is a scalar.
    pub fn scalar(&self) -> Option<Scalar> {
        self.scalar
    }

    /// One for each row, and zero where that has none. For lists, the items of all rows.
    pub fn values(&self) -> &ColumnValues {
        &self.values
    }

    /// If a row can lack a value, as in an `Option` or a variant: whether each has one.
    pub fn present(&self) -> Option<&[bool]> {
        self.present.as_deref()
    }

    /// If each row is a list: where in the values each ends.
    pub fn list_ends(&self) -> Option<&[usize]> {
        self.list_ends.as_deref()
    }

    /// The indices of a row's values, or nothing if it has none.
    ///
    /// # Panics
    ///
    /// If there is no such row.
    pub fn row(&self, row: usize) -> Option<Range<usize>> {
        let items = self
            .list_ends()
            .map_or(row..row + 1, |ends| start(ends, row)..ends[row]);
        self.present()
            .is_none_or(|present| present[row])
            .then_some(items)
    }

    pub(super) fn push_key(&mut self, key: u64) {
        if let ColumnValues::UInt(keys) = &mut self.values {
            keys.push(key);
        }
    }

    #[inline]
    pub(super) fn push(&mut self, value: Option<&Value>) {
        self.present
            .iter_mut()
            .for_each(|present| present.push(value.is_some()));
        let Some(ends) = &mut self.list_ends else {
            return self.values.push(value);
        };
        match value {
            Some(Value::List(items)) => items.iter().for_each(|item| self.values.push(Some(item))),
            Some(Value::Bytes(bytes)) => {
                (bytes.iter()).for_each(|&byte| self.values.push(Some(&Value::UInt(byte.into()))))
            }
            _ => {}
        }
        ends.push(self.values.len());
    }

    pub(super) fn size_bytes(&self) -> usize {
        let text = match &self.values {
            ColumnValues::Text(text, _) => text.len(),
            _ => 0,
        };
        let marks = self.present().map_or(0, size_of_val) + self.list_ends().map_or(0, size_of_val);
        with_items!(&self.values, |items| size_of_val(&items[..])) + text + marks
    }

    pub(super) fn truncate(&mut self, rows: usize) {
        let items = self.list_ends().map_or(rows, |ends| start(ends, rows));
        self.present
            .iter_mut()
            .for_each(|present| present.truncate(rows));
        self.list_ends
            .iter_mut()
            .for_each(|ends| ends.truncate(rows));
        if let ColumnValues::Text(text, ends) = &mut self.values {
            text.truncate(start(ends, items));
        }
        with_items!(&mut self.values, |values| values.truncate(items));
    }
}
