//! Lists, maps and sets that are sent whole once, then as edits.

mod list;
mod map;
mod set;

pub use list::{ListChange, SyncList};
pub use map::{MapChange, SyncMap};
pub use set::{SetChange, SyncSet};
