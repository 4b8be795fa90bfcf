//! The options of `connect`, a view, and an RPC's target.

use std::time::Duration;

use hecsync::{ClientSettings, ConnectionId, Delivery, ResumeToken, Target};
use hecsync_web::{ConnectSettings, TransportKind};
use wasm_bindgen::{JsError, JsValue};

use crate::from_js::{bytes, expected, field, keys, list};

/// As `ClientSettings::budget` demands.
const MIN_BUDGET: f64 = 1600.0;

fn choice<T: Clone>(name: &str, js: &JsValue, choices: &[(&str, T)]) -> Result<T, JsError> {
    let text = js.as_string();
    let chosen = choices
        .iter()
        .find(|(known, _)| Some(*known) == text.as_deref());
    chosen.map(|(_, value)| value.clone()).ok_or_else(|| {
        let names = Vec::from_iter(choices.iter().map(|(name, _)| format!("\"{name}\"")));
        expected(name, &names.join(" or "))
    })
}

pub fn settings(options: &JsValue) -> Result<(ClientSettings, ConnectSettings), JsError> {
    let mut client = ClientSettings::default().any_protocol();
    let (mut connect, mut is_player, mut for_spectators) =
        (ConnectSettings::default(), false, None);
    for name in keys(options).ok_or_else(|| expected("options", "an object"))? {
        let (js, misfit) = (field(options, &name), |what| expected(&name, what));
        match name.as_str() {
            _ if js.is_null_or_undefined() => {}
            "role" => is_player = choice(&name, &js, &[("spectator", false), ("player", true)])?,
            "token" => {
                let token = js
                    .as_string()
                    .map(String::into_bytes)
                    .or_else(|| bytes(&js));
                client = client.payload(token.ok_or_else(|| misfit("a string or a Uint8Array"))?);
            }
            "delivery" => {
                let choices = [
                    ("latest", Delivery::Latest),
                    ("every-tick", Delivery::EveryTick),
                ];
                client = client.delivery(choice(&name, &js, &choices)?);
            }
            "view" => {
                let (point, range) = view(&js)?;
                (client, for_spectators) = (client.view(point, range), Some("view"));
            }
            "components" => {
                let names: Option<Vec<_>> =
                    list(&js).and_then(|names| names.iter().map(JsValue::as_string).collect());
                client = client.components(names.ok_or_else(|| misfit("an array of names"))?);
                for_spectators = Some("components");
            }
            "budget" => {
                let budget = js.as_f64().filter(|&budget| budget >= MIN_BUDGET);
                client = client.budget(budget.ok_or_else(|| misfit("1600 or more"))? as u32);
            }
            "autoPlayer" => {
                client = client.auto_player(js.as_bool().ok_or_else(|| misfit("true or false"))?)
            }
            "resume" => {
                let token = bytes(&js).and_then(|token| token.try_into().ok());
                client = client.resume(ResumeToken::from_bytes(
                    token.ok_or_else(|| misfit("a resumeToken"))?,
                ));
            }
            "transport" => {
                let choices = [
                    ("webtransport", TransportKind::WebTransport),
                    ("websocket", TransportKind::WebSocket),
                ];
                connect = connect.only(choice(&name, &js, &choices)?);
            }
            "timeoutMs" => {
                let ms = js
                    .as_f64()
                    .filter(|&ms| ms >= 1.0)
                    .ok_or_else(|| misfit("1 or more"))?;
                let timeout = Duration::from_millis((ms as u32).into());
                (client, connect) = (client.timeout(timeout), connect.timeout(timeout));
            }
            _ => return Err(JsError::new(&format!("there is no option `{name}`"))),
        }
    }
    match (is_player, for_spectators) {
        (false, _) => Ok((client, connect)),
        (true, None) => Ok((hecsync::__untyped::player_settings(client), connect)),
        (true, Some(name)) => Err(JsError::new(&format!(
            "only a spectator can have the option `{name}`"
        ))),
    }
}

pub fn view(js: &JsValue) -> Result<([f64; 3], f64), JsError> {
    let finite = |js: &JsValue| js.as_f64().filter(|axis| axis.is_finite());
    let axes: Option<Vec<_>> =
        list(&field(js, "point")).and_then(|axes| axes.iter().map(finite).collect());
    let point = match axes.as_deref() {
        Some(&[x, y]) => [x, y, 0.0],
        Some(&[x, y, z]) => [x, y, z],
        _ => return Err(expected("view.point", "two or three finite numbers")),
    };
    let range = field(js, "range").as_f64().filter(|&range| range >= 0.0);
    Ok((
        point,
        range.ok_or_else(|| expected("view.range", "0 or more"))?,
    ))
}

pub fn target(js: &JsValue) -> Result<Option<Target>, JsError> {
    if js.is_null_or_undefined() {
        return Ok(None);
    }
    if let Some(ids) = list(js) {
        let id = |js: &JsValue| {
            js.as_f64()
                .filter(|&id| f64::from(id as u32) == id)
                .map(|id| ConnectionId::from_bits(id as u32))
        };
        let ids: Option<_> = ids.iter().map(id).collect();
        return Ok(Some(Target::Connections(
            ids.ok_or_else(|| expected("target", "a list of connections"))?,
        )));
    }
    let choices = [
        ("Server", Target::Server),
        ("NotServer", Target::NotServer),
        ("Owner", Target::Owner),
        ("NotOwner", Target::NotOwner),
        ("Me", Target::Me),
        ("NotMe", Target::NotMe),
        ("Everyone", Target::Everyone),
        ("ClientsAndHost", Target::ClientsAndHost),
    ];
    choice("target", js, &choices).map(Some)
}
