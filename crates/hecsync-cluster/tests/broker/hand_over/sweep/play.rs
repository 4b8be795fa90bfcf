//! What the nodes' game does in a history.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use hecsync::hecs::Entity;
use hecsync::{ConnectionId, NetId, Replicated, Target, Visibility};
use hecsync_cluster::HandOverError;

use super::ledger::Ledger;
use crate::hand_over::cluster::{Game, SimNode};
use crate::hand_over::game::{Notices, Position, Purse, STRIP, Stamp, Velocity};

const MONEY: u64 = 1_000_000;

/// What an entity is for. One that is not listed is a player.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// It pays and is paid, and calls its observers.
    Trader,
    /// It goes wherever its parent goes.
    Child(NetId),
    /// It despawns on its first arrival.
    Mayfly,
    /// It is hidden from one client after another.
    Secret,
}

pub struct Play {
    pub ledger: Ledger,
    pub roles: BTreeMap<NetId, Role>,
    pub hidden: BTreeSet<(ConnectionId, NetId)>,
    /// How many RPCs each entity has called.
    pub notices: BTreeMap<NetId, u32>,
    pub is_playing: bool,
    /// Whether no node ever goes on without another, so that each ghost is of the last tick.
    is_lockstep: bool,
    pub nodes: u16,
    random: Rng,
}

impl Play {
    pub fn new(nodes: u16, is_lockstep: bool, random: Rng) -> Self {
        Self {
            ledger: Ledger::default(),
            roles: BTreeMap::new(),
            hidden: BTreeSet::new(),
            notices: BTreeMap::new(),
            is_playing: true,
            is_lockstep,
            nodes,
            random,
        }
    }

    pub fn populate(&mut self, node: &mut SimNode) {
        for _ in 0..self.random.u8(2..6) {
            let trader = self.spawn(node, Role::Trader);
            if self.random.u8(..3) == 0 {
                let child = self.spawn(node, Role::Child(trader));
                node.set_parent(child, trader);
            }
        }
        self.spawn(node, Role::Secret);
    }

    fn spawn(&mut self, node: &mut SimNode, role: Role) -> NetId {
        let at = Position(self.somewhere(), 0.0);
        let id = node.spawn(
            at,
            (
                Purse(MONEY),
                Notices(0),
                Stamp(node.node.current_tick() + 1),
            ),
        );
        self.ledger.mint(node, id, MONEY);
        self.roles.insert(id, role);
        id
    }

    fn somewhere(&mut self) -> f64 {
        self.random.u16(..self.nodes * STRIP as u16).into()
    }

    fn act(&mut self, node: &mut SimNode, id: NetId, entity: Entity) {
        let role = self.roles.get(&id).copied();
        match (self.random.u8(..12), role) {
            (0, _) => node.world.get::<&mut Position>(entity).unwrap().0 = self.somewhere(),
            (1 | 2, _) => {
                // It heads for a border, and then crosses that back and forth.
                let x = node.world.get::<&Position>(entity).unwrap().0;
                let border = (x / STRIP).round().clamp(1.0, f64::from(self.nodes - 1)) * STRIP;
                let speed = f64::from(self.random.u8(1..12)).copysign(border - x);
                node.world.insert_one(entity, Velocity(speed, 0.0)).unwrap();
            }
            (3 | 4, _) => {
                match node
                    .node
                    .hand_over(&node.world, entity, self.random.u16(..self.nodes))
                {
                    Ok(()) | Err(HandOverError::UnknownNode(_)) => {}
                    Err(error) => assert!(
                        error == HandOverError::HasParent && matches!(role, Some(Role::Child(_)))
                    ),
                }
            }
            (5..8, Some(Role::Trader | Role::Child(_))) => {
                let number = node.world.get::<&Notices>(entity).unwrap().0 + 1;
                node.world.insert_one(entity, Notices(number)).unwrap();
                self.notices.insert(id, number);
                Position::notice(&mut *node.node, entity, Target::NotServer, number).unwrap();
            }
            (8..11, Some(Role::Trader)) => self.pay_a_ghost(node, entity),
            (5, Some(Role::Secret)) => {
                let connections = Vec::from_iter(node.node.connections());
                if let Some(connection) = self.random.choice(connections) {
                    (node.node.set_visibility_for(
                        &node.world,
                        entity,
                        connection,
                        Visibility::Hidden,
                    ))
                    .unwrap();
                    self.hidden.insert((connection, id));
                }
            }
            (11, Some(Role::Trader)) if self.random.u8(..4) == 0 => {
                _ = self.spawn(node, Role::Mayfly)
            }
            _ => {}
        }
    }

    fn pay_a_ghost(&mut self, node: &mut SimNode, payer: Entity) {
        let ghosts = node.node.ghosts_mut();
        let mut traders = Vec::from_iter(
            (ghosts.query::<(Entity, &Replicated)>().iter())
                .map(|(ghost, marker)| (marker.id().unwrap(), ghost)),
        );
        traders.retain(|(id, _)| self.roles.get(id) == Some(&Role::Trader));
        if let Some((id, ghost)) = self.random.choice(traders) {
            let amount = self.random.u64(1..100);
            node.world.get::<&mut Purse>(payer).unwrap().0 -= amount;
            Position::pay(
                ghosts,
                ghost,
                self.ledger.call(node.me.process, id, amount),
                amount,
            )
            .unwrap();
        }
    }

    fn check_ghosts(&self, node: &SimNode) {
        let ghosts = node.node.ghosts();
        for (ghost, marker, stamp) in ghosts.query::<(Entity, &Replicated, &Stamp)>().iter() {
            let (id, tick) = (marker.id().unwrap(), ghosts.tick(ghost).unwrap());
            assert!(node.entity(id).is_none(), "M12: {id} is in both worlds");
            assert_eq!(
                stamp.0, tick,
                "M12: the ghost of {id} is of another tick than it says"
            );
            assert!(
                !self.is_lockstep || tick == node.node.current_tick(),
                "M12: the ghost of {id} is of tick {tick}"
            );
        }
    }
}

impl Game for Play {
    fn observe(&mut self, node: &mut SimNode) {
        for id in self.ledger.observe(node) {
            let entity = node.entity(id).unwrap();
            match self.roles.get(&id) {
                Some(Role::Mayfly) => {
                    self.ledger.burn(id);
                    node.node.despawn(&mut node.world, entity).unwrap();
                }
                Some(&Role::Child(parent)) => {
                    let here = node.node.parent(&node.world, entity);
                    assert!(
                        here.is_some() && here == node.entity(parent),
                        "M10: {id} came without {parent}"
                    );
                }
                _ => {}
            }
        }
    }

    fn play(&mut self, node: &mut SimNode) {
        self.check_ghosts(node);
        let end = STRIP * f64::from(self.nodes);
        for (at, velocity) in node.world.query_mut::<(&Position, &mut Velocity)>() {
            if !self.is_playing || !(0.0..end).contains(&at.0) {
                *velocity = Velocity(0.0, 0.0);
            }
        }
        for id in node.ids() {
            if self.is_playing && self.random.bool() {
                self.act(node, id, node.entity(id).unwrap());
            }
        }
        self.ledger.count(node);
    }
}
