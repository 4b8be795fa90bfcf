//! Which components a chunk carries, and where their lanes are.

use std::ops::Range;

use super::State;
use crate::bits::{BitReader, BitWriter};
use crate::ids::ConnectionId;
use crate::schema::{NetId, from_words};

/// The tags of one layout: the bits of a lane.
pub(crate) const MAX_TAGS: usize = 32;

/// What the codec needs to know of a registered component.
#[derive(Debug, Clone)]
pub(crate) struct WireComponent {
    /// Each lane's width, and whether it is nearly always zero.
    pub lanes: Vec<(u32, bool)>,
    pub blobs: usize,
    pub owner_writes: bool,
    /// Whether it can be a bit of a tags part: it has no data, and every observer may see it.
    pub is_tag: bool,
}

impl WireComponent {
    /// Whether a state from a peer has this component's lanes and blobs, each within its width.
    pub fn fits(&self, lanes: &[u32]) -> bool {
        lanes.len() == self.lanes.len()
            && lanes
                .iter()
                .zip(&self.lanes)
                .all(|(&lane, &(bits, _))| u64::from(lane) >> bits == 0)
    }
}

/// What the engine itself replicates of an entity. Entities with the default carry none of it.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Meta {
    pub owner: Option<ConnectionId>,
    pub parent: Option<NetId>,
    pub prefab: Option<u16>,
    pub player: bool,
    pub persistent: bool,
    pub global: bool,
}

impl Meta {
    pub const LANES: [(u32, bool); 5] = [
        (32, false),
        (32, false),
        (32, true),
        (17, false),
        (3, false),
    ];

    pub fn to_state(self) -> State {
        let parent = self.parent.map_or(0, |id| id.0);
        let lanes = vec![
            self.owner.map_or(0, |owner| owner.0.wrapping_add(1)),
            parent as u32,
            (parent >> 32) as u32,
            self.prefab.map_or(0, |prefab| u32::from(prefab) + 1),
            u32::from(self.player) | u32::from(self.persistent) << 1 | u32::from(self.global) << 2,
        ];
        State {
            lanes,
            blobs: Vec::new(),
        }
    }

    pub fn from_lanes(lane: impl Fn(usize) -> u32) -> Self {
        let parent = from_words(&[lane(1), lane(2)]);
        Self {
            owner: lane(0).checked_sub(1).map(ConnectionId),
            parent: (parent != 0).then_some(NetId(parent)),
            prefab: lane(3).checked_sub(1).map(|prefab| prefab as u16),
            player: lane(4) & 1 != 0,
            persistent: lane(4) & 2 != 0,
            global: lane(4) & 4 != 0,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum PartKind {
    Meta,
    /// One lane, with a bit for each of [`Storage::tags`] that says whether the entity has it.
    Tags,
    Component(usize),
    /// What the server last assigned to a component that the observer writes itself, followed
    /// by one lane that counts such assignments.
    Assigned(usize),
    /// For the others: when the owner last wrote this component, by its own clock. See
    /// [`WriteTime`].
    WriteTime(usize),
}

/// A time on an owner's clock, in 64ths of a tick, which wraps. Zero is no time.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub(crate) struct WriteTime(pub u16);

impl WriteTime {
    const PER_TICK: f64 = 64.0;

    pub fn new(ticks: f64) -> Self {
        Self(((ticks * Self::PER_TICK) as u64 as u16).max(1))
    }

    /// The ticks since `earlier`, of which there are `about` so many.
    pub fn since(self, earlier: Self, about: f64) -> f64 {
        const PERIOD: f64 = 65_536.0 / WriteTime::PER_TICK;
        let ticks = f64::from(self.0.wrapping_sub(earlier.0)) / Self::PER_TICK;
        ticks + ((about - ticks) / PERIOD).round() * PERIOD
    }

    pub fn to_state(self) -> State {
        State {
            lanes: vec![self.0.into()],
            blobs: Vec::new(),
        }
    }
}

impl PartKind {
    pub fn component(self) -> Option<usize> {
        match self {
            Self::Meta | Self::Tags | Self::WriteTime(_) => None,
            Self::Component(index) | Self::Assigned(index) => Some(index),
        }
    }

    /// Parts are sent in this order.
    pub fn rank(self) -> (Option<usize>, bool) {
        match self {
            Self::WriteTime(index) => (Some(index), true),
            _ => (self.component(), false),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Part {
    pub kind: PartKind,
    /// The part's place among those of its version.
    pub index: usize,
    pub lanes: Range<usize>,
    pub blobs: Range<usize>,
    /// The width and rarity of each lane.
    pub widths: Vec<(u32, bool)>,
}

/// Parts laid out one after another, behind the two id lanes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Storage {
    pub parts: Vec<Part>,
    pub lanes: usize,
    pub blobs: usize,
    /// The component of each bit of the tags part, or nothing if the observer does not know it.
    pub tags: Vec<Option<usize>>,
    /// If there are tags, every component in order, each with the tag bit that it needs, if any.
    with_tags: Vec<(u32, Part)>,
}

impl Storage {
    pub fn new(kinds: impl IntoIterator<Item = PartKind>, components: &[WireComponent]) -> Self {
        Self::with_tags(kinds, Vec::new(), components)
    }

    /// `kinds` has [`PartKind::Tags`], behind the metadata, exactly if there are `tags`.
    pub fn with_tags(
        kinds: impl IntoIterator<Item = PartKind>,
        tags: Vec<Option<usize>>,
        components: &[WireComponent],
    ) -> Self {
        debug_assert!(tags.len() <= MAX_TAGS);
        let mut storage = Self {
            parts: Vec::new(),
            lanes: 2,
            blobs: 0,
            tags,
            with_tags: Vec::new(),
        };
        for (index, kind) in kinds.into_iter().enumerate() {
            let (mut widths, blobs) = match kind.component() {
                None if kind == PartKind::Tags => (vec![(storage.tags.len() as u32, false)], 0),
                None if kind != PartKind::Meta => (vec![(u16::BITS, false)], 0),
                None => (Meta::LANES.to_vec(), 0),
                Some(index) => (components[index].lanes.clone(), components[index].blobs),
            };
            if matches!(kind, PartKind::Assigned(_)) {
                widths.push((32, false));
            }
            let lanes = storage.lanes..storage.lanes + widths.len();
            let blobs = storage.blobs..storage.blobs + blobs;
            (storage.lanes, storage.blobs) = (lanes.end, blobs.end);
            storage.parts.push(Part {
                kind,
                index,
                lanes,
                blobs,
                widths,
            });
        }
        if !storage.tags.is_empty() {
            storage.with_tags = storage.merge_tags();
        }
        storage
    }

    fn merge_tags(&self) -> Vec<(u32, Part)> {
        let tags = self.tags.iter().enumerate().filter_map(|(bit, &tag)| {
            let part = Part {
                kind: PartKind::Component(tag?),
                index: self.tags_part()?.index,
                lanes: 0..0,
                blobs: 0..0,
                widths: Vec::new(),
            };
            Some((1 << bit, part))
        });
        let others = self.parts.iter().map(|part| (0, part.clone()));
        let mut merged: Vec<_> = others.chain(tags).collect();
        merged.sort_by_key(|(_, part)| part.kind.component());
        merged
    }

    pub fn tags_part(&self) -> Option<&Part> {
        (self.parts.iter().take(2)).find(|part| part.kind == PartKind::Tags)
    }

    /// An entity's tags, where `lane` gives each of its lanes.
    pub fn tags_in(&self, lane: impl FnOnce(usize) -> u32) -> u32 {
        self.tags_part().map_or(0, |part| lane(part.lanes.start))
    }

    /// The components of an entity whose tags lane holds `tags`, each by its index. A tag is a
    /// part with no lanes.
    pub fn components(&self, tags: u32) -> impl Iterator<Item = (usize, &Part)> {
        let untagged = self.parts.iter().filter(|_| self.tags.is_empty());
        let present = self
            .with_tags
            .iter()
            .filter(move |(bit, _)| bit & !tags == 0);
        (untagged.chain(present.map(|(_, part)| part)))
            .filter_map(|part| Some((part.kind.component()?, part)))
    }
}

/// A layout as the wire names it.
#[derive(Debug, Default, Clone, PartialEq, Eq, Hash)]
pub(super) struct Outline {
    pub kinds: Vec<PartKind>,
    pub tags: Vec<Option<usize>>,
}

impl Outline {
    /// Reads what [`Shape::new`] wrote. If `input` fails, this is still some valid layout.
    pub fn read(&mut self, input: &mut BitReader<'_>, components: &[WireComponent]) {
        let Self { kinds, tags } = self;
        kinds.clear();
        tags.clear();
        kinds.extend(input.flag().then_some(PartKind::Meta));
        if input.flag() {
            let count = input.small() as usize;
            if !(1..=MAX_TAGS).contains(&count) {
                return input.fail();
            }
            for _ in 0..count {
                let tag = (input.small() as usize).checked_sub(1);
                let is_tag = |index: usize| components.get(index).is_some_and(|c| c.is_tag);
                if tag.is_some_and(|index| !is_tag(index) || tags.contains(&tag)) {
                    tags.clear();
                    return input.fail();
                }
                tags.push(tag);
            }
            kinds.push(PartKind::Tags);
        }
        let mut next = 0usize;
        for _ in 0..input.small() {
            let index = next.saturating_add(input.small() as usize);
            let Some(component) = components
                .get(index)
                .filter(|_| !tags.contains(&Some(index)))
            else {
                return input.fail();
            };
            let assigned = component.owner_writes && input.flag();
            kinds.push(if assigned {
                PartKind::Assigned(index)
            } else {
                PartKind::Component(index)
            });
            let is_timed = component.owner_writes && !assigned && input.flag();
            kinds.extend(is_timed.then_some(PartKind::WriteTime(index)));
            next = index + 1;
        }
    }
}

/// The parts of a stored version that one kind of observer is sent.
#[derive(Debug)]
pub(crate) struct Shape {
    pub parts: Vec<Part>,
    pub(super) description: BitWriter,
}

impl Shape {
    /// `tags` are those of the storage, if `parts` has its tags part. `number` gives the
    /// observer's own index for a component, or nothing for a tag that it does not know.
    pub fn new(
        parts: Vec<Part>,
        tags: &[Option<usize>],
        components: &[WireComponent],
        number: impl Fn(usize) -> Option<usize>,
    ) -> Self {
        let mut description = BitWriter::default();
        let has_meta = parts
            .first()
            .is_some_and(|part| part.kind == PartKind::Meta);
        description.flag(has_meta);
        let has_tags = parts.iter().any(|part| part.kind == PartKind::Tags);
        description.flag(has_tags);
        if has_tags {
            description.small(tags.len() as u32);
            for tag in tags {
                description.small(tag.and_then(&number).map_or(0, |index| index as u32 + 1));
            }
        }
        description.small(
            parts
                .iter()
                .filter_map(|part| part.kind.component())
                .count() as u32,
        );
        let mut next = 0;
        for (position, part) in parts.iter().enumerate() {
            let Some(index) = part.kind.component() else {
                continue;
            };
            let own = number(index).unwrap_or(next);
            description.small((own - next) as u32);
            if components[index].owner_writes {
                description.flag(part.kind == PartKind::Assigned(index));
                if part.kind == PartKind::Component(index) {
                    let after = parts.get(position + 1).map(|part| part.kind);
                    description.flag(after == Some(PartKind::WriteTime(index)));
                }
            }
            next = own + 1;
        }
        Self { parts, description }
    }
}
