//! Tables and JSON on disk.

use std::{
    fs,
    path::{Path, PathBuf},
    thread,
};

use anyhow::Context;
use serde_json::{Value, json};

use crate::programs::repository;

/// The pages in which a line such as `<!-- table: threads -->` comes before a table of ours.
const PAGES: [&str; 2] = ["README.md", "docs/performance.md"];

#[derive(clap::Args)]
pub struct Output {
    /// The folder for the table, the JSON and the charts
    #[arg(long, value_name = "FOLDER", default_value = "target/bench")]
    out: PathBuf,
    /// Also replace the tables and charts in the docs with those of this run
    #[arg(long)]
    update_docs: bool,
}

impl Output {
    fn write(&self, name: &str, contents: &str) -> anyhow::Result<()> {
        fs::create_dir_all(&self.out)
            .with_context(|| format!("cannot create {}", self.out.display()))?;
        write(&self.out.join(name), contents)
    }

    pub fn write_chart(&self, name: &str, svg: &str) -> anyhow::Result<()> {
        if self.update_docs {
            write(&repository().join("docs/charts").join(name), svg)?;
        }
        self.write(name, svg)
    }

    /// Puts the tables into the pages that name them, if that was asked for.
    pub fn update_docs(&self, tables: &[Table]) -> anyhow::Result<()> {
        for page in PAGES.into_iter().filter(|_| self.update_docs) {
            let path = repository().join(page);
            let text = fs::read_to_string(&path).with_context(|| format!("cannot read {page}"))?;
            write(
                &path,
                &tables
                    .iter()
                    .fold(text, |text, table| table.replace_in(text)),
            )?;
        }
        Ok(())
    }

    /// Prints the tables, and writes them and the results as `NAME.md` and `NAME.json`.
    pub fn report(&self, name: &str, tables: &[Table], results: &Value) -> anyhow::Result<()> {
        let machine = machine();
        let tables: Vec<_> = tables.iter().map(Table::markdown).collect();
        let text = format!("{}\nMeasured on {machine}.\n", tables.join("\n"));
        print!("{text}");
        self.write(&format!("{name}.md"), &text)?;
        let json = json!({ "machine": machine, "results": results });
        self.write(&format!("{name}.json"), &format!("{json:#}\n"))
    }
}

fn write(path: &Path, contents: &str) -> anyhow::Result<()> {
    fs::write(path, contents).with_context(|| format!("cannot write {}", path.display()))?;
    eprintln!("wrote {}", path.display());
    Ok(())
}

pub fn machine() -> String {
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
pub struct Table {
    /// The comment that names it in a page, if it has a name.
    label: String,
    header: String,
    rows: String,
}

impl Table {
    pub fn new(header: &[&str]) -> Self {
        let rule = "--:|".repeat(header.len() - 1);
        Self {
            label: String::new(),
            header: format!("| {} |\n|---|{rule}\n", header.join(" | ")),
            rows: String::new(),
        }
    }

    pub fn named(mut self, name: &str) -> Self {
        self.label = format!("<!-- table: {name} -->\n");
        self
    }

    pub fn row(&mut self, cells: &[String]) {
        self.rows += &format!("| {} |\n", cells.join(" | "));
    }

    pub fn has_rows(&self) -> bool {
        !self.rows.is_empty()
    }

    fn markdown(&self) -> String {
        format!("{}{}{}", self.label, self.header, self.rows)
    }

    /// The page, with this table in place of the one that has its name.
    fn replace_in(&self, page: String) -> String {
        match page.split_once(&self.label) {
            Some((before, after)) if !self.label.is_empty() => {
                let rest = after
                    .split_inclusive('\n')
                    .skip_while(|line| line.starts_with('|'));
                format!("{before}{}{}", self.markdown(), rest.collect::<String>())
            }
            _ => page,
        }
    }
}

/// Three significant digits, or all the whole ones in groups of three.
pub fn figure(value: f64) -> String {
    if !value.is_normal() {
        return value.to_string();
    }
    let decimals = (2.0 - value.abs().log10().floor()).max(0.0) as usize;
    let mut text = format!("{value:.decimals$}");
    let mut digits = text.find('.').unwrap_or(text.len());
    while digits > 3 + usize::from(value < 0.0) {
        digits -= 3;
        text.insert(digits, ',');
    }
    text
}
