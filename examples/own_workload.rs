//! Measures what your own components and motion would cost, before you write any networking.
//!
//! `cargo run --release --example own_workload`

use hecsync::{Protocol, Replicate, Replicated, hecs::World};
use hecsync_sim::bench::{Bench, Link};

#[derive(Replicate)]
struct Orbit {
    #[replicate(step = 0.001)]
    position: [f64; 2],
}

#[derive(Replicate, PartialEq)]
struct Laps(u32);

/// Stays on the server.
struct Radius(f64);

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let protocol = Protocol::builder()
        .component::<Orbit>()
        .component::<Laps>()
        .build()?;

    // The first call fills the world, and each later one is a tick.
    let mut seconds = 0.0;
    let step = |world: &mut World| {
        if world.is_empty() {
            world.spawn_batch((0..5_000).map(|index| {
                let radius = Radius(1.0 + f64::from(index) / 100.0);
                (
                    Replicated::new(),
                    Orbit { position: [0.0; 2] },
                    Laps(0),
                    radius,
                )
            }));
        }
        seconds += 1.0 / 30.0;
        for (orbit, laps, radius) in world.query_mut::<(&mut Orbit, &mut Laps, &Radius)>() {
            let angle = 20.0 * seconds / radius.0.powf(1.5);
            orbit.position = [radius.0 * angle.cos(), radius.0 * angle.sin()];
            laps.0 = (angle / std::f64::consts::TAU) as u32;
        }
    };

    let report = Bench::new(protocol)
        .check(|original: &Orbit, copy| {
            (0..2).all(|axis| (original.position[axis] - copy.position[axis]).abs() < 0.000_501)
        })
        .check(Laps::eq)
        .observers(8)
        .link(Link::default().loss(0.02).ack_delay_ticks(2..=5))
        .run(step)?;
    if let Some(difference) = report.failure {
        return Err(difference.into());
    }
    println!("server  {:.2?} a tick", report.server_time);
    println!("client  {:.2?} a tick", report.client_time);
    println!(
        "sent    {:.0} bytes to each observer a tick",
        report.bytes_per_observer_tick
    );
    println!("        {:.2} bits a field", report.bits_per_field);
    Ok(())
}
