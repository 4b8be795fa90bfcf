//! The clock, the ticker, interpolation and recordings.

mod clock;
mod interpolation;
mod recording;
mod recording_damage;
mod released_recording;
mod rig;
mod sample;
mod server_recording;
mod tables;
mod ticker;
mod traces;
