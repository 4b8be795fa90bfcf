//! The certificate that each handshake gets, and its renewal.
//!
//! It is renewed when it is next asked for, by the wall clock, so a machine that has slept needs no timer.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::{CryptoProvider, ring};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer};
use tokio_rustls::rustls::server::{ClientHello, ResolvesServerCert};
use tokio_rustls::rustls::sign::CertifiedKey;
use wtransport::Identity;

use super::WebError;
use super::slots::lock;

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
/// Browsers accept a hash only for a certificate of at most 14 days.
const VALID_DAYS: u32 = 14;
/// A certificate is announced for one period and used for the next. Its first and last day are
/// left for clocks that are wrong.
const MAX_OWN_PERIOD: Duration = DAY.saturating_mul((VALID_DAYS - 2) / 2);
const FILE_PERIOD: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub(super) struct Certificates {
    /// The chain's and the key's. Without them it makes its own.
    files: Option<(PathBuf, PathBuf)>,
    period: Duration,
    state: Mutex<State>,
}

#[derive(Debug, Clone)]
struct State {
    since: SystemTime,
    current: Issued,
    /// Pages are told its hash too, so that a renewal may fall between their request and their handshake.
    next: Option<Issued>,
}

#[derive(Debug, Clone)]
struct Issued {
    key: Arc<CertifiedKey>,
    /// Only for one that it has made itself.
    hash: Option<[u8; 32]>,
}

/// It names its own, as a game may have linked another.
fn provider() -> CryptoProvider {
    #[allow(deprecated, reason = "it is the one that this crate is built with")]
    ring::default_provider()
}

fn unusable(cause: impl Display) -> WebError {
    WebError::Certificate(cause.to_string())
}

fn in_file<E: Display>(path: &Path) -> impl Fn(E) -> WebError {
    move |cause| unusable(format_args!("{}: {cause}", path.display()))
}

impl Issued {
    fn load((chain_path, key_path): &(PathBuf, PathBuf)) -> Result<Self, WebError> {
        let chain = CertificateDer::pem_file_iter(chain_path)
            .and_then(Iterator::collect::<Result<Vec<_>, _>>);
        let chain = chain.map_err(in_file(chain_path))?;
        if chain.is_empty() {
            return Err(in_file(chain_path)("it holds no PEM certificate"));
        }
        let key = PrivateKeyDer::from_pem_file(key_path).map_err(in_file(key_path))?;
        let key = CertifiedKey::from_der(chain, key, &provider()).map_err(in_file(key_path))?;
        Ok(Self {
            key: Arc::new(key),
            hash: None,
        })
    }

    fn generate(now: SystemTime) -> Result<Self, WebError> {
        let named = Identity::self_signed_builder().subject_alt_names(["localhost"]);
        let identity = named
            .not_before((now - DAY).into())
            .validity_days(VALID_DAYS)
            .build()
            .map_err(unusable)?;
        let certificate = &identity.certificate_chain().as_slice()[0];
        let key = PrivatePkcs8KeyDer::from(identity.private_key().secret_der().to_vec());
        let key = CertifiedKey::from_der(
            vec![certificate.der().to_vec().into()],
            key.into(),
            &provider(),
        );
        Ok(Self {
            key: Arc::new(key.map_err(unusable)?),
            hash: Some(*certificate.hash().as_ref()),
        })
    }
}

impl State {
    fn new(
        since: SystemTime,
        files: Option<&(PathBuf, PathBuf)>,
        announced: Option<Issued>,
    ) -> Result<Self, WebError> {
        let (current, next) = match files {
            Some(files) => (Issued::load(files)?, None),
            None => (
                announced.map_or_else(|| Issued::generate(since), Ok)?,
                Some(Issued::generate(since)?),
            ),
        };
        Ok(Self {
            since,
            current,
            next,
        })
    }
}

impl Certificates {
    pub fn new(
        files: Option<(PathBuf, PathBuf)>,
        period: Option<Duration>,
    ) -> Result<Self, WebError> {
        let period = match files {
            Some(_) => period.unwrap_or(FILE_PERIOD),
            None => period.map_or(MAX_OWN_PERIOD, |period| period.min(MAX_OWN_PERIOD)),
        };
        let state = State::new(SystemTime::now(), files.as_ref(), None)?.into();
        Ok(Self {
            files,
            period,
            state,
        })
    }

    fn at(&self, now: SystemTime) -> State {
        let mut state = lock(&self.state);
        // A clock that was set back counts as a long time.
        let age = now.duration_since(state.since).unwrap_or(Duration::MAX);
        if age >= self.period {
            // The announced one must still be valid at the end of its own period.
            let lasts = age.saturating_add(self.period) <= 2 * MAX_OWN_PERIOD + DAY / 2;
            match State::new(
                now,
                self.files.as_ref(),
                state.next.clone().filter(|_| lasts),
            ) {
                Ok(renewed) => *state = renewed,
                Err(error) => {
                    tracing::warn!(%error, "the old certificate stays");
                    state.since = now;
                }
            }
        }
        state.clone()
    }

    /// The SHA-256 of the certificates that a page should accept. None if a browser trusts them anyway.
    pub fn hashes(&self) -> Vec<[u8; 32]> {
        let State { current, next, .. } = self.at(SystemTime::now());
        Vec::from_iter(
            current
                .hash
                .into_iter()
                .chain(next.and_then(|next| next.hash)),
        )
    }

    /// For one application protocol.
    pub fn tls_config(self: &Arc<Self>, alpn: &[u8]) -> Result<ServerConfig, WebError> {
        let builder = ServerConfig::builder_with_provider(Arc::new(provider()));
        let builder = builder
            .with_safe_default_protocol_versions()
            .map_err(unusable)?;
        let mut config = builder
            .with_no_client_auth()
            .with_cert_resolver(self.clone());
        config.alpn_protocols = vec![alpn.into()];
        Ok(config)
    }
}

impl ResolvesServerCert for Certificates {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.at(SystemTime::now()).current.key)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Days cannot be waited for through the public interface.
    #[test]
    fn the_certificate_in_use_is_always_valid_however_seldom_it_is_asked_for() {
        for gap_hours in [7, 100, 143, 150, 170, 290, 400, 2000] {
            let certificates = Certificates::new(None, None).unwrap();
            let start = lock(&certificates.state).since;
            let mut made = std::collections::HashMap::new();
            for step in 0..60 {
                let now = start + Duration::from_hours(gap_hours) * step;
                let State { current, next, .. } = certificates.at(now);
                made.entry(next.unwrap().hash).or_insert(now);
                let expiry = *made.entry(current.hash).or_insert(now) + DAY * (VALID_DAYS - 1);
                assert!(
                    now + DAY / 2 <= expiry,
                    "every {gap_hours} h, at step {step}"
                );
            }
            assert!(made.len() > 3);
        }
    }
}
