//! What `mixed` adds to its motion: names, lists, private values, changing markers and RPCs.

use fastrand::Rng;
use hecsync::{
    ComponentSettings, ProtocolBuilder, Replicate, RpcContext, Server, SyncList,
    hecs::{Entity, EntityBuilder, World},
    rpcs,
};

use super::{
    Bench, CallLog,
    markers::{Marker, markers},
    scene::Health,
};
use crate::workload::Workload;

const NAMED: f64 = 0.05;
const NAME_BYTES: usize = 24;
const WITH_LIST: f64 = 0.01;
const LIST_ITEMS: usize = 8;
/// The shares of entities that, at each tick, gain or lose a marker, and have an RPC called.
const TOGGLED: f64 = 0.002;
const CALLED: f64 = 0.002;

#[derive(Replicate, PartialEq)]
struct Name(String);

#[derive(Replicate, PartialEq)]
struct Inventory(SyncList<u32>);

/// Only its owner may read it.
#[derive(Replicate, PartialEq)]
struct Wallet(u32);

#[rpcs]
impl Health {
    #[client_rpc]
    fn hit(context: &mut RpcContext<CallLog>, number: u32) {
        CallLog::record(context, number);
    }
}

/// The components that a slot's entity has besides the usual ones.
#[derive(Clone, Copy, Default)]
struct Extras {
    name: bool,
    inventory: bool,
    wallet: bool,
}

pub(super) struct Gameplay {
    rng: Rng,
    markers: &'static [Marker],
    extras: Vec<Extras>,
    /// Every slot, in the order that the last draw left.
    slots: Vec<usize>,
    called: Vec<Entity>,
    calls_sent: u32,
}

impl Gameplay {
    pub fn new(workload: &Workload, viewers: &[usize]) -> Self {
        let mut gameplay = Self {
            // The motion draws from the seed itself.
            rng: Rng::with_seed(workload.seed).fork(),
            markers: markers(workload.archetypes),
            extras: vec![Extras::default(); workload.entities],
            slots: (0..workload.entities).collect(),
            called: Vec::new(),
            calls_sent: 0,
        };
        for index in 0..gameplay.draw(NAMED) {
            gameplay.extras[gameplay.slots[index]].name = true;
        }
        for index in 0..gameplay.draw(WITH_LIST) {
            gameplay.extras[gameplay.slots[index]].inventory = true;
        }
        for &slot in viewers {
            gameplay.extras[slot].wallet = true;
        }
        gameplay
    }

    pub fn register(protocol: ProtocolBuilder) -> ProtocolBuilder {
        protocol
            .component::<Name>()
            .component::<Inventory>()
            .component_with(ComponentSettings::<Wallet>::new().owner_only())
            .rpcs::<Health>()
    }

    pub fn check(bench: Bench) -> Bench {
        bench
            .check(Name::eq)
            .check(Inventory::eq)
            .check_owner_only(Wallet::eq)
    }

    pub fn add_extras(&mut self, entity: &mut EntityBuilder, slot: usize) {
        let (extras, rng) = (self.extras[slot], &mut self.rng);
        if extras.name {
            entity.add(Name((0..NAME_BYTES).map(|_| rng.alphabetic()).collect()));
        }
        if extras.inventory {
            entity.add(Inventory((0..LIST_ITEMS).map(|_| rng.u32(..)).collect()));
        }
        if extras.wallet {
            entity.add(Wallet(rng.u32(..)));
        }
    }

    /// Toggles markers and picks the tick's calls. `entities` has the entity in each slot.
    pub fn step(
        &mut self,
        world: &mut World,
        entities: &[Entity],
        mut changed: impl FnMut(Entity),
    ) {
        for index in 0..self.draw(TOGGLED) {
            if let Some(marker) = self.rng.choice(self.markers) {
                (marker.toggle)(world, entities[self.slots[index]]);
                changed(entities[self.slots[index]]);
            }
        }
        let count = self.draw(CALLED);
        self.called.clear();
        (self.called).extend(self.slots[..count].iter().map(|&slot| entities[slot]));
    }

    pub fn send_calls(&mut self, server: &mut Server) -> Result<(), hecsync::Error> {
        for &entity in &self.called {
            Health::hit(server, entity, self.calls_sent)?;
            self.calls_sent += 1;
        }
        Ok(())
    }

    pub fn called(&self) -> &[Entity] {
        &self.called
    }

    /// Moves a random share of the slots to the front, and returns how many those are.
    fn draw(&mut self, share: f64) -> usize {
        let count = (self.slots.len() as f64 * share).round() as usize;
        for drawn in 0..count {
            let pick = self.rng.u64(drawn as u64..self.slots.len() as u64);
            self.slots.swap(drawn, pick as usize);
        }
        count
    }
}
