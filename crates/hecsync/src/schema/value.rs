//! Values decoded by their schema alone.

use std::fmt;

use super::containers::text;
use super::description::tag_bits;
use super::field::take;
use super::quantise::{self, Grid, join_int};
use super::scalar::MAX_SCALAR_LANES;
use super::{Blob, Budget, DecodeError, Field, NetId, Scalar, Schema, Unpacker};

/// A replicated value, for tools that do not have its Rust type.
///
/// ```
/// use hecsync::Value;
///
/// let position = Value::Struct("Position".into(), vec![("x".into(), Value::F32(1.5))]);
/// assert_eq!(position.field("x").and_then(Value::as_f64), Some(1.5));
/// assert_eq!(position.to_string(), "Position { x: 1.5 }");
/// ```
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Value {
    /// A `bool`.
    Bool(bool),
    /// A `char`.
    Char(char),
    /// A signed integer.
    Int(i128),
    /// An unsigned integer.
    UInt(u128),
    /// An `f32`.
    F32(f32),
    /// An `f64`.
    F64(f64),
    /// A reference to an entity.
    NetId(NetId),
    /// A `String`.
    String(String),
    /// A `Vec<u8>`, or a `serde` value.
    Bytes(Vec<u8>),
    /// An `Option`.
    Option(Option<Box<Value>>),
    /// An array, a compressed quaternion, a `Vec`, a list or a set.
    List(Vec<Value>),
    /// The keys and values of a map.
    Map(Vec<(Value, Value)>),
    /// The name of a struct, which is empty for a tuple, and its fields.
    Struct(String, Vec<(String, Value)>),
    /// The name of an enum's variant, and its fields.
    Variant(String, Vec<(String, Value)>),
}

impl Value {
    /// Looks up a field, an index, or a dotted path of them such as `pos.x`. It sees through `Some`.
    pub fn field(&self, name: &str) -> Option<&Self> {
        name.split('.').try_fold(self, |value, name| match value {
            Self::Struct(_, fields) | Self::Variant(_, fields) => fields
                .iter()
                .find(|field| field.0 == name)
                .map(|field| &field.1),
            Self::List(items) => items.get(name.parse::<usize>().ok()?),
            Self::Option(inner) => inner.as_ref()?.field(name),
            _ => None,
        })
    }

    /// Any number as the nearest `f64`.
    pub fn as_f64(&self) -> Option<f64> {
        match *self {
            Self::Int(number) => Some(number as f64),
            Self::UInt(number) => Some(number as f64),
            Self::F32(number) => Some(number.into()),
            Self::F64(number) => Some(number),
            _ => None,
        }
    }

    fn into_fields(self) -> Vec<(String, Self)> {
        match self {
            Self::Struct(_, fields) => fields,
            _ => Vec::new(),
        }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fn shown(value: &Value) -> impl fmt::Debug {
            fmt::from_fn(move |f| write!(f, "{value}"))
        }
        match self {
            Self::Bool(value) => write!(f, "{value}"),
            Self::Char(value) => write!(f, "{value:?}"),
            Self::Int(value) => write!(f, "{value}"),
            Self::UInt(value) => write!(f, "{value}"),
            Self::F32(value) => write!(f, "{value:?}"),
            Self::F64(value) => write!(f, "{value:?}"),
            Self::NetId(id) => write!(f, "#{id}"),
            Self::String(value) => write!(f, "{value:?}"),
            Self::Bytes(bytes) => write!(f, "b\"{}\"", bytes.escape_ascii()),
            Self::Option(None) => f.write_str("None"),
            Self::Option(Some(value)) => write!(f, "Some({value})"),
            Self::List(items) => f.debug_list().entries(items.iter().map(shown)).finish(),
            Self::Map(entries) => f
                .debug_map()
                .entries(entries.iter().map(|(k, v)| (shown(k), shown(v))))
                .finish(),
            Self::Struct(name, fields) | Self::Variant(name, fields) => match fields.first() {
                None if name.is_empty() => f.write_str("()"),
                Some((first, _)) if first == "0" => {
                    let tuple = &mut f.debug_tuple(name);
                    fields
                        .iter()
                        .fold(tuple, |out, (_, value)| out.field(&shown(value)))
                        .finish()
                }
                _ => {
                    let record = &mut f.debug_struct(name);
                    fields
                        .iter()
                        .fold(record, |out, (k, v)| out.field(k, &shown(v)))
                        .finish()
                }
            },
        }
    }
}

impl Scalar {
    /// The number whose lanes `lane` gives.
    pub(crate) fn number(self, lane: impl Fn(usize) -> u32) -> Option<f64> {
        let lanes = &mut [0; MAX_SCALAR_LANES][..self.lane_count()];
        lanes
            .iter_mut()
            .enumerate()
            .for_each(|(index, value)| *value = lane(index));
        self.value(lanes).ok()?.as_f64()
    }

    pub(crate) fn value(self, lanes: &[u32]) -> Result<Value, DecodeError> {
        Ok(match self {
            Self::Bool => Value::Bool(<_ as Field>::read(lanes, &[])?),
            Self::Char => Value::Char(<_ as Field>::read(lanes, &[])?),
            Self::NetId => Value::NetId(<_ as Field>::read(lanes, &[])?),
            Self::Int {
                width,
                signed,
                bits,
            } => {
                let spare = 128 - width;
                let top = join_int(width, signed, bits, lanes) << spare;
                if signed {
                    Value::Int(top as i128 >> spare)
                } else {
                    Value::UInt(top >> spare)
                }
            }
            Self::Float { width: 32 } => Value::F32(<_ as Field>::read(lanes, &[])?),
            Self::Float { .. } => Value::F64(<_ as Field>::read(lanes, &[])?),
            Self::Quantised { width: 32, step } => Value::F32(Grid::new(step).read_32(lanes[0])?),
            Self::Quantised { step, .. } => Value::F64(Grid::new(step).read_64(lanes)?),
            Self::Angle { width: 32, bits } => Value::F32(quantise::read_angle_32(lanes, bits)),
            Self::Angle { bits, .. } => Value::F64(quantise::read_angle_64(lanes, bits)),
            Self::Quat { bits } => {
                Value::List(quantise::read_quat(lanes, bits)?.map(Value::F32).into())
            }
        })
    }
}

/// The lanes and blobs not yet read.
struct Row<'a> {
    lanes: &'a [u32],
    blobs: &'a [Blob],
    budget: Budget,
}

impl<'a> Row<'a> {
    fn tag(&mut self) -> usize {
        take(&mut self.lanes, 1)[0] as usize
    }

    fn blob(&mut self) -> &'a Blob {
        &take(&mut self.blobs, 1)[0]
    }

    fn skip(&mut self, schema: &Schema) {
        let (lanes, blobs) = schema.counts();
        take(&mut self.lanes, lanes);
        take(&mut self.blobs, blobs);
    }
}

impl Schema {
    /// The scalar at a dotted path through structs and arrays, and its first lane.
    pub(crate) fn number_at(&self, path: &str) -> Option<(Scalar, usize)> {
        let mut names = path.split('.').filter(|name| !name.is_empty());
        let found = names.try_fold((self, 0), |(schema, lane), name| match schema {
            Self::Struct(_, fields) => {
                let index = fields.iter().position(|field| field.0 == name)?;
                let before: usize = fields[..index].iter().map(|field| field.1.counts().0).sum();
                Some((&fields[index].1, lane + before))
            }
            Self::Array(item, len) => {
                let index = name.parse::<usize>().ok().filter(|index| index < len)?;
                Some((&**item, lane + index * item.counts().0))
            }
            _ => None,
        });
        match found? {
            (Self::Scalar(scalar), lane) => Some((*scalar, lane)),
            _ => None,
        }
    }

    pub(crate) fn value(&self, lanes: &[u32], blobs: &[Blob]) -> Result<Value, DecodeError> {
        if self.counts() != (lanes.len(), blobs.len()) {
            return Err(DecodeError::new(
                "the lanes and blobs do not match the schema",
            ));
        }
        let budget = Budget::for_input(blobs.iter().map(Blob::len).sum());
        self.read(&mut Row {
            lanes,
            blobs,
            budget,
        })
    }

    /// Reads a packed value that fills `bytes`.
    pub(crate) fn unpack_value(&self, bytes: &[u8]) -> Result<Value, DecodeError> {
        let mut budget = Budget::for_input(bytes.len());
        let mut r = Unpacker::new(bytes, &mut budget);
        let value = self.unpack(&mut r)?;
        r.finish().map(|()| value)
    }

    fn read(&self, row: &mut Row<'_>) -> Result<Value, DecodeError> {
        Ok(match self {
            Self::Scalar(scalar) => scalar.value(take(&mut row.lanes, scalar.lane_count()))?,
            Self::String => Value::String(text(row.blob().bytes()?.to_vec())?),
            Self::Opaque => Value::Bytes(row.blob().bytes()?.to_vec()),
            Self::Vec(item) if item.is_byte() => Value::Bytes(row.blob().bytes()?.to_vec()),
            Self::Vec(item) => {
                let r = Unpacker::new(row.blob().bytes()?, &mut row.budget);
                Value::List(r.padded_items(|r| item.unpack(r))?)
            }
            Self::Array(item, len) => self.gather((0..*len).map(|_| item.read(row)))?,
            Self::Option(item) => {
                if row.tag() == 0 {
                    row.skip(item);
                    return Ok(Value::Option(None));
                }
                Value::Option(Some(Box::new(item.read(row)?)))
            }
            Self::Struct(name, _) => Value::Struct(name.clone(), self.fields(|f| f.read(row))?),
            Self::Enum(_, variants) => {
                let tag = row.tag();
                let (name, active) = variants.get(tag).ok_or(DecodeError::UNKNOWN_VARIANT)?;
                variants[..tag]
                    .iter()
                    .for_each(|(_, variant)| row.skip(variant));
                let fields = active.fields(|field| field.read(row))?;
                variants[tag + 1..]
                    .iter()
                    .for_each(|(_, variant)| row.skip(variant));
                Value::Variant(name.clone(), fields)
            }
            Self::List(item) | Self::Set(item) | Self::Map(item) => {
                self.gather(row.blob().log()?.items().map(|bytes| {
                    let mut r = Unpacker::new(bytes, &mut row.budget);
                    let value = r.item(|r| item.unpack(r))?;
                    r.finish().map(|()| value)
                }))?
            }
        })
    }

    fn unpack(&self, r: &mut Unpacker<'_>) -> Result<Value, DecodeError> {
        r.budget.spend(size_of::<Value>())?;
        Ok(match self {
            Self::Scalar(scalar) => {
                let lanes = &mut [0; MAX_SCALAR_LANES][..scalar.lane_count()];
                scalar.unpack(r, lanes)?;
                scalar.value(lanes)?
            }
            Self::String => Value::String(text(r.bytes()?)?),
            Self::Opaque => Value::Bytes(r.bytes()?),
            Self::Vec(item) if item.is_byte() => Value::Bytes(r.bytes()?),
            Self::Array(item, len) => self.gather((0..*len).map(|_| item.unpack(r)))?,
            Self::Option(item) => {
                let value = (r.fixed(1)? != 0).then(|| item.unpack(r)).transpose()?;
                Value::Option(value.map(Box::new))
            }
            Self::Vec(item) | Self::List(item) | Self::Set(item) | Self::Map(item) => {
                self.gather((0..r.count()?).map(|_| r.item(|r| item.unpack(r))))?
            }
            Self::Struct(name, fields) => {
                let names: usize = fields.iter().map(|(name, _)| name.len()).sum();
                r.budget.spend(name.len() + names)?;
                Value::Struct(name.clone(), self.fields(|field| field.unpack(r))?)
            }
            Self::Enum(_, variants) => {
                let tag = r.fixed(tag_bits(variants.len()))? as usize;
                let (name, active) = variants.get(tag).ok_or(DecodeError::UNKNOWN_VARIANT)?;
                r.budget.spend(name.len())?;
                Value::Variant(name.clone(), active.unpack(r)?.into_fields())
            }
        })
    }

    fn fields(
        &self,
        mut read: impl FnMut(&Self) -> Result<Value, DecodeError>,
    ) -> Result<Vec<(String, Value)>, DecodeError> {
        self.parts()
            .iter()
            .map(|(name, field)| Ok((name.clone(), read(field)?)))
            .collect()
    }

    /// Makes the value of a container from those of its items.
    fn gather(
        &self,
        items: impl Iterator<Item = Result<Value, DecodeError>>,
    ) -> Result<Value, DecodeError> {
        if !matches!(self, Self::Map(_)) {
            return items.collect::<Result<_, _>>().map(Value::List);
        }
        let entries = items.map(|entry| match <[_; 2]>::try_from(entry?.into_fields()) {
            Ok([(_, key), (_, value)]) => Ok((key, value)),
            Err(_) => Err(DecodeError::new("the item of a map is not a pair")),
        });
        entries.collect::<Result<_, _>>().map(Value::Map)
    }
}
