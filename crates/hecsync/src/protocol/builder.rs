//! Registration.

use std::any::{Any, TypeId};
use std::fmt;
use std::sync::Arc;

use hecs::Component;
use rustc_hash::FxHashSet;

use super::description::{Description, MAX_ITEMS, RpcInfo};
use super::message::{Message, MessageKind, MessageReader};
use super::{ComponentInfo, ComponentOps, ComponentSettings, Prefab, Protocol, Registry};
use crate::error::ProtocolError;
use crate::prediction::Stepped;
use crate::prediction::{
    Effect, InputOps, InputSettings, PredictionOps, RollbackOps, SpawnKey, Step,
};
use crate::request::Request;
use crate::rewind::Rewindable;
use crate::rpc::{RpcHandler, RpcTable, Rpcs};
use crate::schema::{Field, Replicate, Schema};

struct MessageType {
    name: String,
    schema: Schema,
    key: (MessageKind, TypeId),
    reader: MessageReader,
}

impl MessageType {
    /// A `T`, under the name and the type of `K`.
    fn new<K: Replicate, T: Replicate>(kind: MessageKind) -> Self {
        Self {
            name: format!("{}{}", K::NAME, kind.suffix()),
            schema: T::schema(),
            key: (kind, TypeId::of::<K>()),
            reader: Message::read::<T>,
        }
    }
}

/// Builds a [`Protocol`]. The order of the calls does not matter.
#[derive(Default)]
#[must_use]
pub struct ProtocolBuilder {
    components: Vec<(ComponentInfo, ComponentOps)>,
    server_only: Vec<(ComponentInfo, ComponentOps)>,
    messages: Vec<MessageType>,
    rpcs: RpcTable,
    effects: Vec<(TypeId, RpcInfo, RpcHandler)>,
    inputs: Vec<InputOps>,
    rollback: Vec<RollbackOps>,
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

    /// Registers a component that [checkpoints](crate::Checkpoint) keep and a cluster's nodes pass
    /// to each other. Clients are never sent it, and need not know of it.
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
            .push(MessageType::new::<T, T>(MessageKind::Plain));
        self
    }

    /// Registers a [request](crate::request) and its answer.
    pub fn request<R: Request>(mut self) -> Self {
        self.messages.extend([
            MessageType::new::<R, R>(MessageKind::Request),
            MessageType::new::<R, R::Answer>(MessageKind::Answer),
        ]);
        self
    }

    /// Registers the type of the players' input, and the [step function](crate::prediction) that
    /// applies it. A protocol has one at most.
    pub fn input<I: Replicate + Default, G: Any>(
        self,
        step: impl Fn(&mut Step<'_, I, G>) + Send + Sync + 'static,
    ) -> Self {
        self.input_with(InputSettings::new(step))
    }

    /// Like [`input`](Self::input), with a validator.
    pub fn input_with<I: Replicate + Default>(mut self, settings: InputSettings<I>) -> Self {
        self.messages
            .push(MessageType::new::<I, I>(MessageKind::Input));
        self.inputs.push(settings.into_ops());
        self
    }

    /// Registers a component that the step function carries from tick to tick, and that is not
    /// sent. A rollback restores it from the client's own history.
    pub fn rollback<T: Component + Clone>(mut self) -> Self {
        self.rollback.push(RollbackOps::of::<T>());
        self
    }

    /// Registers an [effect](Effect), such as a shot's sound.
    pub fn effect<E: Replicate>(mut self) -> Self {
        let info = RpcInfo::to_clients(
            format!("{} (effect)", E::NAME),
            <(u64, E) as Field>::schema(),
        );
        self.effects
            .push((TypeId::of::<E>(), info, Effect::handler::<E>()));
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

    /// Has checkpoints and hand-overs keep a marker of the engine's, unless the game has seen to it.
    fn keep_marker<T: Replicate>(self) -> Self {
        let mut all = self.components.iter().chain(&self.server_only);
        match all.any(|(_, ops)| ops.type_id == std::any::TypeId::of::<T>()) {
            true => self,
            false => self.server_only::<T>(),
        }
    }

    /// Checks the registrations and finishes the protocol.
    pub fn build(mut self) -> Result<Protocol, ProtocolError> {
        let input = self.inputs.pop();
        if let Some(input) = &input {
            input.check(self.inputs.is_empty())?;
            self = self.component_with(ComponentSettings::<SpawnKey>::new().owner_only());
            self = self.keep_marker::<Stepped>();
        }
        if self.components.iter().any(|(_, ops)| ops.rewound.is_some()) {
            self = self.keep_marker::<Rewindable>();
        }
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
            let lacks_step = (ops.predicted.is_some() && input.is_none())
                .then_some("is predicted, but the protocol has no input");
            if let Some(problem) = ops.conflict(info).or(lacks_step) {
                let name = info.name().into();
                return Err(ProtocolError::Unsuitable { name, problem });
            }
        }
        sort_by_name(&mut self.messages, "messages", |message| &message.name)?;
        sort_by_name(&mut self.prefabs, "prefabs", |prefab| &prefab.name)?;
        let effects = self
            .effects
            .iter()
            .map(|(type_id, info, _)| (*type_id, info.id()))
            .collect();
        let declared = (self.rpcs.0.into_iter())
            .map(|(spec, schema, handler)| (RpcInfo::new(&spec, schema), handler));
        let mut rpcs = Vec::from_iter(
            declared.chain(
                self.effects
                    .into_iter()
                    .map(|(_, info, handler)| (info, handler)),
            ),
        );
        rpcs.sort_by_key(|(info, _)| info.id());
        if let Some([(first, _), (second, _)]) =
            rpcs.array_windows().find(|[a, b]| a.0.id() == b.0.id())
        {
            let id = first.id();
            let first = first.signature().into();
            let second = second.signature().into();
            return Err(ProtocolError::DuplicateRpc { id, first, second });
        }
        let (rpcs, handlers) = rpcs.into_iter().unzip();
        let (components, ops): (Vec<_>, Vec<_>) = self.components.into_iter().unzip();
        let mut registry = Registry::new(Description {
            components,
            messages: self
                .messages
                .iter()
                .map(|m| (m.name.clone(), m.schema.clone()))
                .collect(),
            rpcs,
            prefabs: self
                .prefabs
                .iter()
                .map(|prefab| prefab.name.clone())
                .collect(),
        });
        // What a peer could not read is refused here, where the cause is at hand.
        Description::from_bytes(&registry.bytes)?;
        registry.component_by_type = ops.iter().map(|ops| ops.type_id).zip(0..).collect();
        let predicted =
            (ops.iter().enumerate()).filter_map(|(index, ops)| Some((index, ops.predicted?)));
        registry.prediction = PredictionOps::new(input, predicted, self.rollback, effects);
        (registry.ops, registry.server_only) = (ops, self.server_only);
        registry.message_by_type = self
            .messages
            .iter()
            .map(|message| message.key)
            .zip(0..)
            .collect();
        registry.message_readers = self
            .messages
            .iter()
            .map(|message| (message.key.0, message.reader))
            .collect();
        registry.handlers = handlers;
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
