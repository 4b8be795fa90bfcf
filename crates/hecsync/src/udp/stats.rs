//! Counters of what the transport did.

/// Totals since the socket was opened. Bytes are UDP payloads, without UDP and IP headers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct UdpStats {
    /// Datagrams that the socket took, handshakes and keep-alives included.
    pub datagrams_sent: u64,
    /// The bytes of those datagrams.
    pub bytes_sent: u64,
    /// Datagrams read from the socket, dropped ones included.
    pub datagrams_received: u64,
    /// The bytes of those datagrams.
    pub bytes_received: u64,
    /// Datagrams that the socket refused, as for a missing route, or that found no room in it in
    /// time. They count as loss.
    pub send_failures: u64,
    /// Datagrams that had to wait for room in the socket.
    pub send_waits: u64,
    /// Errors from the socket that ended nothing, such as ICMP messages and a firewall's refusals.
    pub path_errors: u64,
    /// Key exchanges computed.
    pub handshakes: u64,
    /// Times that a client proved a new address.
    pub migrations: u64,
    /// Datagrams received and thrown away.
    pub dropped: Dropped,
}

impl UdpStats {
    pub(super) fn count_sent(&mut self, datagrams: usize, bytes: usize) {
        self.datagrams_sent += datagrams as u64;
        self.bytes_sent += bytes as u64;
    }
}

/// Received datagrams that were thrown away, by cause.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Dropped {
    /// Of no shape that this end expects: too short, too long, or from some other program.
    pub foreign: u64,
    /// Hellos in another wire version. Their senders are told.
    pub wire_version: u64,
    /// Hellos with a wrong or expired cookie. Their senders get a new one.
    pub bad_cookie: u64,
    /// Hellos turned away by a limit on connections, in all or from one address, on pending
    /// handshakes or on their rate.
    pub over_limit: u64,
    /// Naming a connection that does not exist.
    pub unknown_connection: u64,
    /// Failing authentication: corrupt, truncated or forged.
    pub unauthentic: u64,
    /// Seen before, or older than the replay window.
    pub replayed: u64,
    /// Authentic, but holding something that the transport does not allow.
    pub malformed: u64,
    /// Beyond the sender's share of the queue to the game thread.
    pub queue_full: u64,
}

impl Dropped {
    /// The sum over all causes.
    pub fn total(&self) -> u64 {
        self.foreign
            + self.wire_version
            + self.bad_cookie
            + self.over_limit
            + self.unknown_connection
            + self.unauthentic
            + self.replayed
            + self.malformed
            + self.queue_full
    }
}
