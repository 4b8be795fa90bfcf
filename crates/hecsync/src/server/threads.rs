//! Which stages of a frame run in parallel, and on which threads.

use std::sync::Arc;

use rayon::{ThreadPool, ThreadPoolBuilder};
use tracing::Span;

use super::connections::Connections;
use super::settings::ServerSettings;
use crate::capture::Capture;

/// The server's own pool, started at its first large frame. The game's pools may be busy with long
/// jobs, or with jobs that wait for a lock which the ticking thread holds.
#[derive(Default)]
pub(super) struct Threads {
    pool: Option<Arc<ThreadPool>>,
}

#[derive(Default)]
pub(super) struct ThreadPlan {
    pool: Option<Arc<ThreadPool>>,
    /// Whether the caller is a worker of another pool, whose jobs it must not take up meanwhile.
    is_worker: bool,
    /// The size of the capture's tasks, if it runs in parallel.
    pub task_blocks: Option<usize>,
    pub observers: bool,
}

impl Threads {
    pub fn plan(
        &mut self,
        settings: &ServerSettings,
        capture: &Capture,
        connections: &Connections,
    ) -> ThreadPlan {
        let limits = settings.parallelism;
        let views = connections.sessions().map(|(_, s)| s.observer.work());
        let observers = views.sum::<usize>() >= limits.min_views;
        let task_blocks = (capture.len() >= limits.min_entities).then_some(limits.task_blocks);
        if !observers && task_blocks.is_none() {
            return ThreadPlan::default();
        }
        let pool = settings.thread_pool.clone().or_else(|| self.own_pool());
        let Some(pool) = pool.filter(|pool| pool.current_num_threads() > 1) else {
            return ThreadPlan::default();
        };
        ThreadPlan {
            is_worker: rayon::current_thread_index().is_some()
                && pool.current_thread_index().is_none(),
            pool: Some(pool),
            task_blocks,
            observers,
        }
    }

    fn own_pool(&mut self) -> Option<Arc<ThreadPool>> {
        let threads = rayon::current_num_threads();
        self.pool
            .take_if(|pool| pool.current_num_threads() != threads);
        if self.pool.is_none() && threads > 1 {
            let builder = ThreadPoolBuilder::new().num_threads(threads);
            let pool = builder
                .thread_name(|index| format!("hecsync-{index}"))
                .build();
            self.pool = pool.ok().map(Arc::new);
        }
        self.pool.clone()
    }
}

impl ThreadPlan {
    /// Runs a frame's stages. Entering the pool once spares each of them the hand-over.
    pub fn run(&self, stages: impl FnOnce() + Send) {
        let Some(pool) = &self.pool else {
            return stages();
        };
        let span = Span::current();
        let install = || pool.install(|| span.in_scope(stages));
        if !self.is_worker {
            return install();
        }
        // A worker that waits in `install` runs its own pool's jobs. One that joins a thread does not.
        if let Err(panic) = std::thread::scope(|scope| scope.spawn(install).join()) {
            std::panic::resume_unwind(panic);
        }
    }
}
