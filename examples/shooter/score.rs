//! Compares what each shot hit on its shooter's screen with what it hit on the server.

use std::collections::BTreeMap;

use hecsync::NetId;

/// A shot whose input is missed is fired up to this many ticks later on the server.
const MOST_LATE: u64 = 3;

/// Each is keyed by the shooter and the tick, and holds the victim.
type Victims = BTreeMap<(NetId, u64), NetId>;

#[derive(Default)]
pub struct Score {
    pub on_screen: Victims,
    pub on_server: Victims,
    /// What the server would have hit without rewinding.
    pub unrewound: Victims,
}

impl Score {
    /// How many of the hits on a screen are among `victims`.
    pub fn agreeing(&self, victims: &Victims) -> usize {
        let agrees = |&(&(shooter, tick), meant): &(&(NetId, u64), &NetId)| {
            victims
                .range((shooter, tick)..=(shooter, tick + MOST_LATE))
                .any(|(_, victim)| victim == meant)
        };
        self.on_screen.iter().filter(agrees).count()
    }
}
