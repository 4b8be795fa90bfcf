//! `--record`: a recording in a file.

use std::{
    fs::{self, File},
    io::ErrorKind,
    path::{Path, PathBuf},
};

use anyhow::{Context, anyhow};
use hecsync::{Recorder, RecordingError};

use crate::failure::bad_input;

pub struct RecordingFile {
    path: PathBuf,
    /// The file stays as it was until there is a tick to write.
    file: File,
    is_new: bool,
    recorder: Option<Recorder<File>>,
}

impl RecordingFile {
    /// Refuses an existing file unless asked to `overwrite` it. Pipes and devices lose nothing.
    pub fn create(path: &Path, overwrite: bool) -> anyhow::Result<Self> {
        let created = File::create_new(path);
        let is_new = created.is_ok();
        let file = match created {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                if path.is_file() && !overwrite {
                    return Err(bad_input(anyhow!(
                        "{} exists; --overwrite replaces it",
                        path.display()
                    )));
                }
                File::options().write(true).open(path)
            }
            created => created,
        };
        let file = file
            .with_context(|| format!("cannot create {}", path.display()))
            .map_err(bad_input)?;
        Ok(Self {
            path: path.into(),
            file,
            is_new,
            recorder: None,
        })
    }

    /// Has `record` write a tick.
    pub fn write(
        &mut self,
        record: impl FnOnce(&mut Recorder<File>) -> Result<bool, RecordingError>,
    ) -> anyhow::Result<()> {
        let write = || {
            let recorder = match &mut self.recorder {
                Some(recorder) => recorder,
                empty => {
                    if self.file.metadata()?.is_file() {
                        self.file.set_len(0)?;
                    }
                    self.is_new = false;
                    empty.insert(Recorder::new(self.file.try_clone()?))
                }
            };
            record(recorder).map(drop)
        };
        write().with_context(|| format!("cannot write {}", self.path.display()))
    }

    /// Ends the file, and waits until it is on the disk, which may only now turn out to be full.
    pub fn finish(
        mut self,
        finish: impl FnOnce(Recorder<File>) -> Result<File, RecordingError>,
    ) -> anyhow::Result<()> {
        let Some(recorder) = self.recorder.take() else {
            return Ok(());
        };
        let finished = finish(recorder).and_then(|file| {
            if file.metadata()?.is_file() {
                file.sync_all()?;
            }
            Ok(())
        });
        finished.with_context(|| format!("cannot write {}", self.path.display()))
    }
}

impl Drop for RecordingFile {
    fn drop(&mut self) {
        // An empty file would only stand in the way of the next attempt.
        if self.is_new {
            let _ = fs::remove_file(&self.path);
        }
    }
}
