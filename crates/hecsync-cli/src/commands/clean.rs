//! `hecsync clean`

use std::{io, path::PathBuf};

use hecsync_cli::trace::{self, ColumnNames};

use crate::source;

/// Print a trace in the clean form, to see how it is read
#[derive(clap::Args)]
#[command(after_help = "Examples:
  hecsync clean walkers.txt > walkers.csv
  hecsync clean cars.csv --columns tick=Frame_Number,id=Vehicle_ID,x=Local_X,y=Local_Y")]
pub struct Args {
    /// The trace to read
    file: PathBuf,
    /// The trace's names or numbers for tick (or time), id, x, y and z, such as time=t,x=Local_X
    #[arg(long, value_name = "NAMES")]
    columns: Option<ColumnNames>,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let trace = source::read_trace(&args.file, args.columns.as_ref())?;
    let mut writer = trace::Writer::new(io::stdout().lock(), None)?;
    for rows in trace.rows().chunks(4096) {
        writer.write_named(rows, |id| trace.name(id))?;
    }
    Ok(writer.flush()?)
}
