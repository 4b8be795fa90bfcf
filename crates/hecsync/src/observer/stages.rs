//! Runs one frame's stages, for one observer or for a cohort that shares its state.

use std::time::Duration;

use tracing::{Span, debug_span};

use super::frame::{Frame, FrameKind};
use super::interest::{InterestScratch, InterestStage};
use super::packer::{PackScratch, Packed, Packer};
use super::state::{SharedState, ViewState};
use super::{Member, cohort, whole_frames};
use crate::capture::Needs;
use crate::interest::ViewerChanges;
use crate::wire::{ToClient, WireFormat};

/// What one thread keeps for the observers that it runs.
#[derive(Debug, Default)]
pub(crate) struct Worker {
    interest: InterestScratch,
    pack: PackScratch,
    /// The versions that they need.
    pub needs: Needs,
    /// The time of the interest stage in this frame, and that of the rest.
    pub times: [Duration; 2],
    /// How many things interest looked at in this frame.
    pub checks: usize,
}

impl Worker {
    pub fn begin_frame(&mut self, frame: &Frame<'_>) {
        self.pack.encoder.begin_frame(frame);
        self.needs.begin(frame.number(), frame.capture.blocks.len());
        (self.times, self.checks) = Default::default();
    }

    /// Runs observers that share one state. Each cohort goes through all its stages at once,
    /// while its views are in the cache.
    pub fn run(&mut self, frame: &Frame<'_>, mut members: &mut [Member<'_>], span: &Span) {
        let (start, before) = (frame.elapsed(), self.times[0]);
        members[0].observer.state.prefetch();
        members.iter_mut().for_each(|member| begin(frame, member));
        while !members.is_empty() {
            let cohort = cohort::split_off(frame, &mut members);
            let mut shared = take_settled_state(frame, cohort);
            let state = shared.make_mut();
            let acked = frame.elapsed();
            debug_span!(parent: span, "interest")
                .in_scope(|| self.update_interest(frame, cohort, state));
            self.times[0] += frame.elapsed().saturating_sub(acked);
            let _span = debug_span!(parent: span, "pack").entered();
            let packed = self.pack(frame, cohort, state);
            self.finish(frame, cohort, shared, packed);
        }
        self.times[1] += frame
            .elapsed()
            .saturating_sub(start + (self.times[0] - before));
    }

    /// Sends more of the last frame, now that the link has room again.
    pub fn resume(&mut self, frame: &Frame<'_>, mut member: Member<'_>) {
        self.pack.encoder.begin_frame(frame);
        member.link.expire(frame.now);
        member.observer.progress.settle(member.link);
        let mut shared = take_settled_state(frame, std::slice::from_mut(&mut member));
        let state = shared.make_mut();
        state.in_flight.resume(frame.number());
        Packer::new(
            frame,
            std::slice::from_mut(&mut member),
            state,
            &mut self.pack,
        )
        .run();
        member.observer.state = shared;
    }

    /// Sends a connection that has ended the calls from before its end, and all that they need.
    pub fn send_last_calls(&mut self, frame: &Frame<'_>, mut member: Member<'_>) {
        member.observer.progress.settle(member.link);
        member.observer.update_viewer(frame.view());
        let mut shared = take_settled_state(frame, std::slice::from_mut(&mut member));
        let state = shared.make_mut();
        self.update_interest(frame, std::slice::from_mut(&mut member), state);
        let Member { link, observer, .. } = member;
        let by_chunk = !observer.recipient.takes_whole_ticks();
        observer.calls(state).send_all(frame, link);
        (state.retained).update(frame.capture, &state.views, link, by_chunk);
        observer
            .calls(state)
            .flush(link, frame.registry, frame.time());
        observer.state = shared;
    }

    fn update_interest(
        &mut self,
        frame: &Frame<'_>,
        cohort: &mut [Member<'_>],
        state: &mut ViewState,
    ) {
        if !cohort[0].observer.recipient.ready && state.views.len() == 0 {
            return state.coverage.reset();
        }
        let mut changes = ViewerChanges::default();
        for Member { observer, .. } in cohort.iter_mut() {
            changes |= observer.viewer.take_changes();
            observer.is_stale = false;
        }
        let observer = &mut *cohort[0].observer;
        observer.calls(state).note_called_entities(frame);
        state.rank = match observer.viewer.place {
            0 => (observer.progress.acknowledged_frame).map_or(0, |frame| frame.0),
            place => place,
        };
        let mut stage = InterestStage {
            frame,
            recipient: &observer.recipient,
            viewer: &observer.viewer,
            detail: &observer.detail,
            exceptions: &mut observer.exceptions,
            state,
        };
        self.checks += stage.run(changes, &mut self.interest);
        if !observer.confirmations.is_empty() && !observer.recipient.takes_whole_ticks() {
            observer.confirmations.force(frame, &mut state.views);
        }
    }

    /// A cohort has no calls and is served by chunks, so all but its datagrams is for one alone.
    fn pack(
        &mut self,
        frame: &Frame<'_>,
        cohort: &mut [Member<'_>],
        state: &mut ViewState,
    ) -> Packed {
        let Member { link, observer, .. } = &mut cohort[0];
        let recipient = &observer.recipient;
        let (is_flush, by_chunk) = (
            frame.kind == FrameKind::Flush,
            !recipient.takes_whole_ticks(),
        );
        let (is_served, may_lose_state) = (
            recipient.is_served(),
            recipient.ready && (by_chunk || recipient.loading),
        );
        observer.calls(state).send_all(frame, link);
        if is_flush && may_lose_state {
            observer.calls(state).await_persistent(frame);
        }
        (state.retained).update(frame.capture, &state.views, link, by_chunk);
        let mut packed = Packed::Done;
        if !is_served {
            link.set_snapshots_waiting(false, false);
        } else if by_chunk {
            if (state.join).advance(&state.views, state.retained.for_join, frame.number()) {
                observer.send_in_order(link, &ToClient::Joined.encode());
            }
            packed = Packer::new(frame, cohort, state, &mut self.pack).run();
        } else if whole_frames::is_due(frame, observer, state) {
            whole_frames::pack(frame, &mut cohort[0], state, &mut self.pack);
        }
        if is_flush {
            let Member { link, observer, .. } = &mut cohort[0];
            observer
                .calls(state)
                .flush(link, frame.registry, frame.time());
        }
        packed
    }

    /// Gives the state back, and has those of an interrupted cohort go on with a copy each.
    fn finish(
        &mut self,
        frame: &Frame<'_>,
        cohort: &mut [Member<'_>],
        shared: SharedState,
        packed: Packed,
    ) {
        if packed == Packed::Done {
            shared.report(frame.capture, &mut self.needs);
            for member in &mut cohort[1..] {
                member.observer.state = shared.clone();
            }
            return cohort[0].observer.state = shared;
        }
        for member in cohort.chunks_mut(1) {
            let mut own = shared.clone();
            let packed = Packer::new(frame, member, own.make_mut(), &mut self.pack).run();
            member[0].observer.merging.back_off(frame.number());
            self.finish(frame, member, own, packed);
        }
    }
}

/// What each observer does for itself.
fn begin(frame: &Frame<'_>, Member { link, observer, .. }: &mut Member<'_>) {
    link.expire(frame.now);
    observer.progress.settle(link);
    observer.progress.begin_frame(frame);
    if observer.recipient.is_served() {
        observer
            .progress
            .acknowledged_tick
            .get_or_insert(frame.tick);
    }
    if observer.recipient.ready || observer.state.views.len() > 0 {
        observer.update_viewer(frame.view());
    }
    observer.detail.locate(frame.capture);
    if observer.is_stale && observer.recipient.ready {
        observer.send_grant(frame.interest, link);
    }
}

/// Takes the state from all of them, so that changing it needs no copy, and gives it the outcomes
/// that their link has reported.
fn take_settled_state(frame: &Frame<'_>, cohort: &mut [Member<'_>]) -> SharedState {
    for member in &mut cohort[1..] {
        member.observer.state.take();
    }
    let Member { link, observer, .. } = &mut cohort[0];
    let mut shared = observer.state.take();
    (shared.make_mut()).settle(&observer.progress.outcomes, link, frame.number());
    shared
}
