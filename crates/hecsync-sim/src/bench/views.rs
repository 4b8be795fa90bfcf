//! Which entities an observer should hold, found by brute force.

use hecsync::{
    Client, ConnectionId, Interest, Replicate, Replicated, Server,
    hecs::{Entity, World},
};

/// Visits each entity in a viewer's range, with whether rounding decides if it is in view.
type ForEachVisible = dyn Fn(&World, Entity, &mut dyn FnMut(Entity, bool));
type ForEachPlace = dyn Fn(&World, &mut dyn FnMut(Entity, [f32; 2]));
type Place = dyn Fn(&World, Entity) -> Option<[f32; 2]>;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Sight {
    Visible,
    /// Rounding decides.
    Borderline,
    Hidden,
}

impl Sight {
    fn of(range: f32, centre: [f32; 2], [x, y]: [f32; 2]) -> Self {
        let (limit, rounding) = (range * range, range * range * 4.0 * f32::EPSILON);
        match (x - centre[0]).powi(2) + (y - centre[1]).powi(2) {
            squared if squared < limit - rounding => Self::Visible,
            squared if squared < limit + rounding => Self::Borderline,
            _ => Self::Hidden,
        }
    }
}

pub(super) struct Views {
    pub interest: Interest,
    range: f32,
    place: Box<Place>,
    for_each_place: Box<ForEachPlace>,
    for_each_visible: Box<ForEachVisible>,
}

impl Views {
    pub fn new<P: Replicate>(
        range: f32,
        place: impl Fn(&P) -> [f32; 2] + Copy + Send + Sync + 'static,
    ) -> Self {
        let place_of = move |world: &World, entity| Some(place(&*world.get::<&P>(entity).ok()?));
        let for_each_place = move |world: &World, visit: &mut dyn FnMut(Entity, [f32; 2])| {
            for (entity, position) in world.query::<(Entity, &P)>().iter() {
                visit(entity, place(position));
            }
        };
        let for_each_visible = move |world: &World, viewer, visit: &mut dyn FnMut(Entity, bool)| {
            for entity in world
                .query::<Entity>()
                .with::<&Replicated>()
                .without::<&P>()
                .iter()
            {
                visit(entity, false);
            }
            let Some(centre) = place_of(world, viewer) else {
                return;
            };
            for (entity, position) in world.query::<(Entity, &P)>().with::<&Replicated>().iter() {
                match Sight::of(range, centre, place(position)) {
                    Sight::Hidden => {}
                    sight => visit(entity, sight == Sight::Borderline),
                }
            }
        };
        Self {
            interest: Interest::new().distance_2d(range.into(), place),
            range,
            place: Box::new(place_of),
            for_each_place: Box::new(for_each_place),
            for_each_visible: Box::new(for_each_visible),
        }
    }

    pub fn sight(&self, centre: [f32; 2], place: [f32; 2]) -> Sight {
        Sight::of(self.range, centre, place)
    }

    pub fn place(&self, world: &World, entity: Entity) -> Option<[f32; 2]> {
        (self.place)(world, entity)
    }

    pub fn for_each_place(&self, world: &World, visit: &mut dyn FnMut(Entity, [f32; 2])) {
        (self.for_each_place)(world, visit);
    }
}

/// Each entity of `server` that `copy` should hold, and its replica if there is one.
pub(super) fn expected_pairs(
    server: &World,
    view: Option<(&Views, Entity)>,
    client: &Client,
    copy: &World,
) -> Vec<(Entity, Option<Entity>)> {
    let mut pairs = Vec::with_capacity(copy.len() as usize);
    let marks = server.view::<&Replicated>();
    let mut visit = |entity, is_borderline: bool| {
        let id = marks.get(entity).and_then(Replicated::id);
        let replica = id
            .and_then(|id| client.entity(id))
            .filter(|&replica| copy.contains(replica));
        if replica.is_some() || !is_borderline {
            pairs.push((entity, replica));
        }
    };
    match view {
        Some((views, viewer)) => (views.for_each_visible)(server, viewer, &mut visit),
        None => server
            .query::<Entity>()
            .with::<&Replicated>()
            .iter()
            .for_each(|entity| visit(entity, false)),
    }
    pairs
}

/// Like [`expected_pairs`], by the server's own word on what a connection sees.
pub(super) fn granted_pairs(
    (server, world): (&Server, &World),
    connection: ConnectionId,
    client: &Client,
) -> Vec<(Entity, Option<Entity>)> {
    let is_seen = |entity: &Entity| {
        server
            .observers(world, *entity)
            .any(|seer| seer == connection)
    };
    let held = client.entities().filter_map(|(id, replica)| {
        Some((server.entity(world, id).filter(is_seen)?, Some(replica)))
    });
    let mut pairs = Vec::from_iter(held);
    // Asking about every entity is slow, and only needed to name one that is missing.
    if (server.connection_stats(connection))
        .is_some_and(|stats| stats.visible_entities > pairs.len())
    {
        let mut all = world.query::<(Entity, &Replicated)>();
        let missing = all
            .iter()
            .filter(|(_, marker)| marker.id().and_then(|id| client.entity(id)).is_none());
        pairs.extend(
            missing
                .map(|(entity, _)| entity)
                .find(is_seen)
                .map(|entity| (entity, None)),
        );
    }
    pairs
}
