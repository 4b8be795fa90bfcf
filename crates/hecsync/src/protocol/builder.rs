//! Registration.

use std::any::TypeId;
use std::fmt;
use std::sync::Arc;

use hecs::Component;
use rustc_hash::FxHashSet;

use super::description::{Description, MAX_ITEMS, RpcInfo};
use super::message::{Message, MessageReader};
use super::{ComponentInfo, ComponentOps, ComponentSettings, Prefab, Protocol, Registry};
use crate::error::ProtocolError;
use crate::rpc::{RpcTable, Rpcs, rpc_id};
use crate::schema::{Replicate, Schema};

/// Builds a [`Protocol`]. The order of the calls does not matter.
#[derive(Default)]
#[must_use]
pub struct ProtocolBuilder {
    components: Vec<(ComponentInfo, ComponentOps)>,
    server_only: Vec<(ComponentInfo, ComponentOps)>,
    messages: Vec<(&'static str, Schema, TypeId, MessageReader)>,
    rpcs: RpcTable,
    prefabs: Vec<Prefab>,
    player_prefab: Option<String>,
}

impl Protocol {
    /// Starts an empty protocol.
    pub fn builder() -> ProtocolBuilder {
        ProtocolBuilder::default()
    }
}

impl ProtocolBuilder {
    /// Registers a component that everyone reads and the server writes.
    pub fn component<T: Replicate>(self) -> Self {
        self.component_with(ComponentSettings::<T>::new())
    }

    /// Registers a component with permissions, hooks or a codec.
    pub fn component_with<T: Component>(mut self, settings: ComponentSettings<T>) -> Self {
        self.components.push((settings.info, settings.ops));
        self
    }

    /// Registers a component that [checkpoints](crate::Checkpoint) keep, and that is never sent.
    /// Clients need not know of it.
    pub fn server_only<T: Replicate>(self) -> Self {
        self.server_only_with(ComponentSettings::<T>::new())
    }

    /// Like [`server_only`](Self::server_only), with a codec, a name or aliases. The other
    /// settings have no effect.
    pub fn server_only_with<T: Component>(mut self, settings: ComponentSettings<T>) -> Self {
        self.server_only.push((settings.info, settings.ops));
        self
    }

    /// Registers a message, which either end can send.
    pub fn message<T: Replicate>(mut self) -> Self {
        self.messages
            .push((T::NAME, T::schema(), TypeId::of::<T>(), Message::read::<T>));
        self
    }

    /// Registers the RPCs of an `#[rpcs]` block.
    pub fn rpcs<T: Rpcs>(mut self) -> Self {
        T::register(&mut self.rpcs);
        self
    }

    /// Registers a prefab.
    pub fn prefab(mut self, prefab: Prefab) -> Self {
        self.prefabs.push(prefab);
        self
    }

    /// Registers the prefab that players are made from. Clients then ask for a player by default.
    pub fn player_prefab(mut self, prefab: Prefab) -> Self {
        self.player_prefab = Some(prefab.name.clone());
        self.prefab(prefab)
    }

    /// Checks the registrations and finishes the protocol.
    pub fn build(mut self) -> Result<Protocol, ProtocolError> {
        sort_by_name(&mut self.components, "components", |(info, _)| info.name())?;
        sort_by_name(
            &mut self.server_only,
            "server-only components",
            |(info, _)| info.name(),
        )?;
        let (mut types, mut names) = (FxHashSet::default(), FxHashSet::default());
        for (info, ops) in self.components.iter().chain(&self.server_only) {
            if !types.insert(ops.type_id) || !names.insert(info.name()) {
                return Err(ProtocolError::DuplicateName(info.name().into()));
            }
        }
        sort_by_name(&mut self.messages, "messages", |message| message.0)?;
        sort_by_name(&mut self.prefabs, "prefabs", |prefab| &prefab.name)?;
        let mut rpcs = self.rpcs.0;
        rpcs.sort_by_key(|(spec, ..)| rpc_id(spec.signature));
        for pair in rpcs.windows(2) {
            let (first, second) = (pair[0].0.signature, pair[1].0.signature);
            if rpc_id(first) == rpc_id(second) {
                let (id, first, second) = (rpc_id(first), first.into(), second.into());
                return Err(ProtocolError::DuplicateRpc { id, first, second });
            }
        }
        let (components, ops): (Vec<_>, Vec<_>) = self.components.into_iter().unzip();
        let mut registry = Registry::new(Description {
            components,
            messages: self
                .messages
                .iter()
                .map(|m| (m.0.into(), m.1.clone()))
                .collect(),
            rpcs: rpcs
                .iter()
                .map(|(spec, schema, _)| RpcInfo::new(spec, schema.clone()))
                .collect(),
            prefabs: self
                .prefabs
                .iter()
                .map(|prefab| prefab.name.clone())
                .collect(),
        });
        // What a peer could not read is refused here, where the cause is at hand.
        Description::from_bytes(&registry.bytes)?;
        registry.component_by_type = ops.iter().map(|ops| ops.type_id).zip(0..).collect();
        (registry.ops, registry.server_only) = (ops, self.server_only);
        registry.message_by_type = self
            .messages
            .iter()
            .map(|message| message.2)
            .zip(0..)
            .collect();
        registry.message_readers = self.messages.iter().map(|message| message.3).collect();
        registry.handlers = rpcs.into_iter().map(|(.., handler)| handler).collect();
        let is_player = |prefab: &Prefab| Some(&prefab.name) == self.player_prefab.as_ref();
        registry.player_prefab = self.prefabs.iter().position(is_player);
        registry.prefabs = self.prefabs;
        Ok(Protocol(Arc::new(registry)))
    }
}

fn sort_by_name<T>(
    items: &mut [T],
    what: &'static str,
    name: impl Fn(&T) -> &str,
) -> Result<(), ProtocolError> {
    if items.len() > MAX_ITEMS {
        return Err(ProtocolError::TooMany {
            what,
            limit: MAX_ITEMS,
        });
    }
    items.sort_unstable_by(|a, b| name(a).cmp(name(b)));
    match items
        .windows(2)
        .find(|pair| name(&pair[0]) == name(&pair[1]))
    {
        Some(pair) => Err(ProtocolError::DuplicateName(name(&pair[0]).into())),
        None => Ok(()),
    }
}

impl fmt::Debug for ProtocolBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ProtocolBuilder").finish_non_exhaustive()
    }
}
