//! A table's columns as buffers in Arrow's layout.

use bytemuck::cast_slice;
use hecsync::{
    Protocol,
    table::{Column, ColumnValues, Table},
};
use pyo3::{exceptions::PyKeyError, prelude::*, types::PyBytes};

use crate::Error;

#[pyclass(frozen, get_all, module = "hecsync._native")]
pub struct Buffers {
    name: String,
    /// Arrow's name for the type of the values.
    kind: &'static str,
    rows: usize,
    /// Booleans take a byte each, here and in `present`.
    values: Py<PyBytes>,
    present: Option<Py<PyBytes>>,
    text_offsets: Option<Py<PyBytes>>,
    list_offsets: Option<Py<PyBytes>>,
}

pub fn names(protocol: &Protocol) -> Vec<String> {
    protocol
        .components()
        .iter()
        .map(|info| info.name().into())
        .collect()
}

pub fn empty_table(protocol: &Protocol, name: &str) -> PyResult<Table> {
    Table::new(protocol, name).ok_or_else(|| {
        PyKeyError::new_err(format!(
            "no component `{name}`; there are {}",
            names(protocol).join(", ")
        ))
    })
}

pub fn of_table(py: Python<'_>, table: &Table) -> PyResult<Vec<Buffers>> {
    table
        .columns()
        .iter()
        .map(|column| of_column(py, column, table.len()))
        .collect()
}

fn of_column(py: Python<'_>, column: &Column, rows: usize) -> PyResult<Buffers> {
    let name = column.name();
    let buffer = |bytes: &[u8]| PyBytes::new(py, bytes).unbind();
    let offsets = |ends: &[usize]| {
        let offsets: Result<Vec<i32>, _> =
            [0].iter().chain(ends).map(|&end| end.try_into()).collect();
        let offsets =
            offsets.map_err(|_| Error::new_err(format!("`{name}` is too large in one tick")));
        offsets.map(|offsets| buffer(cast_slice(&offsets)))
    };
    let (kind, values, text_ends): (_, &[u8], _) = match column.values() {
        ColumnValues::Bool(values) => ("bool", cast_slice(values), None),
        ColumnValues::Int(values) => ("int64", cast_slice(values), None),
        ColumnValues::UInt(values) => ("uint64", cast_slice(values), None),
        ColumnValues::F32(values) => ("float32", cast_slice(values), None),
        ColumnValues::F64(values) => ("float64", cast_slice(values), None),
        ColumnValues::Text(text, ends) => ("string", text.as_bytes(), Some(&ends[..])),
        _ => return Err(Error::new_err(format!("`{name}` has no type in Arrow"))),
    };
    Ok(Buffers {
        name: name.into(),
        kind,
        rows,
        values: buffer(values),
        present: column.present().map(|present| buffer(cast_slice(present))),
        text_offsets: text_ends.map(offsets).transpose()?,
        list_offsets: column.list_ends().map(offsets).transpose()?,
    })
}
