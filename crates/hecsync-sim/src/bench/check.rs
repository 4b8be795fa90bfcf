//! Comparing a client's world with the server's, without the engine's help.

use std::hint::black_box;

use hecsync::{
    Client, Interest, Protocol, Replicate, Replicated, Schema,
    hecs::{Entity, World},
};

/// An entity on the server, and its replica on a client.
type Pair = (Entity, Entity);
type Compare = dyn Fn(&World, &World, &[Pair]) -> Option<Entity>;

pub(super) struct ComponentCheck {
    name: &'static str,
    fields: u64,
    /// Returns the first entity whose copy differs.
    compare: Box<Compare>,
    count: fn(&World) -> u64,
    pub read_column: fn(&World),
}

impl ComponentCheck {
    pub fn new<T: Replicate>(is_same: impl Fn(&T, &T) -> bool + 'static) -> Self {
        let compare = move |server: &World, client: &World, pairs: &[Pair]| {
            let (originals, copies) = (server.view::<&T>(), client.view::<&T>());
            let differs =
                |&&(entity, replica): &&Pair| match (originals.get(entity), copies.get(replica)) {
                    (Some(original), Some(copy)) => !is_same(original, copy),
                    (original, copy) => original.is_some() != copy.is_some(),
                };
            pairs.iter().find(differs).map(|&(entity, _)| entity)
        };
        Self {
            name: T::NAME,
            fields: field_count(&Schema::of::<T>()),
            compare: Box::new(compare),
            count: |world| {
                let holders = world.archetypes().filter(|archetype| archetype.has::<T>());
                holders.map(|archetype| u64::from(archetype.len())).sum()
            },
            read_column: read_column::<T>,
        }
    }

    /// How many fields of this component the world holds.
    pub fn fields_in(&self, world: &World) -> u64 {
        self.fields * (self.count)(world)
    }
}

fn field_count(schema: &Schema) -> u64 {
    match schema {
        Schema::Array(item, length) => field_count(item) * *length as u64,
        Schema::Struct(_, fields) => fields.iter().map(|(_, field)| field_count(field)).sum(),
        _ => 1,
    }
}

/// Touches every cache line of a component's columns, which is the least that finds every write.
fn read_column<T: Replicate>(world: &World) {
    const CACHE_LINE: usize = 64;
    let stride = (CACHE_LINE / size_of::<T>().max(1)).max(1);
    let mut stack = [0; 64];
    let mut heap = vec![0; if T::LANES > stack.len() { T::LANES } else { 0 }];
    let lanes = stack.get_mut(..T::LANES).unwrap_or(&mut heap);
    let mut digest = 0;
    for column in world
        .archetypes()
        .filter_map(|archetype| archetype.get::<&T>())
    {
        for value in column.iter().step_by(stride) {
            value.raw(lanes);
            digest = lanes.iter().fold(digest, |digest, lane| digest ^ lane);
        }
    }
    black_box(digest);
}

pub(super) fn unchecked_component(
    protocol: &Protocol,
    checks: &[ComponentCheck],
) -> Option<String> {
    let mut names = protocol
        .components()
        .iter()
        .map(|component| component.name());
    names
        .find(|name| checks.iter().all(|check| check.name != *name))
        .map(str::to_owned)
}

type Classify = dyn Fn(&World, Entity, &mut dyn FnMut(Entity, Sight));

/// Whether an observer should hold an entity.
#[derive(Clone, Copy, PartialEq)]
enum Sight {
    Seen,
    /// So near the edge of the view that rounding decides.
    Either,
}

pub(super) struct Views {
    pub interest: Interest,
    /// Visits what a viewer may see, by brute force.
    classify: Box<Classify>,
}

impl Views {
    pub fn new<P: Replicate>(
        range: f32,
        place: impl Fn(&P) -> [f32; 2] + Copy + Send + Sync + 'static,
    ) -> Self {
        let classify = move |world: &World, viewer, visit: &mut dyn FnMut(Entity, Sight)| {
            let Ok(eye) = world.get::<&P>(viewer).map(|position| place(&position)) else {
                return;
            };
            let (limit, rounding) = (range * range, range * range * 4.0 * f32::EPSILON);
            for (entity, position) in world.query::<(Entity, &P)>().with::<&Replicated>().iter() {
                let [x, y] = place(position);
                let squared = (x - eye[0]).powi(2) + (y - eye[1]).powi(2);
                if squared < limit + rounding {
                    visit(
                        entity,
                        if squared < limit - rounding {
                            Sight::Seen
                        } else {
                            Sight::Either
                        },
                    );
                }
            }
        };
        Self {
            interest: Interest::new().distance_2d(range.into(), place),
            classify: Box::new(classify),
        }
    }
}

/// Finds the first way in which `copy` is not what its observer may see of `server`.
pub(super) fn difference(
    checks: &[ComponentCheck],
    server: &World,
    view: Option<(&Views, Entity)>,
    client: &Client,
    copy: &World,
) -> Option<String> {
    let (mut pairs, mut missing) = (Vec::with_capacity(copy.len() as usize), None);
    let marks = server.view::<&Replicated>();
    let mut visit = |entity, sight| {
        let id = marks.get(entity).and_then(Replicated::id);
        match id
            .and_then(|id| client.entity(id))
            .filter(|&replica| copy.contains(replica))
        {
            Some(replica) => pairs.push((entity, replica)),
            None if sight == Sight::Seen => missing = Some(entity),
            None => {}
        }
    };
    match view {
        Some((views, viewer)) => (views.classify)(server, viewer, &mut visit),
        None => server
            .query::<Entity>()
            .with::<&Replicated>()
            .iter()
            .for_each(|entity| visit(entity, Sight::Seen)),
    }
    if let Some(entity) = missing {
        return Some(format!("entity {entity:?} is missing"));
    }
    if pairs.len() != copy.len() as usize {
        return Some(format!(
            "it holds {} entities and may see {}",
            copy.len(),
            pairs.len()
        ));
    }
    checks.iter().find_map(|check| {
        let entity = (check.compare)(server, copy, &pairs)?;
        Some(format!("`{}` of entity {entity:?} differs", check.name))
    })
}
