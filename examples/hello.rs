//! A server and a client in one process, over UDP on loopback.

use std::{error::Error, thread, time::Duration};

use hecsync::hecs::World;
use hecsync::{Protocol, Replicate, Replicated, UdpClient, UdpServer};

#[derive(Replicate)]
struct Position {
    #[replicate(step = 0.01)]
    x: f32,
    #[replicate(step = 0.01)]
    y: f32,
}

fn main() -> Result<(), Box<dyn Error>> {
    let protocol = Protocol::builder().component::<Position>().build()?;
    let mut server = UdpServer::bind("127.0.0.1:0", protocol.clone())?;
    let mut client = UdpClient::connect(server.local_addr(), protocol)?;
    let (mut world, mut copy) = (World::new(), World::new());
    world.spawn((Replicated::new(), Position { x: 0.0, y: 2.5 }));

    for _ in 0..300 {
        server.receive(&mut world)?;
        for position in world.query_mut::<&mut Position>() {
            position.x += 0.1; // a plain hecs write
        }
        server.tick(&mut world);
        thread::sleep(Duration::from_millis(33));

        client.receive(&mut copy);
        for position in copy.query_mut::<&Position>() {
            println!("the copy is at ({}, {})", position.x, position.y);
            if position.x >= 1.0 {
                return Ok(());
            }
        }
    }
    Err("the copy never got there".into())
}
