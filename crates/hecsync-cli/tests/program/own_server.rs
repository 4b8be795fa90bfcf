//! What `watch` says when a user's server grants less than it asked for.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::{Duration, Instant},
};

use hecsync::{hecs::World, udp::UdpSettings, *};

use crate::support::{Ended, Process};

#[derive(Replicate)]
struct Position {
    x: f32,
    y: f32,
}

#[derive(Replicate)]
struct Wheels(u8);

/// Watches ten entities, 100 m apart, on a server with a range of 250 m.
fn watch(flags: &str) -> Ended {
    let protocol = Protocol::builder()
        .component::<Position>()
        .component::<Wheels>()
        .build()
        .unwrap();
    let interest = Interest::new().distance_2d(250.0, |at: &Position| [at.x, at.y]);
    let settings = ServerSettings::default().interest(interest);
    let mut server =
        UdpServer::bind_with("127.0.0.1:0", protocol, settings, UdpSettings::default()).unwrap();
    let mut world = World::new();
    for index in 0..10u8 {
        let entity = world.spawn((
            Replicated::new(),
            Position {
                x: f32::from(index) * 100.0,
                y: 0.0,
            },
        ));
        if index == 1 {
            world.insert_one(entity, Wheels(4)).unwrap();
        }
    }
    let flags = format!(
        "watch {} --delivery every-tick --dump - {flags}",
        server.local_addr()
    );
    let (has_ended, start) = (AtomicBool::new(false), Instant::now());
    thread::scope(|scope| {
        let watcher = scope.spawn(|| {
            let ended = Process::start(&flags, &[]).end();
            has_ended.store(true, Ordering::Relaxed);
            ended
        });
        let mut ticks = 0;
        while ticks < 10 && !has_ended.load(Ordering::Relaxed) && start.elapsed().as_secs() < 100 {
            server.receive(&mut world).unwrap();
            ticks += server
                .connections()
                .filter(|&id| server.is_ready(id))
                .count();
            server.tick(&mut world);
            thread::sleep(Duration::from_millis(10));
        }
        server
            .shutdown(&mut world, Duration::from_secs(30))
            .unwrap();
        watcher.join().unwrap()
    })
}

#[test]
fn f67_a_cut_or_empty_view_gives_a_warning() {
    for (flags, warning) in [
        ("--view 0,0,5000", "cuts the view's radius from 5000 to 250"),
        ("", "the view is empty"),
        ("--view 0,9000,10", "the view is empty"),
    ] {
        let ended = watch(flags);
        assert!(
            ended.code == Some(0) && ended.stderr.contains(warning),
            "{flags}: {}",
            ended.stderr
        );
    }
    assert!(!watch("--view 0,0,150").stderr.contains("warning"));
}

#[test]
fn it_asks_for_components_by_name() {
    let ended = watch("--view 0,0,250 --components Position");
    assert!(
        ended.stdout.contains(",200,0,0\n"),
        "{}{}",
        ended.stdout,
        ended.stderr
    );
    let ended = watch("--components Wings");
    assert_eq!(ended.code, Some(2));
    assert!(
        ended.stderr.contains("no `Wings`; it has Position, Wheels"),
        "{}",
        ended.stderr
    );
}
