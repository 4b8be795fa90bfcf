//! JavaScript's values as replicated ones. The core then checks their ranges.

use hecsync::{NetId, Scalar, Schema, Value};
use js_sys::{Array, ArrayBuffer, Map, Number, Object, Reflect, Uint8Array};
use wasm_bindgen::{JsCast, JsError, JsValue};

use crate::to_js::are_unnamed;

type Fields = Vec<(String, Value)>;

pub fn expected(path: &str, what: &str) -> JsError {
    JsError::new(&format!("`{path}` must be {what}"))
}

pub fn field(object: &JsValue, name: &str) -> JsValue {
    Reflect::get(object, &name.into()).unwrap_or_default()
}

pub fn keys(object: &JsValue) -> Option<Vec<String>> {
    let keys = object
        .is_object()
        .then(|| Object::keys(object.unchecked_ref::<Object>()))?;
    Some(keys.iter().filter_map(|key| key.as_string()).collect())
}

/// The items of an array, a typed array or a set.
pub fn list(js: &JsValue) -> Option<Vec<JsValue>> {
    let is_list = js.is_array() || ArrayBuffer::is_view(js) || js.is_instance_of::<js_sys::Set>();
    is_list.then(|| Array::from(js).to_vec())
}

pub fn bytes(js: &JsValue) -> Option<Vec<u8>> {
    js.dyn_ref().map(Uint8Array::to_vec)
}

fn integer(js: &JsValue) -> Option<Value> {
    if Number::is_safe_integer(js) {
        return Some(Value::Int((js.as_f64()? as i64).into()));
    }
    let signed = i128::try_from(js.clone()).map(Value::Int);
    signed
        .or_else(|js| u128::try_from(js).map(Value::UInt))
        .ok()
}

fn scalar(path: &str, scalar: Scalar, js: &JsValue) -> Result<Value, JsError> {
    let number = |js: &JsValue| js.as_f64().map(Value::F64);
    let (value, what) = match scalar {
        Scalar::Bool => (js.as_bool().map(Value::Bool), "true or false"),
        Scalar::Char => (
            js.as_string()
                .and_then(|text| text.parse().ok())
                .map(Value::Char),
            "one character",
        ),
        Scalar::NetId => {
            let bits = integer(js).and_then(|id| match id {
                Value::Int(id) => id.try_into().ok(),
                _ => None,
            });
            (
                bits.map(NetId::from_bits).map(Value::NetId),
                "an entity's id",
            )
        }
        Scalar::Int { .. } => (integer(js), "a safe integer or a bigint"),
        Scalar::Quat { .. } => (
            list(js)
                .and_then(|parts| parts.iter().map(number).collect())
                .map(Value::List),
            "four numbers",
        ),
        _ => (number(js), "a number"),
    };
    value.ok_or_else(|| expected(path, what))
}

fn tuple(path: &str, parts: &[(String, Schema)], js: &JsValue) -> Result<Fields, JsError> {
    let items = list(js).filter(|items| items.len() == parts.len());
    let items = items.ok_or_else(|| expected(path, &format!("an array of {}", parts.len())))?;
    parts
        .iter()
        .zip(items)
        .map(|(part, js)| named(path, part, &js))
        .collect()
}

fn named(
    path: &str,
    (name, schema): &(String, Schema),
    js: &JsValue,
) -> Result<(String, Value), JsError> {
    Ok((name.clone(), value(&format!("{path}.{name}"), schema, js)?))
}

fn parts_of(schema: &Schema) -> &[(String, Schema)] {
    match schema {
        Schema::Struct(_, parts) => parts,
        _ => &[],
    }
}

fn fields(path: &str, parts: &[(String, Schema)], js: &JsValue) -> Result<Fields, JsError> {
    match parts {
        [] if js.is_null_or_undefined() => Ok(Vec::new()),
        [(name, only)] if are_unnamed(parts) => Ok(vec![(name.clone(), value(path, only, js)?)]),
        _ if are_unnamed(parts) => tuple(path, parts, js),
        _ => {
            let keys = keys(js).ok_or_else(|| expected(path, "an object"))?;
            if let Some(key) = keys
                .iter()
                .find(|&key| parts.iter().all(|(name, _)| name != key))
            {
                return Err(JsError::new(&format!("`{path}` has no field `{key}`")));
            }
            parts
                .iter()
                .map(|part| named(path, part, &field(js, &part.0)))
                .collect()
        }
    }
}

fn variant(path: &str, variants: &[(String, Schema)], js: &JsValue) -> Result<Value, JsError> {
    let (name, content) = match keys(js).as_deref() {
        Some([name]) => (Some(name.clone()), field(js, name)),
        _ => (js.as_string(), JsValue::NULL),
    };
    let Some((name, schema)) = variants
        .iter()
        .find(|(known, _)| Some(known) == name.as_ref())
    else {
        let names = Vec::from_iter(variants.iter().map(|(name, _)| name.as_str()));
        return Err(expected(path, &format!("one of {}", names.join(", "))));
    };
    Ok(Value::Variant(
        name.clone(),
        fields(&format!("{path}.{name}"), parts_of(schema), &content)?,
    ))
}

/// An RPC's arguments, which are an array even if there is only one.
pub fn arguments(path: &str, schema: &Schema, js: &JsValue) -> Result<Value, JsError> {
    Ok(Value::Struct(
        String::new(),
        tuple(path, parts_of(schema), js)?,
    ))
}

pub fn value(path: &str, schema: &Schema, js: &JsValue) -> Result<Value, JsError> {
    use Schema as S;
    Ok(match schema {
        &S::Scalar(kind) => scalar(path, kind, js)?,
        S::String => Value::String(js.as_string().ok_or_else(|| expected(path, "a string"))?),
        S::Option(_) if js.is_null_or_undefined() => Value::Option(None),
        S::Option(item) => Value::Option(Some(Box::new(value(path, item, js)?))),
        S::Vec(item)
            if matches!(
                **item,
                S::Scalar(Scalar::Int {
                    width: 8,
                    signed: false,
                    bits: 8
                })
            ) && let Some(bytes) = bytes(js) =>
        {
            Value::Bytes(bytes)
        }
        S::Array(item, _) | S::Vec(item) | S::List(item) | S::Set(item) => {
            let items = list(js).ok_or_else(|| expected(path, "an array"))?;
            Value::List(
                items
                    .iter()
                    .map(|js| value(path, item, js))
                    .collect::<Result<_, _>>()?,
            )
        }
        S::Map(pair) => {
            let map = js.dyn_ref::<Map>().ok_or_else(|| expected(path, "a Map"))?;
            let entry = |js: JsValue| match <[_; 2]>::try_from(tuple(path, parts_of(pair), &js)?) {
                Ok([(_, key), (_, value)]) => Ok((key, value)),
                Err(_) => Err(expected(path, "a Map")),
            };
            Value::Map(
                Array::from(map)
                    .iter()
                    .map(entry)
                    .collect::<Result<_, _>>()?,
            )
        }
        S::Struct(name, parts) => Value::Struct(name.clone(), fields(path, parts, js)?),
        S::Enum(_, variants) => variant(path, variants, js)?,
        _ => Value::Bytes(bytes(js).ok_or_else(|| expected(path, "a Uint8Array"))?),
    })
}
