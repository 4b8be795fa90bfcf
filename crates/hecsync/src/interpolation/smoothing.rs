//! Hides a step in an entity's path behind an offset that decays.

use super::Interpolate;

/// An offset is dropped when this share of it is left.
const NEGLIGIBLE: f64 = 0.002;

#[derive(Debug)]
pub(super) struct Smoothing<T> {
    /// Where the path was in the last frame.
    path: T,
    /// What is left of the last step.
    weight: f64,
}

impl<T: Interpolate> Smoothing<T> {
    pub fn new(path: T) -> Self {
        Self { path, weight: 0.0 }
    }

    pub fn is_done(&self) -> bool {
        self.weight < NEGLIGIBLE
    }

    /// Notes that the path, as it is now known, was at `before` in the last frame. If that is a
    /// teleport within `ticks`, nothing is hidden.
    pub fn correct(&mut self, before: T, ticks: f64) {
        if before != self.path {
            self.weight = f64::from(!self.path.is_teleport(&before, ticks));
            self.path = before;
        }
    }

    /// What to draw, given the path now, what was `shown` last, and the share of the offset to keep.
    pub fn draw(&mut self, path: T, shown: &T, decay: f64) -> T {
        let before = std::mem::replace(&mut self.path, path.clone());
        self.weight *= decay;
        if self.is_done() {
            return path;
        }
        // Values can only be blended, and `a + b - c` is `c` reflected at the middle of `a` and `b`.
        let offset = before.interpolate(shown, decay);
        before.interpolate(&offset.interpolate(&path, 0.5), 2.0)
    }
}
