//! Compiles and runs the Rust blocks of the manual as doctests.

#[cfg(doctest)]
#[doc = include_str!("../docs/rpcs.md")]
mod rpcs {}

#[cfg(doctest)]
#[doc = include_str!("../docs/players-and-scenes.md")]
mod players_and_scenes {}

#[cfg(doctest)]
#[doc = include_str!("../docs/from-unity.md")]
mod from_unity {}

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
mod readme {}

#[cfg(doctest)]
#[doc = include_str!("../docs/tutorial.md")]
mod tutorial {}

#[cfg(doctest)]
#[doc = include_str!("../docs/guarantees.md")]
mod guarantees {}

#[cfg(doctest)]
#[doc = include_str!("../docs/large-worlds.md")]
mod large_worlds {}

#[cfg(doctest)]
#[doc = include_str!("../docs/security.md")]
mod security {}
