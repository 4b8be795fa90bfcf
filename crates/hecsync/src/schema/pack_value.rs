//! Packs a [`Value`] by its schema alone, to the bytes that its Rust type would give.

use std::collections::BTreeSet;

use super::description::{join, tag_bits};
use super::pack::as_item;
use super::quantise::{self, Grid, split_int, words};
use super::scalar::MAX_SCALAR_LANES;
use super::unpacker::pack_bytes;
use super::{Scalar, Schema, Value};
use crate::bits::BitWriter;

/// A value that is not of its type.
#[derive(Debug, thiserror::Error)]
#[error("`{path}` is {expected}, which cannot hold {value}")]
pub struct Misfit {
    path: String,
    expected: String,
    value: Box<Value>,
}

impl Scalar {
    /// The lanes of a value, if it can hold that. Numbers are rounded as the type says.
    fn lanes_of(self, value: &Value) -> Option<[u32; MAX_SCALAR_LANES]> {
        let mut all = [0; MAX_SCALAR_LANES];
        let lanes = &mut all[..self.lane_count()];
        let narrow = |value: &Value| match *value {
            Value::F32(number) => Some(number),
            _ => {
                let wide = value.as_f64()?;
                Some(wide as f32).filter(|narrow| narrow.is_finite() == wide.is_finite())
            }
        };
        match (self, value) {
            (Self::Bool, &Value::Bool(value)) => lanes[0] = value.into(),
            (Self::Char, &Value::Char(value)) => lanes[0] = value.into(),
            (Self::NetId, Value::NetId(id)) => lanes.copy_from_slice(&words(id.0)),
            (Self::Float { width: 32 }, _) => lanes[0] = narrow(value)?.to_bits(),
            (Self::Float { .. }, _) => lanes.copy_from_slice(&words(value.as_f64()?.to_bits())),
            (Self::Quantised { width: 32, step }, _) => {
                lanes[0] = Grid::new(step).write_32(narrow(value)?)
            }
            (Self::Quantised { step, .. }, _) => Grid::new(step).write_64(value.as_f64()?, lanes),
            (Self::Angle { width: 32, bits }, _) => {
                quantise::write_angle_32(narrow(value)?, bits, lanes)
            }
            (Self::Angle { bits, .. }, _) => quantise::write_angle_64(value.as_f64()?, bits, lanes),
            (Self::Quat { bits }, Value::List(parts)) => {
                let parts = parts.iter().map(narrow).collect::<Option<Vec<_>>>()?;
                quantise::write_quat(parts.try_into().ok()?, bits, lanes);
            }
            (
                Self::Int {
                    width,
                    signed,
                    bits,
                },
                _,
            ) => {
                let (number, is_negative) = match *value {
                    Value::Int(number) => (number as u128, number < 0),
                    Value::UInt(number) => (number, false),
                    _ => return None,
                };
                let size = if is_negative { !number } else { number };
                if is_negative && !signed || size.unbounded_shr(width - u32::from(signed)) != 0 {
                    return None;
                }
                split_int(number, width, signed, bits, lanes);
            }
            _ => return None,
        }
        Some(all)
    }

    /// Packs a value, if it can hold that.
    pub(super) fn pack_value(self, value: &Value, out: &mut BitWriter) -> Option<()> {
        self.pack(&self.lanes_of(value)?[..self.lane_count()], out);
        Some(())
    }
}

impl Schema {
    /// The inverse of [`unpack_value`](Self::unpack_value). Fields go by their places, and an
    /// error's path starts with `name`.
    pub(crate) fn pack_value(&self, name: &str, value: &Value) -> Result<Vec<u8>, Misfit> {
        let mut out = BitWriter::default();
        self.pack_into(name, value, &mut out)?;
        Ok(out.to_bytes())
    }

    fn are_distinct<'a>(
        &self,
        path: &str,
        keys: impl IntoIterator<Item = &'a Value>,
    ) -> Result<bool, Misfit> {
        let mut seen = BTreeSet::new();
        keys.into_iter().try_fold(true, |all, key| {
            Ok(seen.insert(self.pack_value(path, key)?) && all)
        })
    }

    fn pack_into(&self, path: &str, value: &Value, out: &mut BitWriter) -> Result<(), Misfit> {
        let misfit = || Misfit {
            path: path.into(),
            expected: self.summary(),
            value: Box::new(value.clone()),
        };
        match (self, value) {
            (Self::Scalar(scalar), _) => scalar.pack_value(value, out).ok_or_else(misfit)?,
            (Self::String, Value::String(text)) => pack_bytes(text.as_bytes(), out),
            (Self::Opaque, Value::Bytes(bytes)) => pack_bytes(bytes, out),
            (Self::Vec(item), Value::Bytes(bytes)) if item.is_byte() => pack_bytes(bytes, out),
            (Self::Array(item, len), Value::List(items)) if items.len() == *len => items
                .iter()
                .try_for_each(|value| item.pack_into(path, value, out))?,
            (Self::Option(item), Value::Option(inner)) => {
                out.flag(inner.is_some());
                inner
                    .iter()
                    .try_for_each(|value| item.pack_into(path, value, out))?
            }
            // The receiver would take these for malformed, and end the connection.
            (Self::Set(item), Value::List(keys)) if !item.are_distinct(path, keys)? => {
                return Err(misfit());
            }
            (Self::Map(item), Value::Map(entries))
                if let Some((_, key)) = item.parts().first()
                    && !key.are_distinct(path, entries.iter().map(|entry| &entry.0))? =>
            {
                return Err(misfit());
            }
            (Self::Vec(item) | Self::List(item) | Self::Set(item), Value::List(items)) => {
                out.number(items.len() as u64);
                for value in items {
                    as_item(out, |out| item.pack_into(path, value, out))?;
                }
            }
            (Self::Map(item), Value::Map(entries)) => {
                out.number(entries.len() as u64);
                for (key, value) in entries {
                    let pair = [key, value].map(|part| (String::new(), part.clone()));
                    let pair = Value::Struct(String::new(), pair.into());
                    as_item(out, |out| item.pack_into(path, &pair, out))?;
                }
            }
            (Self::Struct(_, parts), Value::Struct(_, fields) | Value::Variant(_, fields))
                if parts.len() == fields.len() =>
            {
                for ((name, part), (_, field)) in parts.iter().zip(fields) {
                    part.pack_into(&join(path, name), field, out)?;
                }
            }
            (Self::Enum(_, variants), Value::Variant(name, _)) => {
                let tag = variants
                    .iter()
                    .position(|(known, _)| known == name)
                    .ok_or_else(misfit)?;
                out.put(tag as u64, tag_bits(variants.len()));
                variants[tag].1.pack_into(&join(path, name), value, out)?;
            }
            _ => return Err(misfit()),
        }
        Ok(())
    }
}
