//! Random changes to the server's world that no account needs to follow.

use fastrand::Rng;
use hecsync::hecs::{Component, Entity};
use hecsync::{NetId, Replicated, Scope};

use super::game::Sparkler;
use super::prediction::Stride;
use super::visibility::Rules;
use crate::model::*;
use crate::support::{Sim, visibility};

struct Velocity(f32, f32);

pub struct Editor<'a> {
    pub sim: &'a mut Sim,
    pub random: &'a mut Rng,
}

impl Editor<'_> {
    fn position(&mut self) -> Position {
        Position {
            x: self.random.f32() * 160.0 - 80.0,
            y: self.random.f32() * 160.0 - 80.0,
        }
    }

    fn text(&mut self) -> Label {
        let len = if self.random.u8(..12) == 0 {
            self.random.usize(..3000)
        } else {
            self.random.usize(..20)
        };
        Label((0..len).map(|_| self.random.alphanumeric()).collect())
    }

    pub fn spawn(&mut self) -> Entity {
        let (position, health) = (self.position(), Health(self.random.u16(..)));
        let entity = self
            .sim
            .world
            .spawn((Replicated::new(), position, health, Bell(0), Sparkler));
        if health.0 % 4 == 0 {
            self.sim.world.insert_one(entity, Stride(0)).unwrap();
        }
        if self.random.bool() {
            let velocity = Velocity(self.random.f32() * 2.0 - 1.0, self.random.f32() * 2.0 - 1.0);
            self.sim.world.insert_one(entity, velocity).unwrap();
        }
        entity
    }

    pub fn toggle<T: Component>(&mut self, entity: Entity, value: T) {
        if self.random.u8(..3) == 0 {
            let _ = self.sim.world.remove_one::<T>(entity);
        } else {
            self.sim.world.insert_one(entity, value).unwrap();
        }
    }

    fn rules(&mut self, entity: Entity, edit: impl FnOnce(&mut Rules)) {
        let mut rules = self
            .sim
            .world
            .remove_one::<Rules>(entity)
            .unwrap_or_default();
        edit(&mut rules);
        self.sim.world.insert_one(entity, rules).unwrap();
    }

    /// Changes one of the entity's components, its owner, or who sees it.
    pub fn edit(&mut self, entity: Entity, has_teams: bool) {
        let connection = self
            .random
            .choice(self.sim.server.connections().collect::<Vec<_>>());
        let (number, visible) = (
            self.random.u64(..),
            [None, Some(true), Some(false)][self.random.usize(..3)],
        );
        match self.random.u8(6..19) {
            6 => self.toggle(entity, Health(number as u16 % 3)),
            7 => self.toggle(entity, Frozen),
            8 => self.toggle(entity, Local),
            9 => {
                let label = self.text();
                self.toggle(entity, label);
            }
            10 => {
                let patrol = Order::Patrol {
                    radius: visible.map(|_| number as i64),
                    corners: [number as u8; 3],
                };
                self.toggle(
                    entity,
                    [Order::Idle, Order::Follow(NetId::from_bits(number)), patrol]
                        [number as usize % 3],
                );
            }
            11 => {
                let position = self.position();
                self.toggle(entity, position);
            }
            12 => self.toggle(entity, Secret(number)),
            13 => self.toggle(entity, Steering(number as i32)),
            14 => self.toggle(entity, Cargo((0..number as u32 % 500).collect())),
            15 => {
                _ = self.sim.server.set_owner(
                    &self.sim.world,
                    entity,
                    connection.filter(|_| visible.is_some()),
                )
            }
            16 if has_teams => {
                let team = self.random.u32(..2);
                self.rules(entity, |rules| rules.team = Some(team));
                self.sim
                    .world
                    .insert_one(entity, Scope::new().team(team).every(team * 3))
                    .unwrap();
            }
            17 => {
                self.rules(entity, |rules| rules.for_all = visible);
                self.sim
                    .server
                    .set_visibility(&self.sim.world, entity, visibility(visible))
                    .unwrap();
            }
            18 => {
                let Some(connection) = connection else { return };
                self.rules(entity, |rules| match visible {
                    Some(visible) => _ = rules.for_one.insert(connection, visible),
                    None => _ = rules.for_one.remove(&connection),
                });
                self.sim
                    .server
                    .set_visibility_for(&self.sim.world, entity, connection, visibility(visible))
                    .unwrap();
            }
            _ => {}
        }
    }

    pub fn simulate(&mut self, crowd: &[Entity]) {
        for _ in 0..crowd.len() / 100 {
            let entity = crowd[self.random.usize(..crowd.len())];
            self.sim.world.get::<&mut Position>(entity).unwrap().x += self.random.f32() * 8.0 - 4.0;
        }
        for (position, velocity) in self.sim.world.query_mut::<(&mut Position, &Velocity)>() {
            (position.x, position.y) = (position.x + velocity.0, position.y + velocity.1);
        }
        for (position, _) in self.sim.world.query_mut::<(&mut Position, &Secret)>() {
            position.x += self.random.f32() * 8.0 - 4.0;
        }
        for cargo in self.sim.world.query_mut::<&mut Cargo>() {
            match (
                self.random.u8(..12),
                self.random.usize(..cargo.0.len().max(1)),
            ) {
                (0, _) => cargo.0.push(self.random.u32(..)),
                (1, index) => cargo.0.insert(index, 1),
                (2, index) if !cargo.0.is_empty() => _ = cargo.0.set(index, self.random.u32(..)),
                (3, index) if !cargo.0.is_empty() => _ = cargo.0.remove(index),
                _ => {}
            }
        }
    }
}
