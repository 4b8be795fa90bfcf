//! What both ends agree on: components, messages, RPCs and prefabs.

mod builder;
mod column;
mod component;
mod description;
mod exact;
mod gather;
mod message;
mod prefab;
mod registry;
mod rows;
mod shadow;
mod source;

pub use builder::ProtocolBuilder;
pub(crate) use column::round;
#[cfg(feature = "cluster")]
pub(crate) use column::{TypedColumn, state_of};
pub use component::ComponentSettings;
pub(crate) use component::{ComponentChange, ComponentOps, HookKind};
pub use description::{ComponentInfo, RpcInfo};
pub(crate) use description::{read_text, write_text};
pub(crate) use exact::ExactColumn;
pub(crate) use gather::{Borrows, Extract, Reading, RowReader, SlotRows, gather};
pub use message::Message;
pub(crate) use message::MessageKind;
pub use prefab::Prefab;
pub(crate) use rows::{Replica, Rows};
pub(crate) use shadow::{GROUP, RowSet, ScanMode, Shadow, TASK_GROUPS, fit_rows, rows_in};
#[cfg(feature = "cluster")]
pub(crate) use source::ColumnSource;

pub use registry::Protocol;
pub(crate) use registry::Registry;
