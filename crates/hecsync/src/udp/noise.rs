//! The Noise suite, and the randomness behind it.

use snow::params::{CipherChoice, DHChoice, HashChoice};
use snow::resolvers::{CryptoResolver, DefaultResolver};
use snow::types::{Cipher, Dh, Hash, Random};

use super::format::PROLOGUE;

/// NX: the client is anonymous, and learns the server's key in time to compare it with a pin.
/// With AES instructions, AES-GCM costs a third of what ChaCha20-Poly1305 does.
const SUITE: &str = "Noise_NX_25519_AESGCM_BLAKE2s";

#[derive(Clone)]
pub(super) enum Entropy {
    System,
    /// Repeatable and worthless as a secret.
    #[cfg(feature = "fuzzing")]
    Seeded(u64),
}

impl Entropy {
    pub fn bytes<const N: usize>(&mut self) -> Result<[u8; N], snow::Error> {
        let mut bytes = [0; N];
        self.try_fill_bytes(&mut bytes)?;
        Ok(bytes)
    }

    /// Starts a handshake, which draws a fresh ephemeral key.
    pub fn handshake<'a>(&mut self) -> Result<snow::Builder<'a>, snow::Error> {
        let source = match self {
            Self::System => Self::System,
            #[cfg(feature = "fuzzing")]
            Self::Seeded(_) => Self::Seeded(u64::from_le_bytes(self.bytes()?)),
        };
        snow::Builder::with_resolver(SUITE.parse()?, Box::new(source)).prologue(&PROLOGUE)
    }
}

impl Random for Entropy {
    fn try_fill_bytes(&mut self, bytes: &mut [u8]) -> Result<(), snow::Error> {
        match self {
            Self::System => getrandom::fill(bytes).map_err(|_| snow::Error::Rng),
            #[cfg(feature = "fuzzing")]
            Self::Seeded(state) => {
                for byte in bytes {
                    *state = xxhash_rust::xxh64::xxh64(&state.to_le_bytes(), 0);
                    *byte = *state as u8;
                }
                Ok(())
            }
        }
    }
}

impl CryptoResolver for Entropy {
    fn resolve_rng(&self) -> Option<Box<dyn Random>> {
        Some(Box::new(self.clone()))
    }

    fn resolve_dh(&self, choice: &DHChoice) -> Option<Box<dyn Dh>> {
        DefaultResolver.resolve_dh(choice)
    }

    fn resolve_hash(&self, choice: &HashChoice) -> Option<Box<dyn Hash>> {
        DefaultResolver.resolve_hash(choice)
    }

    fn resolve_cipher(&self, choice: &CipherChoice) -> Option<Box<dyn Cipher>> {
        match choice {
            #[cfg(target_os = "linux")]
            CipherChoice::AESGCM => Some(Box::new(super::aes_gcm::AesGcm::default())),
            _ => DefaultResolver.resolve_cipher(choice),
        }
    }
}

pub(super) fn public_key_of(secret: &[u8; 32]) -> [u8; 32] {
    let mut curve = DefaultResolver
        .resolve_dh(&DHChoice::Curve25519)
        .expect("snow is built with Curve25519");
    curve.set(secret);
    std::array::from_fn(|i| curve.pubkey()[i])
}
