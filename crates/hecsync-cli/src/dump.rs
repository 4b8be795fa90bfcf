//! `--dump`: an observer's world as a clean trace.

use std::{
    fs::File,
    io::{self, Write},
    path::{Path, PathBuf},
};

use anyhow::Context;
use hecsync::Client;

use crate::{
    failure::bad_input,
    output,
    position::{self, PositionExtractor},
    trace::Writer,
};

pub struct Dump {
    path: PathBuf,
    writer: Writer<Box<dyn Write>>,
}

fn is_standard_output(path: &Path) -> bool {
    path == Path::new("-")
}

/// Prints a command's result: on standard output, unless the dump goes there.
pub fn report(dump: Option<&Path>, text: &str) -> io::Result<()> {
    if dump.is_some_and(is_standard_output) {
        writeln!(io::stderr(), "{text}")
    } else {
        writeln!(io::stdout(), "{text}")
    }
}

impl Dump {
    /// Creates the file, unless that would overwrite `input`.
    pub fn create(path: &Path, input: Option<&Path>) -> anyhow::Result<Self> {
        output::protect("--dump", path, input)?;
        let out: Box<dyn Write> = if is_standard_output(path) {
            Box::new(io::stdout())
        } else {
            let file =
                File::create(path).with_context(|| format!("cannot create {}", path.display()));
            Box::new(file.map_err(bad_input)?)
        };
        let mut writer = Writer::new(out, None)?;
        writer.flush()?;
        Ok(Self {
            path: path.into(),
            writer,
        })
    }

    /// Writes one tick and flushes it, so that the file always ends with a whole tick.
    pub fn write(
        &mut self,
        client: &Client,
        extractor: &PositionExtractor,
        tick: u64,
    ) -> anyhow::Result<()> {
        if let Some(step) = extractor.step(client) {
            self.writer.set_step(step);
        }
        let (rows, names) = (
            extractor.rows(client, tick)?,
            position::source_names(client),
        );
        let written = self
            .writer
            .write_named(&rows, |id| names.get(&id).map(String::as_str));
        written
            .and_then(|()| self.writer.flush())
            .with_context(|| format!("cannot write {}", self.path.display()))
    }
}
