//! A table as Parquet, with a row group for each part.

use std::{fs::File, sync::Arc};

use anyhow::bail;
use hecsync::table::{Column, ColumnValues, Table};
use parquet::{
    basic::{Compression, LogicalType, Repetition, Type as Physical},
    data_type::{BoolType, ByteArrayType, DataType, DoubleType, FloatType, Int64Type},
    file::{
        properties::WriterProperties,
        writer::{SerializedColumnWriter, SerializedFileWriter},
    },
    schema::types::Type,
};

use super::TableWriter;

const UNKNOWN_TYPE: &str = "a column has a type that Parquet cannot hold";

pub struct Writer(SerializedFileWriter<File>);

fn field(column: &Column) -> anyhow::Result<Arc<Type>> {
    let (physical, logical) = match column.values() {
        ColumnValues::Bool(_) => (Physical::BOOLEAN, None),
        ColumnValues::Int(_) => (Physical::INT64, None),
        ColumnValues::UInt(_) => (Physical::INT64, Some(LogicalType::integer(64, false))),
        ColumnValues::F32(_) => (Physical::FLOAT, None),
        ColumnValues::F64(_) => (Physical::DOUBLE, None),
        ColumnValues::Text(..) => (Physical::BYTE_ARRAY, Some(LogicalType::String)),
        _ => bail!(UNKNOWN_TYPE),
    };
    let leaf = |name, repetition| {
        let builder = Type::primitive_type_builder(name, physical).with_logical_type(logical);
        builder.with_repetition(repetition).build().map(Arc::new)
    };
    let repetition = match column.present() {
        Some(_) => Repetition::OPTIONAL,
        None => Repetition::REQUIRED,
    };
    if column.list_ends().is_none() {
        return Ok(leaf(column.name(), repetition)?);
    }
    let items = Type::group_type_builder("list")
        .with_repetition(Repetition::REPEATED)
        .with_fields(vec![leaf("element", Repetition::REQUIRED)?]);
    let list = Type::group_type_builder(column.name())
        .with_repetition(repetition)
        .with_logical_type(Some(LogicalType::List))
        .with_fields(vec![Arc::new(items.build()?)]);
    Ok(Arc::new(list.build()?))
}

impl Writer {
    pub fn new(file: File, table: &Table) -> anyhow::Result<Self> {
        let fields = table
            .columns()
            .iter()
            .map(field)
            .collect::<Result<_, _>>()?;
        let schema = Type::group_type_builder("schema")
            .with_fields(fields)
            .build()?;
        let properties = WriterProperties::builder().set_compression(Compression::SNAPPY);
        Ok(Self(SerializedFileWriter::new(
            file,
            Arc::new(schema),
            Arc::new(properties.build()),
        )?))
    }
}

/// Writes the values that exist, with Parquet's levels of definition and repetition.
fn write_column<T: DataType>(
    out: &mut SerializedColumnWriter<'_>,
    (column, rows): (&Column, usize),
    value: impl Fn(usize) -> T::T,
) -> anyhow::Result<()> {
    let (is_optional, is_list) = (column.present().is_some(), column.list_ends().is_some());
    let (mut values, mut defined, mut repeated) = (Vec::new(), Vec::new(), Vec::new());
    for row in 0..rows {
        let items = column.row(row);
        let level = i16::from(is_optional && items.is_some());
        let items = items.unwrap_or_default();
        defined.push(level + i16::from(is_list && !items.is_empty()));
        repeated.push(0);
        defined.extend(items.clone().skip(1).map(|_| level + 1));
        repeated.extend(items.clone().skip(1).map(|_| 1));
        values.extend(items.map(&value));
    }
    let (defined, repeated) = (
        (is_optional || is_list).then_some(&defined[..]),
        is_list.then_some(&repeated[..]),
    );
    out.typed::<T>().write_batch(&values, defined, repeated)?;
    Ok(())
}

impl TableWriter for Writer {
    fn write(&mut self, table: &Table) -> anyhow::Result<()> {
        let mut group = self.0.next_row_group()?;
        for column in table.columns() {
            let Some(mut writer) = group.next_column()? else {
                bail!("the table has more columns than its file");
            };
            let (out, rows) = (&mut writer, (column, table.len()));
            match column.values() {
                ColumnValues::Bool(values) => write_column::<BoolType>(out, rows, |i| values[i]),
                ColumnValues::Int(values) => write_column::<Int64Type>(out, rows, |i| values[i]),
                ColumnValues::UInt(values) => {
                    write_column::<Int64Type>(out, rows, |i| values[i] as i64)
                }
                ColumnValues::F32(values) => write_column::<FloatType>(out, rows, |i| values[i]),
                ColumnValues::F64(values) => write_column::<DoubleType>(out, rows, |i| values[i]),
                texts @ ColumnValues::Text(..) => write_column::<ByteArrayType>(out, rows, |i| {
                    texts.text(i).unwrap_or_default().into()
                }),
                _ => bail!(UNKNOWN_TYPE),
            }?;
            writer.close()?;
        }
        group.close()?;
        Ok(())
    }

    fn finish(self: Box<Self>) -> anyhow::Result<()> {
        self.0.close()?;
        Ok(())
    }
}
