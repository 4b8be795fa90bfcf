//! The leaves of a schema that live in lanes: their layout and packed form.

use std::fmt;

use super::quantise::{Grid, mask, sign_extend};
use super::{DecodeError, Unpacker};
use crate::bits::{BitWriter, unzigzag, zigzag};

/// The most lanes that one scalar takes.
pub(super) const MAX_SCALAR_LANES: usize = 8;

/// A number, or something as small, in a [`Schema`](super::Schema).
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub enum Scalar {
    /// A `bool`.
    Bool,
    /// A `char`.
    Char,
    /// A [`NetId`](super::NetId).
    NetId,
    /// An integer.
    Int {
        /// The bits of the Rust type.
        width: u32,
        /// Whether it can be negative.
        signed: bool,
        /// The bits that usual values fit in, at most 32.
        bits: u32,
    },
    /// A bit-exact float.
    Float {
        /// 32 or 64.
        width: u32,
    },
    /// A float rounded to a multiple of a step.
    Quantised {
        /// 32 or 64.
        width: u32,
        /// The distance between neighbouring values.
        step: f64,
    },
    /// Radians, modulo a turn.
    Angle {
        /// 32 or 64.
        width: u32,
        /// A turn has `2^bits` steps.
        bits: u32,
    },
    /// A rotation as four `f32`, in the order x, y, z, w.
    Quat {
        /// The bits of each of the three smallest parts.
        bits: u32,
    },
}

impl Scalar {
    /// What is wrong with the parameters, if anything.
    pub(super) const fn fault(self) -> Option<&'static str> {
        match self {
            Self::Int { width, .. } if !matches!(width, 8 | 16 | 32 | 64 | 128) => {
                Some("an integer must have 8, 16, 32, 64 or 128 bits")
            }
            Self::Int { width, bits, .. } if bits == 0 || bits > 32 || bits > width => {
                Some("`bits` must lie between 1 and 32, and not exceed the integer's width")
            }
            Self::Float { width } | Self::Quantised { width, .. } | Self::Angle { width, .. }
                if !matches!(width, 32 | 64) =>
            {
                Some("a float must have 32 or 64 bits")
            }
            Self::Quantised { step, .. } if !Grid::allows(step) => {
                Some("`step` must lie between 1e-30 and 1e30")
            }
            Self::Angle {
                bits: ..2 | 25.., ..
            } => Some("an angle must have 2 to 24 bits"),
            Self::Quat { bits: ..6 | 21.. } => Some("a quaternion must have 6 to 20 bits"),
            _ => None,
        }
    }

    /// Evaluated at compile time for Rust types, where a fault becomes a compile error.
    pub(super) const fn lane_count(self) -> usize {
        if let Some(fault) = self.fault() {
            panic!("{}", fault);
        }
        (match self {
            Self::Bool | Self::Char => 1,
            Self::NetId => 2,
            Self::Int { width, bits, .. } => 1 + (width - bits).div_ceil(32),
            Self::Float { width } | Self::Quantised { width, .. } => width / 32,
            Self::Angle { width, .. } => 1 + width / 32,
            Self::Quat { .. } => 8,
        }) as usize
    }

    /// The number of leading lanes that are not rare.
    #[inline(always)]
    pub(super) fn usual_lanes(self) -> usize {
        match self {
            Self::Float { width } => width as usize / 32,
            Self::Quat { .. } => 4,
            _ => 1,
        }
    }

    #[inline(always)]
    pub(super) fn lane_bits(self, lane: usize) -> u32 {
        match (self, lane as u32) {
            (Self::Bool, _) => 1,
            (Self::Char, _) => 21,
            (Self::Quat { .. }, 0) => 3,
            (Self::Int { bits, .. } | Self::Angle { bits, .. }, 0) => bits,
            (Self::Quat { bits }, 1..4) => bits,
            (Self::Int { width, bits, .. }, lane) => (width - bits - 32 * (lane - 1)).min(32),
            _ => 32,
        }
    }

    #[inline(always)]
    fn code(self) -> Code {
        match self {
            Self::Char | Self::NetId => Code::Unsigned,
            Self::Quantised { .. } => Code::Signed,
            Self::Int {
                width,
                signed,
                bits,
            } if width > 8 && bits == width.min(32) => {
                if signed {
                    Code::Signed
                } else {
                    Code::Unsigned
                }
            }
            _ => Code::Fixed,
        }
    }

    #[inline(always)]
    pub(super) fn pack(self, lanes: &[u32], w: &mut BitWriter) {
        let (usual, rare) = lanes.split_at(self.usual_lanes());
        for (index, &lane) in usual.iter().enumerate() {
            let bits = self.lane_bits(index);
            match self.code() {
                Code::Fixed => w.put(lane.into(), bits),
                Code::Unsigned => w.number(lane.into()),
                Code::Signed => w.number(zigzag(sign_extend(lane, bits)).into()),
            }
        }
        if rare.iter().any(|&lane| lane != 0) {
            w.flag(true);
            rare.iter().for_each(|&lane| w.number(lane.into()));
        } else if !rare.is_empty() {
            w.flag(false);
        }
    }

    /// Fills `lanes`, which start as zeros.
    #[inline(always)]
    pub(super) fn unpack(self, r: &mut Unpacker<'_>, lanes: &mut [u32]) -> Result<(), DecodeError> {
        let (usual, rare) = lanes.split_at_mut(self.usual_lanes());
        for (index, lane) in usual.iter_mut().enumerate() {
            let bits = self.lane_bits(index);
            *lane = match self.code() {
                Code::Fixed => r.fixed(bits)?,
                Code::Unsigned => r.number(bits)?,
                Code::Signed => unzigzag(r.number(bits)?) as u32 & mask(bits),
            };
        }
        if !rare.is_empty() && r.fixed(1)? == 1 {
            for (index, lane) in rare.iter_mut().enumerate() {
                *lane = r.number(self.lane_bits(usual.len() + index))?;
            }
        }
        Ok(())
    }
}

/// How the usual lanes of a scalar are packed.
enum Code {
    Fixed,
    Unsigned,
    Signed,
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Bool => f.write_str("bool"),
            Self::Char => f.write_str("char"),
            Self::NetId => f.write_str("NetId"),
            Self::Int {
                width,
                signed,
                bits,
            } => {
                write!(f, "{}{width}", if signed { 'i' } else { 'u' })?;
                if bits == width.min(32) {
                    Ok(())
                } else {
                    write!(f, " in {bits} bits")
                }
            }
            Self::Float { width } => write!(f, "f{width}"),
            Self::Quantised { width, step } => write!(f, "f{width} with step {step:?}"),
            Self::Angle { width, bits } => write!(f, "f{width} angle in {bits} bits"),
            Self::Quat { bits } => write!(f, "quaternion in {bits} bits"),
        }
    }
}
