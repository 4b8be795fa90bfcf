//! The operating system's socket, as a [`Wire`]: when to call it, and what its errors end.

mod backoff;
mod errors;
#[cfg(target_os = "linux")]
mod linux;
mod os;
mod received;

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::time::Duration;

use mio::event::Event;
use mio::{Interest, Registry};

pub(super) use errors::is_address_lost;
pub(super) use os::SOCKET_TOKEN;

use super::UdpError;
use super::wire::{Path, Run, Sent, Wire};
use backoff::Backoff;
use os::Socket;
use received::Received;

/// Datagrams that one system call may read.
const SERVER_READ_BATCH: usize = 32;
const CLIENT_READ_BATCH: usize = 4;
/// Windows gives an error for each datagram that bounced, so a run of them is no failure yet.
const ERRORS_BEFORE_PAUSE: usize = 64;

pub(super) struct UdpWire {
    socket: Socket,
    buffer_bytes: usize,
    received: Received,
    now: Duration,
    /// Saves a system call on each wake that was only for sending.
    readable: bool,
    /// The last send found the buffer full.
    full: bool,
    read_backoff: Backoff,
    send_backoff: Backoff,
    /// The latest complaint about a path. Anyone can forge one, so it ends no session.
    path_error: Option<io::Error>,
    path_errors: u64,
    #[cfg(feature = "fuzzing")]
    pub injected: super::testing::Injected,
}

impl UdpWire {
    pub fn bind(addr: SocketAddr, buffer_bytes: usize) -> Result<Self, UdpError> {
        let socket = Socket::bind(addr, buffer_bytes)?;
        Ok(Self::new(socket, buffer_bytes, SERVER_READ_BATCH))
    }

    pub fn connect(addr: SocketAddr, buffer_bytes: usize) -> Result<Self, UdpError> {
        let socket = Socket::connect(addr, buffer_bytes)?;
        Ok(Self::new(socket, buffer_bytes, CLIENT_READ_BATCH))
    }

    fn new(socket: Socket, buffer_bytes: usize, read_batch: usize) -> Self {
        Self {
            socket,
            buffer_bytes,
            received: Received::new(read_batch),
            now: Duration::ZERO,
            readable: true,
            full: false,
            read_backoff: Backoff::default(),
            send_backoff: Backoff::default(),
            path_error: None,
            path_errors: 0,
            #[cfg(feature = "fuzzing")]
            injected: Default::default(),
        }
    }

    /// Moves a client to a new socket, on whichever interface now leads to the server.
    pub fn reconnect(&mut self, registry: &Registry) -> Result<(), UdpError> {
        if let Some(server) = self.server() {
            let mut fresh = Socket::connect(server, self.buffer_bytes)?;
            (fresh.set_interest(registry, Interest::READABLE)).map_err(UdpError::Socket)?;
            self.socket = fresh;
        }
        Ok(())
    }

    pub fn server(&self) -> Option<SocketAddr> {
        self.socket.server()
    }

    pub fn local_addr(&self) -> SocketAddr {
        self.socket.local_addr()
    }

    pub fn set_time(&mut self, now: Duration) {
        self.now = now;
    }

    /// Asks for the events that it needs. Returns how soon it must be called without one.
    pub fn prepare_to_wait(&mut self, registry: &Registry) -> io::Result<Duration> {
        // A standing interest in writing would wake the thread for every datagram sent.
        let interest = match self.full {
            true => Interest::READABLE | Interest::WRITABLE,
            false => Interest::READABLE,
        };
        self.socket.set_interest(registry, interest)?;
        let pauses = [&self.read_backoff, &self.send_backoff].map(|b| b.remaining(self.now));
        Ok(pauses.into_iter().flatten().min().unwrap_or(Duration::MAX))
    }

    pub fn handle_event(&mut self, event: &Event) {
        self.readable = true;
        self.full &= !event.is_writable();
    }

    /// Has the next receive ask the system, although no event has come.
    pub fn assume_readable(&mut self) {
        self.readable = true;
    }

    pub fn take_path_error(&mut self) -> Option<io::Error> {
        self.path_error.take()
    }

    pub fn path_errors(&self) -> u64 {
        self.path_errors
    }

    fn note_path_error(&mut self, error: io::Error) {
        self.path_error = Some(error);
        self.path_errors += 1;
    }

    /// Reads a batch, unless the socket is dry or keeps failing.
    fn read(&mut self) -> io::Result<()> {
        if !self.readable || self.read_backoff.remaining(self.now).is_some() {
            return Ok(());
        }
        for _ in 0..ERRORS_BEFORE_PAUSE {
            let result = self.received.fill(|buffers, meta| {
                #[cfg(feature = "fuzzing")]
                self.injected.receive.next_result()?;
                self.socket.receive(buffers, meta)
            });
            match result {
                // Linux stops short only when it is dry, and the next datagram raises an event.
                Ok(()) => self.readable = !cfg!(target_os = "linux") || self.received.is_full(),
                Err(error) if error.kind() == ErrorKind::WouldBlock => self.readable = false,
                Err(error) if errors::is_fatal(&error) => return Err(error),
                Err(error) => {
                    self.note_path_error(error);
                    continue;
                }
            }
            self.read_backoff.reset();
            return Ok(());
        }
        self.read_backoff.pause(self.now);
        Ok(())
    }

    fn write(&mut self, runs: &[Run], bytes: &[u8]) -> io::Result<usize> {
        #[cfg(feature = "fuzzing")]
        self.injected.send.next_result()?;
        self.socket.send_runs(runs, bytes)
    }
}

impl Wire for UdpWire {
    fn max_segments(&self) -> usize {
        self.socket.max_segments()
    }

    fn send(&mut self, path: Path, bytes: &[u8], segment: usize) -> Sent {
        let run = Run {
            path,
            range: 0..bytes.len(),
            segment,
        };
        self.send_runs(&[run], bytes).err().unwrap_or(Sent::Taken)
    }

    fn send_runs(&mut self, runs: &[Run], bytes: &[u8]) -> Result<usize, Sent> {
        if self.send_backoff.remaining(self.now).is_some() {
            return Err(Sent::Full);
        }
        let result = self.write(runs, bytes);
        self.full = matches!(&result, Err(error) if error.kind() == ErrorKind::WouldBlock);
        match result {
            Ok(count) => {
                self.send_backoff.reset();
                Ok(count)
            }
            Err(_) if self.full => Err(Sent::Full),
            // No event tells when there is room again. The datagram is given up, so that one
            // stuck interface does not keep the turn.
            Err(error) if errors::is_out_of_buffers(&error) => {
                self.send_backoff.pause(self.now);
                Err(Sent::Failed)
            }
            Err(error) => {
                // A broken socket fails its reads too, and the next of them reports it.
                self.readable |= errors::is_fatal(&error);
                self.note_path_error(error);
                Err(Sent::Failed)
            }
        }
    }

    fn receive(&mut self, buffer: &mut [u8]) -> io::Result<Option<(usize, Path)>> {
        if self.received.is_empty() {
            self.read()?;
        }
        Ok(self.received.pop().map(|(datagram, meta)| {
            let len = datagram.len().min(buffer.len());
            buffer[..len].copy_from_slice(&datagram[..len]);
            (len, self.socket.path_of(meta))
        }))
    }
}
