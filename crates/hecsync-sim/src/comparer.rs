//! Compares a copy with the server's world as it is now, without the engine's help.

use hecsync::{
    Replicate,
    hecs::{Component, Entity, World},
};

/// An entity on the server, and its replica if the copy has one.
type Pair = (Entity, Option<Entity>);
/// Finds the first entity whose copy of one component differs.
type Check = dyn Fn(&World, &World, &[Pair]) -> Option<Entity>;

/// Compares two worlds, a component at a time. Unlike a [`Checker`](crate::Checker) it keeps no
/// history, so it suits large worlds, and only copies that have caught up.
#[derive(Default)]
#[must_use]
pub struct Comparer {
    checks: Vec<(&'static str, Box<Check>)>,
}

impl Comparer {
    /// Checks a component. `is_same` is given the server's value, then the copy's.
    pub fn check<T: Replicate>(self, is_same: impl Fn(&T, &T) -> bool + 'static) -> Self {
        self.check_named(T::NAME, is_same)
    }

    pub(crate) fn check_named<T: Component>(
        mut self,
        name: &'static str,
        is_same: impl Fn(&T, &T) -> bool + 'static,
    ) -> Self {
        let check = move |server: &World, copy: &World, pairs: &[Pair]| {
            let (originals, copies) = (server.view::<&T>(), copy.view::<&T>());
            let differs = |&&(entity, replica): &&Pair| match (
                originals.get(entity),
                replica.and_then(|replica| copies.get(replica)),
            ) {
                (Some(original), Some(copy)) => !is_same(original, copy),
                (original, copy) => original.is_some() != copy.is_some(),
            };
            pairs.iter().find(differs).map(|&(entity, _)| entity)
        };
        self.checks.push((name, Box::new(check)));
        self
    }

    /// Describes the first difference. `pairs` has each entity that the copy should hold, with its
    /// replica if there is one, and `held` is how many replicas the copy has in all.
    pub fn difference(
        &self,
        server: &World,
        copy: &World,
        pairs: &[(Entity, Option<Entity>)],
        held: usize,
    ) -> Option<String> {
        if let Some((entity, _)) = pairs.iter().find(|(_, replica)| replica.is_none()) {
            return Some(format!("entity {entity:?} is missing"));
        }
        if held != pairs.len() {
            return Some(format!(
                "it holds {held} entities and may see {}",
                pairs.len()
            ));
        }
        self.checks.iter().find_map(|(name, check)| {
            let entity = check(server, copy, pairs)?;
            Some(format!("`{name}` of entity {entity:?} differs"))
        })
    }
}
