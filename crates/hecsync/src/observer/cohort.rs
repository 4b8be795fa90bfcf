//! Cohorts: observers that see the same and have acknowledged the same.
//!
//! They hold one state, and each datagram's body is made once for all. One that differs, or whose
//! link runs out of room, leaves with a copy of the state in that same frame.

use super::frame::{Frame, FrameKind};
use super::{Member, Observer};
use crate::ids::FrameNumber;
use crate::interest::ViewerState;

/// Observers look for others like them in every frame whose number this divides.
const MERGE_FRAMES: u64 = 8;
/// One that left its cohort, or found none, waits longer each time, up to this many frames.
const MAX_WAIT: u64 = 512;

/// When an observer next tries to join a cohort.
#[derive(Debug, Default)]
pub(super) struct Merging {
    from: FrameNumber,
    wait: u64,
}

impl Merging {
    pub fn back_off(&mut self, frame: FrameNumber) {
        let is_long_ago = frame > self.from + MAX_WAIT;
        self.wait = if is_long_ago { 0 } else { 2 * self.wait }.clamp(MERGE_FRAMES, MAX_WAIT);
        self.from = frame + self.wait;
    }
}

/// Whether what it sees depends on its membership alone.
fn may_share(frame: &Frame<'_>, observer: &Observer) -> bool {
    let recipient = &observer.recipient;
    recipient.is_served()
        && !recipient.takes_whole_ticks()
        && recipient.takes_all_components()
        && observer.detail.is_plain()
        && observer.confirmations.is_empty()
        && observer.viewer.sees_whole_zones(frame.interest)
        && observer
            .exceptions
            .is_empty(frame.capture, recipient.connection)
        && observer.state.is_shareable()
}

/// Calls and revealed components are for each observer in its own way, and a game's policy is
/// asked about each.
fn allows_cohorts(frame: &Frame<'_>) -> bool {
    frame.outgoing.is_empty()
        && frame.kind != FrameKind::Flush
        && !frame.capture.has_audiences()
        && !ViewerState::has_own_policies(frame.interest)
}

/// Of observers that share a state, takes the first and all that can go through this frame with it.
pub(super) fn split_off<'a, 'm>(
    frame: &Frame<'_>,
    members: &mut &'a mut [Member<'m>],
) -> &'a mut [Member<'m>] {
    let max_payload = members[0].link.sender.max_payload();
    let can_stay = |Member { link, observer, .. }: &Member<'_>| {
        [link.sender.room(), link.sender.max_payload()] == [max_payload; 2]
            && may_share(frame, observer)
    };
    let mut count = 1;
    if members.len() > 1 && allows_cohorts(frame) && can_stay(&members[0]) {
        for index in 1..members.len() {
            let (first, other) = (&members[0].observer, &members[index].observer);
            if first.progress.outcomes == other.progress.outcomes
                && first.viewer.has_membership_of(&other.viewer)
                && can_stay(&members[index])
            {
                members.swap(count, index);
                count += 1;
            }
        }
    }
    if count == 1 && members.len() > 1 {
        members[0].observer.merging.back_off(frame.number());
    }
    members.split_off_mut(..count).unwrap_or_default()
}

/// Has observers whose states are alike share one. It changes the order of `members`.
pub(crate) fn merge(frame: &Frame<'_>, members: &mut [Member<'_>]) {
    if !frame.number().0.is_multiple_of(MERGE_FRAMES) || !allows_cohorts(frame) {
        return;
    }
    let mut count = 0;
    for index in 0..members.len() {
        let observer = &members[index].observer;
        if observer.merging.from <= frame.number() && may_share(frame, observer) {
            members.swap(count, index);
            count += 1;
        }
    }
    let candidates = &mut members[..count];
    let key = |member: &Member<'_>| {
        let Observer { state, viewer, .. } = &*member.observer;
        (
            state.in_flight.fingerprint(),
            state.views.len(),
            viewer.membership_hash(),
        )
    };
    candidates.sort_unstable_by_key(|member| (key(member), member.observer.recipient.connection));
    for alike in candidates.chunk_by_mut(|a, b| key(a) == key(b)) {
        let [first, others @ ..] = alike else {
            continue;
        };
        // The last state that was compared, as the members of a cohort all have the same.
        let mut last = (first.observer.state.identity(), true);
        for Member { observer, .. } in others {
            let (state, identity) = (&first.observer.state, observer.state.identity());
            if identity == state.identity() {
                continue;
            }
            if identity != last.0 {
                last = (identity, state.equals(&observer.state));
            }
            if last.1 && first.observer.viewer.has_membership_of(&observer.viewer) {
                (observer.progress).renumber(
                    observer.state.in_flight.next_body(),
                    state.in_flight.next_body(),
                );
                observer.state = state.clone();
            } else {
                observer.merging.back_off(frame.number());
            }
        }
    }
}
