//! Finds positions and ids in a world that is known only by its protocol's description.

use std::collections::HashMap;

use anyhow::anyhow;
use hecsync::{
    Client, ComponentId, NetId, Protocol, Replicate, Scalar, Schema, Value, hecs::Entity,
};

use crate::{
    components::{SourceId, SourceInfo, SourceName},
    failure::bad_input,
    trace::Row,
};

/// Words that mark a component or a field as a position, best first.
const POSITION_WORDS: [&str; 5] = ["position", "translation", "location", "transform", "pos"];
/// An `f64` holds every integer below this.
const EXACT_INTEGERS: f64 = (1u64 << 53) as f64;

/// Two or three numbers within a component.
#[derive(Clone)]
struct Vector {
    component: ComponentId,
    /// The component's name, and the path within it, such as `Body.centre`.
    name: String,
    /// The path of each axis within the component.
    axes: Vec<String>,
    /// The step of the first axis, if that is quantised.
    step: Option<f64>,
}

pub struct PositionExtractor {
    position: Option<Vector>,
}

fn is_number(schema: &Schema) -> bool {
    matches!(
        schema,
        Schema::Scalar(Scalar::Int { .. } | Scalar::Float { .. } | Scalar::Quantised { .. })
    )
}

/// The names and types of the axes, if `schema` is itself a vector.
fn axes_of(schema: &Schema) -> Option<Vec<(&str, &Schema)>> {
    match schema {
        Schema::Array(item, len @ 2..=3) if is_number(item) => Some(
            ["0", "1", "2"][..*len]
                .iter()
                .map(|&axis| (axis, &**item))
                .collect(),
        ),
        Schema::Struct(_, fields) => {
            let number = |axis| {
                let mut fields = fields.iter().map(|(name, field)| (name.as_str(), field));
                fields.find(|(name, field)| name.eq_ignore_ascii_case(axis) && is_number(field))
            };
            [["x", "y", "z"], ["0", "1", "2"]]
                .into_iter()
                .map(|axes| axes.into_iter().map_while(number).collect::<Vec<_>>())
                .find(|axes| axes.len() >= 2)
        }
        _ => None,
    }
}

/// Every vector within `schema`, outermost first. `path` leads to it within the component.
fn find_vectors(
    component: (ComponentId, &str),
    schema: &Schema,
    path: &str,
    found: &mut Vec<Vector>,
) {
    found.extend(axes_of(schema).map(|axes| {
        Vector {
            component: component.0,
            name: format!("{}{path}", component.1),
            axes: axes
                .iter()
                .map(|(axis, _)| format!("{path}.{axis}"))
                .collect(),
            step: match axes[0].1 {
                Schema::Scalar(Scalar::Quantised { step, .. }) => Some(*step),
                _ => None,
            },
        }
    }));
    if let Schema::Struct(_, fields) = schema {
        for (name, field) in fields {
            find_vectors(component, field, &format!("{path}.{name}"), found);
        }
    }
}

/// How likely `path` names a position: lower is likelier. The innermost name counts first, so
/// `Transform.translation` beats `Transform.scale`.
fn rank(path: &str) -> Option<(usize, usize)> {
    let names = path
        .rsplit('.')
        .filter(|name| name.parse::<usize>().is_err());
    names.enumerate().find_map(|(depth, name)| {
        let name = name.to_lowercase();
        let exact = POSITION_WORDS.iter().position(|word| name == *word);
        let within = POSITION_WORDS.iter().position(|word| name.contains(word));
        Some((depth, exact.unwrap_or(POSITION_WORDS.len() + within?)))
    })
}

impl PositionExtractor {
    /// `wanted` is a component, or a path into one such as `Body.centre`. Without it, the position
    /// is the vector that is named like one, or else the only vector.
    pub fn new(protocol: &Protocol, wanted: Option<&str>) -> anyhow::Result<Self> {
        let mut vectors = Vec::new();
        for info in protocol.components() {
            if let Some(id) = protocol.component_named(info.name()) {
                find_vectors((id, info.name()), info.schema(), "", &mut vectors);
            }
        }
        let is_wanted = |vector: &&Vector| {
            wanted
                .is_none_or(|wanted| format!("{}.", vector.name).starts_with(&format!("{wanted}.")))
        };
        let candidates: Vec<_> = vectors.iter().filter(is_wanted).collect();
        let named = candidates
            .iter()
            .filter_map(|vector| Some((rank(&vector.name)?, vector)))
            .min_by_key(|pair| pair.0);
        let fallback = candidates
            .first()
            .filter(|_| wanted.is_some() || candidates.len() == 1);
        let position = named.map(|pair| pair.1).or(fallback).copied().cloned();
        if let (None, Some(wanted)) = (&position, wanted) {
            let names: Vec<_> = vectors.into_iter().map(|vector| vector.name).collect();
            let choices = (!names.is_empty()).then(|| names.join(", "));
            return Err(bad_input(anyhow!(
                "--position: `{wanted}` has no x and y; this protocol offers {}",
                choices.as_deref().unwrap_or("nothing")
            )));
        }
        Ok(Self { position })
    }

    /// The step in which positions are quantised, if they are.
    pub fn step(&self, client: &Client) -> Option<f64> {
        let stated = SourceInfo::seen_by(client).map(|info| info.step);
        stated.or_else(|| self.position.as_ref()?.step)
    }

    /// The name of the component that is drawn.
    pub fn position_name<'a>(&self, protocol: &'a Protocol) -> Option<&'a str> {
        Some(protocol.components()[self.position.as_ref()?.component.index()].name())
    }

    /// Each entity that has a position, sorted by network id. The program's own sources count
    /// steps, which become metres here.
    pub fn positions(&self, client: &Client) -> Vec<(NetId, [f64; 3])> {
        let Some(vector) = &self.position else {
            return Vec::new();
        };
        let scale = SourceInfo::seen_by(client).map_or(1.0, |info| info.step);
        let (paths, mut positions): (Vec<_>, Vec<_>) =
            (vector.axes.iter().map(String::as_str).collect(), Vec::new());
        client.for_each_numbers(vector.component, &paths, |id, axes| {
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
        let component = client.protocol().component_named("SourceId");
        let mut source_ids = HashMap::new();
        if let Some(component) = component.filter(|_| SourceInfo::is_in(client)) {
            client.for_each_numbers(component, &["0"], |id, number| {
                if number[0].abs() < EXACT_INTEGERS {
                    source_ids.insert(id, number[0] as i64);
                } else if let Some(exact) = exact_source_id(client, component, id) {
                    source_ids.insert(id, exact);
                }
            });
        }
        let row = |(id, position)| Row {
            tick,
            id: source_ids.get(&id).copied().unwrap_or(id.to_bits() as i64),
            position,
        };
        let mut rows: Vec<_> = self.positions(client).into_iter().map(row).collect();
        rows.sort_unstable_by_key(|row| row.id);
        Ok(rows)
    }
}

/// What a newtype component holds, among an entity's values.
fn newtype_field(values: &[(ComponentId, Value)], component: ComponentId) -> Option<&Value> {
    let (_, value) = values.iter().find(|value| value.0 == component)?;
    value.field("0")
}

fn exact_source_id(client: &Client, component: ComponentId, id: NetId) -> Option<i64> {
    let values = client.values(client.entity(id)?).ok()?;
    match newtype_field(&values, component)? {
        Value::Int(number) => (*number).try_into().ok(),
        _ => None,
    }
}

/// The ids that were text in the source's trace, by the numbers that stand for them.
pub fn source_names(client: &Client) -> HashMap<i64, String> {
    let named = |name| client.protocol().component_named(name);
    let components = named(SourceId::NAME).zip(named(SourceName::NAME));
    let Some((number, name)) = components.filter(|_| SourceInfo::is_in(client)) else {
        return HashMap::new();
    };
    let pair = |(_, entity)| {
        let values = client.values(entity).ok()?;
        let field = |component| newtype_field(&values, component);
        match (field(number)?, field(name)?) {
            (&Value::Int(number), Value::String(name)) => Some((number as i64, name.clone())),
            _ => None,
        }
    };
    // Either every entity has a name, or none has.
    client.entities().map_while(pair).collect()
}

/// The id that an entity has in its source, as the source wrote it.
pub fn source_label(client: &Client, entity: Entity) -> Option<String> {
    let values = client
        .values(entity)
        .ok()
        .filter(|_| SourceInfo::is_in(client))?;
    let field = |name| newtype_field(&values, client.protocol().component_named(name)?);
    match field(SourceName::NAME).or(field(SourceId::NAME))? {
        Value::String(name) => Some(name.clone()),
        number => Some(number.to_string()),
    }
}
