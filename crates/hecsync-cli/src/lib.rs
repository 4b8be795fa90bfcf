//! The parts of the `hecsync` program that its tests and fuzz targets call directly.
//!
//! This is not a stable API. The library is the `hecsync` crate.
#![doc(hidden)]

pub mod components;
pub mod proxy;
pub mod spreadsheet;
pub mod trace;
pub mod verify;
