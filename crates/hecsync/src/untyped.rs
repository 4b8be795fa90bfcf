//! A player that lacks the game's Rust types, and sends and receives [`Value`]s.

use std::any::TypeId;

use hecs::Entity;

use crate::client::{Client, ClientSettings};
use crate::error::Error;
use crate::ids::ConnectionId;
use crate::protocol::{Message, MessageKind, Protocol, Registry, RpcInfo};
use crate::request::{Answer, RequestError, RequestId};
use crate::rpc::{Endpoint, OutgoingRpc, RpcKind, Target};
use crate::schema::{Misfit, NetId, Schema, Value};
use crate::wire::Call;

/// Why a value was not sent.
#[derive(Debug, thiserror::Error)]
#[doc(hidden)]
pub enum SendError {
    /// The protocol has nothing of that name.
    #[error("the server's protocol has no {0} `{1}`")]
    Unknown(&'static str, String),
    /// A universal RPC was called with no target, or another with one.
    #[error("RPC `{0}` {1}")]
    Target(String, &'static str),
    /// The value is not of its type.
    #[error(transparent)]
    Misfit(#[from] Misfit),
    /// The client refused it.
    #[error(transparent)]
    Client(#[from] Error),
}

/// An RPC from the server, as the value of a [`Message`] with the RPC's name.
#[derive(Debug)]
pub struct ReceivedCall {
    /// Which of the protocol's RPCs it is.
    pub rpc: u32,
    /// What it was called on.
    pub entity: NetId,
    /// The client that called it, if one did.
    pub sender: Option<ConnectionId>,
    /// A tuple.
    pub arguments: Value,
}

impl ReceivedCall {
    pub(crate) fn read(registry: &Registry, call: &Call) -> Result<Message, Error> {
        let (info, _) = registry.rpc(call.rpc.0)?;
        let received = Self {
            rpc: call.rpc.0,
            entity: call.id,
            sender: call.sender,
            arguments: info.arguments.unpack_value(&call.arguments.0)?,
        };
        Ok(Message::new(info.name().to_owned(), received))
    }
}

/// Takes the server's protocol, as a player. Messages arrive as [`Value`]s, and RPCs as
/// [`ReceivedCall`]s.
pub fn player_settings(mut settings: ClientSettings) -> ClientSettings {
    (settings.any_protocol, settings.spectator) = (true, false);
    settings
}

fn find<'p>(
    protocol: &'p Protocol,
    kind: MessageKind,
    name: &str,
) -> Result<(u32, &'p Schema), SendError> {
    let mut messages = (0..).zip(&protocol.0.description.messages);
    let found = messages.find(|(_, (known, _))| MessageKind::of(known) == (kind, name));
    let noun = if kind == MessageKind::Plain {
        "message"
    } else {
        "request"
    };
    let (index, (_, schema)) = found.ok_or_else(|| SendError::Unknown(noun, name.into()))?;
    Ok((index, schema))
}

/// The type of a message.
pub fn message_schema<'p>(protocol: &'p Protocol, name: &str) -> Result<&'p Schema, SendError> {
    Ok(find(protocol, MessageKind::Plain, name)?.1)
}

/// The types of a request and of its answer.
pub fn request_schemas<'p>(
    protocol: &'p Protocol,
    name: &str,
) -> Result<[&'p Schema; 2], SendError> {
    let schema = |kind| find(protocol, kind, name).map(|found| found.1);
    Ok([schema(MessageKind::Request)?, schema(MessageKind::Answer)?])
}

/// The tuple of an RPC's arguments.
pub fn argument_schema(rpc: &RpcInfo) -> &Schema {
    &rpc.arguments
}

/// Like [`Client::send`].
pub fn send(
    client: &mut Client,
    name: &str,
    value: &Value,
    reliable: bool,
) -> Result<(), SendError> {
    client.check_playing()?;
    let (index, schema) = find(client.protocol(), MessageKind::Plain, name)?;
    let bytes = schema.pack_value(name, value)?;
    Ok(client.send_packed((index, bytes), reliable)?)
}

/// Like [`Client::request`]. Returns the number that [`outcome`] gives back.
pub fn request(client: &mut Client, name: &str, value: &Value) -> Result<u64, SendError> {
    client.check_playing()?;
    let (index, schema) = find(client.protocol(), MessageKind::Request, name)?;
    let (answer, _) = find(client.protocol(), MessageKind::Answer, name)?;
    let bytes = schema.pack_value(name, value)?;
    let RequestId(number) =
        client.request_packed((index, bytes), (TypeId::of::<Value>(), answer))?;
    Ok(number)
}

/// The number of a request, and how it ended. The message has the request's name.
pub fn outcome(answer: &Answer) -> (u64, &Result<Message, RequestError>) {
    (answer.id().0, &answer.result)
}

/// Calls an RPC on a replica.
pub fn call(
    client: &mut Client,
    (rpc, entity): (&RpcInfo, Entity),
    target: Option<Target>,
    arguments: &Value,
) -> Result<(), SendError> {
    match (rpc.kind, &target) {
        (RpcKind::Universal, None) => {
            return Err(SendError::Target(rpc.name().into(), "needs a target"));
        }
        (RpcKind::Server, Some(_)) => {
            return Err(SendError::Target(rpc.name().into(), "takes no target"));
        }
        _ => {}
    }
    let arguments = rpc.arguments.pack_value(rpc.name(), arguments)?;
    Ok(client.queue_rpc(OutgoingRpc {
        rpc: rpc.id(),
        entity,
        target,
        arguments,
    })?)
}
