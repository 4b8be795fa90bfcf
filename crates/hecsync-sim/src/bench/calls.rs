//! Checks that a client runs the RPCs on what it sees: once, in order, and no others.

use std::collections::VecDeque;

use hecsync::{NetId, Replicated, RpcContext};

/// A call that a client may run.
pub(super) struct ExpectedCall {
    pub number: u32,
    pub entity: Option<NetId>,
    /// It is not, if the entity left view in the call's tick or rounding decides the matter.
    pub is_required: bool,
}

/// The game state of a benchmark's clients, which checks the RPCs of
/// [`Scenario::called`](super::Scenario::called).
#[derive(Default)]
pub struct CallLog {
    expected: VecDeque<ExpectedCall>,
    failure: Option<String>,
}

impl CallLog {
    /// Notes that a handler ran. A scenario numbers its calls from 0, in the order of sending.
    pub fn record(context: &mut RpcContext<'_, Self>, number: u32) {
        let marker = context.world.get::<&Replicated>(context.entity).ok();
        let entity = marker.and_then(|marker| marker.id());
        let log = &mut *context.game;
        log.skip_while(|call| call.number < number);
        let is_next = |call: &mut ExpectedCall| (call.number, call.entity) == (number, entity);
        if log.expected.pop_front_if(is_next).is_none() {
            log.fail(format!("it ran call {number}, which was not due"));
        }
    }

    pub(super) fn expect(&mut self, call: ExpectedCall) {
        self.expected.push_back(call);
    }

    /// Says that no more calls will come.
    pub(super) fn close(&mut self) {
        self.skip_while(|_| true);
    }

    pub(super) fn failure(&self) -> Option<&str> {
        self.failure.as_deref()
    }

    fn skip_while(&mut self, is_past: impl Fn(&ExpectedCall) -> bool) {
        while let Some(call) = self.expected.pop_front_if(|call| is_past(call)) {
            if call.is_required {
                self.fail(format!("it missed call {}", call.number));
            }
        }
    }

    fn fail(&mut self, failure: String) {
        self.failure.get_or_insert(failure);
    }
}
