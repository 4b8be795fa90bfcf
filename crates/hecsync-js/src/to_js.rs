//! Replicated values as JavaScript has them.

use hecsync::hecs::Entity;
use hecsync::{Client, ConnectionId, DecodeError, Scalar, Schema, Value};
use js_sys::{Array, Map, Object, Uint8Array};
use wasm_bindgen::JsValue;

/// Names come from the server, and an assignment would take `__proto__` for something else.
pub fn object<'a>(fields: impl IntoIterator<Item = (&'a str, JsValue)>) -> JsValue {
    let entries = fields
        .into_iter()
        .map(|(name, value)| Array::of2(&name.into(), &value));
    Object::from_entries(&Array::from_iter(entries)).map_or(JsValue::NULL, JsValue::from)
}

pub fn or_null(value: Option<impl Into<JsValue>>) -> JsValue {
    value.map_or(JsValue::NULL, Into::into)
}

pub fn connection(id: Option<ConnectionId>) -> JsValue {
    or_null(id.map(ConnectionId::to_bits))
}

/// Whether it is a `number` and not a `bigint`.
pub fn is_narrow(scalar: Scalar) -> bool {
    matches!(scalar, Scalar::Int { width: ..=32, .. })
}

/// Whether these are the fields of a tuple, or of a struct or variant that is written like one.
pub fn are_unnamed(fields: &[(String, Schema)]) -> bool {
    fields.first().is_some_and(|(name, _)| name == "0")
}

/// The components of these entities, by name.
pub fn components(
    client: &Client,
    entities: impl IntoIterator<Item = Entity>,
) -> Result<JsValue, DecodeError> {
    let mut fields = Vec::new();
    for entity in entities {
        for (id, own) in client.values(entity)? {
            let info = &client.protocol().components()[id.index()];
            fields.push((info.name(), value(info.schema(), &own)));
        }
    }
    Ok(object(fields))
}

/// A tuple as an array, however many items it has.
pub fn items(schema: &Schema, tuple: &Value) -> JsValue {
    match (schema, tuple) {
        (Schema::Struct(_, parts), Value::Struct(_, fields) | Value::Variant(_, fields)) => {
            Array::from_iter(
                parts
                    .iter()
                    .zip(fields)
                    .map(|(part, field)| value(&part.1, &field.1)),
            )
            .into()
        }
        _ => Array::new().into(),
    }
}

pub fn value(schema: &Schema, own: &Value) -> JsValue {
    use Schema as S;
    match (schema, own) {
        (&S::Scalar(scalar), Value::Int(_) | Value::UInt(_)) if is_narrow(scalar) => {
            or_null(own.as_f64())
        }
        (_, &Value::Int(number)) => number.into(),
        (_, &Value::UInt(number)) => number.into(),
        (_, &Value::Bool(flag)) => flag.into(),
        (_, Value::F32(_) | Value::F64(_)) => or_null(own.as_f64()),
        (_, Value::Char(character)) => character.to_string().into(),
        (_, Value::NetId(id)) => id.to_bits().into(),
        (_, Value::String(text)) => text.into(),
        (_, Value::Bytes(bytes)) => Uint8Array::from(&bytes[..]).into(),
        (S::Option(item), Value::Option(Some(inner))) => value(item, inner),
        (S::Array(item, _) | S::Vec(item) | S::List(item) | S::Set(item), Value::List(all)) => {
            Array::from_iter(all.iter().map(|one| value(item, one))).into()
        }
        // A quaternion.
        (_, Value::List(parts)) => {
            Array::from_iter(parts.iter().map(|part| value(schema, part))).into()
        }
        (S::Map(pair), Value::Map(entries))
            if let S::Struct(_, parts) = &**pair
                && let [(_, keys), (_, values)] = &parts[..] =>
        {
            let add = |map: Map, (key, own): &(Value, Value)| {
                map.set(&value(keys, key), &value(values, own))
            };
            entries.iter().fold(Map::new(), add).into()
        }
        (S::Struct(_, parts), Value::Struct(_, fields) | Value::Variant(_, fields)) => {
            match (&parts[..], &fields[..]) {
                ([(_, part)], [(_, field)]) if are_unnamed(parts) => value(part, field),
                _ if are_unnamed(parts) => items(schema, own),
                _ => object(
                    parts
                        .iter()
                        .zip(fields)
                        .map(|(part, field)| (&*part.0, value(&part.1, &field.1))),
                ),
            }
        }
        (S::Enum(..), Value::Variant(name, fields)) if fields.is_empty() => name.into(),
        (S::Enum(_, variants), Value::Variant(name, _)) => {
            let active = variants.iter().filter(|(known, _)| known == name);
            object(active.map(|(name, fields)| (&**name, value(fields, own))))
        }
        _ => JsValue::NULL,
    }
}
