//! Running the program, and comparing its dumps with their source.

use std::{
    collections::BTreeMap,
    env, fs,
    io::{BufRead, BufReader, Read},
    net::SocketAddr,
    path::{Path, PathBuf},
    process::{Child, ChildStdout, Command, Stdio},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use hecsync_cli::proxy::Proxy;
use hecsync_sim::Conditions;

/// Only a hang takes this long.
const PATIENCE: Duration = Duration::from_secs(300);

/// How far a guarded size may rise above the figure that its test states.
pub const GUARD_MARGIN: f64 = 1.02;

/// Positions by tick and id.
pub type Ticks = BTreeMap<u64, BTreeMap<i64, [f64; 3]>>;

/// A running `hecsync`, which is killed if the test ends first.
pub struct Process {
    child: Child,
    stdout: Option<BufReader<ChildStdout>>,
}

pub struct Ended {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Process {
    /// Takes flags separated by spaces, and then paths, which may contain them.
    pub fn start(flags: &str, paths: &[&Path]) -> Self {
        let mut child = Command::new(env!("CARGO_BIN_EXE_hecsync"))
            .args(flags.split_whitespace())
            .args(paths)
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let stdout = child.stdout.take().map(BufReader::new);
        Self { child, stdout }
    }

    /// Starts `serve` on a free port.
    pub fn serve(flags: &str, paths: &[&Path]) -> (Self, SocketAddr) {
        let mut server = Self::start(&format!("serve --listen 127.0.0.1:0 {flags}"), paths);
        let line = server.line();
        match line.strip_prefix("listening on ") {
            Some(address) => (server, address.trim().parse().unwrap()),
            None => panic!("the first line is {line:?}: {}", server.end().stderr),
        }
    }

    /// The next line of standard output.
    pub fn line(&mut self) -> String {
        let mut line = String::new();
        self.stdout.as_mut().unwrap().read_line(&mut line).unwrap();
        line
    }

    #[cfg(unix)]
    pub fn press_ctrl_c(&self) {
        let pid = nix::unistd::Pid::from_raw(self.child.id() as i32);
        nix::sys::signal::kill(pid, nix::sys::signal::SIGINT).unwrap();
    }

    /// Waits for exit code 0, and returns the most memory that it was seen to have had.
    #[cfg(target_os = "linux")]
    pub fn peak_kib(self) -> u64 {
        let (path, start) = (format!("/proc/{}/status", self.child.id()), Instant::now());
        let read = || {
            thread::sleep(Duration::from_millis(5));
            let status = fs::read_to_string(&path)
                .ok()
                .filter(|_| start.elapsed() < PATIENCE)?;
            status
                .split_once("VmHWM:")?
                .1
                .split_whitespace()
                .next()?
                .parse()
                .ok()
        };
        let peak = std::iter::from_fn(read).last().unwrap();
        self.succeed();
        peak
    }

    pub fn end(mut self) -> Ended {
        let stdout = read_all(self.stdout.take().unwrap());
        let stderr = read_all(self.child.stderr.take().unwrap());
        let start = Instant::now();
        let status = loop {
            if let Some(status) = self.child.try_wait().unwrap() {
                break status;
            }
            assert!(start.elapsed() < PATIENCE, "the program hangs");
            thread::sleep(Duration::from_millis(5));
        };
        Ended {
            code: status.code(),
            stdout: stdout.join().unwrap(),
            stderr: stderr.join().unwrap(),
        }
    }

    /// Waits for exit code 0, and returns standard output.
    #[track_caller]
    pub fn succeed(self) -> String {
        let ended = self.end();
        assert_eq!(ended.code, Some(0), "{}", ended.stderr);
        ended.stdout
    }

    /// Waits for this exit code, with this cause on standard error.
    #[track_caller]
    pub fn fail(self, code: i32, cause: &str) {
        let ended = self.end();
        assert_eq!(ended.code, Some(code), "{}", ended.stderr);
        assert!(ended.stderr.contains(cause), "{}", ended.stderr);
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn read_all(mut pipe: impl Read + Send + 'static) -> JoinHandle<String> {
    thread::spawn(move || {
        let mut text = String::new();
        pipe.read_to_string(&mut text).unwrap();
        text
    })
}

/// A path of this test's own, with no file at it.
pub fn scratch(name: &str) -> PathBuf {
    let test = thread::current()
        .name()
        .unwrap_or("test")
        .replace("::", "-");
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{test}-{name}"));
    let _ = fs::remove_file(&path);
    path
}

/// A file of the real traces, which are not part of the repository.
pub fn shared_data(name: &str) -> PathBuf {
    let beside = || Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared");
    let path = env::var_os("HECSYNC_SHARED")
        .map_or_else(beside, PathBuf::from)
        .join("data")
        .join(name);
    assert!(
        path.is_file(),
        "{} is missing; set HECSYNC_SHARED",
        path.display()
    );
    path
}

/// Walkers 500 km from the origin, at ticks 94 to 213. They come and go, and tick 150 is empty.
pub fn walkers() -> (PathBuf, Ticks) {
    let mut text = String::from("tick,id,x,y,z\n");
    for tick in (94..214u32).filter(|&tick| tick != 150) {
        for walker in (0..300u32).filter(|walker| (tick + walker) % 40 < 35) {
            let (angle, radius) = (f64::from(tick + 7 * walker) / 50.0, f64::from(walker) / 3.0);
            let (x, y) = (500_000.0 + radius * angle.cos(), radius * angle.sin());
            text += &format!(
                "{tick},{},{x:.4},{y:.4},{}\n",
                i64::from(walker) * 1_000 - 5_000,
                walker % 3
            );
        }
    }
    let path = scratch("walkers.csv");
    fs::write(&path, &text).unwrap();
    (path, parse_clean(&text))
}

/// Reads the clean form strictly, and without the program's own reader.
pub fn parse_clean(text: &str) -> Ticks {
    let rows = text.strip_prefix("tick,id,x,y,z\n").expect("a header");
    assert!(text.ends_with('\n'), "the last row is cut off");
    let (mut ticks, mut previous) = (Ticks::new(), None);
    for row in rows.lines() {
        let [tick, id, x, y, z] = row.split(',').collect::<Vec<_>>()[..] else {
            panic!("{row}");
        };
        let (tick, id) = (tick.parse().unwrap(), id.parse().unwrap());
        assert!(
            previous.replace((tick, id)) < Some((tick, id)),
            "{row} is out of order"
        );
        ticks
            .entry(tick)
            .or_default()
            .insert(id, [x, y, z].map(|axis| axis.parse().unwrap()));
    }
    ticks
}

/// Each dumped tick has just the source's entities, within half a step, and the last is there.
#[track_caller]
pub fn assert_ticks_match(dump: &Ticks, source: &Ticks, step: f64) {
    assert_eq!(dump.keys().last(), source.keys().last(), "the last tick");
    for (tick, copies) in dump {
        let lacking = |a: &BTreeMap<i64, _>, b: &BTreeMap<i64, _>| -> Vec<i64> {
            a.keys().copied().filter(|id| !b.contains_key(id)).collect()
        };
        let (missing, extra) = (
            lacking(&source[tick], copies),
            lacking(copies, &source[tick]),
        );
        assert!(
            missing.is_empty() && extra.is_empty(),
            "tick {tick} lacks {missing:?} and adds {extra:?}"
        );
        for (id, copy) in copies {
            for (a, b) in source[tick][id].iter().zip(copy) {
                let bound = step / 2.0 + 2.0 * f64::EPSILON * a.abs().max(b.abs());
                assert!(
                    (a - b).abs() <= bound,
                    "id {id} at tick {tick}: {a} became {b}"
                );
            }
        }
    }
}

/// Serves a trace to four `watch` processes: each delivery on a clean link, and at 20% loss with
/// reordering and duplication.
pub fn assert_arrives_in_every_way(flags: &str, trace: &Path, source: &Ticks) {
    let (server, address) = Process::serve(
        &format!("--rate 1000 --wait-for 4 {flags} --trace"),
        &[trace],
    );
    let faults = Conditions::default()
        .loss(0.2)
        .duplication(0.1)
        .jitter(Duration::from_millis(4));
    thread::scope(|scope| {
        for (seed, delivery) in [(1, "latest"), (2, "every-tick")] {
            for proxy in [None, Some(Proxy::start(address, faults, seed).unwrap())] {
                let name = format!("{delivery}, faults: {}", proxy.is_some());
                let watcher = move || {
                    let address = proxy.as_ref().map_or(address, Proxy::address);
                    let watch = Process::start(
                        &format!("watch {address} --delivery {delivery} --dump -"),
                        &[],
                    );
                    let dump = parse_clean(&watch.succeed());
                    assert_ticks_match(&dump, source, 0.01);
                    assert!(
                        delivery == "latest" || dump.keys().eq(source.keys()),
                        "a tick is missing"
                    );
                };
                thread::Builder::new()
                    .name(name)
                    .spawn_scoped(scope, watcher)
                    .unwrap();
            }
        }
    });
    server.succeed();
}
