//! Checks clients against a record of the server's world that shares no code with the engine.

use std::any::{Any, type_name};
use std::collections::{BTreeMap, HashMap};
use std::fmt::{self, Debug};

use hecsync::hecs::{Component, Entity, World};
use hecsync::{Client, ClientEvent, ConnectionId, NetId, Replicated, Server};

/// A guarantee that a client's world breaks.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{guarantee} is broken for connection {connection}: {detail}")]
#[non_exhaustive]
pub struct Violation {
    /// Which one, such as `G2`.
    pub guarantee: &'static str,
    /// The observer.
    pub connection: ConnectionId,
    /// What was found.
    pub detail: String,
}

trait Value: Any + Debug {
    fn equals(&self, other: &dyn Any) -> bool;
}

impl<T: Any + Debug + PartialEq> Value for T {
    fn equals(&self, other: &dyn Any) -> bool {
        other.downcast_ref() == Some(self)
    }
}

/// A component, if the entity has it.
type OptionalValue = Option<Box<dyn Value>>;
type Matcher = Box<dyn Fn(&dyn Any, &dyn Any) -> bool>;
type Visibility = Box<dyn Fn(&Server, &World, ConnectionId, Entity) -> bool>;

struct Tracked {
    name: &'static str,
    read: fn(&World, Entity) -> OptionalValue,
    matches: Matcher,
    permissions: fn(&Server) -> (bool, bool),
}

/// An entity from some tick on.
struct Entry {
    tick: u64,
    values: Vec<OptionalValue>,
    owner: Option<ConnectionId>,
    /// Empty once it is gone.
    seen_by: Vec<ConnectionId>,
}

impl Entry {
    fn same(&self, other: &Self) -> bool {
        let same = |(a, b): (&OptionalValue, &OptionalValue)| match (a, b) {
            (Some(a), Some(b)) => a.equals(&**b),
            _ => a.is_none() && b.is_none(),
        };
        (self.owner, &self.seen_by) == (other.owner, &other.seen_by)
            && self.values.iter().zip(&other.values).all(same)
    }
}

/// The entries of a timeline that held during `tick`.
fn during(timeline: &[Entry], tick: u64) -> &[Entry] {
    // Clients are mostly near the end.
    let end = timeline
        .iter()
        .rposition(|entry| entry.tick <= tick)
        .map_or(0, |last| last + 1);
    let before = timeline[..end].iter().rposition(|entry| entry.tick < tick);
    &timeline[before.map_or(0, |last| last + 1).min(end.saturating_sub(1))..end]
}

/// Records the server's world at each tick, and holds clients to the guarantees.
///
/// It keeps every change, so it suits tests and not long runs. A [`Simulation`](crate::Simulation)
/// drives it by itself.
///
/// ```
/// use hecsync_sim::Checker;
///
/// #[derive(Debug, Clone, PartialEq)]
/// struct Health(u16);
/// #[derive(Debug, Clone, PartialEq)]
/// struct Height(f32);
///
/// let checker = Checker::new().exact::<Health>().within(|a: &Height, b| (a.0 - b.0).abs() < 0.0051);
/// ```
#[must_use]
pub struct Checker {
    tracked: Vec<Tracked>,
    permissions: Vec<(bool, bool)>,
    sees: Visibility,
    timelines: BTreeMap<NetId, Vec<Entry>>,
    /// The tick at which each observer last held each entity.
    held: HashMap<(ConnectionId, NetId), u64>,
    tick: u64,
}

impl Default for Checker {
    fn default() -> Self {
        Self::new()
    }
}

impl Checker {
    /// Checks which entities exist, and no component yet.
    pub fn new() -> Self {
        Self {
            tracked: Vec::new(),
            permissions: Vec::new(),
            sees: Box::new(|_, _, _, _| true),
            timelines: BTreeMap::new(),
            held: HashMap::new(),
            tick: 0,
        }
    }

    /// Checks a component that must arrive unchanged.
    pub fn exact<T: Component + Clone + PartialEq + Debug>(self) -> Self {
        self.within(T::eq)
    }

    /// Checks a quantised component. `close` is given the server's value, then the client's.
    pub fn within<T: Component + Clone + PartialEq + Debug>(
        mut self,
        close: impl Fn(&T, &T) -> bool + 'static,
    ) -> Self {
        self.tracked.push(Tracked {
            name: type_name::<T>(),
            read: |world, entity| Some(Box::new(T::clone(&*world.get::<&T>(entity).ok()?))),
            matches: Box::new(move |a, b| {
                a.downcast_ref()
                    .zip(b.downcast_ref())
                    .is_some_and(|(a, b)| close(a, b))
            }),
            permissions: |server| {
                let info = server
                    .protocol()
                    .component_id::<T>()
                    .map(|id| &server.protocol().components()[id.index()]);
                info.map_or((false, false), |info| {
                    (info.is_owner_only(), info.is_owner_written())
                })
            },
        });
        self
    }

    /// Says by brute force which entities a connection may see. By default it is all of them.
    pub fn visibility(
        mut self,
        sees: impl Fn(&Server, &World, ConnectionId, Entity) -> bool + 'static,
    ) -> Self {
        self.sees = Box::new(sees);
        self
    }

    fn entry(&self, server: &Server, world: &World, entity: Entity, tick: u64) -> Entry {
        Entry {
            tick,
            values: self
                .tracked
                .iter()
                .map(|tracked| (tracked.read)(world, entity))
                .collect(),
            owner: server.owner(world, entity),
            seen_by: server
                .connections()
                .filter(|&connection| (self.sees)(server, world, connection, entity))
                .collect(),
        }
    }

    /// Records the world as the server's current tick. Call it right after each tick.
    pub fn record(&mut self, server: &Server, world: &World) {
        self.tick = server.current_tick();
        self.permissions = self
            .tracked
            .iter()
            .map(|tracked| (tracked.permissions)(server))
            .collect();
        let mut query = world.query::<(Entity, &Replicated)>();
        let mut alive: HashMap<_, _> = (query.iter())
            .filter_map(|(entity, marker)| {
                Some((marker.id()?, self.entry(server, world, entity, self.tick)))
            })
            .collect();
        for (id, timeline) in &mut self.timelines {
            let gone = || Entry {
                tick: self.tick,
                values: Vec::new(),
                owner: None,
                seen_by: Vec::new(),
            };
            let entry = alive.remove(id).unwrap_or_else(gone);
            if !timeline.last().is_some_and(|last| last.same(&entry)) {
                timeline.push(entry);
            }
        }
        self.timelines
            .extend(alive.into_iter().map(|(id, entry)| (id, vec![entry])));
    }

    /// Records an entity that is about to be given to [`Server::despawn`], whose last values
    /// observers may hold for a moment.
    pub fn record_last(&mut self, server: &Server, world: &World, entity: Entity, id: NetId) {
        let entry = self.entry(server, world, entity, server.current_tick() + 1);
        self.timelines.entry(id).or_default().push(entry);
    }

    /// The entries that an entity had during `tick`.
    fn during(&self, id: NetId, tick: u64) -> &[Entry] {
        during(self.timelines.get(&id).map_or(&[], Vec::as_slice), tick)
    }

    fn is_visible(&self, id: NetId, connection: ConnectionId, tick: u64) -> bool {
        self.during(id, tick)
            .last()
            .is_some_and(|entry| entry.seen_by.contains(&connection))
    }

    /// What is wrong with a replica, given the server's entry. Own writes count once `settled`.
    fn compare(
        &self,
        entry: &Entry,
        world: &World,
        entity: Entity,
        connection: ConnectionId,
        settled: bool,
    ) -> Option<(&'static str, String)> {
        let owns = entry.owner == Some(connection);
        let mut fields = self
            .tracked
            .iter()
            .zip(&entry.values)
            .zip(&self.permissions);
        fields.find_map(|((tracked, original), &(owner_only, owner_writes))| {
            let copy = (tracked.read)(world, entity);
            let wrong = match (original, &copy) {
                _ if owner_only && !owns => {
                    return copy.map(|copy| ("G4", format!("it holds the private {copy:?}")));
                }
                (Some(_), Some(_)) if owner_writes && owns && !settled => false,
                (Some(original), Some(copy)) => !(tracked.matches)(&**original, &**copy),
                _ => original.is_some() != copy.is_some(),
            };
            wrong.then(|| {
                (
                    "G2",
                    format!(
                        "{} is {copy:?}, and on the server {original:?}",
                        tracked.name
                    ),
                )
            })
        })
    }

    /// Checks a client after a `receive` call that returned `events`: each entity is whole at
    /// its tick and never goes back (G2, G3), was visible then (G4), does not vanish while it is
    /// visible, and a tick that is said to be whole is (G9).
    pub fn check(
        &mut self,
        client: &Client,
        world: &World,
        events: &[ClientEvent],
    ) -> Result<(), Violation> {
        let Some(connection) = client.connection() else {
            return Ok(());
        };
        let broken = |guarantee, detail| {
            Err(Violation {
                guarantee,
                connection,
                detail,
            })
        };
        for event in events {
            let ClientEvent::Despawned(_, remains) = event else {
                continue;
            };
            let (id, since) = (
                remains.id(),
                self.held.get(&(connection, remains.id())).copied(),
            );
            let timeline = self.timelines.get(&id).into_iter().flatten();
            let mut later = timeline.filter(|entry| since.is_none_or(|since| entry.tick >= since));
            if since.is_some()
                && client.is_ready()
                && later.all(|entry| entry.seen_by.contains(&connection))
            {
                return broken(
                    "G1",
                    format!("entity {id} was despawned although it stayed in view"),
                );
            }
        }
        let mut count = 0;
        for (entity, marker) in world.query::<(Entity, &Replicated)>().iter() {
            let Some((id, tick)) = marker.id().zip(client.entity_tick(entity)) else {
                return broken(
                    "G1",
                    format!("{entity:?} is in the world, and unknown to the client"),
                );
            };
            count += 1;
            if let Some(before) = self
                .held
                .insert((connection, id), tick)
                .filter(|&before| before > tick)
            {
                return broken(
                    "G2",
                    format!("entity {id} went back from tick {before} to {tick}"),
                );
            }
            let entries = self.during(id, tick);
            // An RPC's entity is delivered as it was in the tick in which it left view.
            let was_seen = entries
                .iter()
                .any(|entry| entry.seen_by.contains(&connection))
                || client.whole_tick() != Some(tick)
                    && self.is_visible(id, connection, tick.saturating_sub(1));
            if !was_seen {
                return broken(
                    "G4",
                    format!("entity {id} is held at tick {tick}, when it was not visible"),
                );
            }
            let existing = entries
                .iter()
                .filter(|entry| entry.values.len() == self.tracked.len());
            let faults: Option<Vec<_>> = existing
                .map(|entry| self.compare(entry, world, entity, connection, false))
                .collect();
            if let Some((guarantee, detail)) = faults.and_then(|mut faults| faults.pop()) {
                return broken(guarantee, format!("entity {id} at tick {tick}: {detail}"));
            }
        }
        match client
            .whole_tick()
            .map(|tick| (tick, self.visible_at(connection, tick).count()))
        {
            Some((tick, expected)) if expected != count => broken(
                "G9",
                format!("tick {tick} is said to be whole with {count} of {expected} entities"),
            ),
            _ => Ok(()),
        }
    }

    fn visible_at(&self, connection: ConnectionId, tick: u64) -> impl Iterator<Item = NetId> {
        self.timelines.iter().filter_map(move |(&id, timeline)| {
            let entry = during(timeline, tick).last()?;
            entry.seen_by.contains(&connection).then_some(id)
        })
    }

    /// Checks that a client holds exactly what it may see of the last recorded tick (G1).
    pub fn check_converged(&self, client: &Client, world: &World) -> Result<(), Violation> {
        let Some(connection) = client.connection() else {
            return Ok(());
        };
        let broken = |detail| {
            Err(Violation {
                guarantee: "G1",
                connection,
                detail,
            })
        };
        let mut expected = 0;
        for id in self.visible_at(connection, self.tick) {
            let Some(entity) = client.entity(id).filter(|&entity| world.contains(entity)) else {
                return broken(format!("entity {id} is missing"));
            };
            let entry = self.during(id, self.tick).last();
            if let Some((_, detail)) =
                entry.and_then(|entry| self.compare(entry, world, entity, connection, true))
            {
                return broken(format!("entity {id} is stale: {detail}"));
            }
            expected += 1;
        }
        match world.query::<&Replicated>().iter().count() {
            count if count != expected => broken(format!(
                "it has {count} entities, and should have {expected}"
            )),
            _ => Ok(()),
        }
    }
}

impl Debug for Checker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Checker")
            .field("tick", &self.tick)
            .finish_non_exhaustive()
    }
}
