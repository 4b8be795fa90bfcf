//! The links between entities, and what the settings make of them.

use hecs::World;

use super::settings::ServerSettings;
use crate::capture::Capture;
use crate::error::Error;
use crate::forest::Forest;
use crate::schema::NetId;

/// The parents in the capture's attributes, indexed both ways.
#[derive(Debug)]
pub(crate) struct Parents {
    links: Forest,
    are_seen_with_root: bool,
    despawns_children: bool,
    /// Children whose parent was found gone, and that must follow it.
    orphans: Vec<NetId>,
}

/// Whether it becomes a root when its parent despawns.
fn is_spared(capture: &Capture, id: NetId) -> bool {
    let meta = capture.meta(id);
    meta.player || meta.persistent
}

impl Parents {
    pub fn new(settings: &ServerSettings) -> Self {
        Self {
            links: Forest::default(),
            are_seen_with_root: settings.interest.children_with_root,
            despawns_children: settings.despawn_children,
            orphans: Vec::new(),
        }
    }

    pub fn set(
        &mut self,
        (world, capture): (&World, &mut Capture),
        child: NetId,
        parent: Option<NetId>,
    ) -> Result<(), Error> {
        self.links.prune(|id| capture.handle(id).is_some());
        let exists = |id| capture.entity(world, id).is_some();
        match parent {
            Some(parent) if self.links.link(child, parent, exists) => {}
            Some(_) => return Err(Error::ParentCycle),
            None => _ = self.links.unlink(child),
        }
        self.orphans.retain(|&orphan| orphan != child);
        let attributes = capture.attributes_mut(child);
        (attributes.meta.parent, attributes.follows_root) =
            (parent, parent.is_some() && self.are_seen_with_root);
        Ok(())
    }

    /// Some may be gone.
    pub fn children(&self, parent: NetId) -> impl Iterator<Item = NetId> {
        self.links.children(parent)
    }

    /// An entity and all that exists below it, each after its parent.
    #[cfg(feature = "cluster")]
    pub fn family(&self, (world, capture): (&World, &Capture), root: NetId) -> Vec<NetId> {
        let mut family = (self.links).descendants(root, |id| capture.entity(world, id).is_none());
        family.insert(0, root);
        family
    }

    /// Forgets an entity's link to its parent, as its id may come back without it.
    #[cfg(feature = "cluster")]
    pub fn forget(&mut self, id: NetId) {
        self.links.unlink(id);
    }

    /// What despawns with an entity, each before its parent.
    pub fn dependants(&self, capture: &Capture, id: NetId) -> impl Iterator<Item = NetId> + use<> {
        let found = self
            .despawns_children
            .then(|| self.links.descendants(id, |id| is_spared(capture, id)));
        found.unwrap_or_default().into_iter().rev()
    }

    /// Drops the links of the entities that the game has despawned, where that matters.
    pub fn drop_dead_links(&mut self, world: &World, capture: &mut Capture) {
        if !self.are_seen_with_root && !self.despawns_children {
            return;
        }
        let exists = |capture: &Capture, id| capture.entity(world, id).is_some();
        let is_dead = |&(parent, child): &_| !exists(capture, parent) || !exists(capture, child);
        for (_, child) in Vec::from_iter(self.links.links().filter(is_dead)) {
            self.links.unlink(child);
            if exists(capture, child) {
                capture.attributes_mut(child).follows_root = false;
                self.orphans.extend(
                    (self.despawns_children && !is_spared(capture, child)).then_some(child),
                );
            }
        }
    }

    pub fn take_orphans(&mut self) -> Vec<NetId> {
        std::mem::take(&mut self.orphans)
    }

    /// Tells a capture that has just read the world where each root's descendants are.
    pub fn index_families(&self, capture: &mut Capture) {
        if !self.are_seen_with_root {
            return;
        }
        capture.families.clear();
        let mut last = None;
        for (parent, _) in self.links.links() {
            if last.replace(parent) != Some(parent)
                && self.links.parent(parent).is_none()
                && let Some(root) = capture.place(parent)
            {
                for id in self.links.descendants(parent, |_| false) {
                    capture
                        .place(id)
                        .into_iter()
                        .for_each(|place| capture.families.add(root, place));
                }
            }
        }
    }
}
