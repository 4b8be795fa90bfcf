//! One observer of a benchmark, and its link.

use std::{collections::VecDeque, time::Duration};

use hecsync::{
    Client, ClientEvent, ConnectionId, NetId, Viewpoint,
    hecs::{Entity, World},
};

use super::{
    Bench, CallLog,
    deferred::Deferral,
    freshness::{Freshness, SentTick},
    owner_only::OwnerOnly,
};

/// A datagram and the tick just before which it arrives.
pub(super) type Upstream = (u64, Vec<u8>);

pub(super) struct Observer {
    pub connection: ConnectionId,
    pub viewer: Option<Entity>,
    pub viewpoints: Vec<Viewpoint>,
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
    pub freshness: Freshness,
    pub calls: CallLog,
    /// The entity that it owns.
    owned: Option<NetId>,
    /// The first owner-only component that it held of another's entity.
    leak: Option<String>,
}

impl Endpoint {
    pub fn new(bench: &Bench, index: usize, owned: Option<NetId>) -> Self {
        Self {
            client: Client::new(bench.protocol.clone(), bench.client_settings()),
            world: World::new(),
            ack_delay: bench.link.ack_delay_of(index).into(),
            upstream: VecDeque::new(),
            rng: fastrand::Rng::with_seed((bench.seed << 32) + index as u64),
            deferral: Deferral::default(),
            freshness: Freshness::default(),
            calls: CallLog::default(),
            owned,
            leak: None,
        }
    }

    /// The replica of the entity that it owns.
    pub fn own_replica(&self) -> Option<Entity> {
        self.client.entity(self.owned?)
    }

    /// What it has found wrong while decoding.
    pub fn failure(&self) -> Option<&str> {
        self.leak.as_deref().or(self.calls.failure())
    }

    /// Takes in those of a tick's datagrams that survive the link.
    pub fn receive<'a>(
        &mut self,
        now: Duration,
        tick: SentTick,
        loss: f64,
        datagrams: impl Iterator<Item = &'a [u8]>,
    ) {
        self.freshness.sent(tick);
        self.deferral.begin_tick(now);
        datagrams.for_each(|bytes| self.deferral.note(bytes, self.rng.f64() >= loss));
    }

    /// Decodes and applies the ticks that are due, and returns the time that took.
    pub fn decode_due(&mut self, owner_only: &[OwnerOnly]) -> Result<Duration, String> {
        let mut time = Duration::ZERO;
        for (then, datagrams) in self.deferral.take_due() {
            time += self.decode(then, &datagrams)?;
            (self.freshness).decoded(&self.client, self.world.len().into());
            if self.leak.is_none() {
                let leak = |check: &OwnerOnly| check.leak(&self.world, self.own_replica());
                self.leak = owner_only.iter().find_map(leak);
            }
        }
        Ok(time)
    }

    fn decode(&mut self, now: Duration, datagrams: &[Vec<u8>]) -> Result<Duration, String> {
        let start = std::time::Instant::now();
        for bytes in datagrams {
            self.client.handle_datagram(now, bytes);
        }
        let events = (self.client).receive_with(now, &mut self.world, &mut self.calls);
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
