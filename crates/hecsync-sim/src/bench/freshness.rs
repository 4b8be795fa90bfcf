//! How far a client's world is behind the server's.

use std::collections::VecDeque;

use hecsync::Client;

/// What the harness knows of a tick when it is sent. The client may decode it much later.
#[derive(Clone, Copy)]
pub(super) struct SentTick {
    pub tick: u64,
    pub is_measured: bool,
    /// The client is known to have every change. It is then sent no ticks, and is not behind.
    pub is_at_rest: bool,
}

/// Sums over measured ticks.
#[derive(Clone, Copy, Default)]
pub(super) struct Lag {
    /// Ticks since the last whole one, added up and at worst.
    pub staleness: u64,
    pub worst_staleness: u64,
    /// The server's tick less a replica's, added up over `replicas`.
    pub age: u64,
    pub replicas: u64,
}

impl Lag {
    pub fn plus(self, other: Self) -> Self {
        Self {
            staleness: self.staleness + other.staleness,
            worst_staleness: self.worst_staleness.max(other.worst_staleness),
            age: self.age + other.age,
            replicas: self.replicas + other.replicas,
        }
    }
}

#[derive(Default)]
pub(super) struct Freshness {
    undecoded: VecDeque<SentTick>,
    /// The last tick that the client's whole world equalled.
    last_whole: u64,
    pub lag: Lag,
}

impl Freshness {
    pub fn sent(&mut self, tick: SentTick) {
        self.undecoded.push_back(tick);
    }

    /// Measures a client that has just decoded the oldest of the ticks sent.
    pub fn decoded(&mut self, client: &Client, replicas: u64) {
        let Some(sent) = self.undecoded.pop_front() else {
            return;
        };
        let whole = client.whole_tick();
        let whole = whole.map(|tick| if sent.is_at_rest { sent.tick } else { tick });
        self.last_whole = self.last_whole.max(whole.unwrap_or(0));
        if !sent.is_measured {
            return;
        }
        let staleness = sent.tick - self.last_whole;
        let age = match whole {
            Some(_) => staleness * replicas,
            None => (client.entities())
                .filter_map(|(_, replica)| client.entity_tick(replica))
                .map(|tick| sent.tick - tick)
                .sum(),
        };
        self.lag = self.lag.plus(Lag {
            staleness,
            worst_staleness: staleness,
            age,
            replicas,
        });
    }
}
