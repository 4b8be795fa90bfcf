//! The standard workloads on the harness.

use std::alloc::System;

use stats_alloc::StatsAlloc;

use super::{
    Bench, Error, Report,
    gameplay::Gameplay,
    markers::markers,
    scene::{self, Health, Kind, Lossless, Precision, Quantised, Scene},
};
use crate::workload::Workload;

/// How to measure a workload.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Options {
    /// The threads that the server may use; 1 by default.
    pub threads: usize,
    /// The ticks to measure, or the joins. By default a few seconds' worth of work.
    pub ticks: Option<u32>,
    /// Sends floats bit for bit, and not quantised.
    pub is_lossless: bool,
    /// See [`Bench::portable`].
    pub is_portable: bool,
    /// See [`Bench::allocator`].
    pub allocator: Option<&'static StatsAlloc<System>>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            threads: 1,
            ticks: None,
            is_lossless: false,
            is_portable: false,
            allocator: None,
        }
    }
}

/// Measures a workload.
///
/// ```
/// use hecsync_sim::{bench, workload::Workload};
///
/// let workload = Workload::named("broadcast").unwrap().with_entities(200);
/// assert!(bench::run_workload(&workload, bench::Options::default())?.is_verified());
/// # Ok::<(), bench::Error>(())
/// ```
pub fn run_workload(workload: &Workload, options: Options) -> Result<Report, Error> {
    if options.is_lossless {
        run::<Lossless>(workload, options)
    } else {
        run::<Quantised>(workload, options)
    }
}

fn run<P: Precision>(workload: &Workload, options: Options) -> Result<Report, Error> {
    let is_heavy = workload.entities > 200_000 || workload.replaced > 0.5;
    let usual_ticks = match (workload.is_join, is_heavy) {
        (true, _) => 7,
        (false, true) => 30,
        (false, false) => 100,
    };
    // Prediction needs two acknowledged baselines, so the steady state takes a few round trips.
    // Rate control takes as many again to find the rate.
    let round_trips = if workload.budget.is_some() { 8 } else { 4 };
    let settling_ticks = (workload.link.ack_delay_ticks.end()).saturating_mul(round_trips);
    let mut bench = Bench::new(scene::protocol::<P>(workload))
        .check(P::is_same_position)
        .check(P::is_same_heading)
        .check(Health::eq)
        .check(Kind::eq)
        .observers(workload.observers)
        .link(workload.link.clone())
        .seed(workload.seed)
        .threads(options.threads)
        .warm_up(settling_ticks.max(if is_heavy { 12 } else { 30 }))
        .ticks(options.ticks.unwrap_or(usual_ticks));
    for marker in markers(workload.archetypes) {
        bench = (marker.check)(bench);
    }
    if workload.has_gameplay {
        bench = Gameplay::check(bench);
    }
    if workload.is_marked {
        bench = bench.marked();
    }
    if let Some(budget) = workload.budget {
        bench = bench.budget(budget);
    }
    if let Some(range) = workload.view_metres {
        bench = bench.views(range, scene::ground::<P>);
    }
    if options.is_portable {
        bench = bench.portable();
    }
    if let Some(allocator) = options.allocator {
        bench = bench.allocator(allocator);
    }
    if workload.is_join {
        bench.run_join(|| Scene::<P>::new(workload))
    } else {
        bench.run(Scene::<P>::new(workload))
    }
}
