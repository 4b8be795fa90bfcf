//! The description of a type: what peers compare, and what tools decode with.

use super::scalar::MAX_SCALAR_LANES;
use super::{Budget, DecodeError, NetId, Scalar, Unpacker, quantise};

/// Everything about a type that affects the wire.
///
/// ```
/// use hecsync::{Replicate, Scalar, Schema};
///
/// #[derive(Replicate)]
/// struct Door {
///     open: bool,
/// }
///
/// let fields = vec![("open".into(), Schema::Scalar(Scalar::Bool))];
/// assert_eq!(Schema::of::<Door>(), Schema::Struct("Door".into(), fields));
/// ```
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Schema {
    /// A number, or something as small.
    Scalar(Scalar),
    /// A `String`.
    String,
    /// Bytes that only the Rust type can interpret, through `serde`.
    Opaque,
    /// An array: its item and its length.
    Array(Box<Schema>, usize),
    /// An `Option`.
    Option(Box<Schema>),
    /// A `Vec`.
    Vec(Box<Schema>),
    /// A name, which is empty for a tuple or a variant, and named fields.
    Struct(String, Vec<(String, Schema)>),
    /// A name and named variants, each a struct.
    Enum(String, Vec<(String, Schema)>),
    /// A [`SyncList`](crate::SyncList).
    List(Box<Schema>),
    /// A [`SyncSet`](crate::SyncSet).
    Set(Box<Schema>),
    /// A [`SyncMap`](crate::SyncMap), whose item is a tuple of key and value.
    Map(Box<Schema>),
}

/// One `u32` of a value.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Lane {
    /// The width, from 1 to 32.
    pub bits: u32,
    /// Whether the lane is nearly always 0.
    pub rare: bool,
    /// The dotted path of its field.
    pub field: String,
}

pub(super) fn tag_bits(variants: usize) -> u32 {
    variants.max(2).next_power_of_two().ilog2()
}

pub(crate) fn join(path: &str, name: &str) -> String {
    if path.is_empty() {
        name.into()
    } else {
        format!("{path}.{name}")
    }
}

impl Schema {
    pub(crate) fn lanes(&self) -> Vec<Lane> {
        let mut lanes = Vec::new();
        self.lay_out("", &mut lanes, &mut Vec::new());
        lanes
    }

    /// The dotted path of each blob.
    pub(crate) fn blob_fields(&self) -> Vec<String> {
        let mut blobs = Vec::new();
        self.lay_out("", &mut Vec::new(), &mut blobs);
        blobs
    }

    fn lay_out(&self, path: &str, lanes: &mut Vec<Lane>, blobs: &mut Vec<String>) {
        let lane = |bits, rare| Lane {
            bits,
            rare,
            field: path.into(),
        };
        match self {
            Self::Scalar(scalar) => lanes.extend(
                (0..scalar.lane_count())
                    .map(|index| lane(scalar.lane_bits(index), index >= scalar.usual_lanes())),
            ),
            Self::Option(item) => {
                lanes.push(lane(1, false));
                item.lay_out(path, lanes, blobs);
            }
            Self::Array(item, len) => {
                for index in 0..*len {
                    item.lay_out(&join(path, &index.to_string()), lanes, blobs);
                }
            }
            Self::Struct(_, parts) | Self::Enum(_, parts) => {
                if matches!(self, Self::Enum(..)) {
                    lanes.push(lane(tag_bits(parts.len()), false));
                }
                for (name, part) in parts {
                    part.lay_out(&join(path, name), lanes, blobs);
                }
            }
            _ => blobs.push(path.into()),
        }
    }

    /// The number of lanes and of blobs.
    pub(crate) fn counts(&self) -> (usize, usize) {
        let add = |(lanes, blobs), part: &Self| {
            let more = part.counts();
            (lanes + more.0, blobs + more.1)
        };
        match self {
            Self::Scalar(scalar) => (scalar.lane_count(), 0),
            Self::Option(item) => add((1, 0), item),
            Self::Array(item, len) => {
                let (lanes, blobs) = item.counts();
                (lanes * len, blobs * len)
            }
            Self::Struct(_, parts) => parts.iter().map(|part| &part.1).fold((0, 0), add),
            Self::Enum(_, parts) => parts.iter().map(|part| &part.1).fold((1, 0), add),
            _ => (0, 1),
        }
    }

    /// The item of a container.
    pub(crate) fn item(&self) -> Option<&Self> {
        match self {
            Self::Array(item, _)
            | Self::Option(item)
            | Self::Vec(item)
            | Self::List(item)
            | Self::Set(item)
            | Self::Map(item) => Some(item),
            _ => None,
        }
    }

    /// The fields of a struct or the variants of an enum.
    pub(super) fn parts(&self) -> &[(String, Self)] {
        match self {
            Self::Struct(_, parts) | Self::Enum(_, parts) => parts,
            _ => &[],
        }
    }

    pub(super) fn is_byte(&self) -> bool {
        *self
            == Self::Scalar(Scalar::Int {
                width: 8,
                signed: false,
                bits: 8,
            })
    }

    /// Everything about this node but its item and parts.
    pub(super) fn summary(&self) -> String {
        match self {
            Self::Scalar(scalar) => scalar.to_string(),
            Self::String => "String".into(),
            Self::Opaque => "a serde value".into(),
            Self::Array(_, len) => format!("an array of {len}"),
            Self::Option(_) => "Option".into(),
            Self::Vec(_) => "Vec".into(),
            Self::Struct(name, _) if name.is_empty() => "a tuple".into(),
            Self::Struct(name, _) => format!("struct {name}"),
            Self::Enum(name, _) => format!("enum {name}"),
            Self::List(_) => "SyncList".into(),
            Self::Set(_) => "SyncSet".into(),
            Self::Map(_) => "SyncMap".into(),
        }
    }

    /// Names the first difference from the server's: "`pos.x` is f32 on the client and f64 on the
    /// server".
    pub(crate) fn difference(&self, other: &Self) -> Option<String> {
        self.difference_at("", other)
    }

    fn difference_at(&self, path: &str, other: &Self) -> Option<String> {
        let (ours, theirs) = (self.summary(), other.summary());
        if ours != theirs {
            let subject = if path.is_empty() {
                "the type".into()
            } else {
                format!("`{path}`")
            };
            return Some(format!(
                "{subject} is {ours} on the client and {theirs} on the server"
            ));
        }
        if let (Some(ours), Some(theirs)) = (self.item(), other.item()) {
            let brackets = if matches!(self, Self::Option(_)) {
                ""
            } else {
                "[]"
            };
            return ours.difference_at(&format!("{path}{brackets}"), theirs);
        }
        let noun = if matches!(self, Self::Enum(..)) {
            "variant"
        } else {
            "field"
        };
        let (ours, theirs) = (self.parts(), other.parts());
        for ((name, ours), (their_name, theirs)) in ours.iter().zip(theirs) {
            let (path, their_path) = (join(path, name), join(path, their_name));
            if name != their_name {
                return Some(format!(
                    "{noun} `{path}` on the client is `{their_path}` on the server"
                ));
            }
            if let Some(difference) = ours.difference_at(&path, theirs) {
                return Some(difference);
            }
        }
        let (extra, _) = ours.get(theirs.len()).or(theirs.get(ours.len()))?;
        let side = if ours.len() > theirs.len() {
            "client"
        } else {
            "server"
        };
        Some(format!(
            "{noun} `{}` exists only on the {side}",
            join(path, extra)
        ))
    }

    /// Whether a value can refer to an entity.
    pub(crate) fn has_ids(&self) -> bool {
        *self == Self::Scalar(Scalar::NetId)
            || self.item().is_some_and(Self::has_ids)
            || self.parts().iter().any(|(_, part)| part.has_ids())
    }

    pub(crate) fn has_collection(&self) -> bool {
        matches!(self, Self::List(_) | Self::Set(_) | Self::Map(_))
            || self.item().is_some_and(Self::has_collection)
            || self.parts().iter().any(|(_, part)| part.has_collection())
    }

    /// Every id in a packed value, in order, up to the first fault in the bytes.
    pub(crate) fn packed_ids(&self, bytes: &[u8]) -> Vec<NetId> {
        let (mut ids, mut budget) = (Vec::new(), Budget::for_input(bytes.len()));
        // A fault is reported when the value is unpacked.
        let _ = self.collect_ids(&mut Unpacker::new(bytes, &mut budget), &mut ids);
        ids
    }

    fn collect_ids(&self, r: &mut Unpacker<'_>, ids: &mut Vec<NetId>) -> Result<(), DecodeError> {
        match self {
            Self::Scalar(scalar) => {
                let lanes = &mut [0; MAX_SCALAR_LANES][..scalar.lane_count()];
                scalar.unpack(r, lanes)?;
                if *scalar == Scalar::NetId {
                    ids.push(NetId(quantise::from_words(lanes)));
                }
                Ok(())
            }
            Self::String | Self::Opaque => r.bytes().map(drop),
            Self::Vec(item) if item.is_byte() => r.bytes().map(drop),
            Self::Array(item, len) => (0..*len).try_for_each(|_| item.collect_ids(r, ids)),
            Self::Option(item) => (0..r.fixed(1)?).try_for_each(|_| item.collect_ids(r, ids)),
            Self::Vec(item) | Self::List(item) | Self::Set(item) | Self::Map(item) => {
                (0..r.count()?).try_for_each(|_| r.item(|r| item.collect_ids(r, ids)))
            }
            Self::Struct(_, fields) => fields
                .iter()
                .try_for_each(|(_, field)| field.collect_ids(r, ids)),
            Self::Enum(_, variants) => {
                let variant = variants.get(r.fixed(tag_bits(variants.len()))? as usize);
                variant
                    .ok_or(DecodeError::UNKNOWN_VARIANT)?
                    .1
                    .collect_ids(r, ids)
            }
        }
    }
}
