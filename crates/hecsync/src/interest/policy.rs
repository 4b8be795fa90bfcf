//! The policies that a game sets, and where its observers look from.

use std::fmt;
use std::sync::Arc;

use hecs::{Component, Entity, World};

use crate::capture::PositionReader;
use crate::ids::ConnectionId;

/// The policies that limit what observers see. An entity must pass all that are set.
///
/// Observers are evaluated from their player, or from the [`Viewpoint`]s that the server gives them.
/// With neither, they see only what no policy limits. An owner always sees what it owns.
///
/// ```
/// use hecsync::{Interest, ServerSettings};
///
/// struct Position(f32, f32);
///
/// let interest = Interest::new().distance_2d(100.0, |p: &Position| [p.0, p.1]).margin(5.0).teams();
/// let settings = ServerSettings::default().interest(interest);
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct Interest {
    pub(crate) positions: Option<PositionReader>,
    pub(crate) range: Option<f64>,
    pub(crate) cell: Option<f64>,
    pub(crate) margin: f64,
    pub(crate) scenes: bool,
    pub(crate) matches: bool,
    pub(crate) teams: bool,
    pub(crate) rooms: bool,
    pub(crate) children_with_root: bool,
    pub(crate) policies: Vec<Arc<dyn Policy>>,
}

impl Interest {
    /// No policy: everyone sees everything.
    pub fn new() -> Self {
        Self::default()
    }

    /// An entity with a `T` is seen from strictly nearer than `range`, in the plane.
    ///
    /// # Panics
    ///
    /// If `range` is not positive.
    pub fn distance_2d<T: Component, N: Into<f64>>(
        self,
        range: f64,
        position: impl Fn(&T) -> [N; 2] + Send + Sync + 'static,
    ) -> Self {
        Self {
            range: Some(range),
            ..self.located(range, position)
        }
    }

    /// An entity with a `T` is seen from strictly nearer than `range`, in space.
    ///
    /// # Panics
    ///
    /// If `range` is not positive.
    pub fn distance_3d<T: Component, N: Into<f64>>(
        self,
        range: f64,
        position: impl Fn(&T) -> [N; 3] + Send + Sync + 'static,
    ) -> Self {
        Self {
            range: Some(range),
            ..self.located(range, position)
        }
    }

    /// An entity with a `T` is seen from its own square of side `cell` and the eight around it.
    /// Combined with a distance, both use the position that was given last.
    ///
    /// # Panics
    ///
    /// If `cell` is not positive.
    pub fn grid<T: Component, N: Into<f64>>(
        self,
        cell: f64,
        position: impl Fn(&T) -> [N; 2] + Send + Sync + 'static,
    ) -> Self {
        Self {
            cell: Some(cell),
            ..self.located(cell, position)
        }
    }

    fn located<T: Component, N: Into<f64>, const AXES: usize>(
        mut self,
        reach: f64,
        position: impl Fn(&T) -> [N; AXES] + Send + Sync + 'static,
    ) -> Self {
        assert!(
            reach > 0.0,
            "a range or cell size must be positive, not {reach}"
        );
        self.positions = Some(PositionReader::new(reach, move |value| {
            position(value).map(Into::into)
        }));
        self
    }

    /// An entity in view stays so until it is this much beyond the range or grid, so that one on
    /// the border does not flicker.
    pub fn margin(mut self, margin: f64) -> Self {
        self.margin = margin.max(0.0);
        self
    }

    /// An entity is seen from its own scene alone. See [`Server::set_scene`](crate::Server::set_scene).
    pub fn scenes(mut self) -> Self {
        self.scenes = true;
        self
    }

    /// An entity is seen from its own [match](crate::Scope::in_match), and without one by nobody.
    pub fn matches(mut self) -> Self {
        self.matches = true;
        self
    }

    /// An entity is seen by its own [team](crate::Scope::team), and without one by all.
    pub fn teams(mut self) -> Self {
        self.teams = true;
        self
    }

    /// An entity is seen from any of its [rooms](crate::Scope::rooms). One whose rooms were never
    /// set is seen by all.
    pub fn rooms(mut self) -> Self {
        self.rooms = true;
        self
    }

    /// An entity with a [parent](crate::Server::set_parent) is seen when its root is, and looks
    /// from where that is. Its own position, which may be local, and its scene then count for
    /// nothing. A team, a match or rooms of its own, and your own policies, can still hide it.
    pub fn children_with_root(mut self) -> Self {
        self.children_with_root = true;
        self
    }

    /// Adds a policy of your own.
    pub fn policy(mut self, policy: impl Policy) -> Self {
        self.policies.push(Arc::new(policy));
        self
    }
}

impl fmt::Debug for Interest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Interest")
            .field("range", &self.range)
            .field("cell", &self.cell)
            .finish_non_exhaustive()
    }
}

/// A game's own rule of visibility, such as line of sight.
///
/// It is asked at each tick, in parallel, about each pair that the built-in policies let through,
/// so put one of those in front of it in a large world.
///
/// ```
/// use hecsync::hecs::{Entity, World};
/// use hecsync::{Interest, Policy, Viewer};
///
/// struct Cloaked;
/// struct HideCloaked;
///
/// impl Policy for HideCloaked {
///     fn sees(&self, world: &World, _: &Viewer, entity: Entity) -> bool {
///         !world.satisfies::<&Cloaked>(entity)
///     }
/// }
///
/// let interest = Interest::new().policy(HideCloaked);
/// ```
pub trait Policy: Send + Sync + 'static {
    /// Whether `viewer` may see `entity`.
    fn sees(&self, world: &World, viewer: &Viewer, entity: Entity) -> bool;
}

/// The observer that a [`Policy`] is asked about.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Viewer {
    /// Its connection.
    pub connection: ConnectionId,
    /// Its first viewpoint entity, or else its player.
    pub entity: Option<Entity>,
}

/// An exception to the policies, for [`Server::set_visibility`](crate::Server::set_visibility).
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Visibility {
    /// No exception.
    #[default]
    ByPolicy,
    /// Seen, wherever it is.
    Shown,
    /// Seen by its owner alone.
    Hidden,
}

impl Visibility {
    pub(crate) fn forced(self) -> Option<bool> {
        match self {
            Self::ByPolicy => None,
            Self::Shown => Some(true),
            Self::Hidden => Some(false),
        }
    }
}

/// Where an observer looks from, for [`Server::set_viewpoints`](crate::Server::set_viewpoints).
#[derive(Debug, Clone, Copy, PartialEq)]
#[must_use]
pub struct Viewpoint {
    pub(crate) origin: Origin,
    pub(crate) range: Option<f64>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Origin {
    Entity(Entity),
    Point([f64; 3]),
    Everywhere,
}

impl Viewpoint {
    /// Follows an entity, which need not be replicated. Its [`Scope`](crate::Scope) and scene
    /// become the observer's.
    pub fn entity(entity: Entity) -> Self {
        Self {
            origin: Origin::Entity(entity),
            range: None,
        }
    }

    /// A fixed point. Policies in the plane ignore the third coordinate.
    pub fn at(point: [f64; 3]) -> Self {
        Self {
            origin: Origin::Point(point),
            range: None,
        }
    }

    /// Lifts the limits of distance and grid. The other policies still hold.
    pub fn everywhere() -> Self {
        Self {
            origin: Origin::Everywhere,
            range: None,
        }
    }

    /// Sets how far it sees, in place of the distance policy's range.
    pub fn range(mut self, range: f64) -> Self {
        self.range = Some(range);
        self
    }
}
