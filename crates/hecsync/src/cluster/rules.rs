//! The built-in policies as data, so that a relay can apply those of its nodes.

use crate::bits::{BitReader, BitWriter};
use crate::capture::{Point, PositionReader};
use crate::error::Error;
use crate::interest::Interest;
use crate::wire::{WireFormat, wire_struct};

/// Where a node says that an entity is.
#[derive(Debug, Clone, Copy)]
pub(super) struct Located(pub Point);

#[derive(Debug, Default, Clone, PartialEq)]
pub(super) struct Rules {
    /// Nothing unless entities have positions.
    pub reach: Option<f64>,
    in_space: bool,
    range: Option<f64>,
    cell: Option<f64>,
    margin: f64,
    matches: bool,
    teams: bool,
    rooms: bool,
}
wire_struct!(Rules: reach, in_space, range, cell, margin, matches, teams, rooms);

impl Rules {
    pub fn of(interest: &Interest) -> Result<Self, Error> {
        if !interest.policies.is_empty() {
            return Err(Error::NotInCluster("a `Policy` of your own"));
        }
        if interest.children_with_root {
            return Err(Error::NotInCluster("seeing children with their root"));
        }
        if interest.scenes {
            return Err(Error::NotInCluster("interest by scene"));
        }
        let positions = interest.positions.as_ref();
        Ok(Self {
            reach: positions.map(|positions| positions.reach),
            in_space: positions.is_some_and(|positions| positions.axes == 3),
            range: interest.range,
            cell: interest.cell,
            margin: interest.margin,
            matches: interest.matches,
            teams: interest.teams,
            rooms: interest.rooms,
        })
    }

    /// The same policies, for entities that are [`Located`].
    pub fn to_interest(&self) -> Interest {
        let reader = |reach| match self.in_space {
            true => PositionReader::new(reach, |at: &Located| at.0),
            false => PositionReader::new(reach, |&Located([x, y, _])| [x, y]),
        };
        Interest {
            positions: self.reach.map(reader),
            range: self.range,
            cell: self.cell,
            margin: self.margin,
            matches: self.matches,
            teams: self.teams,
            rooms: self.rooms,
            ..Interest::new()
        }
    }

    /// How far along an axis a viewpoint sees those entities that have no range of their own.
    pub fn sight(&self, own_range: Option<f64>) -> f64 {
        let by_distance = own_range.or(self.range).unwrap_or(f64::INFINITY);
        let by_grid = self.cell.map_or(f64::INFINITY, |cell| 2.0 * cell);
        by_distance.min(by_grid).max(0.0) + self.margin
    }
}
