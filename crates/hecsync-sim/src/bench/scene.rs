//! A workload's motion, played out in a `hecs` world.

use std::f32::consts::TAU;

use hecsync::{
    Protocol, Replicate, Replicated, Server,
    hecs::{Entity, EntityBuilder, World},
};

use super::{Scenario, gameplay::Gameplay, markers::markers};
use crate::workload::{Body, Motion, Workload};

/// Metres, to the centimetre.
#[derive(Replicate, Clone, Copy, Debug, PartialEq)]
pub struct Position(#[replicate(step = 0.01)] pub [f32; 3]);

/// Radians, to 10 bits.
#[derive(Replicate, Clone, Copy, Debug, PartialEq)]
pub struct Heading(#[replicate(angle, bits = 10)] pub f32);

/// Metres, bit for bit.
#[derive(Replicate, Clone, Copy, Debug, PartialEq)]
pub struct ExactPosition(pub [f32; 3]);

/// Radians, bit for bit.
#[derive(Replicate, Clone, Copy, Debug, PartialEq)]
pub struct ExactHeading(pub f32);

/// From 1 to 100.
#[derive(Replicate, Clone, Copy, Debug, PartialEq)]
pub struct Health(pub u16);

/// From 0 to 7.
#[derive(Replicate, Clone, Copy, Debug, PartialEq)]
pub struct Kind(pub u8);

/// The components that hold position and heading: [`Quantised`] or [`Lossless`].
pub trait Precision: 'static {
    /// Holds the position.
    type Position: Replicate;
    /// Holds the heading.
    type Heading: Replicate;
    /// Wraps a body's position and heading.
    fn pose(body: &Body) -> (Self::Position, Self::Heading);
    /// Unwraps a position.
    fn metres(position: &Self::Position) -> [f32; 3];
    /// Whether `copy` is as near to the position as is promised.
    fn is_same_position(original: &Self::Position, copy: &Self::Position) -> bool;
    /// Whether `copy` is as near to the heading as is promised.
    fn is_same_heading(original: &Self::Heading, copy: &Self::Heading) -> bool;
}

/// [`Position`] and [`Heading`].
pub enum Quantised {}

impl Precision for Quantised {
    type Position = Position;
    type Heading = Heading;

    fn pose(body: &Body) -> (Position, Heading) {
        (Position(body.position), Heading(body.heading))
    }

    fn metres(position: &Position) -> [f32; 3] {
        position.0
    }

    fn is_same_position(original: &Position, copy: &Position) -> bool {
        let mut axes = original.0.into_iter().zip(copy.0);
        axes.all(|(a, b)| (a - b).abs() <= 0.005 + a.abs().max(b.abs()) * f32::EPSILON)
    }

    fn is_same_heading(original: &Heading, copy: &Heading) -> bool {
        let apart = (original.0 - copy.0).abs();
        apart.min((TAU - apart).abs()) <= TAU / 2048.0 + TAU * f32::EPSILON
    }
}

/// [`ExactPosition`] and [`ExactHeading`].
pub enum Lossless {}

impl Precision for Lossless {
    type Position = ExactPosition;
    type Heading = ExactHeading;

    fn pose(body: &Body) -> (ExactPosition, ExactHeading) {
        (ExactPosition(body.position), ExactHeading(body.heading))
    }

    fn metres(position: &ExactPosition) -> [f32; 3] {
        position.0
    }

    fn is_same_position(original: &ExactPosition, copy: &ExactPosition) -> bool {
        original.0.map(f32::to_bits) == copy.0.map(f32::to_bits)
    }

    fn is_same_heading(original: &ExactHeading, copy: &ExactHeading) -> bool {
        original.0.to_bits() == copy.0.to_bits()
    }
}

/// Keeps a world in step with a workload's motion, by plain `hecs` writes.
pub struct Scene<P> {
    motion: Motion,
    archetypes: usize,
    entities: Vec<Entity>,
    builder: EntityBuilder,
    gameplay: Option<Gameplay>,
    /// What the last step spawned, despawned or wrote to, if the workload declares that.
    changed: Option<Vec<Entity>>,
    precision: std::marker::PhantomData<P>,
}

impl<P: Precision> Scene<P> {
    /// Prepares the motion. The first step spawns it.
    pub fn new(workload: &Workload) -> Self {
        let motion = Motion::new(workload);
        Self {
            gameplay: (workload.has_gameplay).then(|| Gameplay::new(workload, motion.viewers())),
            changed: (workload.is_marked).then(|| Vec::with_capacity(workload.entities)),
            motion,
            archetypes: workload.archetypes.max(1),
            entities: Vec::with_capacity(workload.entities),
            builder: EntityBuilder::new(),
            precision: std::marker::PhantomData,
        }
    }

    fn advance(&mut self, world: &mut World) {
        self.motion.step();
        for index in 0..self.motion.replaced().len() {
            let slot = self.motion.replaced()[index];
            world
                .despawn(self.entities[slot])
                .expect("only the scene despawns its entities");
            note(&mut self.changed, self.entities[slot]);
            self.entities[slot] = self.spawn_slot(world, slot);
        }
        if let Some(gameplay) = &mut self.gameplay {
            gameplay.step(world, &self.entities, |entity| {
                note(&mut self.changed, entity)
            });
        }
        let mut view =
            world.view_mut::<(&mut P::Position, &mut P::Heading, &mut Health, &mut Kind)>();
        for &slot in self
            .motion
            .movers()
            .iter()
            .chain(self.motion.health_changed())
        {
            let body = &self.motion.bodies()[slot];
            let (position, heading, health, kind) = view
                .get_mut(self.entities[slot])
                .expect("only the scene despawns its entities");
            (*position, *heading) = P::pose(body);
            (health.0, kind.0) = (body.health, body.kind);
            note(&mut self.changed, self.entities[slot]);
        }
    }

    fn spawn_slot(&mut self, world: &mut World, slot: usize) -> Entity {
        let body = &self.motion.bodies()[slot];
        let (position, heading) = P::pose(body);
        let (health, kind) = (Health(body.health), Kind(body.kind));
        self.builder
            .add_bundle((Replicated::new(), position, heading, health, kind));
        for (bit, marker) in markers(self.archetypes).iter().enumerate() {
            if (slot % self.archetypes) >> bit & 1 == 1 {
                (marker.add)(&mut self.builder);
            }
        }
        if let Some(gameplay) = &mut self.gameplay {
            gameplay.add_extras(&mut self.builder, slot);
        }
        let entity = world.spawn(self.builder.build());
        note(&mut self.changed, entity);
        entity
    }
}

fn note(changed: &mut Option<Vec<Entity>>, entity: Entity) {
    if let Some(changed) = changed {
        changed.push(entity);
    }
}

impl<P: Precision> Scenario for Scene<P> {
    fn step(&mut self, world: &mut World) {
        self.changed.iter_mut().for_each(Vec::clear);
        if !self.entities.is_empty() {
            return self.advance(world);
        }
        for slot in 0..self.motion.bodies().len() {
            let entity = self.spawn_slot(world, slot);
            self.entities.push(entity);
        }
    }

    fn viewer(&self, observer: usize) -> Option<Entity> {
        self.entities
            .get(*self.motion.viewers().get(observer)?)
            .copied()
    }

    fn call_server(&mut self, server: &mut Server, _: &World) -> Result<(), hecsync::Error> {
        for &entity in self.changed.iter().flatten() {
            server.mark_entity(entity);
        }
        (self.gameplay.as_mut()).map_or(Ok(()), |gameplay| gameplay.send_calls(server))
    }

    fn called(&self) -> &[Entity] {
        self.gameplay.as_ref().map_or(&[], Gameplay::called)
    }
}

/// The protocol of a workload's components.
pub fn protocol<P: Precision>(workload: &Workload) -> Protocol {
    let mut protocol = Protocol::builder()
        .component::<P::Position>()
        .component::<P::Heading>()
        .component::<Health>()
        .component::<Kind>();
    for marker in markers(workload.archetypes) {
        protocol = (marker.register)(protocol);
    }
    if workload.has_gameplay {
        protocol = Gameplay::register(protocol);
    }
    protocol.build().expect("these components are distinct")
}

/// The x and y of a position, for distance interest.
pub fn ground<P: Precision>(position: &P::Position) -> [f32; 2] {
    let [x, y, _] = P::metres(position);
    [x, y]
}
