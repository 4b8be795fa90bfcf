//! Draws the world around the player.

use std::fmt::Display;

use hecsync::hecs::{Entity, EntityRef, World};
use hecsync::{Client, ClientEvent, Drawn};
use macroquad::prelude::*;

use crate::rules::*;

const PIXELS_PER_METRE: f32 = 18.0;
const FLASH_SECONDS: f64 = 0.25;
const TEAMS: [Color; 2] = [SKYBLUE, ORANGE];
const HELP: &str =
    "WASD: move   Left: shoot   Right: rocket   B: buy at the shop   E: jeep   Esc: quit";

#[derive(Default)]
pub struct Screen {
    /// Each with when it began, and its two ends. Those of a hit are the same.
    flashes: Vec<(f64, Position, Position)>,
    message: String,
}

/// Where an entity is drawn, in the world's coordinates.
fn place(world: &World, entity: Entity) -> Option<Position> {
    let drawn = world.get::<&Drawn<Position>>(entity).ok()?;
    let Position([x, y]) = drawn
        .parent()
        .map_or(Some(Position::default()), |parent| place(world, parent))?;
    Some(Position([x + drawn.0[0], y + drawn.0[1]]))
}

fn draw_entity(entity: EntityRef<'_>, at: Vec2) {
    let radius = BODY_RADIUS * PIXELS_PER_METRE;
    let health = entity
        .get::<&Health>()
        .map_or(1.0, |health| f32::from(health.0) / f32::from(FULL_HEALTH));
    if entity.has::<Shop>() {
        draw_circle_lines(at.x, at.y, REACH * PIXELS_PER_METRE, 1.5, GOLD);
        draw_text("SHOP", at.x - 21.0, at.y + 6.0, 24.0, GOLD);
    } else if entity.has::<Jeep>() {
        draw_rectangle_lines(at.x - 22.0, at.y - 14.0, 44.0, 28.0, 5.0, LIME);
    } else if entity.has::<Rocket>() {
        draw_circle(at.x, at.y, 4.0, YELLOW);
    } else if let Some(soldier) = entity.get::<&Soldier>() {
        draw_circle(at.x, at.y, radius + 2.0, TEAMS[soldier.team as usize % 2]);
        draw_rectangle(at.x - 12.0, at.y - 18.0, 24.0 * health, 3.0, GREEN);
    } else {
        draw_circle(
            at.x,
            at.y,
            radius,
            Color {
                a: 0.25 + 0.6 * health,
                ..RED
            },
        );
    }
}

impl Screen {
    pub fn say(&mut self, message: impl Display) {
        self.message = message.to_string();
    }

    pub fn note(&mut self, event: &ClientEvent, world: &World) {
        match event {
            ClientEvent::Effect(effect) => {
                let ends = match effect.get::<Shot>() {
                    Some(shot) => Some((shot.from, shot.from.moved(shot.aim, GUN_RANGE))),
                    None => place(world, effect.entity()).map(|at| (at, at)),
                };
                self.flashes
                    .extend(ends.map(|(from, to)| (get_time(), from, to)));
            }
            ClientEvent::Answer(answer) => match (answer.get::<Buy>(), answer.get::<UseJeep>()) {
                (Some(Ok(Price(price))), _) => self.say(format!("You paid {price} gold.")),
                (_, Some(Ok(IsDriving(is)))) => {
                    self.say(if *is { "You drive." } else { "You walk." })
                }
                (Some(Err(error)), _) | (_, Some(Err(error))) => self.say(error),
                _ => {}
            },
            _ => {}
        }
    }

    pub fn draw(&mut self, client: &Client, world: &World) {
        clear_background(Color::from_rgba(22, 26, 30, 255));
        let Some((player, centre)) = client
            .player()
            .and_then(|player| Some((player, place(world, player)?)))
        else {
            draw_text("Connecting...", 16.0, 30.0, 28.0, WHITE);
            return;
        };
        let middle = vec2(screen_width(), screen_height()) / 2.0;
        let pixel =
            |at: Position| middle + (Vec2::from(at.0) - Vec2::from(centre.0)) * PIXELS_PER_METRE;
        for line in (-HALF_ARENA as i32..=HALF_ARENA as i32).step_by(10) {
            let (at, colour) = (
                pixel(Position([line as f32; 2])),
                Color::from_rgba(44, 50, 56, 255),
            );
            draw_line(at.x, 0.0, at.x, screen_height(), 1.0, colour);
            draw_line(0.0, at.y, screen_width(), at.y, 1.0, colour);
        }
        // A host's world has everything, and only what its player may see is drawn.
        for entity in world.iter() {
            place(world, entity.entity()).inspect(|&at| draw_entity(entity, pixel(at)));
        }
        self.flashes
            .retain(|(start, ..)| get_time() - start < FLASH_SECONDS);
        for (from, to) in self
            .flashes
            .iter()
            .map(|&(_, from, to)| (pixel(from), pixel(to)))
        {
            match from == to {
                true => draw_circle_lines(to.x, to.y, 12.0, 2.0, WHITE),
                false => draw_line(from.x, from.y, to.x, to.y, 1.5, YELLOW),
            }
        }
        if let Ok((Ammo(ammo), Gold(gold))) = world.query_one::<(&Ammo, &Gold)>(player).get() {
            let round_trip = client.stats().round_trip.as_millis();
            draw_text(
                format!("Ammo {ammo}   Gold {gold}   Round trip {round_trip} ms"),
                16.0,
                30.0,
                28.0,
                WHITE,
            );
        }
        draw_text(&self.message, 16.0, 58.0, 24.0, GOLD);
        draw_text(HELP, 16.0, screen_height() - 16.0, 22.0, LIGHTGRAY);
    }
}
