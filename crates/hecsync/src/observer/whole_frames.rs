//! The pack stage of an observer that takes each frame as one reliable message.

use super::encoder::write_record;
use super::frame::{Frame, FrameKind};
use super::packer::PackScratch;
use super::state::ViewState;
use super::{Member, Observer};
use crate::delivery::Delivery;
use crate::snapshot::Addressing;

pub(super) fn is_due(frame: &Frame<'_>, observer: &Observer, state: &ViewState) -> bool {
    let Some((at, tick)) = observer.progress.last_sent else {
        return true;
    };
    let has_calls = observer.ordering.has_deferred();
    (tick != frame.tick || state.has_pending() || has_calls)
        && match observer.recipient.delivery {
            _ if frame.may_be_last() => true,
            // No nth tick is coming for these calls to go with.
            Delivery::EveryNth(_) if frame.kind == FrameKind::Idle && has_calls => true,
            Delivery::EveryNth(n) => frame.tick.0.wrapping_sub(tick.0) >= n.into(),
            Delivery::Dashboard(period) => {
                frame.now.saturating_sub(at) >= period && !observer.progress.has_frames_under_way()
            }
            _ => true,
        }
}

/// The stream is reliable and ordered, so each chunk is the next one's baseline at once.
pub(super) fn pack(
    frame: &Frame<'_>,
    Member { link, observer, .. }: &mut Member<'_>,
    ViewState {
        views, retained, ..
    }: &mut ViewState,
    PackScratch {
        encoder, body: out, ..
    }: &mut PackScratch,
) {
    let number = frame.number();
    out.clear();
    observer.progress.stamp(frame).write(out);
    let (mut addressing, header_bits) = (Addressing::default(), out.len());
    let mut pending = std::mem::take(&mut views.pending);
    pending.sort_unstable();
    for (block, index) in pending.drain(..) {
        let (view, start) = (&views[index], out.len());
        let chunk = encoder.chunk(frame, view, frame.observers > 1);
        if view.makes_redundant(chunk.differs) {
            views[index].clear_pending();
        } else {
            addressing.write(out, block, view.age(number));
            chunk.write(out);
            observer.stats.count(frame, view, &chunk, out.len() - start);
            let sent = views.dispatch(index, frame.capture, chunk.moving);
            views.resolve(&sent, true, number);
        }
        views.free_if_done(index);
    }
    views.pending = pending;
    let reader = (&observer.recipient, frame.registry);
    retained.take_for_stream(false, |record| {
        write_record(out, record, frame.time(), reader)
    });
    retained.clear();
    let has_content = out.len() > header_bits || observer.ordering.has_deferred();
    let end = observer.ordering.send_snapshot(link, out, true);
    observer.progress.note_whole_frame(frame, end, has_content);
}
