//! The worlds that the program can serve.

mod flock;
mod replay;
mod simulation;
mod synthetic;

use std::path::{Path, PathBuf};

use anyhow::anyhow;
use hecsync::hecs::{Entity, World};
use hecsync_sim::workload::Workload;

use crate::{
    components::{Metres, Position},
    failure::bad_input,
    trace::{self, ColumnNames, Trace},
    values,
};
use simulation::Simulation;
pub use simulation::{Extent, Part};

#[derive(clap::Args)]
#[command(next_help_heading = "Source (a flock of 10,000 boids by default)")]
pub struct SourceArgs {
    /// A benchmark workload
    #[arg(long, value_name = "NAME", value_parser = values::workload(), conflicts_with = "trace")]
    workload: Option<Workload>,
    /// A recorded trace, with a row for each tick and entity
    #[arg(long, value_name = "FILE")]
    pub trace: Option<PathBuf>,
    /// The trace's names or numbers for tick (or time), id, x, y and z, such as time=t,x=Local_X
    #[arg(long, value_name = "NAMES", requires = "trace")]
    columns: Option<ColumnNames>,
    /// Play the ticks between a trace's samples, as an empty world
    #[arg(long, requires = "trace")]
    keep_gaps: bool,
    /// The position step in metres
    #[arg(long, value_name = "M", default_value_t = 0.01, value_parser = values::step)]
    step: f64,
    /// Stop after N ticks
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    pub ticks: Option<u64>,
}

impl SourceArgs {
    pub fn open(&self) -> anyhow::Result<Source> {
        let simulation: Box<dyn Simulation> = match (&self.workload, &self.trace) {
            (Some(workload), _) => Box::new(synthetic::Synthetic::new(workload)),
            (_, Some(path)) => {
                let trace = read_playable(path, self.columns.as_ref(), self.step)?;
                let stride = stride(path, &trace, self.keep_gaps);
                Box::new(replay::Replay::new(trace, stride))
            }
            _ => Box::new(flock::Flock::default()),
        };
        let mut source = Source::new(simulation, self.step);
        source.end_after(self.ticks.unwrap_or(u64::MAX));
        Ok(source)
    }
}

pub fn read_trace(path: &Path, columns: Option<&ColumnNames>) -> anyhow::Result<Trace> {
    let mut options = trace::Options::default();
    options.columns = columns.cloned().unwrap_or_default();
    let trace = trace::read(path, &options).map_err(bad_input)?;
    if !trace.has_lasting_id() {
        log!(
            "warning: in {} no id lasts more than one tick; is that the right column?",
            path.display()
        );
    }
    Ok(trace)
}

/// The ticks from one that is played to the next. It says so if that is not one.
pub fn stride(path: &Path, trace: &Trace, keeps_gaps: bool) -> u64 {
    let stride = if keeps_gaps { 1 } else { trace.stride() };
    if stride > 1 {
        log!(
            "note: the ticks of {} lie {stride} apart, so they play as samples, with no empty world between",
            path.display()
        );
    }
    stride
}

/// Reads a trace whose coordinates all fit the step.
pub fn read_playable(
    path: &Path,
    columns: Option<&ColumnNames>,
    step: f64,
) -> anyhow::Result<Trace> {
    let trace = read_trace(path, columns)?;
    let is_too_far = |metres: &f64| metres.abs() / step > Position::MAX_STEPS;
    match trace
        .rows()
        .iter()
        .find(|row| row.position.iter().any(is_too_far))
    {
        Some(row) => Err(bad_input(anyhow!(
            "{}: id {} at tick {} is more than 2^53 steps from the origin; use a larger --step",
            path.display(),
            row.id,
            row.tick
        ))),
        None => Ok(trace),
    }
}

/// A simulation, quantised and cut to length.
pub struct Source {
    simulation: Box<dyn Simulation>,
    step: f64,
    ticks_left: u64,
    /// Where it is split, the ticks that the world has had.
    world_ticks: u64,
}

impl Source {
    fn new(simulation: Box<dyn Simulation>, step: f64) -> Self {
        Self {
            ticks_left: simulation.length(),
            world_ticks: 0,
            simulation,
            step,
        }
    }

    pub fn replay(trace: Trace, stride: u64, step: f64) -> Self {
        Self::new(Box::new(replay::Replay::new(trace, stride)), step)
    }

    /// Brings the world to the next tick, and returns the source's own number for it.
    pub fn advance(&mut self, world: &mut World, part: Option<&Part<'_>>) -> u64 {
        let tick = self.simulation.advance(world, part);
        for (metres, position) in world.query_mut::<(&Metres, &mut Position)>() {
            *position = Position::nearest(*metres, self.step);
        }
        // All nodes end with the same tick, whichever of them have left some out.
        let played = part.map_or(1, |_| {
            tick + 1 - std::mem::replace(&mut self.world_ticks, tick + 1)
        });
        self.ticks_left = self.ticks_left.saturating_sub(played);
        tick
    }

    /// Goes some way through the ticks that a node has left out. Returns whether it is through.
    pub fn catch_up(&mut self, world: &mut World, part: &Part<'_>) -> bool {
        self.simulation.catch_up(world, part)
    }

    pub fn extent(&self) -> Option<Extent> {
        self.simulation.extent()
    }

    /// Whether the tick just played was the last.
    pub fn has_ended(&self) -> bool {
        self.ticks_left == 0
    }

    /// Leaves at most this many ticks to play.
    pub fn end_after(&mut self, ticks: u64) {
        self.ticks_left = self.ticks_left.min(ticks);
    }

    pub fn ticks_left(&self) -> u64 {
        self.ticks_left
    }

    /// How far apart its ticks' numbers are.
    pub fn stride(&self) -> u64 {
        self.simulation.stride()
    }

    pub fn step(&self) -> f64 {
        self.step
    }

    /// The entity that an observer looks from and how far it sees, where the source has views.
    /// It is known from the first tick on.
    pub fn viewer(&self, observer: usize) -> Option<(Entity, f64)> {
        self.simulation.viewer(observer)
    }
}
