//! The stages of a tick. A stage cannot run without those before it, so each benchmark makes the
//! others as small as it can, and its comment says what is left of them.

use std::{cell::RefCell, sync::Arc, time::Duration};

use divan::{Bencher, black_box, counter::ItemsCount};
use hecsync::{
    __private::BitWriter, Client, ClientSettings, ConnectionId, Delivery, Interest, Server,
    ServerEvent, ServerSettings, Viewpoint, hecs::World,
};
use hecsync_sim::{
    bench::{
        Scenario,
        scene::{self, Quantised, Scene},
    },
    workload::{TICK_RATE_HZ, Workload},
};

const WARM_UP_TICKS: usize = 20;

fn main() {
    divan::main();
}

struct Observer {
    connection: ConnectionId,
    client: Client,
    world: World,
}

/// A server on one thread, and clients whose acks come back before the next tick.
struct Fixture {
    scene: Scene<Quantised>,
    world: World,
    server: Server,
    observers: Vec<Observer>,
    now: Duration,
}

impl Fixture {
    fn new(workload: &Workload, client: &ClientSettings) -> Self {
        let protocol = scene::protocol::<Quantised>(workload);
        let pool = rayon::ThreadPoolBuilder::new()
            .num_threads(1)
            .build()
            .unwrap();
        let mut settings = ServerSettings::default()
            .rate_control(false)
            .thread_pool(Arc::new(pool));
        if let Some(range) = workload.view_metres {
            settings = settings
                .interest(Interest::new().distance_2d(range.into(), scene::ground::<Quantised>));
        }
        let mut server = Server::new(protocol.clone(), settings);
        let observers = (0..workload.observers).map(|_| Observer {
            connection: server.accept(Duration::ZERO),
            client: Client::new(protocol.clone(), client.clone()),
            world: World::new(),
        });
        let mut fixture = Self {
            scene: Scene::new(workload),
            world: World::new(),
            observers: observers.collect(),
            server,
            now: Duration::ZERO,
        };
        for _ in 0..WARM_UP_TICKS {
            fixture.prepare();
            fixture.tick();
            fixture.deliver();
            fixture.apply();
        }
        assert!(
            fixture
                .observers
                .iter()
                .all(|observer| !observer.world.is_empty())
        );
        fixture
    }

    /// Moves the world on, and gives the server its acks.
    fn prepare(&mut self) {
        self.now += Duration::from_secs(1) / TICK_RATE_HZ;
        self.scene.step(&mut self.world);
        for Observer {
            connection, client, ..
        } in &mut self.observers
        {
            client.transmit(self.now, |datagram| {
                self.server
                    .handle_datagram(self.now, *connection, datagram.bytes)
            });
        }
        for event in self.server.receive(self.now, &mut self.world) {
            if let ServerEvent::Connected(connection) = event {
                let index = self
                    .observers
                    .partition_point(|observer| observer.connection < connection);
                let viewpoint = self.scene.viewer(index).map(Viewpoint::entity);
                self.server.set_viewpoints(connection, viewpoint).unwrap();
            }
        }
    }

    fn tick(&mut self) {
        self.server.tick(self.now, &mut self.world);
    }

    fn deliver(&mut self) {
        self.server.transmit(self.now, |connection, datagram| {
            let index = self
                .observers
                .partition_point(|observer| observer.connection < connection);
            self.observers[index]
                .client
                .handle_datagram(self.now, datagram.bytes);
        });
    }

    fn apply(&mut self) {
        for observer in &mut self.observers {
            black_box(observer.client.receive(self.now, &mut observer.world));
        }
    }
}

/// Times `stage`, with `rest` of the loop run untimed before each sample.
fn time(bencher: Bencher, fixture: Fixture, rest: &[fn(&mut Fixture)], stage: fn(&mut Fixture)) {
    let (entities, fixture) = (fixture.world.len(), RefCell::new(fixture));
    bencher
        .counter(ItemsCount::new(entities))
        .with_inputs(|| rest.iter().for_each(|step| step(&mut fixture.borrow_mut())))
        .bench_local_values(|()| stage(&mut fixture.borrow_mut()));
}

fn time_server(bencher: Bencher, workload: &Workload, client: &ClientSettings) {
    time(
        bencher,
        Fixture::new(workload, client),
        &[Fixture::deliver, Fixture::apply, Fixture::prepare],
        Fixture::tick,
    );
}

fn time_client(bencher: Bencher, client: &ClientSettings) {
    time(
        bencher,
        Fixture::new(&workload("hot", 1), client),
        &[Fixture::prepare, Fixture::tick, Fixture::deliver],
        Fixture::apply,
    );
}

fn workload(name: &str, observers: usize) -> Workload {
    let mut workload = Workload::named(name).unwrap();
    workload.observers = observers;
    workload
}

/// 100,000 entities and no observer, by the share that moves.
#[divan::bench(args = [0.001, 0.1, 1.0], sample_size = 1)]
fn capture(bencher: Bencher, moving: f64) {
    let mut workload = workload("idle", 0);
    workload.moving = moving;
    time_server(bencher, &workload, &ClientSettings::default());
}

/// `crowd`, with observers that are due no snapshot. With none, this is the capture to subtract.
#[divan::bench(args = [0, 256], sample_size = 1, sample_count = 30)]
fn interest(bencher: Bencher, observers: usize) {
    let client =
        ClientSettings::default().delivery(Delivery::Dashboard(Duration::from_secs(3_600)));
    time_server(bencher, &workload("crowd", observers), &client);
}

/// `hot`. With no observer this is the capture to subtract, and further ones share the first's bytes.
#[divan::bench(args = [0, 1, 32], sample_size = 1)]
fn encode(bencher: Bencher, observers: usize) {
    time_server(
        bencher,
        &workload("hot", observers),
        &ClientSettings::default(),
    );
}

/// A tick of `hot` on a client that has no Rust types to write it to.
#[divan::bench(sample_size = 1)]
fn decode(bencher: Bencher) {
    time_client(bencher, &ClientSettings::default().any_protocol());
}

/// The same tick, decoded and then written to the client's world.
#[divan::bench(sample_size = 1)]
fn apply(bencher: Bencher) {
    time_client(bencher, &ClientSettings::default());
}

/// Fields of 1 to `widest` bits.
#[divan::bench(args = [4, 32])]
fn bit_writer(bencher: Bencher, widest: u32) {
    let widths = (0..10_000u32).map(|index| 1 + (index.wrapping_mul(0x9e37_79b9) >> 16) % widest);
    let fields: Vec<_> = widths.map(|width| (1 << (width - 1), width)).collect();
    let mut writer = BitWriter::default();
    bencher
        .counter(ItemsCount::new(fields.len()))
        .bench_local(|| {
            writer.clear();
            black_box(&fields)
                .iter()
                .for_each(|&(value, width)| writer.put(value, width));
            black_box(&writer).len()
        });
}
