//! A broker of one's own, for examples and tests.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader};
use std::net::SocketAddr;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

/// Debian puts it where an ordinary user's `PATH` does not look.
const PROGRAMS: [&str; 2] = ["nats-server", "/usr/sbin/nats-server"];
const START_TIMEOUT: Duration = Duration::from_secs(20);
const LISTENING: &str = "Listening for client connections on ";

/// A `nats-server` process on a free loopback port, which is killed when this is dropped.
///
/// ```no_run
/// use hecsync_cluster::{ClusterSettings, LocalBroker, Relay};
///
/// let broker = LocalBroker::start()?;
/// let relay = Relay::bind(ClusterSettings::new(broker.url()), "127.0.0.1:0")?;
/// # Ok::<(), hecsync_cluster::ClusterError>(())
/// ```
#[derive(Debug)]
pub struct LocalBroker {
    child: Child,
    addr: SocketAddr,
    arguments: Vec<OsString>,
}

impl LocalBroker {
    /// Starts the `nats-server` on the `PATH` or in `/usr/sbin`, and waits until it listens.
    pub fn start() -> io::Result<Self> {
        Self::start_with::<&str>([])
    }

    /// Like [`start`](Self::start), with more arguments for the program.
    pub fn start_with<A: Into<OsString>>(
        arguments: impl IntoIterator<Item = A>,
    ) -> io::Result<Self> {
        let arguments: Vec<_> = arguments.into_iter().map(Into::into).collect();
        let (child, addr) = launch("-1", &arguments)?;
        Ok(Self {
            child,
            addr,
            arguments,
        })
    }

    /// Where it listens.
    pub fn addr(&self) -> SocketAddr {
        self.addr
    }

    /// The id of its process, for a signal or a measurement.
    pub fn process_id(&self) -> u32 {
        self.child.id()
    }

    /// Its URL, for [`ClusterSettings::new`](crate::ClusterSettings::new).
    pub fn url(&self) -> String {
        format!("nats://{}", self.addr)
    }

    /// Kills the process, without warning to its clients.
    pub fn kill(&mut self) {
        kill(&mut self.child);
    }

    /// Kills the process if it runs, and starts another on the same port.
    pub fn restart(&mut self) -> io::Result<()> {
        self.kill();
        (self.child, _) = launch(&self.addr.port().to_string(), &self.arguments)?;
        Ok(())
    }
}

impl Drop for LocalBroker {
    fn drop(&mut self) {
        self.kill();
    }
}

fn kill(child: &mut Child) {
    // Both fail only if it has ended already.
    let _ = child.kill();
    let _ = child.wait();
}

fn launch(port: &str, arguments: &[OsString]) -> io::Result<(Child, SocketAddr)> {
    let spawn = |program| {
        let mut command = Command::new(program);
        command
            .args(arguments)
            .args(["--addr", "127.0.0.1", "--port", port]);
        command
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()
    };
    let mut child = spawn(PROGRAMS[0])
        .or_else(|_| spawn(PROGRAMS[1]))
        .map_err(|error| {
            let what = format!("cannot run nats-server, from the PATH or /usr/sbin: {error}");
            io::Error::new(error.kind(), what)
        })?;
    let (log, (report, outcome)) = (child.stderr.take(), std::sync::mpsc::sync_channel(1));
    // It reads on to the end, so that the broker never blocks on its log.
    std::thread::spawn(move || {
        let mut last = String::new();
        for line in log
            .into_iter()
            .flat_map(|log| BufReader::new(log).lines().map_while(Result::ok))
        {
            if let Some(addr) = line
                .split_once(LISTENING)
                .and_then(|(_, addr)| addr.trim().parse().ok())
            {
                let _ = report.try_send(Ok(addr));
            }
            last = line;
        }
        let _ = report.try_send(Err(last));
    });
    match outcome
        .recv_timeout(START_TIMEOUT)
        .unwrap_or_else(|error| Err(error.to_string()))
    {
        Ok(addr) => Ok((child, addr)),
        Err(cause) => {
            kill(&mut child);
            Err(io::Error::other(format!(
                "nats-server did not start: {cause}"
            )))
        }
    }
}
