//! One row of a trace.

/// The largest tick a trace may hold. Milliseconds since 1970 fit.
pub const MAX_TICK: u64 = 1 << 47;

/// One entity at one tick.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Row {
    /// The tick, as the file numbers it.
    pub tick: u64,
    /// The entity, as the file numbers it.
    pub id: i64,
    /// Metres, always finite.
    pub position: [f64; 3],
}
