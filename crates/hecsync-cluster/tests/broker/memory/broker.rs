//! A broker in memory. Like NATS, it keeps each connection's order, and loses whatever is under way
//! or published while a connection is cut.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use fastrand::Rng;
use hecsync_cluster::__testing::{
    Assembler, Bus, Endpoint, Incoming, Member, PRESENCE_INTERVAL, Packet, Subject,
};

/// One direction of a connection. An item waits for those before it, as on TCP.
struct Queue<T>(VecDeque<(Duration, T)>);

impl<T> Queue<T> {
    fn pop(&mut self, now: Duration) -> Option<T> {
        let (_, item) = self.0.pop_front_if(|(arrives, _)| *arrives <= now)?;
        Some(item)
    }
}

enum Request {
    Subscribe(BTreeSet<Subject>),
    Publish(Subject, Vec<u8>),
}

struct Connection {
    endpoint: Endpoint,
    /// The subscriptions as the client has them, and as the broker has them so far.
    assemblers: BTreeMap<Subject, Assembler>,
    subscribed: BTreeSet<Subject>,
    up: Queue<Request>,
    down: Queue<(Subject, Vec<u8>)>,
    delay: Duration,
    cut_until: Duration,
    next_presence: Duration,
    /// Packets that it is given a second time, and when.
    repeats: Vec<(Duration, Incoming)>,
}

impl Connection {
    /// Does what the NATS client's thread does, which runs even while the game's thread does not.
    fn send(
        &mut self,
        now: Duration,
        arrives: Duration,
        max_payload: usize,
        mut damage: impl FnMut(&mut [u8]),
    ) {
        let is_connected = now >= self.cut_until;
        self.endpoint.set_connected(is_connected);
        let mut packets = Vec::<(Subject, Packet)>::new();
        while let Ok(batch) = self.endpoint.outgoing.try_recv() {
            self.endpoint.release(batch.bytes);
            packets.extend(batch.packets);
        }
        if now >= self.next_presence {
            self.next_presence = now + PRESENCE_INTERVAL;
            packets.extend(
                self.endpoint
                    .beacon()
                    .map(|packet| (Subject::Members, packet)),
            );
        }
        if !is_connected {
            return;
        }
        let subjects = self.endpoint.subjects();
        if !subjects.iter().eq(self.assemblers.keys()) {
            (self.assemblers).retain(|subject, _| subjects.contains(subject));
            for &subject in &subjects {
                self.assemblers.entry(subject).or_default();
            }
            self.up.0.push_back((arrives, Request::Subscribe(subjects)));
        }
        for (subject, mut packet) in packets {
            if let Packet::PeerSegment(segment) = &mut packet {
                damage(&mut segment.bytes);
            }
            for piece in self.endpoint.split(&packet, max_payload) {
                (self.up.0).push_back((arrives, Request::Publish(subject, piece)));
            }
        }
    }

    /// `repeat_after` says whether a segment between two nodes comes again, and how much later.
    fn receive(&mut self, now: Duration, mut repeat_after: impl FnMut() -> Option<Duration>) {
        let repeats = self.repeats.extract_if(.., |(due, _)| *due <= now);
        let mut packets = Vec::from_iter(repeats.map(|(_, incoming)| incoming));
        while let Some((subject, piece)) = self.down.pop(now) {
            let assembler = self.assemblers.get_mut(&subject);
            if let Some((from, packet)) = assembler.and_then(|assembler| assembler.push(&piece)) {
                if matches!(&packet, Packet::PeerSegment(segment) if !segment.bytes.is_empty())
                    && let Some(delay) = repeat_after()
                {
                    let packet = packet.clone();
                    (self.repeats).push((
                        now + delay,
                        Incoming {
                            subject,
                            from,
                            packet,
                        },
                    ));
                }
                packets.push(Incoming {
                    subject,
                    from,
                    packet,
                });
            }
        }
        packets.sort_by_key(|incoming| incoming.subject);
        self.endpoint.deliver(packets);
    }
}

pub struct Broker {
    /// By process.
    connections: BTreeMap<u64, Connection>,
    pub max_payload: usize,
    /// Until when nothing gets from one process to another, as between two brokers of a cluster.
    partitions: BTreeMap<(u64, u64), Duration>,
    /// The share of the segments between nodes that come a second time, up to 3 s later.
    pub repeats: f64,
    /// The share of those segments in which it changes a bit, which no real broker does.
    pub damage: f64,
    random: Rng,
}

impl Broker {
    pub fn new(mut random: Rng) -> Self {
        Self {
            connections: BTreeMap::new(),
            max_payload: [100, 1000, 1 << 20][random.usize(..3)],
            partitions: BTreeMap::new(),
            repeats: 0.0,
            damage: 0.0,
            random,
        }
    }

    pub fn connect(&mut self, me: Member, config: Option<Vec<u8>>) -> Bus {
        let (bus, endpoint) = Bus::new("sweep".into(), me, config);
        let connection = Connection {
            endpoint,
            assemblers: BTreeMap::new(),
            subscribed: BTreeSet::new(),
            up: Queue(VecDeque::new()),
            down: Queue(VecDeque::new()),
            delay: Duration::ZERO,
            cut_until: Duration::ZERO,
            next_presence: Duration::ZERO,
            repeats: Vec::new(),
        };
        self.connections.insert(me.process, connection);
        bus
    }

    /// Each message to or from the process takes between half of `delay` and all of it.
    pub fn set_delay(&mut self, process: u64, delay: Duration) {
        self.connections.get_mut(&process).unwrap().delay = delay;
    }

    pub fn cut(&mut self, process: u64, until: Duration) {
        let connection = self.connections.get_mut(&process).unwrap();
        connection.repeats.clear();
        connection.cut_until = connection.cut_until.max(until);
        connection.assemblers.clear();
        connection.subscribed.clear();
        connection.up.0.clear();
        connection.down.0.clear();
    }

    /// Loses what one process publishes for another, and leaves all else alone.
    pub fn partition(&mut self, from: u64, to: u64, until: Duration) {
        self.partitions.insert((from, to), until);
    }

    /// Cuts every connection. They come back one by one, within 100 ms of `until`.
    pub fn restart(&mut self, until: Duration) {
        for process in self.connections.keys().copied().collect::<Vec<_>>() {
            let extra = Duration::from_millis(self.random.u64(..100));
            self.cut(process, until + extra);
        }
    }

    /// The process dies without a word. What it had already sent still arrives.
    pub fn kill(&mut self, process: u64) {
        self.connections.get_mut(&process).unwrap().cut_until = Duration::MAX;
    }

    pub fn step(&mut self, now: Duration) {
        let mut repeats = self.random.fork();
        let mut arrival = |delay: Duration| now + delay.mul_f64(0.5 + self.random.f64() / 2.0);
        self.partitions.retain(|_, until| now < *until);
        let mut published = Vec::new();
        for (&process, connection) in &mut self.connections {
            connection.send(now, arrival(connection.delay), self.max_payload, |bytes| {
                if !bytes.is_empty() && self.damage > 0.0 && repeats.f64() < self.damage {
                    bytes[repeats.usize(..bytes.len())] ^= 1 << repeats.u8(..8);
                }
            });
            while let Some(request) = connection.up.pop(now) {
                match request {
                    Request::Subscribe(subjects) => connection.subscribed = subjects,
                    Request::Publish(subject, piece) => published.push((process, subject, piece)),
                }
            }
        }
        (self.connections).retain(|_, c| !c.endpoint.outgoing.is_closed() || !c.up.0.is_empty());
        for (&process, connection) in &mut self.connections {
            for (from, subject, piece) in &published {
                let is_reached =
                    *from != process && !self.partitions.contains_key(&(*from, process));
                if is_reached && connection.subscribed.contains(subject) {
                    let arrives = arrival(connection.delay);
                    (connection.down.0).push_back((arrives, (*subject, piece.clone())));
                }
            }
            connection.receive(now, || {
                (repeats.f64() < self.repeats).then(|| Duration::from_millis(repeats.u64(..3000)))
            });
        }
    }
}
