//! Every state that the nodes' entities have had, and the checks of clients' worlds against them.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use hecsync::hecs::{Component, Entity, World};
use hecsync::{ConnectionId, NetId, Replicated, Server};

use super::client::SimClient;
use super::game::{Cargo, Kind, LastCall, Position, Run, Secret, Version};

#[derive(Debug, Clone, PartialEq)]
pub struct State {
    pub kind: Kind,
    pub position: Position,
    pub owner: Option<ConnectionId>,
    cargo: Option<Cargo>,
    last_call: Option<LastCall>,
    secret: Option<Secret>,
}

fn get<T: Component + Clone>(world: &World, entity: Entity) -> Option<T> {
    world.get::<&T>(entity).ok().map(|value| T::clone(&value))
}

impl State {
    pub fn read(world: &World, entity: Entity, owner: Option<ConnectionId>) -> Self {
        Self {
            kind: get(world, entity).expect("G2: an entity has no kind"),
            position: get(world, entity).expect("G2: an entity has no position"),
            owner,
            cargo: get(world, entity),
            last_call: get(world, entity),
            secret: get(world, entity),
        }
    }

    fn as_seen_by(&self, connection: ConnectionId) -> Self {
        Self {
            secret: self.secret.filter(|_| self.owner == Some(connection)),
            ..self.clone()
        }
    }
}

struct Timeline {
    process: u64,
    /// By [`Version`]: the state, and the node's ticks at which a frame could have captured it.
    versions: Vec<(State, RangeInclusive<u64>)>,
}

#[derive(Default)]
pub struct States {
    timelines: BTreeMap<NetId, Timeline>,
}

impl States {
    /// Records a node's world, and raises the [`Version`] of each entity that has changed. Call it
    /// before anything that may capture the world as `tick`.
    pub fn record(&mut self, process: u64, server: &mut Server, world: &mut World, tick: u64) {
        let query = world.query_mut::<Entity>().with::<&Replicated>();
        for entity in query.into_iter().collect::<Vec<_>>() {
            let id = server.id(world, entity).unwrap();
            let state = State::read(world, entity, server.owner(world, entity));
            let versions = Vec::new();
            let timeline = (self.timelines.entry(id)).or_insert(Timeline { process, versions });
            assert_eq!(timeline.process, process, "a restarted node reused {id}");
            match timeline.versions.last_mut() {
                Some((last, ticks)) if *last == state => *ticks = *ticks.start()..=tick,
                _ => {
                    let version = Version(timeline.versions.len() as u32);
                    world.insert_one(entity, version).unwrap();
                    timeline.versions.push((state, tick..=tick));
                }
            }
        }
    }

    /// The node process that an entity lives on.
    pub fn process(&self, id: NetId) -> u64 {
        self.timelines[&id].process
    }

    /// Checks that each replica is a state that its entity had and that the client may see, that
    /// none goes back in time, and that a whole tick shows each node at one tick. If
    /// `shares_ticks`, that must be the tick of the same number. `lives` says whether a node still
    /// has an entity.
    pub fn check(&self, peer: &mut SimClient, shares_ticks: bool, lives: impl Fn(NetId) -> bool) {
        let Some(connection) = peer.client.connection() else {
            return;
        };
        let mut common_ticks = BTreeMap::new();
        for (id, entity) in peer.client.entities() {
            let held = State::read(&peer.world, entity, peer.client.owner(entity));
            let version: Version = get(&peer.world, entity).expect("G2: an entity has no version");
            let timeline = &self.timelines[&id];
            let (state, ticks) = &timeline.versions[version.0 as usize];
            // A player loses its owner as it despawns, and a call may keep it that long.
            let owner = held.owner.or(state
                .owner
                .filter(|_| state.kind == Kind::Player && !lives(id)));
            assert_eq!(
                State { owner, ..held },
                state.as_seen_by(connection),
                "G2 or G4: {id} on {connection}"
            );
            let before = peer.versions.insert(id, version);
            assert!(
                before <= Some(version),
                "G2: {id} went back on {connection}"
            );
            let may_see = match state.kind {
                Kind::Hidden => false,
                // A player's viewpoint moves on another node's ticks, so only its end is checked.
                Kind::Plain => peer.view.is_none_or(|view| view.sees(state.position)),
                _ => true,
            };
            assert!(
                may_see || state.owner == Some(connection),
                "G4: {connection} holds {id}, {state:?}"
            );
            if let Some(whole) = peer
                .client
                .whole_tick()
                .filter(|_| state.last_call.is_none())
            {
                let allowed = if shares_ticks {
                    (whole, whole)
                } else {
                    (0, u64::MAX)
                };
                let (first, last) = common_ticks.entry(timeline.process).or_insert(allowed);
                (*first, *last) = (*ticks.start().max(first), *ticks.end().min(last));
                assert!(
                    first <= last,
                    "G9: tick {whole} on {connection} is a mixture, with {id} of ticks {ticks:?}"
                );
            }
        }
    }

    /// Checks that an RPC ran on its entity's state of the call, or on a later one (G6).
    ///
    /// Two known faults are let through. A relay runs an RPC on the last state that it served if
    /// the entity has left its regions, or if it loses the node before its own next tick.
    pub fn check_rpc(&self, peer: &SimClient, run: &Run, has_lost_node: bool) {
        let due = Some(LastCall(run.call.number));
        let may_have_left = |state: &State| {
            !matches!(state.kind, Kind::Shown | Kind::Beacon)
                && state.owner != Some(peer.link.connection)
                && !peer.viewpoint().is_some_and(|at| at.sees(state.position))
        };
        let versions = self.timelines[&run.id].versions.iter();
        let mut since_call = versions.filter(|(state, _)| state.last_call >= due);
        assert!(
            run.last_call >= due
                || has_lost_node
                || since_call.any(|(state, _)| may_have_left(state)),
            "G6: {:?} ran on {} when it held {:?}",
            run.call,
            run.id,
            run.last_call
        );
    }

    /// The first difference between a client's world and the newest states of `visible`.
    pub fn difference(&self, peer: &SimClient, visible: &[NetId]) -> Option<String> {
        let newest = |id| Version(self.timelines[id].versions.len() as u32 - 1);
        let expected: BTreeMap<_, _> = visible.iter().map(|id| (*id, newest(id))).collect();
        let held: BTreeMap<_, _> = (peer.client.entities())
            .filter_map(|(id, entity)| Some((id, get(&peer.world, entity)?)))
            .collect();
        let mut ids = expected.keys().chain(held.keys());
        let id = ids.find(|id| held.get(id) != expected.get(id))?;
        let (held, expected) = (held.get(id), expected.get(id));
        let state = self.timelines[id].versions.last();
        Some(format!(
            "G1: it has {id} at {held:?}, not {expected:?}: {state:?}"
        ))
    }
}
