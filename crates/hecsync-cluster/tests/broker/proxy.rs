//! One member's TCP connection to the broker, which can be slow or stand still.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

const QUIET: Duration = Duration::from_millis(100);

pub struct Proxy {
    addr: SocketAddr,
    is_frozen: Arc<AtomicBool>,
    /// Ends with the proxy's connection to the broker.
    thread: JoinHandle<TcpStream>,
}

fn carry(mut from: &TcpStream, mut to: &TcpStream, delay: Duration, is_frozen: &AtomicBool) {
    let mut buffer = vec![0; 16 << 10];
    from.set_read_timeout(Some(QUIET)).unwrap();
    while !is_frozen.load(Ordering::Relaxed) {
        if let Ok(len) = from.read(&mut buffer) {
            thread::sleep(delay);
            if len == 0 || to.write_all(&buffer[..len]).is_err() {
                return;
            }
        }
    }
}

impl Proxy {
    /// It takes one connection, and holds each 16 KiB of it for `delay`.
    pub fn start(broker: SocketAddr, delay: Duration) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let is_frozen = Arc::<AtomicBool>::default();
        let (addr, flag) = (listener.local_addr().unwrap(), is_frozen.clone());
        let thread = thread::spawn(move || {
            let member = listener.accept().unwrap().0;
            let broker = TcpStream::connect(broker).unwrap();
            thread::scope(|scope| {
                scope.spawn(|| carry(&member, &broker, delay, &flag));
                carry(&broker, &member, delay, &flag);
            });
            broker
        });
        Self {
            addr,
            is_frozen,
            thread,
        }
    }

    pub fn url(&self) -> String {
        format!("nats://{}", self.addr)
    }

    /// Stops reading, as a frozen process does. Returns the connection, which the broker still has.
    pub fn freeze(self) -> TcpStream {
        self.is_frozen.store(true, Ordering::Relaxed);
        self.thread.join().unwrap()
    }
}
