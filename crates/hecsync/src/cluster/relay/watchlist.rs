//! Which regions a relay's observers need.

use std::collections::BTreeSet;
use std::time::Duration;

use hecs::World;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::cluster::config::WorldConfig;
use crate::cluster::region::Region;
use crate::cluster::rules::Located;
use crate::interest::{Origin, Viewpoint};
use crate::observer::Observer;

/// Past this many cells, for one viewpoint or for all, one stream of everything is cheaper.
const MAX_CELLS_IN_VIEW: i64 = 256;
const MAX_CELLS: usize = 4096;
/// How long a region stays watched without need, so that a border does not cause key frames.
const LINGER: Duration = Duration::from_secs(2);

/// Calls `need` with each region that may hold what the observer sees.
pub(super) fn regions_for(
    config: &WorldConfig,
    world: &World,
    relay: u16,
    observer: &Observer,
    mut need: impl FnMut(Region),
) {
    need(Region::Global);
    need(Region::Private(relay));
    let player = observer.player.map(Viewpoint::entity);
    let viewpoints = match &observer.viewpoints[..] {
        _ if config.rules.reach.is_none() => &[],
        [] => player.as_slice(),
        viewpoints => viewpoints,
    };
    let grid = config.grid();
    for viewpoint in viewpoints {
        let point = match viewpoint.origin {
            Origin::Everywhere => return need(Region::Everything),
            Origin::Point(point) => point,
            Origin::Entity(entity) => match world.get::<&Located>(entity) {
                Ok(located) => located.0,
                Err(_) => continue,
            },
        };
        let radius = config.rules.sight(viewpoint.range) + grid.lookahead();
        let [xs, ys] =
            [0, 1].map(|axis| grid.cell(point[axis] - radius)..=grid.cell(point[axis] + radius));
        let [width, height] =
            [&xs, &ys].map(|cells| i64::from(*cells.end()) - i64::from(*cells.start()) + 1);
        if width.saturating_mul(height) > MAX_CELLS_IN_VIEW {
            return need(Region::Everything);
        }
        for x in xs {
            ys.clone().for_each(|y| need(Region::Cell(x, y)));
        }
    }
}

#[derive(Default)]
pub(super) struct Watchlist {
    /// When each region was last needed.
    needed: FxHashMap<Region, Duration>,
}

impl Watchlist {
    pub fn regions(&self) -> BTreeSet<Region> {
        let mut regions = BTreeSet::new();
        regions.extend(self.needed.keys());
        regions
    }

    pub fn is_empty(&self) -> bool {
        self.needed.is_empty()
    }

    /// Returns whether the list changed. Regions that are no longer wanted are dropped only when
    /// `has_arrived` says that every watched region has had its key frame.
    pub fn update(
        &mut self,
        now: Duration,
        mut wanted: FxHashSet<Region>,
        has_arrived: bool,
    ) -> bool {
        let lingering = self.needed.keys().filter(|region| !wanted.contains(region));
        if wanted.contains(&Region::Everything)
            || wanted.len() > MAX_CELLS
            || lingering.count() > MAX_CELLS
        {
            wanted = FxHashSet::from_iter([Region::Everything]);
        }
        let before = self.needed.len();
        self.needed
            .extend(wanted.into_iter().map(|region| (region, now)));
        if self.needed.len() == before && has_arrived {
            self.needed
                .retain(|_, needed| now.saturating_sub(*needed) < LINGER);
        }
        self.needed.len() != before
    }
}
