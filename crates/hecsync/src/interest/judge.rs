//! The policies applied for one observer: to a zone, to a block, or to one entity.

use std::sync::Arc;

use hecs::{Entity, World};
use multiversion::multiversion;

use super::{Interest, Origin, Viewer, Viewpoint};
use crate::bits::ones;
use crate::capture::{Block, Bounds, Capture, Point, ZoneKey, curve};
use crate::ids::ConnectionId;
use crate::replicated::Replicated;
use crate::scope::Scope;
use crate::snapshot::SLOTS;

/// What the policies that need no position say of a zone.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Verdict {
    Hidden,
    Visible,
    WhereNear,
}

/// What an observer belongs to.
#[derive(Debug, Default, Clone, PartialEq)]
struct Standing {
    scope: Scope,
    scene: Option<Arc<str>>,
    /// Whether it has a player or a viewpoint at all.
    present: bool,
    everywhere: bool,
}

/// The region that one viewpoint sees: a ball, cut by a half-open box.
#[derive(Debug, Clone, Copy)]
struct Region {
    centre: Point,
    radius: f64,
    square: Option<[[f64; 2]; 2]>,
}

/// Where one observer stands in this frame.
#[derive(Debug)]
pub(crate) struct Outlook {
    viewer: Viewer,
    standing: Standing,
    eyes: Vec<(Point, Option<f64>)>,
    /// The first eye's place on the curve; zero without one.
    pub place: u64,
}

impl Outlook {
    pub fn new(connection: ConnectionId) -> Self {
        Self {
            viewer: Viewer {
                connection,
                entity: None,
            },
            standing: Standing::default(),
            eyes: Vec::new(),
            place: 0,
        }
    }

    /// Returns whether any zone's verdict may have changed.
    pub fn update(
        &mut self,
        interest: &Interest,
        capture: &Capture,
        world: &World,
        from: &[Viewpoint],
    ) -> bool {
        let mut standing = Standing::default();
        self.eyes.clear();
        self.viewer.entity = None;
        for viewpoint in from {
            let point = match viewpoint.origin {
                Origin::Entity(entity) if !world.contains(entity) => continue,
                Origin::Entity(entity) => {
                    self.viewer.entity.get_or_insert(entity);
                    interest
                        .locator
                        .as_ref()
                        .and_then(|locator| locator.locate(world, entity))
                }
                Origin::Point([x, y, z]) => interest
                    .locator
                    .as_ref()
                    .map(|locator| [x, y, if locator.axes == 3 { z } else { 0.0 }]),
                Origin::Everywhere => {
                    standing.everywhere = true;
                    None
                }
            };
            standing.present = true;
            self.eyes
                .extend(point.map(|point| (point, viewpoint.range)));
        }
        let first_eye = interest.locator.as_ref().zip(self.eyes.first());
        self.place = first_eye.map_or(0, |(locator, eye)| curve::index(locator, eye.0));
        let by_scope = interest.scenes || interest.matches || interest.teams || interest.rooms;
        if let Some(entity) = self.viewer.entity.filter(|_| by_scope) {
            let key = zone_of(capture, world, entity, false);
            (standing.scope, standing.scene) = (key.scope, key.scene);
        }
        std::mem::replace(&mut self.standing, standing) != self.standing
    }

    pub fn verdict(&self, interest: &Interest, zone: &ZoneKey) -> Verdict {
        let (theirs, ours) = (&zone.scope, &self.standing.scope);
        let shares_room = |rooms: &[u32]| {
            ours.rooms
                .iter()
                .flat_map(|r| r.iter())
                .any(|r| rooms.contains(r))
        };
        let passes = (!interest.scenes
            || self.standing.present && zone.scene == self.standing.scene)
            && (!interest.matches || theirs.match_id.is_some() && theirs.match_id == ours.match_id)
            && (!interest.teams || theirs.team.is_none() || theirs.team == ours.team)
            && (!interest.rooms || theirs.rooms.as_deref().is_none_or(shares_room));
        match zone.shown {
            Some(true) => Verdict::Visible,
            Some(false) => Verdict::Hidden,
            None if !passes => Verdict::Hidden,
            None if zone.located && !self.standing.everywhere => Verdict::WhereNear,
            None => Verdict::Visible,
        }
    }

    fn regions(
        &self,
        interest: &Interest,
        zone: &ZoneKey,
        margin: f64,
    ) -> impl Iterator<Item = Region> {
        self.eyes.iter().map(move |&(centre, range)| {
            let range = zone
                .scope
                .own_range()
                .filter(|_| interest.range.is_some())
                .or(range)
                .or(interest.range);
            let side = |cell: f64, axis: usize| {
                let own = (centre[axis] / cell).floor();
                [(own - 1.0) * cell - margin, (own + 2.0) * cell + margin]
            };
            let square = interest.cell.map(|cell| [side(cell, 0), side(cell, 1)]);
            Region {
                centre,
                radius: range.map_or(f64::INFINITY, |range| range.max(0.0) + margin),
                square,
            }
        })
    }

    /// Boxes that together hold all that the observer can see of a zone.
    pub fn areas(&self, interest: &Interest, zone: &ZoneKey) -> impl Iterator<Item = Bounds> {
        self.regions(interest, zone, interest.margin).map(
            |Region {
                 centre,
                 radius,
                 square,
             }| {
                let mut area = Bounds {
                    low: centre.map(|c| c - radius),
                    high: centre.map(|c| c + radius),
                };
                for (axis, [low, high]) in square.into_iter().flatten().enumerate() {
                    (area.low[axis], area.high[axis]) =
                        (area.low[axis].max(low), area.high[axis].min(high));
                }
                area
            },
        )
    }

    /// The slots that are near enough. Those `in_view` already are given the margin.
    pub fn near(&self, interest: &Interest, zone: &ZoneKey, block: &Block, in_view: u64) -> u64 {
        let within = |margin| {
            let regions = self.regions(interest, zone, margin);
            regions.fold(0, |mask, region| {
                mask | slots_within(&block.positions, &region)
            })
        };
        let near = within(0.0);
        let lingering = in_view & !near != 0 && interest.margin > 0.0;
        (if lingering {
            near | within(interest.margin) & in_view
        } else {
            near
        }) & block.occupied
    }

    /// From 1 at a viewpoint down to a tenth at the end of the range.
    pub fn nearness(&self, interest: &Interest, block: &Block, slot: usize) -> f32 {
        let Some(locator) = interest
            .locator
            .as_ref()
            .filter(|_| !block.positions.is_empty())
        else {
            return 1.0;
        };
        let share = |&(centre, range): &(Point, Option<f64>)| {
            let squares = block
                .positions
                .iter()
                .zip(centre)
                .map(|(axis, c)| (axis[slot] - c).powi(2));
            squares.sum::<f64>().sqrt() / range.unwrap_or(locator.reach)
        };
        let share = self.eyes.iter().map(share).fold(1.0, f64::min).max(0.0);
        1.0 / (1.0 + 9.0 * share as f32)
    }

    /// Whether answers can change without any change that capture sees.
    pub fn has_own_policies(interest: &Interest) -> bool {
        !interest.policies.is_empty()
    }

    /// The slots of `mask` that the game's own policies let through.
    pub fn filter(
        &self,
        interest: &Interest,
        capture: &Capture,
        world: &World,
        block: &Block,
        mask: u64,
    ) -> u64 {
        let allowed = |&slot: &usize| {
            capture
                .handle(block.current.id(slot))
                .is_some_and(|entity| self.allows(interest, world, entity))
        };
        ones(mask)
            .filter(allowed)
            .fold(0, |mask, slot| mask | 1 << slot)
    }

    fn allows(&self, interest: &Interest, world: &World, entity: Entity) -> bool {
        interest
            .policies
            .iter()
            .all(|policy| policy.sees(world, &self.viewer, entity))
    }

    /// Judges an entity that is in no block.
    pub fn sees(
        &self,
        interest: &Interest,
        capture: &Capture,
        world: &World,
        entity: Entity,
    ) -> bool {
        let point = interest
            .locator
            .as_ref()
            .and_then(|locator| locator.locate(world, entity));
        let zone = zone_of(capture, world, entity, point.is_some());
        let near = |point: Point| {
            let positions = point.map(|coordinate| [coordinate; SLOTS]);
            self.regions(interest, &zone, 0.0)
                .any(|region| slots_within(&positions, &region) != 0)
        };
        let passes = match self.verdict(interest, &zone) {
            Verdict::Hidden => false,
            Verdict::Visible => true,
            Verdict::WhereNear => point.is_some_and(near),
        };
        passes && (zone.shown.is_some() || self.allows(interest, world, entity))
    }
}

fn zone_of(capture: &Capture, world: &World, entity: Entity, located: bool) -> ZoneKey {
    let traits = Replicated::id_of(world, entity).and_then(|id| capture.traits(id));
    ZoneKey {
        scope: world
            .get::<&Scope>(entity)
            .map(|scope| Scope::clone(&scope))
            .unwrap_or_default(),
        scene: traits.and_then(|traits| traits.scene.clone()),
        shown: traits.and_then(|traits| traits.shown),
        located,
    }
}

#[inline(always)]
fn mask_where(test: impl Fn(usize) -> bool) -> u64 {
    (0..SLOTS).fold(0, |mask, slot| {
        mask | if test(slot) { 1 << slot } else { 0 }
    })
}

#[multiversion(targets("x86_64+avx2+bmi1+bmi2+lzcnt+popcnt"))]
fn slots_within(positions: &[[f64; SLOTS]], region: &Region) -> u64 {
    let mut squares = [0.0; SLOTS];
    for (axis, centre) in positions.iter().zip(region.centre) {
        for (square, coordinate) in squares.iter_mut().zip(axis) {
            *square += (coordinate - centre) * (coordinate - centre);
        }
    }
    let limit = region.radius * region.radius;
    let mut mask = mask_where(|slot| squares[slot] < limit);
    for (axis, [low, high]) in positions.iter().zip(region.square.into_iter().flatten()) {
        mask &= mask_where(|slot| (low <= axis[slot]) & (axis[slot] < high));
    }
    mask
}
