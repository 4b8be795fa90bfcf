//! What one predicted entity was at each recent tick.

use std::collections::BTreeMap;

use hecs::{Entity, World};

use super::ops::{Saved, States, impose, states};
use crate::ids::FrameNumber;
use crate::protocol::Registry;

struct Entry {
    values: Vec<Saved>,
    /// The server's, if it is confirmed.
    states: States,
    is_confirmed: bool,
}

/// What a confirmation meant.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Verdict {
    Match,
    Mismatch,
    /// Nothing was predicted for that tick.
    Unpredicted,
}

#[derive(Default)]
pub(super) struct History {
    entries: BTreeMap<i64, Entry>,
    /// The server's frame of its last confirmation.
    pub checked: Option<FrameNumber>,
}

impl History {
    /// Takes the server's `states` for a tick. The world must hold them.
    pub fn confirm(
        &mut self,
        (registry, world, entity): (&Registry, &World, Entity),
        tick: i64,
        states: States,
    ) -> Verdict {
        let Some(entry) = self.entries.get_mut(&tick) else {
            let values = registry.prediction.save(world, entity);
            self.entries.insert(
                tick,
                Entry {
                    values,
                    states,
                    is_confirmed: true,
                },
            );
            return Verdict::Unpredicted;
        };
        let verdict = if entry.states == states {
            Verdict::Match
        } else {
            Verdict::Mismatch
        };
        (entry.states, entry.is_confirmed) = (states, true);
        verdict
    }

    /// Forgets what was predicted after `tick`.
    pub fn roll_back(&mut self, tick: i64) {
        (self
            .entries
            .extract_if(tick + 1.., |_, entry| !entry.is_confirmed))
        .for_each(drop);
    }

    pub fn has(&self, tick: i64) -> bool {
        self.entries.contains_key(&tick)
    }

    /// Makes the entity what it was at `tick`. Returns false if it has no entry for that.
    pub fn restore(
        &mut self,
        registry: &Registry,
        world: &mut World,
        entity: Entity,
        tick: i64,
    ) -> bool {
        let Some(entry) = self.entries.get(&tick) else {
            return false;
        };
        registry.prediction.restore(world, entity, &entry.values);
        if entry.is_confirmed {
            self.record(registry, world, entity, tick);
        }
        true
    }

    /// Keeps what a step has made of the entity, unless the server has said otherwise.
    pub fn record(&mut self, registry: &Registry, world: &mut World, entity: Entity, tick: i64) {
        match self
            .entries
            .get_mut(&tick)
            .filter(|entry| entry.is_confirmed)
        {
            Some(entry) => {
                impose(registry, world, entity, &entry.states);
                entry.values = registry.prediction.save(world, entity);
            }
            None => {
                let values = registry.prediction.save(world, entity);
                let states = states(registry, world, entity);
                self.entries.insert(
                    tick,
                    Entry {
                        values,
                        states,
                        is_confirmed: false,
                    },
                );
            }
        }
    }

    pub fn forget_before(&mut self, tick: i64) {
        (self.entries.extract_if(..tick, |_, _| true)).for_each(drop);
    }

    /// The saved value at this place for `tick`.
    pub fn value<T: 'static>(&self, tick: i64, place: usize) -> Option<&T> {
        self.entries
            .get(&tick)?
            .values
            .get(place)?
            .as_ref()?
            .downcast_ref()
    }
}
