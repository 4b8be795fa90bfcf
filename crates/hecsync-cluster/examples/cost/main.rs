//! Measures what a cluster costs. Each node and relay is a process of its own, around a
//! `nats-server`. Give `observers` or `nodes` for one part alone.

mod nodes;
mod observers;

use std::env;
use std::error::Error;
use std::io::{BufRead, BufReader, Lines};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, SystemTime};

type Outcome<T = ()> = Result<T, Box<dyn Error>>;

const PATIENCE: Duration = Duration::from_secs(120);

/// By the machine's clock, which all processes share.
fn micros() -> u64 {
    SystemTime::UNIX_EPOCH
        .elapsed()
        .map_or(0, |time| time.as_micros() as u64)
}

fn quantile(values: &mut [f64], share: f64) -> f64 {
    values.sort_by(f64::total_cmp);
    values
        .get((values.len() as f64 * share) as usize)
        .copied()
        .unwrap_or(f64::NAN)
}

/// This program in another role.
struct Role(Child, Lines<BufReader<ChildStdout>>);

impl Role {
    fn start(role: &str, url: &str, numbers: impl IntoIterator<Item = usize>) -> Outcome<Self> {
        let mut command = Command::new(env::current_exe()?);
        let mut child = command
            .args([role, url])
            .args(numbers.into_iter().map(|number| number.to_string()))
            .stdout(Stdio::piped())
            .spawn()?;
        let output = BufReader::new(child.stdout.take().ok_or("no output")?);
        Ok(Self(child, output.lines()))
    }

    /// The numbers on its next line.
    fn figures(&mut self) -> Outcome<Vec<f64>> {
        Ok(self
            .line()?
            .split(' ')
            .map(str::parse)
            .collect::<Result<_, _>>()?)
    }

    fn line(&mut self) -> Outcome<String> {
        Ok(self.1.next().ok_or("a process failed")??)
    }
}

impl Drop for Role {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn main() -> Outcome {
    let arguments: Vec<_> = env::args().skip(1).collect();
    match &arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [] => observers::measure().and_then(|()| nodes::measure()),
        ["observers"] => observers::measure(),
        ["nodes"] => nodes::measure(),
        ["node", url, observers] => observers::be_node(url, observers.parse()?),
        ["relay", url, observers] => observers::be_relay(url, observers.parse()?),
        ["server", _, observers] => observers::be_server(observers.parse()?),
        ["part", url, number, nodes] => nodes::be_part(url, number.parse()?, nodes.parse()?),
        ["sender", url, number, count] => nodes::be_sender(url, number.parse()?, count.parse()?),
        _ => Err("this takes `observers`, `nodes` or nothing".into()),
    }
}
