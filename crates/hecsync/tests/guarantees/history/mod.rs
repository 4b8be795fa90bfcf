//! One seeded history: every feature under changing faults and pressure, then healing.

mod account;
mod edits;
mod game;
mod prediction;
pub mod pressure;
mod visibility;

use std::time::Duration;

use fastrand::Rng;
use hecsync::__private::DEFAULT_LIMITS;
use hecsync::hecs::Entity;
use hecsync::{
    ClientSettings, Delivery, Interest, Replicated, ServerEvent, ServerSettings, TransportTraits,
};
use hecsync_sim::{Checker, Conditions, Simulation};

use crate::model::{Bell, Cargo, Frozen, Label, Letter, Position, Steering, checker, replicated};
use crate::support::{Sim, scatter};
use account::{Account, Allowance};
use edits::Editor;
use game::{Draft, Pointer, Sparkler, protocol};
use prediction::Stride;
use pressure::{End, Pressure, SMALL};
use visibility::{RANGE, is_hidden, sees};

const TICKS: u32 = 90;
const CROWD: usize = 12_000;
/// It outlasts any outage and any flush of a history.
const TIMEOUT: Duration = Duration::from_secs(45);
const MAX_PEERS: usize = 6;
/// How many ticks' removals can be under way before they count as lost.
const TICKS_IN_FLIGHT: usize = 45;

const DATAGRAM_BYTES: usize = 1164;
/// The most that an entity takes beside its strings and lists, and that the engine's own messages do.
const ENTITY_BYTES: usize = 64;
const ENGINE_BYTES: usize = 256;

/// A call or a letter of this tick, and the peers that saw its entity before it.
struct Pending {
    number: u32,
    entity: Entity,
    is_ring: bool,
    peers: Vec<usize>,
}

/// Which instructions the server and its clients use.
#[derive(Clone, Copy, PartialEq)]
pub enum Codec {
    Fastest,
    Portable,
}

pub struct History {
    pub sim: Sim,
    random: Rng,
    pressure: Pressure,
    /// The source of the clients' inputs, if they predict.
    keys: Option<Rng>,
    /// Whether interest policies limit what clients see.
    limited: bool,
    /// Whether the server reads only what is declared.
    marked: bool,
    codec: Codec,
    crowd: Vec<Entity>,
    counter: u32,
    /// One for each peer.
    accounts: Vec<Account>,
    pending: Vec<Pending>,
    /// The entities whose bell was written for a call of this tick.
    rung: Vec<Entity>,
    /// The most entities, and the most bytes in strings and lists, that the world has had.
    peak: (usize, usize),
    /// The scene operations so far.
    scene_operations: usize,
}

impl History {
    pub fn new(seed: u64, settings: ServerSettings, codec: Codec) -> Self {
        let mut random = Rng::with_seed(seed);
        let pressure = Pressure::new(seed, &mut random);
        let limited = random.bool() || pressure.crowd;
        let mut settings = (settings.timeout(TIMEOUT).handshake_timeout(TIMEOUT))
            .rate_control(random.bool())
            .first_number(random.u64(..3) * ((1 << 15) - 40));
        if limited {
            let interest = Interest::new().distance_2d(RANGE, |p: &Position| [p.x, p.y]);
            settings = settings.interest(interest.teams());
        }
        if random.u8(..8) == 0 {
            settings = settings.max_history_bytes(0);
        }
        if codec == Codec::Portable {
            settings = settings.portable();
        }
        if seed % 5 == 4 {
            let smallest = TransportTraits::default().max_datagram_bytes(640).unwrap();
            settings = settings.transport(smallest);
        }
        let marked = seed % 7 == 3;
        if marked {
            settings = settings.marked();
        }
        if pressure.small_limits {
            settings = settings.queue_limits(&SMALL);
        }
        if pressure.short_backlog {
            settings = settings.max_backlog_bytes(4000);
        }
        let mut sim = Simulation::new(protocol(), settings, seed);
        let crowd = scatter(&mut sim, if pressure.crowd { CROWD } else { 0 }, 400.0);
        let mut history = Self {
            sim,
            random,
            pressure,
            keys: (!seed.is_multiple_of(3)).then(|| Rng::with_seed(seed)),
            limited,
            marked,
            codec,
            crowd,
            counter: 0,
            accounts: Vec::new(),
            pending: Vec::new(),
            rung: Vec::new(),
            peak: (0, 0),
            scene_operations: 0,
        };
        (0..history.random.usize(..260)).for_each(|_| _ = history.editor().spawn());
        (0..3).for_each(|_| history.connect());
        history
    }

    fn editor(&mut self) -> Editor<'_> {
        let (sim, random) = (&mut self.sim, &mut self.random);
        Editor { sim, random }
    }

    fn checker(&self) -> Checker {
        let limited = self.limited;
        (checker().exact::<Draft>().exact::<Stride>()).visibility(
            move |server, world, connection, entity| {
                sees(server, world, connection, entity, limited)
            },
        )
    }

    /// Checks the clients at each step, and not only at the end. That is too slow for a crowd, and
    /// a scene operation sends the world as it is between two ticks.
    pub fn check_each_step(&mut self) {
        if !self.pressure.crowd && !self.pressure.scenes {
            self.sim.check_with(self.checker());
        }
    }

    fn conditions(&mut self) -> Conditions {
        let random = &mut self.random;
        let link = Conditions::default().delay(Duration::from_millis(random.u64(..80)));
        let link = link
            .jitter(Duration::from_millis(random.u64(..3) * 70))
            .duplication(random.f64() * 0.2);
        link.loss(f64::from(random.u8(..5)) * 0.1)
            .bursts(f64::from(random.u8(..5)))
    }

    fn connect(&mut self) {
        let delivery = match self.random.u8(..8) {
            0 | 1 => Delivery::EveryTick,
            2 if self.random.bool() => Delivery::EveryNth(4),
            2 => Delivery::Dashboard(Duration::from_millis(300)),
            _ => Delivery::Latest,
        };
        let mut settings = ClientSettings::default()
            .delivery(delivery)
            .timeout(TIMEOUT);
        // Whole ticks cannot skip churn, so they need the bytes for it.
        if self.pressure.churn > 0 && delivery == Delivery::Latest {
            settings = settings.budget(self.random.u32(5000..10_000));
        } else if self.pressure.churn == 0 && self.random.u8(..4) == 0 {
            settings = settings.budget(self.random.u32(10_000..30_000));
        }
        if self.pressure.small_limits {
            settings = settings.queue_limits(&SMALL);
        }
        if self.codec == Codec::Portable {
            settings = settings.portable();
        }
        let conditions = self.conditions();
        let peer = self.sim.connect(settings, conditions);
        self.sim.peers[peer].down.start_log();
        self.sim.peers[peer].predicts = self.keys.is_some();
        self.accounts.push(Account::default());
    }

    /// Must come before the server reads the world.
    fn declare_all(&mut self) {
        let Sim { server, world, .. } = &mut self.sim;
        if self.marked {
            world
                .query_mut::<Entity>()
                .into_iter()
                .for_each(|entity| server.mark_entity(entity));
        }
    }

    fn next_number(&mut self) -> u32 {
        self.counter += 1;
        self.counter
    }

    /// The crowd has no `Bell`, and would draw nearly all edits away from the rest.
    fn pick_entity(&mut self) -> Entity {
        let entities = Vec::from_iter(self.sim.world.query_mut::<Entity>().with::<&Bell>());
        (self.random.choice(entities)).unwrap_or_else(|| self.editor().spawn())
    }

    fn observers(&self, entity: Entity) -> Vec<usize> {
        let place = |id| self.sim.peers.iter().position(|peer| peer.connection == id);
        (self.sim.server.observers(&self.sim.world, entity))
            .filter_map(place)
            .collect()
    }

    fn ring(&mut self, entity: Entity) {
        let number = self.next_number();
        // Odd calls come with no write, and so with no snapshot of their own.
        if number.is_multiple_of(2) {
            self.sim.world.get::<&mut Bell>(entity).unwrap().0 = number;
            self.rung.push(entity);
        }
        Bell::ring(&mut self.sim.server, entity, number).unwrap();
        self.accounts.iter_mut().for_each(|a| a.note_sent(0));
        let (is_ring, mut peers) = (true, self.observers(entity));
        peers.retain(|&i| !is_hidden(&self.sim.world, self.sim.peers[i].connection, entity));
        self.pending.push(Pending {
            number,
            entity,
            is_ring,
            peers,
        });
    }

    fn send_letter(&mut self, index: usize, len: usize) {
        let letter = Letter(self.next_number(), vec![7; len]);
        if (self
            .sim
            .server
            .send(self.sim.peers[index].connection, &letter))
        .is_ok()
        {
            self.accounts[index].letters_to.push(letter.0);
            self.accounts[index].note_sent(len);
        }
    }

    fn send_pointer(&mut self, index: usize, entity: Entity) {
        let (number, to) = (self.next_number(), self.sim.peers[index].connection);
        let pointer = Pointer(number, self.sim.server.id(&self.sim.world, entity).unwrap());
        if self.sim.server.send(to, &pointer).is_ok() {
            self.accounts[index].letters_to.push(number);
            self.accounts[index].note_sent(0);
            let peers = Vec::from_iter(self.sim.server.is_ready(to).then_some(index));
            self.pending.push(Pending {
                number,
                entity,
                is_ring: false,
                peers,
            });
        }
    }

    /// Enters this tick's calls in the accounts of the peers that see their entities now.
    fn owe_pending(&mut self, is_due: impl Fn(usize) -> bool) {
        let Sim {
            server,
            world,
            peers,
            ..
        } = &self.sim;
        for call in &mut self.pending {
            for index in call.peers.extract_if(.., |index| is_due(*index)) {
                let account = &mut self.accounts[index];
                if !sees(
                    server,
                    world,
                    peers[index].connection,
                    call.entity,
                    self.limited,
                ) {
                    continue;
                } else if call.is_ring {
                    account.owed_rings.insert(call.number);
                } else if account.end.is_none() {
                    let id = world.get::<&Replicated>(call.entity).unwrap().id();
                    account.owed_pointers.insert(call.number, id.unwrap());
                }
            }
        }
        self.pending.retain(|call| !call.peers.is_empty());
    }

    /// An observer is owed the calls made before an entity's despawn, whichever way that goes.
    fn despawn(&mut self, entity: Entity, plainly: bool) {
        // A plain despawn skips the last writes, which the handler checks for.
        let plainly = plainly && !self.rung.contains(&entity);
        let calls = Vec::from_iter(self.pending.extract_if(.., |call| call.entity == entity));
        for call in calls.iter().filter(|call| call.is_ring && !plainly) {
            (call.peers.iter()).for_each(|&i| _ = self.accounts[i].owed_rings.insert(call.number));
        }
        if plainly {
            self.sim.world.despawn(entity).unwrap();
        } else {
            self.sim.despawn(entity).unwrap();
        }
    }

    fn edit_world(&mut self) {
        let (entity, limited) = (self.pick_entity(), self.limited);
        match self.random.u8(..23) {
            0..=2 => _ = self.editor().spawn(),
            3 => self.despawn(entity, true),
            4 | 5 => {
                let is_new = self.random.u8(..4) == 0;
                let entity = if is_new {
                    self.editor().spawn()
                } else {
                    entity
                };
                if self.random.bool() {
                    self.ring(entity);
                }
                self.despawn(entity, false);
            }
            6..=18 => self.editor().edit(entity, limited),
            19 if self.random.u8(..4) == 0 && self.sim.world.satisfies::<&Sparkler>(entity) => {
                for _ in 0..self.random.u8(..40) {
                    Sparkler::spark(&mut self.sim.server, entity, [u64::MAX / 3; 8]).unwrap();
                }
            }
            _ => self.ring(entity),
        }
    }

    fn churn(&mut self) {
        let entities = self.sim.world.query_mut::<Entity>().with::<&Sparkler>();
        let mut entities = Vec::from_iter(entities);
        self.random.shuffle(&mut entities);
        for pair in entities.chunks_exact(2).take(self.pressure.churn) {
            let plainly = self.random.u8(..4) == 0;
            self.despawn(pair[0], plainly);
            self.editor().spawn();
            self.editor().toggle(pair[1], Frozen);
        }
    }

    /// The server sends a peer something, or ends its connection.
    fn address_peer(&mut self) {
        let (index, entity) = (
            self.random.usize(..self.sim.peers.len()),
            self.pick_entity(),
        );
        match self.random.u8(..150) {
            0..=19 => self.send_letter(index, 10),
            20..=29 => self.send_pointer(index, entity),
            30..=39 => {
                let entity = self.editor().spawn();
                self.send_pointer(index, entity);
            }
            40..=43 => {
                self.ring(entity);
                (0..self.random.u8(1..4)).for_each(|_| self.send_letter(index, 3000));
                if self.random.bool() {
                    self.despawn(entity, false);
                }
            }
            44 if self.accounts[index].end.is_none() && self.sim.peers.len() < MAX_PEERS => {
                if self.random.bool() {
                    self.ring(entity);
                }
                self.send_letter(index, 10);
                self.owe_rings_only(|peer| peer == index);
                let peer = &mut self.sim.peers[index];
                if peer.client.connection().is_some()
                    && self.sim.server.kick(peer.connection, "out").is_ok()
                {
                    (self.accounts[index].end, peer.checked) = (Some(End::Kicked), false);
                    self.connect();
                }
            }
            _ => {}
        }
    }

    /// Like [`owe_pending`](Self::owe_pending), before the tick has settled who sees what.
    fn owe_rings_only(&mut self, is_due: impl Fn(usize) -> bool) {
        for letter in self.pending.iter_mut().filter(|call| !call.is_ring) {
            letter.peers.retain(|&index| !is_due(index));
        }
        self.owe_pending(is_due);
    }

    fn operate_scene(&mut self) {
        self.owe_pending(|_| true);
        self.declare_all();
        self.scene_operations += 1;
        let (server, world) = (&mut self.sim.server, &mut self.sim.world);
        if self.random.u8(..3) == 0 {
            let entities = Vec::from_iter(world.query_mut::<Entity>().with::<&Sparkler>());
            for entity in entities {
                server
                    .set_persistent(world, entity, self.random.bool())
                    .unwrap();
            }
            server.change_scene(world, "main").unwrap();
        } else if server.load_additive_scene(world, "annex").is_err() {
            server.unload_additive_scene(world, "annex").unwrap();
        }
    }

    /// A client writes what it owns. Returns its player, if it added to that one's draft.
    fn write_as_owner(&mut self, index: usize) -> Option<Entity> {
        let (peer, account) = (&mut self.sim.peers[index], &mut self.accounts[index]);
        for entity in replicated(&peer.world) {
            if let Ok(mut steering) = peer.world.get::<&mut Steering>(entity)
                && peer.client.owns(entity)
            {
                steering.0 = self.random.i32(-20..20);
            }
        }
        let player = peer.client.player()?;
        let mut draft = peer.world.get::<&mut Draft>(player).unwrap();
        draft.0.push(self.random.u32(..));
        let id = peer.client.id(player)?;
        let is_first_player = account.draft.is_none_or(|(known, _)| known == id);
        account.draft = Some((id, draft.0.len())).filter(|_| is_first_player);
        Some(player)
    }

    fn act_as_peer(&mut self) {
        let index = self.random.usize(..self.sim.peers.len());
        let (conditions, choice) = (self.conditions(), self.random.u8(..40));
        let is_playing = self.accounts[index].end.is_none();
        let player = (is_playing && self.random.bool()).then(|| self.write_as_owner(index));
        let letter = Letter(
            self.next_number(),
            vec![7; if choice == 0 { 5000 } else { 10 }],
        );
        let (peer, account) = (&mut self.sim.peers[index], &mut self.accounts[index]);
        match (choice, player.flatten()) {
            (0..=6, _) if peer.client.send(&letter).is_ok() => {
                (account.letters_by).push((letter.0, account.draft.map_or(0, |(_, len)| len)));
            }
            (7..=11, Some(player)) => {
                let len = peer.world.get::<&Draft>(player).unwrap().0.len();
                // It fails while a scene changes.
                let _ = Draft::submit(&mut peer.client, player, len as u32);
            }
            (12..=15, _) => {
                (peer.down.conditions, peer.up.conditions) = (conditions, conditions);
                peer.stalled = false;
            }
            (16, _) => peer.down.conditions = conditions.loss(1.0),
            (17, _) => peer.up.conditions = conditions.loss(1.0),
            (18, _) => peer.stalled = true,
            (19, _)
                if is_playing
                    && !peer.client.is_disconnected()
                    && self.accounts.len() < MAX_PEERS =>
            {
                self.sim.peers[index].client.disconnect();
                self.accounts[index].end = Some(End::Left);
                self.connect();
            }
            _ => {}
        }
    }

    /// Runs the faults, heals the links, and checks all that was promised.
    pub fn run(&mut self) {
        for tick in 1..=TICKS {
            if self.random.u8(..8) > 0 {
                let crowd = std::mem::take(&mut self.crowd);
                self.editor().simulate(&crowd);
                self.crowd = crowd;
            }
            self.churn();
            (0..self.random.u8(..12)).for_each(|_| self.edit_world());
            self.address_peer();
            (0..self.random.u8(..3)).for_each(|_| self.edit_world());
            if self.pressure.scenes && self.random.u8(..25) == 0 {
                self.operate_scene();
            }
            self.act_as_peer();
            if let Some(random) = &mut self.keys {
                prediction::press_keys(&mut self.sim, random);
            }
            self.owe_pending(|_| true);
            if tick == TICKS && self.pressure.stop {
                self.stop();
            }
            self.step(6);
        }
        let calm = self.conditions().bursts(0.0);
        for peer in &mut self.sim.peers {
            (peer.down.conditions, peer.up.conditions, peer.stalled) = (calm, calm, false);
        }
        self.end_prediction();
        self.heal();
        self.check_worlds();
        for (peer, account) in self.sim.peers.iter().zip(&self.accounts) {
            let draft = self.sim.game.drafts.get(&peer.connection).copied();
            account.check_at_end(peer, draft.unwrap_or(0), self.pressure.short_backlog);
        }
    }

    fn stop(&mut self) {
        self.declare_all();
        self.sim.server.stop(self.sim.now, &mut self.sim.world);
        for (peer, account) in self.sim.peers.iter_mut().zip(&mut self.accounts) {
            account.end.get_or_insert(End::Stopped);
            peer.checked = false;
        }
    }

    /// Steps until what is predicted is true. The server never rests while clients predict.
    fn end_prediction(&mut self) {
        prediction::release_keys(&mut self.sim);
        let deadline = self.sim.now + TIMEOUT;
        while !prediction::has_converged(&mut self.sim) {
            assert!(self.sim.now < deadline, "N11: a prediction stays wrong");
            self.step(1);
        }
        self.sim
            .peers
            .iter_mut()
            .for_each(|peer| peer.predicts = false);
    }

    /// Steps until every wait has ended.
    fn heal(&mut self) {
        let deadline = self.sim.now + 2 * TIMEOUT;
        // Each answer to a scene operation can start another exchange.
        let mut calm_ticks = 0;
        while calm_ticks < 3 {
            self.step(1);
            let server = &self.sim.server;
            let waits = self.sim.peers.iter().position(|peer| {
                let Some(stats) = server.connection_stats(peer.connection) else {
                    return !peer.client.is_disconnected() || !peer.client.is_drained();
                };
                let is_streaming = peer.client.delivery() != Delivery::Latest;
                let is_sent = is_streaming || stats.link.backlog_bytes == 0;
                let is_served = stats.at_rest && is_sent && peer.client.has_joined();
                !is_served || peer.client.stats().backlog_bytes > 0
            });
            if let Some(index) = waits.filter(|_| self.sim.now >= deadline) {
                let peer = &self.sim.peers[index];
                let stats = server.connection_stats(peer.connection);
                let client = (
                    peer.client.delivery(),
                    peer.client.has_joined(),
                    peer.client.stats(),
                );
                panic!(
                    "G10: peer {index} still waits: {stats:?}, {client:?}, {:?}",
                    self.pressure
                );
            }
            calm_ticks = if waits.is_some() { 0 } else { calm_ticks + 1 };
        }
    }

    fn check_worlds(&self) {
        let mut checker = self.checker();
        checker.record(&self.sim.server, &self.sim.world);
        for peer in self.sim.peers.iter().filter(|peer| peer.client.is_ready()) {
            if let Err(violation) = checker.check_converged(&peer.client, &peer.world) {
                panic!("{violation}");
            }
        }
    }

    /// Ticks, and checks what has come and what waits. A scene load ends with one chance in `odds`.
    fn step(&mut self, odds: u8) {
        let Sim {
            server,
            world,
            peers,
            ..
        } = &mut self.sim;
        for (peer, account) in peers.iter_mut().zip(&mut self.accounts) {
            if self.random.u8(..odds) == 0 {
                let _ = peer.client.scene_loaded();
            }
            // Writes to a player that the game has despawned go nowhere.
            if account.server_ending.is_none() {
                (account.draft).take_if(|(id, _)| server.entity(world, *id).is_none());
            }
        }
        if self.random.u8(..odds) == 0 {
            let _ = server.scene_loaded();
        }
        self.measure_world();
        self.declare_all();
        self.sim.step();
        self.rung.clear();
        self.read_server_events();
        let allowed = self.allowance();
        for (peer, account) in self.sim.peers.iter_mut().zip(&mut self.accounts) {
            account.read_events(peer);
            if let Some(stats) = self.sim.server.connection_stats(peer.connection)
                && peer.client.delivery() == Delivery::Latest
            {
                account.check_backlog(&stats, &allowed);
            }
        }
    }

    fn allowance(&self) -> Allowance {
        let (entities, values) = self.peak;
        let limits = if self.pressure.small_limits {
            &SMALL
        } else {
            &DEFAULT_LIMITS
        };
        let removals = limits.unsent_records.max() + (self.pressure.churn + 2) * TICKS_IN_FLIGHT;
        let window = limits.downstream_segments.max() * DATAGRAM_BYTES;
        Allowance {
            // A scene operation sends what is waited for: the world, and as much that has gone.
            bytes: ENGINE_BYTES
                + self.scene_operations * (2 * values + (entities + removals) * ENTITY_BYTES),
            // One value can be partly acknowledged, and another go past the limit.
            large_value_bytes: window + limits.bulk_bytes.max() + 2 * (values + DATAGRAM_BYTES),
            entities: entities + removals,
        }
    }

    fn measure_world(&mut self) {
        let values = self
            .sim
            .world
            .query_mut::<(Option<&Label>, Option<&Cargo>)>();
        let bytes = values.into_iter().map(|(label, cargo)| {
            label.map_or(0, |label| label.0.len()) + cargo.map_or(0, |cargo| cargo.0.len() * 6)
        });
        self.peak.1 = self.peak.1.max(bytes.sum());
        self.peak.0 = self.peak.0.max(self.sim.world.len() as usize);
    }

    fn read_server_events(&mut self) {
        let Sim {
            events,
            peers,
            game,
            ..
        } = &mut self.sim;
        let place = |id| peers.iter().position(|p| p.connection == id).unwrap();
        for event in events.drain(..) {
            match event {
                ServerEvent::Message(from, message) => {
                    let draft = game.drafts.get(&from).copied().unwrap_or(0);
                    self.accounts[place(from)].hear(message.get::<Letter>().unwrap().0, draft);
                }
                ServerEvent::Disconnected(id, why) => {
                    self.accounts[place(id)].server_ending = Some(why)
                }
                _ => {}
            }
        }
    }
}
