//! Which columns a schema has, and where in a value's lanes and blobs each is read from.

use std::ops::Range;

use super::column::{Column, ColumnValues};
use crate::schema::{DecodeError, Scalar, Schema, Value, join};
use crate::snapshot::State;

/// A longer array is one column.
const MAX_SPLIT_ARRAY: usize = 16;

#[derive(Debug, Clone)]
enum Reading {
    Scalar(Scalar),
    /// One part of a compressed quaternion.
    Axis(Scalar, usize),
    /// The name of an enum's variant.
    Variant(Vec<Value>),
    Whole(Schema),
}

#[derive(Debug, Clone)]
pub(super) struct Source {
    /// The lanes, each with the value that it must hold for the field to exist.
    conditions: Vec<(usize, u32)>,
    lanes: Range<usize>,
    blobs: Range<usize>,
    reading: Reading,
}

impl Source {
    #[inline]
    pub fn read(&self, value: &State, column: &mut Column) -> Result<(), DecodeError> {
        let lanes = &value.lanes[self.lanes.clone()];
        match &self.reading {
            _ if self
                .conditions
                .iter()
                .any(|&(lane, tag)| value.lanes[lane] != tag) =>
            {
                column.push(None)
            }
            Reading::Scalar(scalar) => column.push(Some(&scalar.value(lanes)?)),
            Reading::Axis(scalar, axis) => match scalar.value(lanes)? {
                Value::List(parts) => column.push(parts.get(*axis)),
                _ => column.push(None),
            },
            Reading::Variant(names) => column.push(Some(
                names
                    .get(lanes[0] as usize)
                    .ok_or(DecodeError::UNKNOWN_VARIANT)?,
            )),
            Reading::Whole(schema) => column.push(Some(
                &schema.value(lanes, &value.blobs[self.blobs.clone()])?,
            )),
        }
        Ok(())
    }
}

pub(super) fn columns(schema: &Schema) -> Vec<(Column, Source)> {
    let mut planner = Planner::default();
    planner.visit("", schema);
    planner.columns
}

/// The values of a scalar that is a number or a boolean.
fn numbers(schema: &Schema) -> Option<ColumnValues> {
    let Schema::Scalar(scalar) = *schema else {
        return None;
    };
    Some(match scalar {
        Scalar::Bool => ColumnValues::Bool(Vec::new()),
        Scalar::Char | Scalar::Quat { .. } | Scalar::Int { width: 65.., .. } => return None,
        Scalar::Int { signed: true, .. } => ColumnValues::Int(Vec::new()),
        Scalar::Int { .. } | Scalar::NetId => ColumnValues::UInt(Vec::new()),
        Scalar::Float { width } | Scalar::Quantised { width, .. } | Scalar::Angle { width, .. } => {
            match width {
                32 => ColumnValues::F32(Vec::new()),
                _ => ColumnValues::F64(Vec::new()),
            }
        }
    })
}

fn text() -> ColumnValues {
    ColumnValues::Text(String::new(), Vec::new())
}

#[derive(Default)]
struct Planner {
    columns: Vec<(Column, Source)>,
    conditions: Vec<(usize, u32)>,
    lane: usize,
    blob: usize,
}

impl Planner {
    /// Adds a column that reads this many lanes and blobs from here on.
    fn add(
        &mut self,
        path: &str,
        (values, is_list): (ColumnValues, bool),
        (lanes, blobs): (usize, usize),
        reading: Reading,
    ) {
        let name = if path.is_empty() { "value" } else { path };
        let mut column = Column::new(name.into(), values, !self.conditions.is_empty(), is_list);
        column.scalar = match &reading {
            Reading::Scalar(scalar) | Reading::Axis(scalar, _) => Some(*scalar),
            Reading::Whole(schema)
                if is_list && let Some(Schema::Scalar(scalar)) = schema.item() =>
            {
                Some(*scalar)
            }
            Reading::Whole(_) | Reading::Variant(_) => None,
        };
        let source = Source {
            conditions: self.conditions.clone(),
            lanes: self.lane..self.lane + lanes,
            blobs: self.blob..self.blob + blobs,
            reading,
        };
        self.columns.push((column, source));
    }

    fn visit_if(&mut self, condition: (usize, u32), path: &str, schema: &Schema) {
        self.conditions.push(condition);
        self.visit(path, schema);
        self.conditions.pop();
    }

    fn visit(&mut self, path: &str, schema: &Schema) {
        let tag = self.lane;
        match schema {
            Schema::Struct(_, fields) => {
                (fields.iter()).for_each(|(name, field)| self.visit(&join(path, name), field))
            }
            Schema::Array(item, len @ ..=MAX_SPLIT_ARRAY) => {
                (0..*len).for_each(|index| self.visit(&join(path, &index.to_string()), item))
            }
            Schema::Option(item) => {
                // Where the item's own columns cannot tell `Some` from `None`, one more does.
                let is_ambiguous = item.counts() == (0, 0) || matches!(**item, Schema::Option(_));
                if is_ambiguous {
                    let values = ColumnValues::Bool(Vec::new());
                    self.add(path, (values, false), (1, 0), Reading::Scalar(Scalar::Bool));
                }
                self.lane += 1;
                let inner = if is_ambiguous {
                    join(path, "Some")
                } else {
                    path.into()
                };
                self.visit_if((tag, 1), &inner, item);
            }
            Schema::Enum(_, variants) => {
                let names = variants.iter().map(|(name, _)| Value::String(name.clone()));
                self.add(
                    path,
                    (text(), false),
                    (1, 0),
                    Reading::Variant(names.collect()),
                );
                self.lane += 1;
                for (number, (name, fields)) in (0..).zip(variants) {
                    self.visit_if((tag, number), &join(path, name), fields);
                }
            }
            leaf => self.visit_leaf(path, leaf),
        }
    }

    fn visit_leaf(&mut self, path: &str, schema: &Schema) {
        let counts = schema.counts();
        match *schema {
            Schema::Scalar(scalar @ Scalar::Quat { .. }) => {
                for (axis, name) in ["x", "y", "z", "w"].into_iter().enumerate() {
                    let values = ColumnValues::F32(Vec::new());
                    self.add(
                        &join(path, name),
                        (values, false),
                        counts,
                        Reading::Axis(scalar, axis),
                    );
                }
            }
            Schema::Scalar(scalar) => {
                let values = numbers(schema).unwrap_or_else(text);
                self.add(path, (values, false), counts, Reading::Scalar(scalar));
            }
            _ => {
                let list = schema.item().and_then(numbers).map(|values| (values, true));
                self.add(
                    path,
                    list.unwrap_or((text(), false)),
                    counts,
                    Reading::Whole(schema.clone()),
                );
            }
        }
        (self.lane, self.blob) = (self.lane + counts.0, self.blob + counts.1);
    }
}
