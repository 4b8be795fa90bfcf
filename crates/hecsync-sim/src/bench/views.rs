//! Which entities an observer should hold, found by brute force.

use hecsync::{
    Client, Interest, Replicate, Replicated,
    hecs::{Entity, World},
};

/// Visits each entity in a viewer's range, with whether rounding decides if it is in view.
type ForEachVisible = dyn Fn(&World, Entity, &mut dyn FnMut(Entity, bool));

pub(super) struct Views {
    pub interest: Interest,
    for_each_visible: Box<ForEachVisible>,
}

impl Views {
    pub fn new<P: Replicate>(
        range: f32,
        place: impl Fn(&P) -> [f32; 2] + Copy + Send + Sync + 'static,
    ) -> Self {
        let for_each_visible = move |world: &World, viewer, visit: &mut dyn FnMut(Entity, bool)| {
            let Ok(centre) = world.get::<&P>(viewer).map(|position| place(&position)) else {
                return;
            };
            let (limit, rounding) = (range * range, range * range * 4.0 * f32::EPSILON);
            for (entity, position) in world.query::<(Entity, &P)>().with::<&Replicated>().iter() {
                let [x, y] = place(position);
                let squared = (x - centre[0]).powi(2) + (y - centre[1]).powi(2);
                if squared < limit + rounding {
                    visit(entity, squared >= limit - rounding);
                }
            }
        };
        Self {
            interest: Interest::new().distance_2d(range.into(), place),
            for_each_visible: Box::new(for_each_visible),
        }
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
