//! A recording's playback, as the page sees and steers it.

/// Where a recording's playback is.
pub struct Timeline {
    pub first: u64,
    pub last: u64,
    pub playing: bool,
    /// `None` until the first page starts the playback, so that no tick goes by unseen.
    pub speed: Option<f64>,
    pub problem: Option<String>,
}

/// What the page asks of a recording's playback.
pub enum Control {
    Seek(u64),
    /// At this multiple of the recorded rate.
    Play(f64),
    Pause,
}
