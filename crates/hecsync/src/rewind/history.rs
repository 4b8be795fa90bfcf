//! The recent values of the rewound components.

use std::any::Any;
use std::collections::VecDeque;
use std::time::Duration;

use hecs::{Component, Entity, World};

use super::Rewindable;
use crate::capture::{Capture, Place};
use crate::ids::Tick;
use crate::protocol::{Registry, round};
use crate::schema::{Field, NetId};
#[cfg(feature = "cluster")]
use crate::snapshot::State;

/// What an index holds where there is no entry.
const NONE: u32 = u32::MAX;
const MAX_REWIND_TICKS: usize = 1024;

/// How many ticks must be stored for a rewind of up to `cap`.
pub(crate) fn kept_ticks(cap: Duration, tick_rate: f64) -> usize {
    ((cap.as_secs_f64() * tick_rate).ceil() as usize).min(MAX_REWIND_TICKS) + 1
}

pub(super) struct Entry<T> {
    pub id: NetId,
    pub entity: Entity,
    /// Nothing for a tick that it spent on another node.
    pub place: Option<Place>,
    pub parent: Option<NetId>,
    /// It is rounded only when it is asked for, which few are.
    value: T,
}

pub(super) struct PastTick<T> {
    pub tick: Tick,
    entries: Vec<Entry<T>>,
    by_entity: Vec<u32>,
    by_place: Vec<u32>,
}

impl<T> PastTick<T> {
    pub fn entries(&self) -> &[Entry<T>] {
        &self.entries
    }

    pub fn of_entity(&self, entity: Entity) -> Option<&Entry<T>> {
        let entry = self
            .entries
            .get(*self.by_entity.get(entity.id() as usize)? as usize);
        entry.filter(|entry| entry.entity == entity)
    }

    pub fn at_place(&self, place: Place) -> Option<&Entry<T>> {
        self.entries
            .get(*self.by_place.get(place.index())? as usize)
    }

    fn push(&mut self, entry: Entry<T>) {
        let keys = [
            Some(entry.entity.id() as usize),
            entry.place.map(Place::index),
        ];
        for (index, key) in [&mut self.by_entity, &mut self.by_place]
            .into_iter()
            .zip(keys)
        {
            let Some(key) = key else { continue };
            index.resize(index.len().max(key + 1), NONE);
            index[key] = self.entries.len() as u32;
        }
        self.entries.push(entry);
    }
}

pub(crate) struct TypedHistory<T> {
    /// Oldest first.
    ticks: VecDeque<PastTick<T>>,
    rounding: Rounding<T>,
}

/// What a history needs of its component's wire form.
pub(crate) struct Rounding<T> {
    pub round: fn(&mut T),
    #[cfg(feature = "cluster")]
    pub state: fn(&T) -> State,
    #[cfg(feature = "cluster")]
    pub value: fn(&State) -> Option<T>,
}

impl<T> Rounding<T> {
    pub fn new<M>() -> Self
    where
        T: Field<M>,
    {
        Self {
            round: round::<T, M>,
            #[cfg(feature = "cluster")]
            state: crate::protocol::state_of::<T, M>,
            #[cfg(feature = "cluster")]
            value: |state| T::read(state.lanes.get(..T::LANES)?, state.blobs.get(..T::BLOBS)?).ok(),
        }
    }
}

/// One entity's value at one tick, on its way to another server.
#[cfg(feature = "cluster")]
#[derive(Debug, Clone)]
pub(crate) struct PastValue {
    /// Counts the rewound components.
    pub history: u32,
    pub tick: Tick,
    pub parent: Option<NetId>,
    pub state: State,
}

impl<T: Clone> TypedHistory<T> {
    /// The last stored tick that is not after `tick`, or else the first, and the one after it.
    pub(super) fn around(&self, tick: Tick) -> Option<(&PastTick<T>, Option<&PastTick<T>>)> {
        let index = self
            .ticks
            .iter()
            .rposition(|past| tick.since(past.tick) >= 0)
            .unwrap_or(0);
        Some((self.ticks.get(index)?, self.ticks.get(index + 1)))
    }

    /// The value that clients were sent.
    pub(super) fn rounded(&self, entry: &Entry<T>) -> T {
        let mut value = entry.value.clone();
        (self.rounding.round)(&mut value);
        value
    }
}

trait History: Any + Send + Sync {
    fn record(&mut self, world: &mut World, capture: &Capture, tick: Tick, kept: usize);
    #[cfg(feature = "cluster")]
    fn export(&self, history: u32, entity: Entity, out: &mut Vec<PastValue>);
    #[cfg(feature = "cluster")]
    fn import(&mut self, id: NetId, entity: Entity, past: &PastValue);
}

impl<T: Component + Clone> History for TypedHistory<T> {
    fn record(&mut self, world: &mut World, capture: &Capture, tick: Tick, kept: usize) {
        while self
            .ticks
            .pop_back_if(|past| tick.since(past.tick) <= 0)
            .is_some()
        {}
        let spare = self
            .ticks
            .drain(..(self.ticks.len() + 1).saturating_sub(kept))
            .next_back();
        let (mut entries, mut by_entity, mut by_place) = spare
            .map(|past| (past.entries, past.by_entity, past.by_place))
            .unwrap_or_default();
        entries.clear();
        by_entity.fill(NONE);
        by_place.fill(NONE);
        let mut past = PastTick {
            tick,
            entries,
            by_entity,
            by_place,
        };
        for (entity, value) in world.query_mut::<(Entity, &T)>().with::<&Rewindable>() {
            if let Some((id, place)) = capture.place_of(entity) {
                past.push(Entry {
                    id,
                    entity,
                    place: Some(place),
                    parent: capture.meta(id).parent,
                    value: value.clone(),
                });
            }
        }
        self.ticks.push_back(past);
    }

    #[cfg(feature = "cluster")]
    fn export(&self, history: u32, entity: Entity, out: &mut Vec<PastValue>) {
        for past in &self.ticks {
            out.extend(past.of_entity(entity).map(|entry| PastValue {
                history,
                tick: past.tick,
                parent: entry.parent,
                state: (self.rounding.state)(&entry.value),
            }));
        }
    }

    #[cfg(feature = "cluster")]
    fn import(&mut self, id: NetId, entity: Entity, past: &PastValue) {
        if let Some(stored) = self
            .ticks
            .iter_mut()
            .find(|stored| stored.tick == past.tick)
            && let Some(value) = (self.rounding.value)(&past.state)
        {
            stored.push(Entry {
                id,
                entity,
                place: None,
                parent: past.parent,
                value,
            });
        }
    }
}

/// Makes the history of one component.
pub(crate) struct HistoryFactory(Box<dyn Fn() -> Box<dyn History> + Send + Sync>);

impl HistoryFactory {
    pub fn new<T: Component + Clone>(rounding: fn() -> Rounding<T>) -> Self {
        Self(Box::new(move || {
            Box::new(TypedHistory {
                ticks: VecDeque::new(),
                rounding: rounding(),
            })
        }))
    }
}

/// One for each rewound component.
pub(crate) struct Histories(Vec<Box<dyn History>>);

impl Histories {
    pub fn new(registry: &Registry) -> Self {
        Self(
            registry
                .ops
                .iter()
                .filter_map(|ops| Some(ops.rewound.as_ref()?.0()))
                .collect(),
        )
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Must follow the capture of `tick`. It keeps that and those before it, `kept` in all.
    pub fn record(&mut self, world: &mut World, capture: &Capture, tick: Tick, kept: usize) {
        self.0
            .iter_mut()
            .for_each(|history| history.record(world, capture, tick, kept));
    }

    #[cfg(feature = "cluster")]
    pub fn export(&self, entity: Entity) -> Vec<PastValue> {
        let mut values = Vec::new();
        (0..)
            .zip(&self.0)
            .for_each(|(index, history)| history.export(index, entity, &mut values));
        values
    }

    /// Ticks that this server has not kept are left out.
    #[cfg(feature = "cluster")]
    pub fn import(&mut self, id: NetId, entity: Entity, past: &PastValue) {
        if let Some(history) = self.0.get_mut(past.history as usize) {
            history.import(id, entity, past);
        }
    }

    pub fn of<T: Any>(&self) -> Option<&TypedHistory<T>> {
        self.0
            .iter()
            .find_map(|history| (&**history as &dyn Any).downcast_ref())
    }
}
