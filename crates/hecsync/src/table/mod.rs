//! A component's values as columns, for tools that lack its Rust type.

mod column;
mod json;
mod plan;

pub use column::{Column, ColumnValues};

use crate::bits::ones;
use crate::client::Client;
use crate::ids::ComponentId;
use crate::protocol::Protocol;
use crate::schema::{DecodeError, Schema};
use crate::snapshot::State;
use plan::Source;

/// The columns before a component's own.
const KEYS: [&str; 2] = ["tick", "entity"];

/// One component, with a row for each entity and tick.
///
/// The columns are `tick`, `entity` (the network id), and one for each field, with dots for
/// nesting. `docs/export.md` says what each type becomes.
///
/// ```
/// use hecsync::{Client, ClientSettings, Protocol, Replicate, table::Table};
///
/// #[derive(Replicate)]
/// struct Body {
///     at: [f32; 2],
///     name: Option<String>,
/// }
///
/// let protocol = Protocol::builder().component::<Body>().build()?;
/// let mut table = Table::new(&protocol, "Body").unwrap();
/// # let client = Client::new(protocol, ClientSettings::default());
/// table.append(&client, 7)?;
/// let names: Vec<_> = table.columns().iter().map(|column| column.name()).collect();
/// assert_eq!(names, ["tick", "entity", "at.0", "at.1", "name"]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug, Clone)]
pub struct Table {
    component: ComponentId,
    schema: Schema,
    columns: Vec<Column>,
    /// For each column after the keys.
    sources: Vec<Source>,
    len: usize,
}

impl Table {
    /// An empty table, or nothing if the protocol has no such component.
    pub fn new(protocol: &Protocol, name: &str) -> Option<Self> {
        let component = protocol.component_named(name)?;
        let schema = protocol.components()[component.index()].schema().clone();
        let key =
            |name: &str| Column::new(name.into(), ColumnValues::UInt(Vec::new()), false, false);
        let (mut columns, mut sources) = (Vec::from(KEYS.map(key)), Vec::new());
        for (mut column, source) in plan::columns(&schema) {
            if KEYS.contains(&column.name()) {
                column.name = format!("{name}.{}", column.name);
            }
            columns.push(column);
            sources.push(source);
        }
        Some(Self {
            component,
            schema,
            columns,
            sources,
            len: 0,
        })
    }

    /// Adds a row for each of the client's replicas that has the component, world-level values
    /// included, in the order of their ids. After an error the table is as it was.
    pub fn append(&mut self, client: &Client, tick: u64) -> Result<(), DecodeError> {
        let info = client.protocol().components().get(self.component.index());
        if info.is_none_or(|info| *info.schema() != self.schema) {
            return Err(DecodeError::new("the table is of another protocol"));
        }
        let mut rows = Vec::new();
        for (chunk, slots) in client.chunks() {
            for (tags, slots) in chunk.by_tags(slots) {
                let mut parts = chunk.storage().components(tags);
                if let Some((_, part)) = parts.find(|&(index, _)| index == self.component.index()) {
                    rows.extend(ones(slots).map(|slot| (chunk.id(slot), chunk, part, slot)));
                }
            }
        }
        rows.sort_unstable_by_key(|&(id, ..)| id);
        let (keys, fields) = self.columns.split_at_mut(KEYS.len());
        let mut value = State::default();
        let added = rows.iter().try_for_each(|&(id, chunk, part, slot)| {
            keys[0].push_key(tick);
            keys[1].push_key(id.to_bits());
            chunk.read_state(part.lanes.clone(), part.blobs.clone(), slot, &mut value);
            (fields.iter_mut().zip(&self.sources))
                .try_for_each(|(column, source)| source.read(&value, column))
        });
        match added {
            Ok(()) => self.len += rows.len(),
            Err(_) => self.truncate(self.len),
        }
        added
    }

    /// The number of rows.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no rows.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The columns, in the order of the fields.
    pub fn columns(&self) -> &[Column] {
        &self.columns
    }

    /// About the memory of its rows.
    pub fn size_bytes(&self) -> usize {
        self.columns.iter().map(Column::size_bytes).sum()
    }

    /// Removes the rows, and keeps their memory.
    pub fn clear(&mut self) {
        self.truncate(0);
    }

    fn truncate(&mut self, len: usize) {
        self.len = len;
        self.columns
            .iter_mut()
            .for_each(|column| column.truncate(len));
    }
}
