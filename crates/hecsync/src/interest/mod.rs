//! Interest: which entities each observer may see.

mod policy;
mod region;
mod viewer;

pub(crate) use policy::Origin;
pub use policy::{Interest, Policy, Viewer, Viewpoint, Visibility};
pub(crate) use viewer::{ViewerChanges, ViewerState, WorldView, ZoneVisibility};
