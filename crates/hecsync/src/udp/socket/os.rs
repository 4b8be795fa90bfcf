//! The system calls on one socket.

use std::io::{self, IoSliceMut};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
#[cfg(target_os = "linux")]
use std::os::fd::AsFd;

use mio::net::UdpSocket;
use mio::{Interest, Registry, Token};
use quinn_udp::{RecvMeta, Transmit, UdpSocketState};
use socket2::{Domain, Protocol, Type};

use crate::udp::UdpError;
use crate::udp::wire::{Path, Run};

pub(in crate::udp) const SOCKET_TOKEN: Token = Token(0);
const MIN_BUFFER_BYTES: usize = 64 << 10;

pub(super) struct Socket {
    io: UdpSocket,
    state: UdpSocketState,
    local: SocketAddr,
    /// Set on a client, whose socket is connected so that it hears of a closed port.
    server: Option<SocketAddr>,
    /// `None` until it is registered.
    interest: Option<Interest>,
}

impl Socket {
    pub fn bind(addr: SocketAddr, buffer_bytes: usize) -> Result<Self, UdpError> {
        Self::open(addr, buffer_bytes).map_err(|cause| UdpError::Bind { addr, cause })
    }

    pub fn connect(addr: SocketAddr, buffer_bytes: usize) -> Result<Self, UdpError> {
        let any = match addr {
            SocketAddr::V4(_) => (Ipv4Addr::UNSPECIFIED, 0).into(),
            SocketAddr::V6(_) => (Ipv6Addr::UNSPECIFIED, 0).into(),
        };
        let socket = Self::bind(any, buffer_bytes)?;
        let local = (socket.io.connect(addr))
            .and_then(|()| socket.io.local_addr())
            .map_err(|cause| UdpError::Unreachable { addr, cause })?;
        Ok(Self {
            local,
            server: Some(addr),
            ..socket
        })
    }

    fn open(addr: SocketAddr, buffer_bytes: usize) -> io::Result<Self> {
        let domain = Domain::for_address(addr);
        let socket = socket2::Socket::new(domain, Type::DGRAM, Some(Protocol::UDP))?;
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
        socket.bind(&addr.into())?;
        // This also makes the socket non-blocking.
        let state = UdpSocketState::new((&socket).into())?;
        #[cfg(target_os = "linux")]
        super::linux::decline_reports(socket.as_fd(), !addr.ip().is_unspecified());
        let io = UdpSocket::from_std(socket.into());
        Ok(Self {
            local: io.local_addr()?,
            io,
            state,
            server: None,
            interest: None,
        })
    }

    pub fn local_addr(&self) -> SocketAddr {
        self.local
    }

    pub fn server(&self) -> Option<SocketAddr> {
        self.server
    }

    pub fn max_segments(&self) -> usize {
        self.state.max_gso_segments()
    }

    pub fn set_interest(&mut self, registry: &Registry, interest: Interest) -> io::Result<()> {
        match self.interest.replace(interest) {
            None => registry.register(&mut self.io, SOCKET_TOKEN, interest),
            Some(old) if old == interest => Ok(()),
            Some(_) => registry.reregister(&mut self.io, SOCKET_TOKEN, interest),
        }
    }

    /// On a wildcard address the system would choose the source by its routes.
    fn source_of(&self, path: Path) -> Option<IpAddr> {
        (path.local.map(|local| local.ip()))
            .filter(|ip| self.local.ip().is_unspecified() && !ip.is_unspecified())
    }

    /// Sends the first of `runs`, and on Linux as many more as it can. Returns their number.
    pub fn send_runs(&self, runs: &[Run], bytes: &[u8]) -> io::Result<usize> {
        let Some(first) = runs.first() else {
            return Ok(0);
        };
        #[cfg(target_os = "linux")]
        if runs.len() > 1 {
            let source = |run: &Run| self.source_of(run.path);
            match (self.io).try_io(|| super::linux::send(self.io.as_fd(), runs, bytes, source)) {
                // `quinn-udp` must meet these itself to turn segmentation offload off.
                // And a sandbox may have no such call.
                Err(error)
                    if matches!(
                        error.raw_os_error(),
                        Some(libc::EIO | libc::EINVAL | libc::ENOSYS | libc::EPERM | libc::EINTR)
                    ) => {}
                result => return result,
            }
        }
        self.send(first.path, &bytes[first.range.clone()], first.segment)?;
        Ok(1)
    }

    fn send(&self, path: Path, bytes: &[u8], segment: usize) -> io::Result<()> {
        let src_ip = self.source_of(path);
        let segment_size = (bytes.len() > segment).then_some(segment);
        match (src_ip, segment_size, self.server) {
            // macOS and the BSDs refuse a destination on a connected socket. They have no batches.
            (None, None, Some(_)) => self.io.send(bytes).map(drop),
            (None, None, None) => self.io.send_to(bytes, path.remote).map(drop),
            _ => {
                let transmit = Transmit {
                    destination: path.remote,
                    ecn: None,
                    contents: bytes,
                    segment_size,
                    src_ip,
                };
                (self.io).try_io(|| self.state.try_send((&self.io).into(), &transmit))
            }
        }
    }

    pub fn receive(
        &self,
        buffers: &mut [IoSliceMut<'_>],
        meta: &mut [RecvMeta],
    ) -> io::Result<usize> {
        (self.io).try_io(|| self.state.recv((&self.io).into(), buffers, meta))
    }

    /// The path that a received datagram came by.
    pub fn path_of(&self, meta: &RecvMeta) -> Path {
        let ip = meta.dst_ip.unwrap_or(self.local.ip());
        Path {
            remote: meta.addr,
            local: (self.server.is_none()).then(|| SocketAddr::new(ip, self.local.port())),
        }
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn one_call_serves_many_peers_and_stops_at_a_datagram_that_fails() {
        let socket = Socket::bind((Ipv4Addr::LOCALHOST, 0).into(), 1 << 20).unwrap();
        let peers = [(); 5].map(|()| std::net::UdpSocket::bind("127.0.0.1:0").unwrap());
        let bytes = Vec::from_iter((0..70_000).map(|index| (index % 251) as u8));
        // The third is too long for UDP.
        let ranges = [0..10, 10..1000, 0..70_000, 5..6, 7..1207];
        let runs = Vec::from_iter(peers.iter().zip(ranges).map(|(peer, range)| Run {
            path: peer.local_addr().unwrap().into(),
            segment: range.len(),
            range,
        }));
        let send = |first: usize| socket.send_runs(&runs[first..], &bytes);
        assert_eq!(send(0).unwrap(), 2);
        assert_eq!(send(2).unwrap_err().raw_os_error(), Some(libc::EMSGSIZE));
        assert_eq!(send(3).unwrap(), 2);
        for index in [0, 1, 3, 4] {
            let (peer, mut buffer) = (&peers[index], [0; 2000]);
            peer.set_read_timeout(Some(Duration::from_secs(60)))
                .unwrap();
            let len = peer.recv(&mut buffer).unwrap();
            assert_eq!(buffer[..len], bytes[runs[index].range.clone()]);
        }
    }
}
