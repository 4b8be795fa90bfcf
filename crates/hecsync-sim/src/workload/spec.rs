//! What each workload consists of.

use std::ops::RangeInclusive;

/// Ticks per second of simulated time.
pub const TICK_RATE_HZ: u32 = 30;

/// The network between the server and its observers, counted in ticks.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Link {
    /// The share of datagrams lost, each way.
    pub loss: f64,
    /// The ack for tick T arrives just before tick T + delay. Observers take the delays in this
    /// range in turn.
    pub ack_delay_ticks: RangeInclusive<u32>,
}

impl Default for Link {
    /// No loss, and acks three ticks late.
    fn default() -> Self {
        Self {
            loss: 0.0,
            ack_delay_ticks: 3..=3,
        }
    }
}

impl Link {
    /// Sets the share of datagrams lost, each way.
    #[must_use]
    pub fn loss(mut self, loss: f64) -> Self {
        self.loss = loss;
        self
    }

    /// Sets how many ticks late acks arrive.
    #[must_use]
    pub fn ack_delay_ticks(mut self, delays: RangeInclusive<u32>) -> Self {
        self.ack_delay_ticks = delays;
        self
    }

    /// The ack delay of one observer: at least one tick.
    pub fn ack_delay_of(&self, observer: usize) -> u32 {
        let (&first, &last) = (self.ack_delay_ticks.start(), self.ack_delay_ticks.end());
        let choices = last.saturating_sub(first) as usize + 1;
        (first + (observer % choices) as u32).max(1)
    }
}

/// A world, its motion, its observers and their link. Start from [`Workload::named`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Workload {
    /// One of [`Self::STANDARD`], [`Self::GAMES`] or [`Self::WORST_CASES`].
    pub name: &'static str,
    /// How many entities exist at every tick.
    pub entities: usize,
    /// How many observers there are.
    pub observers: usize,
    /// The side of the square world.
    pub side_metres: f32,
    /// The share of entities that move. The same ones move at every tick.
    pub moving: f64,
    /// The share of entities despawned at each tick, and replaced by new ones elsewhere.
    pub replaced: f64,
    /// The share of entities whose health changes at each tick.
    pub health_changes: f64,
    /// Each observer sees what is strictly nearer than this to an entity of its own, in the
    /// plane. Without it, all see everything.
    pub view_metres: Option<f32>,
    /// Movers take random values in every field at each tick, and do not steer.
    pub is_noise: bool,
    /// What counts is the whole cost of joining, and not that of a tick.
    pub is_join: bool,
    /// The entities are spread over this many sets of components, at most 64.
    pub archetypes: usize,
    /// 5% of entities have a name and 1% a list, and each observer owns its viewer, which has an
    /// owner-only component. At each tick 0.2% gain or lose a marker, and 0.2% have a reliable RPC.
    pub has_gameplay: bool,
    /// The game declares every change, so that the server need not look for any.
    pub is_marked: bool,
    /// The bytes a second that each observer may be sent. With a budget, rate control is on too.
    pub budget: Option<u32>,
    /// The network.
    pub link: Link,
    /// Decides the motion and the losses.
    pub seed: u64,
}

impl Workload {
    /// The workloads that the performance figures are given for.
    pub const STANDARD: [&str; 7] = [
        "broadcast",
        "hot",
        "idle",
        "crowd",
        "join",
        "rough",
        "million",
    ];

    /// Workloads that use the library as a game would, and not only its plain replication.
    pub const GAMES: &[&str] = &["mixed", "marked"];

    /// Workloads that each defeat one of the engine's assumptions.
    pub const WORST_CASES: [&str; 4] = ["noise", "clump", "churn", "archetypes"];

    /// Looks up a workload.
    pub fn named(name: &str) -> Option<Self> {
        let mut names = Self::STANDARD
            .into_iter()
            .chain(Self::GAMES.iter().copied())
            .chain(Self::WORST_CASES);
        let hot = Self {
            name: names.find(|&known| known == name)?,
            entities: 10_000,
            observers: 32,
            side_metres: 2_000.0,
            moving: 1.0,
            replaced: 0.0,
            health_changes: 0.0,
            view_metres: None,
            is_noise: false,
            is_join: false,
            archetypes: 1,
            has_gameplay: false,
            is_marked: false,
            budget: None,
            link: Link::default(),
            seed: 1,
        };
        let crowd = Self {
            entities: 100_000,
            observers: 256,
            view_metres: Some(113.0),
            ..hot.clone()
        };
        Some(match name {
            "broadcast" => Self { moving: 0.1, ..hot },
            "idle" | "marked" => Self {
                is_marked: name == "marked",
                entities: 100_000,
                moving: 0.001,
                ..hot
            },
            "crowd" => crowd,
            "join" => Self {
                entities: 100_000,
                observers: 1,
                moving: 0.0,
                is_join: true,
                ..hot
            },
            "rough" => Self {
                replaced: 0.01,
                link: Link::default().loss(0.05).ack_delay_ticks(1..=6),
                ..hot
            },
            "million" => Self {
                entities: 1_000_000,
                observers: 1_024,
                side_metres: 6_325.0,
                ..crowd
            },
            "mixed" => Self {
                replaced: 0.001,
                health_changes: 0.01,
                archetypes: 8,
                has_gameplay: true,
                budget: Some(64_000),
                link: Link::default().loss(0.01).ack_delay_ticks(1..=12),
                ..crowd
            },
            "noise" => Self {
                is_noise: true,
                ..hot
            },
            // 400 times as dense as `crowd`, and everything is within every view.
            "clump" => Self {
                entities: 10_000,
                observers: 32,
                side_metres: 31.6,
                ..crowd
            },
            "churn" => Self {
                replaced: 1.0,
                ..hot
            },
            "archetypes" => Self {
                archetypes: 50,
                ..hot
            },
            _ => hot,
        })
    }

    /// Changes the number of entities. A world seen through views keeps its density.
    #[must_use]
    pub fn with_entities(mut self, entities: usize) -> Self {
        if self.view_metres.is_some() {
            self.side_metres *= (entities as f32 / self.entities as f32).sqrt();
        }
        self.entities = entities;
        self
    }
}
