//! 100,000 moving entities over UDP, and 16 observers that each see what is near one of them.
//!
//! `cargo run --release --example swarm`

use std::{
    f32::consts::TAU,
    thread,
    time::{Duration, Instant},
};

use hecsync::{
    ClientEvent, Interest, Protocol, Replicate, Replicated, ServerEvent, ServerSettings, UdpClient,
    UdpServer, Viewpoint, hecs::World, udp::UdpSettings,
};

const ENTITIES: u32 = 100_000;
const OBSERVERS: usize = 16;
const SIDE_METRES: f64 = 2_000.0;
const VIEW_METRES: f64 = 100.0;
const TICK: Duration = Duration::from_millis(33);
const TICKS: u64 = 120;

#[derive(Replicate)]
struct Position(#[replicate(step = 0.01)] [f32; 2]);

/// Stays on the server.
struct Heading(f32);

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let protocol = Protocol::builder().component::<Position>().build()?;
    let interest = Interest::new().distance_2d(VIEW_METRES, |position: &Position| position.0);
    let settings = ServerSettings::default().interest(interest);
    let mut server = UdpServer::bind_with(
        "127.0.0.1:0",
        protocol.clone(),
        settings,
        UdpSettings::default(),
    )?;

    // Multiples of irrational numbers spread evenly.
    let mut world = World::new();
    let spawns = (0..ENTITIES).map(f64::from).map(|n| {
        let position = [2f64, 3.0].map(|square| ((n * square.sqrt()).fract() * SIDE_METRES) as f32);
        (
            Replicated::new(),
            Position(position),
            Heading((n * 5f64.sqrt()).fract() as f32 * TAU),
        )
    });
    let mut swarm: Vec<_> = world.spawn_batch(spawns).collect();

    let mut observers = Vec::new();
    for _ in 0..OBSERVERS {
        observers.push((
            UdpClient::connect(server.local_addr(), protocol.clone())?,
            World::new(),
        ));
    }

    let (mut entered, mut left) = (0, 0);
    // After the last tick the loop goes on until every observer holds it.
    while observers
        .iter()
        .any(|(client, _)| client.whole_tick() != Some(TICKS))
    {
        let start = Instant::now();
        for event in server.receive(&mut world)? {
            if let ServerEvent::Connected(connection) = event {
                server.set_viewpoints(connection, swarm.pop().map(Viewpoint::entity))?;
            }
        }
        let is_playing = server.current_tick() < TICKS;
        if is_playing {
            fly(&mut world);
            server.tick(&mut world);
        }
        for event in observers
            .iter_mut()
            .flat_map(|(client, copy)| client.receive(copy))
        {
            match event {
                ClientEvent::Spawned(_) => entered += 1,
                ClientEvent::Despawned(..) => left += 1,
                ClientEvent::Disconnected(reason) => return Err(reason.into()),
                _ => {}
            }
        }
        if is_playing && server.current_tick().is_multiple_of(30) {
            let held: u32 = observers.iter().map(|(_, copy)| copy.len()).sum();
            println!(
                "tick {:3}: each observer holds about {} of {ENTITIES}; {entered} came into view, {left} left it; {} kB sent",
                server.current_tick(),
                held as usize / OBSERVERS,
                server.transport_stats().bytes_sent / 1_000,
            );
        }
        thread::sleep(TICK.saturating_sub(start.elapsed()));
    }
    Ok(())
}

fn fly(world: &mut World) {
    for (Position([x, y]), Heading(heading)) in world.query_mut::<(&mut Position, &mut Heading)>() {
        *heading += 0.005;
        *x += 0.15 * heading.cos();
        *y += 0.15 * heading.sin();
    }
}
