//! Remote procedure calls: ids, targets, and what a handler is given.

use std::any::{Any, TypeId, type_name};
use std::fmt;
use std::ops::DerefMut;

use hecs::{Component, Entity, World};

use crate::error::Error;
use crate::ids::ConnectionId;
use crate::link::MAX_UNRELIABLE;
use crate::schema::{Field, Schema, pack, unpack};

/// The id of the RPC with this signature: its xxHash32, with seed 0.
///
/// ```
/// let signature = "Assembly-CSharp.dll / System.Void NetObject::OnFireClientRpc()";
/// assert_eq!(hecsync::rpc_id(signature), 919_245_642);
/// ```
pub const fn rpc_id(signature: &str) -> u32 {
    xxhash_rust::const_xxh32::xxh32(signature.as_bytes(), 0)
}

/// Where a universal RPC runs. Connections that do not observe its entity are skipped.
///
/// A host counts as the server, and runs a call once at most.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Target {
    /// On the server.
    Server,
    /// On each remote client.
    NotServer,
    /// On the entity's owner, which may be the server.
    Owner,
    /// Everywhere but on the owner.
    NotOwner,
    /// On the caller. A client's call goes by way of the server, and so keeps its order.
    Me,
    /// Everywhere but on the caller.
    NotMe,
    /// On the server and each client.
    Everyone,
    /// On each client, a host's own included.
    ClientsAndHost,
    /// On these connections.
    Connections(Vec<ConnectionId>),
}

impl Target {
    /// Whether the call runs on `peer`. For all three arguments, `None` is the server.
    pub(crate) fn includes(
        &self,
        peer: Option<ConnectionId>,
        sender: Option<ConnectionId>,
        owner: Option<ConnectionId>,
    ) -> bool {
        let host_client = peer == Some(ConnectionId::HOST);
        let machine = |peer: Option<ConnectionId>| peer.filter(|&id| id != ConnectionId::HOST);
        match self {
            Self::Server => peer.is_none(),
            Self::NotServer => machine(peer).is_some(),
            Self::Owner => peer == owner,
            Self::NotOwner => !host_client && peer != machine(owner),
            Self::Me => peer == sender,
            Self::NotMe => !host_client && peer != machine(sender),
            Self::Everyone => !host_client,
            Self::ClientsAndHost => peer.is_some(),
            Self::Connections(list) => peer.is_some_and(|peer| list.contains(&peer)),
        }
    }
}

/// Which way an RPC goes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RpcKind {
    /// From a client to the server.
    Server,
    /// From the server to the entity's observers.
    Client,
    /// From anywhere to a [`Target`].
    Universal,
    /// From the server to a [`Target`].
    Targeted,
}

impl RpcKind {
    pub(crate) fn clients_may_call(self) -> bool {
        matches!(self, Self::Server | Self::Universal)
    }
}

/// A call on its way out.
#[derive(Debug, Clone)]
pub struct OutgoingRpc {
    pub(crate) rpc: u32,
    pub(crate) entity: Entity,
    pub(crate) target: Option<Target>,
    pub(crate) arguments: Vec<u8>,
}

/// What a call's own fields may take of a datagram.
const UNRELIABLE_ENVELOPE: usize = 42;
/// The most that a message or a call's arguments may hold: 16 MiB of data, and their lengths.
const MAX_RELIABLE: usize = (16 << 20) + 1024;

/// Checks the size of a packed message, or of a call's arguments.
pub(crate) fn check_size(size: usize, reliable: bool) -> Result<(), Error> {
    let limit = if reliable {
        MAX_RELIABLE
    } else {
        MAX_UNRELIABLE - UNRELIABLE_ENVELOPE
    };
    if size > limit {
        Err(Error::TooLarge { size, limit })
    } else {
        Ok(())
    }
}

impl OutgoingRpc {
    pub(crate) fn check_size(&self, reliable: bool) -> Result<(), Error> {
        let listed = match &self.target {
            Some(Target::Connections(list)) => list.len(),
            _ => 0,
        };
        if listed > 4096 {
            return Err(Error::InvalidSetting(
                "an RPC lists at most 4,096 connections",
            ));
        }
        check_size(
            self.arguments.len() + if reliable { 0 } else { listed * 6 },
            reliable,
        )
    }
}

/// A server or a client, as handlers see it.
pub trait Endpoint: Any {
    /// Checks a call and queues it.
    fn queue_rpc(&mut self, call: OutgoingRpc) -> Result<(), Error>;
}

/// What an RPC can be sent through: a server, a client, or a handler's context.
pub trait RpcSender {
    #[doc(hidden)]
    fn endpoint(&mut self) -> &mut dyn Endpoint;
}

impl<T: DerefMut<Target: RpcSender>> RpcSender for T {
    fn endpoint(&mut self) -> &mut dyn Endpoint {
        (**self).endpoint()
    }
}

/// The server or client on which a handler runs.
///
/// It is a field of its own in [`RpcContext`], so it can be used while the world is borrowed.
pub struct Net<'a>(pub(crate) &'a mut dyn Endpoint);

impl Net<'_> {
    pub(crate) fn downcast<T: Any>(&mut self) -> Option<&mut T> {
        (self.0 as &mut dyn Any).downcast_mut()
    }
}

impl RpcSender for Net<'_> {
    fn endpoint(&mut self) -> &mut dyn Endpoint {
        self.0
    }
}

impl fmt::Debug for Net<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Net").finish_non_exhaustive()
    }
}

/// What an RPC handler or a hook is given. `G` is the game state passed to `receive_with`.
///
/// ```
/// use hecsync::{Protocol, Replicate, RpcContext, rpcs};
///
/// #[derive(Replicate)]
/// struct Gun {
///     rounds: i32,
/// }
///
/// #[rpcs]
/// impl Gun {
///     #[server_rpc]
///     fn fire(ctx: &mut RpcContext, rounds: i32) {
///         ctx.world.get::<&mut Gun>(ctx.entity).unwrap().rounds -= rounds;
///         Gun::fired(&mut ctx.net, ctx.entity).unwrap();
///     }
///
///     #[client_rpc(unreliable)]
///     fn fired(ctx: &mut RpcContext) {
///         println!("{:?} fired", ctx.entity);
///     }
/// }
///
/// let protocol = Protocol::builder().component::<Gun>().rpcs::<Gun>().build()?;
/// assert_eq!(protocol.rpcs().len(), 2);
/// # Ok::<(), hecsync::ProtocolError>(())
/// ```
#[non_exhaustive]
pub struct RpcContext<'a, G = ()> {
    /// The entity that the call or change is about.
    pub entity: Entity,
    /// The calling connection, as the server saw it; `None` for the server, and in hooks.
    pub sender: Option<ConnectionId>,
    /// This peer's world.
    pub world: &'a mut World,
    /// The game's own state.
    pub game: &'a mut G,
    /// This peer.
    pub net: Net<'a>,
}

impl<G> RpcSender for RpcContext<'_, G> {
    fn endpoint(&mut self) -> &mut dyn Endpoint {
        self.net.0
    }
}

impl<G> fmt::Debug for RpcContext<'_, G> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("RpcContext");
        fields
            .field("entity", &self.entity)
            .field("sender", &self.sender)
            .finish_non_exhaustive()
    }
}

/// The world and game state of one `receive` call.
pub(crate) struct HandlerEnv<'a> {
    pub world: &'a mut World,
    pub game: &'a mut dyn Any,
}

/// A context whose game state has not been given its type yet.
pub(crate) struct Invocation<'a> {
    entity: Entity,
    sender: Option<ConnectionId>,
    env: HandlerEnv<'a>,
    endpoint: &'a mut dyn Endpoint,
}

impl HandlerEnv<'_> {
    pub fn invocation<'a>(
        &'a mut self,
        endpoint: &'a mut dyn Endpoint,
        entity: Entity,
        sender: Option<ConnectionId>,
    ) -> Invocation<'a> {
        Invocation {
            entity,
            sender,
            env: HandlerEnv {
                world: self.world,
                game: self.game,
            },
            endpoint,
        }
    }
}

/// A handler that wants no game state runs whatever was passed.
pub(crate) fn game_as<G: Any>(game: &mut dyn Any) -> Result<&mut G, Error> {
    // This allocates nothing.
    let nothing: &mut dyn Any = Box::leak(Box::new(()));
    let game = if nothing.is::<G>() { nothing } else { game };
    game.downcast_mut()
        .ok_or(Error::WrongGameType(type_name::<G>()))
}

impl Invocation<'_> {
    pub fn run<G: Any, R>(
        self,
        handler: impl FnOnce(&mut RpcContext<'_, G>) -> R,
    ) -> Result<R, Error> {
        let game = game_as(self.env.game)?;
        let (entity, sender, world) = (self.entity, self.sender, self.env.world);
        Ok(handler(&mut RpcContext {
            entity,
            sender,
            world,
            game,
            net: Net(self.endpoint),
        }))
    }
}

/// A type with RPCs. Implemented by [`#[rpcs]`](macro@crate::rpcs).
pub trait Rpcs {
    #[doc(hidden)]
    fn register(table: &mut RpcTable);
}

/// An RPC's attributes.
#[derive(Debug, Clone, Copy)]
pub struct RpcSpec {
    /// What its id is made from.
    pub signature: &'static str,
    /// Which way it goes.
    pub kind: RpcKind,
    /// Whether it arrives once, in order.
    pub reliable: bool,
    /// Whether only the entity's owner may call it.
    pub needs_owner: bool,
}

type Handler = Box<dyn Fn(Invocation<'_>, &[u8]) -> Result<(), Error> + Send + Sync>;

pub(crate) struct RpcHandler {
    pub component: TypeId,
    pub run: Handler,
    pub check: fn(&[u8]) -> Result<(), Error>,
}

impl RpcHandler {
    /// For the entities that have a `C`.
    pub fn new<C: Component, G: Any, A: Field + 'static>(
        handler: fn(&mut RpcContext<'_, G>, A),
    ) -> Self {
        Self {
            component: TypeId::of::<C>(),
            run: Box::new(move |invocation, bytes| {
                let arguments = unpack(bytes)?;
                invocation.run(|context| handler(context, arguments))
            }),
            check: |bytes| Ok(unpack::<A>(bytes).map(drop)?),
        }
    }

    pub fn applies_to(&self, invocation: &Invocation<'_>) -> bool {
        let has =
            |entity: hecs::EntityRef<'_>| entity.component_types().any(|t| t == self.component);
        invocation
            .env
            .world
            .entity(invocation.entity)
            .is_ok_and(has)
    }
}

/// Collects the RPCs of a protocol.
#[derive(Default)]
pub struct RpcTable(pub(crate) Vec<(RpcSpec, Schema, RpcHandler)>);

impl RpcTable {
    /// Adds an RPC of component `C` with game state `G` and arguments `A`.
    pub fn add<C: Component, G: Any, A: Field + 'static>(
        &mut self,
        spec: RpcSpec,
        handler: fn(&mut RpcContext<'_, G>, A),
    ) {
        self.0
            .push((spec, A::schema(), RpcHandler::new::<C, G, A>(handler)));
    }
}

/// What a generated sender calls.
pub fn send_rpc<A: Field>(
    net: &mut (impl RpcSender + ?Sized),
    (rpc, signature): (u32, &'static str),
    entity: Entity,
    target: Option<Target>,
    arguments: &A,
) -> Result<(), Error> {
    let queued = net.endpoint().queue_rpc(OutgoingRpc {
        rpc,
        entity,
        target,
        arguments: pack(arguments),
    });
    match queued {
        Err(Error::UnknownRpc(_)) => Err(Error::NotRegistered(signature)),
        other => other,
    }
}
