//! Which components a chunk carries, and where their lanes are.

use std::ops::Range;

use super::version::{State, Version};
use crate::bits::{BitReader, BitWriter};
use crate::ids::ConnectionId;
use crate::schema::NetId;

/// What the codec needs to know of a registered component.
#[derive(Debug, Clone)]
pub(crate) struct WireComponent {
    /// Each lane's width, and whether it is nearly always zero.
    pub lanes: Vec<(u32, bool)>,
    pub blobs: usize,
    pub owner_writes: bool,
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

    fn from_lanes(lane: impl Fn(usize) -> u32) -> Self {
        let parent = u64::from(lane(2)) << 32 | u64::from(lane(1));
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
    Component(usize),
    /// What the server last assigned to a component that the observer writes itself, followed
    /// by one lane that counts such assignments.
    Assigned(usize),
}

impl PartKind {
    pub fn component(self) -> Option<usize> {
        match self {
            Self::Meta => None,
            Self::Component(index) | Self::Assigned(index) => Some(index),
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

impl Part {
    pub fn state(&self, version: &Version, slot: usize) -> State {
        let mut state = State::default();
        self.read_state(version, slot, &mut state);
        state
    }

    /// Like [`state`](Self::state), reusing the memory of `out`.
    pub fn read_state(&self, version: &Version, slot: usize, out: &mut State) {
        out.lanes.clear();
        out.lanes.extend(
            version.lanes[self.lanes.clone()]
                .iter()
                .map(|lane| lane[slot]),
        );
        out.blobs.clear();
        out.blobs.extend(
            version.blobs[self.blobs.clone()]
                .iter()
                .map(|column| column[slot].clone()),
        );
    }
}

/// Parts laid out one after another, behind the two id lanes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Storage {
    pub parts: Vec<Part>,
    pub lanes: usize,
    pub blobs: usize,
}

impl Storage {
    pub fn new(kinds: impl IntoIterator<Item = PartKind>, components: &[WireComponent]) -> Self {
        let mut storage = Self {
            parts: Vec::new(),
            lanes: 2,
            blobs: 0,
        };
        for (index, kind) in kinds.into_iter().enumerate() {
            let (mut widths, blobs) = match kind.component() {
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
        storage
    }

    pub fn meta(&self, version: &Version, slot: usize) -> Meta {
        match self.parts.first() {
            Some(part) if part.kind == PartKind::Meta => {
                Meta::from_lanes(|lane| version.lanes[part.lanes.start + lane][slot])
            }
            _ => Meta::default(),
        }
    }

    /// Reads the list of parts that [`Shape::new`] wrote.
    pub(super) fn read_kinds(
        input: &mut BitReader<'_>,
        components: &[WireComponent],
        kinds: &mut Vec<PartKind>,
    ) {
        kinds.clear();
        kinds.extend(input.flag().then_some(PartKind::Meta));
        let mut next = 0usize;
        for _ in 0..input.small() {
            let index = next.saturating_add(input.small() as usize);
            let Some(component) = components.get(index) else {
                return input.fail();
            };
            let assigned = component.owner_writes && input.flag();
            kinds.push(if assigned {
                PartKind::Assigned(index)
            } else {
                PartKind::Component(index)
            });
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
    /// `number` gives the observer's own index for a component.
    pub fn new(
        parts: Vec<Part>,
        components: &[WireComponent],
        number: impl Fn(usize) -> usize,
    ) -> Self {
        let mut description = BitWriter::default();
        let has_meta = parts
            .first()
            .is_some_and(|part| part.kind == PartKind::Meta);
        description.flag(has_meta);
        description.small((parts.len() - usize::from(has_meta)) as u32);
        let mut next = 0;
        for part in &parts {
            let Some(index) = part.kind.component() else {
                continue;
            };
            description.small((number(index) - next) as u32);
            if components[index].owner_writes {
                description.flag(part.kind == PartKind::Assigned(index));
            }
            next = number(index) + 1;
        }
        Self { parts, description }
    }
}
