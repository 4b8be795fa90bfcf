//! Stateless reset: how a restarted server proves to a client that its session is gone.
//!
//! The welcome gives the client a ticket and its token, under encryption. A server with the same
//! key can compute the token from the ticket, and does so only for tickets of another run.

use std::net::SocketAddr;

use blake2::Blake2sMac;
use blake2::digest::consts::U16;
use blake2::digest::{CtOutput, KeyInit, Mac};

use super::ServerKey;
use super::cookie::address_bytes;
use super::format::{ResetToken, Ticket};
use super::noise::Entropy;

/// Sets this use of the server's secret apart from any other.
const LABEL: &[u8] = b"hecsync stateless reset";

pub(super) struct Resets {
    mac: Blake2sMac<U16>,
    /// Drawn at each start. It begins every ticket.
    run: [u8; 8],
}

impl Resets {
    pub fn new(key: &ServerKey, entropy: &mut Entropy) -> Result<Self, snow::Error> {
        Ok(Self {
            mac: Blake2sMac::new(&key.secret.into()).chain_update(LABEL),
            run: entropy.bytes()?,
        })
    }

    /// A ticket and its token, for a new session with a client that dialled `local`.
    pub fn issue(
        &self,
        local: Option<SocketAddr>,
        entropy: &mut Entropy,
    ) -> Result<(Ticket, ResetToken), snow::Error> {
        let mut ticket: Ticket = entropy.bytes()?;
        ticket[..self.run.len()].copy_from_slice(&self.run);
        Ok((ticket, self.token(local, &ticket)))
    }

    /// The token, unless the ticket is of this run and its session may be alive.
    pub fn redeem(&self, local: Option<SocketAddr>, ticket: &Ticket) -> Option<ResetToken> {
        (!ticket.starts_with(&self.run)).then(|| self.token(local, ticket))
    }

    /// The address keeps servers that share a key from giving away each other's tokens.
    fn token(&self, local: Option<SocketAddr>, ticket: &Ticket) -> ResetToken {
        self.mac
            .clone()
            .chain_update(local.map(address_bytes).unwrap_or_default())
            .chain_update(ticket)
            .finalize()
            .into_bytes()
            .into()
    }
}

/// Compares in constant time.
pub(super) fn tokens_match(a: ResetToken, b: ResetToken) -> bool {
    let [a, b] = [a, b].map(|token| CtOutput::<Blake2sMac<U16>>::new(token.into()));
    a == b
}
