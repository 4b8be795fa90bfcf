//! The server, fed any bytes as a client's inputs, among honest ones.
#![no_main]

use std::sync::LazyLock;
use std::time::Duration;

use hecsync::hecs::World;
use hecsync::prediction::{Presses, Step};
use hecsync::rewind::Rewindable;
use hecsync::*;

/// The low bits of a message of inputs.
const TAG: u8 = 8;
const MAX_TICKS: usize = 64;

#[derive(Replicate, Default)]
enum Stance {
    #[default]
    Standing,
    Crouching,
    Leaning(#[replicate(angle)] f32),
}

#[derive(Replicate, Default)]
struct Controls {
    walks: bool,
    #[replicate(quat)]
    aim: [f32; 4],
    #[replicate(step = 0.01)]
    seen_tick: f64,
    stance: Stance,
    target: Option<NetId>,
    key: char,
    fire: Presses,
}

#[derive(Replicate, Clone, PartialEq)]
struct Distance(f64);

impl Interpolate for Distance {
    fn interpolate(&self, to: &Self, t: f64) -> Self {
        Self(self.0.interpolate(&to.0, t))
    }
}

fn step(step: &mut Step<Controls>) {
    if let Ok(distance) = step.world.query_one_mut::<&mut Distance>(step.entity) {
        distance.0 += f64::from(step.input.walks);
    }
    step.presses(|input| input.fire);
    if let Some(seen) = step.rewind::<Distance>() {
        let age = step.tick as f64 - seen.tick();
        assert!((1.0..=15.0).contains(&age), "a rewind of {age} ticks");
        seen.at(step.input.seen_tick).iter().for_each(drop);
    }
}

static PROTOCOL: LazyLock<Protocol> = LazyLock::new(|| {
    Protocol::builder()
        .component_with(ComponentSettings::<Distance>::new().predicted().rewound())
        .input(step)
        .player_prefab(Prefab::new("Player").server(|| (Distance(0.0),)))
        .build()
        .expect("the protocol is valid")
});

libfuzzer_sys::fuzz_target!(|script: &[u8]| {
    let mut server = Server::new(PROTOCOL.clone(), ServerSettings::default());
    let mut client = Client::new(PROTOCOL.clone(), ClientSettings::default());
    let (mut world, mut copy, connection) =
        (World::new(), World::new(), server.accept(Duration::ZERO));
    world.spawn((Replicated::new(), Rewindable, Distance(0.0)));
    // Empty messages leave time to join.
    let messages = [&[][..]; 4]
        .into_iter()
        .chain(script.split(|&byte| byte == 0xa5));
    for (tick, message) in (1..).zip(messages.take(MAX_TICKS)) {
        let now = Duration::from_secs(tick) / 30;
        client.receive(now, &mut copy);
        if let [choice, rest @ ..] = message {
            client.send_raw(&[&[choice & 0xf0 | TAG], &rest[..rest.len().min(1000)]].concat());
            if choice & 1 == 1 {
                client.predict(now, &mut copy);
            }
            server.set_paused(choice & 14 == 14);
        }
        client.transmit(now, |datagram| {
            server.handle_datagram(now, connection, datagram.bytes)
        });
        server.receive(now, &mut world);
        server.step(&mut world);
        server.tick(now, &mut world);
        server.transmit(now, |_, datagram| {
            client.handle_datagram(now, datagram.bytes)
        });
        for distance in world.query_mut::<&Distance>() {
            assert!(distance.0 <= tick as f64, "it has outrun an honest client");
        }
    }
});
