//! Which of a node's entities have crossed its border, and which are near it.

use std::collections::{BTreeMap, BTreeSet};

use hecs::World;

use super::settings::HandOverSettings;
use crate::bits::ones;
use crate::cluster::map::{NodeMap, Rectangle};
use crate::schema::NetId;
use crate::server::entities::Entities;

/// What one tick finds.
#[derive(Default)]
pub(super) struct Survey {
    /// The roots that belong to another node now.
    pub crossed: BTreeMap<NetId, u16>,
    /// By neighbour, the entities that it has as ghosts.
    pub near: BTreeMap<u16, Vec<NetId>>,
}

pub(super) struct Border {
    map: NodeMap,
    /// Where its entities may be: its areas and their margin.
    own: Vec<Rectangle>,
    /// Where it has ghosts, and where each neighbour has.
    own_band: Vec<Rectangle>,
    bands: Vec<(u16, Rectangle)>,
    pub neighbours: BTreeSet<u16>,
}

impl Border {
    pub fn new(settings: &HandOverSettings, number: u16) -> Option<Self> {
        let (map, band) = (settings.map.clone()?, settings.band());
        let areas = || {
            map.areas()
                .filter(|area| area.0 == number)
                .map(|area| area.1)
        };
        let own = Vec::from_iter(areas().map(|area| area.grown(settings.margin)));
        let others = (map.areas().filter(|area| area.0 != number))
            .map(|(node, area)| (node, area.grown(band.unwrap_or(0.0))));
        let near = others.filter(|(_, area)| own.iter().any(|own| own.touches(area)));
        Some(Self {
            neighbours: near.clone().map(|(node, _)| node).collect(),
            bands: near.filter(|_| band.is_some()).collect(),
            own_band: areas().filter_map(|area| Some(area.grown(band?))).collect(),
            own,
            map: map.clone(),
        })
    }

    pub fn is_in_band(&self, [x, y, _]: [f64; 3]) -> bool {
        self.own_band.iter().any(|band| band.contains([x, y]))
    }

    /// Goes through the captured blocks. Those well inside the node's areas cost one test each.
    pub fn survey(&self, world: &World, entities: &Entities) -> Survey {
        let (capture, mut survey) = (&entities.capture, Survey::default());
        for block in capture.blocks.iter() {
            if block.occupied == 0 || !capture.zones.key(block.zone).located {
                continue;
            }
            let (bounds, is_bounded) = (block.positions.bounds, block.positions.is_bounded);
            let [low, high] = [bounds.low, bounds.high].map(|[x, y, _]| [x, y]);
            let reaches =
                |band: &&(u16, Rectangle)| !is_bounded || band.1.touches(&Rectangle { low, high });
            let bands = Vec::from_iter(self.bands.iter().filter(reaches));
            let is_inside =
                is_bounded && (self.own.iter()).any(|own| own.contains(low) && own.contains(high));
            if is_inside && bands.is_empty() {
                continue;
            }
            for slot in ones(block.occupied) {
                let [x, y, _] = block.positions.point(slot);
                let near = bands.iter().filter(|band| band.1.contains([x, y]));
                let has_crossed = !is_inside && !self.own.iter().any(|own| own.contains([x, y]));
                // A child's position may be relative, so it goes by its root's.
                let is_child = || {
                    (block.meta(slot).parent)
                        .is_some_and(|parent| capture.entity(world, parent).is_some())
                };
                if !has_crossed && near.clone().next().is_none() || is_child() {
                    continue;
                }
                let id = block.id(slot);
                if has_crossed && let Some(node) = self.map.node_at([x, y]) {
                    survey.crossed.insert(id, node);
                }
                for (node, _) in near {
                    let family = entities.parents.family((world, capture), id);
                    survey.near.entry(*node).or_default().extend(family);
                }
            }
        }
        for ids in survey.near.values_mut() {
            ids.sort_unstable();
            ids.dedup();
        }
        survey
    }
}
