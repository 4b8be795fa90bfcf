//! Tables in files, written a part at a time.

mod csv;
mod parquet;

use std::{collections::HashSet, fs::File};

use hecsync::table::Table;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    Csv,
    Parquet,
}

pub trait TableWriter {
    /// Appends the table's rows.
    fn write(&mut self, table: &Table) -> anyhow::Result<()>;
    fn finish(self: Box<Self>) -> anyhow::Result<()>;
}

impl Format {
    /// Starts a file with the columns of `table`.
    pub fn start(self, file: File, table: &Table) -> anyhow::Result<Box<dyn TableWriter>> {
        Ok(match self {
            Self::Csv => Box::new(csv::Writer::new(file, table)?),
            Self::Parquet => Box::new(parquet::Writer::new(file, table)?),
        })
    }

    /// A file name for a component, whose own name may be any text. No two that `taken` has seen
    /// are the same, even where letter case does not count.
    pub fn file_name(self, component: &str, taken: &mut HashSet<String>) -> String {
        const MAX_CHARS: usize = 50;
        let plain = |c: char| {
            if c.is_alphanumeric() || c == '-' {
                c
            } else {
                '_'
            }
        };
        let stem: String = component.chars().take(MAX_CHARS).map(plain).collect();
        let (mut name, mut copies) = (stem.clone(), 1);
        while name.is_empty() || !taken.insert(name.to_lowercase()) {
            copies += 1;
            name = format!("{stem}-{copies}");
        }
        match self {
            Self::Csv => name + ".csv",
            Self::Parquet => name + ".parquet",
        }
    }
}
