//! The state of every entity of a workload, tick by tick.

use std::f32::consts::{PI, TAU};

use fastrand::Rng;

use super::{TICK_RATE_HZ, Workload};

/// The replicated state of one entity.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Body {
    /// Metres: x and y from 0 to the world's side, and a height from 0 to 10.
    pub position: [f32; 3],
    /// Radians, from 0 to a full turn.
    pub heading: f32,
    /// From 1 to 100.
    pub health: u16,
    /// From 0 to 7.
    pub kind: u8,
}

#[derive(Clone, Copy)]
struct Speeds {
    metres_per_tick: f32,
    radians_per_tick: f32,
}

/// A workload's entities, as numbered slots. A replacement takes over its predecessor's slot.
pub struct Motion {
    workload: Workload,
    rng: Rng,
    bodies: Vec<Body>,
    speeds: Vec<Speeds>,
    movers: Vec<usize>,
    viewers: Vec<usize>,
    /// The slots that may be replaced. The first `replaced` of them just were.
    replaceable: Vec<usize>,
    replaced: usize,
    /// Every slot, if health changes. That of the first `health_changed` just did.
    vulnerable: Vec<usize>,
    health_changed: usize,
}

impl Motion {
    /// Places the entities. Slot order says nothing about place.
    pub fn new(workload: &Workload) -> Self {
        let mut rng = Rng::with_seed(workload.seed);
        let count = workload.entities;
        let bodies = (0..count)
            .map(|_| random_body(&mut rng, workload.side_metres))
            .collect();
        let speeds = (0..count).map(|_| random_speeds(&mut rng)).collect();

        let mut slots: Vec<_> = (0..count).collect();
        rng.shuffle(&mut slots);
        let mut movers = slots[..share_of(count, workload.moving)].to_vec();
        movers.sort_unstable();
        let viewer_count = workload.view_metres.map_or(0, |_| workload.observers);
        let viewers = slots.iter().copied().cycle().take(viewer_count).collect();
        Self {
            workload: workload.clone(),
            rng,
            bodies,
            speeds,
            movers,
            viewers,
            replaceable: slots.split_off(viewer_count.min(count)),
            replaced: 0,
            vulnerable: (0..count)
                .filter(|_| workload.health_changes > 0.0)
                .collect(),
            health_changed: 0,
        }
    }

    /// Advances by one tick.
    pub fn step(&mut self) {
        self.step_where(|_| true);
    }

    /// Like [`step`](Self::step), for one of several nodes: it makes the same draws as the others,
    /// but steers only the slots that are its own.
    #[doc(hidden)]
    pub fn step_where(&mut self, is_own: impl Fn(usize) -> bool) {
        let side = self.workload.side_metres;
        for &slot in &self.movers {
            if self.workload.is_noise {
                self.bodies[slot] = random_body(&mut self.rng, side);
            } else if is_own(slot) {
                steer(&mut self.bodies[slot], self.speeds[slot], side);
            }
        }
        self.replaced =
            share_of(self.bodies.len(), self.workload.replaced).min(self.replaceable.len());
        for drawn in 0..self.replaced {
            let slot = draw(&mut self.rng, &mut self.replaceable, drawn);
            self.bodies[slot] = random_body(&mut self.rng, side);
            self.speeds[slot] = random_speeds(&mut self.rng);
        }
        self.health_changed = share_of(self.vulnerable.len(), self.workload.health_changes);
        for drawn in 0..self.health_changed {
            let body = &mut self.bodies[draw(&mut self.rng, &mut self.vulnerable, drawn)];
            // Any of the 99 other values.
            body.health = (body.health + self.rng.u16(..99)) % 100 + 1;
        }
    }

    /// Takes over a slot that another node steered until `ticks_ago`.
    #[doc(hidden)]
    pub fn take_over(&mut self, slot: usize, position: [f32; 3], heading: f32, ticks_ago: u64) {
        if !self.workload.is_noise && self.movers.binary_search(&slot).is_ok() {
            let body = &mut self.bodies[slot];
            (body.position, body.heading) = (position, heading);
            (0..ticks_ago).for_each(|_| steer(body, self.speeds[slot], self.workload.side_metres));
        }
    }

    /// Every slot's current state.
    pub fn bodies(&self) -> &[Body] {
        &self.bodies
    }

    /// The slots that move at every tick, in order.
    pub fn movers(&self) -> &[usize] {
        &self.movers
    }

    /// The slots whose entities the last step replaced.
    pub fn replaced(&self) -> &[usize] {
        &self.replaceable[..self.replaced]
    }

    /// The slots whose health the last step changed.
    pub fn health_changed(&self) -> &[usize] {
        &self.vulnerable[..self.health_changed]
    }

    /// The slot that each observer looks from, or none if all see everything.
    /// These entities are never replaced.
    pub fn viewers(&self) -> &[usize] {
        &self.viewers
    }

    /// A digest of the current state, by which two runs can show that they had the same motion.
    pub fn fingerprint(&self) -> u64 {
        let words = self.bodies.iter().flat_map(|body| {
            let [x, y, z] = body.position.map(f32::to_bits);
            [
                x,
                y,
                z,
                body.heading.to_bits(),
                body.health.into(),
                body.kind.into(),
            ]
        });
        words.fold(0, |digest: u64, word| {
            (digest.rotate_left(5) ^ u64::from(word)).wrapping_mul(0x9e37_79b9_7f4a_7c15)
        })
    }
}

fn share_of(count: usize, share: f64) -> usize {
    ((count as f64 * share).round() as usize).min(count)
}

/// Draws one more slot without replacement. The first `drawn` of `slots` have been already.
fn draw(rng: &mut Rng, slots: &mut [usize], drawn: usize) -> usize {
    slots.swap(drawn, rng.u64(drawn as u64..slots.len() as u64) as usize);
    slots[drawn]
}

fn random_body(rng: &mut Rng, side: f32) -> Body {
    Body {
        position: [rng.f32() * side, rng.f32() * side, rng.f32() * 10.0],
        heading: rng.f32() * TAU,
        health: rng.u16(1..=100),
        kind: rng.u8(..8),
    }
}

fn random_speeds(rng: &mut Rng) -> Speeds {
    Speeds {
        metres_per_tick: (1.5 + rng.f32() * 3.5) / TICK_RATE_HZ as f32,
        radians_per_tick: (rng.f32() - 0.5) / TICK_RATE_HZ as f32,
    }
}

fn steer(body: &mut Body, speeds: Speeds, side: f32) {
    let mut heading = body.heading + speeds.radians_per_tick;
    let (sin, cos) = heading.sin_cos();
    let x = body.position[0] + cos * speeds.metres_per_tick;
    let y = body.position[1] + sin * speeds.metres_per_tick;
    if (0.0..=side).contains(&x) && (0.0..=side).contains(&y) {
        body.position = [x, y, body.position[2]];
    } else {
        heading += PI;
    }
    body.heading = if (0.0..TAU).contains(&heading) {
        heading
    } else {
        heading.rem_euclid(TAU)
    };
}
