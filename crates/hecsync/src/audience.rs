//! Who reads an owner-only component besides the owner.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::ids::ConnectionId;

/// The teams and connections to which [`Server::reveal`](crate::Server::reveal) shows a component.
///
/// Entities with equal audiences are stored and sent together, so use few distinct ones.
///
/// ```
/// use hecsync::{Audience, ComponentSettings, Protocol, Replicate, Replicated, Server, hecs::World};
///
/// #[derive(Replicate)]
/// struct Ammo(u8);
///
/// let protocol = Protocol::builder().component_with(ComponentSettings::<Ammo>::new().owner_only());
/// let (mut server, mut world) = (Server::new(protocol.build()?, Default::default()), World::new());
/// let soldier = world.spawn((Replicated::new(), Ammo(30)));
/// server.reveal::<Ammo>(&world, soldier, Audience::new().team(1))?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug, Default, Clone, PartialEq, Eq, Hash)]
#[must_use]
pub struct Audience {
    teams: BTreeSet<u32>,
    connections: BTreeSet<ConnectionId>,
}

impl Audience {
    /// Nobody but the owner.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds the connections of a [team](crate::Server::set_team).
    pub fn team(mut self, team: u32) -> Self {
        self.teams.insert(team);
        self
    }

    /// Adds one connection.
    pub fn connection(mut self, connection: ConnectionId) -> Self {
        self.connections.insert(connection);
        self
    }
}

/// One entity's audiences that are not empty, by component. Most have none.
#[derive(Debug, Default, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Audiences(Option<Arc<[(usize, Audience)]>>);

impl Audiences {
    fn iter(&self) -> impl Iterator<Item = &(usize, Audience)> {
        self.0.iter().flat_map(|list| list.iter())
    }

    fn assign(&mut self, list: Vec<(usize, Audience)>) {
        self.0 = (!list.is_empty()).then(|| list.into());
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub fn set(&mut self, component: usize, audience: Audience) {
        let mut list = Vec::from_iter(self.iter().filter(|known| known.0 != component).cloned());
        list.extend((audience != Audience::new()).then_some((component, audience)));
        list.sort_unstable_by_key(|&(component, _)| component);
        self.assign(list);
    }

    /// Returns whether `old` was in any.
    pub fn replace(&mut self, old: ConnectionId, new: ConnectionId) -> bool {
        if !self
            .iter()
            .any(|(_, audience)| audience.connections.contains(&old))
        {
            return false;
        }
        let mut list = Vec::from_iter(self.iter().cloned());
        for (_, Audience { connections, .. }) in &mut list {
            if connections.remove(&old) {
                connections.insert(new);
            }
        }
        self.assign(list);
        true
    }

    /// The components that are revealed to a connection of this team.
    pub fn revealed_to(
        &self,
        connection: ConnectionId,
        team: Option<u32>,
    ) -> impl Iterator<Item = usize> {
        let includes = move |audience: &Audience| {
            audience.connections.contains(&connection)
                || team.is_some_and(|team| audience.teams.contains(&team))
        };
        self.iter()
            .filter(move |(_, audience)| includes(audience))
            .map(|&(component, _)| component)
    }
}
