//! A server and its clients, joined by pipes and run on virtual time.

use std::any::Any;
use std::time::Duration;

use hecsync::hecs::{Entity, World};
use hecsync::{
    Client, ClientEvent, ClientSettings, ConnectionId, Delivery, Error, HostClient, Interpolator,
    Protocol, Server, ServerEvent, ServerSettings,
};

use crate::checker::{Checker, Violation};
use crate::network::{Conditions, Pipe};

/// How often in a tick both ends look at the network.
const POLLS_PER_TICK: u32 = 2;

/// A client of a [`Simulation`], with its world and both directions of its link.
#[non_exhaustive]
pub struct Peer<G = ()> {
    /// The client.
    pub client: Client,
    /// Its id on the server.
    pub connection: ConnectionId,
    /// Its world.
    pub world: World,
    /// What its handlers are given.
    pub game: G,
    /// Its events so far, for the test to drain.
    pub events: Vec<ClientEvent>,
    /// From the server to it.
    pub down: Pipe,
    /// From it to the server.
    pub up: Pipe,
    /// While true, it neither receives nor sends.
    pub stalled: bool,
    /// Whether the checker applies to it. Clear it for a client that edits its replicas, or that
    /// takes a subset of the components.
    pub checked: bool,
    /// Whether `predict` is called in each of its frames. It does nothing without an input type.
    pub predicts: bool,
    /// It is updated at the end of each of its frames.
    pub interpolator: Option<Interpolator>,
}

/// A server, its clients and a seeded network between them. `G` is each peer's game state.
///
/// ```
/// use hecsync::{ClientSettings, Protocol, Replicate, Replicated, ServerSettings};
/// use hecsync_sim::{Checker, Conditions, Simulation};
///
/// #[derive(Replicate, Debug, Clone, PartialEq)]
/// struct Health(u16);
///
/// let protocol = Protocol::builder().component::<Health>().build()?;
/// let mut sim: Simulation = Simulation::new(protocol, ServerSettings::default(), 7);
/// sim.check_with(Checker::new().exact::<Health>());
/// sim.connect(ClientSettings::default(), Conditions::rough());
///
/// let entity = sim.world.spawn((Replicated::new(), Health(100)));
/// for _ in 0..50 {
///     sim.world.get::<&mut Health>(entity)?.0 -= 1;
///     sim.step();
/// }
/// sim.settle()?;
/// assert_eq!(sim.peers[0].world.len(), 1);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[non_exhaustive]
pub struct Simulation<G = ()> {
    /// The server.
    pub server: Server,
    /// Its world.
    pub world: World,
    /// What its handlers, and the host client's, are given.
    pub game: G,
    /// Its events so far, for the test to drain.
    pub events: Vec<ServerEvent>,
    /// The clients, in the order of their connecting.
    pub peers: Vec<Peer<G>>,
    /// The host's own client, if one is attached.
    pub host: Option<HostClient>,
    /// That client's events so far.
    pub host_events: Vec<ClientEvent>,
    /// It is updated at the end of each of that client's frames.
    pub host_interpolator: Option<Interpolator>,
    /// The virtual time.
    pub now: Duration,
    checker: Option<Checker>,
    seed: u64,
    random: fastrand::Rng,
}

/// A [`Simulation`] did not come to rest.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Unsettled {
    /// It came to rest with a client that differs from the server.
    #[error("seed {0}: {1}")]
    Diverged(u64, Violation),
    /// A connection still lacked something after a minute of virtual time.
    #[error("seed {0}: connection {1} did not settle")]
    Stuck(u64, ConnectionId),
}

impl<G: Any + Default> Simulation<G> {
    /// A server with an empty world. Every fault of the network follows from `seed`.
    pub fn new(protocol: Protocol, settings: ServerSettings, seed: u64) -> Self {
        Self {
            server: Server::new(protocol, settings),
            world: World::new(),
            game: G::default(),
            events: Vec::new(),
            peers: Vec::new(),
            host: None,
            host_events: Vec::new(),
            host_interpolator: None,
            now: Duration::ZERO,
            checker: None,
            seed,
            random: fastrand::Rng::with_seed(seed),
        }
    }

    /// Has every client checked at every step from now on. Set it before the first step.
    pub fn check_with(&mut self, mut checker: Checker) {
        checker.record(&self.server, &self.world);
        self.checker = Some(checker);
    }

    /// Adds a client with `conditions` in both directions. Returns its place in `peers`.
    pub fn connect(&mut self, settings: ClientSettings, conditions: Conditions) -> usize {
        self.connect_with(self.server.protocol().clone(), settings, conditions)
    }

    /// Like [`connect`](Self::connect), for a client with a protocol of its own.
    pub fn connect_with(
        &mut self,
        protocol: Protocol,
        settings: ClientSettings,
        conditions: Conditions,
    ) -> usize {
        self.peers.push(Peer {
            client: Client::new(protocol, settings),
            connection: self.server.accept(self.now),
            world: World::new(),
            game: G::default(),
            events: Vec::new(),
            down: Pipe::new(conditions, self.random.u64(..)),
            up: Pipe::new(conditions, self.random.u64(..)),
            stalled: false,
            checked: true,
            predicts: true,
            interpolator: None,
        });
        self.peers.len() - 1
    }

    /// Attaches the host's own client.
    pub fn attach_host(&mut self, settings: ClientSettings) -> Result<(), Error> {
        self.host = Some(HostClient::attach(&mut self.server, settings)?);
        Ok(())
    }

    /// Calls [`Server::despawn`], and tells the checker of the entity's last values.
    pub fn despawn(&mut self, entity: Entity) -> Result<(), Error> {
        let id = self.server.id(&self.world, entity)?;
        if let Some(checker) = &mut self.checker {
            checker.record_last(&self.server, &self.world, entity, id);
        }
        self.server.despawn(&mut self.world, entity)
    }

    /// A peer's replica of one of the server's entities.
    pub fn replica(&self, peer: usize, entity: Entity) -> Option<Entity> {
        self.peers[peer]
            .client
            .entity(self.world.get::<&hecsync::Replicated>(entity).ok()?.id()?)
    }

    /// Ticks the server, and lets one tick's time pass.
    ///
    /// # Panics
    ///
    /// With the seed, if the checker finds a guarantee broken.
    pub fn step(&mut self) {
        self.tick();
        self.wait();
    }

    /// Ticks the server, and lets no time pass. It runs the step function first, unless the test
    /// has done so.
    pub fn tick(&mut self) {
        self.server.step_with(&mut self.world, &mut self.game);
        self.server.tick(self.now, &mut self.world);
        if let Some(checker) = &mut self.checker {
            checker.record(&self.server, &self.world);
        }
    }

    /// Calls [`step`](Self::step) this many times.
    pub fn run(&mut self, ticks: u32) {
        (0..ticks).for_each(|_| self.step());
    }

    /// Lets one tick's time pass without a tick.
    ///
    /// # Panics
    ///
    /// Like [`step`](Self::step).
    pub fn wait(&mut self) {
        for _ in 0..POLLS_PER_TICK {
            self.frame(Duration::from_secs_f64(1.0 / self.server.tick_rate()) / POLLS_PER_TICK);
        }
    }

    /// Lets `time` pass. Then each client receives, predicts and draws, and the server receives.
    ///
    /// # Panics
    ///
    /// Like [`step`](Self::step).
    pub fn frame(&mut self, time: Duration) {
        self.transmit();
        self.now += time;
        self.poll_clients();
        for peer in &mut self.peers {
            while let Some((arrived, bytes)) = peer.up.receive(self.now) {
                self.server
                    .handle_datagram(arrived, peer.connection, &bytes);
            }
        }
        self.events.extend(
            self.server
                .receive_with(self.now, &mut self.world, &mut self.game),
        );
    }

    fn transmit(&mut self) {
        self.server.transmit(self.now, |connection, datagram| {
            if let Some(peer) = self
                .peers
                .iter_mut()
                .find(|peer| peer.connection == connection)
            {
                peer.down.send(self.now, datagram.bytes);
            }
        });
        while self.server.poll_closed().is_some() {}
    }

    fn poll_clients(&mut self) {
        if let Some(host) = &mut self.host {
            self.host_events.extend(host.receive_with(
                &mut self.server,
                &mut self.world,
                &mut self.game,
            ));
            host.predict(self.now, &mut self.world);
            if let Some(interpolator) = &mut self.host_interpolator {
                interpolator.update(self.now, host, &mut self.world);
            }
        }
        for peer in self.peers.iter_mut().filter(|peer| !peer.stalled) {
            while let Some((arrived, bytes)) = peer.down.receive(self.now) {
                peer.client.handle_datagram(arrived, &bytes);
            }
            if peer.events.is_empty() {
                // A join leaves room for an event for each entity.
                peer.events.shrink_to_fit();
            }
            loop {
                let events =
                    peer.client
                        .receive_tick_with(self.now, &mut peer.world, &mut peer.game);
                if let Some(checker) = self.checker.as_mut().filter(|_| peer.checked)
                    && let Err(violation) = checker.check(&peer.client, &peer.world, &events)
                {
                    panic!(
                        "seed {}, tick {}: {violation}",
                        self.seed,
                        self.server.current_tick()
                    );
                }
                let more = matches!(events.last(), Some(ClientEvent::Tick(_)));
                peer.events.extend(events);
                if !more {
                    break;
                }
            }
            if peer.predicts {
                peer.events.extend(peer.client.predict_with(
                    self.now,
                    &mut peer.world,
                    &mut peer.game,
                ));
            }
            if let Some(interpolator) = &mut peer.interpolator {
                interpolator.update(self.now, &peer.client, &mut peer.world);
            }
            peer.client
                .transmit(self.now, |datagram| peer.up.send(self.now, datagram.bytes));
        }
    }

    /// Steps until every ready connection holds the world, and all reliable data is through. The
    /// checker, if there is one, then compares each client with the server. Clients do not predict
    /// meanwhile, as the server never rests while they do.
    ///
    /// # Panics
    ///
    /// Like [`step`](Self::step).
    pub fn settle(&mut self) -> Result<(), Unsettled> {
        let predicting = Vec::from_iter(
            self.peers
                .iter_mut()
                .map(|peer| std::mem::take(&mut peer.predicts)),
        );
        let result = self.come_to_rest();
        (self.peers.iter_mut().zip(predicting))
            .for_each(|(peer, predicts)| peer.predicts = predicts);
        result
    }

    fn come_to_rest(&mut self) -> Result<(), Unsettled> {
        let (deadline, mut settled) = (self.now + Duration::from_secs(60), 0);
        // A few settled ticks in a row leave time for answers to what has just arrived.
        while settled < 3 {
            self.step();
            settled = match self.peers.iter().find(|peer| !self.is_settled(peer)) {
                Some(peer) if self.now > deadline => {
                    return Err(Unsettled::Stuck(self.seed, peer.connection));
                }
                Some(_) => 0,
                None => settled + 1,
            };
        }
        let Some(checker) = &self.checker else {
            return Ok(());
        };
        let mut observers = self
            .peers
            .iter()
            .filter(|peer| peer.checked && !peer.stalled && peer.client.is_ready());
        let converged =
            observers.try_for_each(|peer| checker.check_converged(&peer.client, &peer.world));
        converged.map_err(|violation| Unsettled::Diverged(self.seed, violation))
    }

    fn is_settled(&self, peer: &Peer<G>) -> bool {
        let Some(stats) = self.server.connection_stats(peer.connection) else {
            return peer.stalled || peer.client.is_disconnected();
        };
        let holds = stats.at_rest || !self.server.is_ready(peer.connection);
        // Whole ticks never stop coming, and `at_rest` covers what is sent with them.
        let streaming = peer.client.delivery() != Delivery::Latest && peer.client.is_ready();
        let delivered =
            (streaming || stats.link.backlog_bytes == 0) && peer.client.stats().backlog_bytes == 0;
        peer.stalled || holds && delivered && peer.client.connection().is_some()
    }
}

impl<G> std::fmt::Debug for Simulation<G> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Simulation")
            .field("seed", &self.seed)
            .field("now", &self.now)
            .finish_non_exhaustive()
    }
}

impl<G> std::fmt::Debug for Peer<G> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.client.fmt(f)
    }
}
