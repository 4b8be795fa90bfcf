//! A real client, and the record of all that it was shown.

use std::collections::BTreeMap;
use std::time::Duration;

use hecsync::hecs::{Entity, World};
use hecsync::{Client, ClientEvent, ClientSettings, ConnectionId, DisconnectReason, NetId};

use super::game::{Call, Position, Run, Stamp};
use crate::memory::{CLIENT_TIMEOUT, ClientLink};

pub type View = BTreeMap<NetId, (Position, Stamp)>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Sighting {
    Spawned(NetId),
    Despawned(NetId),
    NewOwner(NetId, Option<ConnectionId>),
}

pub struct SimClient {
    pub client: Client,
    pub world: World,
    pub link: ClientLink,
    pub runs: Vec<Run>,
    pub sightings: Vec<Sighting>,
    /// Each whole tick that it has held.
    pub ticks: Vec<(u64, View)>,
    pub ending: Option<DisconnectReason>,
    pub predicts: bool,
    stamps: BTreeMap<NetId, Stamp>,
}

impl SimClient {
    pub fn new(protocol: hecsync::Protocol, settings: ClientSettings, link: ClientLink) -> Self {
        Self {
            client: Client::new(protocol, settings.timeout(CLIENT_TIMEOUT)),
            world: World::new(),
            link,
            runs: Vec::new(),
            sightings: Vec::new(),
            ticks: Vec::new(),
            ending: None,
            predicts: false,
            stamps: BTreeMap::new(),
        }
    }

    pub fn copy(&self, id: NetId) -> Entity {
        self.client.entity(id).expect("the entity is in view")
    }

    pub fn pay(&mut self, id: NetId, call: Call, amount: u64) {
        let copy = self.copy(id);
        Position::pay(&mut self.client, copy, call, amount).unwrap();
    }

    pub fn holds(&self, id: NetId) -> bool {
        self.client.entity(id).is_some()
    }

    pub fn view(&self) -> View {
        let read = |(id, entity)| {
            let mut query = self.world.query_one::<(&Position, &Stamp)>(entity);
            query.get().ok().map(|(&at, &stamp)| (id, (at, stamp)))
        };
        self.client.entities().filter_map(read).collect()
    }

    /// Allows entities to go back in time once, as they do with a restore.
    pub fn forget_stamps(&mut self) {
        self.stamps.clear();
    }

    pub fn step(&mut self, now: Duration) {
        while let Some((arrived, bytes)) = self.link.down.receive(now) {
            self.client.handle_datagram(arrived, &bytes);
        }
        loop {
            let events = (self.client).receive_tick_with(now, &mut self.world, &mut self.runs);
            let Some(last) = events.last() else { break };
            let view = self.view();
            for (&id, &(_, stamp)) in &view {
                let before = self.stamps.insert(id, stamp);
                assert!(
                    before <= Some(stamp),
                    "M7: {id} went back from {before:?} to {stamp:?}"
                );
            }
            events.iter().for_each(|event| self.handle(event));
            match *last {
                ClientEvent::Tick(tick) => self.ticks.push((tick, view)),
                _ => break,
            }
        }
        if self.predicts {
            self.client.predict(now, &mut self.world);
        }
        self.client.flush(now, &self.world);
        (self.client).transmit(now, |datagram| self.link.up.send(now, datagram.bytes));
    }

    fn handle(&mut self, event: &ClientEvent) {
        let sighting = match event {
            ClientEvent::Spawned(entity) => self.client.id(*entity).map(Sighting::Spawned),
            ClientEvent::Despawned(_, remains) => Some(Sighting::Despawned(remains.id())),
            ClientEvent::OwnerChanged(entity, owner) => {
                (self.client.id(*entity)).map(|id| Sighting::NewOwner(id, *owner))
            }
            ClientEvent::Disconnected(reason) => return self.ending = Some(reason.clone()),
            ClientEvent::Report(error) => panic!("client {}: {error}", self.link.connection),
            _ => None,
        };
        self.sightings.extend(sighting);
    }
}
