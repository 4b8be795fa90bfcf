//! Where new players start, and what becomes of old ones.

use hecs::{DynamicBundle, EntityBuilder};
use xxhash_rust::xxh64::xxh64;

use super::settings::{ServerSettings, StartOrder};

/// What becomes of an entity that stops being a connection's player.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum OldPlayer {
    /// The connection goes on owning it.
    KeepOwned,
    /// It passes to the server.
    GiveToServer,
    /// It is despawned.
    Despawn,
}

type Start = Box<dyn Fn(&mut EntityBuilder) + Send + Sync>;

#[derive(Default)]
pub(super) struct StartPositions {
    starts: Vec<Start>,
    cursor: usize,
    draws: u64,
}

impl StartPositions {
    pub fn add<B: DynamicBundle + Clone + Send + Sync + 'static>(&mut self, components: B) {
        let start = move |builder: &mut EntityBuilder| _ = builder.add_bundle(components.clone());
        self.starts.push(Box::new(start));
    }

    pub fn clear(&mut self) {
        self.starts.clear();
        self.cursor = 0;
    }

    /// The components of the next start position, if there is any.
    pub fn pick(&mut self, settings: &ServerSettings) -> EntityBuilder {
        let draw = match settings.start_order {
            StartOrder::RoundRobin => self.cursor as u64,
            StartOrder::Random => xxh64(&self.draws.to_le_bytes(), settings.seed),
        };
        let mut builder = EntityBuilder::new();
        if let Some(index) = draw.checked_rem(self.starts.len() as u64) {
            (self.cursor, self.draws) = (index as usize + 1, self.draws + 1);
            self.starts[index as usize](&mut builder);
        }
        builder
    }
}
