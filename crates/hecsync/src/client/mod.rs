//! The client: no socket, no clock, no thread of its own.

mod apply;
mod event;
mod inbox;
mod queries;
mod replay;
mod replicas;
mod scenes;
mod settings;
mod snapshots;
mod store;
mod writes;

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::Duration;

use hecs::{Entity, EntityBuilder, World};

pub use event::{ClientEvent, Remains, SceneChange};
pub use queries::FieldBits;
pub use settings::ClientSettings;

use crate::capture::Change;
use crate::delivery::Delivery;
use crate::error::{DisconnectReason, Error, Limit};
use crate::ids::ConnectionId;
use crate::link::{Datagram, Link, LinkSettings};
use crate::protocol::{ComponentInfo, Protocol};
use crate::rpc::{Net, Stage};
use crate::schema::NetId;
use crate::wire::{Bytes, Hello, Pace, Role, ToServer, WIRE_VERSION, Wire};
use inbox::Inbox;
use replicas::Replicas;
use scenes::Loading;
use snapshots::Snapshots;
use store::Store;
use writes::{Outbox, Own};

/// The largest message from the server: a whole tick of a large world.
const MAX_MESSAGE_BYTES: usize = 64 << 20;
const MAX_APPROVAL_BYTES: usize = 32 << 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Status {
    Connecting,
    Connected,
    Disconnected,
}

/// Where one `receive` call applies what has come.
pub(crate) struct Site<'a> {
    pub stage: Stage<'a>,
    /// On a host, finds the server's own entity, which stands in for a replica.
    pub host: Option<&'a dyn Fn(NetId) -> Option<Entity>>,
}

/// Keeps a copy of what it may see of a server's world, over any datagram transport.
///
/// Most programs use [`UdpClient`](crate::UdpClient), which dereferences to this. See
/// [`Server`](crate::Server) for an example with a transport of your own. A client connects once;
/// to reconnect, make another.
pub struct Client {
    protocol: Protocol,
    settings: ClientSettings,
    link: Link,
    status: Status,
    /// Why this end gives up, until the next `receive` acts on it.
    failure: Option<DisconnectReason>,
    connection: Option<ConnectionId>,
    pace: Pace,
    now: Duration,
    started: bool,
    inbox: Inbox,
    outbox: Outbox,
    snapshots: Snapshots,
    store: Store,
    replicas: Replicas,
    builder: EntityBuilder,
    owned: BTreeMap<(NetId, usize), Own>,
    globals: BTreeSet<NetId>,
    player: Option<NetId>,
    ready: bool,
    loading: Option<Loading>,
    scene_counter: u32,
    changes: Vec<Change>,
    events: Vec<ClientEvent>,
}

impl Client {
    /// A client that greets the server with its first datagram.
    pub fn new(protocol: Protocol, settings: ClientSettings) -> Self {
        let link = LinkSettings {
            transport: settings.transport,
            rate_control: settings.rate_control,
            timeout: settings.timeout,
        };
        let role = match (settings.any_protocol, settings.spectator) {
            (true, _) => Role::Tool,
            (_, true) => Role::Spectator {
                components: protocol
                    .components()
                    .iter()
                    .map(ComponentInfo::hash)
                    .collect(),
            },
            _ => Role::Player {
                hash: protocol.0.hash,
            },
        };
        let payload = Bytes(settings.payload.clone());
        let hello = Hello {
            role,
            delivery: settings.delivery,
            budget: settings.budget,
            view: settings.view,
            payload,
        };
        let mut client = Self {
            link: Link::new(Duration::ZERO, link, MAX_MESSAGE_BYTES),
            status: Status::Connecting,
            failure: None,
            connection: None,
            pace: Pace {
                tick_rate: 30.0,
                paused: false,
            },
            now: Duration::ZERO,
            started: false,
            inbox: Inbox::default(),
            outbox: Outbox::default(),
            snapshots: Snapshots::default(),
            store: Store::new(&protocol.0.wire, settings.max_snapshot_bytes),
            replicas: Replicas::default(),
            builder: EntityBuilder::new(),
            owned: BTreeMap::new(),
            globals: BTreeSet::new(),
            player: None,
            ready: false,
            loading: None,
            scene_counter: 0,
            changes: Vec::new(),
            events: Vec::new(),
            protocol,
            settings,
        };
        if hello.payload.0.len() > MAX_APPROVAL_BYTES {
            client.fail(DisconnectReason::LimitExceeded(Limit::MessageSize));
        } else {
            client.post(&ToServer::Hello {
                version: WIRE_VERSION,
                hello: Bytes(hello.encode()),
            });
        }
        client
    }

    /// Its protocol, or with [`any_protocol`](ClientSettings::any_protocol) the server's.
    pub fn protocol(&self) -> &Protocol {
        &self.protocol
    }

    /// How it takes its snapshots.
    pub fn delivery(&self) -> Delivery {
        self.settings.delivery
    }

    /// Its id on the server, while it is connected.
    pub fn connection(&self) -> Option<ConnectionId> {
        self.connection.filter(|_| self.status == Status::Connected)
    }

    /// Whether it has raised [`ClientEvent::Disconnected`].
    pub fn is_disconnected(&self) -> bool {
        self.status == Status::Disconnected
    }

    /// Takes in a datagram that arrived at `now`. Bad ones are dropped and counted.
    pub fn handle_datagram(&mut self, now: Duration, bytes: &[u8]) {
        self.advance(now);
        if let Some(snapshot) = self
            .link
            .handle(now, bytes)
            .filter(|_| self.status != Status::Disconnected)
        {
            self.snapshots.queue(now, snapshot);
        }
    }

    /// Applies all that has come to `world`, runs handlers, and returns what happened.
    ///
    /// If the game despawns a replica, that is no error: it comes back, as a new spawn, when the
    /// entity next changes.
    pub fn receive(&mut self, now: Duration, world: &mut World) -> Vec<ClientEvent> {
        self.receive_with(now, world, &mut ())
    }

    /// Like [`receive`](Self::receive), with the game state that handlers and hooks are given.
    pub fn receive_with<G: Any>(
        &mut self,
        now: Duration,
        world: &mut World,
        game: &mut G,
    ) -> Vec<ClientEvent> {
        self.run(
            now,
            Site {
                stage: Stage { world, game },
                host: None,
            },
            false,
        )
    }

    /// Like [`receive`](Self::receive), but stops as soon as the world is one of the server's
    /// ticks. The last event is then [`ClientEvent::Tick`], and more may be waiting.
    pub fn receive_tick(&mut self, now: Duration, world: &mut World) -> Vec<ClientEvent> {
        self.receive_tick_with(now, world, &mut ())
    }

    /// Like [`receive_tick`](Self::receive_tick), with game state.
    pub fn receive_tick_with<G: Any>(
        &mut self,
        now: Duration,
        world: &mut World,
        game: &mut G,
    ) -> Vec<ClientEvent> {
        self.run(
            now,
            Site {
                stage: Stage { world, game },
                host: None,
            },
            true,
        )
    }

    pub(crate) fn run(
        &mut self,
        now: Duration,
        mut site: Site<'_>,
        stop_at_tick: bool,
    ) -> Vec<ClientEvent> {
        let _span = tracing::debug_span!("apply").entered();
        self.advance(now);
        if self.status == Status::Disconnected {
            return Vec::new();
        }
        self.flush_if_due(site.stage.world);
        self.run_hooks(&mut site);
        self.collect_messages();
        let mut stopped = false;
        while self.failure.is_none() && !stopped {
            let connected = |client: &Self| client.status == Status::Connected;
            if !(self.handle_next_message(&mut site)
                || connected(self) && self.apply_next_snapshot(&mut site))
            {
                break;
            }
            stopped = self.reaches_whole_tick() && stop_at_tick;
        }
        self.report_backlog();
        if !stopped {
            self.handle_unreliable_messages(&mut site);
            self.end_if_over(&mut site);
        }
        self.flush_if_due(site.stage.world);
        let capacity = self.events.len();
        std::mem::replace(&mut self.events, Vec::with_capacity(capacity))
    }

    fn end_if_over(&mut self, site: &mut Site<'_>) {
        let silent = site.host.is_none()
            && self.now.saturating_sub(self.link.last_heard) >= self.settings.timeout;
        let timed_out = silent.then_some(match self.status {
            Status::Connecting => DisconnectReason::HandshakeTimedOut,
            _ => DisconnectReason::TimedOut,
        });
        let Some(reason) = self
            .failure
            .take()
            .or(self.link.ended.clone())
            .or(timed_out)
        else {
            return;
        };
        tracing::debug!(%reason, "disconnected");
        self.link
            .close(self.now, reason.clone(), reason == DisconnectReason::Left);
        self.despawn_where(site, |_| true);
        (self.status, self.ready, self.loading) = (Status::Disconnected, false, None);
        (self.inbox, self.snapshots, self.replicas) = Default::default();
        self.store.clear();
        self.events.push(ClientEvent::Disconnected(reason));
    }

    /// Hands over every datagram that is due.
    pub fn transmit(&mut self, now: Duration, send: impl FnMut(Datagram<'_>)) {
        self.advance(now);
        self.link.transmit(now, send);
    }

    /// Leaves, after the reliable messages that are under way. The next `receive` despawns the
    /// replicas; keep transmitting until [`is_drained`](Self::is_drained).
    pub fn disconnect(&mut self) {
        self.send_held();
        self.fail(DisconnectReason::Left);
        self.link.close(self.now, DisconnectReason::Left, true);
    }

    /// Says that the transport has lost the server.
    pub fn transport_closed(&mut self, reason: DisconnectReason) {
        self.link.sever(reason);
    }

    /// Whether the connection has ended and has had its last datagram.
    pub fn is_drained(&self) -> bool {
        self.link.is_closed()
    }

    fn advance(&mut self, now: Duration) {
        self.now = self.now.max(now);
        if !std::mem::replace(&mut self.started, true) {
            self.link.last_heard = now;
        }
    }

    fn fail(&mut self, reason: DisconnectReason) {
        self.failure.get_or_insert(reason);
    }

    fn listening(&self) -> Result<(), Error> {
        (self.status == Status::Connected && self.failure.is_none())
            .then_some(())
            .ok_or(Error::NotListening)
    }

    fn playing(&self) -> Result<(), Error> {
        self.listening()?;
        if self.settings.spectator {
            Err(Error::Spectator)
        } else {
            Ok(())
        }
    }
}

impl Net<'_> {
    /// The client, if the handler runs on one.
    pub fn client(&mut self) -> Result<&mut Client, Error> {
        self.downcast().ok_or(Error::NotClient)
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client")
            .field("status", &self.status)
            .field("connection", &self.connection)
            .finish_non_exhaustive()
    }
}
