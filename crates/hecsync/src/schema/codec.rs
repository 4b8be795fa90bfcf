//! Types from other crates, sent as a stand-in.

use super::{Blob, DecodeError, Field, Replicate, Schema, Stored, Unpacker, With};
use crate::bits::BitWriter;

/// Sends a type that cannot derive [`Replicate`] as one that does, with its quantisation and deltas.
///
/// `Option<C>`, `Vec<C>` and `[C; N]` are codecs for those containers of `C`'s values.
///
/// ```
/// use hecsync::{Codec, Replicate};
/// use std::time::Duration;
///
/// #[derive(Replicate)]
/// struct Seconds(#[replicate(step = 0.001)] f64);
///
/// impl Codec for Seconds {
///     type Value = Duration;
///     type Wire = Self;
///
///     fn to_wire(value: &Duration) -> Self {
///         Self(value.as_secs_f64())
///     }
///
///     fn from_wire(wire: Self) -> Duration {
///         Duration::try_from_secs_f64(wire.0).unwrap_or(Duration::MAX)
///     }
/// }
///
/// #[derive(Replicate)]
/// struct Race {
///     #[replicate(with = Seconds)]
///     elapsed: Duration,
///     #[replicate(with = Vec<Seconds>)]
///     laps: Vec<Duration>,
/// }
/// ```
pub trait Codec: 'static {
    /// The type in the game.
    type Value: Send + Sync + 'static;
    /// The type that is sent.
    type Wire: Replicate;

    /// Called whenever the value is checked for changes, so keep it cheap.
    fn to_wire(value: &Self::Value) -> Self::Wire;

    /// Must not panic, whatever a peer has sent.
    fn from_wire(wire: Self::Wire) -> Self::Value;
}

impl<T, C: Codec<Value = T>> Field<With<C>> for T {
    const LANES: usize = C::Wire::LANES;
    const BLOBS: usize = C::Wire::BLOBS;
    const DEPTH: usize = C::Wire::DEPTH;

    fn schema() -> Schema {
        C::Wire::schema()
    }

    #[inline(always)]
    fn write(&self, lanes: &mut [u32]) {
        if C::Wire::LANES > 0 {
            C::Wire::write(&C::to_wire(self), lanes);
        }
    }

    #[inline(always)]
    fn raw(&self, lanes: &mut [u32]) {
        if C::Wire::LANES > 0 {
            C::Wire::raw(&C::to_wire(self), lanes);
        }
    }

    #[inline]
    fn write_blobs(&self, blobs: &mut [Blob]) -> bool {
        C::Wire::BLOBS > 0 && C::Wire::write_blobs(&C::to_wire(self), blobs)
    }

    #[inline]
    fn read(lanes: &[u32], blobs: &[Blob]) -> Result<Self, DecodeError> {
        C::Wire::read(lanes, blobs).map(C::from_wire)
    }

    fn pack(&self, w: &mut BitWriter) {
        C::Wire::pack(&C::to_wire(self), w);
    }

    fn unpack(r: &mut Unpacker<'_>) -> Result<Self, DecodeError> {
        C::Wire::unpack(r).map(C::from_wire)
    }

    fn stored() -> Stored {
        C::Wire::stored()
    }

    fn save(&self, w: &mut BitWriter) {
        C::Wire::save(&C::to_wire(self), w);
    }

    fn load(r: &mut Unpacker<'_>) -> Result<Self, DecodeError> {
        C::Wire::load(r).map(C::from_wire)
    }
}

impl<C: Codec> Codec for Option<C> {
    type Value = Option<C::Value>;
    type Wire = Option<C::Wire>;

    fn to_wire(value: &Self::Value) -> Self::Wire {
        value.as_ref().map(C::to_wire)
    }

    fn from_wire(wire: Self::Wire) -> Self::Value {
        wire.map(C::from_wire)
    }
}

impl<C: Codec> Codec for Vec<C> {
    type Value = Vec<C::Value>;
    type Wire = Vec<C::Wire>;

    fn to_wire(value: &Self::Value) -> Self::Wire {
        value.iter().map(C::to_wire).collect()
    }

    fn from_wire(wire: Self::Wire) -> Self::Value {
        wire.into_iter().map(C::from_wire).collect()
    }
}

impl<C: Codec, const N: usize> Codec for [C; N] {
    type Value = [C::Value; N];
    type Wire = [C::Wire; N];

    fn to_wire(value: &Self::Value) -> Self::Wire {
        value.each_ref().map(C::to_wire)
    }

    fn from_wire(wire: Self::Wire) -> Self::Value {
        wire.map(C::from_wire)
    }
}
