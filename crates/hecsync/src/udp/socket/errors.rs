//! What an error from a socket call means.

use std::io::{self, ErrorKind};

#[cfg(not(windows))]
const BROKEN: [i32; 3] = [libc::EBADF, libc::EFAULT, libc::ENOTSOCK];
/// WSAEBADF, WSAEFAULT, WSAENOTSOCK, WSAESHUTDOWN and WSANOTINITIALISED.
#[cfg(windows)]
const BROKEN: [i32; 5] = [10009, 10014, 10038, 10058, 10093];

#[cfg(not(windows))]
const NO_BUFFERS: i32 = libc::ENOBUFS;
#[cfg(windows)]
const NO_BUFFERS: i32 = 10055;

/// Whether the socket itself is unusable.
///
/// Each system has its own codes for what ICMP messages and firewalls say, and anyone can forge
/// such a message. So the few fatal codes are listed, and every other is taken to be about a path.
pub(super) fn is_fatal(error: &io::Error) -> bool {
    (error.raw_os_error()).is_none_or(|code| BROKEN.contains(&code))
}

/// Whether an interface's queue is full, as macOS and the BSDs say in place of blocking.
pub(super) fn is_out_of_buffers(error: &io::Error) -> bool {
    error.raw_os_error() == Some(NO_BUFFERS)
}

/// Whether a connected socket's own address may have gone.
pub(in crate::udp) fn is_address_lost(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::NetworkUnreachable
            | ErrorKind::NetworkDown
            | ErrorKind::AddrNotAvailable
            | ErrorKind::InvalidInput
            // A socket that the system took back while the program was suspended.
            | ErrorKind::NotConnected
            | ErrorKind::BrokenPipe
    )
}
