//! A bad network on loopback: a UDP proxy that loses, delays, reorders and repeats datagrams.

use std::{
    cmp::Reverse,
    collections::BinaryHeap,
    io,
    net::{Ipv4Addr, SocketAddr, UdpSocket},
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering},
        mpsc::{self, Receiver, RecvTimeoutError, SyncSender},
    },
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

/// Datagrams held in each direction. More are dropped, as a router would.
const MAX_HELD: usize = 16_384;
const MAX_DATAGRAM: usize = 2_048;
/// How long a thread waits before it looks whether the proxy was dropped.
const IDLE_WAIT: Duration = Duration::from_millis(50);

/// What happens to each datagram, in each direction.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Faults {
    /// The chance that it is lost.
    pub loss: f64,
    /// The chance that it arrives twice.
    pub duplication: f64,
    /// Its least delay.
    pub latency: Duration,
    /// The most that is added to its delay at random, which reorders datagrams.
    pub jitter: Duration,
}

/// Stands between one client and a server until it is dropped.
pub struct Proxy {
    address: SocketAddr,
    stop: Arc<AtomicBool>,
    threads: Vec<JoinHandle<()>>,
}

impl Proxy {
    /// Starts a proxy to `server`, on IPv4 loopback. The first to send to it is its client.
    pub fn start(server: SocketAddr, faults: Faults, seed: u64) -> io::Result<Self> {
        let front = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?;
        let back = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?;
        let mut proxy = Self {
            address: front.local_addr()?,
            stop: Arc::default(),
            threads: Vec::new(),
        };
        let client_end = Arc::new(End::new(front, OnceLock::new())?);
        let server_end = Arc::new(End::new(back, server.into())?);
        let mut rng = fastrand::Rng::with_seed(seed);
        for (from, to) in [
            (client_end.clone(), server_end.clone()),
            (server_end, client_end),
        ] {
            let (sender, receiver) = mpsc::sync_channel(MAX_HELD);
            let (stop, rng) = (proxy.stop.clone(), rng.fork());
            proxy.spawn(move || from.admit(&sender, faults, rng, &stop))?;
            proxy.spawn(move || to.deliver(&receiver))?;
        }
        Ok(proxy)
    }

    /// Where the client should connect.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    fn spawn(&mut self, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
        let thread = thread::Builder::new().name("proxy".into()).spawn(work)?;
        self.threads.push(thread);
        Ok(())
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Relaxed);
        for thread in self.threads.drain(..) {
            let _ = thread.join();
        }
    }
}

type Held = (Instant, Vec<u8>);

struct End {
    socket: UdpSocket,
    peer: OnceLock<SocketAddr>,
}

impl End {
    fn new(socket: UdpSocket, peer: OnceLock<SocketAddr>) -> io::Result<Self> {
        socket.set_read_timeout(Some(IDLE_WAIT))?;
        // Room for a burst, so that the faults asked for are the only ones. The system may grant less.
        let _ = socket2::SockRef::from(&socket).set_recv_buffer_size(4 << 20);
        Ok(Self { socket, peer })
    }

    fn admit(
        &self,
        held: &SyncSender<Held>,
        faults: Faults,
        mut rng: fastrand::Rng,
        stop: &AtomicBool,
    ) {
        let mut buffer = [0; MAX_DATAGRAM];
        while !stop.load(Ordering::Relaxed) {
            let Ok((length, from)) = self.socket.recv_from(&mut buffer) else {
                continue;
            };
            if *self.peer.get_or_init(|| from) != from || rng.f64() < faults.loss {
                continue;
            }
            for _ in 0..1 + usize::from(rng.f64() < faults.duplication) {
                let due = Instant::now() + faults.latency + faults.jitter.mul_f64(rng.f64());
                let _ = held.try_send((due, buffer[..length].to_vec()));
            }
        }
    }

    fn deliver(&self, arrivals: &Receiver<Held>) {
        let mut held = BinaryHeap::<Reverse<Held>>::new();
        loop {
            let next_due = held.peek().map(|Reverse((due, _))| *due);
            let wait = next_due.map_or(IDLE_WAIT, |due| {
                due.saturating_duration_since(Instant::now())
            });
            if wait.is_zero() {
                if let (Some(Reverse((_, bytes))), Some(peer)) = (held.pop(), self.peer.get()) {
                    let _ = self.socket.send_to(&bytes, peer);
                }
                continue;
            }
            match arrivals.recv_timeout(wait) {
                Ok(datagram) if held.len() < MAX_HELD => held.push(Reverse(datagram)),
                Ok(_) | Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
        }
    }
}
