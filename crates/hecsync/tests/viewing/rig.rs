//! A server at its tick rate and a client at a screen's rate, on virtual time.

use std::time::Duration;

use hecsync::hecs::{Entity, World};
use hecsync::*;
use hecsync_sim::{Conditions, Pipe};

pub const FRAME_RATE: f64 = 144.0;

#[derive(Replicate, Debug, Clone, Copy, PartialEq)]
pub struct Position(#[replicate(step = 0.01)] pub [f64; 3]);

impl Position {
    pub fn at(x: f64) -> Self {
        Self([x, 0.0, 0.0])
    }

    pub fn distance(&self, other: &Self) -> f64 {
        self.0
            .iter()
            .zip(other.0)
            .map(|(a, b)| (a - b).powi(2))
            .sum::<f64>()
            .sqrt()
    }
}

impl Interpolate for Position {
    fn interpolate(&self, to: &Self, t: f64) -> Self {
        Self(self.0.interpolate(&to.0, t))
    }

    fn is_teleport(&self, to: &Self, ticks: f64) -> bool {
        self.distance(to) > 10.0 * ticks
    }
}

pub fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

pub fn link(delay: u64, jitter: u64, loss: f64) -> Conditions {
    Conditions::default()
        .delay(ms(delay))
        .jitter(ms(jitter))
        .loss(loss)
}

pub struct Rig {
    pub server: Server,
    pub world: World,
    pub connection: ConnectionId,
    pub client: Client,
    pub copy: World,
    pub down: Pipe,
    up: Pipe,
    pub ticks: Ticker,
    frames: Ticker,
    pub interpolator: Interpolator,
    pub now: Duration,
    /// When the server last ticked.
    ticked: Duration,
}

impl Rig {
    pub fn new(rate: f64, conditions: Conditions) -> Self {
        Self::with(
            rate,
            conditions,
            ClientSettings::default(),
            ComponentSettings::new(),
            1,
        )
    }

    pub fn with(
        rate: f64,
        conditions: Conditions,
        settings: ClientSettings,
        position: ComponentSettings<Position>,
        seed: u64,
    ) -> Self {
        let protocol = Protocol::builder()
            .component_with(position)
            .build()
            .unwrap();
        let mut server = Server::new(protocol.clone(), ServerSettings::default());
        server.set_tick_rate(rate).unwrap();
        // Far enough from zero that a clock kept in `f32` seconds would show.
        let now = Duration::from_secs(30 * 86_400);
        Self {
            connection: server.accept(now),
            server,
            world: World::new(),
            client: Client::new(protocol, settings),
            copy: World::new(),
            down: Pipe::new(conditions, seed),
            up: Pipe::new(conditions, !seed),
            ticks: Ticker::new(now, rate),
            frames: Ticker::new(now, FRAME_RATE),
            interpolator: Interpolator::default().component::<Position>(),
            now,
            ticked: now,
        }
    }

    /// Runs up to the next drawn frame. `simulate` is given the number of each tick before it runs.
    ///
    /// Every test thereby checks that neither of the clock's times steps back.
    pub fn frame(&mut self, mut simulate: impl FnMut(&mut World, u64)) {
        loop {
            self.now = self.ticks.deadline().min(self.frames.deadline());
            let now = self.now;
            while let Some((arrived, bytes)) = self.up.receive(now) {
                self.server
                    .handle_datagram(arrived, self.connection, &bytes);
            }
            self.server.receive(now, &mut self.world);
            if self.ticks.poll(now) && !self.server.is_paused() {
                simulate(&mut self.world, self.server.current_tick() + 1);
                self.server.tick(now, &mut self.world);
                self.ticked = now;
            }
            self.server
                .transmit(now, |_, datagram| self.down.send(now, datagram.bytes));
            if self.frames.poll(now) {
                break;
            }
        }
        while let Some((arrived, bytes)) = self.down.receive(self.now) {
            self.client.handle_datagram(arrived, &bytes);
        }
        self.client.receive(self.now, &mut self.copy);
        self.client
            .transmit(self.now, |datagram| self.up.send(self.now, datagram.bytes));
        let before = (self.clock().server_tick(), self.clock().draw_tick());
        self.interpolator
            .update(self.now, &self.client, &mut self.copy);
        assert!(self.clock().server_tick() >= before.0 && self.clock().draw_tick() >= before.1);
    }

    pub fn run(&mut self, seconds: f64, mut simulate: impl FnMut(&mut World, u64)) {
        (0..(seconds * FRAME_RATE) as u32).for_each(|_| self.frame(&mut simulate));
    }

    pub fn clock(&self) -> &Clock {
        self.interpolator.clock()
    }

    /// The server's time in ticks.
    pub fn true_tick(&self) -> f64 {
        self.server.current_tick() as f64
            + (self.now - self.ticked).as_secs_f64() * self.ticks.rate()
    }

    pub fn replica(&self, entity: Entity) -> Option<Entity> {
        self.client
            .entity(self.world.get::<&Replicated>(entity).ok()?.id()?)
    }

    pub fn drawn(&self, entity: Entity) -> Option<Position> {
        self.copy
            .get::<&Drawn<Position>>(self.replica(entity)?)
            .ok()
            .map(|drawn| **drawn)
    }
}
