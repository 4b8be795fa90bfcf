//! A trace as a source.

use hecsync::hecs::{Entity, EntityBuilder, World};

use super::simulation::{Part, Simulation};
use crate::{
    components::{Metres, SourceId, SourceName},
    trace::Trace,
};

/// A longer run of ticks without rows is cut to its first, so that no trace idles for ever.
const MAX_EMPTY_TICKS: u64 = 1_000;

pub struct Replay {
    trace: Trace,
    /// The ticks from one that is played to the next.
    stride: u64,
    next_row: usize,
    tick: Option<u64>,
    /// The entities of the current tick, sorted by id as its rows are.
    alive: Vec<(i64, Entity)>,
    previous: Vec<(i64, Entity)>,
}

impl Replay {
    pub fn new(trace: Trace, stride: u64) -> Self {
        Self {
            trace,
            stride,
            next_row: 0,
            tick: None,
            alive: Vec::new(),
            previous: Vec::new(),
        }
    }
}

impl Simulation for Replay {
    fn advance(&mut self, world: &mut World, _: Option<&Part<'_>>) -> u64 {
        let ahead = &self.trace.rows()[self.next_row..];
        let next_filled = ahead.first().map_or(0, |row| row.tick);
        let tick = match self.tick {
            Some(tick)
                if !self.alive.is_empty()
                    || next_filled <= tick + MAX_EMPTY_TICKS * self.stride =>
            {
                tick + self.stride
            }
            _ => next_filled,
        };
        self.tick = Some(tick);

        std::mem::swap(&mut self.alive, &mut self.previous);
        let mut previous = self.previous.drain(..).peekable();
        for row in ahead.iter().take_while(|row| row.tick == tick) {
            while let Some((_, gone)) = previous.next_if(|&(id, _)| id < row.id) {
                let _ = world.despawn(gone);
            }
            let place = Metres(row.position);
            let entity = match previous.next_if(|&(id, _)| id == row.id) {
                Some((_, entity)) => {
                    if let Ok(current) = world.query_one_mut::<&mut Metres>(entity) {
                        *current = place;
                    }
                    entity
                }
                None => {
                    let mut entity = EntityBuilder::new();
                    entity.add_bundle(place.bundle(SourceId(row.id)));
                    if let Some(name) = self.trace.name(row.id) {
                        entity.add(SourceName(name.into()));
                    }
                    world.spawn(entity.build())
                }
            };
            self.alive.push((row.id, entity));
            self.next_row += 1;
        }
        for (_, gone) in previous {
            let _ = world.despawn(gone);
        }
        tick
    }

    fn stride(&self) -> u64 {
        self.stride
    }

    fn length(&self) -> u64 {
        let gaps = self
            .trace
            .rows()
            .array_windows()
            .map(|[row, next]| (next.tick - row.tick) / self.stride);
        1 + gaps
            .map(|gap| if gap > MAX_EMPTY_TICKS + 1 { 2 } else { gap })
            .sum::<u64>()
    }
}
