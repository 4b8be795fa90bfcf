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

/// The value of `--columns`, such as `tick=Frame_Number,x=Local_X` or `time=1,id=2,x=3,y=4`.
#[derive(Clone, Debug, Default)]
pub struct ColumnNames {
    names: [Option<String>; 5],
    /// Whether the tick's column holds seconds.
    is_time: bool,
}

impl ColumnNames {
    /// The columns, if they are given by their numbers.
    pub(super) fn numbered(&self) -> Option<Vec<Column>> {
        let given = Role::ALL
            .into_iter()
            .filter(|&role| role != Role::Z || self.names[role as usize].is_some());
        let column = |role: Role| {
            let number: usize = self.names[role as usize].as_ref()?.parse().ok()?;
            Some(Column {
                role,
                index: number.checked_sub(1)?,
                name: role.names()[0].into(),
                unit: Unit::METRE,
                is_time: self.is_time,
            })
        };
        given.map(column).collect()
    }

    /// Whether a line has a word that could name the x column, as every header has.
    pub(super) fn may_be_in(&self, line: &str) -> bool {
        let words =
            |text| str::split(text, |c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
        let x = words(self.names[Role::X as usize].as_deref().unwrap_or("x")).next();
        x.is_none_or(|x| !x.is_ascii() || words(line).any(|word| word.eq_ignore_ascii_case(x)))
    }
}

impl FromStr for ColumnNames {
    type Err = String;

    fn from_str(list: &str) -> Result<Self, String> {
        let mut given = Self::default();
        for pair in list.split(',') {
            let (key, name) = pair
                .split_once('=')
                .map(|(key, name)| (key.trim().to_lowercase(), name.trim()))
                .filter(|(_, name)| !name.is_empty())
                .ok_or_else(|| format!("`{pair}` should look like `x=Local_X`"))?;
            given.is_time |= key == "time";
            let role = Role::ALL
                .into_iter()
                .find(|role| role.names().contains(&key.as_str()))
                .or((key == "time").then_some(Role::Tick))
                .ok_or_else(|| format!("`{key}` is not one of tick, time, id, x, y and z"))?;
            if given.names[role as usize]
                .replace(name.to_owned())
                .is_some()
            {
                return Err(format!("`{}` is given twice", role.names()[0]));
            }
        }
        let is_number = |name: &String| name.parse::<usize>().is_ok();
        match given.numbered() {
            None if given.names.iter().flatten().all(is_number) => {
                Err("by number, give all of tick, id, x and y, counted from 1".into())
            }
            Some(columns)
                if (1..columns.len())
                    .any(|n| columns[..n].iter().any(|c| c.index == columns[n].index)) =>
            {
                Err("one column is given two meanings".into())
            }
            _ => Ok(given),
        }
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

/// Columns that likely hold seconds, for a hint.
const TIME_NAMES: [&str; 6] = ["t", "time", "timestamp", "seconds", "time_s", "t_s"];

const UNIT_MARKS: [char; 7] = ['/', '(', ')', '[', ']', '_', ' '];

#[derive(Clone, Debug)]
pub(super) struct Column {
    pub role: Role,
    pub index: usize,
    pub name: String,
    pub unit: Unit,
    /// Whether ticks are given as seconds.
    pub is_time: bool,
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
        let (given, is_time) = (given.names[role as usize].as_deref(), given.is_time);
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
                is_time,
            }),
            None if role == Role::Z && given.is_none() => {}
            None => missing.push(format!("`{}`", names[0])),
        }
    }
    if missing.is_empty() {
        return Ok(columns);
    }
    let time = labels
        .iter()
        .position(|label| TIME_NAMES.contains(&label.stem.as_str()));
    if let Some(index) = time.filter(|_| missing == ["`tick`"]) {
        return Err(Problem::MissingTick(excerpt(&labels[index].stem)));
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
