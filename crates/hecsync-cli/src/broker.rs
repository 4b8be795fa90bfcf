//! The flags that say how to reach a world on NATS.

use std::{fs, path::PathBuf};

use anyhow::Context;
use hecsync_cluster::{ClusterError, ClusterSettings, ConnectOptions};

use crate::failure::bad_input;

/// The flags that go with a command's own `--nats`.
#[derive(clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct BrokerArgs {
    /// The world's name on the broker
    #[arg(
        long,
        value_name = "NAME",
        default_value = "default",
        requires = "nats"
    )]
    pub world: String,
    /// A NATS credentials file; a password or token goes into the URL
    #[arg(long, value_name = "FILE", requires = "nats")]
    nats_creds: Option<PathBuf>,
    /// Require TLS, and trust the certificates in this PEM file
    #[arg(long, value_name = "FILE", requires = "nats")]
    nats_ca: Option<PathBuf>,
    /// Present this PEM certificate to the broker
    #[arg(long, value_name = "FILE", requires_all = ["nats", "nats_key"])]
    nats_cert: Option<PathBuf>,
    /// That certificate's private key
    #[arg(long, value_name = "FILE", requires = "nats_cert")]
    nats_key: Option<PathBuf>,
}

impl BrokerArgs {
    pub fn settings(&self, url: &str) -> anyhow::Result<ClusterSettings> {
        let read = |path: &PathBuf| {
            fs::read_to_string(path)
                .with_context(|| format!("reading {}", path.display()))
                .map_err(bad_input)
        };
        for path in [&self.nats_ca, &self.nats_cert, &self.nats_key]
            .into_iter()
            .flatten()
        {
            read(path)?;
        }
        let mut settings = ClusterSettings::new(url).world(&self.world);
        if let Some(path) = &self.nats_creds {
            let text = read(path)?;
            ConnectOptions::with_credentials(&text)
                .with_context(|| format!("reading {}", path.display()))
                .map_err(bad_input)?;
            settings =
                settings.nats(|options| options.credentials(&text).expect("they were just read"));
        }
        if let Some(path) = self.nats_ca.clone() {
            settings =
                settings.nats(|options| options.require_tls(true).add_root_certificates(path));
        }
        if let Some((cert, key)) = self.nats_cert.clone().zip(self.nats_key.clone()) {
            settings = settings
                .nats(|options| options.require_tls(true).add_client_certificate(cert, key));
        }
        Ok(settings)
    }
}

/// Blames the arguments where they are at fault.
pub fn failure(error: ClusterError) -> anyhow::Error {
    match error {
        ClusterError::InvalidSetting(_) => bad_input(error),
        _ => error.into(),
    }
}
