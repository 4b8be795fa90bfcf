//! A server and its observers, joined in memory and stepped a tick at a time.

use std::{
    hint::black_box,
    sync::Arc,
    time::{Duration, Instant},
};

use hecsync::{NetId, Scope, Server, ServerEvent, Viewpoint, hecs::World};

use super::{
    Bench, Error, Scenario,
    audience::Audience,
    freshness::{Lag, SentTick},
    meter::Cost,
    observer::{Endpoint, Observer, Role},
    outbox::Outbox,
    owner_only::OwnerOnly,
    report::{Report, Sample},
    settings::TRANSPORT_BYTES,
    views,
};
use crate::workload::TICK_RATE_HZ;

/// How long observers get to connect, to join, or to catch up at the end.
const TIMEOUT_TICKS: u32 = 3_000;
/// The first observers, up to this many, are compared with the server at every tick. One more is
/// in rotation, and all are at the end.
const ALWAYS_CHECKED: usize = 2;
/// The first clients, up to this many, decode at every tick. The others decode in bursts.
const UNDEFERRED_CLIENTS: usize = 6;

pub(super) struct Harness<'a> {
    bench: &'a Bench,
    world: World,
    server: Server,
    observers: Vec<Observer>,
    audience: Audience,
    outbox: Outbox,
    floor_buffer: Vec<u8>,
    /// The heap of the server and its world.
    heap_bytes: isize,
    tick: u64,
    loss: f64,
    /// The observers have joined, and nothing has been lost or held back since.
    is_synchronised: bool,
    /// The first difference between a client and the server.
    pub failure: Option<String>,
}

impl<'a> Harness<'a> {
    /// A server that has captured the scenario's first state, with nobody connected.
    pub fn new(bench: &'a Bench, scenario: &mut impl Scenario) -> Result<Self, Error> {
        bench.validate()?;
        let pool = started_pool(bench.threads)?;
        let settings = bench.server_settings().thread_pool(Arc::new(pool));
        let mut cost = Cost::default();
        let server = cost.add(bench.allocator, || {
            Server::new(bench.protocol.clone(), settings)
        });
        let mut harness = Self {
            bench,
            world: World::new(),
            server,
            observers: Vec::new(),
            audience: Audience::default(),
            outbox: Outbox::default(),
            floor_buffer: Vec::new(),
            heap_bytes: cost.heap_growth,
            tick: 0,
            loss: 0.0,
            is_synchronised: false,
            failure: None,
        };
        harness.step(scenario, false)?;
        harness.tick()?;
        Ok(harness)
    }

    pub fn set_loss(&mut self, loss: f64) {
        self.loss = loss;
        self.is_synchronised &= loss == 0.0;
    }

    /// Advances the scenario, and replicates that.
    pub fn step(
        &mut self,
        scenario: &mut impl Scenario,
        is_measured: bool,
    ) -> Result<Sample, Error> {
        let views = self.bench.views.as_ref();
        if let Some(views) = views.filter(|_| !self.bench.protocol.rpcs().is_empty()) {
            self.audience.remember_places(views, &self.world);
        }
        let mut simulation = Cost::default();
        simulation.add(self.bench.allocator, || scenario.step(&mut self.world));
        self.heap_bytes += simulation.heap_growth;
        let cost = self.tick_server(|server, world| scenario.call_server(server, world))?;
        let is_unknown = self.bench.interest.is_some();
        (self.audience).expect(
            scenario.called(),
            (views, is_unknown),
            &self.world,
            &mut self.observers,
        );
        self.tick_observers(cost, is_measured)
    }

    /// Connects the observers and ticks until each holds the world. Returns the sum of those ticks.
    pub fn join(&mut self, scenario: &impl Scenario) -> Result<Sample, Error> {
        let mut cost = Cost::default();
        for index in 0..self.bench.observers {
            let viewer = scenario.viewer(index).filter(|_| self.bench.has_interest());
            let needs_viewer = self.bench.views.is_some() || !self.bench.owner_only.is_empty();
            if needs_viewer && viewer.is_none() {
                return Err(Error::Settings(format!("observer {index} has no viewer")));
            }
            let viewpoints = match self.bench.interest {
                Some(_) => scenario.viewpoints(index),
                None => Vec::from_iter(viewer.map(Viewpoint::entity)),
            };
            let now = self.now();
            let connection = cost.add(self.bench.allocator, || self.server.accept(now));
            let owned = viewer.filter(|_| !self.bench.owner_only.is_empty());
            let owned = owned.map(|viewer| self.server.id(&self.world, viewer));
            let role = self.role_of(index, owned.transpose().map_err(Error::Call)?);
            self.observers.push(Observer {
                connection,
                viewer,
                viewpoints,
                role,
                snapshot_bits: 0,
            });
        }
        self.heap_bytes += cost.heap_growth;
        let mut total = self.catch_up("never got the whole world")?;
        total.server += cost.time;
        total.floor = self.floor(total.bytes as usize);
        // Until the join is acknowledged each change resends a block whole, which for a million
        // entities is more than may be in flight.
        for _ in 0..*self.bench.link.ack_delay_ticks.end() {
            self.tick()?;
        }
        self.is_synchronised = self.loss == 0.0 && self.bench.holds_nothing_back();
        self.set_deferring(true);
        Ok(total)
    }

    fn set_deferring(&mut self, is_active: bool) {
        // Where there are duplicates, too few clients decode to disturb the server's cache.
        let is_duplicate = |observer: &Observer| matches!(observer.role, Role::Duplicate(_));
        let is_active = is_active && !self.observers.iter().any(is_duplicate);
        for observer in self.observers.iter_mut().skip(UNDEFERRED_CLIENTS) {
            if let Role::Client(endpoint) = &mut observer.role {
                endpoint.deferral.is_active = is_active;
            }
        }
    }

    /// Stops the loss, lets the observers catch up with the world at rest, and compares them all.
    pub fn finish(&mut self) -> Result<(), Error> {
        self.loss = 0.0;
        self.set_deferring(false);
        self.catch_up("never caught up")?;
        for index in 0..self.observers.len() {
            self.compare(index);
            if let Role::Client(endpoint) = &mut self.observers[index].role {
                endpoint.calls.close();
            }
            self.collect_failure(index);
        }
        Ok(())
    }

    pub fn report(self, samples: &[Sample]) -> Report {
        let is_real = |observer: &&Observer| matches!(observer.role, Role::Client(_));
        let real_clients = self.observers.iter().filter(is_real).count();
        let lags = (0..self.observers.len()).map(|index| self.endpoint(index).freshness.lag);
        let lag = lags.fold(Lag::default(), Lag::plus);
        Report::new(self.bench, samples, lag, real_clients, self.failure)
    }

    /// Observers that see the same over the same clean link need not each hold a copy.
    fn role_of(&self, index: usize, owned: Option<NetId>) -> Role {
        let Bench { link, budget, .. } = self.bench;
        let delay = link.ack_delay_of(index);
        let first_alike = (0..index).find(|&other| link.ack_delay_of(other) == delay);
        let is_clean = link.loss == 0.0 && budget.is_none();
        match first_alike {
            Some(other) if index >= ALWAYS_CHECKED && !self.bench.has_interest() && is_clean => {
                Role::Duplicate(other)
            }
            _ => Role::Client(Box::new(Endpoint::new(self.bench, index, owned))),
        }
    }

    fn catch_up(&mut self, reason_if_late: &str) -> Result<Sample, Error> {
        let (goal, mut total) = (self.tick, Sample::default());
        let mut observer = 0;
        for _ in 0..TIMEOUT_TICKS {
            total = total.followed_by(self.tick()?);
            match (0..self.observers.len()).find(|&index| !self.has_reached(index, goal)) {
                Some(behind) => observer = behind,
                None => return Ok(total),
            }
        }
        let reason = reason_if_late.into();
        Err(Error::Observer { observer, reason })
    }

    fn has_reached(&self, index: usize, goal: u64) -> bool {
        let stats = || (self.server).connection_stats(self.observers[index].connection);
        // A world at rest sends no ticks, so an older one may be all there is to hold.
        let is_at_rest = || stats().is_some_and(|stats| stats.lag_ticks == 0);
        let has_all_calls = || {
            stats().is_some_and(|stats| {
                stats.link.backlog_bytes == 0 && stats.unacknowledged_entities == 0
            })
        };
        let whole_tick = self.endpoint(index).client.whole_tick();
        whole_tick.is_some_and(|tick| tick >= goal || is_at_rest())
            && (!self.audience.has_calls() || has_all_calls())
    }

    /// A tick in which the game does nothing.
    fn tick(&mut self) -> Result<Sample, Error> {
        let cost = self.tick_server(|_, _| Ok(()))?;
        self.tick_observers(cost, false)
    }

    /// Delivers the tick that cost the server `cost`, and checks the copies.
    fn tick_observers(&mut self, cost: Cost, is_measured: bool) -> Result<Sample, Error> {
        self.heap_bytes += cost.heap_growth;
        let (bytes, datagrams) = (
            self.outbox.byte_count(),
            self.outbox.datagram_count() as u64,
        );
        let mut sample = Sample {
            server: cost.time,
            floor: self.floor(bytes),
            allocations: cost.allocations,
            heap_bytes: self.heap_bytes,
            bytes: bytes as u64 + datagrams * u64::from(TRANSPORT_BYTES),
            datagrams,
            ..Sample::default()
        };
        self.outbox.sort();
        for index in 0..self.observers.len() {
            let observer = &mut self.observers[index];
            let stats = self.server.connection_stats(observer.connection);
            if let Some(stats) = &stats {
                sample.snapshot_bits += stats.snapshot_bits - observer.snapshot_bits;
                observer.snapshot_bits = stats.snapshot_bits;
            }
            let sent = SentTick {
                tick: self.tick,
                is_measured,
                is_at_rest: stats.is_some_and(|stats| stats.at_rest),
            };
            let time = self.tick_observer(index, sent);
            let time = time.map_err(|reason| Error::Observer {
                observer: index,
                reason,
            })?;
            if index == 0 {
                sample.client = time;
            }
            self.count_held(index, &mut sample);
            self.collect_failure(index);
        }
        // A scope may lower its entity's rate.
        self.is_synchronised &=
            !(self.world.archetypes()).any(|archetype| archetype.has::<Scope>());
        let turn = self.tick as usize % self.observers.len().max(1);
        for index in
            (0..self.observers.len()).filter(|&index| index < ALWAYS_CHECKED || index == turn)
        {
            let Endpoint {
                client, deferral, ..
            } = self.endpoint(index);
            if self.is_synchronised && !deferral.is_active || client.whole_tick() == Some(self.tick)
            {
                self.compare(index);
            }
        }
        Ok(sample)
    }

    fn tick_server(
        &mut self,
        game: impl FnOnce(&mut Server, &World) -> Result<(), hecsync::Error>,
    ) -> Result<Cost, Error> {
        self.tick += 1;
        let (now, tick, allocator) = (self.now(), self.tick, self.bench.allocator);
        let mut arrivals = Vec::new();
        for (index, observer) in self.observers.iter().enumerate() {
            let upstream = &endpoint_of(&self.observers, index).upstream;
            let due = upstream.iter().take_while(|(arrival, _)| *arrival <= tick);
            arrivals.extend(due.map(|(_, bytes)| (observer.connection, bytes)));
        }
        self.outbox.clear();
        let (mut cost, mut outbox_growth) = (Cost::default(), Cost::default());
        let result = cost.add(allocator, || {
            for &(connection, bytes) in &arrivals {
                self.server.handle_datagram(now, connection, bytes);
            }
            for event in self.server.receive(now, &mut self.world) {
                if let ServerEvent::Connected(connection) = event {
                    let observer = self
                        .observers
                        .iter()
                        .find(|observer| observer.connection == connection);
                    let viewer = observer.and_then(|observer| observer.viewer);
                    // If it has gone again, its client reports why.
                    let _ = (self.server).set_viewpoints(
                        connection,
                        observer.iter().flat_map(|o| &o.viewpoints).copied(),
                    );
                    if let Some(viewer) = viewer.filter(|_| !self.bench.owner_only.is_empty()) {
                        self.server
                            .set_owner(&self.world, viewer, Some(connection))?;
                    }
                }
            }
            game(&mut self.server, &self.world)?;
            self.server.tick_at(now, &mut self.world, tick);
            self.server.transmit(now, |connection, datagram| {
                if !self.outbox.has_room(datagram.bytes) {
                    outbox_growth.add(allocator, || self.outbox.make_room(datagram.bytes));
                }
                self.outbox.push(connection, datagram.bytes);
            });
            Ok(())
        });
        cost.exclude(outbox_growth);
        result.map(|()| cost).map_err(Error::Call)
    }

    fn tick_observer(&mut self, index: usize, sent: SentTick) -> Result<Duration, String> {
        let now = self.now();
        let received = self.outbox.to(self.observers[index].connection);
        // The handshake holds the connection's id, and so differs even for a duplicate.
        let is_connecting = self.endpoint(index).client.newest_tick().is_none();
        match self.observers[index].role {
            Role::Duplicate(_) if is_connecting => Ok(Duration::ZERO),
            Role::Duplicate(other) => {
                let is_same = received.eq(self.outbox.to(self.observers[other].connection));
                is_same.then_some(Duration::ZERO).ok_or_else(|| {
                    format!("was sent other bytes than observer {other}, which is just like it")
                })
            }
            Role::Client(ref mut endpoint) => {
                endpoint
                    .upstream
                    .retain(|(arrival, _)| *arrival > self.tick);
                endpoint.receive(now, sent, self.loss, received);
                let time = endpoint.decode_due(&self.bench.owner_only)?;
                endpoint.transmit(now, self.loss, self.tick);
                Ok(time)
            }
        }
    }

    fn count_held(&self, index: usize, sample: &mut Sample) {
        let (world, columns) = (&self.endpoint(index).world, self.bench.columns.iter());
        sample.entities += u64::from(world.len());
        sample.fields += columns.map(|column| column.fields_in(world)).sum::<u64>();
    }

    fn compare(&mut self, index: usize) {
        let observer = &self.observers[index];
        if let (Role::Client(endpoint), None) = (&observer.role, &self.failure) {
            let view = self.bench.views.as_ref().zip(observer.viewer);
            let (world, copy) = (&self.world, &endpoint.world);
            let pairs = match self.bench.interest {
                Some(_) => views::granted_pairs(
                    (&self.server, world),
                    observer.connection,
                    &endpoint.client,
                ),
                None => views::expected_pairs(world, view, &endpoint.client, copy),
            };
            let own_difference = |check: &OwnerOnly| {
                check.difference((world, observer.viewer?), (copy, endpoint.own_replica()))
            };
            let found = (self.bench.comparer)
                .difference(world, copy, &pairs, copy.len() as usize)
                .or_else(|| self.bench.owner_only.iter().find_map(own_difference));
            self.failure = found.map(|what| self.describe(index, &what));
        }
    }

    fn collect_failure(&mut self, index: usize) {
        if let (Some(what), None) = (self.endpoint(index).failure(), &self.failure) {
            self.failure = Some(self.describe(index, what));
        }
    }

    fn describe(&self, observer: usize, failure: &str) -> String {
        format!("observer {observer} at tick {}: {failure}", self.tick)
    }

    /// Times one read of the columns and one copy of `bytes` bytes.
    fn floor(&mut self, bytes: usize) -> Duration {
        self.floor_buffer.resize(2 * bytes, 1);
        let start = Instant::now();
        for column in &self.bench.columns {
            (column.read)(&self.world);
        }
        black_box(&mut self.floor_buffer).copy_within(..bytes, bytes);
        start.elapsed()
    }

    fn endpoint(&self, index: usize) -> &Endpoint {
        endpoint_of(&self.observers, index)
    }

    fn now(&self) -> Duration {
        Duration::from_secs(self.tick) / TICK_RATE_HZ
    }
}

/// The client that decodes an observer's bytes.
fn endpoint_of(observers: &[Observer], index: usize) -> &Endpoint {
    match &observers[index].role {
        Role::Client(endpoint) => endpoint,
        Role::Duplicate(other) => endpoint_of(observers, *other),
    }
}

/// A thread allocates as it starts, which must not count as the server's cost.
fn started_pool(threads: usize) -> Result<rayon::ThreadPool, Error> {
    let builder = rayon::ThreadPoolBuilder::new().num_threads(threads);
    if threads == 1 {
        // A server never enters a pool of one, so that needs no thread.
        return Ok(builder.spawn_handler(|_| Ok(())).build()?);
    }
    let pool = builder.build()?;
    pool.broadcast(|_| ());
    Ok(pool)
}
