//! The key pair that identifies a server, and its file.

use std::fmt;
use std::fs::{File, OpenOptions};
use std::io::{self, Read, Write};
use std::path::Path;
use std::str::FromStr;

use super::UdpError;
use super::noise::{Entropy, public_key_of};
use super::public_key::{Hex, ParseKeyError, PublicKey, SECRET_PREFIX, parse_hex};

const MAX_KEY_FILE_BYTES: u64 = 1024;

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
                let written =
                    writeln!(file, "{}", self.to_secret_text()).and_then(|()| file.sync_all());
                // An empty file would stand in the way of the next start.
                written.inspect_err(|_| _ = std::fs::remove_file(&path))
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

impl fmt::Debug for ServerKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ServerKey")
            .field("public", &self.public)
            .finish_non_exhaustive()
    }
}
