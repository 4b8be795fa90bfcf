//! Unsigned LEB128: seven bits to a byte, lowest first, with the top bit set on all but the last.

/// Appends `value`.
pub fn write_varint(out: &mut impl Extend<u8>, mut value: u64) {
    while value >= 0x80 {
        out.extend([value as u8 | 0x80]);
        value >>= 7;
    }
    out.extend([value as u8]);
}

/// Takes a value of at most nine bytes off the front, so that sums of two cannot overflow.
pub(crate) fn read_varint(bytes: &mut &[u8]) -> Option<u64> {
    read_bytes(bytes, 9)
}

/// Takes any `u64` off the front.
pub(crate) fn read_wide_varint(bytes: &mut &[u8]) -> Option<u64> {
    read_bytes(bytes, 10)
}

fn read_bytes(bytes: &mut &[u8], limit: u32) -> Option<u64> {
    let mut value = 0;
    for index in 0..limit {
        let byte = *bytes.split_off_first()?;
        value |= u64::from(byte & 0x7f) << (7 * index);
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}
