//! A client in Rust, with the game's own types, in a browser. `docs/browsers.md` says how to build it.
#![cfg(target_family = "wasm")]

#[path = "../game.rs"]
mod game;

use std::cell::RefCell;
use std::time::Duration;

use hecsync::ClientEvent;
use hecsync::hecs::{Entity, World};
use hecsync_web::WebClient;
use wasm_bindgen::prelude::*;

use game::{Goal, Position};

/// The page's handle on the game.
#[wasm_bindgen]
pub struct Game(RefCell<(WebClient, World)>);

#[wasm_bindgen]
impl Game {
    /// Joins the server at `url`.
    pub async fn join(url: String) -> Result<Game, JsError> {
        let client = WebClient::connect(&url, game::protocol()?).await?;
        Ok(Self(RefCell::new((client, World::new()))))
    }

    /// Receives until the connection ends, and says why it did. Arriving data drives this, so it goes
    /// on in a hidden tab.
    pub async fn run(&self) -> String {
        loop {
            let arrival = self.0.borrow().0.wait(Duration::from_millis(100));
            arrival.await;
            let (client, world) = &mut *self.0.borrow_mut();
            for event in client.receive(world) {
                if let ClientEvent::Disconnected(reason) = event {
                    return reason.to_string();
                }
            }
        }
    }

    /// Sends this page's player to a point.
    pub fn walk_to(&self, x: f32, y: f32) -> Result<(), JsError> {
        let (client, world) = &mut *self.0.borrow_mut();
        if let Some(player) = client.player() {
            Goal::walk_to(client, player, Position { x, y })?;
            client.flush(world);
        }
        Ok(())
    }

    /// For each player its x, its y, and 1 if it is this page's.
    pub fn players(&self) -> Vec<f32> {
        let (client, world) = &mut *self.0.borrow_mut();
        let players = world.query_mut::<(Entity, &Position)>().into_iter();
        players
            .flat_map(|(entity, at)| [at.x, at.y, client.owns(entity).into()])
            .collect()
    }
}
