//! Components as lanes and blobs.

mod bounds;
mod collections;
mod derive;
mod foreign;

use hecsync::__private::{Blob, Field};

/// A value as the engine holds it.
struct Row {
    lanes: Vec<u32>,
    blobs: Vec<Blob>,
}

impl Row {
    fn of<T: Field>(value: &T) -> Self {
        // Ones, so that a lane left unwritten shows.
        let mut row = Self {
            lanes: vec![!0; T::LANES],
            blobs: vec![Blob::default(); T::BLOBS],
        };
        row.store(value);
        row
    }

    /// Says whether a blob changed.
    fn store<T: Field>(&mut self, value: &T) -> bool {
        value.write(&mut self.lanes);
        value.write_blobs(&mut self.blobs)
    }

    fn read<T: Field>(&self) -> T {
        T::read(&self.lanes, &self.blobs).unwrap()
    }
}

fn copy<T: Field>(value: &T) -> T {
    Row::of(value).read()
}
