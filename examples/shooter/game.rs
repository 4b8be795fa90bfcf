//! A server and its bots on a simulated network, and the record of what their shots hit.

use std::mem::take;
use std::time::Duration;

use hecsync::hecs::Entity;
use hecsync::{ClientEvent, ClientSettings, Interpolator, NetId};
use hecsync_sim::{Conditions, Peer, Simulation};

use crate::arena::{self, Arena};
use crate::netcode::Controls;
use crate::rules::*;
use crate::score::Score;
use crate::{Result, bots};

const MONSTERS: usize = 5000;
const FRAMES_PER_TICK: u32 = 2;
/// The bots. Teams alternate, so the first and the third are mates.
pub const SHOOTERS: [usize; 2] = [0, 1];
pub const WALKER: usize = 2;
pub const DRIVER: usize = 3;

fn link() -> Conditions {
    Conditions::default()
        .delay(Duration::from_millis(55))
        .jitter(Duration::from_millis(10))
        .loss(0.05)
}

pub fn check(holds: bool, what: &str) -> Result {
    holds
        .then_some(())
        .ok_or_else(|| format!("it is not so that {what}").into())
}

pub struct Match {
    pub sim: Simulation,
    arena: Arena,
    pub score: Score,
    pub random: fastrand::Rng,
    /// The text of each answer that a bot got.
    answers: Vec<String>,
    /// How many the bots predicted, and how many the server made.
    pub rockets: [usize; 2],
}

impl Match {
    pub fn new(seed: u64) -> Result<Self> {
        let mut sim = Simulation::new(protocol()?, arena::settings(), seed);
        Ok(Self {
            arena: Arena::new(&mut sim.server, &mut sim.world, MONSTERS, seed)?,
            sim,
            score: Score::default(),
            random: fastrand::Rng::with_seed(seed),
            answers: Vec::new(),
            rockets: [0; 2],
        })
    }

    pub fn join(&mut self, settings: ClientSettings) -> Result<usize> {
        let bot = self.sim.connect(settings.drawn_timeline(true), link());
        self.sim.peers[bot].interpolator = Some(Interpolator::default().component::<Position>());
        self.until("a bot joins", |game| {
            Ok(game.sim.peers[bot].client.player().is_some())
        })?;
        Ok(bot)
    }

    pub fn soldier(&self, bot: usize) -> Result<Entity> {
        Ok(self
            .sim
            .server
            .player(&self.sim.world, self.sim.peers[bot].connection)
            .ok_or("a bot has no player")?)
    }

    fn until(&mut self, what: &str, mut is_done: impl FnMut(&mut Self) -> Result<bool>) -> Result {
        for _ in 0..600 {
            if is_done(self)? {
                return Ok(());
            }
            self.tick()?;
        }
        check(false, what)
    }

    pub fn go_to(&mut self, bot: usize, goal: Position) -> Result {
        self.until("a bot gets there", |game| {
            let peer = &mut game.sim.peers[bot];
            Ok(bots::go_to(&mut peer.client, &peer.world, goal)?)
        })
    }

    pub fn await_answer(&mut self) -> Result<String> {
        self.until("an answer comes", |game| Ok(!game.answers.is_empty()))?;
        Ok(self.answers.remove(0))
    }

    pub fn tick(&mut self) -> Result {
        let Simulation {
            server,
            world,
            events,
            ..
        } = &mut self.sim;
        take(events)
            .into_iter()
            .try_for_each(|event| self.arena.handle(server, world, event))?;
        let ammo =
            |game: &Self, bot| Some(game.sim.world.get::<&Ammo>(game.soldier(bot).ok()?).ok()?.0);
        let shooters = SHOOTERS.into_iter().take(self.sim.peers.len());
        let before = Vec::from_iter(shooters.map(|bot| (bot, ammo(self, bot))));
        self.sim.server.step(&mut self.sim.world);
        for (bot, rounds) in before {
            if rounds
                .zip(ammo(self, bot))
                .is_some_and(|(before, after)| before == after + 1)
            {
                self.judge_without_rewinding(bot)?;
            }
        }
        self.arena
            .simulate(&mut self.sim.server, &mut self.sim.world)?;
        self.sim.tick();
        (0..FRAMES_PER_TICK).for_each(|_| self.frame());
        Ok(())
    }

    fn judge_without_rewinding(&mut self, bot: usize) -> Result {
        let (soldier, connection) = (self.soldier(bot)?, self.sim.peers[bot].connection);
        let Simulation { server, world, .. } = &mut self.sim;
        let (controls, _) = server
            .input::<Controls>(connection)
            .ok_or("a shot has no input")?;
        let shot = Shot {
            from: *world.get::<&Position>(soldier)?,
            aim: controls.aim,
        };
        if let Some(victim) = shot.first_hit(bots::targets_now(world, soldier)) {
            let key = (server.id(world, soldier)?, server.current_tick() + 1);
            self.score.unrewound.insert(key, server.id(world, victim)?);
        }
        Ok(())
    }

    fn frame(&mut self) {
        let on_screen = |peer: &mut Peer| {
            let targets = bots::targets(&peer.client, &mut peer.world);
            let is_monster = |entity| peer.world.satisfies::<&Monster>(entity);
            let monsters = targets.iter().filter(|target| is_monster(target.0));
            let ids = Vec::from_iter(
                monsters.filter_map(|&(entity, _)| Some((entity, peer.client.id(entity)?))),
            );
            (targets, ids)
        };
        let screens = Vec::from_iter(
            self.sim
                .peers
                .iter_mut()
                .take(SHOOTERS.len())
                .map(on_screen),
        );
        self.sim
            .frame(Duration::from_secs_f64(1.0 / TICK_RATE) / FRAMES_PER_TICK);
        for bot in 0..self.sim.peers.len() {
            for event in take(&mut self.sim.peers[bot].events) {
                self.note(bot, event, screens.get(bot));
            }
        }
    }

    fn note(&mut self, bot: usize, event: ClientEvent, screen: Option<&Screen>) {
        let Peer { client, world, .. } = &self.sim.peers[bot];
        let me = client.player().and_then(|player| client.id(player));
        match (event, me.zip(screen)) {
            (ClientEvent::Effect(effect), Some((me, (targets, monsters)))) => {
                if let Some(shot) = effect
                    .get::<Shot>()
                    .filter(|_| client.owns(effect.entity()))
                {
                    let victim = shot.first_hit(targets.iter().copied());
                    let meant = monsters.iter().find(|monster| Some(monster.0) == victim);
                    self.score
                        .on_screen
                        .extend(meant.map(|&(_, id)| ((me, effect.tick()), id)));
                } else if let Some(hit) = effect.get::<Hit>().filter(|hit| hit.shooter == me) {
                    self.score.on_server.insert((me, effect.tick()), hit.victim);
                }
            }
            (ClientEvent::SpawnPredicted(_), _) => self.rockets[0] += 1,
            (ClientEvent::Spawned(entity), _)
                if client.owns(entity) && world.satisfies::<&Rocket>(entity) =>
            {
                self.rockets[1] += 1
            }
            (ClientEvent::Answer(answer), _) => {
                let bought = answer
                    .get::<Buy>()
                    .map(|answer| answer.map(|Price(price)| format!("paid {price}")));
                let seated = answer
                    .get::<UseJeep>()
                    .map(|answer| answer.map(|IsDriving(is)| format!("driving {is}")));
                self.answers.extend(
                    bought
                        .or(seated)
                        .map(|text| text.unwrap_or_else(ToString::to_string)),
                );
            }
            _ => {}
        }
    }
}

/// All targets as they are drawn, and the ids of the monsters among them.
type Screen = (Vec<(Entity, Position)>, Vec<(Entity, NetId)>);
