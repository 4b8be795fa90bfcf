//! The programs of a comparison, built only if they are asked for.

use std::path::{Path, PathBuf};

use anyhow::Context;

use super::cases::{Case, Entrant};
use crate::{
    colyseus::{Colyseus, Length},
    programs::{Figures, Program},
};

/// Programs that are built already.
#[derive(clap::Args)]
pub struct Built {
    /// This checkout's `hecsync` executable, if it is built already
    #[arg(long, value_name = "FILE")]
    hecsync: Option<PathBuf>,
    /// The release's `hecsync` executable, if it is built already
    #[arg(long, value_name = "FILE")]
    release: Option<PathBuf>,
    /// The executable of `benches/peer`, if it is built already
    #[arg(long, value_name = "FILE")]
    replicon: Option<PathBuf>,
}

pub struct Engines {
    checkout: Program,
    release: Option<Program>,
    replicon: Option<Program>,
    colyseus: Option<Colyseus>,
    /// The ticks that hecsync's programs measure, in place of each workload's own.
    ticks: Option<u32>,
}

impl Engines {
    pub fn build(built: &Built, entrants: &[Entrant], ticks: Option<u32>) -> anyhow::Result<Self> {
        let has = |entrant| entrants.contains(&entrant);
        let has_replicon = has(Entrant::Replicon) || has(Entrant::RepliconDefault);
        Ok(Self {
            checkout: Program::hecsync(built.hecsync.as_deref())?,
            release: has(Entrant::Release)
                .then(|| Program::release(built.release.as_deref()))
                .transpose()?,
            replicon: has_replicon
                .then(|| Program::replicon(built.replicon.as_deref()))
                .transpose()?,
            colyseus: has(Entrant::Colyseus).then(Colyseus::install).transpose()?,
            ticks,
        })
    }

    pub fn measure(&self, entrant: Entrant, case: &Case) -> anyhow::Result<Figures> {
        let hecsync = |flags: &str| {
            // A join's "ticks" are whole joins, and few.
            let ticks = self.ticks.filter(|_| case.name != "join");
            let ticks = ticks.map_or(String::new(), |ticks| format!("--ticks {ticks}"));
            format!("{} {flags} {ticks}", case.name)
        };
        let replicon = |encoding: &str| {
            let Length { warm_up, ticks } = case.replicon?;
            let name = case.peers_workload;
            Some(format!(
                "{name} --encoding {encoding} --warm-up {warm_up} --ticks {ticks}"
            ))
        };
        let arguments = match entrant {
            Entrant::Checkout | Entrant::Release => Some(hecsync("")),
            Entrant::TwoThreads => Some(hecsync("--threads 2")),
            Entrant::Portable => Some(hecsync("--portable")),
            Entrant::Lossless => Some(hecsync("--lossless")),
            Entrant::Replicon => replicon("best"),
            Entrant::RepliconDefault => replicon("default"),
            Entrant::Colyseus => {
                let (colyseus, length) = (self.colyseus.as_ref())
                    .zip(case.colyseus)
                    .context(ABSENT)?;
                return colyseus.measure(case.peers_workload, length);
            }
        };
        self.program(entrant)?.measure(&arguments.context(ABSENT)?)
    }

    /// A trace's figures, one for each delivery.
    pub fn measure_trace(&self, entrant: Entrant, path: &Path) -> anyhow::Result<Vec<Figures>> {
        self.program(entrant)?.measure_trace(path)
    }

    fn program(&self, entrant: Entrant) -> anyhow::Result<&Program> {
        match entrant {
            Entrant::Release => self.release.as_ref().context(ABSENT),
            Entrant::Replicon | Entrant::RepliconDefault => self.replicon.as_ref().context(ABSENT),
            _ => Ok(&self.checkout),
        }
    }
}

const ABSENT: &str = "the engine does not run this";
