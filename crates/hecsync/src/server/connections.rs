//! The table of connections: their ids, their datagrams, and their removal.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use hecs::World;

use super::connection::{Connection, Ending};
use super::event::Events;
use super::metrics::ConnectionTotals;
use super::session::Session;
use super::settings::ServerSettings;
use crate::error::{DisconnectReason, Error};
use crate::ids::ConnectionId;
use crate::link::{Datagram, Link, TransportTraits};
use crate::observer::{Envelope, Observer};

/// This id is never accepted, so that a server that has used all the others stays full.
const LAST_ID: u32 = u32::MAX - 1;

#[derive(Default)]
pub(crate) struct Connections {
    /// Sorted by id.
    list: Vec<Connection>,
    /// The next peer gets the id after this one.
    pub last_id: u32,
    max: usize,
    /// Ended connections that may still own entities.
    unreleased: BTreeSet<ConnectionId>,
    /// Removed connections that the transport has yet to be told of.
    closed: VecDeque<ConnectionId>,
    /// Datagrams dropped outside the links that are still in `list`.
    dropped: u64,
    /// Without the links that are still in `list`.
    totals: ConnectionTotals,
}

impl Connections {
    pub(super) fn new(max: usize) -> Self {
        Self {
            max,
            ..Self::default()
        }
    }

    /// In the order of their ids.
    pub fn all(&self) -> &[Connection] {
        &self.list
    }

    fn position(&self, id: ConnectionId) -> Result<usize, usize> {
        self.list.binary_search_by_key(&id, |c| c.id)
    }

    pub fn get(&self, id: ConnectionId) -> Option<&Connection> {
        Some(&self.list[self.position(id).ok()?])
    }

    pub(super) fn get_mut(&mut self, id: ConnectionId) -> Option<&mut Connection> {
        self.position(id).ok().map(|index| &mut self.list[index])
    }

    pub fn session(&self, id: ConnectionId) -> Result<&Session, Error> {
        let found = self.get(id).and_then(Connection::session);
        Ok(found.ok_or(Error::UnknownConnection(id))?.1)
    }

    pub fn session_mut(&mut self, id: ConnectionId) -> Result<(&mut Link, &mut Session), Error> {
        let found = self.get_mut(id).and_then(Connection::session_mut);
        found.ok_or(Error::UnknownConnection(id))
    }

    /// Fails unless the connection is accepted and is no spectator.
    pub(super) fn check_player(&self, id: ConnectionId) -> Result<(), Error> {
        let spectator = self.session(id)?.observer.recipient.spectator;
        (!spectator).then_some(()).ok_or(Error::Spectator)
    }

    pub fn sessions(&self) -> impl Iterator<Item = (&Link, &Session)> {
        self.list.iter().filter_map(Connection::session)
    }

    pub fn sessions_mut(&mut self) -> impl Iterator<Item = (&mut Link, &mut Session)> {
        self.list.iter_mut().filter_map(Connection::session_mut)
    }

    /// The observers that the next frame's calls go to, also those that have ended since the last.
    pub(super) fn observers_owed_calls(&mut self) -> impl Iterator<Item = &mut Observer> {
        self.list.iter_mut().filter_map(Connection::observer_mut)
    }

    pub(super) fn all_mut(&mut self) -> &mut [Connection] {
        &mut self.list
    }

    /// Drops the players and viewpoints whose handles no longer name their entities.
    pub fn check_handles(&mut self, world: &World, events: &mut Events) {
        for (_, session) in self.sessions_mut() {
            let id = Some(session.observer.recipient.connection);
            session.check_handles(world, |entity| {
                events.report(id, Error::StaleHandle(entity))
            });
        }
    }

    /// Notes which entities new viewpoints mean. Only right after [`check_handles`](Self::check_handles).
    pub fn bind_viewpoints(&mut self, world: &mut World) {
        (self.sessions_mut()).for_each(|(_, session)| session.bind_viewpoints(world));
    }

    /// Since when an ended connection has been waiting for a frame, if any has.
    pub fn awaits_frame_since(&self) -> Option<Duration> {
        self.list
            .iter()
            .filter_map(Connection::awaits_frame_since)
            .min()
    }

    /// Adds a connection, unless its id is taken.
    pub fn insert(&mut self, connection: Connection) -> bool {
        let vacancy = self.position(connection.id).err();
        (vacancy.map(|index| self.list.insert(index, connection))).is_some()
    }

    /// Adds a connection for a new peer, and says whether the server was full. Under a flood the
    /// peer gets only an id, which is closed at once.
    pub(super) fn accept(
        &mut self,
        now: Duration,
        transport: TransportTraits,
        settings: &ServerSettings,
    ) -> (ConnectionId, bool) {
        self.last_id = (self.last_id + 1).min(LAST_ID);
        let id = ConnectionId(self.last_id);
        self.totals.opened += 1;
        let is_open = |c: &&Connection| !c.is_ending() && c.id != ConnectionId::HOST;
        let is_full = self.list.iter().filter(is_open).count() >= self.max || id.0 == LAST_ID;
        let is_flooded = self.list.len() > self.max.saturating_mul(2).saturating_add(64);
        if is_flooded || !self.insert(Connection::new(now, id, transport, settings)) {
            self.closed.push_back(id);
        }
        (id, is_full)
    }

    pub(super) fn handle_datagram(&mut self, now: Duration, id: ConnectionId, bytes: &[u8]) {
        // Clients send no snapshots, so one that the link hands back is dropped too.
        let is_dropped = (self.get_mut(id)).is_none_or(|c| c.link.handle(now, bytes).is_some());
        self.dropped += u64::from(is_dropped);
    }

    pub(super) fn datagrams_dropped(&self) -> u64 {
        let by_link = self.list.iter().map(|c| c.link.counters.datagrams_dropped);
        self.dropped + by_link.sum::<u64>()
    }

    pub(super) fn totals(&self) -> ConnectionTotals {
        let mut totals = self.totals.clone();
        self.list.iter().for_each(|c| totals.add_link(&c.link));
        totals
    }

    /// Hands a message to the link of each of its recipients.
    pub(super) fn send(&mut self, message: &Envelope) {
        let range = match message.to {
            Some(to) => self.position(to).map_or(0..0, |index| index..index + 1),
            None => 0..self.list.len(),
        };
        let recipients = self.list[range].iter_mut();
        for (link, session) in recipients.filter_map(Connection::session_mut) {
            session.observer.send_message(link, message);
        }
    }

    /// Hands over the datagrams of the remote connections. None awaits a frame beyond `timeout`.
    pub(super) fn transmit(
        &mut self,
        now: Duration,
        timeout: Duration,
        mut send: impl FnMut(ConnectionId, Datagram<'_>),
    ) {
        for c in self.list.iter_mut().filter(|c| c.id != ConnectionId::HOST) {
            if (c.awaits_frame_since()).is_some_and(|since| now.saturating_sub(since) >= timeout) {
                c.finish_ending(now, |_, _| {});
            }
            c.link.transmit(now, |datagram| send(c.id, datagram));
        }
    }

    pub fn transmit_to_host(&mut self, now: Duration, send: impl FnMut(Datagram<'_>)) {
        if let Some(host) = self.get_mut(ConnectionId::HOST) {
            host.link.transmit(now, send);
        }
    }

    /// Returns whether the game had heard of the connection, or nothing if it is not open.
    pub(super) fn end(
        &mut self,
        now: Duration,
        id: ConnectionId,
        reason: &DisconnectReason,
        ending: Ending,
    ) -> Option<bool> {
        let connection = self.get_mut(id).filter(|c| !c.is_ending())?;
        let was_known = connection.end(now, reason.clone(), ending);
        self.totals.add_ending(reason);
        self.unreleased.extend(was_known.then_some(id));
        Some(was_known)
    }

    /// The next ended connection whose entities must be released.
    pub(super) fn pop_unreleased(&mut self) -> Option<ConnectionId> {
        // The calls that one is still owed may need what it owns.
        let is_owed = |&id: &_| {
            self.get(id)
                .is_some_and(|c| c.awaits_frame_since().is_some())
        };
        let id = self.unreleased.iter().copied().find(|id| !is_owed(id))?;
        self.unreleased.take(&id)
    }

    /// Removes the ended and released connections whose links are done with.
    pub fn remove_ended(&mut self, is_done: impl Fn(&Link) -> bool) {
        let is_released = |c: &Connection| c.is_ending() && !self.unreleased.contains(&c.id);
        let removed = (self.list).extract_if(.., |c| is_released(c) && is_done(&c.link));
        for Connection { id, link, .. } in removed {
            self.closed.extend((id != ConnectionId::HOST).then_some(id));
            self.dropped += link.counters.datagrams_dropped;
            self.totals.add_link(&link);
        }
        // A caller that never asks which connections closed does not keep their ids for ever.
        let limit = self.max.max(1024).saturating_mul(4);
        self.closed.drain(..self.closed.len().saturating_sub(limit));
    }

    pub(super) fn pop_closed(&mut self) -> Option<ConnectionId> {
        self.closed.pop_front()
    }
}
