//! Which files of a revision are encrypted, and what they arrive as.

use std::collections::BTreeSet;

use super::age::Identities;
use super::{File, Files, Globs, Kind, Limits, sops};
use crate::api::SourceError;
use crate::api::SourceReason::{DecryptionFailed, InvalidContent};

pub struct Decrypted {
    pub files: Files,
    /// The paths in `files` that were encrypted.
    pub secret_paths: BTreeSet<String>,
    /// Those of them that SOPS encrypted.
    pub sops_paths: BTreeSet<String>,
}

impl Decrypted {
    /// For a set without decryption.
    pub fn none_of(files: Files) -> Self {
        Self { files, secret_paths: BTreeSet::new(), sops_paths: BTreeSet::new() }
    }
}

/// The path at which an age file arrives; `None` for any other file.
pub fn plain_path(path: &str) -> Option<&str> {
    path.strip_suffix(".age").filter(|plain| !plain.is_empty() && !plain.ends_with('/'))
}

pub fn is_sops(file: &File) -> bool {
    sops::is_encrypted(&file.bytes)
}

/// The files to decrypt: each `x.age`, and the SOPS files that the globs select.
pub struct Encrypted(Globs);

impl Encrypted {
    pub fn new(sops: &[String]) -> Result<Self, SourceError> {
        Globs::new(sops).map(Self).map_err(|problem| InvalidContent.because(problem))
    }

    fn is_for_sops(&self, path: &str) -> bool {
        // `*.sops.yaml` also matches the settings of `sops` itself.
        let is_settings = path.rsplit('/').next() == Some(".sops.yaml");
        !is_settings && plain_path(path).is_none() && self.0.selects(path, Kind::File)
    }

    pub fn includes(&self, path: &str, file: &File) -> bool {
        plain_path(path).is_some() || self.is_for_sops(path) && is_sops(file)
    }

    /// Refuses a secret that was committed as plaintext. Only a new revision is held to this: one from before the
    /// globs were set must still be there to go back to.
    pub fn check(&self, files: &Files) -> Result<(), SourceError> {
        match files.iter().find(|(path, file)| self.is_for_sops(path) && !is_sops(file)) {
            None => Ok(()),
            Some((path, _)) => Err(DecryptionFailed.because(format!(
                "{path:?} matches decryption.sops (--sops), but is not encrypted; run `sops encrypt -i` on it and \
                 replace any secret that was pushed, or narrow the glob"
            ))),
        }
    }

    /// What to tell the user if SOPS files would reach the app still encrypted.
    pub fn warning(&self, files: &Files) -> Option<String> {
        let mut missed = files.iter().filter(|(path, it)| !self.is_for_sops(path) && is_sops(it));
        let (first, _) = missed.next()?;
        let more = match missed.count() {
            0 => String::new(),
            count => format!(" (and {count} more)"),
        };
        Some(format!(
            "{first:?}{more} is encrypted with SOPS, and is delivered as it is; to decrypt it, match it in decryption.sops (--sops)"
        ))
    }

    /// Without the files that need a key.
    pub fn leave_out(&self, files: &Files) -> Decrypted {
        let plain = files.iter().filter(|(path, file)| !self.includes(path, file));
        Decrypted::none_of(plain.map(|(path, file)| (path.clone(), file.clone())).collect())
    }

    /// `identities` are files as `age-keygen` writes them.
    pub fn decrypt(&self, files: &Files, identities: &[Vec<u8>], limits: &Limits) -> Result<Decrypted, SourceError> {
        let identities = Identities::read(identities)?;
        let mut decrypted = Decrypted::none_of(Files::new());
        for (path, file) in files {
            let (plain, bytes) = match plain_path(path) {
                Some(plain) if files.contains_key(plain) => {
                    return Err(
                        InvalidContent.because(format!("{path:?} would replace {plain:?}; remove or exclude one"))
                    );
                }
                Some(plain) => (plain, identities.decrypt(&file.bytes).map_err(str::to_owned)),
                None if self.includes(path, file) => (path.as_str(), sops::decrypt(path, &file.bytes, &identities)),
                None => {
                    decrypted.files.insert(path.clone(), file.clone());
                    continue;
                }
            };
            let bytes = bytes.map_err(|problem| DecryptionFailed.because(format!("{path:?} {problem}")))?;
            decrypted.files.insert(plain.to_owned(), File { bytes: bytes.into(), executable: file.executable });
            decrypted.secret_paths.insert(plain.to_owned());
            decrypted.sops_paths.extend((plain == path).then(|| path.clone()));
        }
        limits.check(&decrypted.files).map(|()| decrypted)
    }
}
