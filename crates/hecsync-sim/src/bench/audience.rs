//! Which observers an RPC is for, found by brute force.

use hecsync::{
    Replicated,
    hecs::{Entity, World},
};

use super::{
    calls::ExpectedCall,
    observer::{Observer, Role},
    views::{Sight, Views},
};

#[derive(Default)]
pub(super) struct Audience {
    /// Where each entity was before the step, by its index in the world.
    old_places: Vec<Option<(Entity, [f32; 2])>>,
    next_number: u32,
}

impl Audience {
    pub fn has_calls(&self) -> bool {
        self.next_number > 0
    }

    /// Call it before each step.
    pub fn remember_places(&mut self, views: &Views, world: &World) {
        views.for_each_place(world, &mut |entity, place| {
            let index = entity.id() as usize;
            if index >= self.old_places.len() {
                self.old_places.resize(index + 1, None);
            }
            self.old_places[index] = Some((entity, place));
        });
    }

    /// Tells each client's log which of a tick's calls to expect. If who sees what `is_unknown`,
    /// each is allowed and none required.
    pub fn expect(
        &mut self,
        called: &[Entity],
        (views, is_unknown): (Option<&Views>, bool),
        world: &World,
        observers: &mut [Observer],
    ) {
        if called.is_empty() {
            return;
        }
        let places = |entity| [views?.place(world, entity), self.old_place(entity)].into();
        let describe = |&entity: &Entity| {
            let marker = world.get::<&Replicated>(entity).ok();
            (marker.and_then(|marker| marker.id()), places(entity))
        };
        let calls: Vec<(_, Option<[_; 2]>)> = called.iter().map(describe).collect();
        for observer in observers {
            let Role::Client(endpoint) = &mut observer.role else {
                continue;
            };
            let centres = observer.viewer.and_then(places);
            for (number, &(entity, places)) in (self.next_number..).zip(&calls) {
                let [now, before] = [0, 1].map(|time| {
                    let ends = centres.and_then(|centres| centres[time].zip(places?[time]));
                    match (views, ends) {
                        (None, _) if is_unknown => Sight::Borderline,
                        (None, _) => Sight::Visible,
                        (Some(views), Some((centre, place))) => views.sight(centre, place),
                        (Some(_), None) => Sight::Hidden,
                    }
                });
                if now != Sight::Hidden || before != Sight::Hidden {
                    endpoint.calls.expect(ExpectedCall {
                        number,
                        entity,
                        is_required: now == Sight::Visible,
                    });
                }
            }
        }
        self.next_number += called.len() as u32;
    }

    fn old_place(&self, entity: Entity) -> Option<[f32; 2]> {
        let (holder, place) = (*self.old_places.get(entity.id() as usize)?)?;
        (holder == entity).then_some(place)
    }
}
