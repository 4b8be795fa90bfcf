//! What interest policies and the scheduler know of an entity.

use std::sync::Arc;

/// An optional component that says who may see an entity and how urgent it is. It stays on the
/// server. On a player or a viewpoint entity it also says what that observer belongs to.
///
/// Entities with equal scopes are stored and judged together, so use few distinct values.
///
/// ```
/// use hecsync::{Replicated, Scope, hecs::World};
///
/// let mut world = World::new();
/// world.spawn((Replicated::new(), Scope::new().team(1).range(500.0).priority(4.0)));
/// ```
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[must_use]
pub struct Scope {
    pub(crate) team: Option<u32>,
    pub(crate) match_id: Option<u64>,
    pub(crate) rooms: Option<Arc<[u32]>>,
    pub(crate) every: u32,
    range_bits: Option<u64>,
    priority_bits: u32,
}

impl Default for Scope {
    fn default() -> Self {
        Self::new()
    }
}

impl Scope {
    /// The scope of an entity that has none.
    pub const fn new() -> Self {
        let priority_bits = 1f32.to_bits();
        Self {
            team: None,
            match_id: None,
            rooms: None,
            every: 1,
            range_bits: None,
            priority_bits,
        }
    }

    /// Its team, for [`Interest::teams`](crate::Interest::teams).
    pub fn team(mut self, team: u32) -> Self {
        self.team = Some(team);
        self
    }

    /// Its match, for [`Interest::matches`](crate::Interest::matches).
    pub fn in_match(mut self, match_id: u64) -> Self {
        self.match_id = Some(match_id);
        self
    }

    /// Its rooms, for [`Interest::rooms`](crate::Interest::rooms).
    pub fn rooms(mut self, rooms: impl IntoIterator<Item = u32>) -> Self {
        let mut rooms: Vec<_> = rooms.into_iter().collect();
        rooms.sort_unstable();
        rooms.dedup();
        self.rooms = Some(rooms.into());
        self
    }

    /// How near an observer must be, in place of the distance policy's range.
    pub fn range(mut self, range: f64) -> Self {
        self.range_bits = Some(range.to_bits());
        self
    }

    /// Its weight when an observer's bytes run short: 1 by default, and from 0.001 to 1,000.
    pub fn priority(mut self, weight: f32) -> Self {
        self.priority_bits = if weight.is_nan() {
            1.0
        } else {
            weight.clamp(1e-3, 1e3)
        }
        .to_bits();
        self
    }

    /// Its changes are sent every `ticks` ticks at most.
    pub fn every(mut self, ticks: u32) -> Self {
        self.every = ticks.max(1);
        self
    }

    pub(crate) fn own_range(&self) -> Option<f64> {
        self.range_bits.map(f64::from_bits)
    }

    /// The same with its range rounded up by a quarter at most, so that similar ones share blocks.
    pub(crate) fn with_range_class(&self) -> Self {
        const FINE_BITS: u64 = (1 << 50) - 1;
        let class = |range: f64| (range.max(0.0).abs().to_bits() + FINE_BITS) & !FINE_BITS;
        Self {
            range_bits: self.own_range().map(class),
            ..self.clone()
        }
    }

    pub(crate) fn weight(&self) -> f32 {
        f32::from_bits(self.priority_bits)
    }
}
