//! The world's positions as the page draws them. `web/api.js` reads this.
//!
//! A frame is a `u32` length, and JSON that is padded to a multiple of eight bytes. Then come each
//! entity's `u64` id in rising order, its `f64` value if a field was asked for, and its three `f32`
//! axes, counted from the JSON's `origin`. All are little-endian.

use hecsync::Client;
use serde_json::{Value as Json, json};

use super::{Subject, fields};
use crate::position::PositionExtractor;

/// With the values of `field`, if there is one of that name.
pub fn current(
    (subject, run): (Subject<'_>, u32),
    extractor: &PositionExtractor,
    field: Option<&str>,
) -> Vec<u8> {
    let head = json!({ "run": run, "timeline": subject.timeline().map(super::Timeline::to_json) });
    encode(subject.client(), extractor, head, field)
}

pub fn positions(client: &Client, extractor: &PositionExtractor) -> Vec<u8> {
    encode(client, extractor, json!({}), None)
}

fn encode(
    client: &Client,
    extractor: &PositionExtractor,
    mut head: Json,
    field: Option<&str>,
) -> Vec<u8> {
    let positions = extractor.positions(client);
    let origin = positions
        .first()
        .map_or([0.0; 3], |(_, position)| position.map(f64::round));
    let ids = || positions.iter().map(|(id, _)| id.to_bits());
    let values = field.and_then(|name| fields::values(client, name, ids()));
    head["tick"] = json!(
        client
            .whole_tick()
            .or(client.newest_tick().map(|(tick, _)| tick))
    );
    (head["count"], head["origin"]) = (json!(positions.len()), json!(origin));
    head["field"] = json!(
        values
            .as_ref()
            .map(|values| json!({ "name": field, "unit": values.unit, "labels": values.labels }))
    );
    let mut head = head.to_string().into_bytes();
    head.resize((head.len() + 4).next_multiple_of(8) - 4, b' ');

    let mut bytes = Vec::with_capacity(4 + head.len() + 28 * positions.len());
    bytes.extend((head.len() as u32).to_le_bytes());
    bytes.extend(head);
    ids().for_each(|id| bytes.extend_from_slice(&id.to_le_bytes()));
    for number in values.iter().flat_map(|values| &values.numbers) {
        bytes.extend_from_slice(&number.to_le_bytes());
    }
    for (_, position) in &positions {
        for (axis, origin) in position.iter().zip(origin) {
            bytes.extend_from_slice(&((axis - origin) as f32).to_le_bytes());
        }
    }
    bytes
}
