//! The server, fed by a client that holds the keys and sends anything.
#![no_main]

use hecsync_fuzz::{Victim, play};

libfuzzer_sys::fuzz_target!(|script: &[u8]| play(Victim::Server, script));
