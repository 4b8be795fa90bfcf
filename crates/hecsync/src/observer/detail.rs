//! One observer's level of detail: its distance bands, and its priorities for single entities.

use rustc_hash::FxHashMap;

use super::recipient::Recipient;
use crate::capture::{Capture, Place};
use crate::detail::{Bands, Grant};
use crate::ids::ComponentId;
use crate::interest::{Interest, Origin, Viewpoint};
use crate::schema::NetId;

#[derive(Debug, Default)]
pub(crate) struct Detail {
    /// What the client asked for, and what the game has set in its place.
    requested: Bands,
    set: Option<Bands>,
    priorities: FxHashMap<NetId, f32>,
    /// The same by slot, in order, as of this frame.
    placed: Vec<(Place, f32)>,
    /// What the client was last told.
    granted: Option<Grant>,
}

impl Detail {
    pub fn new(requested: Bands) -> Self {
        Self {
            requested,
            ..Self::default()
        }
    }

    #[inline(always)]
    pub fn bands(&self) -> &Bands {
        self.set.as_ref().unwrap_or(&self.requested)
    }

    pub fn set_bands(&mut self, bands: Option<Bands>) {
        self.set = bands;
    }

    pub fn set_priority(&mut self, id: NetId, weight: Option<f32>) {
        match weight {
            Some(weight) => self.priorities.insert(id, weight),
            None => self.priorities.remove(&id),
        };
    }

    /// Whether it makes no difference to what is sent.
    pub(super) fn is_plain(&self) -> bool {
        self.bands().is_empty() && self.priorities.is_empty()
    }

    /// Finds the slots of the entities with a priority, and forgets those that are gone.
    pub(super) fn locate(&mut self, capture: &Capture) {
        self.placed.clear();
        self.priorities.retain(|&id, &mut weight| {
            self.placed
                .extend(capture.place(id).map(|place| (place, weight)));
            capture.handle(id).is_some()
        });
        self.placed.sort_unstable_by_key(|&(place, _)| place);
    }

    /// Those of a block's `slots` that have a priority, and the highest of these.
    #[inline(always)]
    pub(super) fn priority_in(&self, block: u32, slots: u64) -> (u64, f32) {
        let first = self
            .placed
            .partition_point(|(place, _)| place.block() < block);
        let inside = self.placed[first..]
            .iter()
            .take_while(|(place, _)| place.block() == block);
        let seen = inside.filter(|(place, _)| place.bit() & slots != 0);
        seen.fold((0, 0.0), |(slots, most), (place, weight)| {
            (slots | place.bit(), weight.max(most))
        })
    }

    /// What the client must be told now, if anything. A player is told only once it has bands.
    pub(super) fn renew_grant(
        &mut self,
        recipient: &Recipient,
        interest: &Interest,
        viewpoints: &[Viewpoint],
    ) -> Option<&Grant> {
        if !recipient.spectator && self.bands().is_empty() && self.granted.is_none() {
            return None;
        }
        let range_of = |viewpoint: &Viewpoint| match viewpoint.origin {
            Origin::Everywhere => f64::INFINITY,
            _ => (viewpoint
                .range
                .or(interest.range)
                .into_iter()
                .chain(interest.cell))
            .fold(f64::INFINITY, f64::min),
        };
        let is_located = interest.positions.is_some();
        let has_point = viewpoints
            .iter()
            .any(|viewpoint| viewpoint.origin != Origin::Everywhere);
        let has_bands = is_located && has_point && !recipient.takes_whole_ticks();
        let own_number =
            |&component: &usize| Some(ComponentId(recipient.number_of(component)? as u16));
        let grant = Grant {
            range: match is_located {
                true => viewpoints.iter().map(range_of).fold(0.0, f64::max),
                false => f64::INFINITY,
            },
            bands: if has_bands {
                self.bands().clone()
            } else {
                Bands::new()
            },
            components: (recipient.chosen.as_ref())
                .map(|chosen| chosen.iter().filter_map(own_number).collect()),
        };
        (self.granted.as_ref() != Some(&grant)).then(|| &*self.granted.insert(grant))
    }
}
