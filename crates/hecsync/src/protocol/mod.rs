//! What both ends agree on: components, messages, RPCs and prefabs.

mod builder;
mod column;
mod component;
mod description;
mod message;
mod prefab;
mod registry;

pub use builder::ProtocolBuilder;
#[cfg(feature = "cluster")]
pub(crate) use column::TypedColumn;
pub(crate) use column::{Rows, Scan, Shadow};
pub use component::ComponentSettings;
pub(crate) use component::{ComponentChange, ComponentOps};
pub use description::{ComponentInfo, RpcInfo};
pub(crate) use description::{read_text, write_text};
pub use message::Message;
pub use prefab::Prefab;

pub use registry::Protocol;
pub(crate) use registry::Registry;
