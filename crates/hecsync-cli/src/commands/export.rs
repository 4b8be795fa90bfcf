//! `hecsync export`

use std::{
    collections::HashSet,
    fs::{self, File},
    io::{self, Write},
    path::PathBuf,
};

use anyhow::{Context, anyhow};
use hecsync::{Client, table::Table};
use indicatif::ProgressBar;

use crate::{
    export::{Format, TableWriter},
    failure::bad_input,
    interrupt, output,
    recorded::Selection,
};

/// Rows wait in memory until those of all tables take this much.
const MAX_WAITING_BYTES: usize = 8 << 20;

/// Write each component of a recording as a table
#[derive(clap::Args)]
#[command(after_help = "Examples:
  hecsync export run.hrec --out tables
  hecsync export run.hrec --out tables --format parquet --from 3000 --to 6000 --every 30")]
pub struct Args {
    /// The folder for the tables, such as Position.csv; it is created if need be
    #[arg(long, value_name = "FOLDER")]
    out: PathBuf,
    /// The tables' format
    #[arg(long, default_value = "csv")]
    format: Format,
    #[command(flatten)]
    selection: Selection,
}

struct Output {
    path: PathBuf,
    table: Table,
    writer: Box<dyn TableWriter>,
}

impl Output {
    fn write(&mut self) -> anyhow::Result<()> {
        if !self.table.is_empty() {
            let written = self.writer.write(&self.table);
            self.table.clear();
            written.with_context(|| format!("cannot write {}", self.path.display()))?;
        }
        Ok(())
    }

    fn finish(mut self) -> anyhow::Result<()> {
        self.write()?;
        (self.writer.finish()).with_context(|| format!("cannot write {}", self.path.display()))
    }
}

fn create_outputs(args: &Args, client: &Client) -> anyhow::Result<Vec<Output>> {
    fs::create_dir_all(&args.out)
        .with_context(|| format!("cannot create {}", args.out.display()))?;
    let (mut outputs, mut taken, protocol) = (Vec::new(), HashSet::new(), client.protocol());
    for name in protocol.components().iter().map(|info| info.name()) {
        let path = args.out.join(args.format.file_name(name, &mut taken));
        output::protect("--out", &path, Some(&args.selection.file))?;
        let table = Table::new(protocol, name).context("a component has no table")?;
        let file =
            File::create(&path).with_context(|| format!("cannot create {}", path.display()))?;
        let writer = args.format.start(file, &table)?;
        outputs.push(Output {
            path,
            table,
            writer,
        });
    }
    Ok(outputs)
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let mut recorded = args.selection.open()?;
    interrupt::catch()?;
    let mut outputs = create_outputs(args, recorded.playback.client()).map_err(bad_input)?;
    let (count, first) = (outputs.len(), recorded.tick().unwrap_or(0));
    let bar = ProgressBar::new(recorded.last_tick().saturating_sub(first));
    let exported = recorded.for_each(|client, tick| {
        for Output { path, table, .. } in &mut outputs {
            let failure = |error| bad_input(anyhow!("{}, tick {tick}: {error}", path.display()));
            table.append(client, tick).map_err(failure)?;
        }
        if outputs
            .iter()
            .map(|output| output.table.size_bytes())
            .sum::<usize>()
            > MAX_WAITING_BYTES
        {
            outputs.iter_mut().try_for_each(Output::write)?;
        }
        bar.set_position(tick - first);
        Ok(())
    });
    bar.finish_and_clear();
    // What came before any damage is kept, in valid files.
    let finished = Vec::from_iter(outputs.into_iter().map(Output::finish));
    let ticks = exported?;
    finished.into_iter().collect::<anyhow::Result<()>>()?;
    Ok(writeln!(
        io::stdout(),
        "exported {ticks}, as {count} tables in {}",
        args.out.display()
    )?)
}
