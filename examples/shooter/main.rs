//! A shooter, played by bots among 5,000 monsters at a 120 ms round trip and 5% loss. It runs on
//! virtual time and checks itself. `netcode.rs` has its input, prediction and lag compensation, and
//! `window/` the same game for a person.
//!
//! `cargo run --example shooter [SEED]`

mod arena;
mod bots;
mod game;
mod netcode;
mod rules;
mod score;

use hecsync::ClientSettings;
use hecsync::prediction::InputStatus;

use arena::{GARAGE, SHOP};
use game::{DRIVER, Match, SHOOTERS, WALKER, check};
use netcode::Controls;
use rules::*;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Two bots shoot as they walk, and a third only walks.
fn fight(game: &mut Match) -> Result {
    let walker = game.sim.peers[WALKER].connection;
    let corrections = |game: &Match| game.sim.peers[WALKER].client.prediction_stats().corrections;
    let (mut last_miss, mut known, mut counts) = (0, corrections(game), [0; 2]);
    for tick in 1..=900u32 {
        for (bot, peer) in game.sim.peers.iter_mut().enumerate().take(DRIVER) {
            // Each circles a place of its own, beyond the others' range.
            let centre = Position([50.0 * (bot as f32 - 1.0), 50.0]);
            bots::go_to(
                &mut peer.client,
                &peer.world,
                centre.moved(tick as f32 / 40.0, 8.0),
            )?;
            if bot != WALKER && tick % 150 == 0 {
                peer.client.input_mut::<Controls>()?.launch.press();
            } else if bot != WALKER && tick % 5 == 0 && tick > 150 {
                bots::shoot(&mut peer.client, &mut peer.world, &mut game.random)?;
            }
        }
        game.tick()?;
        if game
            .sim
            .server
            .input::<Controls>(walker)
            .is_none_or(|(_, status)| status != InputStatus::Received)
        {
            (last_miss, counts[0]) = (tick, counts[0] + 1);
        }
        if std::mem::replace(&mut known, corrections(game)) != known {
            counts[1] += 1;
            check(
                last_miss > 0 && tick - last_miss < 15,
                "a walker is corrected only after a missed input",
            )?;
        }
    }
    (0..30).try_for_each(|_| game.tick())?;
    let Match { score, rockets, .. } = game;
    let [shots, rewound, unrewound] =
        [&score.on_screen, &score.on_server, &score.unrewound].map(|hits| score.agreeing(hits));
    println!(
        "{shots} shots hit a monster on screen: {rewound} on the server, and {unrewound} without rewinding"
    );
    println!(
        "the walker missed {} of 900 inputs, and was corrected {} times",
        counts[0], counts[1]
    );
    println!(
        "{} rockets were predicted, and the server made {}",
        rockets[0], rockets[1]
    );
    check(
        shots >= 200 && rewound * 100 >= shots * 99,
        "99% of 200 shots hit",
    )?;
    check(unrewound * 2 < shots, "most shots need the rewind")?;
    check(rockets[1] == 12, "each rocket flies once")
}

fn compare_teams(game: &mut Match) -> Result {
    let soldier = game.soldier(SHOOTERS[0])?;
    let reads_ammo = |bot: usize| {
        Some(
            game.sim.peers[bot]
                .world
                .satisfies::<&Ammo>(game.sim.replica(bot, soldier)?),
        )
    };
    check(
        reads_ammo(WALKER) == Some(true) && reads_ammo(DRIVER) == Some(false),
        "only mates see one's ammo",
    )
}

fn shop(game: &mut Match) -> Result {
    game.go_to(DRIVER, SHOP)?;
    for (rounds, expected) in [(50, "paid 10"), (5000, "refused: not enough gold")] {
        game.sim.peers[DRIVER].client.request(&Buy(rounds))?;
        let answer = game.await_answer()?;
        println!("buying {rounds} rounds: {answer}");
        check(answer == expected, expected)?;
    }
    Ok(())
}

/// The driver's link dies in the jeep. It comes back with its token, and drives on.
fn drive_and_return(game: &mut Match) -> Result {
    game.go_to(DRIVER, GARAGE)?;
    game.sim.peers[DRIVER].client.request(&UseJeep)?;
    check(game.await_answer()? == "driving true", "the driver gets in")?;
    game.go_to(DRIVER, Position([0.0, -50.0]))?;

    let (soldier, peer) = (game.soldier(DRIVER)?, &mut game.sim.peers[DRIVER]);
    let token = peer.client.resume_token().ok_or("there is no token")?;
    peer.stalled = true;
    (0..30).try_for_each(|_| game.tick())?;
    let returned = game.join(ClientSettings::default().resume(token))?;
    check(
        game.soldier(returned)? == soldier,
        "the driver has its soldier back",
    )?;
    let goal = Position([30.0, -50.0]);
    game.go_to(returned, goal)?;
    game.sim.peers[returned].client.request(&UseJeep)?;
    check(
        game.await_answer()? == "driving false",
        "the driver gets out",
    )?;
    let at = *game.sim.world.get::<&Position>(soldier)?;
    let gold = game.sim.world.get::<&Gold>(soldier)?.0;
    println!(
        "the driver dropped, came back with its {gold} gold, and drove on to {:.0?}",
        at.0
    );
    check(
        at.distance(goal) < REACH && gold == 90,
        "the driver has lost nothing",
    )
}

fn main() -> Result {
    let seed = std::env::args().nth(1).map_or(Ok(1), |seed| seed.parse())?;
    let game = &mut Match::new(seed)?;
    for _ in 0..=DRIVER {
        game.join(ClientSettings::default())?;
    }
    (0..60).try_for_each(|_| game.tick())?;
    compare_teams(game)?;
    shop(game)?;
    drive_and_return(game)?;
    fight(game)
}
