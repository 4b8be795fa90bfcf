//! The key that identifies a server, and its forms as text.

use std::fmt;
use std::fs::{File, OpenOptions};
use std::io::{self, Read, Write};
use std::path::Path;
use std::str::FromStr;

use super::UdpError;
use super::noise::{Entropy, public_key_of};

/// Keeps a secret key from being taken for a public one, and the reverse.
const SECRET_PREFIX: &str = "hecsync-secret-";
const MAX_KEY_FILE_BYTES: u64 = 1024;

/// The public half of a [`ServerKey`], for clients to pin. As text it is 64 hex digits.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct PublicKey(pub(super) [u8; 32]);

/// A server's long-lived X25519 key pair.
///
/// ```
/// use hecsync::udp::{PublicKey, ServerKey};
///
/// let key = ServerKey::generate()?;
/// let restored: ServerKey = key.to_secret_text().parse()?;
/// let pin: PublicKey = key.public_key().to_string().parse()?;
/// assert_eq!(restored.public_key(), pin);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct ServerKey {
    pub(super) secret: [u8; 32],
    public: PublicKey,
}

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

impl ServerKey {
    /// Draws a new key from the operating system's random numbers.
    pub fn generate() -> Result<Self, UdpError> {
        Ok(Self::from_secret(
            Entropy::System.bytes().map_err(UdpError::crypto)?,
        ))
    }

    pub(super) fn from_secret(secret: [u8; 32]) -> Self {
        Self {
            secret,
            public: PublicKey(public_key_of(&secret)),
        }
    }

    /// The half to give to clients.
    pub fn public_key(&self) -> PublicKey {
        self.public
    }

    /// The text that [`str::parse`] reads back. Whoever has it can pose as the server.
    pub fn to_secret_text(&self) -> String {
        format!("{SECRET_PREFIX}{}", Hex(&self.secret))
    }

    /// Reads a file that [`save`](Self::save) wrote.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, UdpError> {
        let read = || {
            let text = io::read_to_string(File::open(&path)?.take(MAX_KEY_FILE_BYTES))?;
            text.parse()
                .map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))
        };
        read().map_err(|cause| UdpError::KeyFile {
            path: path.as_ref().into(),
            cause,
        })
    }

    /// Writes the key to a new file, which on Unix only its owner can read.
    /// Fails rather than replace a file.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<(), UdpError> {
        let mut options = OpenOptions::new();
        options.write(true).create_new(true);
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        options
            .open(&path)
            .and_then(|mut file| {
                writeln!(file, "{}", self.to_secret_text())?;
                file.sync_all()
            })
            .map_err(|cause| UdpError::KeyFile {
                path: path.as_ref().into(),
                cause,
            })
    }

    /// Loads the key at `path`, or generates one and saves it there if there is no such file.
    pub fn load_or_create(path: impl AsRef<Path>) -> Result<Self, UdpError> {
        match Self::load(&path) {
            Err(UdpError::KeyFile { cause, .. }) if cause.kind() == io::ErrorKind::NotFound => {
                let key = Self::generate()?;
                key.save(path)?;
                Ok(key)
            }
            loaded => loaded,
        }
    }
}

impl FromStr for ServerKey {
    type Err = ParseKeyError;

    fn from_str(text: &str) -> Result<Self, ParseKeyError> {
        let digits = text
            .trim()
            .strip_prefix(SECRET_PREFIX)
            .ok_or(ParseKeyError::NotSecret)?;
        parse_hex(digits).map(Self::from_secret)
    }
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

impl fmt::Debug for ServerKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ServerKey")
            .field("public", &self.public)
            .finish_non_exhaustive()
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

struct Hex<'a>(&'a [u8; 32]);

impl fmt::Display for Hex<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

fn parse_hex(digits: &str) -> Result<[u8; 32], ParseKeyError> {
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
