//! Identifiers, each with its own type so that one cannot be passed as another.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const DIGEST_PREFIX: &str = "sha256:";
const SHORT_DIGEST: usize = 12;
const SHORT_COMMIT: usize = 7;

fn is_hex(text: &str) -> bool {
    text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

macro_rules! identifier {
    ($(#[$doc:meta])* $name:ident, $expected:literal, $is_valid:expr) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
        #[serde(try_from = "String")]
        pub struct $name(String);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl TryFrom<String> for $name {
            type Error = String;

            fn try_from(text: String) -> Result<Self, String> {
                let is_valid: fn(&str) -> bool = $is_valid;
                if is_valid(&text) { Ok(Self(text)) } else { Err(format!("{text:?} is not {}", $expected)) }
            }
        }

        impl std::str::FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                text.to_owned().try_into()
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
                out.pad(&self.0)
            }
        }
    };
}

identifier!(
    /// The full sha of a git commit.
    CommitId,
    "a full commit sha of 40 hex digits",
    |text| text.len() == 40 && is_hex(text)
);

identifier!(
    /// The identity of a revision's files: `sha256:` and 64 hex digits.
    Digest,
    "a digest: sha256: and 64 hex digits",
    |text| text.strip_prefix(DIGEST_PREFIX).is_some_and(|digits| digits.len() == 64 && is_hex(digits))
);

identifier!(
    /// The name of a ConfigRevision: its set's name and the first 12 digits of its digest.
    RevisionName,
    "a revision name: the set's name, a dash and 12 hex digits",
    |text| text.rsplit_once('-').is_some_and(|(set, digits)| !set.is_empty() && digits.len() == SHORT_DIGEST && is_hex(digits))
);

impl CommitId {
    pub fn short(&self) -> &str {
        &self.0[..SHORT_COMMIT]
    }

    /// Whether `sha`, as a person wrote it, abbreviates this commit.
    pub fn matches(&self, sha: &str) -> bool {
        sha.len() >= SHORT_COMMIT && self.0.get(..sha.len()).is_some_and(|start| start.eq_ignore_ascii_case(sha))
    }
}

/// Whether `sha` could abbreviate a commit.
pub fn is_commit_prefix(sha: &str) -> bool {
    (SHORT_COMMIT..=40).contains(&sha.len()) && sha.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// Whether Kubernetes would take it as an object's name. Other text would name something else in a URL or a selector.
pub fn is_object_name(text: &str) -> bool {
    let is_label = |label: &str| {
        let fits = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
        !label.is_empty() && !label.starts_with('-') && !label.ends_with('-') && label.bytes().all(fits)
    };
    text.len() <= 253 && text.split('.').all(is_label)
}

impl Digest {
    pub fn from_sha256(hash: [u8; 32]) -> Self {
        Self(format!("{DIGEST_PREFIX}{}", hex::encode(hash)))
    }

    /// The first 12 hex digits.
    pub fn short(&self) -> &str {
        &self.0[DIGEST_PREFIX.len()..][..SHORT_DIGEST]
    }
}

impl RevisionName {
    pub fn new(set: &str, digest: &Digest) -> Self {
        Self(format!("{set}-{}", digest.short()))
    }

    /// The 12 digits of the digest.
    pub fn digits(&self) -> &str {
        &self.0[self.0.len() - SHORT_DIGEST..]
    }

    pub fn set(&self) -> &str {
        &self.0[..self.0.len() - SHORT_DIGEST - 1]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_revision_name_splits_at_its_last_dash() {
        let name = RevisionName::new("my-web", &Digest::from_sha256([0xab; 32]));
        assert_eq!((name.as_str(), name.set(), name.digits()), ("my-web-abababababab", "my-web", "abababababab"));
    }

    #[test]
    fn malformed_identifiers_do_not_deserialize() {
        assert!(serde_json::from_str::<Digest>(r#""sha256:ab""#).is_err());
        assert!(serde_json::from_str::<CommitId>(r#""4f2a9c1""#).is_err());
        assert!(serde_json::from_str::<RevisionName>(r#""-abababababab""#).is_err());
    }

    #[test]
    fn a_commit_matches_seven_or_more_digits_in_either_case() {
        let commit: CommitId = "4f2a9c1".repeat(6)[..40].parse().unwrap();
        assert!(commit.matches("4F2A9C1") && commit.matches(commit.as_str()));
        assert!(!commit.matches("4f2a9c") && !commit.matches("4f2a9c2") && !commit.matches("4f2a9cé"));
    }
}
