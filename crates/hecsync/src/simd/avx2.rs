//! The path for x86-64 with AVX2 and a fast BMI2.
//!
//! Every intrinsic here is sound to call because an [`Avx2`] exists, which only
//! [`Avx2::detect`] makes. Those that touch memory say why they stay within it.
#![allow(unsafe_code)]

use std::arch::x86_64::*;
use std::sync::OnceLock;

use super::halves::SHORT_VELOCITY_BITS;
use super::portable::BIT_SWAPS;
use super::prediction::FRACTION_BITS;
use super::{BytePlanes, Halves, LaneChange, Portable, Reference, Simd, first_slots};

/// The family of Zen 3. Before it AMD's `pext` and `pdep` take up to hundreds of cycles.
const FIRST_FAST_AMD_FAMILY: u32 = 0x19;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Avx2(());

impl Avx2 {
    pub(super) fn detect() -> Option<Self> {
        static USABLE: OnceLock<bool> = OnceLock::new();
        let usable = USABLE.get_or_init(|| {
            is_x86_feature_detected!("avx2")
                && is_x86_feature_detected!("bmi1")
                && is_x86_feature_detected!("bmi2")
                && is_x86_feature_detected!("lzcnt")
                && is_x86_feature_detected!("popcnt")
                && has_fast_pext()
        });
        usable.then_some(Self(()))
    }

    /// Selects those of eight slots that are in `mask`, in the sign bits.
    #[inline(always)]
    fn selector(self, mask: u64, group: usize) -> __m256i {
        let top = 31 - 8 * (group % 4) as i32;
        // SAFETY: `self` proves AVX2.
        unsafe {
            let shifts = _mm256_sub_epi32(
                _mm256_set1_epi32(top),
                _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7),
            );
            _mm256_sllv_epi32(_mm256_set1_epi32((mask >> (group / 4 * 32)) as i32), shifts)
        }
    }

    /// Eight slots of a lane, with zeros in those that are not in `slots` or are past its end.
    #[inline(always)]
    fn load(self, lane: &[u32], slots: u64, group: usize) -> __m256i {
        let selector = self.selector(slots & first_slots(lane.len()), group);
        // SAFETY: a masked load touches only the selected slots, which are within `lane`.
        unsafe { _mm256_maskload_epi32(lane.as_ptr().wrapping_add(8 * group).cast(), selector) }
    }

    #[inline(always)]
    fn load_whole(self, values: &[u32; 8]) -> __m256i {
        // SAFETY: the array has the vector's size, and the load needs no alignment.
        unsafe { _mm256_loadu_si256(values.as_ptr().cast()) }
    }

    /// The sign bits of eight slots, at their place in a mask.
    #[inline(always)]
    fn signs(self, values: __m256i, group: usize) -> u64 {
        // SAFETY: `self` proves AVX2.
        let signs = unsafe { _mm256_movemask_ps(_mm256_castsi256_ps(values)) };
        u64::from(signs as u32).wrapping_shl(8 * group as u32)
    }

    #[inline(always)]
    fn difference(self, a: __m256i, b: __m256i, bits: u32) -> __m256i {
        // SAFETY: `self` proves AVX2.
        unsafe {
            let unused = _mm256_set1_epi32(32 - bits as i32);
            _mm256_srav_epi32(_mm256_sllv_epi32(_mm256_sub_epi32(a, b), unused), unused)
        }
    }

    #[inline(always)]
    fn travel(self, velocity: __m256i, ratio: i32) -> __m256i {
        // SAFETY: `self` proves AVX2.
        unsafe {
            let scaled = _mm256_mullo_epi32(velocity, _mm256_set1_epi32(ratio));
            let rounded = _mm256_add_epi32(scaled, _mm256_set1_epi32(1 << (FRACTION_BITS - 1)));
            _mm256_srai_epi32::<{ FRACTION_BITS as i32 }>(rounded)
        }
    }

    /// Clamps 32 slots to signed bytes.
    #[inline(always)]
    fn narrow(self, [a, b, c, d]: [__m256i; 4]) -> __m256i {
        // SAFETY: `self` proves AVX2.
        unsafe {
            let bytes = _mm256_packs_epi16(_mm256_packs_epi32(a, b), _mm256_packs_epi32(c, d));
            _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7))
        }
    }

    #[inline(always)]
    fn zigzag(self, bytes: __m256i) -> __m256i {
        // SAFETY: `self` proves AVX2.
        unsafe {
            let negative = _mm256_cmpgt_epi8(_mm256_setzero_si256(), bytes);
            _mm256_xor_si256(_mm256_add_epi8(bytes, bytes), negative)
        }
    }

    #[inline(always)]
    fn transpose(self, mut low: __m256i, mut high: __m256i) -> BytePlanes {
        let mut planes = [0; 8];
        for plane in planes.iter_mut().rev() {
            // SAFETY: `self` proves AVX2.
            unsafe {
                *plane = u64::from(_mm256_movemask_epi8(low) as u32)
                    | u64::from(_mm256_movemask_epi8(high) as u32) << 32;
                (low, high) = (_mm256_add_epi8(low, low), _mm256_add_epi8(high, high));
            }
        }
        planes
    }

    /// The byte residuals of 32 slots, against the baseline and against the prediction.
    #[inline(always)]
    fn half_residuals(
        self,
        now: &[u32],
        from: Reference<'_>,
        slots: u64,
        half: usize,
    ) -> [__m256i; 2] {
        // SAFETY: `self` proves AVX2.
        unsafe {
            let mut deltas = [_mm256_setzero_si256(); 4];
            for (i, delta) in deltas.iter_mut().enumerate() {
                let then = self.load(from.then, slots, 4 * half + i);
                *delta = self.difference(self.load(now, slots, 4 * half + i), then, from.bits);
            }
            let plain = self.zigzag(self.narrow(deltas));
            let Some(prediction) = from.prediction else {
                return [plain; 2];
            };
            let moved = prediction.moved & slots;
            for (i, delta) in deltas.iter_mut().enumerate() {
                let then = self.load(from.then, moved, 4 * half + i);
                let before = self.load(prediction.before, moved, 4 * half + i);
                let velocity = self.difference(then, before, from.bits);
                let travel = self.travel(velocity, prediction.ratio);
                *delta = self.difference(*delta, travel, from.bits);
            }
            [plain, self.zigzag(self.narrow(deltas))]
        }
    }

    /// Of each half's residuals against the baseline and the prediction, those with the lesser sum.
    #[inline(always)]
    fn choose_residuals(self, low: [__m256i; 2], high: [__m256i; 2]) -> (BytePlanes, bool) {
        // SAFETY: `self` proves AVX2.
        unsafe {
            let zero = _mm256_setzero_si256();
            let mut sums = [zero; 2];
            for (i, sum) in sums.iter_mut().enumerate() {
                let (low, high) = (low[i], high[i]);
                *sum = _mm256_add_epi64(_mm256_sad_epu8(low, zero), _mm256_sad_epu8(high, zero));
            }
            let mut excess = _mm256_sub_epi64(sums[1], sums[0]);
            excess = _mm256_add_epi64(excess, _mm256_permute4x64_epi64::<0b01_00_11_10>(excess));
            excess = _mm256_add_epi64(excess, _mm256_shuffle_epi32::<0b01_00_11_10>(excess));
            let predicted = _mm256_cmpgt_epi64(zero, excess);
            let planes = self.transpose(
                _mm256_blendv_epi8(low[0], low[1], predicted),
                _mm256_blendv_epi8(high[0], high[1], predicted),
            );
            (planes, _mm256_movemask_epi8(predicted) != 0)
        }
    }

    /// Sixteen slots.
    #[inline(always)]
    fn load_halves(self, halves: &Halves, group: usize) -> __m256i {
        let values: &[u16; 16] = &halves.as_chunks().0[group];
        // SAFETY: the array has the vector's size, and the load needs no alignment.
        unsafe { _mm256_loadu_si256(values.as_ptr().cast()) }
    }

    /// Clamps 32 slots to signed bytes.
    #[inline(always)]
    fn narrow_halves(self, a: __m256i, b: __m256i) -> __m256i {
        // SAFETY: `self` proves AVX2.
        unsafe { _mm256_permute4x64_epi64::<0b11_01_10_00>(_mm256_packs_epi16(a, b)) }
    }

    /// All ones in the bytes of the slots of `mask`.
    #[inline(always)]
    fn spread_bytes(self, mask: u32) -> __m256i {
        const ONES: i64 = 0x0101_0101_0101_0101;
        // SAFETY: `self` proves AVX2.
        unsafe {
            let bytes = _mm256_shuffle_epi8(
                _mm256_set1_epi32(mask as i32),
                _mm256_setr_epi64x(0, ONES, 2 * ONES, 3 * ONES),
            );
            let bits = _mm256_set1_epi64x(0x8040_2010_0804_0201_u64 as i64);
            _mm256_cmpeq_epi8(_mm256_and_si256(bytes, bits), bits)
        }
    }

    /// `WRAPS` says that the lane has at most 16 bits. Other differences are clamped.
    #[inline(always)]
    fn short_residuals_of<const WRAPS: bool>(
        self,
        change: &LaneChange<'_>,
        slots: u64,
    ) -> Option<(BytePlanes, bool)> {
        // SAFETY: `self` proves AVX2.
        unsafe {
            let (zero, sign) = (_mm256_setzero_si256(), _mm256_set1_epi16(i16::MIN));
            let unused = _mm_cvtsi32_si128(16 - change.bits as i32);
            let bits = _mm256_setr_epi16(
                1,
                2,
                4,
                8,
                16,
                32,
                64,
                128,
                256,
                512,
                1024,
                2048,
                4096,
                8192,
                16384,
                i16::MIN,
            );
            // A rounding multiplication drops 15 bits, and the ratio has 8 too many.
            let ratio =
                _mm256_set1_epi16((change.ratio << (SHORT_VELOCITY_BITS - FRACTION_BITS)) as i16);
            let (mut deltas, mut errors, mut speeds) = ([zero; 4], [zero; 4], zero);
            macro_rules! subtract {
                ($a:expr, $b:expr) => {
                    match WRAPS {
                        true => _mm256_sra_epi16(
                            _mm256_sll_epi16(_mm256_sub_epi16($a, $b), unused),
                            unused,
                        ),
                        false => _mm256_subs_epi16($a, $b),
                    }
                };
            }
            for group in 0..4 {
                let mut now = self.load_halves(change.now.low, group);
                let mut then = self.load_halves(change.then.low, group);
                let mut before = self.load_halves(change.before.low, group);
                if !WRAPS {
                    (now, then) = (_mm256_xor_si256(now, sign), _mm256_xor_si256(then, sign));
                    before = _mm256_xor_si256(before, sign);
                }
                let moved = _mm256_and_si256(
                    _mm256_set1_epi16((change.moved >> (16 * group)) as i16),
                    bits,
                );
                let velocity =
                    _mm256_and_si256(subtract!(then, before), _mm256_cmpeq_epi16(moved, bits));
                speeds = _mm256_or_si256(speeds, _mm256_abs_epi16(velocity));
                let scaled = _mm256_slli_epi16::<{ 15 - SHORT_VELOCITY_BITS as i32 }>(velocity);
                deltas[group] = subtract!(now, then);
                errors[group] = subtract!(deltas[group], _mm256_mulhrs_epi16(scaled, ratio));
            }
            if _mm256_testz_si256(speeds, _mm256_set1_epi16(-1 << SHORT_VELOCITY_BITS)) == 0 {
                return None;
            }
            let mut bytes = [[zero; 2]; 2];
            for (half, bytes) in bytes.iter_mut().enumerate() {
                let selected = self.spread_bytes((slots >> (32 * half)) as u32);
                for (bytes, of) in bytes.iter_mut().zip([deltas, errors]) {
                    let narrow = self.narrow_halves(of[2 * half], of[2 * half + 1]);
                    *bytes = _mm256_and_si256(self.zigzag(narrow), selected);
                }
            }
            Some(self.choose_residuals(bytes[0], bytes[1]))
        }
    }

    /// The byte `(value - origin) >> shift` of 32 slots.
    #[inline(always)]
    fn half_bytes(self, lane: &[u32], origin: u32, shift: u32, half: usize) -> __m256i {
        // SAFETY: `self` proves AVX2.
        unsafe {
            let mut bytes = [_mm256_setzero_si256(); 4];
            for (i, byte) in bytes.iter_mut().enumerate() {
                let values = self.load(lane, u64::MAX, 4 * half + i);
                let offsets = _mm256_sub_epi32(values, _mm256_set1_epi32(origin as i32));
                let on_top = _mm256_sllv_epi32(offsets, _mm256_set1_epi32(24 - shift as i32));
                *byte = _mm256_srai_epi32::<24>(on_top);
            }
            self.narrow(bytes)
        }
    }
}

fn has_fast_pext() -> bool {
    let vendor = __cpuid(0).ebx.to_le_bytes();
    let signature = __cpuid(1).eax;
    let family = (signature >> 8 & 0xf) + (signature >> 20 & 0xff);
    // The names start "AuthenticAMD" and "HygonGenuine".
    !matches!(&vendor, b"Auth" | b"Hygo") || family >= FIRST_FAST_AMD_FAMILY
}

impl Simd for Avx2 {
    #[inline(always)]
    fn enter<R>(self, f: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx2,bmi1,bmi2,lzcnt,popcnt")]
        #[inline(never)]
        fn with_features<R>(f: impl FnOnce() -> R) -> R {
            f()
        }
        // SAFETY: `self` proves these features.
        unsafe { with_features(f) }
    }

    #[inline(always)]
    fn extract(self, value: u64, mask: u64) -> u64 {
        // SAFETY: `self` proves BMI2.
        unsafe { _pext_u64(value, mask) }
    }

    #[inline(always)]
    fn deposit(self, value: u64, mask: u64) -> u64 {
        // SAFETY: `self` proves BMI2.
        unsafe { _pdep_u64(value, mask) }
    }

    #[inline(always)]
    fn differing(self, a: &[u32], b: &[u32]) -> u64 {
        let len = a.len().min(b.len()).min(64);
        let (a, b, mut same) = (&a[..len], &b[..len], 0);
        let (whole_a, whole_b) = (a.as_chunks().0, b.as_chunks().0);
        // SAFETY: `self` proves AVX2.
        unsafe {
            if len == 64 {
                for half in 0..2 {
                    let mut equal = [_mm256_setzero_si256(); 4];
                    for (i, equal) in equal.iter_mut().enumerate() {
                        let (a, b) = (&whole_a[4 * half + i], &whole_b[4 * half + i]);
                        *equal = _mm256_cmpeq_epi32(self.load_whole(a), self.load_whole(b));
                    }
                    let signs = _mm256_movemask_epi8(self.narrow(equal));
                    same |= u64::from(signs as u32) << (32 * half);
                }
                return !same;
            }
            for (group, (a, b)) in whole_a.iter().zip(whole_b).enumerate() {
                let equal = _mm256_cmpeq_epi32(self.load_whole(a), self.load_whole(b));
                same |= self.signs(equal, group);
            }
            if !len.is_multiple_of(8) {
                let last = len / 8;
                let (a, b) = (self.load(a, u64::MAX, last), self.load(b, u64::MAX, last));
                same |= self.signs(_mm256_cmpeq_epi32(a, b), last);
            }
        }
        !same & first_slots(len)
    }

    #[inline(always)]
    fn differing_halves(self, a: &Halves, b: &Halves) -> u64 {
        let mut same = 0;
        for half in 0..2 {
            // SAFETY: `self` proves AVX2.
            unsafe {
                let low = _mm256_cmpeq_epi16(
                    self.load_halves(a, 2 * half),
                    self.load_halves(b, 2 * half),
                );
                let high = _mm256_cmpeq_epi16(
                    self.load_halves(a, 2 * half + 1),
                    self.load_halves(b, 2 * half + 1),
                );
                same |= u64::from(_mm256_movemask_epi8(self.narrow_halves(low, high)) as u32)
                    << (32 * half);
            }
        }
        !same
    }

    #[inline(always)]
    fn split(self, lane: &[u32; 64]) -> [Halves; 2] {
        let groups = lane.as_chunks().0;
        // SAFETY: `self` proves AVX2, and any four vectors are 64 valid halves.
        unsafe {
            let (mut halves, mask) = ([[_mm256_setzero_si256(); 4]; 2], _mm256_set1_epi32(0xffff));
            for pair in 0..4 {
                let (a, b) = (
                    self.load_whole(&groups[2 * pair]),
                    self.load_whole(&groups[2 * pair + 1]),
                );
                let low = _mm256_packus_epi32(_mm256_and_si256(a, mask), _mm256_and_si256(b, mask));
                let high =
                    _mm256_packus_epi32(_mm256_srli_epi32::<16>(a), _mm256_srli_epi32::<16>(b));
                halves[0][pair] = _mm256_permute4x64_epi64::<0b11_01_10_00>(low);
                halves[1][pair] = _mm256_permute4x64_epi64::<0b11_01_10_00>(high);
            }
            std::mem::transmute(halves)
        }
    }

    #[inline(always)]
    fn nearer<T: Copy + Into<f64>, const AXES: usize>(
        self,
        axes: [&[T]; AXES],
        centre: [f64; AXES],
        limit: f64,
    ) -> u64 {
        if axes.iter().any(|axis| axis.len() != 64) {
            return Portable.nearer(axes, centre, limit);
        }
        let mut mask = 0;
        for first in (0..64).step_by(4) {
            // SAFETY: `self` proves AVX2.
            unsafe {
                let mut sum = _mm256_setzero_pd();
                for axis in 0..AXES {
                    let four = &axes[axis][first..first + 4];
                    let values = _mm256_setr_pd(
                        four[0].into(),
                        four[1].into(),
                        four[2].into(),
                        four[3].into(),
                    );
                    let offsets = _mm256_sub_pd(values, _mm256_set1_pd(centre[axis]));
                    let squares = _mm256_mul_pd(offsets, offsets);
                    sum = if axis == 0 {
                        squares
                    } else {
                        _mm256_add_pd(sum, squares)
                    };
                }
                let is_nearer = _mm256_cmp_pd::<_CMP_LT_OQ>(sum, _mm256_set1_pd(limit));
                mask |= (_mm256_movemask_pd(is_nearer) as u64) << first;
            }
        }
        mask
    }

    #[inline(always)]
    fn equal(self, lane: &[u32], slots: u64, value: u32) -> u64 {
        let mut same = 0;
        for group in 0..8 {
            let values = self.load(lane, slots, group);
            // SAFETY: `self` proves AVX2.
            let equal = unsafe { _mm256_cmpeq_epi32(values, _mm256_set1_epi32(value as i32)) };
            same |= self.signs(equal, group);
        }
        same & slots & first_slots(lane.len())
    }

    #[inline(always)]
    fn difference_range(self, lane: &[u32], slots: u64, origin: u32, bits: u32) -> (i32, i32) {
        // SAFETY: `self` proves AVX2, and any vector is eight valid `i32`s.
        let [least, most]: [[i32; 8]; 2] = unsafe {
            let origin = _mm256_set1_epi32(origin as i32);
            let (mut least, mut most) = (_mm256_set1_epi32(i32::MAX), _mm256_set1_epi32(i32::MIN));
            for group in 0..8 {
                let offsets = self.difference(self.load(lane, slots, group), origin, bits);
                // The greatest value in the selected slots, and the least in the others.
                let selected = _mm256_srai_epi32::<31>(self.selector(slots, group));
                let ceiling = _mm256_xor_si256(selected, _mm256_set1_epi32(i32::MIN));
                let floor = _mm256_xor_si256(selected, _mm256_set1_epi32(i32::MAX));
                least = _mm256_min_epi32(least, _mm256_max_epi32(offsets, floor));
                most = _mm256_max_epi32(most, _mm256_min_epi32(offsets, ceiling));
            }
            std::mem::transmute([least, most])
        };
        let mut range = (i32::MAX, i32::MIN);
        for i in 0..8 {
            range = (range.0.min(least[i]), range.1.max(most[i]));
        }
        range
    }

    #[inline(always)]
    fn to_planes(self, lane: &[u32], slots: u64, origin: u32, shift: u32) -> BytePlanes {
        let low = self.half_bytes(lane, origin, shift, 0);
        let mut planes = self.transpose(low, self.half_bytes(lane, origin, shift, 1));
        for plane in &mut planes {
            *plane &= slots;
        }
        planes
    }

    #[inline(always)]
    fn to_bytes(self, planes: &BytePlanes) -> [u8; 64] {
        let plane = |index: usize| planes[index] as i64;
        // SAFETY: `self` proves AVX2, and any two vectors are 64 valid bytes.
        unsafe {
            // Gathers byte `g` of each plane into word `g`, and transposes each word.
            let pairs = _mm256_broadcastsi128_si256(_mm_setr_epi8(
                0, 8, 1, 9, 2, 10, 3, 11, 4, 12, 5, 13, 6, 14, 7, 15,
            ));
            let a = _mm256_setr_epi64x(plane(0), plane(1), plane(4), plane(5));
            let b = _mm256_setr_epi64x(plane(2), plane(3), plane(6), plane(7));
            let (a, b) = (_mm256_shuffle_epi8(a, pairs), _mm256_shuffle_epi8(b, pairs));
            let mut halves = [_mm256_unpacklo_epi16(a, b), _mm256_unpackhi_epi16(a, b)];
            for half in &mut halves {
                let order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
                let mut words = _mm256_permutevar8x32_epi32(*half, order);
                for (distance, mask) in BIT_SWAPS {
                    let distance = _mm_cvtsi32_si128(distance as i32);
                    let unequal = _mm256_xor_si256(words, _mm256_srl_epi64(words, distance));
                    let swapped = _mm256_and_si256(unequal, _mm256_set1_epi64x(mask as i64));
                    let both = _mm256_xor_si256(swapped, _mm256_sll_epi64(swapped, distance));
                    words = _mm256_xor_si256(words, both);
                }
                *half = words;
            }
            std::mem::transmute(halves)
        }
    }

    #[inline(always)]
    fn byte_residuals(self, now: &[u32], from: Reference<'_>, slots: u64) -> (BytePlanes, bool) {
        // With one length, the loads share their selectors.
        let from = from.cut(now.len());
        // SAFETY: `self` proves AVX2.
        unsafe {
            let zero = _mm256_setzero_si256();
            let low = self.half_residuals(now, from, slots, 0);
            let high = match slots >> 32 {
                0 => [zero; 2],
                _ => self.half_residuals(now, from, slots, 1),
            };
            self.choose_residuals(low, high)
        }
    }

    #[inline(always)]
    fn short_residuals(self, change: &LaneChange<'_>, slots: u64) -> Option<(BytePlanes, bool)> {
        match change.bits {
            ..=16 => self.short_residuals_of::<true>(change, slots),
            _ => self.short_residuals_of::<false>(change, slots),
        }
    }

    #[inline(always)]
    fn add_residuals(self, now: &mut [u32], from: Reference<'_>, residuals: &[u8; 64]) -> u64 {
        let (from, mut same) = (from.cut(now.len()), 0);
        let (whole, rest) = now.as_chunks_mut::<8>();
        let groups = whole.iter_mut().zip(from.then.as_chunks().0);
        for (group, ((now, then), bytes)) in groups.zip(residuals.as_chunks().0).enumerate() {
            // SAFETY: `self` proves AVX2, and any vector is eight valid `u32`s.
            unsafe {
                let then = self.load_whole(then);
                let bytes = _mm256_cvtepu8_epi32(_mm_cvtsi64_si128(i64::from_le_bytes(*bytes)));
                let sign = _mm256_srai_epi32::<31>(_mm256_slli_epi32::<31>(bytes));
                let mut change = _mm256_xor_si256(_mm256_srli_epi32::<1>(bytes), sign);
                if let Some(prediction) = from.prediction {
                    let before = self.load_whole(&prediction.before.as_chunks().0[group]);
                    let flags = _mm256_set1_epi32((prediction.moved >> (8 * group)) as i32);
                    let flag = _mm256_setr_epi32(1, 2, 4, 8, 16, 32, 64, 128);
                    let velocity = self.difference(then, before, from.bits);
                    let velocity = _mm256_sign_epi32(velocity, _mm256_and_si256(flags, flag));
                    change = _mm256_add_epi32(change, self.travel(velocity, prediction.ratio));
                }
                let width = _mm256_set1_epi32(super::truncate(u32::MAX, from.bits) as i32);
                let values = _mm256_and_si256(_mm256_add_epi32(then, change), width);
                same |= self.signs(_mm256_cmpeq_epi32(values, then), group);
                *now = std::mem::transmute::<__m256i, [u32; 8]>(values);
            }
        }
        for (slot, now) in (8 * whole.len()..64).zip(rest) {
            *now = from.value(slot, residuals[slot].into());
            same |= u64::from(*now == from.then[slot]) << slot;
        }
        !same & first_slots(now.len())
    }
}
