//! The loaded scenes. The game loads them; the engine runs the handshake.

use std::sync::Arc;

use super::connections::Connections;
use crate::checkpoint::Header;
use crate::error::Error;
use crate::ids::FrameNumber;
use crate::schema::NetId;
use crate::slow_load::LoadTimer;
use crate::wire::{MAX_LIST, SceneOperation, ToClient, WireFormat};

#[derive(Debug, Default)]
pub(super) struct Scenes {
    /// Raised by each normal change, so that a Ready from before it can be told apart.
    counter: u32,
    /// Operations that the game has yet to finish on the server.
    loading: u32,
    pub load_timer: LoadTimer,
    main: Option<String>,
    additive: Vec<Arc<str>>,
}

impl Scenes {
    /// With these scenes loaded, as a checkpoint had them.
    pub fn restored(header: &Header) -> Self {
        let additive = header.additive_scenes.iter().take(MAX_LIST);
        Self {
            main: header.main_scene.clone(),
            additive: additive.map(|name| name.as_str().into()).collect(),
            ..Self::default()
        }
    }

    pub fn header(&self, next_id: NetId) -> Header {
        Header {
            next_id,
            main_scene: self.main.clone(),
            additive_scenes: self.additive.iter().map(|name| name.to_string()).collect(),
            epochs: Vec::new(),
        }
    }

    pub fn counter(&self) -> u32 {
        self.counter
    }

    pub fn is_loading(&self) -> bool {
        self.loading > 0
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        let additive = self.additive.iter().map(|name| &**name);
        self.main.as_deref().into_iter().chain(additive)
    }

    /// What a new connection must load.
    pub fn initial_operation(&self, spectator: bool) -> SceneOperation {
        if spectator || self.names().next().is_none() {
            return SceneOperation::Nothing;
        }
        SceneOperation::Change {
            frame: FrameNumber::NONE,
            main: self.main.clone(),
            additive: self.additive.iter().map(|name| name.to_string()).collect(),
        }
    }

    pub fn find_additive(&self, name: &str) -> Result<Arc<str>, Error> {
        let found = self.additive.iter().find(|loaded| ***loaded == *name);
        (found.cloned()).ok_or_else(|| Error::UnknownScene(name.into()))
    }

    /// A loaded scene as entities name it: nothing for the main one.
    pub fn find(&self, name: &str) -> Result<Option<Arc<str>>, Error> {
        let is_additive = self.main.as_deref() != Some(name);
        is_additive.then(|| self.find_additive(name)).transpose()
    }

    pub fn check_loadable(&self, name: &str) -> Result<(), Error> {
        if self.find(name).is_ok() {
            return Err(Error::SceneLoaded(name.into()));
        }
        if self.additive.len() == MAX_LIST {
            return Err(Error::InvalidSetting("at most 4,096 scenes can be loaded"));
        }
        Ok(())
    }

    /// Replaces all scenes with `name`, whose entities are captured from `frame` on.
    pub fn change(&mut self, name: String, frame: FrameNumber, connections: &mut Connections) {
        (self.main, self.counter) = (Some(name.clone()), self.counter.wrapping_add(1));
        self.additive.clear();
        self.loading += 1;
        let operation = SceneOperation::Change {
            frame,
            main: Some(name),
            additive: Vec::new(),
        };
        self.announce(operation, connections);
    }

    pub fn load(&mut self, name: String, connections: &mut Connections) {
        self.additive.push(name.as_str().into());
        self.loading += 1;
        self.announce(SceneOperation::Load(name), connections);
    }

    pub fn unload(&mut self, name: &str, connections: &mut Connections) {
        self.additive.retain(|loaded| **loaded != *name);
        self.announce(SceneOperation::Unload(name.into()), connections);
    }

    pub fn finish_loading(&mut self) -> Result<(), Error> {
        self.loading = self.loading.checked_sub(1).ok_or(Error::NotLoading)?;
        Ok(())
    }

    fn announce(&self, operation: SceneOperation, connections: &mut Connections) {
        let is_change = matches!(operation, SceneOperation::Change { .. });
        let scene = self.counter;
        let bytes = ToClient::Scene { scene, operation }.encode();
        for (link, session) in connections.sessions_mut() {
            if !session.observer.recipient.spectator {
                session.observer.send_in_order(link, &bytes);
                session.observer.recipient.ready &= !is_change;
                session.loads += 1;
            }
        }
    }
}
