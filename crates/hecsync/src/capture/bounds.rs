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
}
