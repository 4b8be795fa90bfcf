//! Network ids in a cluster.

use hecs::Entity;

use super::Capture;
use crate::schema::NetId;

impl Capture {
    /// Sets the next id that is given out.
    pub fn number_from(&mut self, id: NetId) {
        self.next_id = id.0;
    }

    /// Gives an entity whose marker holds `id` that very id.
    pub fn register_as(&mut self, entity: Entity, id: NetId) {
        // One that left and came back since the last capture keeps its slot.
        let earlier = self.records.get(&id).copied();
        let next_id = std::mem::replace(&mut self.next_id, id.0);
        self.register(entity);
        self.next_id = next_id;
        if let Some(mut record) = earlier {
            record.entity = entity;
            self.records.insert(id, record);
        }
        self.missing.push(id);
    }
}
