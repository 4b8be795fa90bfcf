//! Who is measured on which workload, and for how long.

use serde::Serialize;

use crate::colyseus::Length;

/// An engine with its settings.
#[derive(Clone, Copy, PartialEq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Entrant {
    /// This checkout, which is always measured
    Checkout,
    /// The first release
    Release,
    /// This checkout on two threads
    TwoThreads,
    /// This checkout without vector or BMI2 instructions in its codec
    Portable,
    /// Colyseus at its best
    Colyseus,
    /// bevy_replicon at its best
    Replicon,
    /// This checkout with unquantised floats, once
    Lossless,
    /// bevy_replicon at its defaults, once
    RepliconDefault,
}

impl Entrant {
    pub fn title(self) -> &'static str {
        match self {
            Self::Checkout => "hecsync",
            Self::Release => "Release 0.1.0",
            Self::TwoThreads => "Two threads",
            Self::Portable => "Portable",
            Self::Colyseus => "Colyseus",
            Self::Replicon => "bevy_replicon",
            Self::Lossless => "hecsync, lossless",
            Self::RepliconDefault => "bevy_replicon, defaults",
        }
    }
}

#[derive(Clone, Copy)]
pub struct Case {
    pub name: &'static str,
    /// The workload that a peer runs in its place.
    pub peers_workload: &'static str,
    pub is_in_release: bool,
    /// It is large enough for the server to use a second thread.
    pub is_parallel: bool,
    /// It is run once, and against the release alone.
    pub is_worst_case: bool,
    /// A peer's ticks are all alike once its first acks are in, and some take seconds.
    pub replicon: Option<Length>,
    pub colyseus: Option<Length>,
}

const fn length(warm_up: u32, ticks: u32) -> Option<Length> {
    Some(Length { warm_up, ticks })
}

const fn case(name: &'static str, replicon: Option<Length>, colyseus: Option<Length>) -> Case {
    Case {
        name,
        peers_workload: name,
        is_in_release: true,
        is_parallel: false,
        is_worst_case: false,
        replicon,
        colyseus,
    }
}

const fn worst_case(name: &'static str) -> Case {
    Case {
        is_worst_case: true,
        ..case(name, None, None)
    }
}

/// Workloads that are compared with each other are neighbours, and so run one after the other.
pub const CASES: [Case; 13] = [
    Case {
        is_in_release: false,
        is_parallel: true,
        ..case("mixed", None, None)
    },
    Case {
        is_parallel: true,
        ..case("crowd", length(4, 5), length(2, 3))
    },
    case("broadcast", length(8, 21), length(100, 100)),
    case("hot", length(8, 15), length(50, 100)),
    case("idle", length(4, 9), length(100, 100)),
    Case {
        peers_workload: "idle",
        is_in_release: false,
        ..case("marked", None, length(100, 100))
    },
    // Colyseus needs a reliable transport.
    case("rough", length(8, 15), None),
    case("join", length(0, 7), length(1, 3)),
    Case {
        is_parallel: true,
        ..case("million", None, None)
    },
    worst_case("noise"),
    worst_case("clump"),
    worst_case("churn"),
    worst_case("archetypes"),
];

impl Case {
    /// Whether the entrant runs this workload in a turn, counted from 0.
    pub fn has(&self, entrant: Entrant, turn: u32) -> bool {
        let is_due = turn == 0 || !self.is_worst_case;
        is_due
            && match entrant {
                Entrant::Checkout => true,
                Entrant::Release => self.is_in_release,
                Entrant::TwoThreads => self.is_parallel,
                Entrant::Portable => !self.is_worst_case,
                Entrant::Colyseus => self.colyseus.is_some(),
                Entrant::Replicon => self.replicon.is_some(),
                Entrant::Lossless | Entrant::RepliconDefault => {
                    turn == 0 && self.replicon.is_some()
                }
            }
    }
}
