//! The recent values of the rewound components.

use std::any::Any;
use std::collections::VecDeque;
use std::time::Duration;

use hecs::{Component, Entity, World};

use super::Rewindable;
use crate::capture::{Capture, Place};
use crate::ids::Tick;
use crate::protocol::Registry;
use crate::schema::NetId;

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
    pub place: Place,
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
        let keys = [entry.entity.id() as usize, entry.place.index()];
        for (index, key) in [&mut self.by_entity, &mut self.by_place]
            .into_iter()
            .zip(keys)
        {
            index.resize(index.len().max(key + 1), NONE);
            index[key] = self.entries.len() as u32;
        }
        self.entries.push(entry);
    }
}

pub(crate) struct TypedHistory<T> {
    /// Oldest first.
    ticks: VecDeque<PastTick<T>>,
    round: fn(&mut T),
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
        (self.round)(&mut value);
        value
    }
}

trait History: Any + Send + Sync {
    fn record(&mut self, world: &mut World, capture: &Capture, tick: Tick, kept: usize);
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
                    place,
                    parent: capture.meta(id).parent,
                    value: value.clone(),
                });
            }
        }
        self.ticks.push_back(past);
    }
}

/// Makes the history of one component.
pub(crate) struct HistoryFactory(Box<dyn Fn() -> Box<dyn History> + Send + Sync>);

impl HistoryFactory {
    pub fn new<T: Component + Clone>(round: fn(&mut T)) -> Self {
        Self(Box::new(move || {
            Box::new(TypedHistory {
                ticks: VecDeque::new(),
                round,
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

    pub fn of<T: Any>(&self) -> Option<&TypedHistory<T>> {
        self.0
            .iter()
            .find_map(|history| (&**history as &dyn Any).downcast_ref())
    }
}
