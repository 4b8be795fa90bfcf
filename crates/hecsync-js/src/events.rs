//! The client's events as JavaScript's objects.

use std::collections::BTreeMap;

use hecsync::__untyped::{self as untyped, ReceivedCall};
use hecsync::hecs::Entity;
use hecsync::request::Answer;
use hecsync::{Client, ClientEvent, ComponentId, Message, NetId, Protocol, SceneChange};
use js_sys::{Array, BigUint64Array};
use wasm_bindgen::JsValue;

use crate::to_js::{self, object};

fn event<const N: usize>(kind: &str, fields: [(&str, JsValue); N]) -> JsValue {
    object([("type", kind.into())].into_iter().chain(fields))
}

struct Converter<'a> {
    client: &'a Client,
    /// An earlier event may name an entity that has since been despawned.
    gone: BTreeMap<Entity, NetId>,
    wants_changes: bool,
}

/// A run of spawns or of despawns becomes one event.
pub fn convert(client: &Client, events: &[ClientEvent], wants_changes: bool) -> Array {
    use ClientEvent::{Despawned, Spawned};
    let gone = events.iter().filter_map(|event| match event {
        Despawned(entity, remains) => Some((*entity, remains.id())),
        _ => None,
    });
    let converter = Converter {
        client,
        gone: gone.collect(),
        wants_changes,
    };
    let runs = events.chunk_by(|a, b| {
        matches!(
            (a, b),
            (Spawned(_), Spawned(_)) | (Despawned(..), Despawned(..))
        )
    });
    runs.filter_map(|run| converter.run(run)).collect()
}

impl Converter<'_> {
    fn id(&self, entity: Entity) -> Option<u64> {
        Some(
            self.client
                .id(entity)
                .or_else(|| self.gone.get(&entity).copied())?
                .to_bits(),
        )
    }

    fn ids(&self, entities: impl Iterator<Item = Entity>) -> (&'static str, JsValue) {
        let ids = Vec::from_iter(entities.filter_map(|entity| self.id(entity)));
        ("ids", BigUint64Array::from(&ids[..]).into())
    }

    fn run(&self, run: &[ClientEvent]) -> Option<JsValue> {
        use ClientEvent as E;
        let protocol = self.client.protocol();
        let id = |&entity: &Entity| Some(("id", self.id(entity)?.into()));
        let component =
            |id: &ComponentId| ("component", protocol.components()[id.index()].name().into());
        let members = run.iter().filter_map(|event| match event {
            E::Spawned(entity) | E::Despawned(entity, _) => Some(*entity),
            _ => None,
        });
        Some(match run.first()? {
            E::Connected(_) => event("connected", []),
            E::Disconnected(reason) => {
                event("disconnected", [("reason", reason.to_string().into())])
            }
            E::Spawned(_) => event("spawned", [self.ids(members)]),
            E::Despawned(..) => event("despawned", [self.ids(members)]),
            E::Changed(changed, entities) if self.wants_changes => event(
                "changed",
                [component(changed), self.ids(entities.iter().copied())],
            ),
            E::Inserted(entity, inserted) => event("inserted", [component(inserted), id(entity)?]),
            E::Removed(entity, removed) => event("removed", [component(removed), id(entity)?]),
            E::Tick(tick) => event("tick", [("tick", (*tick as f64).into())]),
            E::Joined => event("joined", []),
            E::LocalPlayer(entity) => event("player", [id(entity)?]),
            E::OwnerChanged(entity, owner) => {
                event("owner", [id(entity)?, ("owner", to_js::connection(*owner))])
            }
            E::ParentChanged(entity) => event("parent", [id(entity)?]),
            E::Scene(change) => scene(change)?,
            E::Message(received) => message(protocol, received)?,
            E::Answer(received) => answer(protocol, received)?,
            E::Granted(grant) => event("granted", [("range", grant.range.into())]),
            E::Report(error) => event("report", [("message", error.to_string().into())]),
            _ => return None,
        })
    }
}

fn scene(change: &SceneChange) -> Option<JsValue> {
    let (change, names) = match change {
        SceneChange::Normal(names) => ("replace", &names[..]),
        SceneChange::LoadAdditive(name) => ("load", std::slice::from_ref(name)),
        SceneChange::UnloadAdditive(name) => ("unload", std::slice::from_ref(name)),
        _ => return None,
    };
    let names = Array::from_iter(names.iter().map(JsValue::from));
    Some(event(
        "scene",
        [("change", change.into()), ("names", names.into())],
    ))
}

fn message(protocol: &Protocol, message: &Message) -> Option<JsValue> {
    let name = ("name", message.name().into());
    let Some(call) = message.get::<ReceivedCall>() else {
        let schema = untyped::message_schema(protocol, message.name()).ok()?;
        return Some(event(
            "message",
            [name, ("value", to_js::value(schema, message.get()?))],
        ));
    };
    let rpc = protocol.rpcs().iter().find(|rpc| rpc.id() == call.rpc)?;
    let fields = [
        name,
        ("signature", rpc.signature().into()),
        ("id", call.entity.to_bits().into()),
        ("sender", to_js::connection(call.sender)),
        (
            "args",
            to_js::items(untyped::argument_schema(rpc), &call.arguments),
        ),
    ];
    Some(event("call", fields))
}

fn answer(protocol: &Protocol, answer: &Answer) -> Option<JsValue> {
    let (number, result) = untyped::outcome(answer);
    let outcome = match result {
        Ok(message) => {
            let [_, schema] = untyped::request_schemas(protocol, message.name()).ok()?;
            ("value", to_js::value(schema, message.get()?))
        }
        Err(error) => ("error", error.to_string().into()),
    };
    Some(event(
        "answer",
        [("number", (number as f64).into()), outcome],
    ))
}
