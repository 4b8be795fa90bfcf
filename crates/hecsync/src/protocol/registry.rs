//! A built protocol, and the tables behind it.

use std::any::{Any, TypeId, type_name};
use std::fmt;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::component::{ComponentChange, ComponentOps, HookKind};
use super::description::{ComponentInfo, Description, RpcInfo};
use super::message::{Message, MessageKind, MessageReader};
use super::prefab::Prefab;
use crate::error::{Error, ProtocolError};
use crate::ids::ComponentId;
use crate::prediction::PredictionOps;
use crate::replicated::Replicated;
use crate::rpc::{Endpoint, HandlerEnv, Invocation, RpcHandler};
use crate::schema::{DecodeError, NetId, Replicate, pack};
use crate::snapshot::WireComponent;

/// The components, messages, RPCs and prefabs of a game. Server and client each build it, in any
/// order of registration, and the handshake compares the two. Cloning is cheap.
///
/// ```
/// use hecsync::{Protocol, Replicate};
///
/// #[derive(Replicate)]
/// struct Health(u16);
///
/// #[derive(Replicate)]
/// struct Chat(String);
///
/// let protocol = Protocol::builder().component::<Health>().message::<Chat>().build()?;
/// assert_eq!(protocol.components()[0].name(), "Health");
/// # Ok::<(), hecsync::ProtocolError>(())
/// ```
#[derive(Clone)]
pub struct Protocol(pub(crate) Arc<Registry>);

/// Every list is in the order of the description's. Those with Rust types behind them are empty
/// in a protocol that was read from bytes.
#[derive(Default)]
pub(crate) struct Registry {
    pub description: Description,
    pub bytes: Vec<u8>,
    pub hash: u64,
    pub wire: Vec<WireComponent>,
    pub ops: Vec<ComponentOps>,
    /// The components that only checkpoints have. They are no part of the description.
    pub server_only: Vec<(ComponentInfo, ComponentOps)>,
    pub component_by_type: FxHashMap<TypeId, usize>,
    pub message_readers: Vec<(MessageKind, MessageReader)>,
    pub message_by_type: FxHashMap<(MessageKind, TypeId), usize>,
    pub prediction: PredictionOps,
    pub handlers: Vec<RpcHandler>,
    pub prefabs: Vec<Prefab>,
    pub player_prefab: Option<usize>,
}

impl Registry {
    pub(super) fn new(description: Description) -> Self {
        let bytes = description.to_bytes();
        let wire = description
            .components
            .iter()
            .map(ComponentInfo::wire)
            .collect();
        Self {
            hash: xxhash_rust::xxh64::xxh64(&bytes, 0),
            description,
            bytes,
            wire,
            ..Self::default()
        }
    }

    pub fn component<T: Any>(&self) -> Result<usize, Error> {
        let index = self.component_by_type.get(&TypeId::of::<T>());
        index.copied().ok_or(Error::NotRegistered(type_name::<T>()))
    }

    pub fn component_name(&self, index: usize) -> String {
        self.description.components[index].name().into()
    }

    pub fn rpc(&self, id: u32) -> Result<(&RpcInfo, Option<&RpcHandler>), Error> {
        let index = self.description.rpcs.binary_search_by_key(&id, RpcInfo::id);
        let index = index.map_err(|_| Error::UnknownRpc(id))?;
        Ok((&self.description.rpcs[index], self.handlers.get(index)))
    }

    pub fn run_rpc(
        &self,
        id: u32,
        invocation: Invocation<'_>,
        arguments: &[u8],
    ) -> Result<(), Error> {
        let (info, handler) = self.rpc(id)?;
        let handler = handler.filter(|handler| handler.applies_to(&invocation));
        (handler
            .ok_or_else(|| Error::MissingComponent(info.name().into()))?
            .run)(invocation, arguments)
    }

    pub fn run_hook(
        &self,
        env: &mut HandlerEnv<'_>,
        on: &mut dyn Endpoint,
        (kind, change): (HookKind, &ComponentChange),
    ) -> Result<(), Error> {
        if Replicated::is_other(env.world, change.entity, change.id) {
            return Ok(());
        }
        let invocation = env.invocation(on, change.entity, None);
        self.ops[change.component].changed(kind, invocation, change)
    }

    pub fn message_index<T: Replicate>(&self, kind: MessageKind) -> Result<u32, Error> {
        let index = self.message_by_type.get(&(kind, TypeId::of::<T>()));
        Ok(*index.ok_or(Error::NotRegistered(T::NAME))? as u32)
    }

    pub fn pack_message<T: Replicate>(&self, message: &T) -> Result<(u32, Vec<u8>), Error> {
        Ok((self.message_index::<T>(MessageKind::Plain)?, pack(message)))
    }

    /// The entities that a packed message refers to.
    pub fn named_by_message(&self, index: u32, bytes: &[u8]) -> Vec<NetId> {
        let (_, schema) = &self.description.messages[index as usize];
        match schema.has_ids() {
            true => schema.packed_ids(bytes),
            false => Vec::new(),
        }
    }

    pub fn unpack_message(
        &self,
        kind: MessageKind,
        index: u32,
        bytes: &[u8],
    ) -> Result<Message, DecodeError> {
        const UNKNOWN: DecodeError = DecodeError::new("unknown message type");
        match self.message_readers.get(index as usize) {
            Some(&(known, read)) if known == kind => read(bytes),
            Some(_) => Err(UNKNOWN),
            // A protocol that was read from bytes has no types.
            None => {
                let (name, schema) = self
                    .description
                    .messages
                    .get(index as usize)
                    .ok_or(UNKNOWN)?;
                let (known, name) = MessageKind::of(name);
                let value = (known == kind)
                    .then(|| schema.unpack_value(bytes))
                    .ok_or(UNKNOWN)??;
                Ok(Message::new(name.to_owned(), value))
            }
        }
    }
}

impl Protocol {
    /// Reads what [`to_bytes`](Self::to_bytes) wrote. The result has no Rust types behind it: a
    /// client that uses it reads components with [`Client::values`](crate::Client::values).
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, ProtocolError> {
        Ok(Self(Arc::new(Registry::new(Description::from_bytes(
            bytes,
        )?))))
    }

    /// The names, field types, steps and RPC signatures, as data.
    pub fn to_bytes(&self) -> Vec<u8> {
        self.0.bytes.clone()
    }

    /// The components, sorted by name.
    pub fn components(&self) -> &[ComponentInfo] {
        &self.0.description.components
    }

    /// The id of a registered component.
    pub fn component_id<T: Any>(&self) -> Option<ComponentId> {
        self.0
            .component::<T>()
            .ok()
            .map(|index| ComponentId(index as u16))
    }

    /// The id of the component with this name, for tools that lack its Rust type.
    pub fn component_named(&self, name: &str) -> Option<ComponentId> {
        let index = self
            .components()
            .iter()
            .position(|info| info.name() == name)?;
        Some(ComponentId(index as u16))
    }

    /// The RPCs, sorted by id: the table from id to name.
    pub fn rpcs(&self) -> &[RpcInfo] {
        &self.0.description.rpcs
    }

    /// The first thing in which this protocol differs from a server's, in words.
    pub fn difference(&self, server: &Self) -> Option<String> {
        self.0.description.difference(&server.0.description, false)
    }
}

impl fmt::Debug for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.description.fmt(f)
    }
}
