//! The wire forms, which only the engine can reach.

mod blobs;
mod golden;
mod schemas;

use super::{Blob, Field};
use crate::bits::BitWriter;

fn row<T: Field>(value: &T) -> (Vec<u32>, Vec<Blob>) {
    let (mut lanes, mut blobs) = (vec![!0; T::LANES], vec![Blob::default(); T::BLOBS]);
    value.write(&mut lanes);
    value.write_blobs(&mut blobs);
    (lanes, blobs)
}

fn blob<T: Field>(value: &T) -> Blob {
    row(value).1.remove(0)
}

fn written(write: impl FnOnce(&mut BitWriter)) -> Vec<u8> {
    let mut w = BitWriter::default();
    write(&mut w);
    w.to_bytes()
}

/// Flips a few bits, and sometimes cuts the end off.
fn damaged(bytes: &[u8], rng: &mut fastrand::Rng) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    for _ in 0..rng.usize(1..4) {
        let at = rng.usize(..bytes.len());
        bytes[at] ^= 1 << rng.u8(..8);
    }
    bytes.truncate(rng.usize(..bytes.len() * 4));
    bytes
}
