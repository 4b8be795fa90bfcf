//! Measures what a world costs to replicate, and checks every copy while it does.
//!
//! [`Bench`] runs your own protocol and motion, and [`run_workload`] one of the standard
//! [workloads](crate::workload). Both drive the sans-IO server and real clients in memory, so the
//! times leave out the simulation, encryption and sockets.

mod check;
mod deferred;
mod meter;
mod observer;
mod report;
mod rig;
pub mod scene;
mod standard;

use std::alloc::System;

use hecsync::{
    Delivery, Protocol, Replicate,
    hecs::{Entity, World},
};
pub use report::Report;
pub use standard::{Options, run_workload};
pub use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};

pub use crate::workload::Link;
use check::{ComponentCheck, Views};
use rig::Rig;

/// A world's motion. Any `FnMut(&mut World)` is one.
pub trait Scenario {
    /// Fills the world when first called, and from then on advances it by one tick.
    fn step(&mut self, world: &mut World);

    /// The entity that an observer looks from, under [`Bench::views`]. It is asked for once.
    fn viewer(&self, _observer: usize) -> Option<Entity> {
        None
    }
}

impl<F: FnMut(&mut World)> Scenario for F {
    fn step(&mut self, world: &mut World) {
        self(world);
    }
}

/// Why a benchmark gave no figures. Unequal copies are in [`Report::failure`] instead.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting makes no sense.
    #[error("{0}")]
    Settings(String),
    /// The threads could not be started.
    #[error("cannot start the threads: {0}")]
    Threads(#[from] rayon::ThreadPoolBuildError),
    /// An observer never got the world, or was disconnected.
    #[error("observer {observer} {reason}")]
    Observer {
        /// Its number, from 0.
        observer: usize,
        /// What happened to it.
        reason: String,
    },
}

/// A benchmark of one protocol on one link.
///
/// ```
/// use hecsync::{Protocol, Replicate, Replicated, hecs::World};
/// use hecsync_sim::bench::{Bench, Link};
///
/// #[derive(Replicate)]
/// struct Height(#[replicate(step = 0.01)] f32);
///
/// let report = Bench::new(Protocol::builder().component::<Height>().build()?)
///     .check(|original: &Height, copy| (original.0 - copy.0).abs() < 0.0051)
///     .link(Link::default().loss(0.05))
///     .run(|world: &mut World| {
///         if world.is_empty() {
///             world.spawn_batch((0..500).map(|_| (Replicated::new(), Height(0.0))));
///         }
///         world.query_mut::<&mut Height>().into_iter().for_each(|height| height.0 += 0.1);
///     })?;
/// assert!(report.is_verified());
/// assert!(report.bits_per_field < 8.0);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use]
pub struct Bench {
    protocol: Protocol,
    checks: Vec<ComponentCheck>,
    views: Option<Views>,
    link: Link,
    delivery: Delivery,
    observers: usize,
    threads: usize,
    warm_up: u32,
    ticks: u32,
    seed: u64,
    allocator: Option<&'static StatsAlloc<System>>,
}

impl Bench {
    /// Two observers that see everything, one thread, and 100 ticks after 30 of warming up.
    pub fn new(protocol: Protocol) -> Self {
        Self {
            protocol,
            checks: Vec::new(),
            views: None,
            link: Link::default(),
            delivery: Delivery::Latest,
            observers: 2,
            threads: 1,
            warm_up: 30,
            ticks: 100,
            seed: 1,
            allocator: None,
        }
    }

    /// Says when a client's copy of a component is good enough. Every component needs one.
    pub fn check<T: Replicate>(mut self, is_same: impl Fn(&T, &T) -> bool + 'static) -> Self {
        self.checks.push(ComponentCheck::new(is_same));
        self
    }

    /// Lets each observer see only what is strictly nearer than `range` to its
    /// [viewer](Scenario::viewer), in the plane.
    ///
    /// # Panics
    ///
    /// If `range` is not positive.
    pub fn views<P: Replicate>(
        mut self,
        range: f32,
        place: impl Fn(&P) -> [f32; 2] + Copy + Send + Sync + 'static,
    ) -> Self {
        self.views = Some(Views::new(range, place));
        self
    }

    /// Sets the network.
    pub fn link(mut self, link: Link) -> Self {
        self.link = link;
        self
    }

    /// Sets how the observers take snapshots.
    pub fn delivery(mut self, delivery: Delivery) -> Self {
        self.delivery = delivery;
        self
    }

    /// Sets the number of observers.
    pub fn observers(mut self, observers: usize) -> Self {
        self.observers = observers;
        self
    }

    /// Sets the number of threads that the server may use.
    pub fn threads(mut self, threads: usize) -> Self {
        self.threads = threads;
        self
    }

    /// Sets the number of ticks that are run between the join and the first measurement.
    pub fn warm_up(mut self, ticks: u32) -> Self {
        self.warm_up = ticks;
        self
    }

    /// Sets the number of ticks that are measured.
    pub fn ticks(mut self, ticks: u32) -> Self {
        self.ticks = ticks;
        self
    }

    /// Seeds the link's losses.
    pub fn seed(mut self, seed: u64) -> Self {
        self.seed = seed;
        self
    }

    /// Reports heap and allocations, as counted by the program's global allocator. Nothing else
    /// in the process should allocate meanwhile.
    ///
    /// ```
    /// use hecsync_sim::bench::{INSTRUMENTED_SYSTEM, StatsAlloc};
    ///
    /// #[global_allocator]
    /// static ALLOCATOR: &StatsAlloc<std::alloc::System> = &INSTRUMENTED_SYSTEM;
    /// # fn measured(bench: hecsync_sim::bench::Bench) -> hecsync_sim::bench::Bench {
    /// bench.allocator(ALLOCATOR)
    /// # }
    /// ```
    pub fn allocator(mut self, allocator: &'static StatsAlloc<System>) -> Self {
        self.allocator = Some(allocator);
        self
    }

    /// Joins the observers to the world at rest, then measures its ticks.
    pub fn run(&self, mut scenario: impl Scenario) -> Result<Report, Error> {
        let mut rig = Rig::new(self, &mut scenario)?;
        rig.join(&scenario)?;
        rig.set_loss(self.link.loss);
        let mut samples = Vec::new();
        for tick in 0..u64::from(self.warm_up) + u64::from(self.ticks) {
            rig.simulate(&mut scenario);
            let sample = rig.tick()?;
            if tick >= self.warm_up.into() {
                samples.push(sample);
            }
        }
        rig.finish()?;
        Ok(Report::new(self, &samples, rig.outcome()))
    }

    /// Measures the whole of joining a world at rest, as if it were one tick. Each of the
    /// [`ticks`](Self::ticks) is a join of a fresh server.
    pub fn run_join<S: Scenario>(&self, mut scenario: impl FnMut() -> S) -> Result<Report, Error> {
        let mut samples = Vec::new();
        loop {
            let mut scenario = scenario();
            let mut rig = Rig::new(self, &mut scenario)?;
            rig.set_loss(self.link.loss);
            samples.push(rig.join(&scenario)?);
            rig.finish()?;
            let outcome = rig.outcome();
            if outcome.failure.is_some() || samples.len() == self.ticks as usize {
                return Ok(Report::new(self, &samples, outcome));
            }
        }
    }

    fn validate(&self) -> Result<(), Error> {
        let problem = if self.observers == 0 || self.threads == 0 || self.ticks == 0 {
            "observers, threads and ticks must each be at least 1".into()
        } else if !(0.0..1.0).contains(&self.link.loss) {
            "the loss must be at least 0 and less than 1".into()
        } else if let Some(name) = check::unchecked_component(&self.protocol, &self.checks) {
            format!("component `{name}` has no check")
        } else {
            return Ok(());
        };
        Err(Error::Settings(problem))
    }
}
