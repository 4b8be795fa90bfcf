//! A real client, and its lossy link to a relay.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use hecsync::hecs::World;
use hecsync::{
    Client, ClientEvent, ClientSettings, ConnectionId, Delivery, DisconnectReason, NetId,
};
use hecsync_sim::Conditions;

use super::calls::Calls;
use super::game::{self, Call, Position, RANGE, Run, Version};
use crate::memory::{CLIENT_TIMEOUT, ClientLink};

pub struct SimClient {
    pub client: Client,
    pub world: World,
    pub link: ClientLink,
    /// Where it looks from, if it is a spectator.
    pub view: Option<Position>,
    pub calls: Calls,
    /// The newest version that it has held of each entity.
    pub versions: BTreeMap<NetId, Version>,
    pub ending: Option<DisconnectReason>,
}

impl SimClient {
    pub fn new(relay: u64, connection: ConnectionId, random: &mut Rng) -> Self {
        let delivery = [Delivery::Latest, Delivery::Latest, Delivery::EveryTick][random.usize(..3)];
        let mut settings = ClientSettings::default()
            .delivery(delivery)
            .timeout(CLIENT_TIMEOUT);
        let view =
            (random.u8(..3) == 0).then(|| Position(random.i32(-60..60), random.i32(-60..60)));
        if let Some(Position(x, y)) = view {
            settings = settings.view([x.into(), y.into(), 0.0], RANGE);
        }
        let conditions = [Conditions::default(), Conditions::rough()][random.usize(..2)];
        let mut link = ClientLink::new(relay, connection, conditions, random.u64(..));
        link.down.start_log();
        Self {
            client: Client::new(game::protocol(), settings),
            world: World::new(),
            link,
            view,
            calls: Calls::default(),
            versions: BTreeMap::new(),
            ending: None,
        }
    }

    /// Receives and sends. If anything came, it calls `check` with the RPCs that ran, after each
    /// whole tick and at the end.
    pub fn step(&mut self, now: Duration, mut check: impl FnMut(&mut Self, &[Run])) {
        let mut has_news = false;
        while let Some((arrived, bytes)) = self.link.down.receive(now) {
            self.client.handle_datagram(arrived, &bytes);
            has_news = true;
        }
        loop {
            let mut rpcs = Vec::<Run>::new();
            let events = (self.client).receive_tick_with(now, &mut self.world, &mut rpcs);
            rpcs.iter().for_each(|run| self.calls.rpc_arrives(run.call));
            events.iter().for_each(|event| self.handle(event));
            if has_news || !rpcs.is_empty() {
                check(self, &rpcs);
            }
            if !matches!(events.last(), Some(ClientEvent::Tick(_))) {
                break;
            }
        }
        (self.client).transmit(now, |datagram| self.link.up.send(now, datagram.bytes));
    }

    /// Where it looks from, as far as it knows.
    pub fn viewpoint(&self) -> Option<Position> {
        let player = || Some(*self.world.get::<&Position>(self.client.player()?).ok()?);
        self.view.or_else(player)
    }

    fn handle(&mut self, event: &ClientEvent) {
        match event {
            ClientEvent::Message(message) => {
                let call: Call = *message.get().unwrap();
                let stream = self.calls.messages_down.entry(call.from).or_default();
                stream.arrive(call);
            }
            ClientEvent::Disconnected(reason) => self.ending = Some(reason.clone()),
            ClientEvent::Report(error) => panic!("client {}: {error}", self.link.connection),
            _ => {}
        }
    }
}
