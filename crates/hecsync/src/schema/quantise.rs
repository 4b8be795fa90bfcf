//! Numbers to lanes and back. Typed fields and dynamic values share this arithmetic.

use std::f64::consts::{SQRT_2, TAU};

use super::DecodeError;

/// Adding this to a number in `0..2^52` leaves it rounded in the low bits of the sum.
const ROUNDER: f64 = (1u64 << 52) as f64;
/// From these many steps on, a float is carried exactly.
const STEPS_32: u32 = 1 << 24;
const STEPS_64: u64 = 1 << 48;

const NO_SUCH_FLOAT: DecodeError = DecodeError::new("a quantised number is out of range");

#[inline(always)]
pub const fn mask(bits: u32) -> u32 {
    u32::MAX >> (32 - bits)
}

#[inline(always)]
pub const fn sign_extend(lane: u32, bits: u32) -> i32 {
    (lane << (32 - bits)) as i32 >> (32 - bits)
}

#[inline(always)]
pub fn words(value: u64) -> [u32; 2] {
    [value as u32, (value >> 32) as u32]
}

#[inline(always)]
pub fn from_words(lanes: &[u32]) -> u64 {
    u64::from(lanes[0]) | u64::from(lanes[1]) << 32
}

/// Puts the low `bits` of an integer in the first lane, and in the others what that lane, read as
/// a number of the same signedness, leaves over.
#[inline(always)]
pub fn split_int(value: u128, width: u32, signed: bool, bits: u32, lanes: &mut [u32]) {
    let low = value as u32 & mask(bits);
    lanes[0] = low;
    let borrow = if signed { low >> (bits - 1) } else { 0 };
    let rest = (value >> bits) + u128::from(borrow);
    for index in 0..(width - bits).div_ceil(32) {
        let lane_bits = (width - bits - 32 * index).min(32);
        lanes[1 + index as usize] = (rest >> (32 * index)) as u32 & mask(lane_bits);
    }
}

/// The inverse of [`split_int`], in the low `width` bits of the result.
#[inline(always)]
pub fn join_int(width: u32, signed: bool, bits: u32, lanes: &[u32]) -> u128 {
    let mut value = if signed {
        sign_extend(lanes[0], bits) as u128
    } else {
        lanes[0].into()
    };
    for index in 0..(width - bits).div_ceil(32) {
        value = value.wrapping_add(u128::from(lanes[1 + index as usize]) << (bits + 32 * index));
    }
    value
}

/// The multiples of a step, continued by the floats themselves once those are about as sparse.
#[derive(Clone, Copy)]
pub struct Grid {
    step: f64,
    per_unit: f64,
    /// Dividing by 1000 gives the nearest float to a decimal; multiplying by 0.001 may not.
    whole: bool,
    limit_32: u32,
    limit_64: u64,
}

impl Grid {
    /// Within this range both limits are normal floats, so every float has a code.
    pub const fn allows(step: f64) -> bool {
        step >= 1e-30 && step <= 1e30
    }

    pub const fn new(step: f64) -> Self {
        assert!(Self::allows(step), "`step` must lie between 1e-30 and 1e30");
        let inverse = 1.0 / step;
        let whole = (inverse - inverse.round()).abs() <= inverse * f64::EPSILON;
        Self {
            step,
            per_unit: if whole { inverse.round() } else { inverse },
            whole,
            limit_32: ((step * STEPS_32 as f64) as f32).to_bits(),
            limit_64: (step * STEPS_64 as f64).to_bits(),
        }
    }

    #[inline(always)]
    fn point(self, steps: f64) -> f64 {
        if self.whole {
            steps / self.per_unit
        } else {
            steps * self.step
        }
    }

    #[inline(always)]
    pub fn write_32(self, value: f32) -> u32 {
        let size = value.abs();
        let steps = (f64::from(size) * self.per_unit + ROUNDER).to_bits() as u32;
        let exact = size
            .to_bits()
            .wrapping_add(STEPS_32.wrapping_sub(self.limit_32));
        let code = if size < f32::from_bits(self.limit_32) {
            steps
        } else {
            exact
        };
        let sign = (value.to_bits() as i32 >> 31) as u32;
        (code ^ sign).wrapping_sub(sign)
    }

    #[inline(always)]
    pub fn read_32(self, lane: u32) -> Result<f32, DecodeError> {
        let code = (lane as i32).unsigned_abs();
        if code < STEPS_32 {
            return Ok(self.point(f64::from(lane as i32)) as f32);
        }
        match code - STEPS_32 + self.limit_32 {
            size if size >> 31 == 0 => Ok(f32::from_bits(size | lane & 1 << 31)),
            _ => Err(NO_SUCH_FLOAT),
        }
    }

    #[inline(always)]
    pub fn write_64(self, value: f64, lanes: &mut [u32]) {
        let size = value.abs();
        let rounded = size * self.per_unit + ROUNDER;
        // The product is itself rounded, so near a midpoint it can pick the farther neighbour.
        let error = size - self.point(rounded - ROUNDER);
        let steps = (rounded.to_bits().wrapping_sub(ROUNDER.to_bits()))
            .wrapping_add((error > self.step / 2.0).into())
            .wrapping_sub((error < -self.step / 2.0).into());
        let exact = size
            .to_bits()
            .wrapping_add(STEPS_64.wrapping_sub(self.limit_64));
        let code = if size < f64::from_bits(self.limit_64) {
            steps
        } else {
            exact
        };
        let sign = (value.to_bits() as i64 >> 63) as u64;
        split_int((code ^ sign).wrapping_sub(sign).into(), 64, true, 32, lanes);
    }

    #[inline(always)]
    pub fn read_64(self, lanes: &[u32]) -> Result<f64, DecodeError> {
        let signed = join_int(64, true, 32, lanes) as i64;
        let code = signed.unsigned_abs();
        if code < STEPS_64 {
            return Ok(self.point(signed as f64));
        }
        match code - STEPS_64 + self.limit_64 {
            size if size >> 63 == 0 => Ok(f64::from_bits(size | signed as u64 & 1 << 63)),
            _ => Err(NO_SUCH_FLOAT),
        }
    }
}

/// The nearest of `2^bits` directions, or `None` for an angle too large to reduce or not a number.
#[inline(always)]
pub fn direction(radians: f64, bits: u32) -> Option<u32> {
    let steps = radians * (f64::from(1u32 << bits) / TAU) + 1.5 * ROUNDER;
    (radians.abs() < (1u64 << (52 - bits)) as f64).then_some(steps.to_bits() as u32 & mask(bits))
}

#[inline(always)]
fn radians(direction: u32, bits: u32) -> f64 {
    f64::from(direction) * (TAU / f64::from(1u32 << bits))
}

#[inline(always)]
pub fn write_angle_32(radians: f32, bits: u32, lanes: &mut [u32]) {
    let direction = direction(radians.into(), bits);
    lanes[0] = direction.unwrap_or(0);
    lanes[1] = direction.map_or(radians.to_bits(), |_| 0);
}

#[inline(always)]
pub fn write_angle_64(radians: f64, bits: u32, lanes: &mut [u32]) {
    let direction = direction(radians, bits);
    lanes[0] = direction.unwrap_or(0);
    [lanes[1], lanes[2]] = words(direction.map_or(radians.to_bits(), |_| 0));
}

#[inline(always)]
pub fn read_angle_32(lanes: &[u32], bits: u32) -> f32 {
    match lanes[1] {
        0 => radians(lanes[0], bits) as f32,
        exact => f32::from_bits(exact),
    }
}

#[inline(always)]
pub fn read_angle_64(lanes: &[u32], bits: u32) -> f64 {
    match from_words(&lanes[1..]) {
        0 => radians(lanes[0], bits),
        exact => f64::from_bits(exact),
    }
}

/// The first lane of a quaternion that is not a rotation and so is carried exactly.
const NOT_UNIT: u32 = 4;
/// How far the squared length of a rotation may be from 1.
const UNIT_TOLERANCE: f64 = 2e-4;

/// Steps per unit: the three smallest parts of a unit quaternion are at most 1/√2.
fn quat_scale(bits: u32) -> f64 {
    f64::from(mask(bits - 1)) * SQRT_2
}

/// Rounding moves the part that is left out by less than this many steps.
const TIE_STEPS: f64 = 4.0;

/// What [`read_quat`] gave is written so that it is read as the same again. Prediction needs that.
#[inline]
pub fn write_quat(quat: [f32; 4], bits: u32, lanes: &mut [u32]) {
    lanes.fill(0);
    let parts = quat.map(f64::from);
    let length_squared: f64 = parts.iter().map(|part| part * part).sum();
    let is_rotation = (length_squared - 1.0).abs() <= UNIT_TOLERANCE;
    if !is_rotation {
        lanes[0] = NOT_UNIT;
        return lanes[4..].copy_from_slice(&quat.map(f32::to_bits));
    }
    let write_without = |largest: usize, lanes: &mut [u32]| {
        let scale = (quat_scale(bits) / length_squared.sqrt()).copysign(parts[largest]);
        lanes[0] = 3 - largest as u32;
        for slot in 0..3 {
            let part = parts[slot + usize::from(slot >= largest)];
            lanes[1 + slot] = (part * scale + 1.5 * ROUNDER).to_bits() as u32 & mask(bits);
        }
    };
    let larger = |a: usize, b: usize| {
        if parts[a].abs() > parts[b].abs() {
            a
        } else {
            b
        }
    };
    let largest = larger(larger(0, 1), larger(2, 3));
    // The part that was left out before may have been rounded to just below another.
    let tie = parts[largest].abs() - TIE_STEPS / quat_scale(bits);
    for other in (0..4).filter(|&other| other != largest && parts[other] >= tie) {
        write_without(other, lanes);
        if read_quat(lanes, bits) == Ok(quat) {
            return;
        }
    }
    write_without(largest, lanes);
}

#[inline]
pub fn read_quat(lanes: &[u32], bits: u32) -> Result<[f32; 4], DecodeError> {
    if lanes[0] == NOT_UNIT {
        return Ok([4, 5, 6, 7].map(|lane| f32::from_bits(lanes[lane])));
    }
    let small = [1, 2, 3].map(|lane| f64::from(sign_extend(lanes[lane], bits)) / quat_scale(bits));
    let rest = 1.0 - small.iter().map(|part| part * part).sum::<f64>();
    if lanes[0] > NOT_UNIT || rest < 0.0 {
        return Err(DecodeError::new(
            "a compressed quaternion is not a rotation",
        ));
    }
    let largest = 3 - lanes[0] as usize;
    let mut quat = [rest.sqrt() as f32; 4];
    for (slot, part) in small.into_iter().enumerate() {
        quat[slot + usize::from(slot >= largest)] = part as f32;
    }
    Ok(quat)
}
