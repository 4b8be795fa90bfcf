//! Lists, maps and sets that are sent whole once, then as edits.

mod ledger;
mod list;
mod map;
mod rope;
mod set;

pub(crate) use ledger::Ledger;
pub use list::{ListChange, SyncList};
pub use map::{MapChange, SyncMap};
pub use set::{SetChange, SyncSet};
