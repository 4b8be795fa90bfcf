//! What happens once, such as a sound, however often its tick is run.

use std::any::{Any, TypeId};
use std::fmt;
use std::sync::Arc;

use hecs::Entity;

use crate::error::Error;
use crate::protocol::Registry;
use crate::replicated::Replicated;
use crate::rpc::{OutgoingRpc, RpcContext, RpcHandler};
use crate::schema::{Replicate, pack};

/// The effects that a client remembers. Past it, the oldest could be raised again.
const MAX_FIRED: usize = 16_384;

/// What [`Step::effect`](super::Step::effect) or [`Server::effect`](crate::Server::effect) raised.
///
/// ```
/// use hecsync::{ClientEvent, Protocol, Replicate};
///
/// #[derive(Replicate)]
/// struct Bang(f32);
///
/// fn handle(event: &ClientEvent) {
///     if let ClientEvent::Effect(effect) = event
///         && let Some(Bang(volume)) = effect.get()
///     {
///         println!("{:?} bangs at {volume}", effect.entity());
///     }
/// }
///
/// Protocol::builder().effect::<Bang>().build()?;
/// # Ok::<(), hecsync::ProtocolError>(())
/// ```
#[derive(Clone)]
pub struct Effect {
    entity: Entity,
    tick: u64,
    name: &'static str,
    kind: TypeId,
    /// Those of the RPC that carries it: the tick and the value.
    arguments: Arc<dyn Any + Send + Sync>,
    pack: fn(&dyn Any) -> Option<Vec<u8>>,
}

impl Effect {
    pub(crate) fn new<E: Replicate>(entity: Entity, arguments: (u64, E)) -> Self {
        Self {
            entity,
            tick: arguments.0,
            name: E::NAME,
            kind: TypeId::of::<E>(),
            arguments: Arc::new(arguments),
            pack: |arguments| arguments.downcast_ref::<(u64, E)>().map(pack),
        }
    }

    pub(crate) fn handler<E: Replicate>() -> RpcHandler {
        RpcHandler::new::<Replicated, (), (u64, E)>(|context: &mut RpcContext<'_>, arguments| {
            if let Ok(client) = context.net.client() {
                client.take_effect(Self::new(context.entity, arguments));
            }
        })
    }

    /// The id of the RPC that carries it.
    pub(super) fn rpc(&self, registry: &Registry) -> Result<u32, Error> {
        (registry.prediction.effects.get(&self.kind).copied())
            .ok_or(Error::NotRegistered(self.name))
    }

    /// The call that takes it to the clients.
    pub(crate) fn to_rpc(&self, registry: &Registry) -> Result<OutgoingRpc, Error> {
        Ok(OutgoingRpc {
            rpc: self.rpc(registry)?,
            entity: self.entity,
            target: None,
            arguments: (self.pack)(&*self.arguments).expect("`new` has made both"),
        })
    }

    /// The entity that it is about, which may be gone by now.
    pub fn entity(&self) -> Entity {
        self.entity
    }

    /// The tick in which it happened.
    pub fn tick(&self) -> u64 {
        self.tick
    }

    /// Its value, if it is an `E`.
    pub fn get<E: Any>(&self) -> Option<&E> {
        let (_, value) = self.arguments.downcast_ref::<(u64, E)>()?;
        Some(value)
    }
}

impl fmt::Debug for Effect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple(self.name)
            .field(&self.entity)
            .field(&self.tick)
            .finish()
    }
}

#[derive(Debug)]
struct Fired {
    effect: Effect,
    /// On the client's own scale.
    tick: i64,
    /// Whether the latest run of its tick raised it.
    is_predicted: bool,
    is_confirmed: bool,
}

/// The effects that a predicting client has raised lately.
#[derive(Debug, Default)]
pub(super) struct FiredEffects(Vec<Fired>);

impl FiredEffects {
    /// Notes that the ticks after `tick` are run again.
    pub fn roll_back(&mut self, tick: i64) {
        self.0
            .iter_mut()
            .for_each(|fired| fired.is_predicted &= fired.tick <= tick);
    }

    /// Returns whether an effect of a predicted step is new.
    pub fn predict(&mut self, effect: &Effect, tick: i64) -> bool {
        let known = self
            .like(effect)
            .find(|fired| fired.tick == tick && !fired.is_predicted);
        let is_new = known.map(|fired| fired.is_predicted = true).is_none();
        if is_new {
            self.add(effect, tick, true);
        }
        is_new
    }

    /// Returns whether an effect from the server is new. A missed input makes it happen up to
    /// `slack` ticks later there.
    pub fn confirm(&mut self, effect: &Effect, tick: i64, slack: i64) -> bool {
        let earlier = self
            .like(effect)
            .filter(|fired| !fired.is_confirmed && (tick - slack..=tick).contains(&fired.tick));
        let is_new = earlier
            .max_by_key(|fired| fired.tick)
            .map(|fired| fired.is_confirmed = true)
            .is_none();
        if is_new {
            self.add(effect, tick, false);
        }
        is_new
    }

    fn like<'a>(&'a mut self, effect: &Effect) -> impl Iterator<Item = &'a mut Fired> + use<'a> {
        let key = (effect.entity, effect.kind);
        self.0
            .iter_mut()
            .filter(move |fired| (fired.effect.entity, fired.effect.kind) == key)
    }

    fn add(&mut self, effect: &Effect, tick: i64, is_predicted: bool) {
        if self.0.len() == MAX_FIRED {
            self.0.drain(..MAX_FIRED / 2);
        }
        self.0.push(Fired {
            effect: effect.clone(),
            tick,
            is_predicted,
            is_confirmed: !is_predicted,
        });
    }

    /// Takes those that a replay has lost.
    pub fn take_lost(&mut self) -> impl Iterator<Item = Effect> {
        (self
            .0
            .extract_if(.., |fired| !fired.is_predicted && !fired.is_confirmed))
        .map(|fired| fired.effect)
    }

    pub fn forget_before(&mut self, tick: i64) {
        self.0.retain(|fired| fired.tick >= tick);
    }
}
