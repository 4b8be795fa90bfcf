//! The peer's server and its world.

use std::time::{Duration, Instant};

use bevy::prelude::*;
use bevy_replicon::prelude::*;
use bytes::Bytes;

use crate::{
    Encoding,
    link::{MAX_DATAGRAM, RELIABLE},
    visibility::Visibility,
    workload::{Motion, Workload},
};

pub struct Server {
    app: App,
    encoding: Encoding,
    visibility: Option<Visibility>,
    pub motion: Motion,
    /// The entity in each of the motion's slots.
    pub entities: Vec<Entity>,
    pub clients: Vec<Entity>,
}

impl Server {
    /// A running server with its world spawned, and nobody connected.
    pub fn new(workload: &Workload, encoding: Encoding) -> Self {
        let mut app = encoding.app();
        let world = app.world_mut();
        world.insert_resource(NextState::Pending(ServerState::Running));
        let visibility = workload
            .view_metres
            .map(|range| Visibility::new(world, range, workload.side_metres));
        let motion = Motion::new(workload);
        let bodies = motion.bodies().iter();
        let entities = bodies.map(|body| encoding.spawn(world, body)).collect();
        app.update();
        app.update();
        Self {
            app,
            encoding,
            visibility,
            motion,
            entities,
            clients: Vec::new(),
        }
    }

    pub fn connect(&mut self) {
        let world = self.app.world_mut();
        let client = ConnectedClient {
            max_size: MAX_DATAGRAM,
        };
        self.clients.push(world.spawn(client).id());
        world.flush();
    }

    /// Advances the world. This is not timed, so the peer gets its quantising for free.
    pub fn simulate(&mut self) {
        let world = self.app.world_mut();
        self.motion.step();
        let bodies = self.motion.bodies();
        for &slot in self.motion.replaced() {
            world.despawn(self.entities[slot]);
            self.entities[slot] = self.encoding.spawn(world, &bodies[slot]);
        }
        for &slot in self.motion.movers() {
            self.encoding
                .write(&mut world.entity_mut(self.entities[slot]), &bodies[slot]);
        }
    }

    /// All the replication work of one tick: acks, interest and packing.
    pub fn tick(
        &mut self,
        acks: Vec<(Entity, Bytes)>,
        sent: &mut Vec<(Entity, usize, Bytes)>,
    ) -> Duration {
        let start = Instant::now();
        let world = self.app.world_mut();
        let mut messages = world.resource_mut::<ServerMessages>();
        for (client, ack) in acks {
            messages.insert_received(client, RELIABLE, ack);
        }
        if let Some(visibility) = &mut self.visibility {
            visibility.update(world, &self.motion, &self.entities, &self.clients);
        }
        self.app.update();
        sent.extend(
            self.app
                .world_mut()
                .resource_mut::<ServerMessages>()
                .drain_sent(),
        );
        start.elapsed()
    }
}
