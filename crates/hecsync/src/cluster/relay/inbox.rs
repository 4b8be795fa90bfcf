//! What one node has sent, between its decoding and its turn.
//!
//! Frames wait for their tick. Calls wait for their frame, and then for the calls that other nodes
//! had made on the entities that came from them (M6).

use std::collections::VecDeque;
use std::time::Duration;

use super::feed::Change;
use crate::cluster::location::{Move, NodeId};
use crate::cluster::messages::{FrameEnd, SessionUpdate, ToRelay};
use crate::ids::{FrameNumber, Tick};
use crate::observer::FrameKind;
use crate::schema::NetId;
use crate::wire::Bytes;

/// A relay reads no more of a node that has this many frames waiting.
const MAX_FRAMES: usize = 64;

/// The calls of one frame, or a message that needs none.
#[derive(Default)]
pub(super) struct Batch {
    /// The frames of other nodes whose calls come first.
    pub after: Vec<(NodeId, FrameNumber)>,
    pub frame: Option<FrameNumber>,
    /// Each with the entity that it despawns, if it is a final state that has been taken in.
    pub calls: Vec<(ToRelay, Option<NetId>)>,
    bytes: usize,
}

/// All up to a frame at which no stream had a gap.
pub(super) struct WholeFrame {
    pub frame: FrameNumber,
    pub tick: Tick,
    pub kind: FrameKind,
    /// How many frames the node has ended so far.
    pub count: u64,
    pub arrived: Duration,
    /// Whether it stands for several frames.
    pub is_merged: bool,
    pub changes: Vec<Change>,
    pub moves: Vec<Move>,
    /// The rows of entities that departed in frames that were lost.
    pub last_states: Vec<Bytes>,
    pub batches: Vec<Batch>,
}

pub(super) enum Queued {
    Frame(Box<WholeFrame>),
    Calls(Batch),
    Session(SessionUpdate),
    Stopped,
}

#[derive(Default)]
pub(super) struct Inbox {
    /// Of the frame that is under way, and of those that have ended since the last whole one.
    open: Batch,
    closed: Vec<Batch>,
    moves: Vec<Move>,
    last_states: Vec<Bytes>,
    is_merging: bool,
    frames_ended: u64,
    queued: VecDeque<Queued>,
    queued_frames: usize,
    /// The calls whose frames are in the mirror.
    due: VecDeque<Batch>,
    /// The last frame whose calls have all run.
    pub done: FrameNumber,
    /// Of all that waits but the frames.
    pub bytes: usize,
}

impl Inbox {
    pub fn has_room(&self) -> bool {
        self.queued_frames < MAX_FRAMES
    }

    pub fn frames(&self) -> impl Iterator<Item = &WholeFrame> {
        self.queued.iter().filter_map(|queued| match queued {
            Queued::Frame(frame) => Some(&**frame),
            _ => None,
        })
    }

    pub fn has_tick(&self) -> bool {
        self.frames().any(|frame| frame.kind == FrameKind::Tick)
    }

    pub fn is_drained(&self) -> bool {
        self.queued.is_empty() && self.due.is_empty()
    }

    /// Whether any call waits for the end of a frame, or of a gap.
    pub fn has_open_calls(&self) -> bool {
        !self.open.calls.is_empty() || !self.closed.is_empty()
    }

    pub fn note_moves(&mut self, moves: Vec<Move>, after: Vec<(NodeId, FrameNumber)>) {
        self.bytes += moves.len() * size_of::<Move>();
        self.moves.extend(moves);
        self.open.after.extend(after);
    }

    /// Takes a message of `size` bytes that keeps its place among the frames.
    pub fn push(&mut self, message: ToRelay, size: usize, has_gap: bool) {
        let size = size + size_of::<ToRelay>();
        let needs_frame = match &message {
            ToRelay::Message(message) => !message.names.is_empty(),
            other => !matches!(other, ToRelay::End(..)),
        };
        match message {
            ToRelay::Stopped => self.queued.push_back(Queued::Stopped),
            ToRelay::Session(update) => self.queued.push_back(Queued::Session(update)),
            ToRelay::LastState(_) if !self.is_merging => {}
            ToRelay::LastState(row) => {
                self.bytes += row.0.len();
                self.last_states.push(row);
            }
            call => {
                let mut alone = Batch::default();
                let waits = needs_frame || has_gap || self.has_open_calls();
                let batch = if waits { &mut self.open } else { &mut alone };
                batch.calls.push((call, None));
                (batch.bytes, self.bytes) = (batch.bytes + size, self.bytes + size);
                self.queued.extend((!waits).then_some(Queued::Calls(alone)));
            }
        }
    }

    /// Ends a frame that the mirror will get only as part of a later one.
    pub fn merge_frame(&mut self, end: &FrameEnd) {
        (self.frames_ended, self.is_merging) = (self.frames_ended + 1, true);
        if !self.open.calls.is_empty() || !self.open.after.is_empty() {
            self.close(end);
        }
    }

    fn close(&mut self, end: &FrameEnd) {
        self.open.frame = Some(end.frame);
        self.closed.push(std::mem::take(&mut self.open));
    }

    /// Ends a whole frame. Arrivals count only once the node's regions `have_started`, as the
    /// entities would otherwise seem to be in none.
    pub fn end_frame(
        &mut self,
        now: Duration,
        end: &FrameEnd,
        changes: Vec<Change>,
        have_started: bool,
    ) {
        self.close(end);
        (self.frames_ended, self.queued_frames) = (self.frames_ended + 1, self.queued_frames + 1);
        let moves = Vec::from_iter(
            self.moves
                .extract_if(.., |notice| have_started || notice.to.is_some()),
        );
        let last_states = std::mem::take(&mut self.last_states);
        self.bytes -= moves.len() * size_of::<Move>()
            + last_states.iter().map(|row| row.0.len()).sum::<usize>();
        self.queued.push_back(Queued::Frame(Box::new(WholeFrame {
            frame: end.frame,
            tick: end.tick,
            kind: end.kind,
            count: self.frames_ended,
            arrived: now,
            is_merged: std::mem::take(&mut self.is_merging),
            changes,
            moves,
            last_states,
            batches: std::mem::take(&mut self.closed),
        })));
    }

    /// What is next, if that is a frame exactly when `wants_frame`.
    pub fn pop(&mut self, wants_frame: bool) -> Option<Queued> {
        let next =
            (self.queued).pop_front_if(|next| matches!(next, Queued::Frame(_)) == wants_frame)?;
        self.queued_frames -= usize::from(wants_frame);
        Some(next)
    }

    pub fn make_due(&mut self, batches: impl IntoIterator<Item = Batch>) {
        self.due.extend(batches);
        self.note_progress();
    }

    /// What the next calls wait for, if any are due.
    pub fn awaited(&self) -> Option<&[(NodeId, FrameNumber)]> {
        Some(&self.due.front()?.after)
    }

    pub fn pop_due(&mut self) -> Option<Batch> {
        let batch = self.due.pop_front()?;
        (self.bytes, self.done) = (self.bytes - batch.bytes, batch.frame.unwrap_or(self.done));
        self.note_progress();
        Some(batch)
    }

    /// Frames without calls have no batch in a gap, and another node may be waiting for one.
    fn note_progress(&mut self) {
        if let Some(FrameNumber(next)) = self.due.front().and_then(|batch| batch.frame) {
            self.done = FrameNumber(next.saturating_sub(1));
        }
    }
}
