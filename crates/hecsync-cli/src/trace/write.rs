//! The clean form of a trace.

use std::{
    fmt::Write as _,
    io::{self, Write},
};

use super::Row;

/// An `f64` holds this many decimal digits; any more would print its rounding error.
const SIGNIFICANT_DIGITS: usize = 15;

/// Writes `tick,id,x,y,z` rows in metres, without trailing zeros.
pub struct Writer<W> {
    out: W,
    decimals: usize,
    text: String,
}

impl<W: Write> Writer<W> {
    /// Writes the header. Coordinates keep every digit that a multiple of `step` can have,
    /// or every digit that they hold if there is no step.
    pub fn new(mut out: W, step: Option<f64>) -> io::Result<Self> {
        out.write_all(b"tick,id,x,y,z\n")?;
        let mut writer = Self {
            out,
            decimals: SIGNIFICANT_DIGITS,
            text: String::new(),
        };
        if let Some(step) = step {
            writer.set_step(step);
        }
        Ok(writer)
    }

    /// Changes the step, for a stream that states it after the header has been written.
    pub fn set_step(&mut self, step: f64) {
        let step = step.to_string();
        self.decimals = step.split_once('.').map_or(0, |(_, digits)| digits.len());
    }

    /// Writes rows in the order given, in one write.
    pub fn write(&mut self, rows: &[Row]) -> io::Result<()> {
        self.text.clear();
        for row in rows {
            // Writing to a `String` cannot fail.
            let _ = write!(self.text, "{},{}", row.tick, row.id);
            for metres in row.position {
                self.push_coordinate(metres);
            }
            self.text.push('\n');
        }
        self.out.write_all(self.text.as_bytes())
    }

    fn push_coordinate(&mut self, metres: f64) {
        let whole_digits = (metres.abs() as u64)
            .checked_ilog10()
            .map_or(0, |log| log + 1);
        let decimals = self
            .decimals
            .min(SIGNIFICANT_DIGITS.saturating_sub(whole_digits as usize));
        let _ = write!(self.text, ",{metres:.decimals$}");
        if decimals > 0 {
            let trimmed = self.text.trim_end_matches('0').trim_end_matches('.');
            self.text.truncate(trimmed.len());
        }
        if self.text.ends_with(",-0") {
            self.text.remove(self.text.len() - 2);
        }
    }

    /// Flushes what has been written.
    pub fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}
