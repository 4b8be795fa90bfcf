//! The module of the JavaScript package: a [`WebClient`] that takes the server's protocol.
//!
//! `crates/hecsync-web/js/types.d.ts` has the shapes of what goes in and out.
#![cfg(target_family = "wasm")]

mod events;
mod from_js;
mod options;
mod tables;
mod to_js;

use std::time::Duration;

use hecsync::__untyped as untyped;
use hecsync::hecs::World;
use hecsync::{NetId, Protocol, RpcInfo};
use hecsync_web::{TransportKind, WebClient};
use js_sys::{Array, Promise};
use wasm_bindgen::prelude::*;

use tables::Tables;
use to_js::object;

/// A digest of the sources that it was built from, by which `.ci/package` sees that it is current.
#[wasm_bindgen(js_name = sourceDigest)]
pub fn source_digest() -> String {
    option_env!("HECSYNC_SOURCE_DIGEST")
        .unwrap_or_default()
        .into()
}

/// One connection, and its copy of the world.
#[wasm_bindgen]
pub struct Core {
    client: WebClient,
    world: World,
    tables: Tables,
}

/// The one RPC that has this signature, path or name.
fn find_rpc<'p>(protocol: &'p Protocol, name: &str) -> Result<&'p RpcInfo, JsError> {
    let is_named = |rpc: &&RpcInfo| {
        let path = rpc.signature().split('(').next();
        rpc.signature() == name || path == Some(name) || rpc.name() == name
    };
    match Vec::from_iter(protocol.rpcs().iter().filter(is_named))[..] {
        [rpc] => Ok(rpc),
        [] => Err(JsError::new(&format!(
            "the server's protocol has no RPC `{name}`"
        ))),
        [first, second, ..] => {
            let [first, second] = [first, second].map(RpcInfo::signature);
            Err(JsError::new(&format!(
                "`{name}` may be `{first}` or `{second}`"
            )))
        }
    }
}

// `types.d.ts` documents these.
#[allow(missing_docs)]
#[wasm_bindgen]
impl Core {
    pub async fn open(url: String, options: JsValue) -> Result<Core, JsError> {
        let (settings, connect) = options::settings(&options)?;
        let client =
            WebClient::connect_with(&url, Protocol::builder().build()?, settings, connect).await?;
        Ok(Self {
            client,
            world: World::new(),
            tables: Tables::default(),
        })
    }

    pub fn wait(&self, timeout_ms: u32) -> Promise {
        let arrival = self.client.wait(Duration::from_millis(timeout_ms.into()));
        wasm_bindgen_futures::future_to_promise(async { Ok(arrival.await.into()) })
    }

    /// Up to the next whole tick.
    pub fn receive(&mut self, wants_changes: bool) -> Array {
        let events = self.client.receive_tick(&mut self.world);
        events::convert(&self.client, &events, wants_changes)
    }

    pub fn flush(&mut self) {
        self.client.flush(&self.world);
    }

    pub fn disconnect(&mut self) {
        self.client.disconnect();
    }

    #[wasm_bindgen(js_name = hasEnded)]
    pub fn has_ended(&self) -> bool {
        self.client.is_disconnected() && self.client.is_drained()
    }

    #[wasm_bindgen(js_name = isWebSocket)]
    pub fn is_web_socket(&self) -> bool {
        self.client.transport() == TransportKind::WebSocket
    }

    pub fn protocol(&self) -> JsValue {
        let protocol = self.client.protocol();
        let components = protocol.components().iter().map(|info| {
            (
                info.name(),
                tables::column_names(protocol, info.name()).into(),
            )
        });
        let rpcs = protocol
            .rpcs()
            .iter()
            .map(|rpc| JsValue::from(rpc.signature()));
        object([
            ("components", object(components)),
            ("rpcs", Array::from_iter(rpcs).into()),
        ])
    }

    pub fn connection(&self) -> Option<u32> {
        self.client.connection().map(|id| id.to_bits())
    }

    #[wasm_bindgen(js_name = tickRate)]
    pub fn tick_rate(&self) -> f64 {
        self.client.tick_rate()
    }

    #[wasm_bindgen(js_name = isPaused)]
    pub fn is_paused(&self) -> bool {
        self.client.is_paused()
    }

    #[wasm_bindgen(js_name = wholeTick)]
    pub fn whole_tick(&self) -> Option<f64> {
        self.client.whole_tick().map(|tick| tick as f64)
    }

    #[wasm_bindgen(js_name = newestTick)]
    pub fn newest_tick(&self) -> Option<f64> {
        self.client.newest_tick().map(|(tick, _)| tick as f64)
    }

    pub fn player(&self) -> Option<u64> {
        Some(self.client.id(self.client.player()?)?.to_bits())
    }

    #[wasm_bindgen(js_name = resumeToken)]
    pub fn resume_token(&self) -> Option<Vec<u8>> {
        Some(self.client.resume_token()?.to_bytes().into())
    }

    pub fn stats(&self) -> JsValue {
        let stats = self.client.stats();
        object([
            ("roundTripMs", (stats.round_trip.as_secs_f64() * 1e3).into()),
            ("loss", stats.loss.into()),
            ("bytesReceived", (stats.bytes_received as f64).into()),
        ])
    }

    pub fn table(&mut self, component: &str) -> Result<JsValue, JsError> {
        self.tables.read(&self.client, component)
    }

    pub fn entity(&self, id: u64) -> Result<JsValue, JsError> {
        let client = &self.client;
        let Some(entity) = client.entity(NetId::from_bits(id)) else {
            return Ok(JsValue::NULL);
        };
        let parent = client.parent(entity).and_then(|parent| client.id(parent));
        Ok(object([
            ("prefab", to_js::or_null(client.prefab(entity))),
            ("owner", to_js::connection(client.owner(entity))),
            ("parent", to_js::or_null(parent.map(NetId::to_bits))),
            ("components", to_js::components(client, [entity])?),
        ]))
    }

    pub fn globals(&self) -> Result<JsValue, JsError> {
        Ok(to_js::components(&self.client, self.client.globals())?)
    }

    #[wasm_bindgen(js_name = setView)]
    pub fn set_view(&mut self, view: &JsValue) -> Result<(), JsError> {
        let (point, range) = options::view(view)?;
        Ok(self.client.set_view(point, range)?)
    }

    pub fn send(&mut self, name: &str, value: &JsValue, reliable: bool) -> Result<(), JsError> {
        let value = from_js::value(
            name,
            untyped::message_schema(self.client.protocol(), name)?,
            value,
        )?;
        Ok(untyped::send(&mut self.client, name, &value, reliable)?)
    }

    pub fn call(
        &mut self,
        id: u64,
        name: &str,
        arguments: &JsValue,
        target: &JsValue,
    ) -> Result<(), JsError> {
        let (protocol, id) = (self.client.protocol().clone(), NetId::from_bits(id));
        let rpc = find_rpc(&protocol, name)?;
        let entity = self
            .client
            .entity(id)
            .ok_or(hecsync::Error::UnknownEntity(id))?;
        let arguments = from_js::arguments(rpc.name(), untyped::argument_schema(rpc), arguments)?;
        Ok(untyped::call(
            &mut self.client,
            (rpc, entity),
            options::target(target)?,
            &arguments,
        )?)
    }

    pub fn request(&mut self, name: &str, value: &JsValue) -> Result<f64, JsError> {
        let [schema, _] = untyped::request_schemas(self.client.protocol(), name)?;
        let value = from_js::value(name, schema, value)?;
        Ok(untyped::request(&mut self.client, name, &value)? as f64)
    }

    #[wasm_bindgen(js_name = requestPlayer)]
    pub fn request_player(&mut self) -> Result<(), JsError> {
        Ok(self.client.request_player()?)
    }

    #[wasm_bindgen(js_name = sceneLoaded)]
    pub fn scene_loaded(&mut self) -> Result<(), JsError> {
        Ok(self.client.scene_loaded()?)
    }
}
