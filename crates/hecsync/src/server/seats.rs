//! The players whose connections have ended, until they are resumed or given up.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use rustc_hash::FxHashMap;

use crate::error::DisconnectReason;
use crate::ids::ConnectionId;
use crate::schema::NetId;

/// A secret with which a client that has dropped gets its player back. See
/// [`ServerSettings::player_grace`](crate::ServerSettings::player_grace).
///
/// It is 128 random bits that only that client is sent.
///
/// ```
/// use hecsync::{Client, ClientSettings};
///
/// fn settings_to_return(dropped: &Client) -> Option<ClientSettings> {
///     Some(ClientSettings::default().resume(dropped.resume_token()?))
/// }
/// ```
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct ResumeToken([u8; 16]);

impl ResumeToken {
    /// For keeping it over a restart of the client.
    pub fn to_bytes(self) -> [u8; 16] {
        self.0
    }

    /// The inverse of [`to_bytes`](Self::to_bytes).
    pub fn from_bytes(bytes: [u8; 16]) -> Self {
        Self(bytes)
    }

    /// Nothing if the system has no source of randomness.
    fn generate() -> Option<Self> {
        #[cfg(not(target_family = "wasm"))]
        {
            let mut bytes = [0; 16];
            getrandom::fill(&mut bytes).ok().map(|()| Self(bytes))
        }
        #[cfg(target_family = "wasm")]
        None
    }
}

impl fmt::Debug for ResumeToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ResumeToken").finish_non_exhaustive()
    }
}

/// What a connection leaves to the one that resumes it.
#[derive(Debug, Clone, Copy)]
pub(super) struct Seat {
    pub player: Option<NetId>,
    pub team: Option<u32>,
    pub token: Option<ResumeToken>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Stage {
    /// Its connection is still owed calls.
    Ending,
    Waiting,
    /// The game has been told that it goes.
    Announced,
}

#[derive(Debug, Default)]
pub(super) struct Seats {
    /// The connection, open or not, that each token resumes.
    tokens: FxHashMap<ResumeToken, ConnectionId>,
    /// Each with when it is given up.
    held: BTreeMap<ConnectionId, (Seat, Duration, Stage)>,
}

impl Seats {
    /// A token stays the same, as the client may drop again before it has heard of another.
    pub fn issue(
        &mut self,
        connection: ConnectionId,
        known: Option<ResumeToken>,
    ) -> Option<ResumeToken> {
        let token = known.or_else(ResumeToken::generate)?;
        self.tokens.insert(token, connection);
        Some(token)
    }

    pub fn holder(&self, token: ResumeToken) -> Option<ConnectionId> {
        self.tokens.get(&token).copied()
    }

    /// Keeps the seat of a connection that ends. Only one that has dropped gets the grace time,
    /// and only while fewer than `most` are kept.
    pub fn hold(
        &mut self,
        (id, seat): (ConnectionId, Seat),
        reason: &DisconnectReason,
        until: Duration,
        most: usize,
    ) {
        use DisconnectReason::{Replaced, TimedOut, TooSlow, Transport, Unresponsive};
        let has_dropped = matches!(reason, TimedOut | Unresponsive | TooSlow | Transport(_));
        let is_kept = has_dropped && self.held.len() < most || *reason == Replaced;
        if !is_kept {
            seat.token.map(|token| self.tokens.remove(&token));
        }
        self.held.insert(
            id,
            (
                seat,
                if is_kept { until } else { Duration::ZERO },
                Stage::Ending,
            ),
        );
    }

    /// Returns whether the connection's entities stay for now.
    pub fn keeps(&mut self, id: ConnectionId) -> bool {
        self.held
            .get_mut(&id)
            .map(|(.., stage)| *stage = Stage::Waiting)
            .is_some()
    }

    pub fn take(&mut self, id: ConnectionId) -> Option<Seat> {
        self.held.remove(&id).map(|(seat, ..)| seat)
    }

    /// The seats whose time is up. They can no longer be resumed.
    pub fn announce(&mut self, now: Duration) -> Vec<(ConnectionId, Seat)> {
        let due = self
            .held
            .iter_mut()
            .filter(|(_, (_, until, stage))| *stage == Stage::Waiting && *until <= now);
        let announce = |(&id, (seat, _, stage)): (_, &mut (Seat, _, _))| {
            seat.token.map(|token| self.tokens.remove(&token));
            *stage = Stage::Announced;
            (id, *seat)
        };
        due.map(announce).collect()
    }

    /// The connections of the seats that were announced.
    pub fn take_announced(&mut self) -> Vec<ConnectionId> {
        let announced = self
            .held
            .extract_if(.., |_, (.., stage)| *stage == Stage::Announced);
        announced.map(|(id, _)| id).collect()
    }
}
