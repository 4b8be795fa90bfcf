//! A game for browsers: `cargo run --example browser -- FOLDER [ADDR]`.
//!
//! `FOLDER` has what `wasm-bindgen` made of `client`. `docs/browsers.md` has the commands.

mod game;

use std::error::Error;
use std::path::Path;
use std::time::Duration;
use std::{env, fs, io, thread};

use hecsync::UdpServer;
use hecsync::hecs::World;
use hecsync_web::{WebListener, WebSettings};

use game::{Goal, Position};

const METRES_PER_TICK: f32 = 0.5;

/// Serves each file in `folder`, and in its folders, under `prefix`.
fn add_files(mut settings: WebSettings, folder: &Path, prefix: &str) -> io::Result<WebSettings> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let name = format!("{prefix}/{}", entry.file_name().display());
        settings = match entry.file_type()?.is_dir() {
            true => add_files(settings, &entry.path(), &name)?,
            false => settings.file(&name, fs::read(entry.path())?),
        };
    }
    Ok(settings)
}

fn main() -> Result<(), Box<dyn Error>> {
    let folder = env::args()
        .nth(1)
        .ok_or("name the folder of the built client")?;
    let address = env::args().nth(2).unwrap_or("127.0.0.1:8080".into());
    let page = WebSettings::default().file("index.html", include_bytes!("index.html"));
    let settings = add_files(page, folder.as_ref(), "")?;

    // Native clients can join on this port, and play with the pages.
    let mut server = UdpServer::bind("127.0.0.1:0", game::protocol()?)?;
    let listener = WebListener::bind(address, server.acceptor(), settings)?;
    println!("browsers on {}", listener.url());

    let mut world = World::new();
    loop {
        server.receive(&mut world)?;
        for (at, Goal(goal)) in world.query_mut::<(&mut Position, &Goal)>() {
            let (dx, dy) = (goal.x - at.x, goal.y - at.y);
            let share = (METRES_PER_TICK / dx.hypot(dy)).min(1.0);
            (at.x, at.y) = (at.x + dx * share, at.y + dy * share);
        }
        server.tick(&mut world);
        thread::sleep(Duration::from_millis(33));
    }
}
