//! The components that this client writes, and what the server was last told of each.

use std::collections::BTreeMap;
use std::time::Duration;

use hecs::World;

use super::event::Events;
use super::replicas::Replicas;
use super::session::Session;
use crate::link::Channel;
use crate::protocol::Registry;
use crate::replicated::Replicated;
use crate::schema::NetId;
use crate::snapshot::State;
use crate::wire::{OwnerWrite, ToServer, WireFormat};

/// Behind this much, writes wait, so that a slow link carries only the newest.
const WRITE_BACKLOG_BYTES: usize = 16 << 10;

#[derive(Debug, Default)]
pub(super) struct Writes {
    /// By entity and component: the number of the server's last assignment, under an older one of
    /// which writes lose, and the value that both ends last agreed on.
    owned: BTreeMap<(NetId, usize), (u32, State)>,
    last_sent: Option<Duration>,
}

impl Writes {
    pub fn is_empty(&self) -> bool {
        self.owned.is_empty()
    }

    pub fn contains(&self, id: NetId, component: usize) -> bool {
        self.owned.contains_key(&(id, component))
    }

    /// Starts to watch a component that the server has assigned.
    pub fn assign(&mut self, id: NetId, component: usize, assignment: u32, value: State) {
        self.owned.insert((id, component), (assignment, value));
    }

    /// Stops watching a component. Returns its last value.
    pub fn remove(&mut self, id: NetId, component: usize) -> Option<State> {
        self.owned.remove(&(id, component)).map(|(_, value)| value)
    }

    pub fn remove_entity(&mut self, id: NetId) {
        let components = (id, 0)..=(id, usize::MAX);
        (self.owned.extract_if(components, |_, _| true)).for_each(drop);
    }

    /// Whether writes have not gone for about a tick, and the link has room for them.
    pub fn is_due(&self, session: &Session) -> bool {
        let period = Duration::try_from_secs_f64(0.9 / session.schedule.tick_rate);
        let is_old = |last| session.now().saturating_sub(last) >= period.unwrap_or_default();
        self.last_sent.is_none_or(is_old) && session.link.backlog() < WRITE_BACKLOG_BYTES
    }

    /// Sends the components that differ from what the server has.
    pub fn send(
        &mut self,
        world: &World,
        registry: &Registry,
        replicas: &Replicas,
        session: &mut Session,
        events: &mut Events,
    ) {
        if session.check_connected().is_err() || session.check_backlog(0).is_err() {
            return;
        }
        for (&(id, component), (assignment, value)) in &mut self.owned {
            if let Some(entity) = replicas.entity(id)
                && Replicated::holds(world, entity, id)
                && let Some(ops) = registry.ops.get(component)
                && let Some(new) = ops.column.state(world, entity).filter(|new| new != value)
            {
                let write = ToServer::Write(OwnerWrite {
                    id,
                    component: component as u32,
                    assignment: *assignment,
                    state: new.clone(),
                });
                session.link.send(Channel::Control, &write.encode());
                self.last_sent = Some(session.now());
                let old = std::mem::replace(value, new.clone());
                if ops.has_hook() {
                    events.queue_hook(entity, component, old, new);
                }
            }
        }
    }
}
