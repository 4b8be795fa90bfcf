//! Building and running the engines' benchmark programs, one process for each measurement.

use std::{
    env,
    ffi::OsStr,
    fs, io,
    path::{Path, PathBuf},
    process::{Command, Output, Stdio},
};

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// The commit of the first release.
const RELEASE: &str = "07217c5";

/// One line of `--json` output, from any engine.
#[derive(Clone, Deserialize, Serialize)]
pub struct Figures {
    pub server_ms: f64,
    pub bytes_per_observer_tick: f64,
    pub verified: bool,
    /// A digest of the workload's motion.
    pub motion: Option<String>,
    /// Only for a trace.
    pub delivery: Option<String>,
    #[serde(flatten)]
    others: Map<String, Value>,
}

impl Figures {
    /// A run that was not verified is an error.
    pub fn parse(line: &str) -> anyhow::Result<Self> {
        let figures: Self = serde_json::from_str(line)?;
        ensure!(figures.verified, "the run was not verified");
        Ok(figures)
    }

    /// A figure by its name in the JSON, or NaN if the engine does not report it.
    pub fn get(&self, name: &str) -> f64 {
        match name {
            "server_ms" => self.server_ms,
            "bytes_per_observer_tick" => self.bytes_per_observer_tick,
            _ => (self.others.get(name).and_then(Value::as_f64)).unwrap_or(f64::NAN),
        }
    }
}

pub struct Program {
    path: PathBuf,
    subcommand: &'static [&'static str],
}

impl Program {
    pub fn hecsync(built: Option<&Path>) -> anyhow::Result<Self> {
        Self::new(built, &["bench", "--json"], || {
            build(&repository().join("crates/hecsync-cli"), None)
        })
    }

    pub fn release(built: Option<&Path>) -> anyhow::Result<Self> {
        Self::new(built, &["bench", "--json"], || {
            let source = extract_release()?;
            // In a folder shared with this checkout, one program would replace the other.
            build(
                &source.join("crates/hecsync-cli"),
                Some(&source.join("target")),
            )
        })
    }

    pub fn replicon(built: Option<&Path>) -> anyhow::Result<Self> {
        Self::new(built, &[], || {
            build(&repository().join("benches/peer"), None)
        })
    }

    fn new(
        built: Option<&Path>,
        subcommand: &'static [&'static str],
        build: impl FnOnce() -> anyhow::Result<PathBuf>,
    ) -> anyhow::Result<Self> {
        let path = built.map_or_else(build, |path| Ok(path.into()))?;
        Ok(Self { path, subcommand })
    }

    /// Runs one workload.
    pub fn measure(&self, arguments: &str) -> anyhow::Result<Figures> {
        Figures::parse(&self.run(arguments.split_whitespace())?)
    }

    /// Runs a trace in each delivery.
    pub fn measure_trace(&self, path: &Path) -> anyhow::Result<Vec<Figures>> {
        let lines = self.run([Path::new("--trace"), path])?;
        lines.lines().map(Figures::parse).collect()
    }

    fn run(&self, arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> anyhow::Result<String> {
        output_of(
            Command::new(&self.path)
                .args(self.subcommand)
                .args(arguments),
        )
    }
}

pub fn repository() -> PathBuf {
    let benches = Path::new(env!("CARGO_MANIFEST_DIR"));
    benches.parent().unwrap_or(benches).into()
}

/// Copies the release's source out of the history, unless that is done, and returns its folder.
fn extract_release() -> anyhow::Result<PathBuf> {
    let source = repository().join(format!("target/release-{RELEASE}"));
    if !source.exists() {
        let (partial, archive) = (
            source.with_extension("partial"),
            source.with_extension("tar"),
        );
        fs::create_dir_all(&partial)?;
        let mut git = Command::new("git");
        git.args(["archive", RELEASE, "--output"]).arg(&archive);
        output_of(git.current_dir(repository()))
            .context("the release is built from the history, which a shallow clone lacks")?;
        output_of(
            Command::new("tar")
                .arg("-xf")
                .arg(&archive)
                .current_dir(&partial),
        )?;
        fs::remove_file(archive)?;
        fs::rename(partial, &source)?;
    }
    Ok(source)
}

/// Builds a package in release, and returns its executable.
fn build(package: &Path, target: Option<&Path>) -> anyhow::Result<PathBuf> {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo
        .args([
            "build",
            "--release",
            "--locked",
            "--message-format=json-render-diagnostics",
        ])
        .arg("--manifest-path")
        .arg(package.join("Cargo.toml"));
    if let Some(target) = target {
        cargo.arg("--target-dir").arg(target);
    }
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
        .with_context(|| format!("{} built no executable", package.display()))
}

pub fn output_of(command: &mut Command) -> anyhow::Result<String> {
    let output = command.stderr(Stdio::inherit()).output();
    stdout_of(command, output)
}

/// What a command printed, if it succeeded.
pub fn stdout_of(command: &Command, output: io::Result<Output>) -> anyhow::Result<String> {
    let output = output.with_context(|| format!("cannot start {command:?}"))?;
    ensure!(
        output.status.success(),
        "{command:?} ended with {}",
        output.status
    );
    Ok(String::from_utf8(output.stdout)?)
}
