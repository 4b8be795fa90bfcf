//! A real client of the peer, and the check of its world.

use std::time::{Duration, Instant};

use bevy::prelude::*;
use bevy_replicon::{prelude::*, shared::server_entity_map::ServerEntityMap};
use bytes::Bytes;

use crate::{Encoding, link::UNRELIABLE, server::Server, visibility::is_in_view};

/// What a client would answer. The format is private, so every real client's ack is compared with it.
pub fn ack_for(messages: &[(usize, Bytes)]) -> Vec<u8> {
    let mutations = messages
        .iter()
        .filter(|(channel, _)| *channel == UNRELIABLE);
    mutations
        .flat_map(|(_, message)| [message[1], message[2]])
        .collect()
}

pub struct Client {
    app: App,
    encoding: Encoding,
}

impl Client {
    pub fn new(encoding: Encoding) -> Self {
        let mut app = encoding.app();
        app.insert_resource(NextState::Pending(ClientState::Connected));
        app.update();
        Self { app, encoding }
    }

    /// Applies one tick's messages, and returns the ack and the time taken.
    pub fn receive(&mut self, messages: Vec<(usize, Bytes)>) -> (Vec<u8>, Duration) {
        let start = Instant::now();
        let mut inbox = self.app.world_mut().resource_mut::<ClientMessages>();
        for (channel, message) in messages {
            inbox.insert_received(channel, message);
        }
        self.app.update();
        let mut outbox = self.app.world_mut().resource_mut::<ClientMessages>();
        let ack = outbox.drain_sent().flat_map(|(_, ack)| ack).collect();
        (ack, start.elapsed())
    }

    /// Whether this client holds exactly what `observer` may see of the server's world.
    pub fn equals(&mut self, server: &Server, observer: usize, range: Option<f32>) -> bool {
        let world = self.app.world_mut();
        let held = world.query::<&Remote>().iter(world).count();
        let replicas = world.resource::<ServerEntityMap>().to_client();
        let bodies = server.motion.bodies();
        let view = range.map(|range| (&bodies[server.motion.viewers()[observer]], range));
        let mut visible = bodies
            .iter()
            .zip(&server.entities)
            .filter(|(body, _)| view.is_none_or(|(viewer, range)| is_in_view(body, viewer, range)));
        visible.clone().count() == held
            && visible.all(|(body, entity)| {
                let replica = replicas
                    .get(entity)
                    .and_then(|&id| world.get_entity(id).ok());
                replica.is_some_and(|replica| self.encoding.equals(replica, body))
            })
    }
}
