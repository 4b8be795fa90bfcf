//! A table as CSV.

use std::{fmt::Write, fs::File};

use anyhow::bail;
use hecsync::table::{Column, ColumnValues, Table};
use hecsync_cli::spreadsheet;

use super::TableWriter;

pub struct Writer {
    out: csv::Writer<File>,
    field: String,
}

impl Writer {
    pub fn new(file: File, table: &Table) -> anyhow::Result<Self> {
        let mut out = csv::Writer::from_writer(file);
        let names = table
            .columns()
            .iter()
            .map(|column| spreadsheet::as_text(column.name()).into_owned());
        out.write_record(names)?;
        let field = String::new();
        Ok(Self { out, field })
    }
}

fn write_value(out: &mut String, values: &ColumnValues, index: usize) -> anyhow::Result<()> {
    match values {
        ColumnValues::Bool(values) => write!(out, "{}", values[index])?,
        ColumnValues::Int(values) => write!(out, "{}", values[index])?,
        ColumnValues::UInt(values) => write!(out, "{}", values[index])?,
        ColumnValues::F32(values) => write!(out, "{:?}", values[index])?,
        ColumnValues::F64(values) => write!(out, "{:?}", values[index])?,
        other => match other.text(index) {
            Some(text) => out.push_str(&spreadsheet::as_text(text)),
            None => bail!("a column has a type that CSV cannot hold"),
        },
    }
    Ok(())
}

/// A list is its items in brackets, and a missing value is empty.
fn write_field(out: &mut String, column: &Column, row: usize) -> anyhow::Result<()> {
    let Some(items) = column.row(row) else {
        return Ok(());
    };
    let is_list = column.list_ends().is_some();
    out.extend(is_list.then_some('['));
    for index in items.clone() {
        out.extend((index > items.start).then_some(','));
        write_value(out, column.values(), index)?;
    }
    out.extend(is_list.then_some(']'));
    Ok(())
}

impl TableWriter for Writer {
    fn write(&mut self, table: &Table) -> anyhow::Result<()> {
        for row in 0..table.len() {
            for column in table.columns() {
                self.field.clear();
                write_field(&mut self.field, column, row)?;
                self.out.write_field(&self.field)?;
            }
            self.out.write_record(None::<&[u8]>)?;
        }
        Ok(())
    }

    fn finish(mut self: Box<Self>) -> anyhow::Result<()> {
        Ok(self.out.flush()?)
    }
}
