//! A benchmark workload as a source.

use hecsync::hecs::{Entity, World};
use hecsync_sim::workload::{Motion, Workload};

use super::simulation::Simulation;
use crate::components::{Heading, Health, Kind, Metres, SourceId};

pub struct Synthetic {
    motion: Motion,
    view_metres: Option<f32>,
    /// The entity in each of the motion's slots.
    entities: Vec<Entity>,
    next_id: i64,
    ticks: u64,
}

impl Synthetic {
    pub fn new(workload: &Workload) -> Self {
        Self {
            motion: Motion::new(workload),
            view_metres: workload.view_metres,
            entities: Vec::new(),
            next_id: 0,
            ticks: 0,
        }
    }

    fn spawn(&mut self, world: &mut World, slot: usize) -> Entity {
        let body = self.motion.bodies()[slot];
        let place = Metres(body.position.map(f64::from));
        let entity = world.spawn(place.bundle(SourceId(self.next_id)));
        self.next_id += 1;
        let rest = (
            Heading::new(body.heading.into()),
            Health(body.health),
            Kind(body.kind),
        );
        let _ = world.insert(entity, rest);
        entity
    }

    fn step(&mut self, world: &mut World) {
        self.motion.step();
        for slot in self.motion.replaced().to_vec() {
            let _ = world.despawn(self.entities[slot]);
            self.entities[slot] = self.spawn(world, slot);
        }
        let mut view = world.view_mut::<(&mut Metres, &mut Heading, &mut Health, &mut Kind)>();
        for &slot in self.motion.movers() {
            let body = &self.motion.bodies()[slot];
            if let Some((place, heading, health, kind)) = view.get_mut(self.entities[slot]) {
                place.0 = body.position.map(f64::from);
                *heading = Heading::new(body.heading.into());
                (health.0, kind.0) = (body.health, body.kind);
            }
        }
    }
}

impl Simulation for Synthetic {
    fn advance(&mut self, world: &mut World) -> u64 {
        if self.ticks == 0 {
            let slots = 0..self.motion.bodies().len();
            self.entities = slots.map(|slot| self.spawn(world, slot)).collect();
        } else {
            self.step(world);
        }
        self.ticks += 1;
        self.ticks - 1
    }

    fn viewer(&self, observer: usize) -> Option<(Entity, f64)> {
        let slot = *self.motion.viewers().iter().cycle().nth(observer)?;
        Some((*self.entities.get(slot)?, self.view_metres?.into()))
    }
}
