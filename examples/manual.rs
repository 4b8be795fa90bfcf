//! Compiles and runs the Rust blocks of the manual as doctests.
