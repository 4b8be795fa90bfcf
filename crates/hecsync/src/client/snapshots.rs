//! Snapshots as they arrive, and knowing when a tick is whole.

use std::collections::VecDeque;
use std::time::Duration;

use super::replicas::{Moment, Source};
use super::store::{Staged, Unreadable};
use super::{Client, ClientEvent, Site};
use crate::bits::{BitReader, ones};
use crate::error::{DisconnectReason, Limit};
use crate::snapshot::{Header, Stamp, end_of_chunks};

/// Datagrams that may wait for a `receive` call; later ones count as lost.
const MAX_WAITING: usize = 8192;
const MAX_SPARE_BUFFERS: usize = 64;
const MAX_OFFSETS: usize = 64;

/// The server's word that a frame is whole, given certain datagrams and messages.
#[derive(Debug, Clone, Copy)]
struct Claim {
    moment: Moment,
    fence: u64,
    /// The last of a run of datagrams, and its length.
    run: Option<(u64, u64)>,
}

#[derive(Default)]
pub(super) struct Snapshots {
    waiting: VecDeque<(Duration, Vec<u8>)>,
    spare: Vec<Vec<u8>>,
    staged: Vec<Staged>,
    /// Frames that stated their tick's offset, oldest first.
    offsets: VecDeque<(u64, u64)>,
    claim: Option<Claim>,
    /// The newest frame of any snapshot, and when it arrived.
    pub newest: Option<(Moment, Duration)>,
    /// That frame had nothing to say, so the server may fall silent until something changes.
    pub resting: bool,
}

impl Snapshots {
    pub fn queue(&mut self, now: Duration, bytes: &[u8]) {
        if self.waiting.len() < MAX_WAITING {
            let mut buffer = self.spare.pop().unwrap_or_default();
            buffer.clear();
            buffer.extend_from_slice(bytes);
            self.waiting.push_back((now, buffer));
        }
    }

    fn moment(&self, stamp: &Stamp) -> Option<Moment> {
        let known = || {
            self.offsets
                .iter()
                .rev()
                .find(|(frame, _)| *frame <= stamp.frame)
                .map(|&(_, offset)| offset)
        };
        Some(Moment {
            frame: stamp.frame,
            tick: stamp.frame.wrapping_add(stamp.tick_offset.or_else(known)?),
        })
    }

    fn remember(&mut self, stamp: &Stamp, moment: Moment, arrived: Duration) {
        if let Some(offset) = stamp.tick_offset
            && let Err(index) = self
                .offsets
                .binary_search_by_key(&stamp.frame, |&(frame, _)| frame)
        {
            self.offsets.insert(index, (stamp.frame, offset));
            self.offsets
                .drain(..self.offsets.len().saturating_sub(MAX_OFFSETS));
        }
        if self.newest.is_none_or(|(newest, _)| newest < moment) {
            self.newest = Some((moment, arrived));
        }
    }
}

/// How a set of chunks came.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Route {
    Datagram,
    Bulk,
    WholeFrame,
}

impl Client {
    /// Applies the next waiting snapshot. Returns false if there is none.
    pub(super) fn apply_next_snapshot(&mut self, site: &mut Site<'_>) -> bool {
        // Later datagrams may build on a large chunk as soon as its last segment is acknowledged.
        let result = if let Some(bytes) = self.link.bulk.pop_front() {
            self.apply_reliable(site, &bytes, Route::Bulk)
        } else if let Some((arrived, bytes)) = self.snapshots.waiting.pop_front() {
            let result = self.apply_datagram(site, arrived, &bytes);
            if self.snapshots.spare.len() < MAX_SPARE_BUFFERS {
                self.snapshots.spare.push(bytes);
            }
            result
        } else {
            return false;
        };
        match result {
            Ok(()) => {}
            Err(Unreadable::TooLarge) => {
                self.fail(DisconnectReason::LimitExceeded(Limit::SnapshotMemory))
            }
            Err(_) => self.link.counters.datagrams_dropped += 1,
        }
        true
    }

    fn apply_datagram(
        &mut self,
        site: &mut Site<'_>,
        arrived: Duration,
        bytes: &[u8],
    ) -> Result<(), Unreadable> {
        let mut input = BitReader::new(bytes);
        let near_frame = self.snapshots.newest.map_or(0, |(moment, _)| moment.frame);
        let header = Header::read(&mut input, self.link.received.end(), near_frame);
        if input.failed() {
            return Err(Unreadable::Malformed);
        }
        if !self.link.received.is_new(header.sequence) || header.stamp.frame < self.replicas.floor {
            return Ok(());
        }
        let (moment, fence) = self.apply_chunks(
            site,
            (&mut input, bytes),
            &header.stamp,
            arrived,
            Route::Datagram,
        )?;
        self.link.received.insert(arrived, header.sequence);
        if header.completes > 0
            && self
                .snapshots
                .claim
                .is_none_or(|claim| claim.moment < moment)
        {
            self.snapshots.claim = Some(Claim {
                moment,
                fence,
                run: Some((header.sequence, header.completes)),
            });
        }
        Ok(())
    }

    pub(super) fn apply_reliable(
        &mut self,
        site: &mut Site<'_>,
        bytes: &[u8],
        route: Route,
    ) -> Result<(), Unreadable> {
        let mut input = BitReader::new(bytes);
        let stamp = Stamp::read(&mut input);
        let (moment, fence) = self.apply_chunks(
            site,
            (&mut input, bytes),
            &stamp,
            self.link.last_heard,
            route,
        )?;
        if route == Route::WholeFrame {
            self.snapshots.claim = Some(Claim {
                moment,
                fence,
                run: None,
            });
        }
        Ok(())
    }

    /// Decodes every chunk before it applies any. Returns their moment and their fence.
    fn apply_chunks(
        &mut self,
        site: &mut Site<'_>,
        (input, bytes): (&mut BitReader<'_>, &[u8]),
        stamp: &Stamp,
        arrived: Duration,
        route: Route,
    ) -> Result<(Moment, u64), Unreadable> {
        let end = end_of_chunks(bytes)
            .filter(|_| !input.failed())
            .ok_or(Unreadable::Malformed)?;
        let moment = self.snapshots.moment(stamp).ok_or(Unreadable::NoBaseline)?;
        let mut staged = std::mem::take(&mut self.snapshots.staged);
        self.store
            .decode(input, end, stamp.frame, &self.protocol.0.wire, &mut staged)?;
        let newest = self.snapshots.newest.map(|(newest, _)| newest);
        if newest < Some(moment) || newest == Some(moment) && !staged.is_empty() {
            self.snapshots.resting = staged.is_empty() && route == Route::Datagram;
        }
        self.snapshots.remember(stamp, moment, arrived);
        // The server leaves a fence out once its messages have arrived, handled or not.
        let arrived_mark = if route == Route::WholeFrame {
            0
        } else {
            self.inbox.received_mark
        };
        let fence = stamp.fence.unwrap_or(0).max(arrived_mark);
        for staged in staged.drain(..) {
            self.apply_chunk(site, staged.block, staged.chunk.as_ref(), moment, fence);
            self.store
                .keep(stamp.frame, &staged, route == Route::WholeFrame);
        }
        self.snapshots.staged = staged;
        if route == Route::WholeFrame {
            self.replicas.reached = self.replicas.reached.max(moment);
            self.replicas.newest = self.replicas.newest.max(moment);
        }
        self.run_hooks(site);
        self.settle_absences(site);
        Ok((moment, fence))
    }

    /// Applies the state of one entity that came by itself.
    pub(super) fn apply_alone(
        &mut self,
        site: &mut Site<'_>,
        bytes: &[u8],
    ) -> Result<(), Unreadable> {
        let (mut input, mut staged) = (BitReader::new(bytes), Vec::new());
        let stamp = Stamp::read(&mut input);
        let end = end_of_chunks(bytes)
            .filter(|_| !input.failed())
            .ok_or(Unreadable::Malformed)?;
        let moment = self.snapshots.moment(&stamp).ok_or(Unreadable::Malformed)?;
        self.store.decode(
            &mut input,
            end,
            stamp.frame,
            &self.protocol.0.wire,
            &mut staged,
        )?;
        self.replicas.newest = self.replicas.newest.max(moment);
        for chunk in staged.into_iter().filter_map(|staged| staged.chunk) {
            for slot in ones(chunk.mask) {
                self.admit(
                    site,
                    Source {
                        chunk: chunk.clone(),
                        slot,
                        moment,
                    },
                    None,
                );
            }
        }
        self.run_hooks(site);
        Ok(())
    }

    /// Says whether the world has just become exactly one of the server's ticks.
    pub(super) fn reaches_whole_tick(&mut self) -> bool {
        let (received, handled) = (&self.link.received, self.inbox.handled_mark);
        let holds = |claim: &mut Claim| {
            claim.fence <= handled
                && claim
                    .run
                    .is_none_or(|(last, count)| received.has_run(last, count))
        };
        let settled = self.replicas.absences.is_empty();
        let Some(Claim { moment, .. }) = self
            .snapshots
            .claim
            .take_if(|claim| settled && holds(claim))
        else {
            return false;
        };
        self.replicas.whole = self.replicas.whole.max(Some(moment));
        self.replicas.reached = self.replicas.reached.max(moment);
        self.replicas.newest = self.replicas.newest.max(moment);
        let exact = self.replicas.newest == moment;
        if exact {
            self.events.push(ClientEvent::Tick(moment.tick));
        }
        exact
    }
}
