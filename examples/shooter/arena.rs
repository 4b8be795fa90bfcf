//! The server's half of the game, on any transport.

use std::f32::consts::TAU;
use std::time::Duration;

use hecsync::hecs::{Entity, World};
use hecsync::request::IncomingRequest;
use hecsync::rewind::Rewindable;
use hecsync::{
    Audience, ConnectionId, Error, Interest, Replicated, Server, ServerEvent, ServerSettings,
};

use crate::rules::*;

pub const SHOP: Position = Position([0.0, 6.0]);
pub const GARAGE: Position = Position([0.0, -6.0]);
const BASES: [Position; 2] = [Position([-8.0, 0.0]), Position([8.0, 0.0])];
const MONSTER_SPEED: f32 = 4.0;

pub fn settings() -> ServerSettings {
    let interest = Interest::new().distance_2d(SIGHT.into(), |at: &Position| at.0);
    ServerSettings::default()
        .tick_rate(TICK_RATE)
        .interest(interest.margin(2.0).children_with_root())
        .player_grace(Duration::from_secs(30))
        .despawn_at_once(true)
}

pub struct Arena {
    jeep: Entity,
    monsters: usize,
    soldiers: u32,
    random: fastrand::Rng,
}

fn position(world: &World, entity: Entity) -> Position {
    world
        .get::<&Position>(entity)
        .map(|at| *at)
        .unwrap_or_default()
}

impl Arena {
    pub fn new(
        server: &mut Server,
        world: &mut World,
        monsters: usize,
        seed: u64,
    ) -> Result<Self, Error> {
        world.spawn((Replicated::new(), Shop, SHOP));
        let jeep = world.spawn((Replicated::new(), Jeep, GARAGE));
        server.set_outlives_owner(world, jeep, true)?;
        Ok(Self {
            jeep,
            monsters,
            soldiers: 0,
            random: fastrand::Rng::with_seed(seed),
        })
    }

    pub fn handle(
        &mut self,
        server: &mut Server,
        world: &mut World,
        event: ServerEvent,
    ) -> Result<(), Error> {
        match event {
            ServerEvent::PlayerAdded(connection, soldier) => {
                let team = self.soldiers % 2;
                self.soldiers += 1;
                let _ = world.insert(
                    soldier,
                    (Soldier { team }, BASES[team as usize], Rewindable),
                );
                server.set_team(connection, Some(team))?;
                server.reveal::<Ammo>(world, soldier, Audience::new().team(team))
            }
            ServerEvent::Request(request) => self.answer(server, world, request),
            _ => Ok(()),
        }
    }

    fn answer(
        &self,
        server: &mut Server,
        world: &mut World,
        request: IncomingRequest,
    ) -> Result<(), Error> {
        let from = request.connection();
        let soldier = server.player(world, from).ok_or(Error::NoPlayer)?;
        match request.take() {
            Ok((Buy(rounds), responder)) => server.answer(responder, sell(world, soldier, rounds)),
            Err(request) => {
                let Ok((UseJeep, responder)) = request.take() else {
                    return Ok(());
                };
                let answer = self.use_jeep(server, world, from, soldier)?;
                server.answer(
                    responder,
                    answer.ok_or("the jeep is taken, or too far away".into()),
                )
            }
        }
    }

    fn use_jeep(
        &self,
        server: &mut Server,
        world: &mut World,
        from: ConnectionId,
        soldier: Entity,
    ) -> Result<Option<IsDriving>, Error> {
        let at = position(world, self.jeep);
        let driver = server.children(world, self.jeep).next();
        let gets_in = driver.is_none() && at.distance(position(world, soldier)) < REACH;
        if gets_in {
            let _ = world.exchange::<(Rewindable,), _>(soldier, (Seated, Position::default()));
        } else if driver == Some(soldier) {
            let _ = world.exchange::<(Seated,), _>(soldier, (Rewindable, at));
        } else {
            return Ok(None);
        }
        server.set_parent(world, soldier, gets_in.then_some(self.jeep))?;
        server.set_owner(world, self.jeep, gets_in.then_some(from))?;
        Ok(Some(IsDriving(gets_in)))
    }

    /// One tick of the game. The caller then calls `tick`.
    pub fn simulate(&mut self, server: &mut Server, world: &mut World) -> Result<(), Error> {
        server.step(world);
        for (at, health, soldier) in world
            .query_mut::<(&mut Position, &mut Health, &Soldier)>()
            .without::<&Seated>()
        {
            if health.0 == 0 {
                (*at, health.0) = (BASES[soldier.team as usize], FULL_HEALTH);
            }
        }
        let (mut dead, mut count) = (Vec::new(), 0);
        for (entity, at, health, monster) in
            world.query_mut::<(Entity, &mut Position, &Health, &mut Monster)>()
        {
            monster.heading += (self.random.f32() - 0.5) * 0.3;
            if at.0.iter().any(|axis| axis.abs() > HALF_ARENA) {
                monster.heading = at.angle_to(Position::default());
            }
            *at = at.moved(monster.heading, MONSTER_SPEED / TICK_RATE as f32);
            dead.extend((health.0 == 0).then_some(entity));
            count += 1;
        }
        for _ in count..self.monsters {
            let at = Position([(); 2].map(|()| (self.random.f32() * 2.0 - 1.0) * HALF_ARENA));
            let monster = Monster {
                heading: self.random.f32() * TAU,
            };
            world.spawn((
                Replicated::new(),
                at,
                monster,
                Health(FULL_HEALTH),
                Rewindable,
            ));
        }
        dead.into_iter()
            .try_for_each(|monster| server.despawn(world, monster))
    }
}

fn sell(world: &mut World, soldier: Entity, rounds: u16) -> Result<Price, String> {
    let buyer = world.query_one_mut::<(&Position, &mut Gold, &mut Ammo)>(soldier);
    let (at, gold, ammo) = buyer.map_err(|error| error.to_string())?;
    let price = u32::from(rounds.div_ceil(5));
    if at.distance(SHOP) > REACH {
        return Err("the shop is too far away".into());
    }
    gold.0 = gold.0.checked_sub(price).ok_or("not enough gold")?;
    ammo.0 = ammo.0.saturating_add(rounds);
    Ok(Price(price))
}
