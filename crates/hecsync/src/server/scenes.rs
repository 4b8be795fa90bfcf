//! Scenes. The game loads them; the engine runs the handshake.

use std::sync::Arc;

use hecs::{Entity, World};

use super::Server;
use super::connection::Connection;
use super::frame::Occasion;
use crate::error::Error;
use crate::wire::{MAX_LIST, SceneOperation, ToClient, Wire};

#[derive(Debug, Default)]
pub(super) struct Scenes {
    /// Raised by each normal change, so that a Ready from before it can be told apart.
    pub counter: u32,
    /// Operations that the game has yet to finish on the server.
    pub loading: u32,
    main: Option<String>,
    additive: Vec<Arc<str>>,
}

impl Scenes {
    /// What a new connection must load, and how many operations that counts as.
    pub fn for_newcomer(&self, spectator: bool) -> (SceneOperation, u32) {
        if spectator || self.main.is_none() && self.additive.is_empty() {
            return (SceneOperation::Nothing, 0);
        }
        let additive = self.additive.iter().map(|name| name.to_string()).collect();
        (
            SceneOperation::Change {
                frame: 0,
                main: self.main.clone(),
                additive,
            },
            1,
        )
    }

    fn find(&self, name: &str) -> Result<usize, Error> {
        self.additive
            .iter()
            .position(|loaded| **loaded == *name)
            .ok_or_else(|| Error::UnknownScene(name.into()))
    }
}

impl Server {
    /// Changes to another main scene. All additive scenes are unloaded, all entities but the
    /// persistent ones despawn, and no connection is ready until it has loaded the new scene.
    ///
    /// Spawn the scene's entities and add its start positions, then call
    /// [`scene_loaded`](Self::scene_loaded). Clients' messages wait until then.
    pub fn change_scene(
        &mut self,
        world: &mut World,
        name: impl Into<String>,
    ) -> Result<(), Error> {
        self.listening()?;
        self.part.alone("a scene")?;
        self.run_frame(world, Occasion::Flush);
        self.despawn_where(world, |traits| {
            !traits.is_some_and(|traits| traits.meta.persistent)
        });
        self.leave_scenes(world, |_| true);
        let name = name.into();
        (self.scenes.main, self.scenes.counter) =
            (Some(name.clone()), self.scenes.counter.wrapping_add(1));
        self.scenes.additive.clear();
        self.scenes.loading += 1;
        self.starts.clear();
        self.announce(SceneOperation::Change {
            frame: self.capture.frame + 1,
            main: Some(name),
            additive: Vec::new(),
        });
        Ok(())
    }

    /// Adds a scene beside those that are loaded. Spawn its entities, put them into it with
    /// [`set_scene`](Self::set_scene), then call [`scene_loaded`](Self::scene_loaded).
    pub fn load_additive_scene(
        &mut self,
        world: &mut World,
        name: impl Into<String>,
    ) -> Result<(), Error> {
        self.listening()?;
        self.part.alone("a scene")?;
        let name = name.into();
        if self.scenes.find(&name).is_ok() || self.scenes.main.as_ref() == Some(&name) {
            return Err(Error::SceneLoaded(name));
        }
        if self.scenes.additive.len() == MAX_LIST {
            return Err(Error::InvalidSetting("at most 4,096 scenes can be loaded"));
        }
        self.run_frame(world, Occasion::Flush);
        self.scenes.additive.push(name.as_str().into());
        self.scenes.loading += 1;
        self.announce(SceneOperation::Load(name));
        Ok(())
    }

    /// Unloads an additive scene, and despawns its entities but for the persistent ones.
    pub fn unload_additive_scene(&mut self, world: &mut World, name: &str) -> Result<(), Error> {
        self.listening()?;
        let index = self.scenes.find(name)?;
        self.run_frame(world, Occasion::Flush);
        self.scenes.additive.remove(index);
        self.despawn_where(world, |t| {
            t.is_some_and(|t| t.scene.as_deref() == Some(name) && !t.meta.persistent)
        });
        self.leave_scenes(world, |scene| scene == name);
        self.announce(SceneOperation::Unload(name.into()));
        Ok(())
    }

    /// Says that the game has finished a [`change_scene`](Self::change_scene) or a
    /// [`load_additive_scene`](Self::load_additive_scene) on the server.
    pub fn scene_loaded(&mut self) -> Result<(), Error> {
        self.scenes.loading = self
            .scenes
            .loading
            .checked_sub(1)
            .ok_or(Error::NotLoading)?;
        self.edited = true;
        Ok(())
    }

    /// The main scene, then the additive ones in the order of their loading.
    pub fn scenes(&self) -> impl Iterator<Item = &str> {
        self.scenes
            .main
            .as_deref()
            .into_iter()
            .chain(self.scenes.additive.iter().map(|name| &**name))
    }

    /// Puts an entity into a loaded scene. Entities start in the main one.
    pub fn set_scene(&mut self, world: &World, entity: Entity, name: &str) -> Result<(), Error> {
        let is_main = self.scenes.main.as_deref() == Some(name);
        let scene = if is_main {
            None
        } else {
            Some(self.scenes.additive[self.scenes.find(name)?].clone())
        };
        self.traits_mut(world, entity)
            .map(|traits| traits.scene = scene)
    }

    /// Whether the entity outlasts its scene, keeping its id and owner. It then joins the main one.
    pub fn set_persistent(
        &mut self,
        world: &World,
        entity: Entity,
        persistent: bool,
    ) -> Result<(), Error> {
        self.traits_mut(world, entity)
            .map(|traits| traits.meta.persistent = persistent)
    }

    fn leave_scenes(&mut self, world: &World, is_gone: impl Fn(&str) -> bool) {
        let stranded = |entity: &Entity| {
            self.traits(world, *entity)
                .and_then(|t| t.scene.as_deref())
                .is_some_and(&is_gone)
        };
        for entity in world
            .iter()
            .map(|entity| entity.entity())
            .filter(stranded)
            .collect::<Vec<_>>()
        {
            if let Ok(traits) = self.traits_mut(world, entity) {
                traits.scene = None;
            }
        }
    }

    fn announce(&mut self, operation: SceneOperation) {
        let is_change = matches!(operation, SceneOperation::Change { .. });
        let bytes = ToClient::Scene {
            scene: self.scenes.counter,
            operation,
        }
        .encode();
        for (link, session) in self.connections.iter_mut().filter_map(Connection::session) {
            if !session.observer.spectator {
                session.observer.send_in_order(link, &bytes);
                session.observer.ready &= !is_change;
                session.loads += 1;
            }
        }
    }
}
