//! What a client knows of its replicas and its link.

use std::time::Duration;

use hecs::{Component, Entity, World};

use super::Client;
use super::replicas::Source;
use crate::ids::{ComponentId, ConnectionId};
use crate::schema::{DecodeError, NetId, Value};
use crate::snapshot::PartKind;
use crate::stats::LinkStats;

/// The snapshot bits that one field has cost since the connection began.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct FieldBits {
    /// The field's component.
    pub component: ComponentId,
    /// Its path within the component, such as `position.x`.
    pub field: String,
    /// The bits.
    pub bits: u64,
}

impl Client {
    /// The replica with this network id, if the entity is in view. This is how a reference in a
    /// component or an RPC argument is resolved.
    pub fn entity(&self, id: NetId) -> Option<Entity> {
        self.replicas.by_id.get(&id).map(|replica| replica.entity)
    }

    /// A replica's network id.
    pub fn id(&self, entity: Entity) -> Option<NetId> {
        self.replicas.by_entity.get(&entity).copied()
    }

    /// Every replica, in no particular order. The entities of world-level values are left out.
    pub fn entities(&self) -> impl Iterator<Item = (NetId, Entity)> {
        let replicas = self
            .replicas
            .by_id
            .iter()
            .filter(|(id, _)| !self.globals.contains(id));
        replicas.map(|(&id, replica)| (id, replica.entity))
    }

    fn source(&self, entity: Entity) -> Option<Source> {
        self.replicas.source(self.id(entity)?)
    }

    /// The server's tick that a replica is known to equal, in all its components.
    pub fn entity_tick(&self, entity: Entity) -> Option<u64> {
        self.source(entity).map(|source| source.moment.tick)
    }

    /// The server's tick that the whole world equals, if it equals one now.
    pub fn whole_tick(&self) -> Option<u64> {
        self.replicas
            .whole
            .filter(|whole| *whole == self.replicas.newest)
            .map(|whole| whole.tick)
    }

    /// The newest tick of which any snapshot has come, and when the first did.
    pub fn newest_tick(&self) -> Option<(u64, Duration)> {
        self.snapshots
            .newest
            .map(|(moment, arrived)| (moment.tick, arrived))
    }

    /// Whether silence from the server means that nothing in view changes.
    pub(crate) fn is_resting(&self) -> bool {
        self.snapshots.resting
    }

    /// The ticks a second that the server has announced.
    pub fn tick_rate(&self) -> f64 {
        self.pace.tick_rate
    }

    /// Whether the server has announced a pause.
    pub fn is_paused(&self) -> bool {
        self.pace.paused
    }

    /// The connection that owns a replica's entity; `None` if the server does.
    pub fn owner(&self, entity: Entity) -> Option<ConnectionId> {
        self.source(entity)?.meta().owner
    }

    /// Whether this connection owns a replica's entity.
    pub fn owns(&self, entity: Entity) -> bool {
        self.connection.is_some() && self.owner(entity) == self.connection
    }

    /// Whether this client is the one that writes a replica's component.
    pub(crate) fn writes(&self, entity: Entity, component: ComponentId) -> bool {
        !self.owned.is_empty()
            && self
                .id(entity)
                .is_some_and(|id| self.owned.contains_key(&(id, component.index())))
    }

    /// Reads numeric fields of one component from every replica that has them, without its Rust
    /// type and far faster than [`values`](Self::values). Paths are those of [`Value::field`],
    /// through structs and arrays. Nothing is visited if one of them does not name a number.
    pub fn for_each_numbers(
        &self,
        component: ComponentId,
        paths: &[&str],
        mut visit: impl FnMut(NetId, &[f64]),
    ) {
        let Some(info) = self.protocol.components().get(component.index()) else {
            return;
        };
        let fields = paths.iter().map(|path| info.schema().number_at(path));
        let Some(fields) = fields.collect::<Option<Vec<_>>>() else {
            return;
        };
        let mut numbers = Vec::new();
        for (chunk, slots) in self.seated_chunks() {
            let mut parts = chunk.storage.parts.iter();
            let Some(part) = parts.find(|part| part.kind.component() == Some(component.index()))
            else {
                continue;
            };
            let columns = &chunk.version.lanes[part.lanes.clone()];
            for slot in crate::bits::ones(slots) {
                numbers.clear();
                numbers.extend(fields.iter().filter_map(|&(scalar, lane)| {
                    scalar.number(|index| columns[lane + index][slot])
                }));
                if numbers.len() == fields.len() {
                    visit(chunk.version.id(slot), &numbers);
                }
            }
        }
    }

    /// A replica's parent, if it has one that is in view.
    pub fn parent(&self, entity: Entity) -> Option<Entity> {
        self.entity(self.source(entity)?.meta().parent?)
    }

    /// The name of the prefab that a replica's entity was spawned from.
    pub fn prefab(&self, entity: Entity) -> Option<&str> {
        let index = self.source(entity)?.meta().prefab?;
        self.protocol
            .0
            .description
            .prefabs
            .get(usize::from(index))
            .map(String::as_str)
    }

    /// This connection's player.
    pub fn player(&self) -> Option<Entity> {
        self.entity(self.player?)
    }

    /// A value that the server set with [`Server::set_global`](crate::Server::set_global).
    pub fn global<'w, T: Component>(&self, world: &'w World) -> Option<hecs::Ref<'w, T>> {
        self.globals()
            .find_map(|entity| world.get::<&T>(entity).ok())
    }

    /// The entities that hold world-level values.
    pub fn globals(&self) -> impl Iterator<Item = Entity> {
        self.globals.iter().filter_map(|&id| self.entity(id))
    }

    /// A replica's components as the server sent them, for tools that lack their Rust types.
    pub fn values(&self, entity: Entity) -> Result<Vec<(ComponentId, Value)>, DecodeError> {
        let Some(Source { chunk, slot, .. }) = self.source(entity) else {
            return Ok(Vec::new());
        };
        let parts = chunk
            .storage
            .parts
            .iter()
            .filter_map(|part| Some((part, part.kind.component()?)));
        parts
            .map(|(part, index)| {
                let state = part.state(&chunk.version, slot);
                let lanes = &state.lanes
                    [..state.lanes.len() - usize::from(part.kind == PartKind::Assigned(index))];
                Ok((
                    ComponentId(index as u16),
                    self.protocol.components()[index]
                        .schema()
                        .value(lanes, &state.blobs)?,
                ))
            })
            .collect()
    }

    /// The link's round trip, loss and bytes.
    pub fn stats(&self) -> LinkStats {
        LinkStats {
            loss: self.link.received.loss(),
            ..LinkStats::of(&self.link)
        }
    }

    /// What each field of each component has cost.
    pub fn field_bits(&self) -> Vec<FieldBits> {
        let mut fields: Vec<FieldBits> = Vec::new();
        for (index, (info, costs)) in self
            .protocol
            .components()
            .iter()
            .zip(&self.store.costs.fields)
            .enumerate()
        {
            let component = ComponentId(index as u16);
            let names = info
                .schema()
                .lanes()
                .into_iter()
                .map(|lane| lane.field)
                .chain(info.schema().blob_fields());
            for (field, &bits) in names.zip(costs) {
                match fields
                    .last_mut()
                    .filter(|last| last.component == component && last.field == field)
                {
                    Some(last) => last.bits += bits,
                    None => fields.push(FieldBits {
                        component,
                        field,
                        bits,
                    }),
                }
            }
        }
        fields
    }
}
