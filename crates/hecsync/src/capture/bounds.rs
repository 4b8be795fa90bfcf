//! Axis-aligned bounding boxes.

use super::locate::Point;

/// A box, borders included.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Bounds {
    pub low: Point,
    pub high: Point,
}

impl Bounds {
    pub const EMPTY: Self = Self {
        low: [f64::INFINITY; 3],
        high: [f64::NEG_INFINITY; 3],
    };

    pub(super) fn union(self, other: &Self) -> Self {
        Self {
            low: std::array::from_fn(|i| {
                if other.low[i] < self.low[i] {
                    other.low[i]
                } else {
                    self.low[i]
                }
            }),
            high: std::array::from_fn(|i| {
                if other.high[i] > self.high[i] {
                    other.high[i]
                } else {
                    self.high[i]
                }
            }),
        }
    }

    #[inline]
    pub(super) fn meets(&self, other: &Self) -> bool {
        (0..3).fold(true, |meets, i| {
            meets & (self.low[i] <= other.high[i]) & (other.low[i] <= self.high[i])
        })
    }
}
