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
use crate::snapshot::{State, WriteTime};
use crate::token_bucket::TokenBucket;
use crate::wire::{MAX_LIST, OwnerWrite, ToServer, WRITES_PER_TICK, WireFormat};

/// The flushes in a row that send writes, however little time passes.
const BURST: f64 = 32.0;

#[derive(Debug)]
struct Written {
    /// The number of the server's last assignment. Writes under an older one lose.
    assignment: u32,
    /// The value that both ends last agreed on.
    value: State,
    /// Whether that is a write, and not the assignment.
    follows: bool,
}

#[derive(Debug, Default)]
pub(super) struct Writes {
    /// By entity and component.
    owned: BTreeMap<(NetId, usize), Written>,
    last_sent: Option<Duration>,
    pace: TokenBucket,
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
        let written = Written {
            assignment,
            value,
            follows: false,
        };
        self.owned.insert((id, component), written);
    }

    /// Stops watching a component. Returns its last value.
    pub fn remove(&mut self, id: NetId, component: usize) -> Option<State> {
        (self.owned.remove(&(id, component))).map(|written| written.value)
    }

    pub fn remove_entity(&mut self, id: NetId) {
        let components = (id, 0)..=(id, usize::MAX);
        (self.owned.extract_if(components, |_, _| true)).for_each(drop);
    }

    /// Whether writes have not gone for about a tick.
    pub fn is_due(&self, session: &Session) -> bool {
        let period = Duration::try_from_secs_f64(0.9 / session.schedule.tick_rate);
        let is_old = |last| session.now().saturating_sub(last) >= period.unwrap_or_default();
        self.last_sent.is_none_or(is_old)
    }

    /// Whether writes may go now. Those that wait are overwritten, so a slow link carries only the
    /// newest.
    pub fn has_room(&mut self, session: &Session) -> bool {
        let (link, rate) = (&session.link, session.schedule.tick_rate * WRITES_PER_TICK);
        !self.is_empty()
            && !(link.limits().write_backlog_bytes).is_reached(link.backlog())
            && self.pace.has_token(session.now(), rate, BURST)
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
        let mut batch = Batch::default();
        let time = WriteTime::new(session.now().as_secs_f64() * session.schedule.tick_rate);
        for (&(id, component), written) in &mut self.owned {
            if let Some(entity) = replicas.entity(id)
                && Replicated::holds(world, entity, id)
                && let Some(ops) = registry.ops.get(component)
                && let Some(new) =
                    (ops.column.state(world, entity)).filter(|new| *new != written.value)
            {
                let write = OwnerWrite {
                    id,
                    component: component as u32,
                    assignment: written.assignment,
                    follows: std::mem::replace(&mut written.follows, true),
                    lanes: new.lanes.clone(),
                    blobs: OwnerWrite::encode_blobs(&new, &written.value),
                    time,
                };
                batch.push(write, session);
                let old = std::mem::replace(&mut written.value, new);
                if ops.has_hook() {
                    events.queue_hook((entity, id), component, old, written.value.clone());
                }
            }
        }
        if !batch.writes.is_empty() {
            batch.send(session);
            self.last_sent = Some(session.now());
            if self.has_room(session) {
                self.pace.spend(1.0);
            }
        }
    }
}

/// The writes of one message.
#[derive(Default)]
struct Batch {
    writes: Vec<OwnerWrite>,
    /// No less than they take.
    bytes: usize,
}

impl Batch {
    fn push(&mut self, write: OwnerWrite, session: &mut Session) {
        let bytes = 32 + 6 * write.lanes.len() + write.blobs.0.len();
        // Where entities stay on their nodes, a relay passes each message on to one.
        if let Some(last) = self.writes.last()
            && (last.id.node() != write.id.node()
                || self.writes.len() == MAX_LIST
                || self.bytes + bytes > session.max_message_bytes
                || (session.link.limits().write_batch_bytes).is_reached(self.bytes + bytes))
        {
            self.send(session);
        }
        self.bytes += bytes;
        self.writes.push(write);
    }

    fn send(&mut self, session: &mut Session) {
        let message = ToServer::Writes(std::mem::take(self).writes);
        session.link.send(Channel::Control, &message.encode());
    }
}
