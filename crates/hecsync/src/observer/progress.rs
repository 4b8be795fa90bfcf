//! The snapshots on one observer's own link, and which ticks its client is known to hold.

use std::collections::VecDeque;
use std::time::Duration;

use super::frame::Frame;
use crate::bits::BitWriter;
use crate::ids::{FrameNumber, PacketSeq, Tick};
use crate::link::{Channel, KEEP_ALIVE, Link, StreamPosition};
use crate::snapshot::{Header, Stamp, finish};

/// A list of datagrams that a burst left larger than this is cut down.
const RESTING_DATAGRAMS: usize = 256;

/// One snapshot datagram under way.
#[derive(Debug, Clone, Copy)]
struct SentDatagram {
    sequence: PacketSeq,
    frame: FrameNumber,
    tick: Tick,
    /// The number of its body or, if it has none, of the next.
    body: u64,
    has_body: bool,
    /// Whether a client that has it holds its whole tick.
    suffices: bool,
    is_settled: bool,
}

/// What goes into a datagram behind its header.
#[derive(Debug, Clone, Copy)]
pub(super) struct Payload<'a> {
    pub bits: &'a BitWriter,
    pub body: u64,
    /// If it completes its frame: the oldest other body that the client needs, if any.
    pub completes: Option<Option<u64>>,
}

#[derive(Debug, Default)]
pub(super) struct Progress {
    datagrams: VecDeque<SentDatagram>,
    /// The bodies that the last [`settle`](Self::settle) found acknowledged, or lost.
    pub outcomes: Vec<(u64, bool)>,
    /// Whole frames on the control stream, each with its last message.
    frames: VecDeque<(StreamPosition, Tick)>,
    /// The frame and tick of the newest acknowledged datagram.
    pub acknowledged_frame: Option<FrameNumber>,
    pub acknowledged_tick: Option<Tick>,
    pub whole_tick: Option<Tick>,
    /// The tick's offset from the frame, and the frame since which it has held.
    offset: (u64, FrameNumber),
    /// The client holds a whole tick, and nothing was sent since.
    pub at_rest: bool,
    /// The last frame whose datagrams had something to say.
    last_content_frame: FrameNumber,
    /// For an observer that takes whole frames, the last tick that had.
    last_content_tick: Tick,
    /// When the last datagram or whole frame went, and with which tick.
    pub last_sent: Option<(Duration, Tick)>,
}

impl Progress {
    /// Takes in what the link has learned.
    pub fn settle(&mut self, link: &mut Link) {
        self.outcomes.clear();
        for (sequence, acknowledged) in link.outcomes.drain(..) {
            let found = (self.datagrams).binary_search_by_key(&sequence, |sent| sent.sequence);
            let Some(sent) = found.ok().map(|index| &mut self.datagrams[index]) else {
                continue;
            };
            if !std::mem::replace(&mut sent.is_settled, true) && sent.has_body {
                self.outcomes.push((sent.body, acknowledged));
            }
            if acknowledged && self.acknowledged_frame <= Some(sent.frame) {
                (self.acknowledged_frame, self.acknowledged_tick) =
                    (Some(sent.frame), Some(sent.tick));
            }
            if acknowledged && sent.suffices && sent.frame >= self.last_content_frame {
                (self.whole_tick, self.at_rest) = (self.acknowledged_tick, true);
            }
        }
        if self.datagrams.capacity() > RESTING_DATAGRAMS.max(8 * self.datagrams.len()) {
            self.datagrams.shrink_to(4 * self.datagrams.len());
            self.outcomes.shrink_to(self.datagrams.capacity());
        }
        while self
            .datagrams
            .pop_front_if(|sent| sent.is_settled)
            .is_some()
        {}
        while let Some((_, tick)) =
            (self.frames).pop_front_if(|(end, _)| link.has_delivered(Channel::Control, *end))
        {
            self.acknowledged_tick = Some(tick);
            self.at_rest |= tick >= self.last_content_tick;
            self.whole_tick = Some(tick).filter(|_| self.frames.is_empty());
        }
    }

    /// Follows a change from the state whose next body is `old` to an equal one whose next is `new`.
    pub fn renumber(&mut self, old: u64, new: u64) {
        for sent in &mut self.datagrams {
            sent.body = (sent.body + new).saturating_sub(old);
        }
    }

    /// Must come before a frame's snapshots.
    pub fn begin_frame(&mut self, frame: &Frame<'_>) {
        if self.offset.0 != frame.tick_offset() {
            self.offset = (frame.tick_offset(), frame.number());
        }
    }

    pub fn stamp(&self, frame: &Frame<'_>) -> Stamp {
        let is_news = self.acknowledged_frame < Some(self.offset.1);
        Stamp {
            frame: frame.number(),
            tick_offset: is_news.then_some(frame.tick_offset()),
        }
    }

    /// Says that this frame's datagrams have something to say, sent or not.
    pub fn note_content(&mut self, frame: FrameNumber) {
        (self.at_rest, self.whole_tick, self.last_content_frame) = (false, None, frame);
    }

    /// Whether to say that the tick is whole although there is nothing to send. A world at rest
    /// says so only in place of a keep-alive.
    pub fn is_marker_due(&self, frame: &Frame<'_>) -> bool {
        let quiet =
            (self.last_sent).is_none_or(|(at, _)| frame.now.saturating_sub(at) >= KEEP_ALIVE);
        !self.at_rest || (quiet || frame.may_be_last()) && self.whole_tick != Some(frame.tick)
    }

    /// `out` is scratch space.
    pub fn send(
        &mut self,
        frame: &Frame<'_>,
        link: &mut Link,
        payload: Payload<'_>,
        out: &mut BitWriter,
    ) {
        let (sequence, number) = (link.sender.next_sequence(), frame.number());
        let sequence_of = |body: u64| {
            let index =
                (self.datagrams).partition_point(|sent| (sent.body, sent.has_body) < (body, true));
            self.datagrams[index].sequence
        };
        let first = |oldest: Option<u64>| oldest.map_or(sequence, sequence_of);
        let completes = (payload.completes).map_or(0, |oldest| sequence + 1 - first(oldest));
        let behind = (link.sender.unacknowledged_run()).zip(self.acknowledged_frame);
        let short =
            behind.is_some_and(|(datagrams, known)| Header::can_shorten(datagrams, number - known));
        let header = Header {
            sequence,
            stamp: self.stamp(frame),
            completes,
        };
        out.clear();
        header.write(out, short);
        out.append(payload.bits);
        finish(out);
        link.send_snapshot(frame.now, |bytes| out.finish_into(bytes));
        self.datagrams.push_back(SentDatagram {
            sequence,
            frame: number,
            tick: frame.tick,
            body: payload.body,
            has_body: !payload.bits.is_empty(),
            suffices: completes == 1,
            is_settled: false,
        });
        self.last_sent = Some((frame.now, frame.tick));
    }

    pub fn has_frames_under_way(&self) -> bool {
        !self.frames.is_empty()
    }

    /// Notes a whole frame on the control stream, whose last message is `end`.
    pub fn note_whole_frame(&mut self, frame: &Frame<'_>, end: StreamPosition, has_content: bool) {
        if has_content {
            (self.at_rest, self.last_content_tick) = (false, frame.tick);
        }
        self.frames.push_back((end, frame.tick));
        (self.whole_tick, self.acknowledged_frame) = (None, Some(frame.number()));
        self.last_sent = Some((frame.now, frame.tick));
    }

    /// Says that the stream holds something that only a later whole frame will vouch for.
    pub fn await_next_frame(&mut self) {
        let next = self.last_sent.map_or(0, |(_, tick)| tick.0.wrapping_add(1));
        (self.at_rest, self.last_content_tick) = (false, Tick(next));
    }
}
