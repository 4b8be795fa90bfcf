//! Runs the observers' stages of a frame, on one thread or on several, and times the stages.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use rayon::prelude::*;
use tracing::Span;

use super::connections::Connections;
use super::metrics::FrameTotals;
use super::stats::ServerStats;
use crate::capture::{Capture, Needs};
use crate::ids::FrameNumber;
use crate::observer::{self, Frame, Member, Worker};
use crate::reuse::recycle;

/// The history's size is checked once in this many frames.
const HISTORY_INTERVAL: u64 = 16;
/// A thread takes this many tasks of a frame, if all are as fast.
const TASKS_PER_THREAD: usize = 16;

#[derive(Default)]
pub(crate) struct Replication {
    /// The stage times of the last frame.
    pub times: ServerStats,
    pub(super) totals: FrameTotals,
    workers: Vec<Worker>,
    /// Empty between frames.
    members: Vec<Member<'static>>,
}

impl Replication {
    /// Runs interest, schedule and pack for every observer, in an order that keeps the blocks
    /// that they share in the cache.
    pub(super) fn pack(&mut self, connections: &mut Connections, frame: &Frame<'_>) {
        let mut members = recycle(std::mem::take(&mut self.members));
        members.extend(connections.sessions_mut().map(|(link, session)| {
            let recipient = &mut session.observer.recipient;
            // Whole frames keep their order behind a scene, so they need not wait for the client.
            let is_client_loading = session.loads > 0 && !recipient.takes_whole_ticks();
            recipient.loading = frame.loading || is_client_loading;
            Member::new(link, &mut session.observer)
        }));
        members.sort_unstable_by_key(|member: &Member<'_>| member.order);
        let threads = if frame.parallel {
            rayon::current_num_threads()
        } else {
            1
        };
        let (workers, span) = (first_workers(&mut self.workers, threads), &Span::current());
        workers
            .iter_mut()
            .for_each(|worker| worker.begin_frame(frame));
        let run = |worker: &mut Worker, mut members: &mut [Member<'_>]| {
            while let Some(same_state) = next_task(&mut members, 1) {
                members.first().inspect(|next| next.prefetch());
                worker.run(frame, same_state, span);
            }
        };
        if let [only] = workers {
            run(only, &mut members);
        } else {
            let size = members.len().div_ceil(threads * TASKS_PER_THREAD);
            let rest = Mutex::new(&mut members[..]);
            let next = || {
                next_task(
                    &mut rest.lock().unwrap_or_else(PoisonError::into_inner),
                    size,
                )
            };
            (workers.par_iter_mut())
                .for_each(|worker| std::iter::from_fn(next).for_each(|task| run(worker, task)));
        }
        let time = |stage: usize| {
            workers
                .iter()
                .map(|worker| worker.times[stage])
                .sum::<Duration>()
        };
        (self.times.interest_time, self.times.pack_time) = (time(0), time(1));
        self.times.interest_checks = workers.iter().map(|worker| worker.checks as u64).sum();
        observer::merge(frame, &mut members);
        self.members = recycle(members);
    }

    /// What the observers of the last frame need of the history.
    pub(super) fn needs(&mut self) -> impl Iterator<Item = &mut Needs> {
        self.workers.iter_mut().map(|worker| &mut worker.needs)
    }

    /// Sends more of the last frame to the observers that it had no room for.
    pub(super) fn resume(&mut self, connections: &mut Connections, frame: &Frame<'_>) {
        for (link, session) in (connections.sessions_mut()).filter(|(_, s)| s.observer.is_starved())
        {
            first_workers(&mut self.workers, 1)[0]
                .resume(frame, Member::new(link, &mut session.observer));
        }
    }

    /// Gives the connections that ended before this frame their last calls, and closes their links.
    pub(super) fn finish_endings(&mut self, connections: &mut Connections, frame: &Frame<'_>) {
        for connection in connections.all_mut() {
            connection.finish_ending(frame.now, |link, session| {
                let member = Member::new(link, &mut session.observer);
                first_workers(&mut self.workers, 1)[0].send_last_calls(frame, member);
            });
        }
    }
}

fn first_workers(workers: &mut Vec<Worker>, count: usize) -> &mut [Worker] {
    workers.resize_with(workers.len().max(count), Worker::default);
    &mut workers[..count]
}

/// Takes `size` observers, and the rest of the last one's cohort.
fn next_task<'a, 'm>(rest: &mut &'a mut [Member<'m>], size: usize) -> Option<&'a mut [Member<'m>]> {
    let last = rest[..size.min(rest.len())].last()?.order;
    let beyond = rest.iter().position(|member| member.order > last);
    rest.split_off_mut(..beyond.unwrap_or(rest.len()))
}

/// Drops old baselines while the versions that they keep alive take over `max_bytes`.
pub(super) fn limit_history(
    capture: &mut Capture,
    connections: &mut Connections,
    max_bytes: usize,
) {
    if capture.frame.0.is_multiple_of(HISTORY_INTERVAL)
        && capture.blocks.history_bytes() > max_bytes
    {
        let oldest = FrameNumber(capture.frame.0 - HISTORY_INTERVAL / 2);
        for (_, session) in connections.sessions_mut() {
            session.observer.forget_before(capture, oldest);
        }
        capture.blocks.audit_all();
    }
}
