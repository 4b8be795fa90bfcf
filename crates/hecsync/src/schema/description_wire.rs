//! A schema on the wire, and the limits that make a stranger's schema safe to use.

use super::containers::text;
use super::limits::{MAX_DEPTH, MAX_LANES};
use super::unpacker::pack_bytes;
use super::{DecodeError, Scalar, Schema};
use crate::bits::{BitReader, BitWriter};

const KIND_BITS: u32 = 5;
const MAX_NAME_BYTES: u64 = 255;
/// Counts each item of an array.
const MAX_NODES: u64 = 1 << 18;
/// Bounds the dotted paths of all nodes together.
const MAX_PATH_BYTES: u64 = 32 << 20;
const TOO_LARGE: DecodeError = DecodeError::new("a schema is too large");

impl Schema {
    pub(crate) fn encode(&self, w: &mut BitWriter) {
        let mut head = |kind, parameters: &[u32]| {
            w.put(kind, KIND_BITS);
            parameters
                .iter()
                .for_each(|&parameter| w.number(parameter.into()));
        };
        match *self {
            Self::Scalar(Scalar::Bool) => head(0, &[]),
            Self::Scalar(Scalar::Char) => head(1, &[]),
            Self::Scalar(Scalar::NetId) => head(2, &[]),
            Self::Scalar(Scalar::Int {
                width,
                signed,
                bits,
            }) => {
                head(3 + u64::from(signed), &[width, bits]);
            }
            Self::Scalar(Scalar::Float { width }) => head(5, &[width]),
            Self::Scalar(Scalar::Quantised { width, step }) => {
                head(6, &[width]);
                w.put(step.to_bits(), 64);
            }
            Self::Scalar(Scalar::Angle { width, bits }) => head(7, &[width, bits]),
            Self::Scalar(Scalar::Quat { bits }) => head(8, &[bits]),
            Self::String => head(9, &[]),
            Self::Opaque => head(10, &[]),
            Self::Array(_, len) => head(11, &[len.try_into().unwrap_or(u32::MAX)]),
            Self::Option(_) => head(12, &[]),
            Self::Vec(_) => head(13, &[]),
            Self::Struct(..) => head(14, &[]),
            Self::Enum(..) => head(15, &[]),
            Self::List(_) => head(16, &[]),
            Self::Set(_) => head(17, &[]),
            Self::Map(_) => head(18, &[]),
        }
        if let Some(item) = self.item() {
            item.encode(w);
        }
        if let Self::Struct(name, parts) | Self::Enum(name, parts) = self {
            pack_bytes(name.as_bytes(), w);
            w.number(parts.len() as u64);
            for (name, part) in parts {
                pack_bytes(name.as_bytes(), w);
                part.encode(w);
            }
        }
    }

    pub(crate) fn decode(r: &mut BitReader) -> Result<Self, DecodeError> {
        let mut decoder = Decoder {
            r,
            nodes: 0,
            path_bytes: 0,
        };
        let schema = decoder.node(Place {
            depth: 1,
            copies: 1,
            path_bytes: 0,
        });
        if r.failed() {
            return Err(DecodeError::TRUNCATED);
        }
        let schema = schema?;
        let (lanes, blobs) = schema.counts();
        if lanes + blobs > MAX_LANES {
            Err(TOO_LARGE)
        } else {
            Ok(schema)
        }
    }
}

/// Where a node stands in its schema.
#[derive(Clone, Copy)]
struct Place {
    depth: usize,
    /// The product of the lengths of the arrays around it.
    copies: u64,
    path_bytes: u64,
}

impl Place {
    fn inside(self, copies: u32, name_bytes: usize) -> Self {
        Self {
            depth: self.depth + 1,
            copies: self.copies * u64::from(copies.max(1)),
            path_bytes: self.path_bytes + name_bytes as u64 + 1,
        }
    }
}

struct Decoder<'r, 'a> {
    r: &'r mut BitReader<'a>,
    nodes: u64,
    path_bytes: u64,
}

impl Decoder<'_, '_> {
    fn node(&mut self, place: Place) -> Result<Schema, DecodeError> {
        if place.depth > MAX_DEPTH {
            return Err(DecodeError::new("a schema nests too deeply"));
        }
        self.nodes += place.copies;
        self.path_bytes += place.copies.min(MAX_NODES) * place.path_bytes;
        if self.nodes > MAX_NODES || self.path_bytes > MAX_PATH_BYTES || self.r.failed() {
            return Err(TOO_LARGE);
        }
        Ok(match self.r.get(KIND_BITS) {
            kind @ 0..=8 => Schema::Scalar(self.scalar(kind)?),
            9 => Schema::String,
            10 => Schema::Opaque,
            11 => {
                let len = self.number()?;
                let index_digits = len.max(1).ilog10() as usize + 1;
                Schema::Array(
                    Box::new(self.node(place.inside(len, index_digits))?),
                    len as usize,
                )
            }
            12 => Schema::Option(self.item(place)?),
            13 => Schema::Vec(self.item(place)?),
            14 => {
                let name = self.name()?;
                self.path_bytes += place.copies * name.len() as u64;
                Schema::Struct(name, self.parts(place)?)
            }
            15 => {
                let (name, variants) = (self.name()?, self.parts(place)?);
                if !variants
                    .iter()
                    .all(|(_, variant)| matches!(variant, Schema::Struct(..)))
                {
                    return Err(DecodeError::new("a variant in a schema is not a struct"));
                }
                Schema::Enum(name, variants)
            }
            16 => Schema::List(self.item(place)?),
            17 => Schema::Set(self.item(place)?),
            18 => match self.item(place)? {
                entry if matches!(&*entry, Schema::Struct(_, pair) if pair.len() == 2) => {
                    Schema::Map(entry)
                }
                _ => {
                    return Err(DecodeError::new(
                        "the item of a map in a schema is not a pair",
                    ));
                }
            },
            _ => {
                return Err(DecodeError::new(
                    "a schema has a kind of type that is unknown",
                ));
            }
        })
    }

    fn scalar(&mut self, kind: u64) -> Result<Scalar, DecodeError> {
        let scalar = match kind {
            0 => Scalar::Bool,
            1 => Scalar::Char,
            2 => Scalar::NetId,
            3 | 4 => Scalar::Int {
                width: self.number()?,
                signed: kind == 4,
                bits: self.number()?,
            },
            5 => Scalar::Float {
                width: self.number()?,
            },
            6 => Scalar::Quantised {
                width: self.number()?,
                step: f64::from_bits(self.r.get(64)),
            },
            7 => Scalar::Angle {
                width: self.number()?,
                bits: self.number()?,
            },
            _ => Scalar::Quat {
                bits: self.number()?,
            },
        };
        scalar
            .fault()
            .map_or(Ok(scalar), |fault| Err(DecodeError::new(fault)))
    }

    fn item(&mut self, place: Place) -> Result<Box<Schema>, DecodeError> {
        self.node(place.inside(1, 0)).map(Box::new)
    }

    fn parts(&mut self, place: Place) -> Result<Vec<(String, Schema)>, DecodeError> {
        let count = self.number()?;
        let part = |_| {
            let name = self.name()?;
            self.node(place.inside(1, name.len()))
                .map(|schema| (name, schema))
        };
        (0..count).map(part).collect()
    }

    fn number(&mut self) -> Result<u32, DecodeError> {
        self.r.number().try_into().map_err(|_| TOO_LARGE)
    }

    fn name(&mut self) -> Result<String, DecodeError> {
        let (len, mut bytes) = (self.r.number(), Vec::new());
        if len > MAX_NAME_BYTES {
            return Err(DecodeError::new(
                "a name in a schema is longer than 255 bytes",
            ));
        }
        self.r.bytes(len as usize, &mut bytes);
        text(bytes)
    }
}
