//! The listener, with clients in Rust. `tests/browser`, at the top of the project, has real pages.

mod certificates;
mod files;
mod origins;
mod stalled_page;
mod support;
