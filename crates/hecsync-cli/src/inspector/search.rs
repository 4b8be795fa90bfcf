//! Finds entities by an id, or by the value of any field.

use hecsync::{Client, NetId, Replicate, table::ColumnValues};
use serde_json::{Value as Json, json};

use super::{fields, responses};
use crate::components::{SourceId, SourceInfo, SourceName};

const MAX_MATCHES: usize = 50;
const NETWORK_ID: &str = "network id";

/// Whether the value at an index is the one that `text` stands for.
fn matcher<'a>(
    values: &'a ColumnValues,
    text: &'a str,
    step: Option<f64>,
) -> impl Fn(usize) -> bool {
    let (wide, narrow, flag) = (
        text.parse::<f64>().ok(),
        text.parse().ok(),
        text.parse().ok(),
    );
    let whole: Option<i128> = match step {
        Some(step) => wide
            .filter(|metres| metres.is_finite())
            .map(|metres| (metres / step).round() as i128),
        None => text.parse().ok(),
    };
    move |index| match values {
        ColumnValues::Bool(items) => flag == Some(items[index]),
        ColumnValues::Int(items) => whole == Some(items[index].into()),
        ColumnValues::UInt(items) => whole == Some(items[index].into()),
        ColumnValues::F32(items) => narrow == Some(items[index]),
        ColumnValues::F64(items) => wide == Some(items[index]),
        other => other
            .text(index)
            .is_some_and(|own| own.eq_ignore_ascii_case(text)),
    }
}

/// As a [`NetId`] prints: its number, after its node's if it has one.
fn parse_id(text: &str) -> Option<NetId> {
    let (node, number) = text.split_once(':').unwrap_or(("0", text));
    Some(NetId::from_bits(
        u64::from(node.parse::<u16>().ok()?) << 48 | number.parse::<u64>().ok()?,
    ))
}

/// `query` is a value, or `field=value`. The source's own id comes first, and is `exact`; so is the
/// network id where there is no other.
pub fn find(client: &Client, query: &str) -> Json {
    let named = query
        .split_once('=')
        .map(|(field, text)| (field.trim().to_lowercase(), text.trim()));
    let text = named.as_ref().map_or(query.trim(), |(_, text)| text);
    let is_wanted = |field: &str| {
        let path = format!(".{}.", field.to_lowercase());
        (named.as_ref()).is_none_or(|(wanted, _)| path.contains(&format!(".{wanted}.")))
    };
    let network = parse_id(text).filter(|&id| is_wanted(NETWORK_ID) && client.entity(id).is_some());
    let mut matches = Vec::from_iter(network.map(|id| (id, NETWORK_ID.to_owned())));
    let (mut count, mut identity) = (matches.len(), NETWORK_ID);
    for mut component in fields::components(client) {
        component.read(client);
        for (name, column) in component.fields() {
            // A name is read after the number that stands for it.
            let source_id = [SourceId::NAME, SourceName::NAME]
                .into_iter()
                .find(|&known| known == name);
            if let Some(known) =
                source_id.filter(|_| SourceInfo::is_in(client) && !component.ids().is_empty())
            {
                identity = known;
            }
            if !is_wanted(&name) {
                continue;
            }
            let is_match = matcher(column.values(), text, component.step);
            let rows = component.ids().iter().enumerate();
            let mut found = rows.filter(|&(row, _)| {
                column
                    .row(row)
                    .is_some_and(|mut items| items.any(&is_match))
            });
            let kept = found
                .by_ref()
                .take(MAX_MATCHES)
                .map(|(_, &id)| (NetId::from_bits(id), name.clone()));
            let before = matches.len();
            matches.extend(kept);
            count += matches.len() - before + found.count();
        }
    }
    matches.sort_by_key(|(_, field)| field != identity);
    let listed = matches.iter().take(MAX_MATCHES).map(|(id, field)| {
        let mut entry = responses::entry(client, *id);
        (entry["note"], entry["exact"]) = (json!(field), json!(field == identity));
        entry
    });
    json!({ "count": count, "listed": listed.collect::<Json>() })
}
