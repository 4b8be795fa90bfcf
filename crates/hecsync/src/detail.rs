//! How much of a world one observer gets: distance bands, and what a server has granted.

use crate::ids::ComponentId;

/// The most bands of one observer.
pub(crate) const MAX_BANDS: usize = 16;

/// Lower update rates for what is far from an observer's viewpoints. They need a distance or grid
/// [policy](crate::Interest) on the server, and [`Delivery::Latest`](crate::Delivery::Latest).
///
/// Neighbours are sent together, at the rate of the nearest, so an entity may come more often
/// than its band says but never less often.
///
/// ```
/// use hecsync::{Bands, ClientSettings};
///
/// // Each tick up to 200 m, each fifth up to 800 m, and each twentieth beyond.
/// let bands = Bands::new().beyond(200.0, 5).beyond(800.0, 20);
/// let settings = ClientSettings::default().view([0.0; 3], 5000.0).bands(bands);
/// ```
#[derive(Debug, Default, Clone, PartialEq)]
#[must_use]
pub struct Bands(pub(crate) Vec<(f64, u32)>);

impl Bands {
    /// None: everything comes at each tick.
    pub fn new() -> Self {
        Self::default()
    }

    /// Changes from `distance` on are sent once in `ticks` ticks.
    ///
    /// # Panics
    ///
    /// If `distance` is not positive, or this is the 17th band.
    pub fn beyond(mut self, distance: f64, ticks: u32) -> Self {
        assert!(
            distance > 0.0,
            "a band's distance must be positive, not {distance}"
        );
        assert!(
            self.0.len() < MAX_BANDS,
            "there can be {MAX_BANDS} bands at most"
        );
        let place = self.0.partition_point(|&(nearer, _)| nearer <= distance);
        self.0.insert(place, (distance, ticks.max(1)));
        self
    }

    /// Each band's distance and ticks, nearest first.
    pub fn iter(&self) -> impl Iterator<Item = (f64, u32)> {
        self.0.iter().copied()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// What a server lets a client see, which may be less than it asked for.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Grant {
    /// How far it sees. This is infinite where distance limits nothing, and zero without a
    /// viewpoint, when it sees only the entities that have no position.
    pub range: f64,
    /// The bands that are in force.
    pub bands: Bands,
    /// If it [chose components](crate::ClientSettings::components): those that the server has.
    pub components: Option<Vec<ComponentId>>,
}
