//! The client's half of the scene and player handshake.

use super::{Client, ClientEvent, SceneChange, Site};
use crate::error::Error;
use crate::wire::{SceneOperation, ToServer};

/// The scene operation that the game is busy with.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Loading {
    Normal,
    Additive,
}

impl Client {
    pub(super) fn begin_scene(
        &mut self,
        site: &mut Site<'_>,
        counter: u32,
        operation: SceneOperation,
    ) {
        self.scene_counter = counter;
        let (loading, change) = match operation {
            SceneOperation::Nothing => return self.enter(Loading::Normal),
            SceneOperation::Load(name) => (Loading::Additive, SceneChange::LoadAdditive(name)),
            SceneOperation::Unload(name) => (Loading::Additive, SceneChange::UnloadAdditive(name)),
            SceneOperation::Change {
                frame,
                main,
                additive,
            } => {
                (self.ready, self.replicas.scene_frame) = (false, frame);
                self.replicas.newest.frame = self.replicas.newest.frame.max(frame);
                self.despawn_where(site, |source| {
                    source.moment.frame < frame && !source.meta().persistent
                });
                (
                    Loading::Normal,
                    SceneChange::Normal(main.into_iter().chain(additive).collect()),
                )
            }
        };
        if site.host.is_some() {
            // The server reads this only when its own load is done, which the host shares.
            self.finish_loading(loading);
        } else {
            self.loading = Some(loading);
            self.events.push(ClientEvent::Scene(change));
        }
    }

    /// Says that the game has done what [`ClientEvent::Scene`] asked. Ready and AddPlayer follow
    /// by themselves, as the settings say.
    pub fn scene_loaded(&mut self) -> Result<(), Error> {
        self.listening()?;
        let loading = self.loading.take().ok_or(Error::NotLoading)?;
        self.finish_loading(loading);
        Ok(())
    }

    fn finish_loading(&mut self, loading: Loading) {
        self.post(&ToServer::Loaded);
        self.enter(loading);
    }

    fn enter(&mut self, loaded: Loading) {
        let auto_player = self
            .settings
            .auto_player
            .unwrap_or(self.protocol.0.player_prefab.is_some());
        // Both calls fail exactly where they are not due.
        if self.settings.auto_ready {
            let _ = self.send_ready();
        }
        if auto_player && loaded == Loading::Normal {
            let _ = self.request_player();
        }
    }

    /// Tells the server to start sending entities. Needed only without
    /// [`auto_ready`](crate::ClientSettings::auto_ready).
    pub fn send_ready(&mut self) -> Result<(), Error> {
        self.listening()?;
        if self.ready {
            return Err(Error::AlreadyReady);
        } else if self.loading.is_some() {
            return Err(Error::Loading);
        }
        self.ready = true;
        self.post(&ToServer::Ready {
            scene: self.scene_counter,
        });
        Ok(())
    }

    /// Whether Ready was sent since the last scene change.
    pub fn is_ready(&self) -> bool {
        self.ready
    }

    /// Asks the server for a player. [`ClientEvent::LocalPlayer`] follows.
    pub fn request_player(&mut self) -> Result<(), Error> {
        self.playing()?;
        if !self.ready {
            return Err(Error::NotReady);
        } else if self.player.is_some() {
            return Err(Error::HasPlayer);
        }
        self.post(&ToServer::AddPlayer {
            scene: self.scene_counter,
        });
        Ok(())
    }
}
