//! The policies applied for one observer: to a zone, to a block, or to one entity.

use std::hash::BuildHasher;
use std::ops::BitOrAssign;
use std::sync::Arc;

use hecs::{Entity, World};

use super::policy::{Interest, Origin, Viewer, Viewpoint};
use super::region::Region;
use crate::bits::{ones, ones_where};
use crate::capture::{Block, Bounds, Capture, Point, ZoneKey, curve};
use crate::detail::Bands;
use crate::ids::ConnectionId;
use crate::replicated::Replicated;
use crate::scope::Scope;
use crate::simd::Simd;

/// Keeps the farthest from starving.
const MIN_NEARNESS: f32 = 0.002;

/// What interest reads: the world, its capture, and the policies.
#[derive(Clone, Copy)]
pub(crate) struct WorldView<'a> {
    pub world: &'a World,
    pub capture: &'a Capture,
    pub interest: &'a Interest,
    /// Whether the capture is of the world as it is now, so that its handles need no check.
    pub is_captured: bool,
}

impl<'a> WorldView<'a> {
    pub fn new(world: &'a World, capture: &'a Capture, interest: &'a Interest) -> Self {
        Self {
            world,
            capture,
            interest,
            is_captured: false,
        }
    }

    fn position(self, entity: Entity) -> Option<Point> {
        self.interest
            .positions
            .as_ref()?
            .locate(self.world, self.root(entity))
    }

    /// The entity whose position and visibility stand for this one's.
    fn root(self, entity: Entity) -> Entity {
        let id = (self.interest.children_with_root).then(|| Replicated::id_of(self.world, entity));
        let root = id.flatten().and_then(|id| {
            self.capture
                .entity(self.world, self.capture.root(self.world, id))
        });
        root.unwrap_or(entity)
    }

    /// The position and the zone of an entity that may be in no block.
    pub fn locate(self, entity: Entity) -> (Option<Point>, ZoneKey) {
        let (point, id) = (self.position(entity), Replicated::id_of(self.world, entity));
        let attributes = id.and_then(|id| self.capture.attributes(id));
        let scope = self.world.get::<&Scope>(entity).map(|s| Scope::clone(&s));
        let zone = ZoneKey {
            scope: scope.unwrap_or_default(),
            scene: attributes.and_then(|attributes| attributes.scene.clone()),
            shown: attributes.and_then(|attributes| attributes.shown),
            located: point.is_some(),
            follows_root: self.root(entity) != entity,
        };
        (point, zone)
    }
}

/// What the policies that need no position say of a zone.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ZoneVisibility {
    Hidden,
    Visible,
    WhereNear,
    WithRoot,
}

/// What an observer belongs to.
#[derive(Debug, Default, Clone, PartialEq, Hash)]
struct Membership {
    scope: Scope,
    scene: Option<Arc<str>>,
    /// Whether it has a player or a viewpoint at all.
    present: bool,
    everywhere: bool,
}

/// What changed of an observer since its last frame.
#[derive(Debug, Default, Clone, Copy)]
pub(crate) struct ViewerChanges {
    /// Any zone's visibility may have changed.
    pub membership: bool,
    pub position: bool,
}

impl BitOrAssign for ViewerChanges {
    fn bitor_assign(&mut self, other: Self) {
        self.membership |= other.membership;
        self.position |= other.position;
    }
}

/// Where one observer stands in this frame.
#[derive(Debug)]
pub(crate) struct ViewerState {
    viewer: Viewer,
    membership: Membership,
    points: Vec<(Point, Option<f64>)>,
    changes: ViewerChanges,
    /// The first viewpoint's place on the curve; zero without one.
    pub place: u64,
}

impl ViewerState {
    pub fn new(connection: ConnectionId) -> Self {
        Self {
            viewer: Viewer {
                connection,
                entity: None,
            },
            membership: Membership::default(),
            points: Vec::new(),
            changes: ViewerChanges::default(),
            place: 0,
        }
    }

    /// `team` stands in for that of its entity's scope.
    pub fn update(&mut self, view: WorldView<'_>, from: &[Viewpoint], team: Option<u32>) {
        let (interest, mut membership) = (view.interest, Membership::default());
        let known = self.points.len();
        self.viewer.entity = None;
        for viewpoint in from {
            let point = match viewpoint.origin {
                Origin::Entity(entity) if !view.world.contains(entity) => continue,
                Origin::Entity(entity) => {
                    self.viewer.entity.get_or_insert(entity);
                    view.position(entity)
                }
                Origin::Point([x, y, z]) => interest
                    .positions
                    .as_ref()
                    .map(|positions| [x, y, if positions.axes == 3 { z } else { 0.0 }]),
                Origin::Everywhere => {
                    membership.everywhere = true;
                    None
                }
            };
            membership.present = true;
            self.points
                .extend(point.map(|point| (point, viewpoint.range)));
        }
        self.changes.position |= self.points[..known] != self.points[known..];
        self.points.drain(..known);
        let first = interest.positions.as_ref().zip(self.points.first());
        self.place = first.map_or(0, |(positions, point)| curve::index(positions, point.0));
        let by_scope = interest.scenes || interest.matches || interest.teams || interest.rooms;
        if let Some(entity) = self
            .viewer
            .entity
            .filter(|_| by_scope || view.capture.has_audiences())
        {
            let (_, key) = view.locate(entity);
            (membership.scope, membership.scene) = (key.scope, key.scene);
        }
        membership.scope.team = team.or(membership.scope.team);
        self.changes.membership |=
            std::mem::replace(&mut self.membership, membership) != self.membership;
    }

    pub fn team(&self) -> Option<u32> {
        self.membership.scope.team
    }

    pub fn take_changes(&mut self) -> ViewerChanges {
        std::mem::take(&mut self.changes)
    }

    /// Whether its position decides nothing.
    pub fn sees_whole_zones(&self, interest: &Interest) -> bool {
        interest.positions.is_none() || self.membership.everywhere
    }

    pub fn has_membership_of(&self, other: &Self) -> bool {
        self.membership == other.membership
    }

    pub fn membership_hash(&self) -> u64 {
        rustc_hash::FxBuildHasher.hash_one(&self.membership)
    }

    pub fn zone_visibility(&self, interest: &Interest, zone: &ZoneKey) -> ZoneVisibility {
        let (theirs, ours) = (&zone.scope, &self.membership.scope);
        let shares_room = |rooms: &[u32]| {
            ours.rooms
                .iter()
                .flat_map(|r| r.iter())
                .any(|r| rooms.contains(r))
        };
        let in_match = theirs
            .match_id
            .map_or(zone.follows_root, |id| Some(id) == ours.match_id);
        let passes = (!interest.scenes
            || zone.follows_root
            || self.membership.present && zone.scene == self.membership.scene)
            && (!interest.matches || in_match)
            && (!interest.teams || theirs.team.is_none() || theirs.team == ours.team)
            && (!interest.rooms || theirs.rooms.as_deref().is_none_or(shares_room));
        match zone.shown {
            Some(true) => ZoneVisibility::Visible,
            Some(false) => ZoneVisibility::Hidden,
            None if !passes => ZoneVisibility::Hidden,
            None if zone.follows_root => ZoneVisibility::WithRoot,
            None if zone.located && !self.membership.everywhere => ZoneVisibility::WhereNear,
            None => ZoneVisibility::Visible,
        }
    }

    /// Boxes that together hold all that the observer can see of a zone.
    pub fn areas(&self, interest: &Interest, zone: &ZoneKey) -> impl Iterator<Item = Bounds> {
        let own_range = zone.scope.own_range();
        (self.points.iter())
            .map(move |&from| region(interest, from, own_range, interest.margin).bounds())
    }

    /// The slots that are near enough. Those `in_view` already are given the margin.
    #[inline(always)]
    pub fn near(&self, simd: impl Simd, interest: &Interest, block: &Block, in_view: u64) -> u64 {
        let (mut near, own_ranges) = (0, interest.range.is_some());
        for (margin, slots) in [
            (0.0, block.occupied),
            (interest.margin, in_view & block.occupied),
        ] {
            for &from in &self.points {
                if slots & !near != 0 {
                    let region = region(interest, from, None, margin);
                    near |= region.slots_within(simd, &block.positions, own_ranges) & slots;
                }
            }
            if interest.margin == 0.0 {
                break;
            }
        }
        near
    }

    /// The ticks between sends that the bands ask for: the fewest for any of `slots`.
    #[inline(always)]
    pub fn band(&self, simd: impl Simd, bands: &Bands, block: &Block, slots: u64) -> u32 {
        if block.positions.axes() == 0 || self.points.is_empty() {
            return 1;
        }
        let (mut rest, mut ticks, mut fewest) = (slots, 1, u32::MAX);
        for &(distance, beyond) in &bands.0 {
            let mut nearer = 0;
            for &(centre, _) in &self.points {
                nearer |= block.positions.nearer(simd, centre, distance * distance);
            }
            if nearer & rest != 0 {
                fewest = fewest.min(ticks);
            }
            (rest, ticks) = (rest & !nearer, beyond);
            if rest == 0 || fewest == 1 {
                return fewest;
            }
        }
        fewest.min(ticks)
    }

    /// From 0 to 3: where a slot is from the first viewpoint, on the first two axes.
    pub fn quadrant(&self, block: &Block, slot: usize) -> u64 {
        let Some(&(centre, _)) = self.points.first().filter(|_| block.positions.axes() > 0) else {
            return 0;
        };
        let point = block.positions.point(slot);
        u64::from(point[0] < centre[0]) * 2 + u64::from(point[1] < centre[1])
    }

    /// For the nearest of `slots`: from 1 at a viewpoint down to a tenth at the policy's range.
    ///
    /// Beyond that it falls with the square of the distance, as the area grows with it. A wider
    /// view then takes little from what is near.
    pub fn nearness(&self, interest: &Interest, block: &Block, slots: u64) -> f32 {
        let Some(positions) = interest
            .positions
            .as_ref()
            .filter(|_| block.positions.axes() > 0)
        else {
            return 1.0;
        };
        let share = |&(centre, range): &(Point, Option<f64>)| {
            let squared = |slot| {
                let pairs = block.positions.point(slot).into_iter().zip(centre);
                pairs.map(|(a, b)| (a - b) * (a - b)).sum()
            };
            let reach = range.map_or(positions.reach, |range| range.min(positions.reach));
            ones(slots)
                .map(squared)
                .fold(f64::INFINITY, f64::min)
                .sqrt()
                / reach
        };
        let share = self
            .points
            .iter()
            .map(share)
            .reduce(f64::min)
            .unwrap_or(1.0)
            .max(0.0) as f32;
        match share {
            ..1.0 => 1.0 / (1.0 + 9.0 * share),
            _ => (0.1 / (share * share)).max(MIN_NEARNESS),
        }
    }

    /// Whether answers can change without any change that capture sees.
    pub fn has_own_policies(interest: &Interest) -> bool {
        !interest.policies.is_empty()
    }

    /// The slots of `mask` that the game's own policies let through. They let `before` through
    /// in the last frame.
    pub fn filter(&self, view: WorldView<'_>, block: &Block, mask: u64, before: u64) -> u64 {
        ones_where(mask, |slot| {
            let id = block.id(slot);
            match view.capture.handle(id) {
                // No policy is asked about an entity that has gone since the capture.
                Some(entity) if !view.is_captured && !Replicated::holds(view.world, entity, id) => {
                    before >> slot & 1 != 0
                }
                entity => entity.is_some_and(|entity| self.allows(view, entity)),
            }
        })
    }

    fn allows(&self, view: WorldView<'_>, entity: Entity) -> bool {
        view.interest
            .policies
            .iter()
            .all(|policy| policy.sees(view.world, &self.viewer, entity))
    }

    /// Evaluates an entity that is in no block.
    pub fn sees(&self, view: WorldView<'_>, entity: Entity) -> bool {
        let (interest, (point, zone)) = (view.interest, view.locate(entity));
        let near = |point: Point| {
            let own_range = zone.scope.own_range();
            (self.points.iter()).any(|&from| region(interest, from, own_range, 0.0).contains(point))
        };
        let passes = match self.zone_visibility(interest, &zone) {
            ZoneVisibility::Hidden => false,
            ZoneVisibility::Visible => true,
            ZoneVisibility::WhereNear => point.is_some_and(near),
            ZoneVisibility::WithRoot => self.sees(view, view.root(entity)),
        };
        passes && (zone.shown.is_some() || self.allows(view, entity))
    }
}

/// What a viewpoint sees of entities that have this range of their own, or none.
#[inline(always)]
fn region(
    interest: &Interest,
    (centre, range): (Point, Option<f64>),
    own_range: Option<f64>,
    margin: f64,
) -> Region {
    let range = own_range
        .filter(|_| interest.range.is_some())
        .or(range)
        .or(interest.range);
    let side = |cell: f64, axis: usize| {
        let own = (centre[axis] / cell).floor();
        [(own - 1.0) * cell - margin, (own + 2.0) * cell + margin]
    };
    Region {
        centre,
        range: range.unwrap_or(f64::INFINITY),
        margin,
        square: interest.cell.map(|cell| [side(cell, 0), side(cell, 1)]),
    }
}
