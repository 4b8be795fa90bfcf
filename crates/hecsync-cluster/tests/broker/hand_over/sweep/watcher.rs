//! The checks of what one client is shown.

use std::collections::{BTreeMap, BTreeSet};

use hecsync::NetId;

use super::play::{Play, Role};
use crate::hand_over::client::{Sighting, SimClient};
use crate::hand_over::game::{Notices, Run};

#[derive(Default)]
pub struct Watcher {
    /// Whether it is shown the whole world. If not, it has a player.
    pub sees_all: bool,
    /// Whether its relay has lost or gained a node while it was connected, which entities show.
    pub has_lost_node: bool,
    /// The secrets that it has been seen to lose.
    lost_secrets: BTreeSet<NetId>,
    last_notices: BTreeMap<NetId, u32>,
}

impl Watcher {
    pub fn new(sees_all: bool, has_lost_node: bool) -> Self {
        Self {
            sees_all,
            has_lost_node,
            ..Self::default()
        }
    }

    /// Checks what the client has had since the last call. If nodes tick in `lockstep`, each whole
    /// tick must be of that very tick on every node.
    pub fn check(&mut self, peer: &mut SimClient, play: &Play, lockstep: bool) {
        let connection = peer.link.connection;
        let is_whole = !self.has_lost_node && peer.ending.is_none();
        for sighting in peer.sightings.drain(..).filter(|_| is_whole) {
            match sighting {
                Sighting::Spawned(id) => assert!(
                    !self.lost_secrets.contains(&id),
                    "M4: {id} is shown to {connection} again"
                ),
                Sighting::Despawned(id) => match play.roles.get(&id) {
                    _ if !self.sees_all => {}
                    Some(Role::Secret) if play.hidden.contains(&(connection, id)) => {
                        _ = self.lost_secrets.insert(id)
                    }
                    None | Some(Role::Mayfly) => {}
                    Some(_) => panic!("M7: {connection} has lost {id}"),
                },
                // A player loses its owner as it despawns.
                Sighting::NewOwner(id, owner) => {
                    assert!(owner.is_none(), "M7: {connection} sees {id} change hands")
                }
            }
        }
        for run in peer.runs.drain(..) {
            let Run::Notice { id, number, held } = run else {
                continue;
            };
            let before = self.last_notices.insert(id, number);
            assert!(
                before < Some(number),
                "M6: notice {number} of {id} came after {before:?}"
            );
            if is_whole && self.sees_all {
                assert!(
                    before.is_none_or(|before| before + 1 == number),
                    "M6: {connection} misses a notice of {id} before {number}"
                );
                assert!(
                    held >= Some(Notices(number)),
                    "G6: notice {number} ran on {id} when it held {held:?}"
                );
            }
        }
        for (tick, view) in peer.ticks.drain(..).filter(|_| lockstep && is_whole) {
            let other = view.iter().find(|(id, (_, stamp))| {
                stamp.0 != tick && matches!(play.roles.get(id), Some(Role::Trader | Role::Child(_)))
            });
            assert!(
                other.is_none(),
                "M8: tick {tick} on {connection} has {other:?}"
            );
        }
    }

    /// The first notice that it is still owed.
    pub fn missing(&self, play: &Play) -> Option<String> {
        let mut last = self
            .last_notices
            .iter()
            .filter(|_| self.sees_all && !self.has_lost_node);
        let (id, number) = last.find(|(id, number)| play.notices[id] != **number)?;
        Some(format!(
            "M6: it has had notice {number} of {id}, and not {}",
            play.notices[id]
        ))
    }
}
