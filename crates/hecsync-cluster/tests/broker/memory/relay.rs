//! A relay's real logic, with simulated links to its clients in place of the socket.

use std::ops::{Deref, DerefMut};
use std::time::Duration;

use hecsync::__cluster::RelayCore;
use hecsync::{Protocol, Server, ServerSettings};
use hecsync_cluster::__testing::{Frontend, Member, Upstream};
use hecsync_cluster::RelayEvent;

use super::broker::Broker;
use super::link::{CLIENT_TIMEOUT, ClientLink};

pub struct SimRelay {
    pub me: Member,
    pub server: Server,
    pub upstream: Upstream,
    /// Until then its thread does not run.
    pub stalled_until: Duration,
}

struct Links<'a, 'c> {
    server: &'a mut Server,
    clients: Vec<&'c mut ClientLink>,
    now: Duration,
}

impl Deref for Links<'_, '_> {
    type Target = Server;

    fn deref(&self) -> &Server {
        self.server
    }
}

impl DerefMut for Links<'_, '_> {
    fn deref_mut(&mut self) -> &mut Server {
        self.server
    }
}

impl Frontend for Links<'_, '_> {
    fn now(&self) -> Duration {
        self.now
    }

    fn flush(&mut self) {
        self.server.transmit(self.now, |to, datagram| {
            for peer in self.clients.iter_mut().filter(|peer| peer.connection == to) {
                peer.down.send(self.now, datagram.bytes);
            }
        });
        while self.server.poll_closed().is_some() {}
    }
}

impl SimRelay {
    pub fn start(me: Member, broker: &mut Broker, timeout: Duration) -> Self {
        let settings = ServerSettings::default().timeout(CLIENT_TIMEOUT);
        let mut server = Server::new(Protocol::builder().build().unwrap(), settings);
        let core = RelayCore::new(&mut server, me.number, timeout);
        Self {
            me,
            server,
            upstream: Upstream::new(core, broker.connect(me, None), timeout, me.process),
            stalled_until: Duration::ZERO,
        }
    }

    /// Does what one round of `Relay::poll` does.
    pub fn step<'a>(
        &mut self,
        now: Duration,
        links: impl Iterator<Item = &'a mut ClientLink>,
    ) -> Vec<RelayEvent> {
        let own = links.filter(|c| c.relay == self.me.process);
        let (server, mut clients) = (&mut self.server, own.collect::<Vec<_>>());
        for peer in &mut clients {
            while let Some((arrived, bytes)) = peer.up.receive(now) {
                server.handle_datagram(arrived, peer.connection, &bytes);
            }
        }
        let events = server.receive(now, self.upstream.core.world());
        let mut links = Links {
            server,
            clients,
            now,
        };
        links.flush();
        self.upstream.step(&mut links, events).unwrap();
        std::mem::take(&mut self.upstream.events)
    }
}
