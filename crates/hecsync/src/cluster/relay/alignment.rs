//! Where nodes share their tick numbers, a relay serves each tick once it has that of every node
//! (M8). It waits a bounded time for one that is late, and then not until that has caught up.

use std::collections::BTreeMap;
use std::time::Duration;

use super::inbox::WholeFrame;
use super::remote::RemoteNode;
use crate::cluster::handover::HandOverSettings;
use crate::ids::Tick;
use crate::observer::FrameKind;

/// Whose frames go into the mirror next.
pub(super) enum Turn {
    /// Those of one tick, and whether a node has lost its own frame of that.
    Tick(Tick, Vec<u16>, bool),
    /// One that is no tick's, or whose node is out of step. It goes out with the next tick.
    Unaligned(u16),
}

#[derive(Default)]
pub(super) struct Alignment {
    /// The last one that had its turn.
    pub tick: Option<Tick>,
    /// When the wait for the next one ends, if there is any.
    pub deadline: Option<Duration>,
}

impl Alignment {
    pub fn next(
        &mut self,
        now: Duration,
        nodes: &mut BTreeMap<u16, RemoteNode>,
        settings: &HandOverSettings,
    ) -> Option<Turn> {
        let fronts = nodes
            .iter()
            .filter_map(|(&number, node)| Some((number, node, node.inbox.frames().next()?)));
        let Some((_, first, _)) = fronts.clone().next() else {
            self.deadline = None;
            return None;
        };
        let tick_rate = first.schedule.tick_rate;
        let limit = settings.max_wait + first.tick_timeout();
        let is_late = |number, frame: &WholeFrame| {
            let has_reached = |served| {
                let mut others = nodes.iter().filter(|other| *other.0 != number);
                others.any(|(_, other)| other.tick.is_some_and(|tick| tick.since(served) >= 0))
            };
            (self.tick).is_some_and(|served| frame.tick.since(served) <= 0 && has_reached(served))
        };
        let mut unaligned = fronts
            .clone()
            .filter(|&(number, _, frame)| frame.kind != FrameKind::Tick || is_late(number, frame));
        if let Some((number, _, frame)) = unaligned.next() {
            let behind = self.tick.map_or(0, |served| served.since(frame.tick));
            let is_back = frame.kind == FrameKind::Tick && settings.is_close(behind, tick_rate);
            nodes
                .entry(number)
                .and_modify(|node| node.is_awaited |= is_back);
            return Some(Turn::Unaligned(number));
        }
        let ticks = fronts.clone().map(|(.., frame)| frame.tick);
        let tick = ticks.reduce(|a, b| if b.since(a) < 0 { b } else { a })?;
        let mut ahead = fronts.clone().filter(|(.., frame)| frame.tick != tick);
        let has_loss = ahead
            .clone()
            .any(|(_, node, frame)| node.is_awaited && frame.is_merged);
        // A node that is far ahead, as after a partition, is not kept waiting for the others.
        if let Some((number, ..)) =
            ahead.find(|(.., frame)| now.saturating_sub(frame.arrived) > 2 * limit)
        {
            nodes
                .entry(number)
                .and_modify(|node| node.is_awaited = false);
            return Some(Turn::Unaligned(number));
        }
        let due = Vec::from_iter(
            fronts
                .filter(|(.., frame)| frame.tick == tick)
                .map(|(number, ..)| number),
        );
        let is_missing = |node: &RemoteNode| {
            node.is_awaited && !node.is_stopping && node.inbox.frames().next().is_none()
        };
        if nodes.values().any(is_missing) && now < *self.deadline.get_or_insert(now + limit) {
            return None;
        }
        for (number, node) in nodes {
            node.is_awaited = due.contains(number) || node.is_awaited && !is_missing(node);
        }
        (self.tick, self.deadline) = (Some(tick), None);
        Some(Turn::Tick(tick, due, has_loss))
    }
}
