//! The client's side of recordings: handing out its chunks, and taking chunks from a file.

use std::sync::Arc;

use hecs::World;

use super::replicas::{Moment, Seat};
use super::{Client, ClientEvent, Site};
use crate::rpc::Stage;
use crate::snapshot::Decoded;

impl Client {
    /// Every replica exactly once, as chunks and their slots.
    pub(crate) fn seated_chunks(&self) -> impl Iterator<Item = (&Decoded, u64)> {
        let seated = self.replicas.blocks.values();
        let seated = seated.filter_map(|block| Some((block.chunk.as_deref()?, block.seated)));
        let loose = self
            .replicas
            .by_id
            .values()
            .filter_map(|replica| match &replica.seat {
                Seat::Loose(source) => Some((&*source.chunk, 1 << source.slot)),
                Seat::Block(..) => None,
            });
        seated.chain(loose).filter(|&(_, slots)| slots != 0)
    }

    /// Makes `blocks` the whole world at `tick`, which may be before the last.
    pub(crate) fn replay(
        &mut self,
        world: &mut World,
        (tick, tick_rate): (u64, f64),
        blocks: Vec<Option<Arc<Decoded>>>,
    ) -> Vec<ClientEvent> {
        let site = &mut Site {
            stage: Stage {
                world,
                game: &mut (),
            },
            host: None,
        };
        let moment = Moment {
            frame: self.replicas.newest.frame + 1,
            tick,
        };
        for (block, chunk) in blocks.iter().enumerate() {
            self.apply_chunk(site, block as u32, chunk.as_ref(), moment, 0);
        }
        // Hooks act on a live game: they may need its state, or call the server.
        self.changes.clear();
        self.settle_absences(site);
        (self.replicas.newest, self.replicas.whole) = (moment, Some(moment));
        self.pace.tick_rate = tick_rate;
        self.events.push(ClientEvent::Tick(tick));
        std::mem::take(&mut self.events)
    }
}
