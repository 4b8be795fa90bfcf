//! The operating system's socket, as a [`Wire`].

use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use mio::net::UdpSocket;
use mio::{Interest, Registry, Token};
use socket2::{Domain, Protocol, Socket, Type};

use super::UdpError;
use super::session::Wire;

pub(super) const SOCKET_TOKEN: Token = Token(0);
const MIN_BUFFER_BYTES: usize = 64 << 10;
/// Windows reports a datagram that did not fit as this error, where Unix cuts it.
const WSAEMSGSIZE: i32 = 10040;

pub(super) struct UdpWire {
    socket: UdpSocket,
    /// Set on a client, whose socket is connected so that it hears of a closed port.
    server: Option<SocketAddr>,
    buffer_bytes: usize,
    /// Saves a system call on each wake that was only for sending.
    pub readable: bool,
    /// The latest complaint about the path. Anyone can forge one, so it ends no session.
    pub path_error: Option<io::Error>,
    #[cfg(feature = "fuzzing")]
    pub injected_error: Option<io::Error>,
}

impl UdpWire {
    pub fn bind(addr: SocketAddr, buffer_bytes: usize) -> Result<Self, UdpError> {
        let socket = open(addr, buffer_bytes).map_err(|cause| UdpError::Bind { addr, cause })?;
        Ok(Self {
            socket,
            server: None,
            buffer_bytes,
            readable: true,
            path_error: None,
            #[cfg(feature = "fuzzing")]
            injected_error: None,
        })
    }

    pub fn connect(addr: SocketAddr, buffer_bytes: usize) -> Result<Self, UdpError> {
        let any = match addr {
            SocketAddr::V4(_) => (Ipv4Addr::UNSPECIFIED, 0).into(),
            SocketAddr::V6(_) => (Ipv6Addr::UNSPECIFIED, 0).into(),
        };
        let wire = Self::bind(any, buffer_bytes)?;
        wire.socket
            .connect(addr)
            .map_err(|cause| UdpError::Unreachable { addr, cause })?;
        Ok(Self {
            server: Some(addr),
            ..wire
        })
    }

    /// Moves a client to a new socket, on whichever interface now leads to the server.
    pub fn reconnect(&mut self, registry: &Registry) -> Result<(), UdpError> {
        if let Some(server) = self.server {
            let mut fresh = Self::connect(server, self.buffer_bytes)?;
            fresh.register(registry).map_err(UdpError::Socket)?;
            *self = fresh;
        }
        Ok(())
    }

    pub fn register(&mut self, registry: &Registry) -> io::Result<()> {
        registry.register(&mut self.socket, SOCKET_TOKEN, Interest::READABLE)
    }

    pub fn server(&self) -> Option<SocketAddr> {
        self.server
    }

    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        self.socket.local_addr()
    }
}

fn open(addr: SocketAddr, buffer_bytes: usize) -> io::Result<UdpSocket> {
    let socket = Socket::new(Domain::for_address(addr), Type::DGRAM, Some(Protocol::UDP))?;
    if addr.is_ipv6() {
        // Some systems have no dual-stack sockets; IPv6 alone still works there.
        socket.set_only_v6(false).ok();
    }
    // Linux caps a size that is too large, where other systems refuse it.
    let mut bytes = buffer_bytes.min(i32::MAX as usize);
    while socket
        .set_recv_buffer_size(bytes)
        .and(socket.set_send_buffer_size(bytes))
        .is_err()
        && bytes > MIN_BUFFER_BYTES
    {
        bytes /= 2;
    }
    socket.set_nonblocking(true)?;
    socket.bind(&addr.into())?;
    Ok(UdpSocket::from_std(socket.into()))
}

impl Wire for UdpWire {
    fn send(&mut self, to: SocketAddr, datagram: &[u8]) -> io::Result<()> {
        let sent = match self.server {
            Some(_) => self.socket.send(datagram),
            None => self.socket.send_to(datagram, to),
        };
        sent.map(drop).map_err(|error| {
            let kind = error.kind();
            if !matches!(kind, ErrorKind::WouldBlock | ErrorKind::Interrupted) {
                self.path_error = Some(error);
            }
            kind.into()
        })
    }

    fn receive(&mut self, buffer: &mut [u8]) -> io::Result<Option<(usize, SocketAddr)>> {
        #[cfg(feature = "fuzzing")]
        if let Some(error) = self.injected_error.take() {
            return Err(error);
        }
        while self.readable {
            match self.socket.recv_from(buffer) {
                Ok(received) => return Ok(Some(received)),
                Err(error) if error.kind() == ErrorKind::WouldBlock => self.readable = false,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) if cfg!(windows) && error.raw_os_error() == Some(WSAEMSGSIZE) => {
                    return Ok(Some((buffer.len(), (Ipv4Addr::UNSPECIFIED, 0).into())));
                }
                Err(error) if is_about_the_path(&error) => self.path_error = Some(error),
                Err(error) => return Err(error),
            }
        }
        Ok(None)
    }
}

/// Whether an ICMP message can have caused the error.
fn is_about_the_path(error: &io::Error) -> bool {
    // Linux's codes for the ICMP errors that `ErrorKind` has no name for:
    // ENONET, EPROTO, EMSGSIZE, ENOPROTOOPT and EHOSTDOWN.
    const UNNAMED: [i32; 5] = [64, 71, 90, 92, 112];
    matches!(
        error.kind(),
        ErrorKind::ConnectionRefused
            | ErrorKind::ConnectionReset
            | ErrorKind::HostUnreachable
            | ErrorKind::NetworkUnreachable
            | ErrorKind::NetworkDown
            | ErrorKind::PermissionDenied
    ) || cfg!(any(target_os = "linux", target_os = "android"))
        && error
            .raw_os_error()
            .is_some_and(|code| UNNAMED.contains(&code))
}
