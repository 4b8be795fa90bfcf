//! A client in the server's own process and world.

use std::any::Any;
use std::ops::{Deref, DerefMut};

use hecs::World;

use crate::client::{ApplyTarget, Client, ClientEvent, ClientSettings};
use crate::delivery::Delivery;
use crate::error::Error;
use crate::ids::ConnectionId;
use crate::link::TransportTraits;
use crate::rpc::HandlerEnv;
use crate::server::Server;

/// The host's own client: connection 0, with no socket between it and the server.
///
/// It runs the code of any other [`Client`], and dereferences to one, but its replicas are the
/// server's entities. Of the change hooks it runs only
/// [`on_client_change`](crate::ComponentSettings::on_client_change).
///
/// ```
/// use std::time::Duration;
/// use hecsync::{ClientSettings, HostClient, Protocol, Replicated, Server, ServerSettings, hecs::World};
///
/// let mut server = Server::new(Protocol::builder().build()?, ServerSettings::default());
/// let mut host = HostClient::attach(&mut server, ClientSettings::default())?;
/// let mut world = World::new();
/// let entity = world.spawn((Replicated::new(),));
/// for now in (0..3).map(|tick| Duration::from_millis(33) * tick) {
///     server.receive(now, &mut world);
///     server.tick(now, &mut world);
///     host.receive(&mut server, &mut world);
/// }
/// assert!(host.id(entity).is_some());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct HostClient(Client);

impl HostClient {
    /// Connects to `server`. Of the settings, only those about readiness, players, requests and
    /// drawing apply.
    pub fn attach(server: &mut Server, settings: ClientSettings) -> Result<Self, Error> {
        let transport = TransportTraits::default().authenticated(true);
        server.attach_host(transport)?;
        let mut settings = settings
            .delivery(Delivery::EveryTick)
            .transport(transport)
            .rate_control(false);
        (settings.budget, settings.any_protocol, settings.resume) = (None, false, None);
        let mut host = Self(Client::new(server.protocol().clone(), settings));
        host.0.set_host_input(server.host_input.clone());
        host.exchange(server);
        Ok(host)
    }

    /// Handles what the server has queued for it, and passes on what it has sent.
    pub fn receive(&mut self, server: &mut Server, world: &mut World) -> Vec<ClientEvent> {
        self.receive_with(server, world, &mut ())
    }

    /// Like [`receive`](Self::receive), with the game state that handlers are given. It must be
    /// the state that the server is given, as the server's waiting hooks also run from here.
    pub fn receive_with<G: Any>(
        &mut self,
        server: &mut Server,
        world: &mut World,
        game: &mut G,
    ) -> Vec<ClientEvent> {
        // The host's hooks and universal RPCs run on the server's side, and must come before the
        // despawns that are handled below.
        server.run_local_handlers(&mut HandlerEnv { world, game });
        let mut events = Vec::new();
        self.exchange(server);
        loop {
            server.entities.show_lingering(world);
            let target = &mut ApplyTarget {
                env: HandlerEnv { world, game },
                host: Some(&|id| server.entities.hosted_entity(id)),
            };
            events.append(&mut self.0.run(server.timeline.now, target, false));
            if !self.exchange(server) {
                break;
            }
        }
        let session = server.connections.session(ConnectionId::HOST);
        if self.0.is_disconnected() || session.is_ok_and(|s| !s.observer.has_deferred()) {
            server.entities.called_on_host.clear();
        }
        server
            .entities
            .release_seen(world, |id| self.0.entity(id).is_some());
        server.entities.hide_lingering(world);
        events
    }

    /// Moves datagrams both ways until they stop. Returns whether the client got any.
    fn exchange(&mut self, server: &mut Server) -> bool {
        let (now, mut received) = (server.timeline.now, false);
        loop {
            let mut moved = false;
            self.0.transmit(now, |datagram| {
                server.handle_datagram(now, ConnectionId::HOST, datagram.bytes);
                moved = true;
            });
            server.connections.transmit_to_host(now, |datagram| {
                self.0.handle_datagram(now, datagram.bytes);
                (moved, received) = (true, true);
            });
            if !moved {
                return received;
            }
        }
    }
}

impl Deref for HostClient {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.0
    }
}

impl DerefMut for HostClient {
    fn deref_mut(&mut self) -> &mut Client {
        &mut self.0
    }
}
