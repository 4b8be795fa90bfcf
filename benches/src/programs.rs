//! Building and running the two engines' benchmark programs, one process for each measurement.

use std::{
    env,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// One line of `--json` output, from either engine.
#[derive(Clone, Deserialize, Serialize)]
pub struct Figures {
    pub server_ms: f64,
    pub server_ms_p99: f64,
    pub client_ms: f64,
    pub bytes_per_observer_tick: f64,
    pub verified: bool,
    /// A digest of the workload's motion.
    pub motion: String,
    #[serde(flatten)]
    others: Map<String, Value>,
}

impl Figures {
    /// A figure that only one engine reports, or NaN.
    pub fn get(&self, name: &str) -> f64 {
        self.others
            .get(name)
            .and_then(Value::as_f64)
            .unwrap_or(f64::NAN)
    }

    /// The run with the median server time. `runs` must not be empty.
    pub fn median(runs: &[Self]) -> &Self {
        let mut runs: Vec<_> = runs.iter().collect();
        runs.sort_by(|a, b| a.server_ms.total_cmp(&b.server_ms));
        runs[runs.len() / 2]
    }
}

pub struct Program {
    path: PathBuf,
    subcommand: &'static [&'static str],
}

impl Program {
    pub fn hecsync(built: Option<&Path>) -> anyhow::Result<Self> {
        Ok(Self {
            path: built.map_or_else(
                || build("../crates/hecsync-cli/Cargo.toml"),
                |path| Ok(path.into()),
            )?,
            subcommand: &["bench", "--json"],
        })
    }

    pub fn peer(built: Option<&Path>) -> anyhow::Result<Self> {
        Ok(Self {
            path: built.map_or_else(|| build("peer/Cargo.toml"), |path| Ok(path.into()))?,
            subcommand: &[],
        })
    }

    /// Runs one workload. A run that was not verified is an error.
    pub fn measure(&self, arguments: &str) -> anyhow::Result<Figures> {
        let name = self.path.file_name().unwrap_or_default().display();
        eprintln!("{name} {arguments}");
        let mut command = Command::new(&self.path);
        command
            .args(self.subcommand)
            .args(arguments.split_whitespace());
        let figures: Figures = serde_json::from_str(&output_of(&mut command)?)?;
        ensure!(figures.verified, "{name} {arguments} was not verified");
        Ok(figures)
    }
}

/// Builds a package in release, and returns its executable.
fn build(manifest: &str) -> anyhow::Result<PathBuf> {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo
        .args([
            "build",
            "--release",
            "--message-format=json-render-diagnostics",
            "--manifest-path",
        ])
        .arg(Path::new(env!("CARGO_MANIFEST_DIR")).join(manifest));
    // `cargo run` sets these for us, and `ring` is built again whenever it sees them change.
    for name in env::vars_os().filter_map(|(name, _)| name.into_string().ok()) {
        if name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(name);
        }
    }
    let messages = output_of(&mut cargo)?;
    let mut messages = messages
        .lines()
        .filter_map(|line| serde_json::from_str::<Value>(line).ok());
    messages
        .find_map(|message| Some(message["executable"].as_str()?.into()))
        .with_context(|| format!("{manifest} built no executable"))
}

fn output_of(command: &mut Command) -> anyhow::Result<String> {
    let output = command.stderr(Stdio::inherit()).output();
    let output = output.with_context(|| format!("cannot start {command:?}"))?;
    ensure!(
        output.status.success(),
        "{command:?} ended with {}",
        output.status
    );
    Ok(String::from_utf8(output.stdout)?)
}
