//! What one client is owed and has sent, and whether it got there.

use std::collections::{BTreeMap, BTreeSet};

use hecsync::hecs::Entity;
use hecsync::{ClientEvent, ConnectionStats, DisconnectReason, Error, NetId};
use hecsync_sim::Peer;

use super::game::Pointer;
use super::pressure::End;
use crate::model::{Game, Letter};

/// The most that a call or a letter takes beside its payload.
pub const ENVELOPE_BYTES: usize = 32;

/// What may wait for a client beside the game's calls.
#[derive(Debug)]
pub struct Allowance {
    pub bytes: usize,
    pub large_value_bytes: usize,
    pub entities: usize,
}

#[derive(Default)]
pub struct Account {
    /// The letters sent to it, and those that it has read.
    pub letters_to: Vec<u32>,
    read: Vec<u32>,
    /// The letters that it sent, each with the length of its draft then, and those that came.
    pub letters_by: Vec<(u32, usize)>,
    heard: Vec<u32>,
    /// The calls on entities that it saw before and after them.
    pub owed_rings: BTreeSet<u32>,
    /// The letters that name an entity which it saw.
    pub owed_pointers: BTreeMap<u32, NetId>,
    has_held: BTreeSet<NetId>,
    /// The length of its draft, while the server has left the player alone.
    pub draft: Option<(NetId, usize)>,
    /// All that the game has sent it reliably: bytes, and calls or letters.
    pub sent: (usize, usize),
    /// How the game ended it, and what each end has said.
    pub end: Option<End>,
    pub server_ending: Option<DisconnectReason>,
    ending: Option<DisconnectReason>,
}

impl Account {
    pub fn note_sent(&mut self, payload: usize) {
        self.sent = (self.sent.0 + payload + ENVELOPE_BYTES, self.sent.1 + 1);
    }

    /// Takes in the client's events of one step.
    pub fn read_events(&mut self, peer: &mut Peer<Game>) {
        let spawned = |entity: &Entity| peer.client.id(*entity);
        self.has_held
            .extend(peer.events.iter().filter_map(|event| match event {
                ClientEvent::Spawned(entity) => spawned(entity),
                ClientEvent::Despawned(_, remains) => Some(remains.id()),
                _ => None,
            }));
        for event in peer.events.drain(..) {
            match event {
                ClientEvent::Message(message) => {
                    let letter = message.get::<Letter>().map(|letter| letter.0);
                    let number = letter.unwrap_or_else(|| message.get::<Pointer>().unwrap().0);
                    let named = self.owed_pointers.get(&number);
                    assert!(
                        named.is_none_or(|id| self.has_held.contains(id)),
                        "F48: letter {number} came before the entity that it names"
                    );
                    self.read.push(number);
                }
                ClientEvent::Disconnected(reason) => self.ending = Some(reason),
                ClientEvent::Report(Error::RpcExpired(_) | Error::UnreliableDropped(_)) => {}
                ClientEvent::Report(error) => panic!("{error}"),
                _ => {}
            }
        }
        assert!(
            self.letters_to.starts_with(&self.read),
            "G5: letters came out of order"
        );
    }

    /// Takes in a letter from the client. The server has a draft of this length from it.
    pub fn hear(&mut self, number: u32, draft: usize) {
        let (expected, written) = self.letters_by[self.heard.len()];
        assert_eq!(number, expected, "G5: letters came out of order");
        assert!(
            self.draft.is_none() || draft >= written,
            "F45: a letter overtook a write"
        );
        self.heard.push(number);
    }

    /// What waits for it is bounded by the game's calls, and by what the engine may add.
    pub fn check_backlog(&self, stats: &ConnectionStats, allowed: &Allowance) {
        let ((bytes, calls), entities) = (self.sent, allowed.entities);
        let large = stats.large_value_bytes;
        let backlog = stats.link.backlog_bytes.saturating_sub(large);
        assert!(
            backlog <= bytes + allowed.bytes && large <= allowed.large_value_bytes,
            "G10: {backlog} and {large} bytes wait, for {bytes} that the game sent and {allowed:?}"
        );
        let waiting = stats.unacknowledged_entities;
        assert!(
            waiting <= calls + entities,
            "G10: {waiting} entities wait, for {calls} calls and {entities} replicas"
        );
    }

    /// Checks what must be true once the links have healed. The server has a draft of this length.
    pub fn check_at_end(&self, peer: &Peer<Game>, draft: usize, may_be_too_slow: bool) {
        use DisconnectReason::{Kicked, Left, ServerStopped, TimedOut, TooSlow};
        let rings = &peer.game.rings;
        assert!(
            rings.is_sorted_by(|a, b| a < b),
            "G5: RPCs ran twice or out of order"
        );
        if may_be_too_slow && self.server_ending == Some(TooSlow) {
            return End::TooSlow.count();
        }
        // The last datagram of an end is repeated for a while, but an outage can outlast that.
        match (self.end, &self.ending) {
            (None, None) => assert_eq!(self.server_ending, None, "G7: it was dropped"),
            (Some(End::Left), Some(Left))
            | (Some(End::Kicked), Some(Kicked(_) | TimedOut))
            | (Some(End::Stopped), Some(ServerStopped | TimedOut)) => {
                assert_eq!(peer.world.len(), 0)
            }
            other => panic!("G7: it ended as {other:?}"),
        }
        self.end.inspect(|end| end.count());
        if !matches!(self.end, Some(End::Left)) {
            assert_eq!(self.read, self.letters_to, "G5: letters to it were lost");
            let missed = self
                .owed_rings
                .iter()
                .filter(|ring| rings.binary_search(ring).is_err());
            assert_eq!(
                Vec::from_iter(missed),
                [&0; 0],
                "G6: it missed RPCs, and ended as {:?}",
                self.end
            );
        }
        // The server reads nothing from a connection that it has ended itself.
        if matches!(self.server_ending, None | Some(Left | TimedOut)) {
            assert_eq!(
                self.heard.len(),
                self.letters_by.len(),
                "G5: its letters were lost"
            );
            assert!(
                self.draft.is_none_or(|(_, len)| draft == len),
                "F45: its last write was lost"
            );
        }
    }
}
