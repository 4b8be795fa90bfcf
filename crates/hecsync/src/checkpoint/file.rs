//! A checkpoint on a disk. Nothing else in this module does I/O.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;
use std::sync::atomic::{AtomicU32, Ordering};

use super::{Checkpoint, CheckpointError};

/// Tells apart the temporary files of one process.
static WRITES: AtomicU32 = AtomicU32::new(0);

impl Checkpoint {
    /// Writes it to a temporary file beside `path`, waits until that is on the disk, and renames
    /// it. Whenever the write is cut, `path` holds either the checkpoint before or this one.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<(), CheckpointError> {
        let path = path.as_ref();
        replace(path, self.as_bytes()).map_err(|cause| CheckpointError::File {
            path: path.into(),
            cause,
        })
    }

    /// Reads and checks a file. Gives nothing if there is none, as at a simulation's first start.
    pub fn load(path: impl AsRef<Path>) -> Result<Option<Self>, CheckpointError> {
        match fs::read(&path) {
            Ok(bytes) => Self::from_bytes(bytes).map(Some),
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(cause) => Err(CheckpointError::File {
                path: path.as_ref().into(),
                cause,
            }),
        }
    }
}

fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    // A link stays one, and its target is replaced.
    let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
    if path.exists() && !path.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let count = WRITES.fetch_add(1, Ordering::Relaxed);
    let temporary = path.with_added_extension(format!("{}-{count}.tmp", std::process::id()));
    let written = File::create(&temporary).and_then(|mut file| {
        if let Ok(old) = fs::metadata(&path) {
            file.set_permissions(old.permissions())?;
        }
        file.write_all(bytes)?;
        file.sync_all()
    });
    let renamed = written.and_then(|()| fs::rename(&temporary, &path));
    renamed.inspect_err(|_| _ = fs::remove_file(&temporary))?;
    // The new name is on the disk only once its folder is.
    match path.parent().filter(|_| cfg!(unix)) {
        Some(folder) => File::open(folder)?.sync_all(),
        None => Ok(()),
    }
}
