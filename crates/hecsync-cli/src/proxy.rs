//! A bad network on loopback: a UDP proxy that runs the simulator's [`Pipe`] on real time.

use std::{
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

use hecsync_sim::{Conditions, Pipe};

/// Datagrams held in each direction. More are dropped, as a router would.
const MAX_HELD: usize = 16_384;
const MAX_DATAGRAM: usize = 2_048;
/// How long a thread waits before it looks whether the proxy was dropped.
const IDLE_WAIT: Duration = Duration::from_millis(50);

/// Stands between one client and a server until it is dropped.
pub struct Proxy {
    address: SocketAddr,
    stop: Arc<AtomicBool>,
    threads: Vec<JoinHandle<()>>,
}

impl Proxy {
    /// Starts a proxy to `server`, on IPv4 loopback, with `conditions` in each direction.
    /// The first to send to it is its client.
    pub fn start(server: SocketAddr, conditions: Conditions, seed: u64) -> io::Result<Self> {
        let front = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?;
        let back = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?;
        let mut proxy = Self {
            address: front.local_addr()?,
            stop: Arc::default(),
            threads: Vec::new(),
        };
        let client_side = Arc::new(Side::new(front, OnceLock::new())?);
        let server_side = Arc::new(Side::new(back, server.into())?);
        let mut rng = fastrand::Rng::with_seed(seed);
        for (from, to) in [
            (client_side.clone(), server_side.clone()),
            (server_side, client_side),
        ] {
            let (sender, receiver) = mpsc::sync_channel(MAX_HELD);
            let (stop, pipe) = (proxy.stop.clone(), Pipe::new(conditions, rng.u64(..)));
            proxy.spawn(move || from.receive(&sender, &stop))?;
            proxy.spawn(move || to.deliver(&receiver, pipe))?;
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

/// One of the two sockets, and the only address that it talks to.
struct Side {
    socket: UdpSocket,
    peer: OnceLock<SocketAddr>,
}

impl Side {
    fn new(socket: UdpSocket, peer: OnceLock<SocketAddr>) -> io::Result<Self> {
        socket.set_read_timeout(Some(IDLE_WAIT))?;
        // Room for a burst, so that the faults asked for are the only ones. The system may grant less.
        let _ = socket2::SockRef::from(&socket).set_recv_buffer_size(4 << 20);
        Ok(Self { socket, peer })
    }

    fn receive(&self, arrivals: &SyncSender<Vec<u8>>, stop: &AtomicBool) {
        let mut buffer = [0; MAX_DATAGRAM];
        while !stop.load(Ordering::Relaxed) {
            if let Ok((length, from)) = self.socket.recv_from(&mut buffer)
                && *self.peer.get_or_init(|| from) == from
            {
                let _ = arrivals.try_send(buffer[..length].to_vec());
            }
        }
    }

    fn deliver(&self, arrivals: &Receiver<Vec<u8>>, mut pipe: Pipe) {
        let start = Instant::now();
        loop {
            while let Some(((_, bytes), peer)) = pipe.receive(start.elapsed()).zip(self.peer.get())
            {
                let _ = self.socket.send_to(&bytes, peer);
            }
            let wait = pipe
                .next_arrival()
                .map_or(IDLE_WAIT, |due| due.saturating_sub(start.elapsed()));
            match arrivals.recv_timeout(wait) {
                Ok(bytes) if pipe.in_flight() < MAX_HELD => pipe.send(start.elapsed(), &bytes),
                Ok(_) | Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
        }
    }
}
