//! The path for any processor: loops that the compiler can vectorise, and 64-bit words.

use super::halves::SHORT_VELOCITY_BITS;
use super::prediction::FRACTION_BITS;
use super::{BytePlanes, Halves, LaneChange, Reference, Simd, difference, truncate};
use crate::bits::{ones, unzigzag};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Portable;

impl Simd for Portable {
    #[inline(never)]
    fn enter<R>(self, f: impl FnOnce() -> R) -> R {
        f()
    }

    #[inline]
    fn extract(self, value: u64, mut mask: u64) -> u64 {
        let (mut out, mut len) = (0, 0);
        while value & mask != 0 {
            let (start, run, rest) = lowest_run(mask);
            out |= (value & (mask ^ rest)) >> (start - len);
            (mask, len) = (rest, len + run);
        }
        out
    }

    #[inline]
    fn deposit(self, value: u64, mut mask: u64) -> u64 {
        let (mut out, mut len) = (0, 0);
        while mask != 0 {
            let (start, run, rest) = lowest_run(mask);
            out |= value << (start - len) & (mask ^ rest);
            (mask, len) = (rest, len + run);
        }
        out
    }

    #[inline]
    fn differing(self, a: &[u32], b: &[u32]) -> u64 {
        let mut flags = [0; 64];
        for ((flag, a), b) in flags.iter_mut().zip(a).zip(b) {
            *flag = u8::from(a != b);
        }
        pack_flags(&flags)
    }

    #[inline]
    fn differing_halves(self, a: &Halves, b: &Halves) -> u64 {
        pack_flags(&std::array::from_fn(|slot| u8::from(a[slot] != b[slot])))
    }

    #[inline]
    fn split(self, lane: &[u32; 64]) -> [Halves; 2] {
        [
            lane.map(|value| value as u16),
            lane.map(|value| (value >> 16) as u16),
        ]
    }

    #[inline(always)]
    fn nearer<T: Copy + Into<f64>, const AXES: usize>(
        self,
        axes: [&[T]; AXES],
        centre: [f64; AXES],
        limit: f64,
    ) -> u64 {
        let (len, mut flags) = (axes[0].len().min(64), [0; 64]);
        let axes = axes.map(|axis| &axis[..len]);
        for slot in 0..len {
            let mut sum = 0.0;
            for axis in 0..AXES {
                let offset = axes[axis][slot].into() - centre[axis];
                sum += offset * offset;
            }
            flags[slot] = u8::from(sum < limit);
        }
        pack_flags(&flags)
    }

    #[inline]
    fn equal(self, lane: &[u32], slots: u64, value: u32) -> u64 {
        let mut flags = [0; 64];
        for (flag, &other) in flags.iter_mut().zip(lane) {
            *flag = u8::from(other == value);
        }
        pack_flags(&flags) & slots
    }

    #[inline]
    fn difference_range(self, lane: &[u32], slots: u64, origin: u32, bits: u32) -> (i32, i32) {
        let offsets = ones(slots).map(|slot| difference(lane[slot], origin, bits));
        offsets.fold((i32::MAX, i32::MIN), |(least, most), offset| {
            (least.min(offset), most.max(offset))
        })
    }

    #[inline]
    fn to_planes(self, lane: &[u32], slots: u64, origin: u32, shift: u32) -> BytePlanes {
        let mut bytes = [0; 64];
        for (byte, value) in bytes.iter_mut().zip(lane) {
            *byte = (value.wrapping_sub(origin) >> shift) as u8;
        }
        transpose(&bytes).map(|plane| plane & slots)
    }

    #[inline]
    fn to_bytes(self, planes: &BytePlanes) -> [u8; 64] {
        let mut bytes = [0; 64];
        for (bytes, word) in (bytes.as_chunks_mut().0.iter_mut()).zip(transpose_bytes(*planes)) {
            *bytes = transpose_bits(word).to_le_bytes();
        }
        bytes
    }

    fn byte_residuals(self, now: &[u32], from: Reference<'_>, slots: u64) -> (BytePlanes, bool) {
        let len = (u64::BITS - slots.leading_zeros()) as usize;
        let (now, then, bits) = (&now[..len], &from.then[..len], from.bits);
        let (selected, mut deltas) = (spread(slots), [0; 64]);
        for i in 0..len {
            deltas[i] = clamp(difference(now[i], then[i], bits));
        }
        let delta_sum = zigzag_selected(&mut deltas, &selected);
        if let Some(prediction) = from.prediction {
            let (before, moved) = (&prediction.before[..len], spread(prediction.moved));
            let mut errors = [0; 64];
            for i in 0..len {
                let velocity = difference(then[i], before[i], bits) & i32::from(moved[i] as i8);
                let expected = then[i].wrapping_add_signed(prediction.travel(velocity));
                errors[i] = clamp(difference(now[i], expected, bits));
            }
            if zigzag_selected(&mut errors, &selected) < delta_sum {
                return (transpose(&errors), true);
            }
        }
        (transpose(&deltas), false)
    }

    fn short_residuals(self, change: &LaneChange<'_>, slots: u64) -> Option<(BytePlanes, bool)> {
        let (now, then, before) = (change.now.low, change.then.low, change.before.low);
        let (mut deltas, mut velocities) = (short_differences(now, then, change.bits), [0; 64]);
        let (selected, mut plain) = (spread(slots), deltas.map(clamp_short));
        let plain_sum = zigzag_selected(&mut plain, &selected);
        if change.moved == 0 {
            return Some((transpose(&plain), false));
        }
        let (all, moved) = (
            short_differences(then, before, change.bits),
            spread(change.moved),
        );
        let mut speeds = 0;
        for slot in 0..64 {
            velocities[slot] = all[slot] & i16::from(moved[slot] as i8);
            speeds |= velocities[slot].unsigned_abs();
        }
        if speeds >> SHORT_VELOCITY_BITS != 0 {
            return None;
        }
        if change.ratio != 1 << FRACTION_BITS {
            let scale = |velocity: i16| i32::from(velocity).wrapping_mul(change.ratio);
            velocities = velocities
                .map(|v| (scale(v).wrapping_add(1 << (FRACTION_BITS - 1)) >> FRACTION_BITS) as i16);
        }
        if change.bits <= 16 {
            deltas = short_differences(
                &deltas.map(|d| d as u16),
                &velocities.map(|v| v as u16),
                change.bits,
            );
        } else {
            deltas = std::array::from_fn(|slot| deltas[slot].saturating_sub(velocities[slot]));
        }
        let mut errors = deltas.map(clamp_short);
        let predicted = zigzag_selected(&mut errors, &selected) < plain_sum;
        Some((
            transpose(if predicted { &errors } else { &plain }),
            predicted,
        ))
    }

    fn add_residuals(self, now: &mut [u32], from: Reference<'_>, residuals: &[u8; 64]) -> u64 {
        let len = now.len().min(64);
        let (now, then, bits) = (&mut now[..len], &from.then[..len], from.bits);
        for i in 0..len {
            let value = then[i].wrapping_add_signed(unzigzag(residuals[i].into()));
            now[i] = truncate(value, bits);
        }
        if let Some(prediction) = from.prediction {
            let (before, moved) = (&prediction.before[..len], spread(prediction.moved));
            for i in 0..len {
                let velocity = difference(then[i], before[i], bits) & i32::from(moved[i] as i8);
                let value = now[i].wrapping_add_signed(prediction.travel(velocity));
                now[i] = truncate(value, bits);
            }
        }
        self.differing(now, then)
    }
}

/// Where the lowest run of ones starts, its length, and the mask without it.
#[inline(always)]
fn lowest_run(mask: u64) -> (u32, u32, u64) {
    let carried = mask.wrapping_add(mask & mask.wrapping_neg());
    let start = mask.trailing_zeros();
    (start, carried.trailing_zeros() - start, mask & carried)
}

#[inline(always)]
fn clamp(value: i32) -> u8 {
    value.clamp(i8::MIN.into(), i8::MAX.into()) as u8
}

#[inline(always)]
fn clamp_short(value: i16) -> u8 {
    value.clamp(i8::MIN.into(), i8::MAX.into()) as u8
}

/// The differences of slots whose high halves are equal, clamped to an `i16`.
#[inline(always)]
fn short_differences(a: &Halves, b: &Halves, bits: u32) -> [i16; 64] {
    let signed = |half: u16| (half ^ 0x8000) as i16;
    match 16u32.checked_sub(bits) {
        Some(unused) => std::array::from_fn(|i| {
            (a[i].wrapping_sub(b[i]).wrapping_shl(unused) as i16).wrapping_shr(unused)
        }),
        None => std::array::from_fn(|i| signed(a[i]).saturating_sub(signed(b[i]))),
    }
}

/// Zigzags signed bytes and zeroes those that are not selected. Returns their sum.
#[inline(always)]
fn zigzag_selected(bytes: &mut [u8; 64], selected: &[u8; 64]) -> u16 {
    let mut sum = 0u16;
    for (byte, selected) in bytes.iter_mut().zip(selected) {
        *byte = (*byte << 1 ^ (*byte as i8 >> 7) as u8) & selected;
        sum = sum.wrapping_add((*byte).into());
    }
    sum
}

/// All ones in each slot of `mask`, zero elsewhere.
#[inline(always)]
fn spread(mask: u64) -> [u8; 64] {
    let mut bytes = [0; 64];
    for (bytes, bits) in bytes.as_chunks_mut().0.iter_mut().zip(mask.to_le_bytes()) {
        *bytes = ((u64::from(bits) * 0x0101_0101_0101_0101) & 0x8040_2010_0804_0201).to_le_bytes();
    }
    bytes.map(|bit| if bit == 0 { 0 } else { u8::MAX })
}

/// Bytes that are 0 or 1, as a mask.
#[inline(always)]
fn pack_flags(flags: &[u8; 64]) -> u64 {
    flags.as_chunks().0.iter().rfold(0, |mask, &flags| {
        mask << 8 | u64::from_le_bytes(flags).wrapping_mul(0x0102_0408_1020_4080) >> 56
    })
}

#[inline(always)]
fn transpose(bytes: &[u8; 64]) -> BytePlanes {
    let groups = bytes.as_chunks().0;
    transpose_bytes(std::array::from_fn(|i| {
        transpose_bits(u64::from_le_bytes(groups[i]))
    }))
}

/// The distance and the mask of each swap that transposes a word as 8 × 8 bits.
pub(super) const BIT_SWAPS: [(u32, u64); 3] = [
    (7, 0x00aa_00aa_00aa_00aa),
    (14, 0x0000_cccc_0000_cccc),
    (28, 0x0000_0000_f0f0_f0f0),
];

#[inline(always)]
fn transpose_bits(mut word: u64) -> u64 {
    for (distance, mask) in BIT_SWAPS {
        let swapped = (word ^ word >> distance) & mask;
        word ^= swapped ^ swapped << distance;
    }
    word
}

/// Transposes eight words as 8 × 8 bytes.
#[inline(always)]
fn transpose_bytes(mut words: [u64; 8]) -> [u64; 8] {
    for (step, mask) in [
        (1, 0x00ff_00ff_00ff_00ff),
        (2, 0x0000_ffff_0000_ffff),
        (4, 0x0000_0000_ffff_ffff),
    ] {
        for low in 0..8 {
            if low & step == 0 {
                let swapped = (words[low] >> (8 * step) ^ words[low | step]) & mask;
                words[low] ^= swapped << (8 * step);
                words[low | step] ^= swapped;
            }
        }
    }
    words
}
