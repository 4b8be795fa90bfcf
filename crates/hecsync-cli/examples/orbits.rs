//! A user's own server for the inspector's browser test: `orbits COUNT`.
//!
//! Every entity moves, the program has none of these types, and the token is `sesame`.

use std::error::Error;

use hecsync::udp::UdpSettings;
use hecsync::{
    Approval, Protocol, Replicate, Replicated, ServerSettings, Ticker, UdpServer, hecs::World,
};

const TICK_RATE: f64 = 10.0;
const SECONDS: f64 = 300.0;

#[derive(Replicate)]
struct Transform {
    #[replicate(step = 0.1)]
    scale: [f32; 2],
    #[replicate(step = 0.01)]
    translation: [f32; 3],
}

#[derive(Replicate)]
struct Name(String);

fn main() -> Result<(), Box<dyn Error>> {
    let count: u32 = std::env::args()
        .nth(1)
        .ok_or("usage: orbits COUNT")?
        .parse()?;
    let protocol = Protocol::builder()
        .component::<Transform>()
        .component::<Name>()
        .build()?;
    let settings = ServerSettings::default().approver(|request| match &request.payload[..] {
        b"sesame" => Approval::Accept,
        _ => Approval::Refuse("wrong token".into()),
    });
    let mut server =
        UdpServer::bind_with("127.0.0.1:0", protocol, settings, UdpSettings::default())?;
    server.set_tick_rate(TICK_RATE)?;
    println!("listening on {}", server.local_addr());

    let mut world = World::new();
    for index in 0..count {
        let transform = Transform {
            scale: [1.0; 2],
            translation: [0.0; 3],
        };
        let entity = world.spawn((Replicated::new(), transform, index));
        if index < 100 {
            let markup = "<script>document.title='run'</script><img src=x onerror=alert(1)>";
            world.insert_one(entity, Name(markup.into()))?;
        }
    }
    let mut ticker = Ticker::new(server.now(), TICK_RATE).max_catch_up(0);
    while server.now().as_secs_f64() < SECONDS {
        server.receive(&mut world)?;
        if ticker.poll(server.now()) {
            let time = (server.current_tick() as f64 / TICK_RATE) as f32;
            for (transform, &index) in world.query_mut::<(&mut Transform, &u32)>() {
                let radius = 3.0 * (index as f32 + 1.0).sqrt();
                let (sin, cos) = (index as f32 * 2.4 + 2.0 * time / radius).sin_cos();
                transform.translation = [radius * cos, radius * sin, 0.0];
            }
            server.tick(&mut world);
        }
        server.wait(ticker.time_until_next(server.now()));
    }
    server.stop(&mut world);
    Ok(())
}
