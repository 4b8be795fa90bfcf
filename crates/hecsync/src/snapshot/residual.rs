//! The code for one lane of one chunk: changes against a prediction, or values in full.
//!
//! Every choice is made from the slots being sent alone, so the bits say nothing of the others.

use super::subset;
use super::version::{Column, SLOTS, differing, spread};
use crate::bits::{BitReader, BitWriter, ones, unzigzag, zigzag};

/// A Rice quotient from here on is sent as a number, so a teleport costs its own length.
const ESCAPE: u32 = 8;
/// What an escaped value costs beyond the Rice parameter, roughly.
const ESCAPE_COST: u32 = 20;
/// Stands for the length of an escaped value, and is more than any four others.
const ESCAPED: u32 = 128;
/// Fewer values than this are faster to code one by one.
const MIN_VECTOR: u32 = 16;
/// Fewer slots than this have no sparse form.
const MIN_SPARSE: u32 = 4;
/// A single new value this narrow is sent as it is.
const MAX_VERBATIM_BITS: u32 = 12;
const FRACTION_BITS: u32 = 8;

/// The difference of two values of a `bits`-wide lane, the short way round.
#[inline(always)]
pub(super) fn difference(a: u32, b: u32, bits: u32) -> i32 {
    ((a.wrapping_sub(b) << (32 - bits)) as i32) >> (32 - bits)
}

#[inline(always)]
fn truncate(value: u32, bits: u32) -> u32 {
    value & (u32::MAX >> (32 - bits))
}

/// How far to carry a change that took `span` frames over `age` more, in fixed point.
#[inline(always)]
pub(super) fn ratio(age: u64, span: u64) -> i32 {
    ((age.min(1 << 40) << FRACTION_BITS) / span.max(1)).min(1 << 16) as i32
}

#[inline(always)]
pub(super) fn extrapolate(base: u32, velocity: i32, ratio: i32) -> u32 {
    let scaled = velocity
        .wrapping_mul(ratio)
        .wrapping_add(1 << (FRACTION_BITS - 1));
    base.wrapping_add((scaled >> FRACTION_BITS) as u32)
}

/// The sum of log2(1 + value) in fixed point. Unlike a plain sum, one outlier cannot sway it.
#[inline(always)]
pub(super) fn magnitude(values: &Column) -> u32 {
    let log = |value: u32| ((value.min(1 << 30) as i32 + 1) as f32).to_bits() - 1f32.to_bits();
    values.iter().fold(0, |sum, &value| {
        sum.wrapping_add(log(value) >> (23 - FRACTION_BITS))
    })
}

/// The best Rice parameter for the `count` values in `values` (the rest being zero), and its cost.
#[inline(always)]
fn choose_parameter(values: &Column, magnitude: u32, count: u32) -> (u32, u32) {
    let k = ((magnitude / count).saturating_sub(1 << (FRACTION_BITS - 2)) >> FRACTION_BITS).min(30);
    let (mut low, mut high) = (count * (k + 1), count * (k + 2));
    for &value in values {
        low = low.wrapping_add((value >> k).min(ESCAPE_COST));
        high = high.wrapping_add((value >> (k + 1)).min(ESCAPE_COST));
    }
    if high < low { (k + 1, high) } else { (k, low) }
}

#[inline(always)]
fn put_rice(out: &mut BitWriter, values: &Column, slots: u64, k: u32) {
    out.small(k);
    if k + ESCAPE > 16 || slots.count_ones() < MIN_VECTOR {
        return put_rice_singly(out, values, slots, k);
    }
    // Codes of up to 16 bits are made and paired in vectors, and then written in fours.
    let (mut codes, mut lens) = (spread(slots), [0; SLOTS]);
    for i in 0..SLOTS {
        let quotient = (values[i] >> k).min(ESCAPE);
        lens[i] = codes[i]
            & if quotient < ESCAPE {
                quotient + 1 + k
            } else {
                ESCAPED
            };
        codes[i] &= ((values[i] & ((1 << k) - 1)) << 1 | 1) << quotient;
    }
    let (mut pairs, mut pair_lens) = ([0; SLOTS / 2], [0; SLOTS / 2]);
    for i in 0..SLOTS / 2 {
        pairs[i] = codes[2 * i] | codes[2 * i + 1].wrapping_shl(lens[2 * i]);
        pair_lens[i] = lens[2 * i] + lens[2 * i + 1];
    }
    for i in 0..SLOTS / 4 {
        let len = pair_lens[2 * i] + pair_lens[2 * i + 1];
        if len < ESCAPED {
            let second = u64::from(pairs[2 * i + 1]) << pair_lens[2 * i];
            out.put(u64::from(pairs[2 * i]) | second, len);
        } else {
            put_rice_singly(out, values, slots & 0xf << (4 * i), k);
        }
    }
}

#[inline(always)]
fn put_rice_singly(out: &mut BitWriter, values: &Column, slots: u64, k: u32) {
    let (mut pending, mut pending_len) = (0, 0);
    for slot in ones(slots) {
        let value = values[slot];
        let quotient = value >> k;
        if quotient >= ESCAPE {
            out.put(
                std::mem::take(&mut pending),
                std::mem::take(&mut pending_len) + ESCAPE,
            );
            out.number(u64::from(value) - (u64::from(ESCAPE) << k));
            continue;
        }
        let len = quotient + 1 + k;
        if pending_len + len > 56 {
            out.put(
                std::mem::take(&mut pending),
                std::mem::take(&mut pending_len),
            );
        }
        let remainder = u64::from(value ^ (quotient << k));
        pending |= (remainder << 1 | 1) << (quotient + pending_len);
        pending_len += len;
    }
    out.put(pending, pending_len);
}

/// Writes zigzagged residuals, which must be zero outside `slots`.
#[inline(always)]
pub(super) fn put_changes(out: &mut BitWriter, values: &mut Column, magnitude: u32, slots: u64) {
    let count = slots.count_ones();
    if count == 1 {
        return out.number(values[slots.trailing_zeros() as usize & 63].into());
    }
    let (k, dense_cost) = choose_parameter(values, magnitude, count);
    if count >= MIN_SPARSE {
        let nonzero = values
            .iter()
            .fold(0u32, |sum, &v| sum.wrapping_add(u32::from(v != 0)));
        let sparse = nonzero * 2 <= count
            && subset::cost(nonzero, count) + (magnitude >> FRACTION_BITS) + nonzero < dense_cost;
        out.flag(sparse);
        if sparse {
            let nonzero_slots = differing(values, &[0; SLOTS]);
            subset::put(out, nonzero_slots, slots);
            if nonzero > 0 {
                values
                    .iter_mut()
                    .for_each(|value| *value = value.saturating_sub(1));
                let (k, _) = choose_parameter(values, self::magnitude(values), nonzero);
                put_rice(out, values, nonzero_slots, k);
            }
            return;
        }
    }
    put_rice(out, values, slots, k);
}

/// Adds the residuals that [`put_changes`] wrote to the predictions in `lane`.
#[inline(always)]
pub(super) fn add_changes(input: &mut BitReader<'_>, lane: &mut Column, mut slots: u64, bits: u32) {
    let mut add = |slot: usize, residual: u32| {
        lane[slot] = truncate(lane[slot].wrapping_add(unzigzag(residual) as u32), bits);
    };
    let count = slots.count_ones();
    if count == 1 {
        return add(slots.trailing_zeros() as usize & 63, input.number() as u32);
    }
    let sparse = count >= MIN_SPARSE && input.flag();
    if sparse {
        slots = subset::get(input, slots);
    }
    let k = if slots == 0 { 0 } else { input.small() };
    if k > 31 {
        return input.fail();
    }
    // Several codes are taken from each load.
    let (mut window, mut used) = (input.peek(), 0);
    for slot in ones(slots) {
        if used + ESCAPE + k > 56 {
            input.skip(std::mem::take(&mut used));
            window = input.peek();
        }
        let quotient = window.trailing_zeros();
        let value = if quotient >= ESCAPE {
            input.skip(std::mem::take(&mut used) + ESCAPE);
            let value = (input.number() as u32).wrapping_add(ESCAPE << k);
            window = input.peek();
            value
        } else {
            let remainder = (window >> (quotient + 1)) as u32 & ((1 << k) - 1);
            window >>= quotient + 1 + k;
            used += quotient + 1 + k;
            quotient << k | remainder
        };
        add(slot, value.wrapping_add(sparse.into()));
    }
    input.skip(used);
}

#[inline(always)]
pub(super) fn predict(lane: &mut Column, velocity: &Column, slots: &Column, ratio: i32, bits: u32) {
    for i in 0..SLOTS {
        lane[i] = truncate(
            extrapolate(lane[i], (velocity[i] & slots[i]) as i32, ratio),
            bits,
        );
    }
}

/// Writes new entities' values as offsets from their least, itself relative to `reference`.
#[inline(always)]
pub(super) fn put_values(
    out: &mut BitWriter,
    lane: &Column,
    slots: u64,
    reference: u32,
    bits: u32,
) {
    let single = slots.is_power_of_two();
    if single && bits <= MAX_VERBATIM_BITS {
        return out.put(lane[slots.trailing_zeros() as usize & 63].into(), bits);
    }
    let offset = |slot: usize| difference(lane[slot], reference, bits);
    let (least, most) = ones(slots).fold((i32::MAX, i32::MIN), |(least, most), s| {
        (least.min(offset(s)), most.max(offset(s)))
    });
    out.number(zigzag(least).into());
    if single {
        return;
    }
    let width = u32::BITS - most.abs_diff(least).leading_zeros();
    out.small(width);
    if width > 0 {
        for slot in ones(slots) {
            out.put(offset(slot).abs_diff(least).into(), width);
        }
    }
}

#[inline(always)]
pub(super) fn get_values(
    input: &mut BitReader<'_>,
    lane: &mut Column,
    slots: u64,
    reference: u32,
    bits: u32,
) {
    let single = slots.is_power_of_two();
    if single && bits <= MAX_VERBATIM_BITS {
        lane[slots.trailing_zeros() as usize & 63] = input.get(bits) as u32;
        return;
    }
    let least = reference.wrapping_add(unzigzag(input.number() as u32) as u32);
    let width = if single { 0 } else { input.small() };
    if width > 32 {
        return input.fail();
    }
    for slot in ones(slots) {
        lane[slot] = truncate(least.wrapping_add(input.get(width) as u32), bits);
    }
}

/// The slot whose values new entities are coded against: the youngest that stays.
#[inline(always)]
pub(super) fn reference_slot(low_ids: &Column, kept: u64) -> Option<usize> {
    ones(kept).max_by_key(|&slot| low_ids[slot])
}
