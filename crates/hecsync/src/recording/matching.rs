//! How a recording's components and prefabs match those of the program that plays it.

use std::fmt::Display;
use std::sync::Arc;

use super::error::RecordingError;
use super::row::{ID_LANES, Row};
use crate::protocol::Protocol;
use crate::schema::{Blob, Migration, Unmatched, find_by_name};
use crate::snapshot::{Meta, Part, PartKind, State, Storage};

/// The program's component for a recorded one.
struct Target {
    component: usize,
    /// Nothing if the two have the same schema.
    migration: Option<Migration>,
}

pub(super) struct Matching {
    recorded: Protocol,
    protocol: Protocol,
    components: Vec<Option<Target>>,
    prefabs: Vec<Option<u16>>,
    pub unmatched: Vec<Unmatched>,
}

/// How the rows of one recorded layout become columns.
pub(super) struct Plan {
    pub storage: Arc<Storage>,
    /// For each part of `storage`, the recorded one.
    sources: Vec<Part>,
}

fn mismatch(name: &str, how: impl Display) -> RecordingError {
    RecordingError::ProtocolMismatch(format!("component `{name}`: {how}"))
}

impl Matching {
    pub fn new(recorded: &Protocol, protocol: &Protocol) -> Result<Self, RecordingError> {
        let (ours, theirs) = (&protocol.0.description, &recorded.0.description);
        if !theirs.components.is_sorted_by(|a, b| a.name() < b.name()) {
            return Err(RecordingError::ProtocolMismatch(
                "its components are out of order".into(),
            ));
        }
        let (mut components, mut unmatched) = (
            Vec::from_iter(theirs.components.iter().map(|_| None)),
            Vec::new(),
        );
        for (component, info) in ours.components.iter().enumerate() {
            let (name, ops) = (info.name(), protocol.0.ops.get(component));
            let stored = ops.and_then(|ops| Some(ops.column.exact()?.stored()));
            let aliases = ops
                .zip(stored.as_ref())
                .into_iter()
                .flat_map(|(ops, stored)| ops.aliases(stored));
            let Some(place) = find_by_name(
                theirs.components.iter().map(|info| info.name()),
                name,
                aliases,
            ) else {
                continue;
            };
            let old = &theirs.components[place];
            let migration = match (info.schema().difference(old.schema()), &stored) {
                (None, _) => None,
                (Some(how), None) => return Err(mismatch(name, how)),
                (Some(_), Some(stored)) => {
                    let migration = Migration::new(name, old.schema(), stored, &mut unmatched);
                    Some(migration.map_err(|how| mismatch(name, how))?)
                }
            };
            if components[place]
                .replace(Target {
                    component,
                    migration,
                })
                .is_some()
            {
                return Err(mismatch(
                    name,
                    format!("another is recorded as `{}` too", old.name()),
                ));
            }
        }
        let dropped = theirs
            .components
            .iter()
            .zip(&components)
            .filter(|(_, target)| target.is_none());
        unmatched.extend(dropped.map(|(info, _)| Unmatched::Dropped(info.name().into())));
        let prefabs = theirs.prefabs.iter().map(|name| {
            let index = ours.prefab_index(name);
            unmatched.extend(index.is_none().then(|| Unmatched::Dropped(name.clone())));
            index
        });
        Ok(Self {
            recorded: recorded.clone(),
            protocol: protocol.clone(),
            components,
            prefabs: prefabs.collect(),
            unmatched,
        })
    }

    pub fn plan(&self, layout: &Storage) -> Plan {
        let own = |part: &Part| match part.kind.component() {
            None => Some((PartKind::Meta, part.clone())),
            Some(index) => Some((
                PartKind::Component(self.components[index].as_ref()?.component),
                part.clone(),
            )),
        };
        let mut parts = Vec::from_iter(layout.parts.iter().filter_map(own));
        // A new name may have another place in the order.
        parts.sort_by_key(|(kind, _)| kind.component());
        let (kinds, sources): (Vec<_>, _) = parts.into_iter().unzip();
        Plan {
            storage: Storage::new(kinds, &self.protocol.0.wire).into(),
            sources,
        }
    }

    /// Sets `out` to the lanes and blobs that the program's client has for a row.
    pub fn convert(&self, plan: &Plan, row: &Row, out: &mut State) -> Result<(), RecordingError> {
        out.lanes.clear();
        out.blobs.clear();
        for source in &plan.sources {
            let (lanes, blobs) = (out.lanes.len(), out.blobs.len());
            out.lanes.extend(
                source
                    .lanes
                    .clone()
                    .map(|lane| row.cells[lane - ID_LANES].value),
            );
            out.blobs
                .extend_from_slice(&row.blobs[source.blobs.clone()]);
            let converted = match source.kind.component() {
                None => {
                    let mut meta = Meta::from_lanes(|lane| out.lanes[lanes + lane]);
                    meta.prefab = meta
                        .prefab
                        .and_then(|index| *self.prefabs.get(usize::from(index))?);
                    Some(meta.to_state())
                }
                Some(index) => self.migrate(index, &out.lanes[lanes..], &out.blobs[blobs..])?,
            };
            if let Some(state) = converted {
                out.lanes.splice(lanes.., state.lanes);
                out.blobs.splice(blobs.., state.blobs);
            }
        }
        Ok(())
    }

    /// A recorded value as the program's type has it, unless that is the same.
    fn migrate(
        &self,
        index: usize,
        lanes: &[u32],
        blobs: &[Blob],
    ) -> Result<Option<State>, RecordingError> {
        let Some(Target {
            component,
            migration: Some(migration),
        }) = &self.components[index]
        else {
            return Ok(None);
        };
        let name = self.protocol.components()[*component].name();
        let value = self.recorded.components()[index]
            .schema()
            .value(lanes, blobs);
        let bytes = migration.apply(&value.map_err(|error| mismatch(name, error))?);
        let bytes = bytes.map_err(|how| mismatch(name, how))?;
        let state = self.protocol.0.ops[*component]
            .column
            .exact()
            .map(|column| column.to_state(&bytes));
        state.transpose().map_err(|error| mismatch(name, error))
    }
}
