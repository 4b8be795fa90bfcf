//! Every run of a comparison, and the medians and ratios of them.

use serde::Serialize;

use super::cases::Entrant;
use crate::programs::Figures;

pub const SERVER: &str = "server_ms";
pub const CLIENT: &str = "client_ms";
pub const BYTES: &str = "bytes_per_observer_tick";
pub const HEAP: &str = "server_heap_mib";

/// The runs of one workload, or of one trace in one delivery.
#[derive(Serialize)]
pub struct Runs {
    pub name: String,
    pub runs: Vec<(Entrant, Figures)>,
}

impl Runs {
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            runs: Vec::new(),
        }
    }

    /// A figure of the entrant's, turn by turn.
    fn values(&self, entrant: Entrant, figure: &str) -> impl Iterator<Item = f64> {
        let own = self.runs.iter().filter(move |(by, _)| *by == entrant);
        own.map(move |(_, run)| run.get(figure))
            .filter(|value| !value.is_nan())
    }

    pub fn median(&self, entrant: Entrant, figure: &str) -> Option<f64> {
        let mut values: Vec<_> = self.values(entrant, figure).collect();
        values.sort_by(f64::total_cmp);
        let upper = values.get(values.len() / 2)?;
        Some(upper.midpoint(values[(values.len() - 1) / 2]))
    }

    pub fn ours(&self, figure: &str) -> Option<f64> {
        self.median(Entrant::Checkout, figure)
    }

    /// The entrant's figure over this checkout's.
    pub fn ratio(&self, entrant: Entrant, figure: &str) -> Option<f64> {
        Some(self.median(entrant, figure)? / self.ours(figure)?)
    }

    /// The least and the greatest that the ratio was within a turn, if there were several.
    pub fn ratio_range(&self, entrant: Entrant, figure: &str) -> Option<(f64, f64)> {
        let pairs = (self.values(entrant, figure)).zip(self.values(Entrant::Checkout, figure));
        let mut ratios: Vec<_> = pairs.map(|(theirs, ours)| theirs / ours).collect();
        ratios.sort_by(f64::total_cmp);
        match ratios[..] {
            [least, .., greatest] => Some((least, greatest)),
            _ => None,
        }
    }
}

#[derive(Default, Serialize)]
pub struct Results {
    pub workloads: Vec<Runs>,
    pub traces: Vec<Runs>,
}

impl Results {
    pub fn workload(&self, name: &str) -> Option<&Runs> {
        self.workloads.iter().find(|runs| runs.name == name)
    }

    /// This checkout's bytes over the release's, on each workload and trace that both ran.
    pub fn byte_ratios(&self) -> Vec<(&str, f64)> {
        let all = self.workloads.iter().chain(&self.traces);
        all.filter_map(|runs| Some((&*runs.name, runs.ratio(Entrant::Release, BYTES)?.recip())))
            .collect()
    }
}
