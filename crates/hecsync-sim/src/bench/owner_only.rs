//! Checks that a component of an observer's viewer reaches that observer alone.

use hecsync::{
    Replicate,
    hecs::{Entity, World},
};

use crate::Comparer;

pub(super) struct OwnerOnly {
    name: &'static str,
    is_held_by_other: fn(&World, Option<Entity>) -> bool,
    comparer: Comparer,
}

impl OwnerOnly {
    pub fn new<T: Replicate>(is_same: impl Fn(&T, &T) -> bool + 'static) -> Self {
        Self {
            name: T::NAME,
            is_held_by_other: |copy, own| {
                let mut holders = copy.query::<Entity>().with::<&T>();
                holders.iter().any(|holder| Some(holder) != own)
            },
            comparer: Comparer::default().check(is_same),
        }
    }

    /// Says so if any replica but `own` has the component. That is wrong at any time.
    pub fn leak(&self, copy: &World, own: Option<Entity>) -> Option<String> {
        (self.is_held_by_other)(copy, own)
            .then(|| format!("it holds the `{}` of another's entity", self.name))
    }

    /// Compares the viewer's component with that of its replica, `own`.
    pub fn difference(
        &self,
        (world, viewer): (&World, Entity),
        (copy, own): (&World, Option<Entity>),
    ) -> Option<String> {
        self.comparer.difference(world, copy, &[(viewer, own)], 1)
    }
}
