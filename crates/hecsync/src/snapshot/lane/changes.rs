//! The changes of one lane since its baseline.

use super::rice::{self, MAX_PARAMETER, NARROW, Planes, QUOTIENT_DIGITS, WIDE};
use crate::bits::{BitReader, BitWriter, ones};
use crate::simd::{LaneChange, Reference, Simd};
use crate::snapshot::subset;

/// Fewer slots than this are coded one after another.
const MIN_PLANES: u32 = 4;
/// Fewer slots than this are faster to add one by one than with the whole lane.
const MIN_VECTOR: u32 = 7;
/// The form that lists the slots that are not zero. The other forms are Rice parameters.
const SPARSE: u32 = 2;
/// Forms and parameters are themselves Rice codes, with this parameter.
const FORM_PARAMETER: u32 = 1;
/// Up to this parameter a residual that was clamped to a byte is escaped, and so sent in full.
const MAX_CLAMPED_PARAMETER: u32 = 4;

/// Writes the `active` slots, of which there is at least one.
#[inline(always)]
pub(in crate::snapshot) fn put_lane_changes(
    simd: impl Simd,
    out: &mut BitWriter,
    mut change: LaneChange<'_>,
    active: u64,
) {
    change.moved &= active;
    let change = &change;
    if active.count_ones() < MIN_PLANES {
        return put_few(out, change, active);
    }
    let mut residuals = None;
    if change.is_short(simd, active) {
        residuals = simd.short_residuals(change, active);
    }
    let (bytes, predicted) = match residuals {
        Some(residuals) => residuals,
        None => simd.enter(
            #[inline(always)]
            move || {
                change.joined(
                    #[inline(always)]
                    |now, from| simd.byte_residuals(now, from, active),
                )
            },
        ),
    };
    let mut planes = Planes::<NARROW>::new(&bytes, active);
    let form = Form::choose(&mut planes, predicted);
    if form.k <= MAX_CLAMPED_PARAMETER || !rice::any_clamped(&bytes) {
        form.put::<NARROW, 17>(simd, out, &planes, change, active);
    } else {
        simd.enter(
            #[inline(always)]
            move || put_wide(simd, out, change, active),
        );
    }
}

#[inline(always)]
fn put_few(out: &mut BitWriter, change: &LaneChange<'_>, active: u64) {
    const MAX: usize = MIN_PLANES as usize - 1;
    let (mut deltas, mut errors, mut sums) = ([0; MAX], [0; MAX], [0; 2]);
    for (i, slot) in (0..MAX).zip(ones(active)) {
        (deltas[i], errors[i]) = (change.residual(slot, false), change.residual(slot, true));
        sums = [
            sums[0] + u64::from(deltas[i]),
            sums[1] + u64::from(errors[i]),
        ];
    }
    let predicted = sums[1] < sums[0];
    out.put(predicted.into(), (change.moved != 0).into());
    let (values, sum) = if predicted {
        (errors, sums[1])
    } else {
        (deltas, sums[0])
    };
    let mean = match active.count_ones() {
        1 => return out.number(sum),
        2 => sum / 2,
        _ => sum / 3,
    };
    let k = (mean | 1).ilog2();
    put_code(out, k, FORM_PARAMETER);
    for &value in &values[..active.count_ones() as usize] {
        put_code(out, value, k);
    }
}

#[inline(always)]
fn put_code(out: &mut BitWriter, value: u32, k: u32) {
    let (code, len) = rice::code(value, k);
    out.put(code, len);
}

/// The route for residuals that need more than a byte.
#[inline(always)]
fn put_wide(simd: impl Simd, out: &mut BitWriter, change: &LaneChange<'_>, active: u64) {
    let (mut residuals, mut sizes) = ([[0; 64]; 2], [0; 2]);
    change.joined(
        #[inline(always)]
        |now, from| {
            for predicted in 0..1 + usize::from(from.prediction.is_some()) {
                let (from, mut size) = (from.predicted(predicted == 1), 0u32);
                for slot in 0..64 {
                    let selected = ((active >> slot & 1) as u32).wrapping_neg();
                    let residual = from.residual(slot, now[slot]) & selected;
                    residuals[predicted][slot] = residual;
                    size = size.wrapping_add(logarithm(residual));
                }
                sizes[predicted] = size;
            }
        },
    );
    let predicted = change.moved != 0 && sizes[1] < sizes[0];
    let (residuals, mut digits, mut any) = (&residuals[usize::from(predicted)], [0; 32], 0);
    for residual in residuals {
        any |= residual;
    }
    for (shift, digits) in (0..32).step_by(8).zip(digits.as_chunks_mut().0) {
        if any >> shift != 0 {
            *digits = simd.to_planes(residuals, active, 0, shift);
        }
    }
    let mut planes = Planes::<WIDE>::new(&digits, active);
    let form = Form::choose(&mut planes, predicted);
    form.put::<WIDE, 41>(simd, out, &planes, change, active);
}

/// About 256 × log2(1 + value). Unlike the values' sum, theirs is not swayed by one outlier.
#[inline(always)]
fn logarithm(value: u32) -> u32 {
    let float = (value.min(1 << 30) as i32).wrapping_add(1) as f32;
    float.to_bits().wrapping_sub(1f32.to_bits()) >> 15
}

/// How a lane's planes are coded.
#[derive(Clone, Copy)]
struct Form {
    predicted: bool,
    sparse: bool,
    k: u32,
}

impl Form {
    /// Leaves in `planes` the values that the form codes.
    #[inline(always)]
    fn choose<const N: usize>(planes: &mut Planes<N>, predicted: bool) -> Self {
        let mut form = Self {
            predicted,
            sparse: false,
            k: planes.best_parameter(),
        };
        let (count, nonzero) = (planes.slots.count_ones(), planes.nonzero().count_ones());
        // With a parameter of 0, the first plane is already a bitmap of the zeros.
        if nonzero * if form.k == 0 { 4 } else { 2 } <= count {
            let rest = planes.decremented();
            let k = rest.best_parameter();
            let header = if nonzero == 0 { 1 } else { 3 + k / 2 };
            if header + subset::cost(nonzero, count) + rest.cost(k) < planes.cost(form.k) {
                (form.sparse, form.k, *planes) = (true, k, rest);
            }
        }
        form
    }

    /// `WORDS` is room for the header, eight unary planes and the remainders.
    #[inline(always)]
    fn put<const N: usize, const WORDS: usize>(
        self,
        simd: impl Simd,
        out: &mut BitWriter,
        planes: &Planes<N>,
        change: &LaneChange<'_>,
        active: u64,
    ) {
        let (mut flag, mut flag_len) = (u64::from(self.predicted), (change.moved != 0).into());
        let mut symbol = self.k + u32::from(self.k >= SPARSE);
        if self.sparse {
            let (code, len) = rice::code(SPARSE, FORM_PARAMETER);
            out.put(flag | code << flag_len, flag_len + len);
            subset::put(simd, out, planes.slots, active);
            if planes.slots == 0 {
                return;
            }
            (flag, flag_len, symbol) = (0, 0, self.k);
        }
        let mut escaped = 0;
        out.burst::<WORDS>(
            #[inline(always)]
            |out| {
                let (code, len) = rice::code(symbol, FORM_PARAMETER);
                out.put(flag | code << flag_len, flag_len + len);
                escaped = planes.put(simd, out, self.k);
            },
        );
        for slot in ones(escaped) {
            let residual = change.residual(slot, self.predicted);
            rice::put_escaped(out, residual - u32::from(self.sparse), self.k);
        }
    }
}

/// Reads what [`put_lane_changes`] wrote. Sets all of `now`, and returns the slots that differ
/// from `then`.
#[inline(always)]
pub(in crate::snapshot) fn get_lane_changes(
    simd: impl Simd,
    input: &mut BitReader<'_>,
    now: &mut [u32],
    from: Reference<'_>,
    active: u64,
) -> u64 {
    let from = from.cut(now.len()).within(active);
    let from = from.predicted(from.prediction.is_some() && input.flag());
    let count = active.count_ones();
    if count < MIN_PLANES {
        now.copy_from_slice(from.then);
        if count == 1 {
            let slot = active.trailing_zeros() as usize;
            return set(now, from, slot, input.number() as u32);
        }
        let (k, mut changed) = (get_parameter(input), 0);
        for slot in ones(active) {
            changed |= set(now, from, slot, rice::get_code(input, k));
        }
        return changed;
    }
    let symbol = rice::get_code(input, FORM_PARAMETER);
    let (sparse, mut slots) = (symbol == SPARSE, active);
    let mut k = checked_parameter(input, symbol - u32::from(symbol > SPARSE));
    if sparse {
        slots = subset::get(simd, input, active);
        k = if slots == 0 { 0 } else { get_parameter(input) };
    }
    let (escaped, mut changed);
    if k + QUOTIENT_DIGITS + u32::from(sparse) <= 8 {
        let mut digits = [0; 8];
        escaped = rice::get_planes(simd, input, slots, k, &mut digits);
        if sparse {
            increment(&mut digits, slots);
        }
        let bytes = simd.to_bytes(&digits);
        if count >= MIN_VECTOR {
            changed = simd.add_residuals(now, from, &bytes) & active;
        } else {
            now.copy_from_slice(from.then);
            changed = 0;
            for slot in ones(active) {
                changed |= set(now, from, slot, bytes[slot].into());
            }
        }
    } else {
        let mut digits = [0; WIDE];
        escaped = rice::get_planes(simd, input, slots, k, &mut digits);
        if sparse {
            increment(&mut digits, slots);
        }
        let width = (k + QUOTIENT_DIGITS + u32::from(sparse)).min(32);
        let residuals = super::to_values(simd, &digits, width);
        now.copy_from_slice(from.then);
        changed = 0;
        for slot in ones(active) {
            changed |= set(now, from, slot, residuals[slot]);
        }
    }
    changed &= !escaped;
    for slot in ones(escaped) {
        let residual = rice::get_escaped(input, k).wrapping_add(sparse.into());
        changed |= set(now, from, slot, residual);
    }
    changed
}

/// Returns the slot as a mask if it then differs from the baseline.
#[inline(always)]
fn set(now: &mut [u32], from: Reference<'_>, slot: usize, residual: u32) -> u64 {
    now[slot] = from.value(slot, residual);
    u64::from(now[slot] != from.then[slot]) << slot
}

#[inline(always)]
fn increment(digits: &mut [u64], mut carry: u64) {
    for digit in digits {
        (*digit, carry) = (*digit ^ carry, *digit & carry);
    }
}

#[inline(always)]
fn get_parameter(input: &mut BitReader<'_>) -> u32 {
    let k = rice::get_code(input, FORM_PARAMETER);
    checked_parameter(input, k)
}

#[inline(always)]
fn checked_parameter(input: &mut BitReader<'_>, k: u32) -> u32 {
    if k > MAX_PARAMETER {
        input.fail();
        return 0;
    }
    k
}
