//! The default source: a flock of boids.

use std::f64::consts::TAU;

use hecsync::hecs::World;

use super::simulation::{Extent, Part, Simulation};
use crate::components::{Heading, Metres, SourceId, Velocity};

const BOIDS: i64 = 10_000;
const SIDE_METRES: f64 = 600.0;
/// A boid reacts to the others in its own square of this size and in the eight around it.
const CELL_METRES: f64 = 6.0;
const COLUMNS: usize = (SIDE_METRES / CELL_METRES) as usize;
const TICK_SECONDS: f64 = 1.0 / 30.0;
const SPEEDS: (f64, f64) = (4.0, 9.0);
/// A boid this near an edge turns back.
const MARGIN_METRES: f64 = 25.0;

// The gain of each steering rule.
const COHESION: f64 = 0.4;
const ALIGNMENT: f64 = 1.2;
const SEPARATION: f64 = 0.6;
const EDGE: f64 = 0.8;

/// Sums over some boids. Steering by sums keeps a tick linear however tight the flock gets.
#[derive(Clone, Copy, Default)]
struct Group {
    count: f64,
    position: [f64; 2],
    velocity: [f64; 2],
}

impl Group {
    fn add(&mut self, other: &Self) {
        self.count += other.count;
        for axis in 0..2 {
            self.position[axis] += other.position[axis];
            self.velocity[axis] += other.velocity[axis];
        }
    }
}

#[derive(Default)]
pub struct Flock {
    ticks: u64,
    cells: Vec<Group>,
}

impl Simulation for Flock {
    fn advance(&mut self, world: &mut World, part: Option<&Part<'_>>) -> u64 {
        if self.ticks == 0 {
            spawn(world, |place| {
                part.is_none_or(|part| !part.is_replacement && part.has(place))
            });
        } else {
            self.fly(world, part);
        }
        self.ticks += 1;
        part.map_or(self.ticks - 1, |part| part.tick)
    }

    fn extent(&self) -> Option<Extent> {
        Some(Extent {
            side_metres: SIDE_METRES,
            interaction_metres: Some(2.0 * CELL_METRES),
        })
    }
}

fn spawn(world: &mut World, is_own: impl Fn(Metres) -> bool) {
    let mut rng = fastrand::Rng::with_seed(1);
    for id in 0..BOIDS {
        let place = Metres([
            rng.f64() * SIDE_METRES,
            rng.f64() * SIDE_METRES,
            rng.f64() * 10.0,
        ]);
        let heading = rng.f64() * TAU;
        let velocity = Velocity([heading.cos() * SPEEDS.0, heading.sin() * SPEEDS.0]);
        if is_own(place) {
            let boid = world.spawn(place.bundle(SourceId(id)));
            let _ = world.insert(boid, (Heading::new(heading), velocity));
        }
    }
}

fn cell_of(place: &Metres) -> [usize; 2] {
    [0, 1].map(|axis| ((place.0[axis] / CELL_METRES) as usize).min(COLUMNS - 1))
}

impl Flock {
    fn count(&mut self, (place, velocity): (&Metres, &Velocity)) {
        let [column, row] = cell_of(place);
        self.cells[row * COLUMNS + column].add(&Group {
            count: 1.0,
            position: [place.0[0], place.0[1]],
            velocity: velocity.0,
        });
    }

    fn fly(&mut self, world: &mut World, part: Option<&Part<'_>>) {
        self.cells.clear();
        self.cells.resize(COLUMNS * COLUMNS, Group::default());
        if let Some(part) = part {
            for &(boid, missed_ticks) in &part.arrivals {
                if let Ok((place, velocity)) = world.query_one_mut::<(&mut Metres, &Velocity)>(boid)
                {
                    // It flies straight on for a second at most, which keeps it near the field.
                    let seconds = (missed_ticks as f64 * TICK_SECONDS).min(1.0);
                    (0..2).for_each(|axis| place.0[axis] += velocity.0[axis] * seconds);
                }
            }
            (part.ghosts.query::<(&Metres, &Velocity)>().iter()).for_each(|boid| self.count(boid));
        }
        (world.query_mut::<(&Metres, &Velocity)>().into_iter()).for_each(|boid| self.count(boid));

        let around = |index: usize| index.saturating_sub(1)..(index + 2).min(COLUMNS);
        for (place, Velocity(velocity), heading) in
            world.query_mut::<(&mut Metres, &mut Velocity, &mut Heading)>()
        {
            let [column, row] = cell_of(place);
            let close = self.cells[row * COLUMNS + column];
            let mut near = Group::default();
            for row in around(row) {
                around(column).for_each(|column| near.add(&self.cells[row * COLUMNS + column]));
            }
            for (axis, speed) in velocity.iter_mut().enumerate() {
                let at = place.0[axis];
                let acceleration = COHESION * (near.position[axis] / near.count - at)
                    + ALIGNMENT * (near.velocity[axis] / near.count - *speed)
                    + SEPARATION * (at * close.count - close.position[axis])
                    + EDGE * (at.clamp(MARGIN_METRES, SIDE_METRES - MARGIN_METRES) - at);
                *speed += acceleration * TICK_SECONDS;
            }
            let speed = velocity[0].hypot(velocity[1]).max(f64::EPSILON);
            *velocity = velocity.map(|part| part * speed.clamp(SPEEDS.0, SPEEDS.1) / speed);
            place.0[0] += velocity[0] * TICK_SECONDS;
            place.0[1] += velocity[1] * TICK_SECONDS;
            *heading = Heading::new(velocity[1].atan2(velocity[0]));
        }
    }
}
