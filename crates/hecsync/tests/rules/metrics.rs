//! A server's figures for Prometheus.

use std::collections::BTreeMap;
use std::time::Duration;

use hecsync::*;
use hecsync_sim::{Conditions, Simulation};

#[derive(Replicate)]
struct Count(u32);

fn series(server: &Server) -> BTreeMap<String, f64> {
    let text = server.metrics().to_string();
    let samples = text.lines().filter(|line| !line.starts_with('#'));
    let split = samples.map(|line| {
        line.strip_prefix("hecsync_")
            .unwrap()
            .split_once(' ')
            .unwrap()
    });
    split
        .map(|(name, value)| (name.into(), value.parse().unwrap()))
        .collect()
}

#[test]
fn the_series_are_fixed_agree_with_the_link_and_outlast_connections() {
    let protocol = Protocol::builder().component::<Count>().build().unwrap();
    let mut sim: Simulation = Simulation::new(protocol, ServerSettings::default(), 1);
    let at_start = series(&sim.server);
    let counter = sim.world.spawn((Replicated::new(), Count(0)));
    sim.connect(
        ClientSettings::default(),
        Conditions::default()
            .delay(Duration::from_millis(100))
            .loss(0.2),
    );
    for count in 0..600 {
        sim.world.insert_one(counter, Count(count)).unwrap();
        sim.step();
    }
    let connection = sim.peers[0].connection;
    sim.server.handle_datagram(sim.now, connection, &[0xff; 9]);
    let running = series(&sim.server);
    assert_eq!(
        [running["tick"], running["entities"], running["connections"]],
        [600.0, 1.0, 1.0]
    );
    assert_eq!(
        running["sent_bytes_total"],
        sim.peers[0].down.bytes_offered() as f64
    );
    assert!((0.2..0.3).contains(&running[r#"round_trip_seconds{statistic="max"}"#]));
    assert!((0.05..0.4).contains(&running[r#"loss_ratio{statistic="median"}"#]));
    assert_eq!(running[r#"dropped_total{cause="undecodable"}"#], 1.0);

    sim.server.kick(connection, "enough").unwrap();
    sim.run(300);
    let ended = series(&sim.server);
    assert_eq!(
        [
            ended["connections"],
            ended[r#"connections_ended_total{reason="kicked"}"#]
        ],
        [0.0, 1.0]
    );
    assert!(ended.keys().eq(at_start.keys()));
    for (name, value) in running.iter().filter(|(name, _)| name.contains("_total")) {
        assert!(ended[name] >= *value, "{name} fell");
    }
}
