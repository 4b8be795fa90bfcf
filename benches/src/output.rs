//! Tables and JSON on disk.

use std::{fs, path::PathBuf, thread};

use anyhow::Context;
use serde_json::{Value, json};

#[derive(clap::Args)]
pub struct Output {
    /// The folder for the table, the JSON and the charts
    #[arg(long, value_name = "FOLDER", default_value = "target/bench")]
    out: PathBuf,
}

impl Output {
    pub fn write(&self, name: &str, contents: &str) -> anyhow::Result<()> {
        let path = self.out.join(name);
        fs::create_dir_all(&self.out)
            .and_then(|()| fs::write(&path, contents))
            .with_context(|| format!("cannot write {}", path.display()))?;
        eprintln!("wrote {}", path.display());
        Ok(())
    }

    /// Prints the tables, and writes them and the results as `NAME.md` and `NAME.json`.
    pub fn report(&self, name: &str, tables: &[Table], results: &Value) -> anyhow::Result<()> {
        let machine = machine();
        let tables: Vec<_> = tables.iter().map(|table| table.0.as_str()).collect();
        let text = format!("{}\nMeasured on {machine}.\n", tables.join("\n"));
        print!("{text}");
        self.write(&format!("{name}.md"), &text)?;
        let json = json!({ "machine": machine, "results": results });
        self.write(&format!("{name}.json"), &format!("{json:#}\n"))
    }
}

fn machine() -> String {
    let cpus = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let model = cpus
        .lines()
        .find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    format!(
        "{}, {} logical cores, {}",
        model.map_or(std::env::consts::ARCH, |(_, model)| model),
        cores(),
        std::env::consts::OS
    )
}

pub fn cores() -> usize {
    thread::available_parallelism().map_or(1, usize::from)
}

/// A Markdown table: a column of names, then columns of figures.
pub struct Table(String);

impl Table {
    pub fn new(header: &[&str]) -> Self {
        let rule = "--:|".repeat(header.len() - 1);
        Self(format!("| {} |\n|---|{rule}\n", header.join(" | ")))
    }

    pub fn row(&mut self, cells: &[String]) {
        self.0 += &format!("| {} |\n", cells.join(" | "));
    }
}

/// Three significant digits, or all the whole ones.
pub fn figure(value: f64) -> String {
    if !value.is_normal() {
        return value.to_string();
    }
    let decimals = (2.0 - value.abs().log10().floor()).max(0.0) as usize;
    format!("{value:.decimals$}")
}
