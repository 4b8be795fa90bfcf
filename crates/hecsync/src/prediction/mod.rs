//! Input for each tick, and a client that does not wait for the server to apply it.
//!
//! The game gives one step function. The server runs it from [`Server::step`](crate::Server::step),
//! and each client from [`Client::predict`](crate::Client::predict), some ticks ahead. When the
//! server's result differs, the client goes back to that and runs its later inputs again.
//!
//! ```
//! use std::time::Duration;
//! use hecsync::prediction::Step;
//! use hecsync::{Client, ComponentSettings, Error, Protocol, Replicate, Server, hecs::World};
//!
//! #[derive(Replicate, Default)]
//! struct Controls {
//!     walk: i8,
//! }
//!
//! #[derive(Replicate, Clone)]
//! struct Position(#[replicate(step = 0.001)] f64);
//!
//! fn walk(step: &mut Step<Controls>) {
//!     if let Ok(position) = step.world.query_one_mut::<&mut Position>(step.entity) {
//!         position.0 += f64::from(step.input.walk.signum()) * 5.0 * step.seconds;
//!     }
//! }
//!
//! fn server_tick(now: Duration, server: &mut Server, world: &mut World) {
//!     server.receive(now, world);
//!     server.step(world);
//!     server.tick(now, world);
//! }
//!
//! fn client_frame(now: Duration, client: &mut Client, world: &mut World) -> Result<(), Error> {
//!     client.receive(now, world);
//!     client.input_mut::<Controls>()?.walk = 1;
//!     client.predict(now, world);
//!     Ok(())
//! }
//!
//! let position = ComponentSettings::<Position>::new().predicted();
//! Protocol::builder().component_with(position).input(walk).build()?;
//! # Ok::<(), hecsync::ProtocolError>(())
//! ```

mod effect;
mod history;
mod input;
mod input_wire;
mod lead;
mod lifetimes;
mod ops;
mod predictor;
mod replay;
mod ring;
mod sent;
mod step;
mod stepper;
mod timeline;

pub use effect::Effect;
pub(crate) use input::{HostInput, InputOps};
pub use input::{InputSettings, InputStatus, Presses};
pub(crate) use input_wire::{InputReport, Inputs};
pub(crate) use lifetimes::SpawnKey;
pub(crate) use ops::{PredictionOps, RollbackOps};
pub(crate) use predictor::Predictor;
pub use predictor::{Predicted, PredictionStats};
pub use ring::InputStats;
pub(crate) use ring::{Claim, InputRing};
pub use step::Step;
pub use stepper::Stepped;
pub(crate) use stepper::{round_stepped, step_world};

/// The ticks of one second, which bound the server's inputs and the client's history.
fn window(tick_rate: f64) -> i64 {
    (tick_rate.ceil() as i64).clamp(8, 1024)
}
