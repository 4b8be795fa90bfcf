//! The end of a connection: flush, say why, and stop when the peer answers.

use std::time::Duration;

use crate::error::DisconnectReason;

const CLOSE_INTERVAL: Duration = Duration::from_millis(30);
const CLOSE_REPEATS: u32 = 16;
/// Nothing confirms an answer, so it goes several times at once.
const ANSWER_COPIES: u32 = 3;

#[derive(Debug)]
pub(super) enum Phase {
    Open,
    Flushing {
        reason: DisconnectReason,
        deadline: Duration,
    },
    Closing {
        reason: DisconnectReason,
        next: Duration,
        left: u32,
    },
    Answering,
    Closed,
}

impl Phase {
    pub fn is_sending(&self) -> bool {
        matches!(self, Self::Open | Self::Flushing { .. })
    }

    pub fn close(&mut self, reason: DisconnectReason, deadline: Duration) {
        if matches!(self, Self::Open) {
            *self = Self::Flushing { reason, deadline };
        }
    }

    pub fn peer_closed(&mut self) {
        *self = if self.is_sending() {
            Self::Answering
        } else {
            Self::Closed
        };
    }

    /// The closing datagram that is due, and how many copies of it.
    pub fn close_packet(
        &mut self,
        now: Duration,
        flushed: bool,
    ) -> Option<(DisconnectReason, u32)> {
        if let Self::Flushing { reason, deadline } = self
            && (flushed || now >= *deadline)
        {
            *self = Self::Closing {
                reason: reason.clone(),
                next: now,
                left: CLOSE_REPEATS,
            };
        }
        match self {
            Self::Closing { reason, next, left } if now >= *next => {
                let due = (reason.clone(), 2);
                (*next, *left) = (now + CLOSE_INTERVAL, *left - 1);
                if *left == 0 {
                    *self = Self::Closed;
                }
                Some(due)
            }
            Self::Answering => {
                *self = Self::Closed;
                Some((DisconnectReason::Left, ANSWER_COPIES))
            }
            _ => None,
        }
    }
}
