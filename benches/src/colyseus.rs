//! Runs Colyseus, under Node, on a recording of a workload's motion.

use std::{
    io::Write,
    path::PathBuf,
    process::{Command, Stdio},
};

use anyhow::Context;
use hecsync_sim::workload::{Body, Motion, Workload};
use serde_json::json;

use crate::programs::{Figures, output_of, repository, stdout_of};

/// Ticks, or joins. The warm-up also lets V8 compile the hot code.
#[derive(Clone, Copy)]
pub struct Length {
    pub warm_up: u32,
    pub ticks: u32,
}

pub struct Colyseus {
    folder: PathBuf,
}

impl Colyseus {
    /// Installs it from npm, unless it is there.
    pub fn install() -> anyhow::Result<Self> {
        let folder = repository().join("benches/colyseus");
        if !folder.join("node_modules/@colyseus/schema").exists() {
            let arguments = ["ci", "--omit=dev", "--no-audit", "--no-fund"];
            output_of(Command::new("npm").args(arguments).current_dir(&folder))?;
        }
        Ok(Self { folder })
    }

    pub fn measure(&self, workload: &str, length: Length) -> anyhow::Result<Figures> {
        let workload = Workload::named(workload).context("no such workload")?;
        let recording = record(&workload, length);
        let mut node = Command::new("node");
        // With room to spare, it collects garbage less often.
        node.args(["--max-semi-space-size=64", "--max-old-space-size=8192"])
            .arg(self.folder.join("src/main.js"))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let mut child = node.spawn().context("cannot start node")?;
        let written = (child.stdin.take()).map(|mut stdin| stdin.write_all(&recording));
        let output = stdout_of(&node, child.wait_with_output())?;
        written.transpose()?;
        Figures::parse(&output)
    }
}

/// A line of JSON, then every body, then the movers' bodies after each step.
fn record(workload: &Workload, length: Length) -> Vec<u8> {
    let mut motion = Motion::new(workload);
    let header = json!({
        "workload": workload.name,
        "entities": workload.entities,
        "observers": workload.observers,
        "side": workload.side_metres,
        "range": workload.view_metres,
        "viewers": motion.viewers(),
        "movers": motion.movers(),
        "is_join": workload.is_join,
        "warm_up": length.warm_up,
        "ticks": length.ticks,
    });
    let mut bytes = format!("{header}\n").into_bytes();
    let mut write = |body: &Body| {
        let [x, y, z] = body.position;
        for value in [x, y, z, body.heading, body.health.into(), body.kind.into()] {
            bytes.extend_from_slice(&value.to_ne_bytes());
        }
    };
    motion.bodies().iter().for_each(&mut write);
    for _ in 0..length.warm_up + length.ticks {
        motion.step();
        (motion.movers().iter()).for_each(|&slot| write(&motion.bodies()[slot]));
    }
    bytes
}
