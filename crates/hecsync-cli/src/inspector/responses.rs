//! The inspector's responses in JSON. `web/api.js` has the types. Ids are text, as they pass 2^53.

use std::time::Duration;

use hecsync::{Client, NetId, Schema, Value, hecs::Entity};
use serde_json::{Value as Json, json};

use super::{Subject, fields};
use crate::{
    components::SourceInfo,
    position::{PositionExtractor, source_label},
};

const MAX_LISTED: usize = 50;
/// Of one component: its rows, and the characters of each.
const MAX_FIELDS: usize = 200;
const MAX_TEXT: usize = 2000;

/// `silence` is the time since the server was last heard.
pub fn status(
    subject: Subject<'_>,
    extractor: &PositionExtractor,
    title: &str,
    silence: Duration,
) -> Json {
    let client = subject.client();
    let mut ids = Vec::from_iter(client.entities().map(|(id, _)| id));
    let count = ids.len();
    if count > MAX_LISTED {
        ids.select_nth_unstable(MAX_LISTED);
        ids.truncate(MAX_LISTED);
    }
    ids.sort_unstable();
    let link = if let Subject::Live(client) = subject {
        let (stats, components) = (client.stats(), client.protocol().components());
        let bits = client.field_bits().into_iter().filter(|field| field.bits > 0).map(|field| {
            json!({ "component": components[field.component.index()].name(), "field": field.field, "bits": field.bits })
        });
        json!({
            "seconds": client.now().as_secs_f64(),
            "bytes": client.transport_stats().bytes_received,
            "silentSeconds": silence.as_secs_f64(),
            "roundTripMs": stats.round_trip.as_secs_f64() * 1e3,
            "loss": stats.loss,
            "bits": bits.collect::<Json>(),
        })
    } else {
        Json::Null
    };
    json!({
        "title": title,
        "entities": count,
        "tickRate": client.tick_rate(),
        "paused": client.is_paused(),
        "position": extractor.position_name(client.protocol()),
        "isSource": SourceInfo::is_in(client),
        "fields": fields::names(client),
        "listed": ids.into_iter().map(|id| entry(client, id)).collect::<Json>(),
        "globals": client.globals().take(MAX_LISTED).flat_map(|entity| components(client, entity)).collect::<Json>(),
        "link": link,
    })
}

/// An entity as a list has it.
pub fn entry(client: &Client, id: NetId) -> Json {
    let entity = client.entity(id);
    let source_id = entity.and_then(|entity| source_label(client, entity));
    json!({ "id": id_text(id), "sourceId": source_id, "note": entity.and_then(|entity| client.prefab(entity)) })
}

/// Null if the entity is not in view.
pub fn entity(client: &Client, id: NetId) -> Json {
    client.entity(id).map_or(Json::Null, |entity| {
        json!({
            "sourceId": source_label(client, entity),
            "prefab": client.prefab(entity),
            "owner": client.owner(entity).map(|owner| owner.to_bits()),
            "parent": client.parent(entity).and_then(|parent| client.id(parent)).map(id_text),
            "components": components(client, entity),
        })
    })
}

fn id_text(id: NetId) -> String {
    id.to_bits().to_string()
}

fn components(client: &Client, entity: Entity) -> Vec<Json> {
    let values = match client.values(entity) {
        Ok(values) => values,
        Err(error) => {
            return vec![json!({ "name": "Unreadable", "fields": [["", error.to_string()]] })];
        }
    };
    let describe = |(id, value): (hecsync::ComponentId, Value)| {
        let (info, mut fields) = (&client.protocol().components()[id.index()], Vec::new());
        flatten(
            "",
            (info.schema(), &value),
            fields::step_of(client, info.name()),
            &mut fields,
        );
        if fields.len() > MAX_FIELDS {
            fields.truncate(MAX_FIELDS);
            fields.push(["…".into(), "and more".into()]);
        }
        json!({ "name": info.name(), "fields": fields })
    };
    values.into_iter().map(describe).collect()
}

/// One row for each leaf of nested structs, under its dotted path. Numbers count `step`s, if given.
fn flatten(path: &str, typed: (&Schema, &Value), step: Option<f64>, rows: &mut Vec<[String; 2]>) {
    let (Schema::Struct(_, parts), Value::Struct(_, fields)) = typed else {
        return rows.push([path.into(), leaf(typed, step)]);
    };
    for ((name, field), (_, schema)) in fields.iter().zip(parts) {
        let path = match (path, name.as_str()) {
            (_, "0") if fields.len() == 1 => path.into(),
            ("", _) => name.clone(),
            _ => format!("{path}.{name}"),
        };
        flatten(&path, (schema, field), step, rows);
    }
}

fn leaf((schema, value): (&Schema, &Value), step: Option<f64>) -> String {
    let mut text = match value.as_f64().zip(step) {
        Some((steps, step)) => {
            let decimals = step
                .to_string()
                .split_once('.')
                .map_or(0, |(_, digits)| digits.len());
            format!("{:.decimals$}", steps * step)
        }
        None => value.to_string(),
    };
    if let Some((end, _)) = text.char_indices().nth(MAX_TEXT) {
        text.replace_range(end.., "…");
    }
    let scalar = if let Schema::Scalar(scalar) = schema {
        Some(*scalar)
    } else {
        None
    };
    text + fields::unit(scalar, step)
}
