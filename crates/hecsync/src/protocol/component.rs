//! How one component replicates.

use std::any::{Any, TypeId};
use std::fmt;

use hecs::{Component, Entity};

use super::column::{Column, TypedColumn};
use super::description::ComponentInfo;
use super::source::{ColumnSource, Lanes};
use crate::error::Error;
use crate::interpolation::Interpolate;
use crate::prediction::RollbackOps;
use crate::rewind::{HistoryFactory, Rounding};
use crate::rpc::{Invocation, RpcContext};
use crate::schema::NetId;
use crate::schema::{Codec, Field, Plain, Replicate, Stored, With};
use crate::snapshot::State;

/// Called with an old and a new value. Only a validator's result matters.
type Hook = Box<dyn Fn(Invocation<'_>, &dyn Any, &dyn Any) -> Result<bool, Error> + Send + Sync>;

#[derive(Debug, Clone, Copy)]
pub(crate) enum HookKind {
    Everywhere,
    Client,
}

/// A change that a hook has yet to be told of.
#[derive(Debug)]
pub(crate) struct ComponentChange {
    pub entity: Entity,
    pub id: NetId,
    pub component: usize,
    pub old: State,
    pub new: State,
}

/// The side of a component that needs its Rust type.
pub(crate) struct ComponentOps {
    pub type_id: TypeId,
    pub column: Box<dyn TypedColumn>,
    pub source: Box<dyn ColumnSource>,
    pub marked: bool,
    pub every: u32,
    pub once: bool,
    pub(super) predicted: Option<RollbackOps>,
    pub rewound: Option<HistoryFactory>,
    aliases: Vec<String>,
    on_change: Option<Hook>,
    on_client_change: Option<Hook>,
    validator: Option<Hook>,
}

impl ComponentOps {
    pub fn new(
        type_id: TypeId,
        column: Box<dyn TypedColumn>,
        source: Box<dyn ColumnSource>,
        every: u32,
    ) -> Self {
        Self {
            type_id,
            column,
            source,
            marked: false,
            every,
            aliases: Vec::new(),
            once: false,
            predicted: None,
            rewound: None,
            on_change: None,
            on_client_change: None,
            validator: None,
        }
    }

    /// The names that it had before: those of its settings, and those of its type.
    pub fn aliases<'a>(&'a self, stored: &'a Stored) -> impl Iterator<Item = &'a str> {
        (self.aliases.iter().map(String::as_str)).chain(stored.hints.aliases.iter().copied())
    }

    pub fn has_hook(&self) -> bool {
        self.on_change.is_some() || self.on_client_change.is_some()
    }

    pub fn has_server_hook(&self) -> bool {
        self.on_change.is_some()
    }

    /// Why its settings do not go together, if they do not.
    pub(super) fn conflict(&self, info: &ComponentInfo) -> Option<&'static str> {
        match (self.predicted.is_some(), info.owner_writes, self.once) {
            (true, true, _) => Some("cannot be both predicted and written by its owner"),
            (true, _, true) => Some("cannot be both predicted and sent once"),
            (_, true, true) => Some("cannot be both written by its owner and sent once"),
            _ => None,
        }
    }

    fn call(
        &self,
        hook: Option<&Hook>,
        on: Invocation<'_>,
        old: &State,
        new: &State,
    ) -> Result<bool, Error> {
        let Some(hook) = hook else { return Ok(true) };
        hook(on, &*self.column.boxed(old)?, &*self.column.boxed(new)?)
    }

    /// Runs one of the two hooks, if it is set.
    pub(super) fn changed(
        &self,
        kind: HookKind,
        on: Invocation<'_>,
        change: &ComponentChange,
    ) -> Result<(), Error> {
        let hook = match kind {
            HookKind::Everywhere => &self.on_change,
            HookKind::Client => &self.on_client_change,
        };
        self.call(hook.as_ref(), on, &change.old, &change.new)
            .map(drop)
    }

    pub fn validate(&self, on: Invocation<'_>, old: &State, new: &State) -> Result<bool, Error> {
        self.call(self.validator.as_ref(), on, old, new)
    }
}

/// A component with its permissions and hooks, for
/// [`ProtocolBuilder::component_with`](crate::ProtocolBuilder::component_with).
///
/// ```
/// use hecsync::{ComponentSettings, Protocol, Replicate, RpcContext};
///
/// #[derive(Replicate)]
/// struct Throttle(f32);
///
/// let throttle = ComponentSettings::<Throttle>::new()
///     .owner_writes()
///     .validate(|_: &mut RpcContext, _old, new| (0.0..=1.0).contains(&new.0))
///     .on_change(|_: &mut RpcContext, old, new| println!("{} -> {}", old.0, new.0));
/// let protocol = Protocol::builder().component_with(throttle).build()?;
/// # Ok::<(), hecsync::ProtocolError>(())
/// ```
#[must_use]
pub struct ComponentSettings<T> {
    pub(super) info: ComponentInfo,
    pub(super) ops: ComponentOps,
    /// Makes a value what it is once it has been sent.
    rounding: fn() -> Rounding<T>,
}

impl<T: Replicate> Default for ComponentSettings<T> {
    fn default() -> Self {
        Self::new()
    }
}

fn hook<T: Any, G: Any>(
    run: impl Fn(&mut RpcContext<'_, G>, &T, &T) -> bool + Send + Sync + 'static,
) -> Hook {
    Box::new(move |invocation, old, new| {
        let values = old.downcast_ref().zip(new.downcast_ref());
        let (old, new) = values.expect("a column yields its own type");
        invocation.run(|context| run(context, old, new))
    })
}

fn change_hook<T: Any, G: Any>(
    run: impl Fn(&mut RpcContext<'_, G>, &T, &T) + Send + Sync + 'static,
) -> Hook {
    hook(move |context, old, new| {
        run(context, old, new);
        true
    })
}

impl<T: Component> ComponentSettings<T> {
    /// A component that everyone reads and the server writes.
    pub fn new() -> Self
    where
        T: Replicate,
    {
        Self::in_mode::<Plain>(T::NAME)
    }

    /// A type from another crate, which travels as its [`Codec`]'s wire type and under that
    /// type's name, with its quantisation and deltas.
    pub fn with_codec<C: Codec<Value = T>>() -> Self {
        Self::in_mode::<With<C>>(C::Wire::NAME)
    }

    /// Any `serde` type. It is serialised at each tick, unless it is [`marked`](Self::marked).
    #[cfg(feature = "serde")]
    pub fn with_serde(name: &str) -> Self
    where
        T: serde::Serialize + serde::de::DeserializeOwned,
    {
        Self::in_mode::<crate::schema::support::Serde>(name)
    }

    fn in_mode<M: 'static>(name: &str) -> Self
    where
        T: Field<M>,
    {
        let (column, source) = (Column::<T, M>::new(), Lanes::<T, M>::new());
        let ops = ComponentOps::new(TypeId::of::<T>(), Box::new(column), Box::new(source), 1);
        Self {
            info: ComponentInfo::new(name, T::schema()),
            ops,
            rounding: Rounding::new::<M>,
        }
    }

    /// Sets the name by which the two ends match the component.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.info.name = name.into();
        self
    }

    /// Adds a name that older checkpoints and recordings may have it by.
    pub fn alias(mut self, name: impl Into<String>) -> Self {
        self.ops.aliases.push(name.into());
        self
    }

    /// Only the entity's owner and the server read it, and those to which it is
    /// [revealed](crate::Server::reveal). Others are never sent its bytes.
    pub fn owner_only(mut self) -> Self {
        self.info.owner_only = true;
        self
    }

    /// The entity's owner writes it. The server can still override or reject a write.
    pub fn owner_writes(mut self) -> Self {
        self.info.owner_writes = true;
        self
    }

    /// The server does not look for changes: it sends those announced with
    /// [`Server::mark`](crate::Server::mark). For large values, and worlds at rest.
    pub fn marked(mut self) -> Self {
        self.ops.marked = true;
        self
    }

    /// Its changes cause a send every `ticks` ticks at most. They also go with any other send of
    /// the entity.
    pub fn every(mut self, ticks: u32) -> Self {
        self.ops.every = ticks.max(1);
        self
    }

    /// Every observer gets the value that the server's first tick with it found, and no change.
    /// Remove it for a tick to start again.
    pub fn once(mut self) -> Self {
        (self.ops.once, self.ops.marked) = (true, true);
        self
    }

    /// The [step function](crate::prediction) writes it, and a client predicts it for the entities
    /// that it owns. For those it is rounded to its wire value after each tick, on both ends.
    pub fn predicted(mut self) -> Self
    where
        T: Clone,
    {
        self.ops.predicted = Some(RollbackOps::of::<T>());
        self
    }

    /// The server keeps its recent values for the [`Rewindable`](crate::rewind::Rewindable)
    /// entities, so that it can ask what a client saw.
    pub fn rewound(mut self) -> Self
    where
        T: Interpolate,
    {
        self.ops.rewound = Some(HistoryFactory::new(self.rounding));
        self
    }

    /// Like [`on_change`](Self::on_change), but only on clients, for the changes that each is sent
    /// or writes. On a host it runs for what the host's player may see, and no more.
    pub fn on_client_change<G: Any>(
        mut self,
        on_change: impl Fn(&mut RpcContext<'_, G>, &T, &T) + Send + Sync + 'static,
    ) -> Self {
        self.ops.on_client_change = Some(change_hook(on_change));
        self
    }

    /// Runs `on_change` with the old and new value after each change, on the writer and on each
    /// reader, from within `receive`. Values at spawn or insertion fire nothing.
    pub fn on_change<G: Any>(
        mut self,
        on_change: impl Fn(&mut RpcContext<'_, G>, &T, &T) + Send + Sync + 'static,
    ) -> Self {
        self.ops.on_change = Some(change_hook(on_change));
        self
    }

    /// Judges each owner's write on the server, given the old and new value. If it returns
    /// false, the write is dropped and the owner's copy corrected.
    pub fn validate<G: Any>(
        mut self,
        validate: impl Fn(&mut RpcContext<'_, G>, &T, &T) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.ops.validator = Some(hook(validate));
        self
    }
}

impl<T> fmt::Debug for ComponentSettings<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.info.fmt(f)
    }
}
