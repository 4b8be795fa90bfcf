//! Compiles and runs the Rust blocks of the manual as doctests.

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
mod readme {}

#[cfg(doctest)]
#[doc = include_str!("../docs/browsers.md")]
mod browsers {}

#[cfg(doctest)]
#[doc = include_str!("../docs/cluster.md")]
mod cluster {}

#[cfg(doctest)]
#[doc = include_str!("../docs/components.md")]
mod components {}

#[cfg(doctest)]
#[doc = include_str!("../docs/from-unity.md")]
mod from_unity {}

#[cfg(doctest)]
#[doc = include_str!("../docs/guarantees.md")]
mod guarantees {}

#[cfg(doctest)]
#[doc = include_str!("../docs/hand-over.md")]
mod hand_over {}

#[cfg(doctest)]
#[doc = include_str!("../docs/interpolation.md")]
mod interpolation {}

#[cfg(doctest)]
#[doc = include_str!("../docs/large-worlds.md")]
mod large_worlds {}

#[cfg(doctest)]
#[doc = include_str!("../docs/players-and-scenes.md")]
mod players_and_scenes {}

#[cfg(doctest)]
#[doc = include_str!("../docs/protocol-values.md")]
mod protocol_values {}

#[cfg(doctest)]
#[doc = include_str!("../docs/recordings.md")]
mod recordings {}

#[cfg(doctest)]
#[doc = include_str!("../docs/rpcs.md")]
mod rpcs {}

#[cfg(doctest)]
#[doc = include_str!("../docs/security.md")]
mod security {}

#[cfg(doctest)]
#[doc = include_str!("../docs/tutorial.md")]
mod tutorial {}

#[cfg(doctest)]
#[doc = include_str!("../docs/checkpoints.md")]
mod checkpoints {}

#[cfg(doctest)]
#[doc = include_str!("../docs/metrics.md")]
mod metrics {}

#[cfg(doctest)]
#[doc = include_str!("../docs/simulations.md")]
mod simulations {}

#[cfg(doctest)]
#[doc = include_str!("../docs/prediction.md")]
mod prediction {}

#[cfg(doctest)]
#[doc = include_str!("../docs/lag-compensation.md")]
mod lag_compensation {}
