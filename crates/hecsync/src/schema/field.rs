//! The traits that turn a value into lanes and blobs, and the modes that tune them.

use std::marker::PhantomData;

use super::limits::{MAX_DEPTH, MAX_LANES};
use super::{Blob, DecodeError, Schema, Stored, Unpacker};
use crate::bits::BitWriter;

/// A type that can be a component, a message, or a field of one. Derive it.
///
/// ```
/// #[derive(hecsync::Replicate)]
/// struct Ship {
///     #[replicate(step = 0.01)]
///     position: [f32; 3],
///     #[replicate(angle, bits = 10)]
///     heading: f32,
///     pilot: Option<String>,
///     #[replicate(skip)]
///     trail: Vec<[f32; 3]>,
/// }
/// assert_eq!(<Ship as hecsync::Replicate>::NAME, "Ship");
/// ```
///
/// An attribute that does not suit its field does not compile:
///
/// ```compile_fail,E0277
/// #[derive(hecsync::Replicate)]
/// struct Name(#[replicate(step = 0.5)] String);
/// ```
///
/// ```compile_fail,E0080
/// #[derive(hecsync::Replicate)]
/// struct Level(#[replicate(bits = 9)] u8);
/// ```
///
/// Nor does a type that contains itself, however indirectly:
///
/// ```compile_fail,E0391
/// #[derive(hecsync::Replicate)]
/// struct Tree(Vec<Branch>);
/// #[derive(hecsync::Replicate)]
/// struct Branch(Vec<Tree>);
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be replicated",
    note = "add `#[derive(Replicate)]` to it, or write a `Codec` if it belongs to another crate"
)]
pub trait Replicate: Field<Plain> + Send + Sync + 'static {
    /// The name that both ends know the type by.
    const NAME: &'static str;
}

impl Schema {
    /// Describes `T`.
    pub fn of<T: Replicate>() -> Self {
        T::schema()
    }
}

/// A value in mode `M`, as lanes and blobs. Every slice has exactly `LANES` or `BLOBS` items.
#[doc(hidden)]
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be replicated in mode `{M}`",
    label = "this type cannot be sent this way",
    note = "derive `Replicate` for it, or mark the field `#[replicate(with = ...)]`, \
            `#[replicate(serde)]` (needs the `serde` feature) or `#[replicate(skip)]`",
    note = "`step` and `angle` suit floats, `bits` integers, and `quat` `[f32; 4]` or `glam::Quat`",
    note = "refer to an entity by `NetId`; `glam` types need the `glam` feature"
)]
pub trait Field<M = Plain>: Sized {
    /// The number of lanes.
    const LANES: usize;
    /// The number of blobs.
    const BLOBS: usize;
    /// The height of the schema. A recursive type makes this a cycle, which does not compile.
    const DEPTH: usize = 1;
    /// Set for `u8` alone, so that a `Vec` of them is copied in bulk.
    const BYTES: Option<ByteCasts<Self>> = None;

    /// Describes the type.
    fn schema() -> Schema;

    /// Sets every lane, with no bit above the lane's width.
    fn write(&self, lanes: &mut [u32]);

    /// Sets every lane as cheaply as possible. Equal results imply equal results of `write`.
    #[inline(always)]
    fn raw(&self, lanes: &mut [u32]) {
        self.write(lanes);
    }

    /// Replaces the blobs that differ, and says whether any did. Equal ones cost no allocation.
    #[inline(always)]
    fn write_blobs(&self, _blobs: &mut [Blob]) -> bool {
        false
    }

    /// Rebuilds a value.
    fn read(lanes: &[u32], blobs: &[Blob]) -> Result<Self, DecodeError>;

    /// Reads in place, keeping skipped fields. An error may leave earlier fields updated.
    #[inline]
    fn update(&mut self, lanes: &[u32], blobs: &[Blob]) -> Result<(), DecodeError> {
        *self = Self::read(lanes, blobs)?;
        Ok(())
    }

    /// Writes the packed form, which stands alone.
    fn pack(&self, w: &mut BitWriter);

    /// Reads the packed form.
    fn unpack(r: &mut Unpacker<'_>) -> Result<Self, DecodeError>;

    /// Describes the exact form. For a type that is sent exactly, that is the packed form.
    fn stored() -> Stored {
        Stored::plain(Self::schema())
    }

    /// Writes the exact form.
    fn save(&self, w: &mut BitWriter) {
        self.pack(w);
    }

    /// Reads the exact form.
    fn load(r: &mut Unpacker<'_>) -> Result<Self, DecodeError> {
        Self::unpack(r)
    }
}

/// Proof that `T` is `u8`.
pub struct ByteCasts<T> {
    pub(super) as_bytes: fn(&[T]) -> &[u8],
    pub(super) from_bytes: fn(Vec<u8>) -> Vec<T>,
}

/// No attribute: bit-exact.
pub struct Plain;
/// `step = …`, as the bits of an `f64`.
pub struct Step<const F64_BITS: u64>;
/// `bits = N`.
pub struct Bits<const N: u32>;
/// `angle, bits = N`.
pub struct Angle<const N: u32>;
/// `quat, bits = N`.
pub struct Quat<const N: u32>;
/// `with = C`.
pub struct With<C>(PhantomData<fn() -> C>);
/// `serde`.
pub struct Serde;

/// A mode that a container hands on to its items.
#[diagnostic::on_unimplemented(
    message = "mode `{Self}` applies to a whole field, not to its items",
    note = "name the container too, as in `with = Vec<MyCodec>`"
)]
pub trait PassThrough {}

impl PassThrough for Plain {}
impl<const F64_BITS: u64> PassThrough for Step<F64_BITS> {}
impl<const N: u32> PassThrough for Bits<N> {}
impl<const N: u32> PassThrough for Angle<N> {}
impl<const N: u32> PassThrough for Quat<N> {}

/// Splits `len` items off the front of `rest`.
#[inline(always)]
pub fn take<'a, T>(rest: &mut &'a [T], len: usize) -> &'a [T] {
    let head;
    (head, *rest) = rest.split_at(len);
    head
}

/// Splits `len` items off the front of `rest`.
#[inline(always)]
pub fn take_mut<'a, T>(rest: &mut &'a mut [T], len: usize) -> &'a mut [T] {
    let head;
    (head, *rest) = std::mem::take(rest).split_at_mut(len);
    head
}

/// Adds up the first `count` terms.
pub const fn sum(terms: &[usize], mut count: usize) -> usize {
    let mut total = 0;
    while count > 0 {
        count -= 1;
        total += terms[count];
    }
    total
}

/// The greatest of `depths`, or 0.
pub const fn deepest(mut depths: &[usize]) -> usize {
    let mut greatest = 0;
    while let [first, rest @ ..] = depths {
        if *first > greatest {
            greatest = *first;
        }
        depths = rest;
    }
    greatest
}

/// Refuses, at compile time, a type whose schema a peer would refuse.
pub const fn check_limits<T: Field>() {
    assert!(
        T::DEPTH <= MAX_DEPTH,
        "a replicated type may nest at most 64 levels deep"
    );
    assert!(
        T::LANES + T::BLOBS <= MAX_LANES,
        "a replicated type may have at most 65,536 lanes and blobs: use a Vec for a long array"
    );
}
