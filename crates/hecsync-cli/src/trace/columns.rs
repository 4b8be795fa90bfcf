//! Matching a header's names to the columns a trace needs.

use std::str::FromStr;

use super::error::{Error, Problem, excerpt};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Tick,
    Id,
    X,
    Y,
    Z,
}

impl Role {
    const ALL: [Self; 5] = [Self::Tick, Self::Id, Self::X, Self::Y, Self::Z];

    /// The names that need no `--columns`, best first.
    fn names(self) -> &'static [&'static str] {
        match self {
            Self::Tick => &["tick", "frame", "fr", "step"],
            Self::Id => &["id"],
            Self::X => &["x"],
            Self::Y => &["y"],
            Self::Z => &["z"],
        }
    }

    pub fn is_coordinate(self) -> bool {
        !matches!(self, Self::Tick | Self::Id)
    }
}

/// The value of `--columns`, such as `tick=Frame_Number,x=Local_X`.
#[derive(Clone, Debug, Default)]
pub struct ColumnNames([Option<String>; 5]);

impl FromStr for ColumnNames {
    type Err = String;

    fn from_str(list: &str) -> Result<Self, String> {
        let mut names = Self::default();
        for pair in list.split(',') {
            let (key, name) = pair
                .split_once('=')
                .map(|(key, name)| (key.trim().to_lowercase(), name.trim()))
                .filter(|(_, name)| !name.is_empty())
                .ok_or_else(|| format!("`{pair}` should look like `x=Local_X`"))?;
            let role = Role::ALL
                .into_iter()
                .find(|role| role.names().contains(&key.as_str()))
                .ok_or_else(|| format!("`{key}` is not one of tick, id, x, y and z"))?;
            if names.0[role as usize].replace(name.to_owned()).is_some() {
                return Err(format!("`{key}` is given twice"));
            }
        }
        Ok(names)
    }
}

/// A length as a ratio to the metre, because dividing by 100 rounds better than multiplying by 0.01.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Unit {
    metres: f64,
    per: f64,
}

impl Unit {
    const METRE: Self = Self {
        metres: 1.0,
        per: 1.0,
    };

    pub fn named(name: &str) -> Option<Self> {
        let name = name.trim_matches(UNIT_MARKS).to_lowercase();
        let name = name.replace("meter", "metre");
        let (metres, per) = match name.as_str() {
            "m" | "metre" | "metres" => (1.0, 1.0),
            "dm" => (1.0, 10.0),
            "cm" | "centimetre" | "centimetres" => (1.0, 100.0),
            "mm" | "millimetre" | "millimetres" => (1.0, 1000.0),
            "km" | "kilometre" | "kilometres" => (1000.0, 1.0),
            "in" | "inch" | "inches" => (254.0, 10_000.0),
            "ft" | "foot" | "feet" => (3048.0, 10_000.0),
            "yd" | "yard" | "yards" => (9144.0, 10_000.0),
            _ => return None,
        };
        Some(Self { metres, per })
    }

    pub fn to_metres(self, length: f64) -> f64 {
        length * self.metres / self.per
    }
}

const UNIT_MARKS: [char; 7] = ['/', '(', ')', '[', ']', '_', ' '];

#[derive(Clone, Debug)]
pub(super) struct Column {
    pub role: Role,
    pub index: usize,
    pub name: String,
    pub unit: Unit,
}

impl Column {
    /// Places `problem` in this column.
    pub fn error(&self, line: usize, problem: Problem) -> Error {
        Error::from(problem)
            .on_line(line)
            .in_column(self.index, &self.name)
    }
}

/// A header name taken apart: `Local X (cm)` is `local_x` in centimetres.
struct Label {
    whole: String,
    stem: String,
    /// `None` if the name states a unit that is not a known length.
    unit: Option<Unit>,
}

impl Label {
    fn new(name: &str) -> Self {
        let name = name.trim_matches(['\'', '"', '#', ' ']).to_lowercase();
        let (stem, unit) = if let Some((stem, unit)) = name.split_once(['/', '(', '[']) {
            let unit = unit.trim_start();
            (stem, Unit::named(unit.strip_prefix("in ").unwrap_or(unit)))
        } else if let Some((stem, unit)) = name.rsplit_once(['_', ' ', '-', '.'])
            && let Some(unit) = Unit::named(unit)
        {
            let bare = stem.strip_suffix(" in").or(stem.strip_suffix("_in"));
            (bare.unwrap_or(stem), Some(unit))
        } else {
            (name.as_str(), Some(Unit::METRE))
        };
        Self {
            whole: fold(&name),
            stem: fold(stem),
            unit,
        }
    }
}

fn fold(name: &str) -> String {
    let name = name.trim_matches(['_', ' ']).to_lowercase();
    name.replace([' ', '-'], "_")
}

/// Finds the columns in a header, in the order tick, id, x, y and, if there is one, z.
pub(super) fn resolve(header: &[String], given: &ColumnNames) -> Result<Vec<Column>, Problem> {
    let labels: Vec<_> = header.iter().map(|name| Label::new(name)).collect();
    let mut columns = Vec::<Column>::new();
    let mut missing = Vec::new();
    for role in Role::ALL {
        let given = given.0[role as usize].as_deref();
        let names = given.as_ref().map_or(role.names(), std::slice::from_ref);
        let found = names
            .iter()
            .find_map(|name| find(role, &fold(name), given.is_some(), &labels).transpose());
        match found.transpose()? {
            Some((index, _)) if columns.iter().any(|column| column.index == index) => {
                return Err(Problem::SharedColumn(excerpt(&header[index])));
            }
            Some((index, unit)) => columns.push(Column {
                role,
                index,
                name: header[index].clone(),
                unit,
            }),
            None if role == Role::Z && given.is_none() => {}
            None => missing.push(format!("`{}`", names[0])),
        }
    }
    if missing.is_empty() {
        return Ok(columns);
    }
    let found: Vec<_> = header.iter().take(64).map(|name| excerpt(name)).collect();
    Err(Problem::MissingColumn {
        missing: missing.join(", "),
        found: found.join(", "),
    })
}

fn find(
    role: Role,
    name: &str,
    is_given: bool,
    labels: &[Label],
) -> Result<Option<(usize, Unit)>, Problem> {
    let only = |accept: &dyn Fn(&Label) -> bool| {
        let mut matches = (0..labels.len()).filter(|&index| accept(&labels[index]));
        match (matches.next(), matches.next()) {
            (Some(first), Some(second)) => Err(Problem::RepeatedColumn {
                role: role.names()[0],
                first: first + 1,
                second: second + 1,
            }),
            (first, _) => Ok(first.map(|index| (index, labels[index].unit.unwrap_or(Unit::METRE)))),
        }
    };
    if (is_given || !role.is_coordinate())
        && let Some(found) = only(&|label| label.whole == name)?
    {
        return Ok(Some(found));
    }
    let found =
        only(&|label| label.stem == name && (label.unit.is_some() || !role.is_coordinate()))?;
    match labels.iter().find(|label| label.stem == name) {
        Some(label) if found.is_none() => Err(Problem::UnknownUnit(excerpt(&label.whole))),
        _ => Ok(found),
    }
}
