//! Admits clients by a signed, expiring token: `cargo run -p hecsync-examples --example token`.
//!
//! A login service signs tokens. The game server holds only the key that checks them, and reads
//! each from the approval payload. Clients pin the server's key, so no impostor can collect tokens.

use std::collections::HashMap;
use std::error::Error;
use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use ed25519_dalek::{Signature, Signer, SigningKey, VerifyingKey};
use hecsync::hecs::World;
use hecsync::udp::{PublicKey, ServerKey, UdpSettings};
use hecsync::{
    Approval, ClientEvent, ClientSettings, Protocol, ServerSettings, UdpClient, UdpServer,
};

fn unix_seconds() -> u64 {
    SystemTime::UNIX_EPOCH
        .elapsed()
        .map_or(0, |elapsed| elapsed.as_secs())
}

/// The signature covers the server's key, so a token for one server is useless at another.
fn signed_bytes(server: PublicKey, claims: &[u8]) -> Vec<u8> {
    [server.to_string().as_bytes(), claims].concat()
}

/// A token is a signature, then the claims: an expiry time and a user's name.
fn issue(login: &SigningKey, server: PublicKey, user: &str, expires: u64) -> Vec<u8> {
    let claims = [&expires.to_be_bytes(), user.as_bytes()].concat();
    [
        &login.sign(&signed_bytes(server, &claims)).to_bytes()[..],
        &claims,
    ]
    .concat()
}

struct Gate {
    login: VerifyingKey,
    server: PublicKey,
    /// The tokens used so far, each kept until it expires.
    spent: Mutex<HashMap<[u8; 64], u64>>,
}

impl Gate {
    fn admit(&self, token: &[u8]) -> Result<String, &'static str> {
        let (signature, claims) = token.split_first_chunk().ok_or("no token")?;
        let (expires, user) = claims.split_first_chunk().ok_or("no token")?;
        self.login
            .verify_strict(
                &signed_bytes(self.server, claims),
                &Signature::from_bytes(signature),
            )
            .map_err(|_| "the token is forged")?;
        let (expires, now) = (u64::from_be_bytes(*expires), unix_seconds());
        if expires <= now {
            return Err("the token has expired");
        }
        let mut spent = self.spent.lock().map_err(|_| "the server is broken")?;
        spent.retain(|_, expires| *expires > now);
        match spent.insert(*signature, expires) {
            Some(_) => Err("the token has been used"),
            None => Ok(String::from_utf8_lossy(user).into_owned()),
        }
    }
}

fn random_signing_key() -> Result<SigningKey, getrandom::Error> {
    let mut secret = [0; 32];
    getrandom::fill(&mut secret)?;
    Ok(SigningKey::from_bytes(&secret))
}

fn main() -> Result<(), Box<dyn Error>> {
    let (login, key) = (random_signing_key()?, ServerKey::generate()?);
    let pin = key.public_key();
    let gate = Gate {
        login: login.verifying_key(),
        server: pin,
        spent: Mutex::default(),
    };
    let settings =
        ServerSettings::default().approver(move |request| match gate.admit(&request.payload) {
            Ok(user) => {
                println!("server: connection {} is {user}", request.connection);
                Approval::Accept
            }
            Err(reason) => Approval::Refuse(reason.into()),
        });
    let protocol = Protocol::builder().build()?;
    let mut server = UdpServer::bind_with(
        "127.0.0.1:0",
        protocol.clone(),
        settings,
        UdpSettings::default().key(key),
    )?;
    let mut world = World::new();

    let soon = unix_seconds() + 60;
    let good = issue(&login, pin, "player-1", soon);
    for (token, expected) in [
        (good.clone(), "admitted"),
        (good, "refused: the token has been used"),
        (
            issue(&login, pin, "player-2", unix_seconds() - 1),
            "refused: the token has expired",
        ),
        (
            issue(&random_signing_key()?, pin, "player-3", soon),
            "refused: the token is forged",
        ),
        (Vec::new(), "refused: no token"),
    ] {
        let (settings, udp) = (
            ClientSettings::default().payload(token),
            UdpSettings::default().pin(pin),
        );
        let mut client =
            UdpClient::connect_with(server.local_addr(), protocol.clone(), settings, udp)?;
        let mut copy = World::new();
        let outcome = loop {
            server.receive(&mut world)?;
            server.tick(&mut world);
            client.wait(Duration::from_millis(33));
            let outcome = client
                .receive(&mut copy)
                .into_iter()
                .find_map(|event| match event {
                    ClientEvent::Connected(_) => Some("admitted".to_owned()),
                    ClientEvent::Disconnected(reason) => Some(reason.to_string()),
                    _ => None,
                });
            if let Some(outcome) = outcome {
                break outcome;
            }
        };
        println!("client: {outcome}");
        assert_eq!(outcome, expected);
    }
    Ok(())
}
