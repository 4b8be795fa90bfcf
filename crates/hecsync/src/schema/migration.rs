//! Reads a stored value as a later version of its type. Fields and variants match by name.

use std::fmt;

use super::description::{join, tag_bits};
use super::exact::Hints;
use super::pack::as_item;
use super::scalar::MAX_SCALAR_LANES;
use super::unpacker::pack_bytes;
use super::{Scalar, Schema, Stored, Value};
use crate::bits::BitWriter;

/// What the items of an array are called when it becomes a vector type, or was one.
const AXES: [&str; 4] = ["x", "y", "z", "w"];

/// A part of a checkpoint or a recording that has no counterpart in the program, or the reverse.
/// Each holds a dotted path such as `Person.age`.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Unmatched {
    /// The file has a component, field, variant or prefab that the program lacks.
    Dropped(String),
    /// The program has a field that the file lacks, and gives it no default. It is zero, false,
    /// empty, `None` or its first variant.
    Zeroed(String),
}

impl fmt::Display for Unmatched {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Dropped(path) => write!(f, "`{path}` is in the file but not in the program"),
            Self::Zeroed(path) => write!(f, "`{path}` is not in the file, and starts as zero"),
        }
    }
}

#[derive(Debug)]
enum Step {
    Scalar(Scalar),
    /// A string or a `serde` value.
    Bytes,
    /// Puts the value into a `Some`.
    Wrap(Box<Migration>),
    Option(Box<Migration>),
    /// Items after their count.
    Items(Box<Migration>),
    /// The items of an array.
    Each(Box<Migration>),
    Fields(Vec<Source>),
    /// The width of the tag, and for each stored name its tag and its fields.
    Variants(u32, Vec<(String, usize, Migration)>),
}

#[derive(Debug)]
enum Source {
    /// The stored field or item at this place.
    Stored(usize, Migration),
    Constant(BitWriter),
}

/// Turns values of one schema into the exact form of a type.
#[derive(Debug)]
pub(crate) struct Migration {
    path: String,
    step: Step,
}

/// The place in `stored` of the name, or else of the first alias that is there.
pub(crate) fn find_by_name<'a>(
    stored: impl Iterator<Item = &'a str> + Clone,
    name: &str,
    aliases: impl IntoIterator<Item = impl AsRef<str>>,
) -> Option<usize> {
    let find = |name: &str| stored.clone().position(|known| known == name);
    find(name).or_else(|| aliases.into_iter().find_map(|alias| find(alias.as_ref())))
}

impl Migration {
    /// Fails, with the cause, if no value of `from` would do. `name` is the component's.
    pub fn new(
        name: &str,
        from: &Schema,
        to: &Stored,
        unmatched: &mut Vec<Unmatched>,
    ) -> Result<Self, String> {
        Planner(unmatched).plan(name, from, &to.schema, &to.hints)
    }

    /// The exact form of a stored value. Fails if the type cannot hold this one.
    pub fn apply(&self, value: &Value) -> Result<Vec<u8>, String> {
        let mut out = BitWriter::default();
        self.write(value, &mut out)?;
        Ok(out.to_bytes())
    }

    fn write(&self, value: &Value, out: &mut BitWriter) -> Result<(), String> {
        let misfit = || format!("`{}` cannot hold the stored value {value}", self.path);
        match (&self.step, value) {
            (Step::Scalar(scalar), _) => scalar.pack_value(value, out).ok_or_else(misfit)?,
            (Step::Bytes, Value::String(text)) => pack_bytes(text.as_bytes(), out),
            (Step::Bytes, Value::Bytes(bytes)) => pack_bytes(bytes, out),
            (Step::Wrap(inner), _) => {
                out.flag(true);
                inner.write(value, out)?;
            }
            (Step::Option(inner), Value::Option(value)) => {
                out.flag(value.is_some());
                value.iter().try_for_each(|value| inner.write(value, out))?;
            }
            (Step::Items(item), Value::List(items)) => {
                out.number(items.len() as u64);
                for value in items {
                    as_item(out, |out| item.write(value, out))?;
                }
            }
            (Step::Items(_), Value::Bytes(bytes)) => {
                let items = bytes.iter().map(|&byte| Value::UInt(byte.into()));
                self.write(&Value::List(items.collect()), out)?;
            }
            (Step::Items(_), Value::Map(entries)) => {
                let pairs = entries
                    .iter()
                    .cloned()
                    .map(|(key, value)| Value::List(vec![key, value]));
                self.write(&Value::List(pairs.collect()), out)?;
            }
            (Step::Each(item), Value::List(items)) => {
                items.iter().try_for_each(|value| item.write(value, out))?;
            }
            (Step::Fields(sources), _) => {
                for source in sources {
                    match source {
                        Source::Constant(bits) => out.append(bits),
                        Source::Stored(place, field) => {
                            field.write(part_of(value, *place).ok_or_else(misfit)?, out)?
                        }
                    }
                }
            }
            (Step::Variants(bits, variants), Value::Variant(name, _)) => {
                let found = variants.iter().find(|(stored, ..)| stored == name);
                let (_, tag, fields) = found.ok_or_else(misfit)?;
                out.put(*tag as u64, *bits);
                fields.write(value, out)?;
            }
            _ => return Err(misfit()),
        }
        Ok(())
    }
}

fn part_of(value: &Value, place: usize) -> Option<&Value> {
    match value {
        Value::Struct(_, fields) | Value::Variant(_, fields) => Some(&fields.get(place)?.1),
        Value::List(items) => items.get(place),
        _ => None,
    }
}

fn can_become(from: Scalar, to: Scalar) -> bool {
    use Scalar::{Angle, Float, Int, Quantised};
    match (from, to) {
        (Int { .. }, Int { .. }) => true,
        (Int { .. } | Float { .. } | Quantised { .. } | Angle { .. }, Float { .. }) => true,
        _ => from == to,
    }
}

struct Planner<'a>(&'a mut Vec<Unmatched>);

impl Planner<'_> {
    fn plan(
        &mut self,
        path: &str,
        from: &Schema,
        to: &Schema,
        hints: &Hints,
    ) -> Result<Migration, String> {
        use Schema::{Array, Enum, List, Map, Set, Struct};
        let mut item = |from, to| self.plan(path, from, to, hints.part(0)).map(Box::new);
        let step = match (from, to) {
            (Schema::Option(from), Schema::Option(to)) => Step::Option(item(from, to)?),
            (_, Schema::Option(to)) => Step::Wrap(item(from, to)?),
            (Schema::Scalar(Scalar::Quat { .. }), Array(..) | Struct(..)) => {
                let part = Box::new(Schema::Scalar(Scalar::Float { width: 32 }));
                return self.plan(path, &Array(part, 4), to, hints);
            }
            (&Schema::Scalar(from), &Schema::Scalar(to)) if can_become(from, to) => {
                Step::Scalar(to)
            }
            (Schema::String, Schema::String) | (Schema::Opaque, Schema::Opaque) => Step::Bytes,
            (Array(from, stored), Array(to, len)) if stored == len => Step::Each(item(from, to)?),
            (
                Array(from, _) | Schema::Vec(from) | List(from) | Set(from),
                Schema::Vec(to) | List(to),
            )
            | (Set(from), Set(to))
            | (Map(from), Map(to)) => Step::Items(item(from, to)?),
            (Struct(_, from), Struct(_, to)) => self.fields(path, from, to, hints)?,
            (Array(from, len), Struct(_, to)) if is_vector(to, *len) => {
                let items = to.iter().map(|(name, _)| (name.clone(), (**from).clone()));
                self.fields(path, &Vec::from_iter(items), to, hints)?
            }
            (Struct(_, from), Array(to, len)) if is_vector(from, *len) => {
                let items = from.iter().enumerate();
                let items =
                    items.map(|(place, (_, from))| Ok(Source::Stored(place, *item(from, to)?)));
                Step::Fields(items.collect::<Result<_, String>>()?)
            }
            (Enum(_, from), Enum(_, to)) => self.variants(path, from, to, hints)?,
            _ => {
                let (from, to) = (from.summary(), to.summary());
                return Err(format!(
                    "`{path}` is {from} in the file, and {to} in the program"
                ));
            }
        };
        let path = path.into();
        Ok(Migration { path, step })
    }

    /// For each part of `to` its place in `from`. Notes the others, and returns the first of them.
    fn match_parts(
        &mut self,
        path: &str,
        from: &[(String, Schema)],
        to: &[(String, Schema)],
        hints: &Hints,
    ) -> (Vec<Option<usize>>, Option<String>) {
        let stored = from.iter().map(|(name, _)| name.as_str());
        let find = |(index, (name, _)): (usize, &(String, Schema))| {
            find_by_name(stored.clone(), name, hints.part(index).aliases)
        };
        let (places, mut first) = (Vec::from_iter(to.iter().enumerate().map(find)), None);
        for (_, name) in stored
            .enumerate()
            .filter(|(place, _)| !places.contains(&Some(*place)))
        {
            first.get_or_insert_with(|| name.to_owned());
            self.0.push(Unmatched::Dropped(join(path, name)));
        }
        (places, first)
    }

    fn fields(
        &mut self,
        path: &str,
        from: &[(String, Schema)],
        to: &[(String, Schema)],
        hints: &Hints,
    ) -> Result<Step, String> {
        let ((places, dropped), mut sources) =
            (self.match_parts(path, from, to, hints), Vec::new());
        for (index, ((name, to), place)) in to.iter().zip(places).enumerate() {
            let (path, hints) = (join(path, name), hints.part(index));
            if let Some(place) = place {
                sources.push(Source::Stored(
                    place,
                    self.plan(&path, &from[place].1, to, hints)?,
                ));
                continue;
            }
            if hints.default.is_none() {
                if let Some(dropped) = &dropped {
                    return Err(format!(
                        "`{path}` is not in the file, which has `{dropped}`: if that is its old name, \
                         add `#[replicate(alias = \"{dropped}\")]`, and else `#[replicate(default)]`"
                    ));
                }
                self.0.push(Unmatched::Zeroed(path.clone()));
            }
            let mut bits = BitWriter::default();
            write_default(to, hints, &mut bits).ok_or_else(|| {
                format!("`{path}` is not in the file, and has no zero: add `#[replicate(default = ...)]`")
            })?;
            sources.push(Source::Constant(bits));
        }
        Ok(Step::Fields(sources))
    }

    fn variants(
        &mut self,
        path: &str,
        from: &[(String, Schema)],
        to: &[(String, Schema)],
        hints: &Hints,
    ) -> Result<Step, String> {
        let (places, mut variants) = (self.match_parts(path, from, to, hints).0, Vec::new());
        for (tag, ((name, to), place)) in to.iter().zip(places).enumerate() {
            if let Some((stored, from)) = place.map(|place| &from[place]) {
                let fields = self.plan(&join(path, name), from, to, hints.part(tag))?;
                variants.push((stored.clone(), tag, fields));
            }
        }
        Ok(Step::Variants(tag_bits(to.len()), variants))
    }
}

/// Whether these fields are a tuple's or a vector type's, and so can stand for an array.
fn is_vector(fields: &[(String, Schema)], len: usize) -> bool {
    let is_at = |(index, (name, _)): (usize, &(String, Schema))| {
        name.parse() == Ok(index) || AXES.get(index) == Some(&name.as_str())
    };
    fields.len() == len && fields.iter().enumerate().all(is_at)
}

/// Writes the default, or else zero. A reference and a `serde` value have no zero.
fn write_default(schema: &Schema, hints: &Hints, out: &mut BitWriter) -> Option<()> {
    if let Some(default) = hints.default {
        default(out);
        return Some(());
    }
    match schema {
        Schema::Scalar(Scalar::NetId) | Schema::Opaque => return None,
        Schema::Scalar(scalar) => scalar.pack(&[0; MAX_SCALAR_LANES][..scalar.lane_count()], out),
        Schema::Option(_) => out.flag(false),
        Schema::Array(item, len) => {
            (0..*len).try_for_each(|_| write_default(item, hints.part(0), out))?
        }
        Schema::Struct(_, fields) => {
            for (index, (_, field)) in fields.iter().enumerate() {
                write_default(field, hints.part(index), out)?;
            }
        }
        Schema::Enum(_, variants) => {
            out.put(0, tag_bits(variants.len()));
            write_default(&variants.first()?.1, hints.part(0), out)?;
        }
        Schema::String | Schema::Vec(_) | Schema::List(_) | Schema::Set(_) | Schema::Map(_) => {
            out.number(0)
        }
    }
    Some(())
}
