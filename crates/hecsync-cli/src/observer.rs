//! One observer of a source.

use anyhow::bail;
use hecsync::{ClientEvent, UdpClient, hecs::World};

use crate::scene::SourceInfo;

/// A tick of the source that the observer's world equals.
#[derive(Clone, Copy)]
pub struct WholeTick {
    pub tick: u64,
    pub step: f64,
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
            // Before the source starts there is no step, and while it waits a tick may come again.
            let is_new = self.newest.is_none_or(|newest| tick > newest.tick);
            if let Some(SourceInfo { step, last_tick }) = self.source_info().filter(|_| is_new) {
                self.newest = Some(WholeTick {
                    tick,
                    step,
                    is_last: last_tick == Some(tick),
                });
                self.whole_ticks += 1;
                return Ok(self.newest);
            }
        }
    }

    /// A user's own server states no step and no end.
    fn source_info(&self) -> Option<SourceInfo> {
        let plain = SourceInfo {
            step: 1.0,
            last_tick: None,
        };
        if SourceInfo::is_in(&self.client) {
            SourceInfo::seen_by(&self.client)
        } else {
            Some(plain)
        }
    }

    pub fn holds_last_tick(&self) -> bool {
        self.newest.is_some_and(|newest| newest.is_last)
    }
}
