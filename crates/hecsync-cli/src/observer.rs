//! One observer of a source.

use anyhow::bail;
use hecsync::{ClientEvent, UdpClient, hecs::World};

use crate::components::SourceInfo;

/// A tick of the source that the observer's world equals.
#[derive(Clone, Copy)]
pub struct WholeTick {
    pub tick: u64,
    pub is_last: bool,
}

pub struct Observer {
    pub client: UdpClient,
    pub world: World,
    /// The last whole tick, and how many there have been.
    pub newest: Option<WholeTick>,
    pub whole_ticks: u64,
}

impl Observer {
    pub fn new(client: UdpClient) -> Self {
        Self {
            client,
            world: World::new(),
            newest: None,
            whole_ticks: 0,
        }
    }

    /// Applies what has come, up to the next whole tick. Losing the server is an error.
    pub fn next_tick(&mut self) -> anyhow::Result<Option<WholeTick>> {
        loop {
            let mut whole = None;
            for event in self.client.receive_tick(&mut self.world) {
                match event {
                    ClientEvent::Tick(tick) => whole = Some(tick),
                    ClientEvent::Disconnected(reason) => bail!(reason),
                    _ => {}
                }
            }
            let Some(tick) = whole else {
                return Ok(None);
            };
            // A tick may come again while the source waits.
            let is_new = self.newest.is_none_or(|newest| tick > newest.tick);
            // A source has no `SourceInfo` before it starts, and a user's server never has one.
            let info = SourceInfo::seen_by(&self.client);
            if is_new && (info.is_some() || !SourceInfo::is_in(&self.client)) {
                let is_last = info.is_some_and(|info| info.last_tick == Some(tick));
                self.newest = Some(WholeTick { tick, is_last });
                self.whole_ticks += 1;
                return Ok(self.newest);
            }
        }
    }

    pub fn holds_last_tick(&self) -> bool {
        self.newest.is_some_and(|newest| newest.is_last)
    }
}
