//! A server and its observers, joined in memory and stepped a tick at a time.

use std::{
    collections::VecDeque,
    hint::black_box,
    ops::Range,
    sync::Arc,
    time::{Duration, Instant},
};

use hecsync::{
    Client, ClientSettings, ConnectionId, Server, ServerEvent, ServerSettings, TransportTraits,
    Viewpoint, hecs::World,
};

use super::{
    Bench, Error, Scenario,
    meter::Cost,
    observer::{Endpoint, Observer, Role},
    report::{Report, Sample},
    views,
};
use crate::workload::TICK_RATE_HZ;

/// What the UDP transport adds to a datagram: its header, laminar's, and the authentication tag.
const TRANSPORT_BYTES: u16 = 24;
/// How long observers get to connect, to join, or to catch up at the end.
const TIMEOUT_TICKS: u32 = 3_000;
/// The first observers, up to this many, are compared with the server at every tick. One more is
/// in rotation, and all are at the end.
const ALWAYS_CHECKED: usize = 2;
/// The first clients, up to this many, decode at every tick and give the staleness figures. The
/// others decode in bursts.
const UNDEFERRED_CLIENTS: usize = 6;

fn transport() -> TransportTraits {
    TransportTraits::default()
        .authenticated(true)
        .overhead_bytes(TRANSPORT_BYTES)
}

/// The datagrams of one tick, in one buffer.
#[derive(Default)]
struct Outbox {
    bytes: Vec<u8>,
    datagrams: Vec<(ConnectionId, Range<usize>)>,
}

impl Outbox {
    fn to(&self, connection: ConnectionId) -> impl Iterator<Item = &[u8]> {
        let first = self.datagrams.partition_point(|(to, _)| *to < connection);
        let own = self.datagrams[first..]
            .iter()
            .take_while(move |(to, _)| *to == connection);
        own.map(|(_, range)| &self.bytes[range.clone()])
    }
}

pub(super) struct Harness<'a> {
    bench: &'a Bench,
    world: World,
    server: Server,
    observers: Vec<Observer>,
    outbox: Outbox,
    floor_buffer: Vec<u8>,
    /// The heap of the server and its world.
    heap_bytes: isize,
    tick: u64,
    loss: f64,
    /// The observers have joined, and no datagram has been lost since.
    is_synchronised: bool,
    /// The first difference between a client and the server.
    pub failure: Option<String>,
}

impl<'a> Harness<'a> {
    /// A server that has captured the scenario's first state, with nobody connected.
    pub fn new(bench: &'a Bench, scenario: &mut impl Scenario) -> Result<Self, Error> {
        bench.validate()?;
        let pool = rayon::ThreadPoolBuilder::new()
            .num_threads(bench.threads)
            .build()?;
        let mut settings = ServerSettings::default()
            .rate_control(false)
            .max_connections(bench.observers)
            .transport(transport())
            .thread_pool(Arc::new(pool));
        if let Some(views) = &bench.views {
            settings = settings.interest(views.interest.clone());
        }
        let mut cost = Cost::default();
        let server = cost.add(bench.allocator, || {
            Server::new(bench.protocol.clone(), settings)
        });
        let mut harness = Self {
            bench,
            world: World::new(),
            server,
            observers: Vec::new(),
            outbox: Outbox::default(),
            floor_buffer: Vec::new(),
            heap_bytes: cost.heap_growth,
            tick: 0,
            loss: 0.0,
            is_synchronised: false,
            failure: None,
        };
        harness.simulate(scenario);
        harness.tick()?;
        harness.tick()?;
        Ok(harness)
    }

    pub fn set_loss(&mut self, loss: f64) {
        self.loss = loss;
        self.is_synchronised &= loss == 0.0;
    }

    pub fn simulate(&mut self, scenario: &mut impl Scenario) {
        let mut cost = Cost::default();
        cost.add(self.bench.allocator, || scenario.step(&mut self.world));
        self.heap_bytes += cost.heap_growth;
    }

    /// Connects the observers and ticks until each holds the world. Returns the sum of those ticks.
    pub fn join(&mut self, scenario: &impl Scenario) -> Result<Sample, Error> {
        let mut cost = Cost::default();
        for index in 0..self.bench.observers {
            let viewer = self
                .bench
                .views
                .as_ref()
                .and_then(|_| scenario.viewer(index));
            if self.bench.views.is_some() && viewer.is_none() {
                return Err(Error::Settings(format!("observer {index} has no viewer")));
            }
            let now = self.now();
            let connection = cost.add(self.bench.allocator, || self.server.accept(now));
            let role = self.role_of(index);
            self.observers.push(Observer {
                connection,
                viewer,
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
        self.is_synchronised = self.loss == 0.0;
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
        (0..self.observers.len()).for_each(|index| self.compare(index));
        Ok(())
    }

    pub fn report(self, samples: &[Sample]) -> Report {
        let is_real = |observer: &&Observer| matches!(observer.role, Role::Client(_));
        let real_clients = self.observers.iter().filter(is_real).count();
        Report::new(self.bench, samples, real_clients, self.failure)
    }

    /// Observers that see the same over the same clean link need not each hold a copy.
    fn role_of(&self, index: usize) -> Role {
        let Bench { link, views, .. } = self.bench;
        let delay = link.ack_delay_of(index);
        let first_alike = (0..index).find(|&other| link.ack_delay_of(other) == delay);
        match first_alike {
            Some(other) if index >= ALWAYS_CHECKED && views.is_none() && link.loss == 0.0 => {
                Role::Duplicate(other)
            }
            _ => Role::Client(Box::new(Endpoint {
                client: Client::new(
                    self.bench.protocol.clone(),
                    ClientSettings::default()
                        .rate_control(false)
                        .transport(transport())
                        .delivery(self.bench.delivery),
                ),
                world: World::new(),
                ack_delay: delay.into(),
                upstream: VecDeque::new(),
                deferral: Default::default(),
                rng: fastrand::Rng::with_seed((self.bench.seed << 32) + index as u64),
            })),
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
        // A world at rest sends no ticks, so an older one may be all there is to hold.
        let is_at_rest = || {
            let stats = self
                .server
                .connection_stats(self.observers[index].connection);
            stats.is_some_and(|stats| stats.lag_ticks == 0)
        };
        self.endpoint(index)
            .client
            .whole_tick()
            .is_some_and(|tick| tick >= goal || is_at_rest())
    }

    pub fn tick(&mut self) -> Result<Sample, Error> {
        self.tick += 1;
        let cost = self.tick_server();
        self.heap_bytes += cost.heap_growth;
        let datagrams = self.outbox.datagrams.len() as u64;
        let mut sample = Sample {
            server: cost.time,
            floor: self.floor(self.outbox.bytes.len()),
            allocations: cost.allocations,
            heap_bytes: self.heap_bytes,
            bytes: self.outbox.bytes.len() as u64 + datagrams * u64::from(TRANSPORT_BYTES),
            datagrams,
            ..Sample::default()
        };
        self.outbox
            .datagrams
            .sort_by_key(|&(connection, _)| connection);
        for index in 0..self.observers.len() {
            let time = self.tick_observer(index);
            let time = time.map_err(|reason| Error::Observer {
                observer: index,
                reason,
            })?;
            if index == 0 {
                sample.client = time;
            }
            self.count(index, &mut sample);
        }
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

    fn tick_server(&mut self) -> Cost {
        let (now, tick, allocator) = (self.now(), self.tick, self.bench.allocator);
        let mut arrivals = Vec::new();
        for (index, observer) in self.observers.iter().enumerate() {
            let upstream = &endpoint_of(&self.observers, index).upstream;
            let due = upstream.iter().take_while(|(arrival, _)| *arrival <= tick);
            arrivals.extend(due.map(|(_, bytes)| (observer.connection, bytes)));
        }
        let Outbox { bytes, datagrams } = &mut self.outbox;
        bytes.clear();
        datagrams.clear();
        let (mut cost, mut outbox_growth) = (Cost::default(), Cost::default());
        cost.add(allocator, || {
            for &(connection, bytes) in &arrivals {
                self.server.handle_datagram(now, connection, bytes);
            }
            for event in self.server.receive(now, &mut self.world) {
                if let ServerEvent::Connected(connection) = event {
                    let observer = self
                        .observers
                        .iter()
                        .find(|observer| observer.connection == connection);
                    let viewpoint = observer
                        .and_then(|observer| observer.viewer)
                        .map(Viewpoint::entity);
                    // If it has gone again, its client reports why.
                    let _ = self.server.set_viewpoints(connection, viewpoint);
                }
            }
            self.server.tick_at(now, &mut self.world, tick);
            self.server.transmit(now, |connection, datagram| {
                let range = bytes.len()..bytes.len() + datagram.bytes.len();
                if range.end > bytes.capacity() || datagrams.len() == datagrams.capacity() {
                    outbox_growth.add(allocator, || {
                        // Writing to the new room keeps its page faults out of the server's time.
                        bytes.resize(2 * range.end, 0);
                        bytes.truncate(range.start);
                        datagrams.reserve(1);
                    });
                }
                bytes.extend_from_slice(datagram.bytes);
                datagrams.push((connection, range));
            });
        });
        cost.exclude(outbox_growth);
        cost
    }

    fn tick_observer(&mut self, index: usize) -> Result<Duration, String> {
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
                let time = endpoint.receive(now, self.loss, received)?;
                endpoint.transmit(now, self.loss, self.tick);
                Ok(time)
            }
        }
    }

    fn count(&mut self, index: usize, sample: &mut Sample) {
        let observer = &mut self.observers[index];
        if let Some(stats) = self.server.connection_stats(observer.connection) {
            sample.snapshot_bits += stats.snapshot_bits - observer.snapshot_bits;
            observer.snapshot_bits = stats.snapshot_bits;
        }
        let Endpoint {
            world, deferral, ..
        } = self.endpoint(index);
        let client = &self
            .endpoint(if deferral.is_active {
                index % UNDEFERRED_CLIENTS
            } else {
                index
            })
            .client;
        sample.entities += u64::from(world.len());
        sample.fields += self
            .bench
            .columns
            .iter()
            .map(|column| column.fields_in(world))
            .sum::<u64>();
        let staleness = self.tick - client.whole_tick().unwrap_or(self.tick);
        sample.staleness += staleness;
        sample.worst_staleness = sample.worst_staleness.max(staleness);
    }

    fn compare(&mut self, index: usize) {
        let observer = &self.observers[index];
        if let (Role::Client(endpoint), None) = (&observer.role, &self.failure) {
            let view = self.bench.views.as_ref().zip(observer.viewer);
            let copy = &endpoint.world;
            let pairs = views::expected_pairs(&self.world, view, &endpoint.client, copy);
            let found =
                self.bench
                    .comparer
                    .difference(&self.world, copy, &pairs, copy.len() as usize);
            self.failure =
                found.map(|what| format!("observer {index} at tick {}: {what}", self.tick));
        }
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
