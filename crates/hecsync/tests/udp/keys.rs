//! Server keys as text and in files.

use std::fs;
use std::path::Path;

use hecsync::udp::{ParseKeyError, PublicKey, ServerKey};

#[test]
fn the_public_key_is_the_x25519_one() {
    // Alice's pair from RFC 7748, section 6.1.
    let text = "hecsync-secret-77076d0a7318a57d3c16c17251b26645df4c2f87ebc0992ab177fba51db92c2a";
    let key: ServerKey = text.parse().unwrap();
    assert_eq!(
        key.public_key().to_string(),
        "8520f0098930a754748b7ddcb43ef75a0dbf3a0d26381af4eba4a98eaa9b4e6a"
    );
    assert_eq!(key.to_secret_text(), text);
    assert!(!format!("{key:?}").contains("77076d"));
}

#[test]
fn text_that_is_no_key_says_why() {
    let key = ServerKey::generate().unwrap();
    assert_eq!(
        key.to_secret_text().parse::<PublicKey>(),
        Err(ParseKeyError::NotPublic)
    );
    assert_eq!(
        key.public_key().to_string().parse::<ServerKey>().err(),
        Some(ParseKeyError::NotSecret)
    );
    for text in [
        String::new(),
        "ab".repeat(33),
        "g".repeat(64),
        "é".repeat(32),
        "+1".repeat(32),
    ] {
        assert_eq!(text.parse::<PublicKey>(), Err(ParseKeyError::Digits));
    }
}

#[test]
fn a_key_file_is_made_once_kept_private_and_never_replaced() {
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{}.key", std::process::id()));
    let key = ServerKey::load_or_create(&path).unwrap();
    assert!(ServerKey::generate().unwrap().save(&path).is_err());
    assert_eq!(
        ServerKey::load_or_create(&path).unwrap().public_key(),
        key.public_key()
    );
    #[cfg(unix)]
    assert_eq!(
        std::os::unix::fs::MetadataExt::mode(&fs::metadata(&path).unwrap()) & 0o077,
        0
    );

    fs::write(&path, "something else").unwrap();
    let message = ServerKey::load_or_create(&path).unwrap_err().to_string();
    assert!(
        message.contains(path.to_str().unwrap()) && message.contains("hecsync-secret-"),
        "{message}"
    );
    fs::remove_file(path).unwrap();
}

/// `hecsync serve --key` of release 0.1.0 wrote the file, and printed this public key. It guards
/// nothing, and is never made anew.
#[test]
fn the_key_file_of_the_first_release_opens_and_is_written_alike() {
    let golden = Path::new(env!("CARGO_MANIFEST_DIR")).join("udp/golden/release-0.1.0.key");
    let key = ServerKey::load(&golden).unwrap();
    assert_eq!(
        key.public_key().to_string(),
        "fa0cf01b8fa903ef2c9442d1f24243c0152093f8971d4cbb0a384007fa28b916"
    );
    let copy = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{}.copy", std::process::id()));
    key.save(&copy).unwrap();
    let written = fs::read_to_string(&copy).unwrap();
    fs::remove_file(copy).unwrap();
    assert!(
        written
            .lines()
            .eq(fs::read_to_string(golden).unwrap().lines())
    );
}
