//! Values between two others.

use std::f64::consts::{PI, TAU};

/// A value that can be drawn between two of its states.
///
/// ```
/// use hecsync::{Interpolate, lerp_angle};
///
/// #[derive(Clone, PartialEq)]
/// struct Pose {
///     position: [f32; 2],
///     heading: f32,
/// }
///
/// impl Interpolate for Pose {
///     fn interpolate(&self, to: &Self, t: f64) -> Self {
///         Self {
///             position: self.position.interpolate(&to.position, t),
///             heading: lerp_angle(self.heading.into(), to.heading.into(), t) as f32,
///         }
///     }
///
///     fn is_teleport(&self, to: &Self, ticks: f64) -> bool {
///         let [dx, dy] = [0, 1].map(|axis| to.position[axis] - self.position[axis]);
///         f64::from(dx.hypot(dy)) > 5.0 * ticks
///     }
/// }
/// ```
pub trait Interpolate: Clone + PartialEq {
    /// `self` at `t` = 0 and `to` at 1. When extrapolating, `t` is more than 1.
    #[must_use]
    fn interpolate(&self, to: &Self, t: f64) -> Self;

    /// Whether the step to `to`, taken in this many ticks, is a jump. A jump is drawn at its tick
    /// with nothing between, and is never extrapolated. By default no step is one.
    fn is_teleport(&self, to: &Self, ticks: f64) -> bool {
        let _ = (to, ticks);
        false
    }
}

impl Interpolate for f64 {
    fn interpolate(&self, to: &Self, t: f64) -> Self {
        if self == to {
            *to
        } else {
            self + (to - self) * t
        }
    }
}

impl Interpolate for f32 {
    fn interpolate(&self, to: &Self, t: f64) -> Self {
        f64::from(*self).interpolate(&f64::from(*to), t) as f32
    }
}

impl<T: Interpolate, const N: usize> Interpolate for [T; N] {
    fn interpolate(&self, to: &Self, t: f64) -> Self {
        std::array::from_fn(|index| self[index].interpolate(&to[index], t))
    }

    fn is_teleport(&self, to: &Self, ticks: f64) -> bool {
        self.iter()
            .zip(to)
            .any(|(from, to)| from.is_teleport(to, ticks))
    }
}

/// Turns from one angle in radians to another the short way round. The result is not wrapped.
///
/// ```
/// let halfway = hecsync::lerp_angle(350f64.to_radians(), 10f64.to_radians(), 0.5);
/// assert!((halfway.to_degrees() - 360.0).abs() < 1e-9);
/// ```
pub fn lerp_angle(from: f64, to: f64, t: f64) -> f64 {
    from + ((to - from + PI).rem_euclid(TAU) - PI) * t
}

/// Turns from one unit quaternion to another the short way round, at a constant speed.
///
/// ```
/// // These are one rotation, so nothing turns.
/// assert_eq!(hecsync::slerp([0.0, 0.0, 0.0, 1.0], [0.0, 0.0, 0.0, -1.0], 0.5), [0.0, 0.0, 0.0, 1.0]);
/// ```
pub fn slerp(from: [f32; 4], to: [f32; 4], t: f64) -> [f32; 4] {
    let (from, to) = (from.map(f64::from), to.map(f64::from));
    let dot = |a: [f64; 4], b: [f64; 4]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
    let cosine = dot(from, to);
    let angle = cosine.abs().min(1.0).acos();
    // The weights' common divisor is left to the normalisation.
    let weight = |t: f64| if angle < 1e-4 { t } else { (angle * t).sin() };
    let (near, far) = (weight(1.0 - t), weight(t) * cosine.signum());
    let sum = std::array::from_fn(|index| from[index] * near + to[index] * far);
    let length = dot(sum, sum).sqrt().max(f64::MIN_POSITIVE);
    sum.map(|part| (part / length) as f32)
}

#[cfg(feature = "glam")]
mod glam_types {
    use super::{Interpolate, slerp};

    macro_rules! by_axis {
        ($($name:ident),*) => {$(
            impl Interpolate for glam::$name {
                fn interpolate(&self, to: &Self, t: f64) -> Self {
                    Self::from_array(self.to_array().interpolate(&to.to_array(), t))
                }
            }
        )*};
    }

    by_axis!(Vec2, Vec3, Vec3A, Vec4, DVec2, DVec3, DVec4);

    impl Interpolate for glam::Quat {
        fn interpolate(&self, to: &Self, t: f64) -> Self {
            Self::from_array(slerp(self.to_array(), to.to_array(), t))
        }
    }
}
