//! The figures of `docs/transport.md`: `cargo bench -p hecsync-tests --bench transport`.
//!
//! Only the last table reads a clock. The others run on virtual time and repeat exactly.

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../process.rs"]
mod process;
mod stack;
#[allow(dead_code, reason = "the tests use the rest")]
mod virtual_net;

use std::time::{Duration, Instant};

use hecsync::ServerSettings;
use stack::{Note, Stack};
use virtual_net::{Link, Net, Node, address, converse, ms};

const RUNS: u64 = 20;
const RUN_LENGTH: Duration = Duration::from_secs(60);
const MODES: [bool; 2] = [false, true];

/// One-way bursts of small messages with quiet spells between.
fn latency_and_bytes(ordered: bool, rate_control: bool, link: Link) -> String {
    let (mut latencies, mut payload_bytes, mut wire_bytes) = (Vec::new(), 0, 0);
    for seed in 0..RUNS {
        let settings = ServerSettings::default().rate_control(rate_control);
        let mut stack = Stack::connected_with(seed, ordered, Link::lossy(0.0), settings);
        let mut rng = fastrand::Rng::with_seed(seed);
        (stack.net.link, stack.net.wire_bytes) = (link, 0);
        let end = stack.net.now + RUN_LENGTH;
        let (mut sent_at, mut arrived) = (Vec::new(), 0);
        let (mut burst_frames, mut next_burst) = (0, Duration::ZERO);
        while stack.net.now < end || arrived < sent_at.len() {
            let now = stack.net.now;
            if now >= next_burst && now < end {
                burst_frames = rng.u32(1..=30);
                next_burst = now + stack::FRAME * burst_frames + ms(rng.u64(200..=3_000));
            }
            for _ in 0..if burst_frames > 0 { rng.u32(1..=20) } else { 0 } {
                let note = Note::new(sent_at.len() as u32, rng.usize(20..=200));
                stack.server.send(stack.connection, &note).unwrap();
                payload_bytes += note.text.len();
                sent_at.push(now);
            }
            burst_frames = burst_frames.saturating_sub(1);
            stack.frame();
            assert_eq!(stack.endings, [], "seed {seed}");
            for note in stack.at_client.drain(..) {
                assert_eq!(note.number as usize, arrived);
                latencies.push((now - sent_at[arrived]).as_millis());
                arrived += 1;
            }
        }
        wire_bytes += stack.net.wire_bytes;
    }
    latencies.sort_unstable();
    let (median, tail) = (
        latencies[latencies.len() / 2],
        latencies[latencies.len() * 99 / 100],
    );
    format!(
        "{median} / {tail} | {:.2}",
        wire_bytes as f64 / payload_bytes as f64
    )
}

fn idle_bytes_per_second(ordered: bool) -> usize {
    let mut stack = Stack::connected(0, ordered, Link::lossy(0.0));
    stack.run_until(ms(5_000), |_| false);
    stack.net.wire_bytes = 0;
    stack.run_until(RUN_LENGTH, |_| false);
    stack.net.wire_bytes / RUN_LENGTH.as_secs() as usize
}

/// The server's heap for each session that has carried a reliable datagram.
fn bytes_per_peer(ordered: bool) -> isize {
    const PEERS: u16 = 256;
    let mut server = Node::server(PEERS.into(), ordered);
    let before = process::heap_bytes();
    for peer in 0..PEERS {
        converse(
            &mut server,
            &mut Node::client(peer.into(), address(peer, 2)),
            ms(0),
            6,
        );
        server.send(b"welcome", true);
        server.poll(ms(0));
        server.log = Default::default();
    }
    (process::heap_bytes() - before) / PEERS as isize
}

/// Nanoseconds to send and to receive one datagram, without system calls: the least of many rounds.
fn cost_per_datagram(len: usize) -> (u128, u128) {
    const BATCH: u128 = 200;
    let mut net = Net::connected(0, false, Link::default());
    let (payload, mut sending, mut receiving) = (vec![7; len], u128::MAX, u128::MAX);
    net.run(ms(20));
    for _ in 0..500 {
        let start = Instant::now();
        (0..BATCH).for_each(|_| net.server.send(&payload, false));
        let sent = net.server.poll(net.now);
        sending = sending.min(start.elapsed().as_nanos());

        net.client.endpoint.wire().arriving.extend(sent);
        let start = Instant::now();
        net.client.poll(net.now);
        receiving = receiving.min(start.elapsed().as_nanos());
        assert_eq!(net.client.log.datagrams.drain(..).count() as u128, BATCH);
    }
    (sending / BATCH, receiving / BATCH)
}

/// Both ends' work for one handshake: the least of many.
fn cost_per_handshake() -> Duration {
    let mut server = Node::server(1000, false);
    let times = (0..200).map(|seed| {
        let start = Instant::now();
        converse(
            &mut server,
            &mut Node::client(seed, address(2, seed as u16)),
            ms(seed),
            6,
        );
        start.elapsed()
    });
    times.min().unwrap()
}

fn print_loss_table(rate_control: bool) {
    println!("Rate control: {rate_control}\n");
    println!(
        "| Loss | Engine: p50 / p99, ms | Bytes | laminar: p50 / p99, ms | Bytes |\n|---|---|---|---|---|"
    );
    for (percent, jitter_ms) in [(0, 30), (5, 30), (20, 30), (40, 30), (40, 200)] {
        let link = Link {
            jitter_ms,
            ..Link::lossy(f64::from(percent) / 100.0)
        };
        let [engine, laminar] = MODES.map(|ordered| latency_and_bytes(ordered, rate_control, link));
        println!("| {percent}%, {jitter_ms} ms jitter | {engine} | {laminar} |");
    }
    println!();
}

fn main() {
    print_loss_table(false);
    print_loss_table(true);

    println!("| | Engine | laminar |\n|---|---|---|");
    let [engine, laminar] = MODES.map(idle_bytes_per_second);
    println!("| Idle, bytes a second both ways | {engine} | {laminar} |");
    let [engine, laminar] = MODES.map(bytes_per_peer);
    println!("| The transport's heap for each peer, bytes | {engine} | {laminar} |");

    println!("\n| Payload, bytes | Send, ns | Receive, ns |\n|---|---|---|");
    for len in [16, 256, 1168] {
        let (sending, receiving) = cost_per_datagram(len);
        println!("| {len} | {sending} | {receiving} |");
    }
    println!(
        "\nA handshake, both ends: {} µs",
        cost_per_handshake().as_micros()
    );
}
