//! The clean form of a trace.

use std::io::{self, Write};

use super::Row;
use crate::spreadsheet;

/// An `f64` holds this many decimal digits; any more would print its rounding error.
const SIGNIFICANT_DIGITS: usize = 15;

/// Writes `tick,id,x,y,z` rows in metres, without trailing zeros.
pub struct Writer<W> {
    out: W,
    decimals: usize,
}

impl<W: Write> Writer<W> {
    /// Writes the header. Coordinates keep every digit that a multiple of `step` can have,
    /// or every digit that they hold if there is no step.
    pub fn new(mut out: W, step: Option<f64>) -> io::Result<Self> {
        out.write_all(b"tick,id,x,y,z\n")?;
        let mut writer = Self {
            out,
            decimals: SIGNIFICANT_DIGITS,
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
        self.write_named(rows, |_| None)
    }

    /// Like [`write`](Self::write), with the text that `name` gives in place of an id.
    pub fn write_named<'a>(
        &mut self,
        rows: &[Row],
        name: impl Fn(i64) -> Option<&'a str>,
    ) -> io::Result<()> {
        let mut csv = csv::Writer::from_writer(Vec::new());
        for row in rows {
            let [x, y, z] = row.position.map(|metres| self.coordinate(metres));
            let id = name(row.id).map_or_else(
                || row.id.to_string(),
                |name| spreadsheet::as_text(name).into(),
            );
            csv.write_record([row.tick.to_string(), id, x, y, z])?;
        }
        csv.flush()?;
        self.out.write_all(csv.get_ref())
    }

    fn coordinate(&self, metres: f64) -> String {
        let whole_digits = (metres.abs() as u64)
            .checked_ilog10()
            .map_or(0, |log| log + 1);
        let decimals = self
            .decimals
            .min(SIGNIFICANT_DIGITS.saturating_sub(whole_digits as usize));
        let mut text = format!("{metres:.decimals$}");
        if decimals > 0 {
            text.truncate(text.trim_end_matches('0').trim_end_matches('.').len());
        }
        if text == "-0" { "0".into() } else { text }
    }

    /// Flushes what has been written.
    pub fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}
