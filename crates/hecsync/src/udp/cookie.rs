//! Proof that a client receives at its address, for which the server stores nothing.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use blake2::Blake2sMac;
use blake2::digest::consts::U16;
use blake2::digest::{KeyInit, Mac};

use super::format::{Cookie, Ephemeral};

/// A cookie holds for the period of its making and the next.
const PERIOD_SECONDS: u64 = 10;

pub(super) struct Cookies(Blake2sMac<U16>);

impl Cookies {
    pub fn new(secret: [u8; 32]) -> Self {
        Self(Blake2sMac::new(&secret.into()))
    }

    pub fn issue(&self, now: Duration, to: SocketAddr, ephemeral: &Ephemeral) -> Cookie {
        self.mac(now.as_secs() / PERIOD_SECONDS, to, ephemeral)
            .finalize()
            .into_bytes()
            .into()
    }

    pub fn verify(
        &self,
        now: Duration,
        from: SocketAddr,
        ephemeral: &Ephemeral,
        cookie: &Cookie,
    ) -> bool {
        let period = now.as_secs() / PERIOD_SECONDS;
        (period.saturating_sub(1)..=period).rev().any(|period| {
            self.mac(period, from, ephemeral)
                .verify_slice(cookie)
                .is_ok()
        })
    }

    fn mac(&self, period: u64, addr: SocketAddr, ephemeral: &Ephemeral) -> Blake2sMac<U16> {
        self.0
            .clone()
            .chain_update(period.to_be_bytes())
            .chain_update(address_bytes(addr))
            .chain_update(ephemeral)
    }
}

/// An address as input to a MAC. An IPv4 address and its IPv4-mapped form give the same bytes.
pub(super) fn address_bytes(addr: SocketAddr) -> [u8; 18] {
    let ip = match addr.ip() {
        IpAddr::V4(ip) => ip.to_ipv6_mapped(),
        IpAddr::V6(ip) => ip,
    };
    let mut bytes = [0; 18];
    bytes[..16].copy_from_slice(&ip.octets());
    bytes[16..].copy_from_slice(&addr.port().to_be_bytes());
    bytes
}
