//! Noise's AES-GCM, from `ring`. `snow`'s own expands the key again for each datagram.
//!
//! `ring` needs a C compiler, which on Linux is there as the linker. Other systems use `snow`'s.

use ring::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use snow::types::Cipher;

use super::format::TAG;

pub(super) struct AesGcm(LessSafeKey);

impl AesGcm {
    fn new(key: &[u8; 32]) -> Self {
        let key = UnboundKey::new(&AES_256_GCM, key).expect("the key has 256 bits");
        Self(LessSafeKey::new(key))
    }
}

impl Default for AesGcm {
    /// `snow` sets a key before any use.
    fn default() -> Self {
        Self::new(&[0; 32])
    }
}

fn nonce_of(counter: u64) -> Nonce {
    let mut bytes = [0; NONCE_LEN];
    bytes[4..].copy_from_slice(&counter.to_be_bytes());
    Nonce::assume_unique_for_key(bytes)
}

/// `snow` checks that `out` is long enough.
impl Cipher for AesGcm {
    fn name(&self) -> &'static str {
        "AESGCM"
    }

    fn set(&mut self, key: &[u8; 32]) {
        *self = Self::new(key);
    }

    fn encrypt(&self, nonce: u64, associated: &[u8], plain: &[u8], out: &mut [u8]) -> usize {
        let (body, rest) = out.split_at_mut(plain.len());
        body.copy_from_slice(plain);
        let tag = (self.0).seal_in_place_separate_tag(nonce_of(nonce), Aad::from(associated), body);
        rest[..TAG].copy_from_slice(tag.expect("a Noise message is short enough").as_ref());
        plain.len() + TAG
    }

    fn decrypt(
        &self,
        nonce: u64,
        associated: &[u8],
        sealed: &[u8],
        out: &mut [u8],
    ) -> Result<usize, snow::Error> {
        let (body, &tag) = (sealed.split_last_chunk::<TAG>()).ok_or(snow::Error::Decrypt)?;
        let out = out.get_mut(..body.len()).ok_or(snow::Error::Decrypt)?;
        out.copy_from_slice(body);
        let (nonce, associated) = (nonce_of(nonce), Aad::from(associated));
        let opened = (self.0).open_in_place_separate_tag(nonce, associated, tag.into(), out, 0..);
        opened
            .map(|plain| plain.len())
            .or(Err(snow::Error::Decrypt))
    }
}

#[cfg(test)]
mod tests {
    use snow::params::CipherChoice;
    use snow::resolvers::{CryptoResolver, DefaultResolver};

    use super::*;

    #[test]
    fn it_agrees_with_the_cipher_of_other_systems_at_every_length() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut theirs = (DefaultResolver.resolve_cipher(&CipherChoice::AESGCM)).unwrap();
        let mut ours = AesGcm::default();
        for len in 0..=1200 {
            let (mut key, mut plain, nonce) = ([0; 32], vec![0; len], random.u64(..));
            random.fill(&mut key);
            random.fill(&mut plain);
            ours.set(&key);
            theirs.set(&key);
            let [mut sealed, mut other] = [(); 2].map(|()| vec![0; len + TAG]);
            assert_eq!(ours.encrypt(nonce, b"abc", &plain, &mut sealed), len + TAG);
            theirs.encrypt(nonce, b"abc", &plain, &mut other);
            assert_eq!(sealed, other);
            assert_eq!(ours.decrypt(nonce, b"abc", &sealed, &mut other), Ok(len));
            assert_eq!(other[..len], plain);
            sealed[random.usize(..len + TAG)] ^= 1;
            assert!(ours.decrypt(nonce, b"abc", &sealed, &mut other).is_err());
        }
    }
}
