//! One pass from the world to every observer's datagrams.

use std::time::Duration;

use hecs::World;
use rayon::prelude::*;

use super::Server;
use super::connection::{Connection, Session};
use crate::delivery::Delivery;
use crate::link::Link;
use crate::observer::Frame;

/// The history is weighed once in this many frames.
const HISTORY_INTERVAL: u64 = 16;
/// Frames between ticks run at this pace, or at the tick rate if that is slower.
const MIN_IDLE_INTERVAL: Duration = Duration::from_millis(10);
const MAX_IDLE_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Occasion {
    Tick,
    /// No tick has run for a while.
    Idle,
    /// Snapshots are about to stop, for a scene or for good.
    Flush,
}

/// Runs `run` for each session, in an order that keeps what they share in the cache.
/// Returns the sums of the times that it gives.
fn for_each_session(
    connections: &mut [Connection],
    order: &mut Vec<(u64, usize)>,
    parallel: bool,
    run: impl Fn(&mut Link, &mut Session) -> [Duration; 2] + Sync,
) -> [Duration; 2] {
    let add = |a: [Duration; 2], b: [Duration; 2]| [a[0] + b[0], a[1] + b[1]];
    if parallel {
        let mut sessions: Vec<_> =
            (connections.iter_mut().filter_map(Connection::session)).collect();
        sessions.sort_unstable_by_key(|(_, session)| session.observer.rank());
        let times = sessions
            .into_par_iter()
            .map(|(link, session)| run(link, session));
        return times.reduce(Default::default, add);
    }
    let ranks = connections
        .iter_mut()
        .map(|connection| Some(connection.session()?.1.observer.rank()));
    order.clear();
    order.extend(
        ranks
            .zip(0..)
            .filter_map(|(rank, index)| Some((rank?, index))),
    );
    order.sort_unstable();
    let times = order.iter().filter_map(|&(_, index)| {
        let (link, session) = connections[index].session()?;
        Some(run(link, session))
    });
    times.fold(Default::default(), add)
}

impl Server {
    /// Whether ticks have stopped, and it is time for a frame between them.
    pub(super) fn is_idle(&mut self) -> bool {
        self.last_tick.get_or_insert(self.now);
        let period = Duration::from_secs_f64(1.0 / self.pace.tick_rate);
        let since = |then: Option<Duration>| {
            then.map_or(Duration::MAX, |then| self.now.saturating_sub(then))
        };
        let ticking = !self.pace.paused && since(self.last_tick) < period * 2;
        !ticking && since(self.last_frame) >= period.clamp(MIN_IDLE_INTERVAL, MAX_IDLE_INTERVAL)
    }

    /// Runs a frame if ticks have stopped and there is something for one to do.
    pub(super) fn keep_going(&mut self, world: &World) {
        if !self.is_idle() || !self.running {
            return;
        }
        let (tick, mut observed, mut has_work) = (self.tick, false, self.calls.has_outgoing());
        for (link, session) in self.connections.iter_mut().filter_map(Connection::session) {
            observed |= session.observer.ready;
            has_work |= session.observer.has_work(tick) || !link.outcomes.is_empty();
        }
        if has_work || observed && (self.edited || self.pace.paused) {
            self.run_frame(world, Occasion::Idle);
        }
    }

    pub(super) fn run_frame(&mut self, world: &World, occasion: Occasion) {
        let _span = tracing::debug_span!("frame", tick = self.tick).entered();
        if self.part.is_node() {
            return self.run_node_frame(world, occasion);
        }
        let views: usize = (self.connections.iter_mut().filter_map(Connection::session))
            .map(|(_, session)| session.observer.view_count())
            .sum();
        let large = (
            self.capture.len() >= self.settings.parallelism.min_entities,
            views >= self.settings.parallelism.min_views,
        );
        let pool = self.settings.thread_pool.clone();
        let threads = || {
            pool.as_ref()
                .map_or_else(rayon::current_num_threads, |pool| {
                    pool.current_num_threads()
                })
        };
        if large == (false, false) || threads() == 1 {
            return self.run_stages(world, occasion, (false, false));
        }
        // Entering the pool once spares each stage the hand-over.
        let span = tracing::Span::current();
        let mut stages = || span.in_scope(|| self.run_stages(world, occasion, large));
        match &pool {
            Some(pool) => pool.install(stages),
            None => rayon::scope(|_| stages()),
        }
    }

    fn run_stages(
        &mut self,
        world: &World,
        occasion: Occasion,
        (large_world, many_views): (bool, bool),
    ) {
        let stopwatch = self.settings.stopwatch;
        let clock = || stopwatch.map_or(Duration::ZERO, |elapsed| elapsed());
        let (now, start) = (self.now, clock());
        self.last_frame = Some(now);
        let reads = occasion != Occasion::Idle
            || self.edited
            || self.pace.paused
            || self.calls.has_outgoing();
        let outgoing = self.resolve_calls(world);
        tracing::debug_span!("capture").in_scope(|| {
            self.capture.begin_frame();
            if reads {
                let task_blocks = self.settings.parallelism.task_blocks;
                self.capture.read(world, large_world.then_some(task_blocks));
                self.edited = false;
                self.check_players();
                while let Some(fault) = self.capture.faults.pop() {
                    self.report(None, fault);
                }
            }
        });
        self.limit_history();
        let captured = clock();

        let frame = Frame {
            now,
            tick: self.tick,
            capture: &self.capture,
            world,
            interest: &self.settings.interest,
            registry: &self.protocol.0,
            outgoing: &outgoing,
            settling: occasion == Occasion::Flush || self.pace.paused,
            flushing: occasion == Occasion::Flush,
            share: self.connections.len() > 1,
            count_components: self.settings.component_stats,
        };
        let (loading, parent) = (self.scenes.loading > 0, tracing::Span::current());
        // An observer goes through all its stages at once, while its views are in the cache.
        let serve = |link: &mut Link, session: &mut Session| {
            let (observer, start) = (&mut session.observer, clock());
            link.expire(now);
            // Whole frames keep their order behind a scene, so they need not wait for the client.
            observer.waiting =
                loading || session.loads > 0 && observer.delivery == Delivery::Latest;
            observer.settle(link, frame.number());
            let settled = clock();
            tracing::debug_span!(parent: &parent, "interest").in_scope(|| observer.look(&frame));
            let looking = clock().saturating_sub(settled);
            tracing::debug_span!(parent: &parent, "pack").in_scope(|| observer.pack(&frame, link));
            [looking, clock().saturating_sub(start + looking)]
        };
        [self.stats.interest_time, self.stats.pack_time] = for_each_session(
            &mut self.connections,
            &mut self.session_order,
            many_views,
            serve,
        );
        self.stats.capture_time = captured.saturating_sub(start);
    }

    fn limit_history(&mut self) {
        let frame = self.capture.frame;
        if frame.is_multiple_of(HISTORY_INTERVAL)
            && self.capture.history_bytes() > self.settings.max_history_bytes
        {
            for (_, session) in self.connections.iter_mut().filter_map(Connection::session) {
                session
                    .observer
                    .forget_before(&self.capture, frame - HISTORY_INTERVAL / 2);
            }
        }
    }
}
