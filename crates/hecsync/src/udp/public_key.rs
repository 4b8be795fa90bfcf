//! The public key of a server, and the text form of keys.

use std::fmt;
use std::str::FromStr;

/// Keeps a secret key from being taken for a public one, and the reverse.
pub(super) const SECRET_PREFIX: &str = "hecsync-secret-";

/// The public half of a [`ServerKey`](super::ServerKey), for clients to pin. As text it is 64 hex digits.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct PublicKey(pub(super) [u8; 32]);

/// Why a text is not a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ParseKeyError {
    /// The digits are too few, too many or not hexadecimal.
    #[error("a key has exactly 64 hexadecimal digits")]
    Digits,
    /// A secret key was expected.
    #[error("a secret key starts with `{SECRET_PREFIX}`")]
    NotSecret,
    /// A public key was expected.
    #[error("this is the server's secret key; clients take its public key")]
    NotPublic,
}

impl FromStr for PublicKey {
    type Err = ParseKeyError;

    fn from_str(text: &str) -> Result<Self, ParseKeyError> {
        match text.trim() {
            secret if secret.starts_with(SECRET_PREFIX) => Err(ParseKeyError::NotPublic),
            digits => parse_hex(digits).map(Self),
        }
    }
}

impl fmt::Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Hex(&self.0).fmt(f)
    }
}

impl fmt::Debug for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PublicKey({self})")
    }
}

pub(super) struct Hex<'a>(pub &'a [u8; 32]);

impl fmt::Display for Hex<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

pub(super) fn parse_hex(digits: &str) -> Result<[u8; 32], ParseKeyError> {
    let mut key = [0; 32];
    if digits.len() != 2 * key.len() {
        return Err(ParseKeyError::Digits);
    }
    for (index, digit) in digits.chars().enumerate() {
        let nibble = digit.to_digit(16).ok_or(ParseKeyError::Digits)? as u8;
        key[index / 2] = key[index / 2] << 4 | nibble;
    }
    Ok(key)
}
