//! One direction of an observer's link, standing in for a messaging backend.

use std::collections::VecDeque;

use bytes::Bytes;
use fastrand::Rng;

pub const MAX_DATAGRAM: usize = 1_200;

/// The server's channel for spawns and despawns, and the client's for acks.
pub const RELIABLE: usize = 0;
/// The server's channel for mutations.
pub const UNRELIABLE: usize = 1;

pub struct Pipe {
    rng: Rng,
    pub loss: f64,
    delay: u64,
    round_trip: u64,
    /// Messages and the ticks they arrive at, in order, for each channel.
    queues: [VecDeque<(u64, Bytes)>; 2],
    /// Everything sent, resends included. No backend header is counted.
    pub bytes: usize,
}

impl Pipe {
    pub fn new(seed: u64, loss: f64, delay: u32, round_trip: u32) -> Self {
        Self {
            rng: Rng::with_seed(seed),
            loss,
            delay: delay.into(),
            round_trip: round_trip.into(),
            queues: Default::default(),
            bytes: 0,
        }
    }

    /// A lost piece of a reliable message is resent after one round trip, the soonest possible.
    pub fn send(&mut self, tick: u64, channel: usize, message: Bytes) {
        self.bytes += message.len();
        let mut worst_resends = 0;
        if channel == RELIABLE {
            for piece in message.chunks(MAX_DATAGRAM) {
                let resends = (0..).take_while(|_| self.rng.f64() < self.loss).count();
                self.bytes += resends * piece.len();
                worst_resends = worst_resends.max(resends as u64);
            }
        } else if self.rng.f64() < self.loss {
            return;
        }
        let arrival = tick + self.delay + worst_resends * self.round_trip;
        self.queues[channel].push_back((arrival, message));
    }

    pub fn arrivals(&mut self, tick: u64) -> Vec<(usize, Bytes)> {
        let mut arrived = Vec::new();
        for (channel, queue) in self.queues.iter_mut().enumerate() {
            while let Some((_, message)) = queue.pop_front_if(|(arrival, _)| *arrival <= tick) {
                arrived.push((channel, message));
            }
        }
        arrived
    }
}
