//! Keys and encrypted files from the real `age`.

use std::process::Command;

use super::Run;

pub fn new_identity() -> String {
    Command::new("age-keygen").succeed()
}

pub fn recipient(identity: &str) -> String {
    Command::new("age-keygen").arg("-y").input(identity).succeed()
}

/// An armored file that `identity` can decrypt.
pub fn encrypt_armored(identity: &str, plaintext: &str) -> String {
    Command::new("age").args(["--armor", "--recipient", &recipient(identity)]).input(plaintext).succeed() + "\n"
}
