//! A benchmark workload as a source.
//!
//! Where it is split, each node makes all the seeded draws, and steers only its own entities. So
//! the world is the same on any number of nodes.

use std::time::{Duration, Instant};

use hecsync::hecs::{Entity, World};
use hecsync_sim::workload::{Motion, Workload};

use super::simulation::{Extent, Part, Simulation};
use crate::components::{Heading, Health, Kind, Metres, Slot, SourceId};

/// How long a node that is behind the others makes their draws before it looks at the network.
const CATCH_UP_SLICE: Duration = Duration::from_millis(20);

pub struct Synthetic {
    motion: Motion,
    side_metres: f32,
    view_metres: Option<f32>,
    /// For each of the motion's slots, its entity's id, and its handle when it was last here.
    entities: Vec<(SourceId, Entity)>,
    next_id: i64,
    ticks: u64,
}

impl Synthetic {
    pub fn new(workload: &Workload) -> Self {
        Self {
            motion: Motion::new(workload),
            side_metres: workload.side_metres,
            view_metres: workload.view_metres,
            entities: Vec::new(),
            next_id: 0,
            ticks: 0,
        }
    }

    /// Gives a slot a new entity, which spawns here if it is this node's.
    fn spawn(
        &mut self,
        world: &mut World,
        slot: usize,
        part: Option<&Part<'_>>,
    ) -> (SourceId, Entity) {
        let (body, id) = (self.motion.bodies()[slot], SourceId(self.next_id));
        let place = Metres(body.position.map(f64::from));
        self.next_id += 1;
        if part
            .is_some_and(|part| !part.has(place) || part.is_replacement && self.ticks < part.tick)
        {
            return (id, Entity::DANGLING);
        }
        let (entity, heading) = (world.spawn(place.bundle(id)), body.heading);
        let rest = (
            Heading::new(heading.into()),
            Health(body.health),
            Kind(body.kind),
        );
        let _ = world.insert(entity, rest);
        if part.is_some() {
            let index = slot as u32;
            let _ = world.insert_one(entity, Slot { index, heading });
        }
        (id, entity)
    }

    fn step(&mut self, world: &mut World, part: Option<&Part<'_>>) {
        if self.ticks == 0 {
            let slots = 0..self.motion.bodies().len();
            self.entities = slots.map(|slot| self.spawn(world, slot, part)).collect();
        } else {
            (self.motion)
                .step_where(|slot| part.is_none() || world.contains(self.entities[slot].1));
            for slot in self.motion.replaced().to_vec() {
                let _ = world.despawn(self.entities[slot].1);
                self.entities[slot] = self.spawn(world, slot, part);
            }
        }
        self.ticks += 1;
    }

    /// Takes over an entity that has come, unless its slot has been given to another meanwhile.
    fn take_over(&mut self, world: &mut World, (entity, missed_ticks): (Entity, u64)) {
        let Ok((&id, &Slot { index, heading }, place)) =
            world.query_one_mut::<(&SourceId, &Slot, &Metres)>(entity)
        else {
            return;
        };
        match self
            .entities
            .get_mut(index as usize)
            .filter(|own| own.0 == id)
        {
            Some(own) => {
                own.1 = entity;
                let position = place.0.map(|axis| axis as f32);
                (self.motion).take_over(index as usize, position, heading, missed_ticks);
            }
            None => _ = world.despawn(entity),
        }
    }

    fn write_movers(&self, world: &mut World) {
        let mut view = world.view_mut::<(
            &mut Metres,
            &mut Heading,
            &mut Health,
            &mut Kind,
            Option<&mut Slot>,
        )>();
        for &slot in self.motion.movers() {
            let body = &self.motion.bodies()[slot];
            if let Some((place, heading, health, kind, exact)) = view.get_mut(self.entities[slot].1)
            {
                place.0 = body.position.map(f64::from);
                *heading = Heading::new(body.heading.into());
                (health.0, kind.0) = (body.health, body.kind);
                exact
                    .into_iter()
                    .for_each(|exact| exact.heading = body.heading);
            }
        }
    }
}

impl Simulation for Synthetic {
    fn advance(&mut self, world: &mut World, part: Option<&Part<'_>>) -> u64 {
        for &arrival in part.iter().flat_map(|part| &part.arrivals) {
            self.take_over(world, arrival);
        }
        self.step(world, part);
        self.write_movers(world);
        self.ticks - 1
    }

    fn catch_up(&mut self, world: &mut World, part: &Part<'_>) -> bool {
        let start = Instant::now();
        while self.ticks < part.tick && start.elapsed() < CATCH_UP_SLICE {
            self.step(world, Some(part));
        }
        self.ticks >= part.tick
    }

    fn extent(&self) -> Option<Extent> {
        Some(Extent {
            side_metres: self.side_metres.into(),
            interaction_metres: None,
        })
    }

    fn viewer(&self, observer: usize) -> Option<(Entity, f64)> {
        let slot = *self.motion.viewers().iter().cycle().nth(observer)?;
        Some((self.entities.get(slot)?.1, self.view_metres?.into()))
    }
}
