//! Components as typed arrays.

use std::collections::BTreeMap;

use hecsync::table::{Column, ColumnValues, Table};
use hecsync::{Client, Protocol};
use js_sys::{
    Array, BigInt64Array, BigUint64Array, Float32Array, Float64Array, Int32Array, Uint8Array,
    Uint32Array,
};
use wasm_bindgen::{JsError, JsValue};

use crate::to_js::{is_narrow, object};

/// A table's first columns are the tick and the id.
const KEYS: usize = 2;

/// Each component's table, kept for its memory.
#[derive(Default)]
pub struct Tables(BTreeMap<String, Table>);

pub fn column_names(protocol: &Protocol, component: &str) -> Array {
    let table = Table::new(protocol, component);
    let fields = table.iter().flat_map(|table| &table.columns()[KEYS..]);
    fields.map(|column| JsValue::from(column.name())).collect()
}

fn flags(flags: &[bool]) -> JsValue {
    Uint8Array::from(&Vec::from_iter(flags.iter().map(|&flag| u8::from(flag)))[..]).into()
}

fn words(numbers: impl Iterator<Item = u32>) -> JsValue {
    Uint32Array::from(&Vec::from_iter(numbers)[..]).into()
}

fn values(column: &Column) -> JsValue {
    let is_narrow = column.scalar().is_some_and(is_narrow);
    match column.values() {
        ColumnValues::Bool(items) => flags(items),
        ColumnValues::Int(items) if is_narrow => {
            Int32Array::from(&Vec::from_iter(items.iter().map(|&item| item as i32))[..]).into()
        }
        ColumnValues::UInt(items) if is_narrow => words(items.iter().map(|&item| item as u32)),
        ColumnValues::Int(items) => BigInt64Array::from(&items[..]).into(),
        ColumnValues::UInt(items) => BigUint64Array::from(&items[..]).into(),
        ColumnValues::F32(items) => Float32Array::from(&items[..]).into(),
        ColumnValues::F64(items) => Float64Array::from(&items[..]).into(),
        other => {
            let count = if let ColumnValues::Text(_, ends) = other {
                ends.len()
            } else {
                0
            };
            Array::from_iter((0..count).map(|row| JsValue::from(other.text(row)))).into()
        }
    }
}

impl Tables {
    pub fn read(&mut self, client: &Client, component: &str) -> Result<JsValue, JsError> {
        let kept = self
            .0
            .remove(component)
            .or_else(|| Table::new(client.protocol(), component));
        let table = kept.ok_or_else(|| {
            JsError::new(&format!(
                "the server's protocol has no component `{component}`"
            ))
        })?;
        let table = self.0.entry(component.into()).or_insert(table);
        table.clear();
        table.append(client, 0)?;
        let (keys, fields) = table.columns().split_at(KEYS);
        let by_name = |read: fn(&Column) -> Option<JsValue>| {
            object(
                fields
                    .iter()
                    .filter_map(|column| Some((column.name(), read(column)?))),
            )
        };
        Ok(object([
            ("ids", values(&keys[1])),
            ("columns", by_name(|column| Some(values(column)))),
            ("present", by_name(|column| column.present().map(flags))),
            (
                "listEnds",
                by_name(|column| Some(words(column.list_ends()?.iter().map(|&end| end as u32)))),
            ),
        ]))
    }
}
