use std::f64::consts::TAU;

use fastrand::Rng;
use hecsync::__private::{Angle, Bits, Field, Plain, Quat, Step};

const SAMPLES: usize = 40_000;

fn lanes<M, T: Field<M>>(value: T) -> Vec<u32> {
    let mut lanes = vec![!0; T::LANES];
    value.write(&mut lanes);
    lanes
}

fn through<M, T: Field<M>>(value: T) -> T {
    T::read(&lanes::<M, T>(value), &[]).unwrap()
}

/// A number of any size that a grid treats differently, often midway between two steps.
fn near_grid(rng: &mut Rng, step: f64) -> f64 {
    let steps = (rng.i64(..) >> rng.u32(8..64)) as f64;
    (steps + [0.0, 0.5, rng.f64()][rng.usize(..3)]) * step
}

macro_rules! check_step {
    ($float:ident, $bits:ident, $step:expr) => {{
        type Mode = Step<{ f64::to_bits($step) }>;
        let mut rng = Rng::with_seed(1);
        for sample in 0..SAMPLES {
            let value = match sample % 2 {
                0 => $float::from_bits(rng.$bits(..)),
                _ => near_grid(&mut rng, $step) as $float,
            };
            let copy = through::<Mode, _>(value);
            if value.is_finite() && value.abs() < $float::MAX {
                let ulp = f64::from(value.abs().next_up() - value.abs());
                let error = (f64::from(copy) - f64::from(value)).abs();
                assert!(
                    error <= $step / 2.0 + ulp,
                    "{value:e} became {copy:e} at step {}",
                    $step
                );
            }
            assert_eq!(
                through::<Mode, _>(copy).to_bits(),
                copy.to_bits(),
                "{value:e} drifts"
            );
        }
        let payload = $float::from_bits($bits::MAX);
        for value in [
            $float::INFINITY,
            $float::NEG_INFINITY,
            $float::NAN,
            payload,
            $float::MAX,
        ] {
            assert_eq!(through::<Mode, _>(value).to_bits(), value.to_bits());
        }
    }};
}

#[test]
fn g3_a_step_is_within_half_a_step_and_an_ulp_for_every_float() {
    macro_rules! steps {
        ($($step:expr),*) => {$(check_step!(f32, u32, $step); check_step!(f64, u64, $step);)*};
    }
    steps!(0.001, 1e-5, 0.3, 0.25, 1.0, 7.0, 1e-30, 1e30);
}

type Milli = Step<{ 0.001f64.to_bits() }>;

#[test]
fn decimal_steps_give_the_nearest_float() {
    for steps in -20_000..20_000 {
        let text = format!("{steps}e-3");
        let (single, double): (f32, f64) = (text.parse().unwrap(), text.parse().unwrap());
        assert_eq!(lanes::<Milli, _>(single), [steps as u32]);
        assert_eq!(lanes::<Milli, _>(double), [steps as u32, 0]);
        assert_eq!(
            (through::<Milli, _>(single), through::<Milli, _>(double)),
            (single, double)
        );
    }
}

#[test]
fn lanes_stay_neighbours_where_the_grid_ends() {
    let mut value = 16_770.0f32;
    while value < 16_790.0 {
        let gap = lanes::<Milli, _>(value.next_up())[0] - lanes::<Milli, _>(value)[0];
        assert!((1..=2).contains(&gap), "{value}");
        value = value.next_up();
    }
}

#[test]
fn g3_integers_are_exact_whether_or_not_they_fit_their_bits() {
    let mut rng = Rng::with_seed(2);
    macro_rules! check {
        ($($int:ident)*) => {$(
            let random = (0..2000).map(|_| rng.$int(..) >> rng.u32(..$int::BITS));
            for value in random.chain([$int::MIN, $int::MAX]) {
                assert_eq!(through::<Plain, _>(value), value);
                assert_eq!(through::<Bits<1>, _>(value), value);
                assert_eq!(through::<Bits<5>, _>(value), value);
                assert_eq!(through::<Bits<8>, _>(value), value);
            }
        )*};
    }
    check!(u8 i8 u16 i16 u32 i32 u64 i64 u128 i128 usize isize);
    assert_eq!(lanes::<Bits<5>, _>(-16i32), [16, 0]);
    assert_eq!(lanes::<Bits<5>, _>(33u8), [1, 1]);
    assert_eq!(lanes::<Plain, _>(-2i128), [!1, 0, 0, 0]);
}

#[test]
fn g3_an_angle_is_within_half_a_step_modulo_a_turn() {
    fn check<const N: u32>() {
        let mut rng = Rng::with_seed(3);
        let step = TAU / f64::from(1 << N);
        for _ in 0..SAMPLES {
            let value = ((rng.f64() - 0.5) * 10f64.powi(rng.i32(-3..8))) as f32;
            let single = through::<Angle<N>, _>(value);
            let double = through::<Angle<N>, _>(f64::from(value));
            let larger = value.abs().max(single);
            let (ulp, value) = (f64::from(larger.next_up() - larger), f64::from(value));
            let slack = 2.0 * f64::EPSILON * value.abs().max(TAU);
            for (copy, slack) in [(single.into(), ulp), (double, slack)] {
                assert!((0.0..TAU).contains(&copy));
                let error = (value % TAU - copy).rem_euclid(TAU);
                assert!(
                    error.min(TAU - error) <= step / 2.0 + slack,
                    "{value} became {copy}"
                );
            }
        }
        for value in [f32::NAN, f32::INFINITY, f32::MIN] {
            assert_eq!(through::<Angle<N>, _>(value).to_bits(), value.to_bits());
            let value = f64::from(value);
            assert_eq!(through::<Angle<N>, _>(value).to_bits(), value.to_bits());
        }
    }
    check::<2>();
    check::<16>();
    check::<24>();
    assert_eq!(lanes::<Angle<8>, _>(-0.025f32), [255, 0]);
}

#[test]
fn g3_a_rotation_is_within_the_stated_angle() {
    fn check<const N: u32>() {
        let mut rng = Rng::with_seed(4);
        for sample in 0..SAMPLES {
            // Four equal parts are the worst case.
            let centre = if sample % 2 == 0 { 0.0 } else { 10.0 };
            let parts = [(); 4].map(|()| centre + rng.f64() - 0.5);
            let quat = glam::DVec4::from_array(parts).normalize().as_vec4();
            let copy = glam::Vec4::from_array(through::<Quat<N>, _>(quat.to_array()));
            let (a, b) = (quat.as_dvec4().normalize(), copy.as_dvec4().normalize());
            let angle = 4.0 * (a.distance(b).min(a.distance(-b)) / 2.0).asin();
            assert!(
                angle <= 5.5 / f64::from(1 << N),
                "{quat} is off by {angle} in {N} bits"
            );
        }
    }
    check::<6>();
    check::<12>();
    check::<20>();
}

#[test]
fn g3_a_quaternion_that_is_no_rotation_is_exact() {
    for quat in [
        [0.0; 4],
        [1.0, 2.0, 3.0, 4.0],
        [f32::NAN, 0.0, 0.0, 1.0],
        [f32::INFINITY; 4],
    ] {
        assert_eq!(
            through::<Quat<12>, _>(quat).map(f32::to_bits),
            quat.map(f32::to_bits)
        );
    }
    assert_eq!(lanes::<Quat<12>, _>([0.0, 0.0, 0.0, 1.0]), [0; 8]);
}
