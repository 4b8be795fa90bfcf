//! Interest: which entities each observer may see.

mod policy;
mod viewer;

pub(crate) use policy::Origin;
pub use policy::{Interest, Policy, Viewer, Viewpoint, Visibility};
pub(crate) use viewer::{ViewerState, WorldView, ZoneVisibility};
