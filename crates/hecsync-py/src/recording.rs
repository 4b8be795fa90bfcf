//! Reads one component of a recording, a part at a time.

use std::{
    fmt::Display,
    fs::File,
    io,
    path::{Path, PathBuf},
    sync::{Mutex, PoisonError},
    time::{Duration, Instant},
};

use hecsync::{Playback, PlaybackSettings, hecs::World, table::Table};
use pyo3::prelude::*;

use crate::{
    RecordingError,
    columns::{self, Buffers},
};

const MAX_PART_BYTES: usize = 8 << 20;
/// Python sees Ctrl-C only between parts.
const MAX_PART_TIME: Duration = Duration::from_millis(200);

fn unreadable(path: &Path, cause: impl Display) -> PyErr {
    RecordingError::new_err(format!("{}: {cause}", path.display()))
}

fn open(path: &Path) -> PyResult<Playback<File>> {
    let named =
        |error: io::Error| io::Error::new(error.kind(), format!("{}: {error}", path.display()));
    let file = File::open(path).map_err(named)?;
    Playback::open(file, PlaybackSettings::default()).map_err(|error| unreadable(path, error))
}

#[pyclass(frozen, get_all, module = "hecsync._native")]
pub struct Description {
    components: Vec<String>,
    first_and_last: Option<(u64, u64)>,
    is_cut_short: bool,
    has_trailing_data: bool,
}

#[pyfunction]
pub fn describe(py: Python<'_>, path: PathBuf) -> PyResult<Description> {
    let playback = py.detach(|| open(&path))?;
    Ok(Description {
        components: columns::names(playback.recorded_protocol()),
        first_and_last: playback.ticks().map(|ticks| ticks.into_inner()),
        is_cut_short: playback.is_cut_short(),
        has_trailing_data: playback.has_trailing_data(),
    })
}

/// The ticks of a Python range.
struct Ticks {
    start: u64,
    stop: u64,
    step: u64,
}

struct Cursor {
    path: PathBuf,
    playback: Playback<File>,
    world: World,
    table: Table,
    ticks: Ticks,
    /// Edits during a pause repeat a tick, which a table cannot.
    appended: Option<u64>,
    has_ended: bool,
}

impl Cursor {
    fn read_part(&mut self) -> PyResult<()> {
        let (began, Ticks { start, stop, step }) = (Instant::now(), &self.ticks);
        self.table.clear();
        while !self.has_ended
            && self.table.size_bytes() < MAX_PART_BYTES
            && began.elapsed() < MAX_PART_TIME
        {
            let client = self.playback.client();
            let Some(tick) = client.whole_tick().filter(|tick| tick < stop) else {
                self.has_ended = true;
                break;
            };
            let is_wanted = tick.checked_sub(*start).is_some_and(|gap| gap % step == 0);
            if is_wanted && self.appended.replace(tick) != Some(tick) {
                self.table
                    .append(client, tick)
                    .map_err(|error| unreadable(&self.path, error))?;
            }
            // Damage after the last wanted tick is of no concern.
            self.has_ended = tick + 1 == *stop
                || (self.playback.next_tick(&mut self.world))
                    .map_err(|error| unreadable(&self.path, error))?
                    .is_none();
        }
        Ok(())
    }
}

#[pyclass(frozen, module = "hecsync._native")]
pub struct Reader(Mutex<Cursor>);

#[pymethods]
impl Reader {
    #[new]
    fn new(
        py: Python<'_>,
        path: PathBuf,
        component: &str,
        ticks: (u64, u64, std::num::NonZeroU64),
    ) -> PyResult<Self> {
        let (start, stop, step) = (ticks.0, ticks.1, ticks.2.get());
        py.detach(|| {
            let (mut playback, mut world) = (open(&path)?, World::new());
            let table = columns::empty_table(playback.recorded_protocol(), component)?;
            playback
                .seek(start, &mut world)
                .map_err(|error| unreadable(&path, error))?;
            Ok(Self(Mutex::new(Cursor {
                path,
                playback,
                world,
                table,
                ticks: Ticks { start, stop, step },
                appended: None,
                has_ended: false,
            })))
        })
    }

    /// The next rows, which may be none, and whether they are the last.
    fn read(&self, py: Python<'_>) -> PyResult<(Vec<Buffers>, bool)> {
        py.detach(|| {
            let mut cursor = self.0.lock().unwrap_or_else(PoisonError::into_inner);
            cursor.read_part()?;
            Ok((
                Python::attach(|py| columns::of_table(py, &cursor.table))?,
                cursor.has_ended,
            ))
        })
    }
}
