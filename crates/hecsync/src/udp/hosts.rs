//! Counts for each host, which is an IPv4 address or an IPv6 /64.

// Public only for `hecsync-web`, through a hidden module.
#![allow(missing_docs)]

use std::collections::HashMap;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};

/// The addresses that count as one peer's.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Host(IpAddr);

impl Host {
    pub fn of(addr: SocketAddr) -> Self {
        Self(match addr.ip().to_canonical() {
            // One IPv6 host commonly owns a whole /64.
            IpAddr::V6(ip) if !ip.is_loopback() => {
                Ipv6Addr::from_bits(ip.to_bits() >> 64 << 64).into()
            }
            ip => ip,
        })
    }

    pub fn is_loopback(self) -> bool {
        self.0.is_loopback()
    }
}

/// Holds only the hosts whose count is not zero.
#[derive(Default)]
pub struct HostCounts {
    // Peers choose the keys, so it keeps the default, seeded hasher.
    counts: HashMap<Host, usize>,
    total: usize,
}

impl HostCounts {
    pub fn total(&self) -> usize {
        self.total
    }

    pub fn get(&self, host: Host) -> usize {
        self.counts.get(&host).copied().unwrap_or(0)
    }

    pub fn add(&mut self, host: Host) {
        *self.counts.entry(host).or_default() += 1;
        self.total += 1;
    }

    pub fn remove(&mut self, host: Host) {
        match self.counts.get_mut(&host) {
            Some(1) => drop(self.counts.remove(&host)),
            Some(count) => *count -= 1,
            None => return,
        }
        self.total -= 1;
    }
}
