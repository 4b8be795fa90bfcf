//! The native half of the Python package. It gives columns as buffers, which `python/hecsync` wraps
//! as Arrow arrays.

mod columns;
mod observer;
mod recording;

use pyo3::{create_exception, exceptions::PyException, prelude::*};

create_exception!(
    hecsync,
    Error,
    PyException,
    "The base of hecsync's own errors."
);
create_exception!(
    hecsync,
    RecordingError,
    Error,
    "A file is not a recording, or is damaged."
);
create_exception!(
    hecsync,
    ServerError,
    Error,
    "A server was not reached, refused, or was lost."
);

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::{
        Error, RecordingError, ServerError,
        observer::Connection,
        recording::{Reader, describe},
    };
}
