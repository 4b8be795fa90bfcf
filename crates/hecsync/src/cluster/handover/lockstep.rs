//! How nodes keep one tick number (M8): each waits for its partners to finish a tick before it
//! starts the next, for a bounded time. One that has fallen behind skips to where they are.

use std::collections::BTreeSet;
use std::time::Duration;

use super::peers::{Peer, Peers};
use super::settings::HandOverSettings;
use crate::ids::Tick;

/// A node that is not near may be this far ahead, as each between the two can be one tick apart.
const MAX_SKEW: i64 = 128;
/// A node that has been silent, or has not ticked, for this long is sent no entities by the map.
const HEALTHY_WITHIN: Duration = Duration::from_millis(500);
/// How often a node that waits for others at its start looks again.
const START_POLL: Duration = Duration::from_millis(20);

pub(super) struct Lockstep {
    settings: HandOverSettings,
    /// The other nodes in the map.
    expected: BTreeSet<u16>,
    /// Whether the world was running already, so that it need not wait for those.
    has_found_world: bool,
    /// When the first tick stops waiting for them.
    starts_by: Duration,
    /// When the last tick or pause ended. Nothing before the first tick.
    ticked: Option<Duration>,
}

impl Lockstep {
    pub fn new(settings: HandOverSettings, number: u16, starts_by: Duration) -> Self {
        let mut expected = settings
            .map
            .iter()
            .flat_map(|map| map.nodes())
            .collect::<BTreeSet<_>>();
        expected.remove(&number);
        Self {
            settings,
            expected,
            has_found_world: false,
            starts_by,
            ticked: None,
        }
    }

    pub fn has_found_all(&self, peers: &Peers) -> bool {
        (self.expected.iter()).all(|number| peers.by_number.contains_key(number))
    }

    /// The tick to skip to, if this node is more than one behind.
    pub fn skip(&mut self, peers: &Peers, tick: Tick) -> Option<Tick> {
        let far = peers.by_number.values().filter_map(|peer| {
            let lead = peer.inbox.back()?.0.since(tick);
            (lead > if peer.is_near { 1 } else { MAX_SKEW }).then_some(lead)
        });
        let lead = far.max()?;
        self.has_found_world = true;
        Some(tick.offset(lead))
    }

    /// When the tick after `tick` may run, if its own clock says `due`.
    pub fn due(&self, peers: &Peers, (now, due): (Duration, Duration), tick: Tick) -> Duration {
        let Some(ticked) = self.ticked else {
            let is_complete = (self.has_found_world || self.has_found_all(peers))
                && peers.partners().all(|p| p.has_greeted);
            return if is_complete {
                now
            } else {
                self.starts_by.min(now + START_POLL)
            };
        };
        if peers
            .partners()
            .any(|peer| peer.is_awaited && !has_finished(peer, tick))
        {
            return due.max(ticked) + self.settings.max_wait;
        }
        let is_ahead = |peer: &Peer| {
            peer.newest_tick
                .is_some_and(|newest| newest.since(tick) > 0)
        };
        if peers.partners().any(is_ahead) {
            now
        } else {
            due
        }
    }

    /// The wait for a partner begins anew after a pause.
    pub fn note_pause(&mut self, now: Duration) {
        self.ticked = self.ticked.map(|_| now);
    }

    pub fn have_all_finished(peers: &Peers, tick: Tick) -> bool {
        peers.partners().all(|peer| has_finished(peer, tick))
    }

    /// Notes that the tick after `before` has run.
    pub fn note_tick(&mut self, peers: &mut Peers, now: Duration, before: Tick) {
        let is_first = self.ticked.replace(now).is_none();
        for peer in peers.by_number.values_mut().filter(|peer| peer.is_partner) {
            peer.is_awaited = match is_first {
                true => peer.has_greeted,
                false => peer.is_awaited && has_finished(peer, before),
            };
        }
    }

    /// Notes that a peer has finished `finished`, when this node is at `tick`.
    pub fn note_finished(&self, peer: &mut Peer, [finished, tick]: [Tick; 2], tick_rate: f64) {
        peer.handled_tick = Some(finished);
        peer.is_awaited |= self.settings.is_close(tick.since(finished), tick_rate);
    }

    /// Whether an entity that is sent there will soon be simulated again, and is not late already.
    pub fn is_healthy(peer: &Peer, (now, tick): (Duration, Tick), tick_rate: f64) -> bool {
        let within = HEALTHY_WITHIN.max(Duration::from_secs_f64(3.0 / tick_rate));
        let is_recent = |newest| {
            (0.0..=within.as_secs_f64() * tick_rate).contains(&(tick.since(newest) as f64))
        };
        peer.follows && peer.is_heard(now, within) && peer.newest_tick.is_some_and(is_recent)
    }
}

fn has_finished(peer: &Peer, tick: Tick) -> bool {
    (peer.handled_tick).is_some_and(|finished| finished.since(tick) >= 0)
}
