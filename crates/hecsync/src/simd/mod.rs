//! Operations on lanes and masks, with the instructions chosen at run time.
//!
//! Hot code is generic over [`Simd`], marked `#[inline(always)]`, and entered by [`dispatch!`].
//! A function or closure that is not inlined into the dispatch is compiled without the
//! instructions, and there each of them becomes a call.
//!
//! Every path gives the same results. Lanes are slices of one length, at most 64.

#[cfg(target_arch = "x86_64")]
mod avx2;
mod halves;
mod portable;
mod prediction;

#[cfg(target_arch = "x86_64")]
pub(crate) use avx2::Avx2;
pub(crate) use halves::{Halves, LaneChange, SplitLane};
pub(crate) use portable::Portable;
pub(crate) use prediction::{Prediction, Reference, difference, truncate};

/// One byte of each of 64 slots, transposed: bit `s` of word `j` is bit `j` of slot `s`.
pub(crate) type BytePlanes = [u64; 8];

/// A proof that the processor has an instruction set.
pub(crate) trait Simd: Copy + Send + Sync {
    /// Runs `f`, which must be `#[inline(always)]`, in a function that has the instructions.
    fn enter<R>(self, f: impl FnOnce() -> R) -> R;

    /// The bits of `value` at the ones of `mask`, side by side: `pext`.
    fn extract(self, value: u64, mask: u64) -> u64;

    /// The low bits of `value`, spread over the ones of `mask`: `pdep`.
    fn deposit(self, value: u64, mask: u64) -> u64;

    /// The slots in which two lanes differ.
    fn differing(self, a: &[u32], b: &[u32]) -> u64;

    /// The slots in which two halves differ.
    fn differing_halves(self, a: &Halves, b: &Halves) -> u64;

    /// The low and the high half of each slot.
    fn split(self, lane: &[u32; 64]) -> [Halves; 2];

    /// The slots whose squared distance from `centre` is under `limit`.
    fn nearer<T: Copy + Into<f64>, const AXES: usize>(
        self,
        axes: [&[T]; AXES],
        centre: [f64; AXES],
        limit: f64,
    ) -> u64;

    /// Those of `slots` that hold `value`.
    fn equal(self, lane: &[u32], slots: u64, value: u32) -> u64;

    /// The least and the greatest [`difference`] of `slots` from `origin`.
    fn difference_range(self, lane: &[u32], slots: u64, origin: u32, bits: u32) -> (i32, i32);

    /// Transposes the byte `(value - origin) >> shift` of `slots`. Other slots give zeros.
    fn to_planes(self, lane: &[u32], slots: u64, origin: u32, shift: u32) -> BytePlanes;

    /// The byte of each slot.
    fn to_bytes(self, planes: &BytePlanes) -> [u8; 64];

    /// The residuals of `slots`, clamped to an `i8` before they are zigzagged, and whether they
    /// are against the prediction. They are if that makes their sum less.
    fn byte_residuals(self, now: &[u32], from: Reference<'_>, slots: u64) -> (BytePlanes, bool);

    /// The same from the low halves of a change that [is short](LaneChange::is_short), unless a
    /// slot moved too fast for that. Its moved slots are among `slots`.
    fn short_residuals(self, change: &LaneChange<'_>, slots: u64) -> Option<(BytePlanes, bool)>;

    /// Sets each slot to the value that has the given residual. Returns the slots that then
    /// differ from the baseline.
    fn add_residuals(self, now: &mut [u32], from: Reference<'_>, residuals: &[u8; 64]) -> u64;
}

/// One of the implementations of [`Simd`]. The default is the best that the processor has.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum InstructionSet {
    Portable,
    #[cfg(target_arch = "x86_64")]
    Avx2(Avx2),
}

#[allow(clippy::derivable_impls, reason = "not on x86-64")]
impl Default for InstructionSet {
    fn default() -> Self {
        #[cfg(target_arch = "x86_64")]
        if let Some(simd) = Avx2::detect() {
            return Self::Avx2(simd);
        }
        Self::Portable
    }
}

/// `dispatch!(set, |simd| body)` compiles `body` for each [`Simd`], and runs that of `set`.
macro_rules! dispatch {
    ($set:expr, |$simd:ident| $body:expr) => {
        match $set {
            $crate::simd::InstructionSet::Portable => {
                let $simd = $crate::simd::Portable;
                $crate::simd::Simd::enter(
                    $simd,
                    #[inline(always)]
                    || $body,
                )
            }
            #[cfg(target_arch = "x86_64")]
            $crate::simd::InstructionSet::Avx2($simd) => $crate::simd::Simd::enter(
                $simd,
                #[inline(always)]
                || $body,
            ),
        }
    };
}
pub(crate) use dispatch;

/// The mask of the first `count` slots.
#[inline(always)]
pub(crate) fn first_slots(count: usize) -> u64 {
    u64::MAX.unbounded_shr(64 - count.min(64) as u32)
}
