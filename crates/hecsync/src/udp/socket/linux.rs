//! The calls on Linux that `quinn-udp` does not offer.

use std::net::IpAddr;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::{io, mem, ptr};

use libc::{c_int, cmsghdr, in_addr, in_pktinfo, in6_addr, in6_pktinfo, iovec, mmsghdr};
use socket2::SockAddr;

use crate::udp::wire::{MAX_RUNS, Run};

/// Holds a segment size and a source address, with their headers.
const CONTROL_BYTES: usize = 64;
/// `CMSG_SPACE` of nothing. Linux aligns control messages to a word.
const HEADER_BYTES: usize = size_of::<cmsghdr>().next_multiple_of(size_of::<usize>());

/// The control messages of one run.
#[repr(C, align(8))]
struct Control {
    bytes: [u8; CONTROL_BYTES],
    len: usize,
}

impl Control {
    fn new(run: &Run, source: Option<IpAddr>) -> Self {
        let mut control = Self {
            bytes: [0; CONTROL_BYTES],
            len: 0,
        };
        if run.range.len() > run.segment {
            control.push(libc::SOL_UDP, libc::UDP_SEGMENT, run.segment as u16);
        }
        match source {
            Some(IpAddr::V4(ip)) => {
                let info = in_pktinfo {
                    ipi_ifindex: 0,
                    ipi_spec_dst: in_addr {
                        s_addr: u32::from_ne_bytes(ip.octets()),
                    },
                    ipi_addr: in_addr { s_addr: 0 },
                };
                control.push(libc::IPPROTO_IP, libc::IP_PKTINFO, info);
            }
            Some(IpAddr::V6(ip)) => {
                let info = in6_pktinfo {
                    ipi6_ifindex: 0,
                    ipi6_addr: in6_addr {
                        s6_addr: ip.octets(),
                    },
                };
                control.push(libc::IPPROTO_IPV6, libc::IPV6_PKTINFO, info);
            }
            None => {}
        }
        control
    }

    /// `T` must have no padding.
    #[allow(unsafe_code)]
    fn push<T: Copy>(&mut self, level: c_int, kind: c_int, value: T) {
        let space = HEADER_BYTES + size_of::<T>().next_multiple_of(size_of::<usize>());
        let (head, data) = self.bytes[self.len..][..space].split_at_mut(HEADER_BYTES);
        // SAFETY: the header holds only integers, for which zero is valid.
        let mut header: cmsghdr = unsafe { mem::zeroed() };
        header.cmsg_len = (HEADER_BYTES + size_of::<T>()) as _;
        (header.cmsg_level, header.cmsg_type) = (level, kind);
        // SAFETY: `head` is at least as long as a header, and `data` as a `T`. Neither type has
        // padding, so the bytes stay initialised.
        unsafe {
            head.as_mut_ptr().cast::<cmsghdr>().write_unaligned(header);
            data.as_mut_ptr().cast::<T>().write_unaligned(value);
        }
        self.len += space;
    }
}

/// What a message's header points to.
struct Message {
    to: SockAddr,
    contents: iovec,
    control: Control,
}

/// Sends the first of `runs`, and as many more as the socket takes. Returns their number.
/// An error is about the first alone: that of a later one comes when it is tried again.
#[allow(unsafe_code)]
pub(super) fn send(
    socket: BorrowedFd<'_>,
    runs: &[Run],
    bytes: &[u8],
    source: impl Fn(&Run) -> Option<IpAddr>,
) -> io::Result<usize> {
    let mut messages = [const { None }; MAX_RUNS];
    // SAFETY: the headers hold only integers and raw pointers, for which zero is valid.
    let mut headers: [mmsghdr; MAX_RUNS] = unsafe { mem::zeroed() };
    for ((run, message), header) in runs.iter().zip(&mut messages).zip(&mut headers) {
        let contents = &bytes[run.range.clone()];
        let message = message.insert(Message {
            to: run.path.remote.into(),
            contents: iovec {
                iov_base: contents.as_ptr().cast_mut().cast(),
                iov_len: contents.len(),
            },
            control: Control::new(run, source(run)),
        });
        let header = &mut header.msg_hdr;
        header.msg_name = message.to.as_ptr().cast_mut().cast();
        header.msg_namelen = message.to.len();
        header.msg_iov = ptr::from_mut(&mut message.contents);
        header.msg_iovlen = 1;
        header.msg_control = message.control.bytes.as_mut_ptr().cast();
        header.msg_controllen = message.control.len as _;
    }
    let count = runs.len().min(MAX_RUNS);
    // SAFETY: the first `count` headers point into `messages` and `bytes`, with true lengths.
    // Both outlive the call and do not move. The system writes only to the headers themselves.
    let sent = unsafe { libc::sendmmsg(socket.as_raw_fd(), headers.as_mut_ptr(), count as _, 0) };
    usize::try_from(sent).map_err(|_| io::Error::last_os_error())
}

/// Turns off what `quinn-udp` asks to be told of each datagram and the transport never reads: its
/// time, its congestion marks, and its destination if the socket `has_one_address`.
#[allow(unsafe_code)]
pub(super) fn decline_reports(socket: BorrowedFd<'_>, has_one_address: bool) {
    let unused = [
        (libc::SOL_SOCKET, libc::SO_TIMESTAMPNS),
        (libc::IPPROTO_IP, libc::IP_RECVTOS),
        (libc::IPPROTO_IPV6, libc::IPV6_RECVTCLASS),
    ];
    let destination = [
        (libc::IPPROTO_IP, libc::IP_PKTINFO),
        (libc::IPPROTO_IPV6, libc::IPV6_RECVPKTINFO),
    ];
    let off: c_int = 0;
    let (value, len) = (ptr::from_ref(&off).cast(), size_of_val(&off) as _);
    for (level, name) in (unused.iter()).chain(destination.iter().filter(|_| has_one_address)) {
        // A refusal, as of the other family's options, costs nothing but time.
        // SAFETY: `value` points to `len` bytes, which outlive the call.
        unsafe { libc::setsockopt(socket.as_raw_fd(), *level, *name, value, len) };
    }
}
