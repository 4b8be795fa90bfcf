//! The shooter for a person. With no argument it hosts on port 7777 of this machine, with
//! `--listen ADDR` on that address, and with an address alone it joins there.

#[path = "../arena.rs"]
mod arena;
#[path = "../netcode.rs"]
mod netcode;
mod peer;
#[path = "../rules.rs"]
mod rules;
mod screen;

use std::error::Error;

use hecsync::hecs::World;
use hecsync::{Client, Interpolator};
use macroquad::prelude::*;

use netcode::Controls;
use peer::Peer;
use rules::{Buy, Position, UseJeep};
use screen::Screen;

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

fn read_controls(client: &mut Client, screen: &mut Screen) -> Result {
    let axis = |less, more| i8::from(is_key_down(more)) - i8::from(is_key_down(less));
    let controls = client.input_mut::<Controls>()?;
    controls.walk = [axis(KeyCode::A, KeyCode::D), axis(KeyCode::W, KeyCode::S)];
    let (x, y) = mouse_position();
    controls.aim = (y - screen_height() / 2.0).atan2(x - screen_width() / 2.0);
    if is_mouse_button_pressed(MouseButton::Left) {
        controls.fire.press();
    }
    if is_mouse_button_pressed(MouseButton::Right) {
        controls.launch.press();
    }
    let asked = match get_last_key_pressed() {
        Some(KeyCode::B) => client.request(&Buy(50)),
        Some(KeyCode::E) => client.request(&UseJeep),
        _ => return Ok(()),
    };
    asked.err().inspect(|error| screen.say(error));
    Ok(())
}

async fn play() -> Result {
    let (mut world, mut screen) = (World::new(), Screen::default());
    let mut peer = match &Vec::from_iter(std::env::args().skip(1))[..] {
        [] => Peer::host("127.0.0.1:7777", &mut world)?,
        [flag, address] if flag == "--listen" => Peer::host(address, &mut world)?,
        [address] => Peer::join(address)?,
        _ => return Err("usage: shooter-window [ADDR | --listen ADDR]".into()),
    };
    let mut interpolator = Interpolator::default().component::<Position>();
    while !is_key_pressed(KeyCode::Escape) {
        read_controls(peer.client(), &mut screen)?;
        let events = peer.frame(&mut world)?;
        interpolator.update(peer.now(), peer.client(), &mut world);
        events.iter().for_each(|event| screen.note(event, &world));
        screen.draw(peer.client(), &world);
        next_frame().await;
    }
    Ok(())
}

fn window() -> Conf {
    Conf {
        window_title: "hecsync shooter".into(),
        window_width: 1000,
        window_height: 760,
        ..Conf::default()
    }
}

#[macroquad::main(window)]
async fn main() {
    if let Err(error) = play().await {
        eprintln!("error: {error}");
        std::process::exit(1);
    }
}
