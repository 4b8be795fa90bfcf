//! What a client sends: messages, RPCs, and the components that it writes.

use std::time::Duration;

use hecs::World;

use super::Client;
use crate::capture::Change;
use crate::error::Error;
use crate::ids::ConnectionId;
use crate::link::Channel;
use crate::replicated::Replicated;
use crate::rpc::{Endpoint, OutgoingRpc, RpcSender, check_size};
use crate::schema::Replicate;
use crate::snapshot::State;
use crate::wire::{Bytes, RpcId, ToServer, View, Wire};

/// Reliable bytes that may await acknowledgement.
const MAX_BACKLOG_BYTES: usize = 64 << 20;
/// Behind this much, writes wait, so that a slow link carries only the newest.
const WRITE_BACKLOG_BYTES: usize = 16 << 10;

/// A component that this client writes.
#[derive(Debug)]
pub(super) struct Own {
    /// The number of the server's last assignment. Writes under an older one lose.
    pub assignment: u32,
    /// The value that the server was last told, or told us.
    pub value: State,
}

/// RPCs wait for the next flush, so that the writes made after them go first.
#[derive(Debug, Default)]
pub(super) struct Outbox {
    messages: Vec<(Vec<u8>, bool)>,
    bytes: usize,
    last_writes: Option<Duration>,
}

impl Client {
    /// Sends a message reliably, in order with other reliable messages and RPCs. At most 16 MiB.
    pub fn send<T: Replicate>(&mut self, message: &T) -> Result<(), Error> {
        self.send_message(message, true)
    }

    /// Sends a message that may be lost or overtaken. It must fit a datagram: about 1,100 bytes.
    pub fn send_unreliable<T: Replicate>(&mut self, message: &T) -> Result<(), Error> {
        self.send_message(message, false)
    }

    fn send_message<T: Replicate>(&mut self, message: &T, reliable: bool) -> Result<(), Error> {
        self.playing()?;
        let (index, bytes) = self.protocol.0.pack_message(message)?;
        check_size(bytes.len(), reliable)?;
        self.check_backlog(bytes.len())?;
        let message = ToServer::User {
            index,
            bytes: Bytes(bytes),
        };
        if reliable {
            self.post(&message)
        } else {
            self.link.send_unreliable(&message.encode())
        }
        Ok(())
    }

    /// As a spectator, asks to see what is nearer than `range` to `point`.
    pub fn set_view(&mut self, [x, y, z]: [f64; 3], range: f64) -> Result<(), Error> {
        self.listening()?;
        self.check_backlog(0)?;
        self.post(&ToServer::View(View { x, y, z, range }));
        Ok(())
    }

    fn check_backlog(&self, more: usize) -> Result<(), Error> {
        let fits = self.link.backlog() + self.outbox.bytes + more <= MAX_BACKLOG_BYTES;
        fits.then_some(()).ok_or(Error::QueueFull)
    }

    pub(super) fn post(&mut self, message: &ToServer) {
        if self.outbox.messages.is_empty() {
            self.link.send(Channel::Control, &message.encode());
        } else {
            self.hold(message, true);
        }
    }

    fn hold(&mut self, message: &ToServer, reliable: bool) {
        let bytes = message.encode();
        self.outbox.bytes += bytes.len();
        self.outbox.messages.push((bytes, reliable));
    }

    /// Sends the components that this client has written, then the RPCs that it has called.
    ///
    /// [`receive`](Self::receive) does this too; calling it at the end of a frame saves the wait.
    pub fn flush(&mut self, now: Duration, world: &World) {
        self.advance(now);
        self.send_writes(world);
        self.send_held();
    }

    /// Flushes if an RPC waits, or if writes have not gone for a tick.
    pub(super) fn flush_if_due(&mut self, world: &World) {
        let period = Duration::try_from_secs_f64(0.9 / self.pace.tick_rate).unwrap_or_default();
        let rested = self
            .outbox
            .last_writes
            .is_none_or(|last| self.now.saturating_sub(last) >= period);
        if !self.outbox.messages.is_empty() || rested && self.link.backlog() < WRITE_BACKLOG_BYTES {
            self.flush(self.now, world);
        }
    }

    pub(super) fn send_held(&mut self) {
        self.outbox.bytes = 0;
        for (bytes, reliable) in self.outbox.messages.drain(..) {
            if reliable {
                _ = self.link.send(Channel::Control, &bytes)
            } else {
                self.link.send_unreliable(&bytes)
            }
        }
    }

    fn send_writes(&mut self, world: &World) {
        if self.listening().is_err() || self.check_backlog(0).is_err() {
            return;
        }
        for (&(id, component), own) in &mut self.owned {
            let entity = self.replicas.by_id.get(&id).map(|replica| replica.entity);
            let Some(entity) =
                entity.filter(|&entity| Replicated::id_of(world, entity) == Some(id))
            else {
                continue;
            };
            let Some(behaviour) = self.protocol.0.behaviours.get(component) else {
                continue;
            };
            let Some(new) = behaviour
                .column
                .state(world, entity)
                .filter(|state| *state != own.value)
            else {
                continue;
            };
            let write = ToServer::Write {
                id,
                component: component as u32,
                assignment: own.assignment,
                state: new.clone(),
            };
            self.link.send(Channel::Control, &write.encode());
            self.outbox.last_writes = Some(self.now);
            let old = std::mem::replace(&mut own.value, new.clone());
            if behaviour.has_hook() {
                self.changes.push(Change {
                    entity,
                    component,
                    old,
                    new,
                });
            }
        }
    }
}

impl Endpoint for Client {
    fn queue_rpc(&mut self, call: OutgoingRpc) -> Result<(), Error> {
        self.playing()?;
        let (info, _) = self.protocol.0.rpc(call.rpc)?;
        if !info.kind.clients_may_call() {
            return Err(Error::WrongSide(info.name().into()));
        } else if !self.ready {
            return Err(Error::NotReady);
        }
        let id = self
            .id(call.entity)
            .ok_or(Error::NotReplicated(call.entity))?;
        let hosts_it =
            self.connection == Some(ConnectionId::HOST) && self.owner(call.entity).is_none();
        if info.needs_owner && !self.owns(call.entity) && !hosts_it {
            return Err(Error::NotOwner(info.name().into()));
        }
        let reliable = info.reliable;
        call.check_size(reliable)?;
        self.check_backlog(call.arguments.len())?;
        self.hold(
            &ToServer::Rpc {
                id,
                rpc: RpcId(call.rpc),
                target: call.target,
                arguments: Bytes(call.arguments),
            },
            reliable,
        );
        Ok(())
    }
}

impl RpcSender for Client {
    fn endpoint(&mut self) -> &mut dyn Endpoint {
        self
    }
}
