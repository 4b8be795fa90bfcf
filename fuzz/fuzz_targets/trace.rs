//! The trace reader, on any bytes. What it accepts must be what its documentation promises.
#![no_main]

use hecsync_cli::trace::{self, MAX_TICK, Options};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    match trace::parse(bytes, &Options::default()) {
        Ok(trace) => {
            let rows = trace.rows();
            assert!(!rows.is_empty());
            assert!(rows.is_sorted_by(|a, b| (a.tick, a.id) < (b.tick, b.id)));
            assert!(rows.iter().all(|row| row.tick <= MAX_TICK));
            assert!(rows.iter().flat_map(|row| row.position).all(f64::is_finite));
        }
        Err(error) => assert!(!error.to_string().is_empty()),
    }
});
