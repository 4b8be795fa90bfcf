//! A user's transport beside UDP, on one server.

use std::net::SocketAddr;
use std::sync::mpsc::{Receiver, Sender, TryRecvError, channel};
use std::thread;
use std::time::Duration;

use hecsync::hecs::World;
use hecsync::transport::{Peer, Sink};
use hecsync::udp::UdpSettings;
use hecsync::{
    Approval, Client, ClientEvent, ClientSettings, Datagram, DisconnectReason, Protocol, Replicate,
    Replicated, ServerEvent, ServerSettings, TransportTraits, UdpClient, UdpServer,
};

const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Replicate, Clone, Copy, Debug, PartialEq)]
struct Count(u32);

/// It hands on nothing until it is flushed.
struct Channel(Vec<Vec<u8>>, Sender<Vec<u8>>);

impl Sink for Channel {
    fn send(&mut self, datagram: Datagram<'_>) {
        self.0.push(datagram.bytes.into());
    }

    fn flush(&mut self) {
        self.0.drain(..).for_each(|bytes| _ = self.1.send(bytes));
    }
}

struct Guest {
    client: Client,
    world: World,
    peer: Peer,
    arrivals: Receiver<Vec<u8>>,
    end: Option<DisconnectReason>,
}

fn protocol() -> Protocol {
    Protocol::builder().component::<Count>().build().unwrap()
}

fn bind(settings: ServerSettings, udp: UdpSettings) -> UdpServer {
    UdpServer::bind_with("127.0.0.1:0", protocol(), settings, udp).unwrap()
}

fn join(server: &UdpServer, addr: Option<&str>, token: &str) -> Result<Guest, DisconnectReason> {
    let (sender, arrivals) = channel();
    let traits = TransportTraits::default()
        .authenticated(true)
        .max_datagram_bytes(700)
        .unwrap();
    let addr = addr.map(|addr| addr.parse().unwrap());
    let peer = server
        .acceptor()
        .accept(addr, traits, Channel(Vec::new(), sender))?;
    let client = Client::new(
        protocol(),
        ClientSettings::default().transport(traits).payload(token),
    );
    Ok(Guest {
        client,
        world: World::new(),
        peer,
        arrivals,
        end: None,
    })
}

impl Guest {
    fn poll(&mut self, now: Duration) {
        for bytes in self.arrivals.try_iter() {
            assert!(bytes.len() <= 700);
            self.client.handle_datagram(now, &bytes);
        }
        for event in self.client.receive(now, &mut self.world) {
            if let ClientEvent::Disconnected(reason) = event {
                self.end = Some(reason);
            }
        }
        self.client
            .transmit(now, |datagram| self.peer.deliver(datagram.bytes));
    }
}

/// Runs the server and the guests until `is_done`, and returns the server's events.
fn run(
    server: &mut UdpServer,
    world: &mut World,
    guests: &mut [Guest],
    mut is_done: impl FnMut(&[Guest]) -> bool,
) -> Vec<ServerEvent> {
    let mut events = Vec::new();
    while !is_done(guests) {
        assert!(server.now() < PATIENCE);
        guests.iter_mut().for_each(|guest| guest.poll(server.now()));
        events.extend(server.receive(world).unwrap());
        server.tick(world);
        thread::sleep(Duration::from_millis(2));
    }
    events
}

fn sum(world: &World) -> u32 {
    world.query::<&Count>().iter().map(|count| count.0).sum()
}

#[test]
fn its_peers_share_the_world_the_approver_and_the_cap_with_those_on_udp() {
    let settings = ServerSettings::default()
        .max_connections(3)
        .approver(|request| match &request.payload[..] {
            b"wrong" => Approval::Refuse("no".into()),
            _ => Approval::Accept,
        });
    let (mut server, mut world) = (bind(settings, UdpSettings::default()), World::new());
    world.spawn_batch((0..2000).map(|index| (Replicated::new(), Count(index * 7919 % 1000))));
    let (total, mut copy) = (sum(&world), World::new());
    let mut udp = UdpClient::connect(server.local_addr(), protocol()).unwrap();
    let mut guests =
        Vec::from(["", "wrong"].map(|token| join(&server, Some("192.0.2.1:5"), token).unwrap()));
    run(&mut server, &mut world, &mut guests, |guests| {
        udp.receive(&mut copy);
        [sum(&copy), sum(&guests[0].world)] == [total; 2] && guests[1].end.is_some()
    });
    assert_eq!(guests[1].end, Some(DisconnectReason::Refused("no".into())));
    let addr = server.peer_addr(guests[0].client.connection().unwrap());
    assert_eq!(addr, "192.0.2.1:5".parse::<SocketAddr>().ok());

    guests.extend(["", ""].map(|token| join(&server, None, token).unwrap()));
    run(&mut server, &mut world, &mut guests, |guests| {
        sum(&guests[2].world) == total && guests[3].end.is_some()
    });
    assert_eq!(guests[3].end, Some(DisconnectReason::ServerFull));
}

#[test]
fn each_end_learns_when_the_other_is_gone() {
    let udp = UdpSettings::default().linger(Duration::ZERO);
    let (mut server, mut world) = (bind(ServerSettings::default(), udp), World::new());
    let mut guests = Vec::from([(); 3].map(|()| join(&server, None, "").unwrap()));
    run(&mut server, &mut world, &mut guests, |guests| {
        guests.iter().all(|guest| guest.client.has_joined())
    });
    let closed = guests.pop().unwrap();
    closed
        .peer
        .close(DisconnectReason::Transport("cable".into()));
    guests.pop();
    let reasons = server
        .receive(&mut world)
        .unwrap()
        .into_iter()
        .filter_map(|event| match event {
            ServerEvent::Disconnected(_, reason) => Some(reason.to_string()),
            _ => None,
        });
    assert_eq!(
        Vec::from_iter(reasons),
        ["the connection was lost", "cable"]
    );
    closed.arrivals.try_iter().for_each(drop);
    assert_eq!(closed.arrivals.try_recv(), Err(TryRecvError::Disconnected));

    let (acceptor, now) = (server.acceptor(), server.now());
    drop(server);
    guests[0].poll(now);
    assert_eq!(guests[0].end, Some(DisconnectReason::ServerStopped));
    assert_eq!(
        guests[0].arrivals.try_recv(),
        Err(TryRecvError::Disconnected)
    );
    let late = acceptor.accept(
        None,
        TransportTraits::default(),
        Channel(Vec::new(), channel().0),
    );
    assert_eq!(late.err(), Some(DisconnectReason::ServerStopped));
}

#[test]
fn g7_addresses_peers_and_queues_are_bounded_while_the_game_does_not_look() {
    let udp = UdpSettings::default()
        .max_connections_per_address(2)
        .linger(Duration::ZERO);
    let (mut server, mut world) = (
        bind(ServerSettings::default().max_connections(4), udp),
        World::new(),
    );
    let from = |server: &UdpServer, addr| join(server, Some(addr), "");
    let mut guests = ["192.0.2.1:1", "192.0.2.1:2"].map(|addr| from(&server, addr).unwrap());
    let refusal = from(&server, "192.0.2.1:3").err().unwrap();
    assert!(refusal.to_string().contains("address"), "{refusal}");

    // Those that come and go count until the game has heard of them.
    assert_eq!(
        (0..1000)
            .map_while(|_| from(&server, "127.0.0.1:1").ok())
            .count(),
        66
    );
    (0..5000).for_each(|_| guests[0].peer.deliver(&[0xfe; 1000]));
    guests[1].poll(server.now());
    server.receive(&mut world).unwrap();
    assert_eq!(
        server.connections().count(),
        1,
        "the flood has kept out no hello"
    );
    let metrics = server.metrics().to_string();
    assert!(
        metrics.contains("{cause=\"queue_full\"} 3952\n"),
        "{metrics}"
    );
    assert!(from(&server, "127.0.0.1:1").is_ok());
    drop(guests);
    server.receive(&mut world).unwrap();
    assert!(from(&server, "192.0.2.1:3").is_ok());
}

#[test]
fn a_datagram_from_another_thread_ends_the_servers_wait() {
    let udp = UdpSettings::default().linger(Duration::ZERO);
    let mut server = bind(ServerSettings::default(), udp);
    let guest = join(&server, None, "").unwrap();
    server.receive(&mut World::new()).unwrap();
    assert!(!server.wait(Duration::from_millis(1)));
    thread::scope(|scope| {
        scope.spawn(|| {
            thread::sleep(Duration::from_millis(50));
            guest.peer.deliver(&[2, 0, 0]);
        });
        assert!(server.wait(PATIENCE));
    });
}
