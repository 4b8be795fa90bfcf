//! A real `nats-server` behind TLS, and behind credentials files.

use std::{fs, path::Path, process::Command};

use data_encoding::BASE64URL_NOPAD;
use hecsync_cluster::LocalBroker;
use nkeys::KeyPair;

use crate::support::{Process, assert_ticks_match, parse_clean, scratch, walkers};

/// Plays a trace through a node and a relay that both have these flags.
fn assert_serves(broker: &LocalBroker, flags: &str) {
    let ((trace, source), flags) = (walkers(), format!("--nats {} {flags}", broker.url()));
    let mut relay = Process::start(&format!("relay --listen 127.0.0.1:0 {flags}"), &[]);
    let address = relay.line().replace("listening on ", "");
    let node = Process::start(
        &format!("serve {flags} --rate 1000 --wait-for 1 --trace"),
        &[&trace],
    );
    let dump = Process::start(&format!("watch {address} --dump -"), &[]).succeed();
    assert_ticks_match(&parse_clean(&dump), &source, 0.01);
    node.succeed();
}

/// Writes `NAME.pem` and `NAME.key`: an authority, or else a certificate for loopback by `issuer`.
fn certificate(directory: &Path, name: &str, issuer: Option<&str>) -> String {
    let mut flags = format!(
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -subj /CN={name} -out {name}.pem -keyout {name}.key"
    );
    if let Some(issuer) = issuer {
        flags += &format!(
            " -CA {issuer}.pem -CAkey {issuer}.key -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
        );
    }
    let made = Command::new("openssl")
        .args(flags.split(' '))
        .current_dir(directory)
        .output()
        .unwrap();
    assert!(
        made.status.success(),
        "{}",
        String::from_utf8_lossy(&made.stderr)
    );
    directory.join(name).display().to_string()
}

#[test]
#[ignore = "needs nats-server and openssl"]
fn f88_members_reach_a_broker_over_tls_where_rustls_has_no_provider_of_its_own() {
    let directory = scratch("tls");
    fs::create_dir_all(&directory).unwrap();
    let [ca, stranger] = ["ca", "stranger"].map(|name| certificate(&directory, name, None));
    let [server, member] =
        ["server", "member"].map(|name| certificate(&directory, name, Some("ca")));
    let flags =
        format!("--tlsverify --tlscert {server}.pem --tlskey {server}.key --tlscacert {ca}.pem");
    let broker = LocalBroker::start_with(flags.split(' ')).unwrap();
    let own = format!("--nats-cert {member}.pem --nats-key {member}.key");
    assert_serves(&broker, &format!("--nats-ca {ca}.pem {own}"));
    for (flags, cause) in [
        (format!("--nats-ca {stranger}.pem {own}"), "UnknownIssuer"),
        (format!("--nats-ca {ca}.pem"), "Certificate"),
    ] {
        Process::start(&format!("serve --nats {} {flags}", broker.url()), &[]).fail(1, cause);
    }
}

/// A NATS token in which `issuer` vouches for `subject`.
fn token(issuer: &KeyPair, subject: &KeyPair, claims: &str) -> String {
    let (iss, sub) = (issuer.public_key(), subject.public_key());
    let body =
        format!(r#"{{"iat":1,"iss":"{iss}","sub":"{sub}","nats":{{"version":2,{claims}}}}}"#);
    let signed = [r#"{"typ":"JWT","alg":"ed25519-nkey"}"#, &body]
        .map(|part| BASE64URL_NOPAD.encode(part.as_bytes()))
        .join(".");
    format!(
        "{signed}.{}",
        BASE64URL_NOPAD.encode(&issuer.sign(signed.as_bytes()).unwrap())
    )
}

#[test]
#[ignore = "needs nats-server"]
fn f88_a_credentials_file_lets_members_in_and_a_wrong_one_is_named() {
    const UNLIMITED: &str = r#""subs":-1,"data":-1,"payload":-1"#;
    let (operator, account) = (KeyPair::new_operator(), KeyPair::new_account());
    let limits = format!(r#""type":"account","limits":{{"conn":-1,{UNLIMITED}}}"#);
    let (config, key) = (scratch("operator.conf"), account.public_key());
    let tokens = [
        token(&operator, &operator, r#""type":"operator""#),
        token(&operator, &account, &limits),
    ];
    fs::write(
        &config,
        format!(
            "operator: {:?}\nresolver: MEMORY\nresolver_preload: {{ {key}: {:?} }}\n",
            tokens[0], tokens[1]
        ),
    )
    .unwrap();
    let broker = LocalBroker::start_with([Path::new("--config"), &config]).unwrap();
    let credentials = |name, issuer, line_end| {
        let (path, user) = (scratch(name), KeyPair::new_user());
        let parts = [
            (
                "NATS USER JWT",
                token(issuer, &user, &format!(r#""type":"user",{UNLIMITED}"#)),
            ),
            ("USER NKEY SEED", user.seed().unwrap()),
        ];
        let text = parts
            .map(|(what, part)| format!("-----BEGIN {what}-----\n{part}\n------END {what}------\n"))
            .join("\n");
        fs::write(&path, text.replace('\n', line_end)).unwrap();
        format!("--nats-creds {}", path.display())
    };
    assert_serves(&broker, &credentials("member.creds", &account, "\r\n"));
    let serve =
        |flags: &str| Process::start(&format!("serve --nats {} {flags}", broker.url()), &[]);
    serve(&credentials(
        "stranger.creds",
        &KeyPair::new_account(),
        "\n",
    ))
    .fail(1, "authorization violation");
    serve(&format!("--nats-creds {}", config.display())).fail(2, "operator.conf");
}
