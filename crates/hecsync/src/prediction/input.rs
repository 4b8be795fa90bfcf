//! The input type as the game registers it, and one tick's input as both ends hold it.

use std::any::Any;
use std::fmt;
use std::marker::PhantomData;
use std::sync::{Arc, Mutex, PoisonError};

use super::input_wire::MAX_LANES;
use super::step::{Step, StepCall};
use crate::error::{Error, ProtocolError};
use crate::schema::{DecodeError, Replicate};

/// For how long the last input stands in for missing ones.
const REPEAT_SECONDS: f64 = 0.25;

/// A button that acts once for each press, as a field of an input.
///
/// It counts, so a press is neither lost with a datagram nor repeated with a missing input. The
/// step function reads it with [`Step::presses`].
///
/// ```
/// use hecsync::prediction::Presses;
///
/// #[derive(hecsync::Replicate, Default)]
/// struct Controls {
///     jump: Presses,
/// }
///
/// let mut controls = Controls::default();
/// controls.jump.press();
/// ```
#[derive(crate::Replicate, Debug, Default, Clone, Copy, PartialEq, Eq)]
pub struct Presses(pub(super) u8);

impl Presses {
    /// Counts one more press.
    pub fn press(&mut self) {
        self.0 = self.0.wrapping_add(1);
    }
}

/// Where a tick's input came from.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum InputStatus {
    /// It is the client's own for this tick.
    Received,
    /// That is missing, and this is the last one again.
    Repeated,
    /// There was none for 250 ms, or the entity has no owner, so this is the type's default.
    #[default]
    Default,
}

/// The input that one tick uses.
#[derive(Debug, Default, Clone)]
pub(crate) struct TickInput {
    pub lanes: Vec<u32>,
    /// What presses are counted from, if there can be any.
    pub previous: Option<Vec<u32>>,
    pub status: InputStatus,
}

type Stepper = Box<dyn Fn(StepCall<'_>) -> Result<(), Error> + Send + Sync>;
type Validator = Box<dyn Fn(&[u32]) -> bool + Send + Sync>;

/// The side of the input that needs its Rust type.
pub(crate) struct InputOps {
    name: &'static str,
    has_blobs: bool,
    /// The bits of each lane.
    pub widths: Vec<u32>,
    pub default: Vec<u32>,
    pub new: fn() -> Box<dyn Any + Send + Sync>,
    pub write: fn(&dyn Any) -> Vec<u32>,
    pub check_lanes: fn(&[u32]) -> Result<(), DecodeError>,
    pub step: Stepper,
    pub validator: Option<Validator>,
}

impl InputOps {
    pub fn check(&self, is_only_one: bool) -> Result<(), ProtocolError> {
        let problem = if !is_only_one {
            "is a second input type: a protocol has one"
        } else if self.has_blobs {
            "cannot be an input, as it has a string or a list: send those as messages"
        } else if self.widths.len() > MAX_LANES {
            "cannot be an input, as it has more than 128 numbers"
        } else {
            return Ok(());
        };
        let name = self.name.into();
        Err(ProtocolError::Unsuitable { name, problem })
    }

    /// The input of an entity that has no owner.
    pub fn idle(&self) -> TickInput {
        TickInput {
            lanes: self.default.clone(),
            ..TickInput::default()
        }
    }

    /// What stands in for a missing input, given the last one and its age in ticks.
    pub fn missing(&self, last: Option<(&[u32], i64)>, tick_rate: f64) -> TickInput {
        match last.filter(|&(_, age)| age as f64 <= REPEAT_SECONDS * tick_rate) {
            Some((lanes, _)) => TickInput {
                lanes: lanes.into(),
                previous: None,
                status: InputStatus::Repeated,
            },
            None => self.idle(),
        }
    }
}

fn lanes_of<I: Replicate>(input: &I) -> Vec<u32> {
    let mut lanes = vec![0; I::LANES];
    input.write(&mut lanes);
    lanes
}

/// An input type with its step function, for
/// [`ProtocolBuilder::input_with`](crate::ProtocolBuilder::input_with).
///
/// ```
/// use hecsync::prediction::{InputSettings, Step};
///
/// #[derive(hecsync::Replicate, Default)]
/// struct Throttle(f32);
///
/// let input = InputSettings::new(|_: &mut Step<Throttle>| {}).validate(|input| input.0.abs() <= 1.0);
/// hecsync::Protocol::builder().input_with(input).build()?;
/// # Ok::<(), hecsync::ProtocolError>(())
/// ```
#[must_use]
pub struct InputSettings<I> {
    ops: InputOps,
    input: PhantomData<fn(I)>,
}

impl<I: Replicate + Default> InputSettings<I> {
    /// `step` runs for each stepped entity at each tick. `G` is the game state that is passed to
    /// `step_with` and `predict_with`.
    pub fn new<G: Any>(step: impl Fn(&mut Step<'_, I, G>) + Send + Sync + 'static) -> Self {
        let ops = InputOps {
            name: I::NAME,
            has_blobs: I::BLOBS > 0,
            widths: I::schema().lanes().iter().map(|lane| lane.bits).collect(),
            default: lanes_of(&I::default()),
            new: || Box::new(I::default()),
            write: |input| lanes_of::<I>(input.downcast_ref().expect("it was made by `new`")),
            check_lanes: |lanes| I::read(lanes, &[]).map(drop),
            step: Box::new(move |call| call.run(&step)),
            validator: None,
        };
        Self {
            ops,
            input: PhantomData,
        }
    }

    /// Judges each input on the server. One that fails is reported, and counts as missing.
    pub fn validate(mut self, is_valid: impl Fn(&I) -> bool + Send + Sync + 'static) -> Self {
        self.ops.validator = Some(Box::new(move |lanes| {
            I::read(lanes, &[]).is_ok_and(|input| is_valid(&input))
        }));
        self
    }

    pub(crate) fn into_ops(self) -> InputOps {
        self.ops
    }
}

impl<I> fmt::Debug for InputSettings<I> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("InputSettings")
            .field(&self.ops.name)
            .finish()
    }
}

/// An input, and the time that was drawn when it was made.
pub(super) type DrawnInput = (Vec<u32>, Option<crate::ids::FineTick>);

/// Where a host's client leaves its input for the server's next step. It does not go by the link,
/// which would cost a tick.
#[derive(Debug, Default, Clone)]
pub(crate) struct HostInput(Arc<Mutex<Option<DrawnInput>>>);

impl HostInput {
    pub(super) fn replace(&self, input: Option<DrawnInput>) -> Option<DrawnInput> {
        std::mem::replace(
            &mut self.0.lock().unwrap_or_else(PoisonError::into_inner),
            input,
        )
    }
}
