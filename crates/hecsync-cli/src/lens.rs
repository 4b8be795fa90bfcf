//! Finds positions and ids in a world that is known only by its protocol's description.

use anyhow::anyhow;
use hecsync::{Client, ComponentId, NetId, Protocol, Scalar, Schema};

use crate::{failure::bad_input, scene::SourceInfo, trace::Row};

/// Words that mark a component or a field as a place, best first.
const PLACE_WORDS: [&str; 5] = ["position", "translation", "location", "transform", "pos"];

pub struct Lens {
    /// The component to draw, and the paths of its two or three axes.
    position: Option<(ComponentId, Vec<String>)>,
    /// The step of its first axis, if that is quantised.
    pub step: Option<f64>,
}

fn is_number(schema: &Schema) -> bool {
    matches!(
        schema,
        Schema::Scalar(Scalar::Int { .. } | Scalar::Float { .. } | Scalar::Quantised { .. })
    )
}

/// Every vector within `schema`, outermost first: its path, and the names of its axes.
fn find_vectors(schema: &Schema, path: &str, found: &mut Vec<(String, Vec<String>)>) {
    match schema {
        Schema::Array(item, len @ 2..=3) if is_number(item) => {
            found.push((
                path.into(),
                (0..*len).map(|axis| axis.to_string()).collect(),
            ));
        }
        Schema::Struct(_, fields) => {
            let axes = |names: [&str; 3]| {
                let number = |name| {
                    fields
                        .iter()
                        .find(|field| field.0.eq_ignore_ascii_case(name) && is_number(&field.1))
                };
                names
                    .into_iter()
                    .map_while(number)
                    .map(|field| field.0.clone())
                    .collect::<Vec<_>>()
            };
            let axes = [axes(["x", "y", "z"]), axes(["0", "1", "2"])]
                .into_iter()
                .find(|axes| axes.len() >= 2);
            found.extend(axes.map(|axes| (path.into(), axes)));
            for (name, field) in fields {
                find_vectors(field, &format!("{path}.{name}"), found);
            }
        }
        _ => {}
    }
}

fn step_at(schema: &Schema, path: &str) -> Option<f64> {
    let leaf = path
        .split('.')
        .skip(1)
        .try_fold(schema, |schema, name| match schema {
            Schema::Array(item, _) => Some(&**item),
            Schema::Struct(_, fields) => fields
                .iter()
                .find(|field| field.0 == name)
                .map(|field| &field.1),
            _ => None,
        });
    match leaf? {
        Schema::Scalar(Scalar::Quantised { step, .. }) => Some(*step),
        _ => None,
    }
}

/// Lower is likelier. The innermost name counts first, so `Transform.translation` beats its scale.
fn rank(path: &str) -> Option<(usize, usize)> {
    let names = path
        .rsplit('.')
        .filter(|name| name.parse::<usize>().is_err());
    names.enumerate().find_map(|(depth, name)| {
        let name = name.to_lowercase();
        let words = PLACE_WORDS.iter();
        let exact = words.clone().position(|word| name == *word);
        let within = || {
            words
                .clone()
                .position(|word| name.contains(word))
                .map(|index| index + PLACE_WORDS.len())
        };
        Some((depth, exact.or_else(within)?))
    })
}

impl Lens {
    /// `wanted` is a component, or a path into one such as `Body.centre`. Without it, the position
    /// is the vector that is named like one, or else the only vector.
    pub fn new(protocol: &Protocol, wanted: Option<&str>) -> anyhow::Result<Self> {
        let mut vectors = Vec::new();
        for info in protocol.components() {
            let mut found = Vec::new();
            find_vectors(info.schema(), "", &mut found);
            vectors.extend(
                found
                    .into_iter()
                    .map(|(path, axes)| (info.name(), path, axes)),
            );
        }
        let full = |(name, path, _): &(&str, String, _)| format!("{name}{path}");
        let is_wanted = |vector: &&(&str, String, _)| {
            wanted.is_none_or(|wanted| {
                format!("{}.", full(vector)).starts_with(&format!("{wanted}."))
            })
        };
        let candidates: Vec<_> = vectors.iter().filter(is_wanted).collect();
        let named = candidates
            .iter()
            .filter_map(|vector| Some((rank(&full(vector))?, vector)))
            .min_by_key(|pair| pair.0);
        let fallback = candidates
            .first()
            .filter(|_| wanted.is_some() || candidates.len() == 1);
        let chosen = named.map(|pair| pair.1).or(fallback);
        if let (None, Some(wanted)) = (chosen, wanted) {
            let choices = vectors.iter().map(full).collect::<Vec<_>>().join(", ");
            let choices = if choices.is_empty() {
                "nothing"
            } else {
                &choices
            };
            return Err(bad_input(anyhow!(
                "--position: `{wanted}` has no x and y; this protocol offers {choices}"
            )));
        }
        let position: Option<(ComponentId, Vec<String>)> = chosen.and_then(|(name, path, axes)| {
            Some((
                protocol.component_named(name)?,
                axes.iter().map(|axis| format!("{path}.{axis}")).collect(),
            ))
        });
        let step = position
            .as_ref()
            .and_then(|(id, paths)| step_at(protocol.components()[id.index()].schema(), &paths[0]));
        Ok(Self { position, step })
    }

    /// The name of the component that is drawn.
    pub fn position_name<'a>(&self, protocol: &'a Protocol) -> Option<&'a str> {
        Some(protocol.components()[self.position.as_ref()?.0.index()].name())
    }

    /// Each entity that has a position, sorted by network id. The program's own sources count
    /// steps, which become metres here.
    pub fn positions(&self, client: &Client) -> Vec<(NetId, [f64; 3])> {
        let Some((component, paths)) = &self.position else {
            return Vec::new();
        };
        let scale = SourceInfo::seen_by(client).map_or(1.0, |info| info.step);
        let (paths, mut positions): (Vec<_>, Vec<_>) =
            (paths.iter().map(String::as_str).collect(), Vec::new());
        client.for_each_numbers(*component, &paths, |id, axes| {
            positions.push((
                id,
                [0, 1, 2].map(|axis| axes.get(axis).map_or(0.0, |value| value * scale)),
            ));
        });
        positions.retain(|(_, position)| position.iter().all(|axis| axis.is_finite()));
        positions.sort_unstable_by_key(|&(id, _)| id);
        positions
    }

    /// The world as rows of a trace, under the source's own ids if it has any.
    pub fn rows(&self, client: &Client, tick: u64) -> anyhow::Result<Vec<Row>> {
        if self.position.is_none() {
            return Err(bad_input(anyhow!(
                "no component is evidently a position; name one with --position"
            )));
        }
        let mut own_ids = Vec::new();
        if let Some(component) = client
            .protocol()
            .component_named("SourceId")
            .filter(|_| SourceInfo::is_in(client))
        {
            client.for_each_numbers(component, &["0"], |id, number| {
                own_ids.push((id, number[0]))
            });
            own_ids.sort_unstable_by_key(|&(id, _)| id);
        }
        let own_id = |id: NetId| {
            let number = own_ids[own_ids.binary_search_by_key(&id, |&(id, _)| id).ok()?].1;
            if number.abs() < Self::EXACT_INTEGERS {
                Some(number as i64)
            } else {
                exact_source_id(client, id)
            }
        };
        let row = |(id, position)| Row {
            tick,
            id: own_id(id).unwrap_or(id.to_bits() as i64),
            position,
        };
        let mut rows: Vec<_> = self.positions(client).into_iter().map(row).collect();
        rows.sort_unstable_by_key(|row| row.id);
        Ok(rows)
    }

    /// From here on an `f64` skips integers.
    const EXACT_INTEGERS: f64 = (1u64 << 53) as f64;
}

fn exact_source_id(client: &Client, id: NetId) -> Option<i64> {
    let component = client.protocol().component_named("SourceId")?;
    let (_, value) = client
        .values(client.entity(id)?)
        .ok()?
        .into_iter()
        .find(|value| value.0 == component)?;
    match value.field("0")? {
        hecsync::Value::Int(number) => (*number).try_into().ok(),
        _ => None,
    }
}
