//! Every path against a coder that follows `docs/protocol.md` a bit and a slot at a time.

use bitvec::order::Lsb0;
use bitvec::vec::BitVec;
use fastrand::Rng;

use super::*;
use crate::bits::{BitWriter, ones};
use crate::simd::{
    Halves, InstructionSet, LaneChange, Portable, Prediction, Reference, SplitLane, dispatch,
    first_slots,
};
use crate::snapshot::subset;

const SEEDS: u64 = 20_000;

fn paths() -> [InstructionSet; 2] {
    [InstructionSet::Portable, InstructionSet::default()]
}

#[derive(Default, Clone)]
struct Plain(BitVec<u8, Lsb0>);

impl Plain {
    fn put(&mut self, value: u64, width: u32) {
        self.0.extend((0..width).map(|bit| value >> bit & 1 == 1));
    }

    fn rice(&mut self, value: u64, k: u32) {
        self.0.extend((0..value >> k).map(|_| false));
        self.0.push(true);
        self.put(value, k);
    }

    fn small(&mut self, value: u32) {
        let width = (value + 1).ilog2();
        self.rice(width.into(), 0);
        self.put((value + 1).into(), width);
    }

    fn number(&mut self, value: u64) {
        let width = 64 - value.leading_zeros();
        self.small(width);
        self.put(value, width.saturating_sub(1));
    }

    fn subset(&mut self, members: &[bool]) {
        let ranks: Vec<u64> = (0..).zip(members).filter(|m| *m.1).map(|m| m.0).collect();
        let (count, size) = (ranks.len() as u32, members.len() as u32);
        if size <= 1 {
            self.0.extend(members);
        } else if count == 0 || count == size {
            self.small(if count == 0 { 0 } else { 2 });
        } else if count == 1 {
            self.small(1);
            self.put(ranks[0], size.next_power_of_two().ilog2());
        } else if count * 3 >= size {
            self.small(3);
            self.0.extend(members);
        } else {
            self.small(count + 2);
            let mut next = 0;
            for rank in ranks {
                self.rice(rank - next, (3 * size / (4 * count)).max(1).ilog2());
                next = rank + 1;
            }
        }
    }

    fn digit_planes(&mut self, values: &[u64], width: u32) {
        for digit in 0..width {
            self.0.extend(values.iter().map(|v| v >> digit & 1 == 1));
        }
    }

    fn rice_planes(&mut self, values: &[u64], k: u32) {
        for j in 1..=8 {
            let reached = values.iter().filter(|&v| v >> k >= j - 1);
            self.0.extend(reached.map(|v| v >> k >= j));
        }
        let (escaped, coded): (Vec<u64>, Vec<u64>) = values.iter().partition(|&v| v >> k >= 8);
        self.digit_planes(&coded, k);
        for value in escaped {
            self.small(value.ilog2() - k - 3);
            self.put(value, value.ilog2());
        }
    }

    fn bytes(mut self) -> Vec<u8> {
        self.0.set_uninitialized(false);
        self.0.into_vec()
    }
}

fn signed(value: i64, bits: u32) -> i64 {
    let half = 1 << (bits - 1);
    (value + half).rem_euclid(2 * half) - half
}

fn fold_sign(value: i64) -> u64 {
    2 * value.unsigned_abs() - u64::from(value < 0)
}

#[derive(Clone)]
struct Case {
    /// Now, at the baseline, and at the baseline's own.
    lanes: [Vec<u32>; 3],
    active: u64,
    moved: u64,
    ratio: i32,
    bits: u32,
    /// Bits that precede the lane.
    lead: u32,
}

/// What an encoder is free to choose.
#[derive(Debug, Clone, Copy)]
struct Choice {
    predicted: bool,
    sparse: bool,
    k: u32,
}

fn random_slots(rng: &mut Rng) -> u64 {
    match rng.u8(..4) {
        0 => u64::MAX,
        1 => rng.u64(..) | rng.u64(..),
        _ => (0..rng.u8(1..5)).fold(u64::MAX, |mask, _| mask & rng.u64(..)),
    }
}

impl Case {
    fn new(rng: &mut Rng) -> Self {
        let len = if rng.bool() { 64 } else { rng.usize(1..=64) };
        let bits = if rng.bool() { 32 } else { rng.u32(1..=32) };
        let (speed, noise) = (rng.u32(..14), rng.u32(..=5).pow(2) + rng.u32(..8));
        let (resting, jumping) = (rng.u8(..).saturating_sub(100), rng.u8(..40));
        let ratio = [256, 256, 128, 768, rng.i32(0..=1 << 16)][rng.usize(..5)];
        let around = |rng: &mut Rng, digits: u32| rng.i64(..) >> (63 - digits);
        let (mut lanes, spread) = (<[Vec<u32>; 3]>::default(), rng.u32(..=32));
        let (centre, still) = (rng.u32(..), rng.u8(..4) == 0);
        for _ in 0..len {
            let then = i64::from(centre) + around(rng, spread);
            let velocity = around(rng, speed);
            let error = match rng.u8(..) {
                _ if still && rng.u8(..8) != 0 => 0,
                draw if draw < resting => 0,
                draw if draw > u8::MAX - jumping => around(rng, bits),
                _ => around(rng, noise),
            };
            let now = then + ((velocity * i64::from(ratio) + 128) >> 8) + error;
            for (lane, value) in lanes.iter_mut().zip([now, then, then - velocity]) {
                lane.push(value.rem_euclid(1 << bits) as u32);
            }
        }
        Self {
            lanes,
            active: random_slots(rng) & first_slots(len) | 1 << rng.usize(..len),
            moved: if rng.u8(..5) == 0 {
                0
            } else {
                random_slots(rng)
            },
            ratio,
            bits,
            lead: rng.u32(..64),
        }
    }

    /// The same case with other values wherever the observer cannot see.
    fn with_other_hidden_slots(&self, rng: &mut Rng) -> Self {
        let mut other = self.clone();
        let seen = [self.active, self.active, self.active & self.moved];
        for (lane, seen) in other.lanes.iter_mut().zip(seen) {
            lane.resize_with(64, || 0);
            ones(!seen).for_each(|slot| lane[slot] = rng.u32(..));
        }
        other.moved ^= rng.u64(..) & !self.active;
        other
    }

    fn prediction(&self) -> Option<Prediction<'_>> {
        Some(Prediction {
            before: &self.lanes[2],
            moved: self.moved,
            ratio: self.ratio,
        })
    }

    fn write(&self, put: impl FnOnce(&mut BitWriter)) -> (usize, Vec<u8>) {
        let mut out = BitWriter::default();
        out.put(0, self.lead);
        put(&mut out);
        (out.len(), out.to_bytes())
    }

    /// A lane as the server keeps it.
    fn halves(&self, lane: usize) -> [Halves; 2] {
        Portable.split(&std::array::from_fn(|slot| {
            *self.lanes[lane].get(slot).unwrap_or(&0)
        }))
    }

    fn put_changes(&self, path: InstructionSet) -> (usize, Vec<u8>) {
        let halves = [0, 1, 2].map(|lane| self.halves(lane));
        let [now, then, before] = halves.each_ref().map(|[low, high]| SplitLane { low, high });
        let change = LaneChange {
            now,
            then,
            before,
            moved: self.moved,
            ratio: self.ratio,
            bits: self.bits,
        };
        self.write(|out| {
            dispatch!(path, |simd| put_lane_changes(
                simd,
                out,
                change,
                self.active
            ))
        })
    }

    fn put_values(&self, path: InstructionSet, reference: u32) -> (usize, Vec<u8>) {
        let [low, high] = &self.halves(0);
        self.write(|out| {
            dispatch!(path, |simd| put_values(
                simd,
                out,
                SplitLane { low, high },
                self.active,
                reference,
                self.bits
            ))
        })
    }

    fn get_changes(&self, path: InstructionSet, input: &mut BitReader<'_>) -> (Vec<u32>, u64) {
        let mut now = vec![u32::MAX; self.lanes[0].len()];
        let from = Reference {
            then: &self.lanes[1],
            prediction: self.prediction(),
            bits: self.bits,
        };
        input.skip(self.lead);
        let changed = dispatch!(path, |simd| get_lane_changes(
            simd,
            input,
            &mut now,
            from,
            self.active
        ));
        (now, changed)
    }

    fn get_values(
        &self,
        path: InstructionSet,
        input: &mut BitReader<'_>,
        reference: u32,
    ) -> Vec<u32> {
        let mut lane = self.lanes[1].clone();
        input.skip(self.lead);
        dispatch!(path, |simd| get_values(
            simd,
            input,
            &mut lane,
            self.active,
            reference,
            self.bits
        ));
        lane
    }

    /// The baseline with the active slots brought up to date.
    fn expected(&self) -> Vec<u32> {
        let mut lane = self.lanes[1].clone();
        ones(self.active).for_each(|slot| lane[slot] = self.lanes[0][slot]);
        lane
    }

    fn residuals(&self, predicted: bool) -> Vec<u64> {
        let residual = |slot: usize| {
            let [now, then, before] = [0, 1, 2].map(|age| i64::from(self.lanes[age][slot]));
            let carried = predicted && self.moved >> slot & 1 == 1;
            let velocity = signed(then - before, self.bits) * i64::from(carried);
            let travel = signed(velocity * i64::from(self.ratio) + 128, 32) >> 8;
            fold_sign(signed(now - then - travel, self.bits))
        };
        ones(self.active).map(residual).collect()
    }

    /// Reads the choices from the start of a lane's bits.
    fn choice(&self, bytes: &[u8]) -> Choice {
        let input = &mut BitReader::new(bytes);
        input.skip(self.lead);
        let predicted = self.moved & self.active != 0 && input.flag();
        let (mut k, planes) = (rice::get_code(input, 1), self.active.count_ones() >= 4);
        let sparse = planes && k == 2;
        if sparse {
            subset::get(crate::simd::Portable, input, self.active);
            k = rice::get_code(input, 1);
        } else if planes && k > 2 {
            k -= 1;
        }
        Choice {
            predicted,
            sparse,
            k,
        }
    }

    fn plain_changes(
        &self,
        Choice {
            predicted,
            sparse,
            k,
        }: Choice,
    ) -> Plain {
        let (mut out, values) = (Plain::default(), self.residuals(predicted));
        out.put(0, self.lead);
        out.0
            .extend((self.moved & self.active != 0).then_some(predicted));
        if let [value] = values[..] {
            out.number(value);
        } else if values.len() < 4 {
            out.rice(k.into(), 1);
            values.iter().for_each(|&value| out.rice(value, k));
        } else if sparse {
            out.rice(2, 1);
            out.subset(&values.iter().map(|&v| v != 0).collect::<Vec<_>>());
            let rest: Vec<u64> = values.iter().filter_map(|v| v.checked_sub(1)).collect();
            if !rest.is_empty() {
                out.rice(k.into(), 1);
                out.rice_planes(&rest, k);
            }
        } else {
            out.rice(if k < 2 { k } else { k + 1 }.into(), 1);
            out.rice_planes(&values, k);
        }
        out
    }

    fn plain_values(&self, reference: u32) -> Plain {
        let values: Vec<i64> = ones(self.active).map(|s| self.lanes[0][s].into()).collect();
        let offsets = values
            .iter()
            .map(|v| signed(v - i64::from(reference), self.bits));
        let least = offsets.clone().min().unwrap();
        let excesses: Vec<u64> = offsets.map(|offset| offset.abs_diff(least)).collect();
        let width = 64 - excesses.iter().max().unwrap().leading_zeros();
        let mut out = Plain::default();
        out.put(0, self.lead);
        if values.len() == 1 && self.bits <= 12 {
            out.put(values[0] as u64, self.bits);
            return out;
        }
        out.number(fold_sign(least));
        if values.len() > 1 {
            out.small(width);
        }
        if values.len() < 16 {
            excesses.iter().for_each(|&excess| out.put(excess, width));
        } else {
            out.digit_planes(&excesses, width);
        }
        out
    }
}

fn cases() -> impl Iterator<Item = (u64, Case, Rng)> {
    (0..SEEDS).map(|seed| {
        let mut rng = Rng::with_seed(seed);
        (seed, Case::new(&mut rng), rng)
    })
}

#[test]
fn every_path_writes_changes_as_specified() {
    let mut seen = std::collections::BTreeSet::new();
    for (seed, case, _) in cases() {
        let [written, other] = paths().map(|path| case.put_changes(path));
        assert_eq!(written, other, "seed {seed}");
        let choice = case.choice(&written.1);
        let plain = case.plain_changes(choice);
        assert_eq!(written, (plain.0.len(), plain.bytes()), "seed {seed}");
        if case.active.count_ones() >= 4 {
            seen.insert((choice.predicted, choice.sparse, choice.k.min(9)));
        }
    }
    assert_eq!(seen.len(), 2 * 2 * 10, "{seen:?}");
}

#[test]
fn every_path_reads_changes_whatever_the_encoder_chose() {
    for (seed, case, mut rng) in cases() {
        let mut choice = case.choice(&case.put_changes(InstructionSet::Portable).1);
        if case.active.count_ones() >= 4 && rng.bool() {
            choice = Choice {
                predicted: case.moved & case.active != 0 && rng.bool(),
                sparse: rng.bool(),
                k: rng.u32(..32) >> rng.u32(..4),
            };
        }
        let plain = case.plain_changes(choice);
        let (len, bytes, expected) = (plain.0.len(), plain.bytes(), case.expected());
        let changed = ones(case.active).filter(|&slot| expected[slot] != case.lanes[1][slot]);
        let expected = (expected.clone(), changed.map(|slot| 1 << slot).sum());
        for path in paths() {
            let input = &mut BitReader::new(&bytes);
            assert_eq!(case.get_changes(path, input), expected, "seed {seed}");
            assert_eq!(input.position(), len, "seed {seed}");
        }
    }
}

#[test]
fn every_path_writes_and_reads_values_as_specified() {
    for (seed, case, mut rng) in cases() {
        let reference = if rng.bool() { case.lanes[1][0] } else { 0 };
        let plain = case.plain_values(reference);
        let plain = (plain.0.len(), plain.bytes());
        for path in paths() {
            assert_eq!(case.put_values(path, reference), plain, "seed {seed}");
            let input = &mut BitReader::new(&plain.1);
            let lane = case.get_values(path, input, reference);
            assert_eq!(
                (lane, input.position()),
                (case.expected(), plain.0),
                "seed {seed}"
            );
        }
    }
}

#[test]
fn g4_hidden_slots_change_no_bit() {
    for (seed, case, mut rng) in cases() {
        let other = case.with_other_hidden_slots(&mut rng);
        for path in paths() {
            assert_eq!(
                case.put_changes(path),
                other.put_changes(path),
                "seed {seed}"
            );
            assert_eq!(
                case.put_values(path, 1),
                other.put_values(path, 1),
                "seed {seed}"
            );
        }
    }
}

#[test]
fn every_path_reads_noise_alike_and_within_the_width() {
    for (seed, case, mut rng) in cases() {
        let bytes: Vec<u8> = (0..rng.usize(..200))
            .map(|_| random_slots(&mut rng) as u8)
            .collect();
        let [first, second] = paths().map(|path| {
            let (a, b) = (&mut BitReader::new(&bytes), &mut BitReader::new(&bytes));
            let lanes = [case.get_changes(path, a).0, case.get_values(path, b, 0)];
            (lanes, a.position(), b.position())
        });
        assert_eq!(first, second, "seed {seed}");
        let mut values = first.0.iter().flatten();
        assert!(
            values.all(|&v| u64::from(v) >> case.bits == 0),
            "seed {seed}"
        );
    }
}

#[test]
fn every_path_codes_subsets_and_compares_lanes_alike() {
    for (seed, case, mut rng) in cases() {
        let (universe, [now, then, _]) = (case.active, &case.lanes);
        let members = universe & random_slots(&mut rng);
        let mut plain = Plain::default();
        plain.put(0, case.lead);
        plain.subset(
            &ones(universe)
                .map(|s| members >> s & 1 == 1)
                .collect::<Vec<_>>(),
        );
        let plain = (plain.0.len(), plain.bytes());
        let differing = (0..now.len())
            .map(|s| u64::from(now[s] != then[s]) << s)
            .sum();
        let youngest = ones(members).max_by_key(|&slot| now[slot]);
        for path in paths() {
            dispatch!(path, |simd| {
                let written = case.write(|out| subset::put(simd, out, members, universe));
                assert_eq!(written, plain, "seed {seed}");
                let input = &mut BitReader::new(&plain.1);
                input.skip(case.lead);
                assert_eq!(subset::get(simd, input, universe), members, "seed {seed}");
                assert_eq!(simd.differing(now, then), differing, "seed {seed}");
                assert_eq!(reference_slot(simd, now, members), youngest, "seed {seed}");
            });
        }
    }
}
