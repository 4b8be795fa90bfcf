//! The fields of all entities as columns, to colour by and to search, and their units.

use std::collections::HashMap;

use hecsync::{
    Client, Replicate, Scalar,
    table::{Column, ColumnValues, Table},
};

use crate::components::{Position, SourceInfo};

/// A table's first columns are the tick and the id.
const KEYS: usize = 2;
const MAX_FIELDS: usize = 1000;
/// Of a field of text: the values that are told apart, and the characters of each.
const MAX_LABELS: usize = 255;
const MAX_LABEL_CHARS: usize = 60;

/// One component of all entities that have it.
pub struct Component<'a> {
    name: &'a str,
    table: Table,
    /// The metres in one of its units, if it is a source's position.
    pub step: Option<f64>,
}

/// A field's value for each of some entities.
pub struct Values {
    /// NaN where there is none. With `labels`, an index of those, or one more for any other text.
    pub numbers: Vec<f64>,
    pub labels: Option<Vec<String>>,
    pub unit: &'static str,
}

/// The program's sources count positions in steps, which are shown as metres.
pub fn step_of(client: &Client, component: &str) -> Option<f64> {
    (component == Position::NAME).then(|| Some(SourceInfo::seen_by(client)?.step))?
}

/// With a space before it, if it is known.
pub fn unit(scalar: Option<Scalar>, step: Option<f64>) -> &'static str {
    match scalar {
        _ if step.is_some() => " m",
        Some(Scalar::Angle { .. }) => " rad",
        _ => "",
    }
}

/// Each is empty until it is [read](Component::read).
pub fn components(client: &Client) -> impl Iterator<Item = Component<'_>> {
    client.protocol().components().iter().filter_map(|info| {
        let (name, step) = (info.name(), step_of(client, info.name()));
        Some(Component {
            name,
            table: Table::new(client.protocol(), name)?,
            step,
        })
    })
}

impl Component<'_> {
    /// One that cannot be decoded stays empty.
    pub fn read(&mut self, client: &Client) {
        let _ = self.table.append(client, 0);
    }

    /// In rising order.
    pub fn ids(&self) -> &[u64] {
        match self.table.columns()[1].values() {
            ColumnValues::UInt(ids) => ids,
            _ => &[],
        }
    }

    /// Each under the name that the page shows. A lone unnamed field has its component's.
    pub fn fields(&self) -> impl Iterator<Item = (String, &Column)> {
        let columns = &self.table.columns()[KEYS..];
        columns.iter().map(move |column| match column.name() {
            "0" | "value" if columns.len() == 1 => (self.name.into(), column),
            field => (format!("{}.{field}", self.name), column),
        })
    }

    /// What it can be coloured by. A tag has no field, but is there or not.
    fn names(&self) -> impl Iterator<Item = String> {
        let single = self
            .fields()
            .filter(|(_, column)| column.list_ends().is_none());
        single
            .map(|(name, _)| name)
            .chain(self.fields().next().is_none().then(|| self.name.into()))
    }
}

pub fn names(client: &Client) -> Vec<String> {
    let of_entities = components(client).filter(|component| component.name != SourceInfo::NAME);
    of_entities
        .flat_map(|component| Vec::from_iter(component.names()))
        .take(MAX_FIELDS)
        .collect()
}

/// The values of the field with this name, for `ids`, which rise.
pub fn values(client: &Client, name: &str, ids: impl Iterator<Item = u64>) -> Option<Values> {
    let mut component =
        components(client).find(|component| component.names().any(|known| known == name))?;
    component.read(client);
    let column = component
        .fields()
        .find(|field| field.0 == name)
        .map(|field| field.1);
    let (mut labels, mut indices) = (Vec::new(), HashMap::new());
    let mut label = |text| {
        if labels.len() < MAX_LABELS && !indices.contains_key(text) {
            indices.insert(text, labels.len());
            labels.push(String::from_iter(str::chars(text).take(MAX_LABEL_CHARS)));
        }
        indices.get(text).copied().unwrap_or(MAX_LABELS) as f64
    };
    let mut read = |row: usize| {
        let Some(column) = column else {
            return Some(label("present"));
        };
        column.row(row)?;
        Some(match column.values() {
            ColumnValues::Int(items) => items[row] as f64 * component.step.unwrap_or(1.0),
            ColumnValues::UInt(items) => items[row] as f64,
            ColumnValues::F32(items) => items[row].into(),
            ColumnValues::F64(items) => items[row],
            ColumnValues::Bool(items) => label(if items[row] { "true" } else { "false" }),
            other => label(other.text(row)?),
        })
    };
    let numbers = ids.map(|id| component.ids().binary_search(&id).ok().and_then(&mut read));
    Some(Values {
        numbers: numbers.map(|number| number.unwrap_or(f64::NAN)).collect(),
        labels: (!labels.is_empty()).then_some(labels),
        unit: unit(column.and_then(Column::scalar), component.step),
    })
}
