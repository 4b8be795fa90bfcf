//! Real nodes, relays and clients on virtual time, around a broker in memory.

mod broker;
mod link;
mod relay;
#[path = "../../../../hecsync/tests/guarantees/seeds.rs"]
pub mod seeds;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use hecsync::__cluster::{NodeCore, NodeOptions};
use hecsync::{Protocol, ServerSettings};
use hecsync_cluster::__testing::Member;
use hecsync_cluster::{HandOverSettings, Node};

pub use broker::Broker;
pub use link::{CLIENT_TIMEOUT, ClientLink};
pub use relay::SimRelay;

/// The time, as nodes read it.
#[derive(Clone, Default)]
pub struct Clock(Arc<AtomicU64>);

impl Clock {
    pub fn set(&self, now: Duration) {
        self.0.store(now.as_millis() as u64, Ordering::Relaxed);
    }

    fn now(&self) -> Duration {
        Duration::from_millis(self.0.load(Ordering::Relaxed))
    }
}

/// Does what `Node::connect` does, but for the discovery.
pub fn start_node(
    (broker, clock): (&mut Broker, &Clock),
    (process, timeout): (u64, Duration),
    (protocol, settings): (Protocol, ServerSettings),
    hand_over: Option<HandOverSettings>,
) -> Node {
    let (clock, started) = (clock.clone(), clock.now());
    let options = NodeOptions {
        incarnation: process,
        region_size: None,
        players: true,
        hand_over,
        timeout,
        unix_seconds: started.as_secs(),
    };
    let core = NodeCore::new(protocol, settings, options).unwrap();
    let number = core.number();
    let bus = broker.connect(Member { process, number }, Some(core.config().to_vec()));
    Node::on_bus(core, bus, move || clock.now() - started)
}

/// Tells a history if `HECSYNC_LOG` is set. That of all seeds would bury a failure.
pub fn log(now: Duration, what: std::fmt::Arguments<'_>) {
    if std::env::var_os("HECSYNC_LOG").is_some() {
        println!("{:>6} ms: {what}", now.as_millis());
    }
}
