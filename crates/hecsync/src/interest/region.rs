//! The region that one viewpoint sees, and which slots of a block are in it.

use crate::capture::{Bounds, Point, Positions};
use crate::simd::Simd;

/// A ball, cut by a half-open box.
#[derive(Debug, Clone, Copy)]
pub(super) struct Region {
    pub centre: Point,
    /// Without the margin.
    pub range: f64,
    pub margin: f64,
    /// With the margin: the least and greatest x, and y.
    pub square: Option<[[f64; 2]; 2]>,
}

impl Region {
    #[inline(always)]
    fn limit(&self, range: f64) -> f64 {
        let radius = range.max(0.0) + self.margin;
        radius * radius
    }

    pub fn bounds(&self) -> Bounds {
        let radius = self.range.max(0.0) + self.margin;
        let mut area = Bounds {
            low: self.centre.map(|c| c - radius),
            high: self.centre.map(|c| c + radius),
        };
        for (axis, [low, high]) in self.square.into_iter().flatten().enumerate() {
            (area.low[axis], area.high[axis]) =
                (area.low[axis].max(low), area.high[axis].min(high));
        }
        area
    }

    #[inline(always)]
    fn is_in_square(&self, x: f64, y: f64) -> bool {
        self.square.is_none_or(|[[west, east], [south, north]]| {
            (west <= x) & (x < east) & (south <= y) & (y < north)
        })
    }

    #[inline(always)]
    fn squared_distance(&self, point: Point) -> f64 {
        let [x, y, z] = [0, 1, 2].map(|axis| point[axis] - self.centre[axis]);
        x * x + y * y + z * z
    }

    pub fn contains(&self, point: Point) -> bool {
        self.squared_distance(point) < self.limit(self.range)
            && self.is_in_square(point[0], point[1])
    }

    /// The slots within it; vacant ones may be among them. With `own_ranges`, entities that have
    /// a range are judged by that.
    #[inline(always)]
    pub fn slots_within(&self, simd: impl Simd, positions: &Positions, own_ranges: bool) -> u64 {
        if let Some(ranges) = positions.ranges().filter(|_| own_ranges) {
            let is_in = |(slot, &range): (usize, &f64)| {
                u64::from(Self { range, ..*self }.contains(positions.point(slot))) << slot
            };
            return ranges.iter().enumerate().map(is_in).fold(0, |a, b| a | b);
        }
        // Rounding keeps order, so no entity is farther than the far corner, or nearer than the box.
        let (Bounds { low, high }, limit) = (positions.bounds, self.limit(self.range));
        let (mut nearest, mut farthest) = (0.0, 0.0);
        for axis in 0..3 {
            let (below, above) = (
                low[axis] - self.centre[axis],
                self.centre[axis] - high[axis],
            );
            let (outer, inner) = if below > above {
                (below, above)
            } else {
                (above, below)
            };
            let gap = if outer > 0.0 { outer } else { 0.0 };
            nearest += gap * gap;
            farthest += if outer.is_nan() { outer } else { inner * inner };
        }
        if nearest >= limit {
            return 0;
        }
        let is_inside = farthest < limit && positions.is_bounded;
        let mut mask = if is_inside {
            u64::MAX
        } else {
            positions.nearer(simd, self.centre, limit)
        };
        if let Some([x, y]) = self.square
            && !(self.is_in_square(low[0], low[1]) && self.is_in_square(high[0], high[1]))
        {
            mask &= positions.between(0, x) & positions.between(1, y);
        }
        mask
    }
}
