//! The bodies of the inspector's responses. `web/page/api.js` has the types.
//! Ids are text, as they pass 2^53.

use hecsync::{Client, NetId, Value, hecs::Entity};
use serde_json::{Value as Json, json};

use super::timeline::Timeline;
use crate::position::PositionExtractor;

const MAX_LISTED: usize = 50;
/// Of one component: its rows, and the characters of each.
const MAX_FIELDS: usize = 200;
const MAX_TEXT: usize = 2000;

/// A `u32` length, JSON padded to a multiple of eight bytes, each entity's `u64` id in rising
/// order, then each one's three `f32` axes, counted from the JSON's `origin`. All little-endian.
pub fn frame(
    client: &Client,
    extractor: &PositionExtractor,
    timeline: Option<&Timeline>,
) -> Vec<u8> {
    let positions = extractor.positions(client);
    let origin = positions
        .first()
        .map_or([0.0; 3], |(_, position)| position.map(f64::round));
    let timeline = timeline.map(|Timeline { first, last, playing, speed, problem }| {
        json!({ "first": first, "last": last, "playing": playing, "speed": speed, "problem": problem })
    });
    let tick = client
        .whole_tick()
        .or(client.newest_tick().map(|(tick, _)| tick));
    let head =
        json!({ "tick": tick, "count": positions.len(), "origin": origin, "timeline": timeline });
    let mut head = head.to_string().into_bytes();
    head.resize((head.len() + 4).next_multiple_of(8) - 4, b' ');

    let mut bytes = Vec::with_capacity(4 + head.len() + 20 * positions.len());
    bytes.extend((head.len() as u32).to_le_bytes());
    bytes.extend(head);
    for (id, _) in &positions {
        bytes.extend_from_slice(&id.to_bits().to_le_bytes());
    }
    for (_, position) in &positions {
        for (axis, origin) in position.iter().zip(origin) {
            bytes.extend_from_slice(&((axis - origin) as f32).to_le_bytes());
        }
    }
    bytes
}

pub fn status(client: &Client, extractor: &PositionExtractor, title: &str, is_live: bool) -> Json {
    let mut entities: Vec<_> = client.entities().collect();
    let count = entities.len();
    if count > MAX_LISTED {
        entities.select_nth_unstable(MAX_LISTED);
        entities.truncate(MAX_LISTED);
    }
    entities.sort_unstable();
    let listed = entities
        .iter()
        .map(|&(id, entity)| json!({ "id": id_text(id), "prefab": client.prefab(entity) }));
    let link = is_live.then(|| {
        let (stats, components) = (client.stats(), client.protocol().components());
        let bits = client.field_bits().into_iter().filter(|field| field.bits > 0).map(|field| {
            json!({ "component": components[field.component.index()].name(), "field": field.field, "bits": field.bits })
        });
        json!({
            "bytes": stats.bytes_received,
            "roundTripMs": stats.round_trip.as_secs_f64() * 1e3,
            "loss": stats.loss,
            "bits": bits.collect::<Json>(),
        })
    });
    json!({
        "title": title,
        "entities": count,
        "tickRate": client.tick_rate(),
        "paused": client.is_paused(),
        "position": extractor.position_name(client.protocol()),
        "listed": listed.collect::<Json>(),
        "globals": client.globals().take(MAX_LISTED).flat_map(|entity| components(client, entity)).collect::<Json>(),
        "link": link,
    })
}

/// Null if the entity is not in view.
pub fn entity(client: &Client, id: NetId) -> Json {
    client.entity(id).map_or(Json::Null, |entity| {
        json!({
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
        let mut fields = Vec::new();
        flatten("", &value, &mut fields);
        if fields.len() > MAX_FIELDS {
            fields.truncate(MAX_FIELDS);
            fields.push(["…".into(), "and more".into()]);
        }
        json!({ "name": client.protocol().components()[id.index()].name(), "fields": fields })
    };
    values.into_iter().map(describe).collect()
}

/// One row for each leaf of nested structs, under its dotted path.
fn flatten(path: &str, value: &Value, rows: &mut Vec<[String; 2]>) {
    let Value::Struct(_, fields) = value else {
        let mut text = value.to_string();
        if let Some((end, _)) = text.char_indices().nth(MAX_TEXT) {
            text.replace_range(end.., "…");
        }
        return rows.push([path.into(), text]);
    };
    for (name, field) in fields {
        match (path, name.as_str()) {
            (_, "0") if fields.len() == 1 => flatten(path, field, rows),
            ("", _) => flatten(name, field, rows),
            _ => flatten(&format!("{path}.{name}"), field, rows),
        }
    }
}
