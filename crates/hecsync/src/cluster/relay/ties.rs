//! The viewpoints and the visibility by hand that the nodes have set for one client.
//!
//! What belongs to an entity moves with it. The node that it leaves drops that before the next has
//! set it, so the relay carries it over the time between (M7).

use std::collections::BTreeMap;

use hecs::{Entity, EntityBuilder};
use rustc_hash::FxHashSet;

use super::mirror::Mirror;
use crate::cluster::location::{Directory, Epoch};
use crate::cluster::messages::{Override, RemoteViewpoint, SentViewpoint};
use crate::cluster::rules::Located;
use crate::interest::{Origin, Viewpoint};
use crate::schema::NetId;
use crate::server::session::Session;

#[derive(Default)]
pub(super) struct Settings {
    pub viewpoints: Vec<SentViewpoint>,
    pub overrides: Vec<Override>,
}

#[derive(Default)]
pub(super) struct Ties {
    by_node: BTreeMap<u16, Settings>,
    carried: Settings,
    /// Stand-ins for the entities that it looks from.
    proxies: Vec<Entity>,
    has_new_viewpoints: bool,
}

fn has_left(directory: &Directory, (id, epoch): (NetId, Epoch)) -> bool {
    directory.get(id).is_some_and(|now| now.is_past(epoch))
}

impl Ties {
    pub fn update(&mut self, node: u16, new: Settings, directory: &Directory) {
        let old = self.by_node.insert(node, new).unwrap_or_default();
        self.has_new_viewpoints |= old.viewpoints != self.by_node[&node].viewpoints;
        self.carry_viewpoints(old.viewpoints, directory);
        let overrides = old.overrides.into_iter();
        (self.carried.overrides)
            .extend(overrides.filter(|set| has_left(directory, (set.id, set.epoch))));
    }

    fn carry_viewpoints(&mut self, mut viewpoints: Vec<SentViewpoint>, directory: &Directory) {
        viewpoints.retain(|viewpoint| {
            viewpoint
                .entity
                .is_some_and(|entity| has_left(directory, entity))
        });
        self.carried.viewpoints.extend(viewpoints);
    }

    /// The last node's viewpoints stay, for its last tick.
    pub fn remove_node(&mut self, node: u16, is_last: bool, directory: &Directory) {
        let old = self.by_node.remove(&node).unwrap_or_default();
        self.has_new_viewpoints |= !old.viewpoints.is_empty() && !is_last;
        self.carry_viewpoints(old.viewpoints, directory);
        // Its entities may stay a moment longer.
        self.carried.overrides.extend(old.overrides);
    }

    pub fn close(self, mirror: &mut Mirror) {
        for proxy in self.proxies {
            let _ = mirror.world.despawn(proxy);
        }
    }

    /// Gives them to the observer, for the entities as the mirror has them now.
    pub fn apply(&mut self, session: &mut Session, mirror: &mut Mirror, directory: &Directory) {
        let is_leaving = |(id, epoch)| match mirror.location(id) {
            Some(shown) if shown.epoch > epoch => false,
            shown => {
                shown.is_some_and(|shown| shown.is_past(epoch)) && mirror.entity(id).is_some()
                    || has_left(directory, (id, epoch))
            }
        };
        let carried = &mut self.carried;
        let before = carried.viewpoints.len();
        carried
            .viewpoints
            .retain(|viewpoint| viewpoint.entity.is_some_and(is_leaving));
        self.has_new_viewpoints |= carried.viewpoints.len() != before;
        let is_over = |set: &mut Override| {
            mirror.epoch(set.id) != Some(set.epoch) && !is_leaving((set.id, set.epoch))
        };
        let mut lapsed =
            FxHashSet::from_iter(carried.overrides.extract_if(.., is_over).map(|set| set.id));
        let all = self
            .by_node
            .values()
            .chain([&self.carried])
            .flat_map(|set| &set.overrides);
        let applies = |set: &&Override| mirror.epoch(set.id).is_none_or(|epoch| epoch == set.epoch);
        lapsed.extend(all.clone().filter(|set| !applies(set)).map(|set| set.id));
        for set in all.filter(applies) {
            lapsed.remove(&set.id);
            session.observer.exceptions.set(set.id, Some(set.is_shown));
        }
        (lapsed.into_iter()).for_each(|id| session.observer.exceptions.set(id, None));
        self.apply_viewpoints(session, mirror);
    }

    fn apply_viewpoints(&mut self, session: &mut Session, mirror: &mut Mirror) {
        let sent = self
            .by_node
            .values()
            .chain([&self.carried])
            .flat_map(|set| &set.viewpoints);
        let follows = sent.clone().any(|sent| sent.from == RemoteViewpoint::Owned);
        if !std::mem::take(&mut self.has_new_viewpoints) && !follows {
            return;
        }
        for proxy in self.proxies.drain(..) {
            let _ = mirror.world.despawn(proxy);
        }
        session.has_game_viewpoints = sent.clone().next().is_some();
        let viewpoints = sent.filter_map(
            |&SentViewpoint {
                 ref from,
                 range,
                 entity,
             }| {
                let origin = match from {
                    RemoteViewpoint::Everywhere => Origin::Everywhere,
                    RemoteViewpoint::At(point) => Origin::Point(*point),
                    RemoteViewpoint::Owned => Origin::Entity(mirror.entity(entity?.0)?),
                    RemoteViewpoint::Proxy(point, scope) => {
                        let mut builder = EntityBuilder::new();
                        point.map(|point| builder.add(Located(point)));
                        let proxy = mirror.world.spawn(builder.add(scope.clone()).build());
                        self.proxies.push(proxy);
                        Origin::Entity(proxy)
                    }
                };
                Some(Viewpoint { origin, range })
            },
        );
        let viewpoints: Vec<_> = viewpoints.collect();
        if session.observer.viewpoints != viewpoints {
            session.observer.set_viewpoints(viewpoints);
        }
    }
}
