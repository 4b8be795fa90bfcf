//! One observer of a benchmark, and its link.

use std::{collections::VecDeque, time::Duration};

use hecsync::{
    Client, ClientEvent, ConnectionId,
    hecs::{Entity, World},
};

use super::deferred::Deferral;

/// A datagram and the tick just before which it arrives.
pub(super) type Upstream = (u64, Vec<u8>);

pub(super) struct Observer {
    pub connection: ConnectionId,
    pub viewer: Option<Entity>,
    pub role: Role,
    pub snapshot_bits: u64,
}

pub(super) enum Role {
    Client(Box<Endpoint>),
    /// The observer is sent the same bytes as the one with this number, and repeats its acks.
    Duplicate(usize),
}

pub(super) struct Endpoint {
    pub client: Client,
    pub world: World,
    pub ack_delay: u64,
    pub upstream: VecDeque<Upstream>,
    pub rng: fastrand::Rng,
    pub deferral: Deferral,
}

impl Endpoint {
    /// Decodes and applies what survives the link, and returns the time that took.
    pub fn receive<'a>(
        &mut self,
        now: Duration,
        loss: f64,
        datagrams: impl Iterator<Item = &'a [u8]>,
    ) -> Result<Duration, String> {
        self.deferral.begin_tick(now);
        datagrams.for_each(|bytes| self.deferral.note(bytes, self.rng.f64() >= loss));
        let due = self.deferral.take_due();
        due.iter()
            .map(|(then, datagrams)| self.decode(*then, datagrams))
            .sum()
    }

    fn decode(&mut self, now: Duration, datagrams: &[Vec<u8>]) -> Result<Duration, String> {
        let start = std::time::Instant::now();
        for bytes in datagrams {
            self.client.handle_datagram(now, bytes);
        }
        let events = self.client.receive(now, &mut self.world);
        let time = start.elapsed();
        for event in events {
            if let ClientEvent::Disconnected(reason) = event {
                return Err(format!("was disconnected: {reason}"));
            }
        }
        Ok(time)
    }

    /// Sends the client's datagrams after `tick`, or an ack in its place while it defers decoding.
    pub fn transmit(&mut self, now: Duration, loss: f64, tick: u64) {
        if self.deferral.is_active {
            let ack = self.deferral.ack().filter(|_| self.rng.f64() >= loss);
            return self
                .upstream
                .extend(ack.map(|ack| (tick + self.ack_delay, ack)));
        }
        self.client.transmit(now, |datagram| {
            if self.rng.f64() >= loss {
                self.upstream
                    .push_back((tick + self.ack_delay, datagram.bytes.to_vec()));
            }
        });
    }
}
