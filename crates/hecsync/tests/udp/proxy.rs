//! A seeded, imperfect link between one client and a server, both on loopback.

use std::net::{SocketAddr, UdpSocket};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use hecsync_sim::{Conditions, Pipe};

use super::virtual_net::ms;

/// 20% loss, duplicates, and 2 to 12 ms each way, which reorders.
pub fn rough() -> Conditions {
    Conditions::default()
        .loss(0.2)
        .duplication(0.05)
        .delay(ms(2))
        .jitter(ms(10))
}

/// Its thread ends when it is dropped.
pub struct Proxy {
    /// The address for the client to dial.
    pub addr: SocketAddr,
    state: Arc<Mutex<State>>,
}

struct State {
    /// One faces the client, and one the server.
    sockets: [UdpSocket; 2],
    /// Where each socket sends. It takes datagrams from there alone.
    peers: [Option<SocketAddr>; 2],
    /// What each socket has received.
    pipes: [Pipe; 2],
}

impl Proxy {
    /// The link is perfect at first.
    pub fn start(server: SocketAddr, seed: u64) -> Self {
        let sockets = [(); 2].map(|()| {
            let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
            socket.set_nonblocking(true).unwrap();
            socket
        });
        let addr = sockets[0].local_addr().unwrap();
        let state = Arc::new(Mutex::new(State {
            sockets,
            peers: [None, Some(server)],
            pipes: [seed, !seed].map(|seed| Pipe::new(Conditions::default(), seed)),
        }));
        let (shared, start) = (Arc::downgrade(&state), Instant::now());
        thread::spawn(move || {
            while let Some(state) = shared.upgrade() {
                state.lock().unwrap().carry(start.elapsed());
                thread::sleep(ms(1));
            }
        });
        Self { addr, state }
    }

    pub fn set_conditions(&self, conditions: impl Fn() -> Conditions) {
        for pipe in &mut self.state.lock().unwrap().pipes {
            pipe.conditions = conditions();
        }
    }

    /// Dials the server at another of its addresses.
    pub fn redirect(&self, server: SocketAddr) {
        self.state.lock().unwrap().peers[1] = Some(server);
    }
}

impl State {
    fn carry(&mut self, now: Duration) {
        let mut buffer = [0; 2048];
        for (side, other) in [(0, 1), (1, 0)] {
            while let Ok((len, from)) = self.sockets[side].recv_from(&mut buffer) {
                if from == *self.peers[side].get_or_insert(from) {
                    self.pipes[side].send(now, &buffer[..len]);
                }
            }
            while let Some((_, datagram)) = self.pipes[side].receive(now) {
                let to = self.peers[other].expect("the client speaks first");
                self.sockets[other].send_to(&datagram, to).ok();
            }
        }
    }
}
