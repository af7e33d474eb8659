//! Signatures, which git checks with gpg and ssh-keygen against the signers' keys alone.

use std::fs;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use git2::{Oid, Repository};

use super::cache::remove_folder;
use super::refs::TAGS;
use super::signers::{Signers, refuse};
use super::symptom::{Symptom, Symptoms};
use super::{Fault, program};
use crate::revision::{fingerprint, one_line};

const SSH_KEYS: &str = "allowed_signers";

/// A folder that is gpg's home, and holds the SSH keys too.
pub struct Keyring {
    folder: PathBuf,
}

impl Keyring {
    /// Fills `folder`, unless it has these signers already.
    pub fn open(folder: &Path, signers: &Signers) -> Result<Self, Fault> {
        program::require_git()?;
        let done = folder.join(fingerprint(signers));
        if !done.exists() {
            remove_folder(folder)?;
            fs::DirBuilder::new().mode(0o700).create(folder)?;
            fs::write(folder.join(SSH_KEYS), &signers.ssh)?;
            fs::write(folder.join("gpg.conf"), "trust-model always\nno-autostart\nno-auto-key-retrieve\nlock-never\n")?;
            for (name, key) in &signers.openpgp {
                let mut gpg = program::isolated("gpg", folder);
                let output =
                    program::output(gpg.env("GNUPGHOME", folder).args(["--batch", "--status-fd=1", "--import"]), key)?;
                if !String::from_utf8_lossy(&output.stdout).contains("IMPORT_OK") {
                    return Err(refuse(format!("an OpenPGP key in {name:?} is damaged; export it again")).into());
                }
            }
            fs::write(done, "")?;
        }
        Ok(Self { folder: folder.to_owned() })
    }

    /// `followed` is the full name and the object of the ref that led to the commit. `git` runs in the repository.
    pub fn verify(
        &self,
        repository: &Repository,
        git: &dyn Fn() -> Command,
        commit: Oid,
        followed: Option<(&str, Oid)>,
    ) -> Result<(), Fault> {
        let Err(problem) = self.check(git(), "verify-commit", commit)? else { return Ok(()) };
        let mut message = format!("commit {:.7} {problem}", commit.to_string());
        if let Some((name, tag)) = followed.and_then(|(name, id)| Some((name, repository.find_tag(id).ok()?))) {
            let name = name.strip_prefix(TAGS).unwrap_or(name);
            // Or anyone could push an old signed tag as the highest version.
            let verdict = match String::from_utf8_lossy(tag.name_bytes()) {
                // The server said where the tag leads, and it is the server that is not trusted.
                _ if !tag.as_object().peel_to_commit().is_ok_and(|it| it.id() == commit) => {
                    Err("is of another commit".into())
                }
                made_as if made_as != name => Err(format!("was made as {:?}", one_line(&made_as, 100))),
                _ => self.check(git(), "verify-tag", tag.id())?,
            };
            let Err(problem) = verdict else { return Ok(()) };
            message += &format!(", and its tag {name:?} {problem}");
        }
        Err(refuse(format!("{message}; sign it with a key that is among the signers, or add its key to them")).into())
    }

    /// The inner error says what is wrong with the signature.
    fn check(&self, mut git: Command, verb: &str, id: Oid) -> Result<Result<(), String>, Fault> {
        let keys = self.folder.join(SSH_KEYS).to_string_lossy().into_owned();
        let settings = [
            ("gpg.ssh.allowedSignersFile", keys.as_str()),
            ("gpg.ssh.program", "ssh-keygen"),
            ("gpg.openpgp.program", "gpg"),
            // The signers hold no X.509 certificate.
            ("gpg.x509.program", "false"),
            ("gpg.minTrustLevel", "undefined"),
        ];
        program::configure(&mut git, 0, &settings);
        super::network::give_user_entry(&mut git, &self.folder)?;
        // The controller can write nowhere else.
        git.env("GNUPGHOME", &self.folder).env("TMPDIR", &self.folder);
        let output = program::output(git.args([verb, "--raw", &id.to_string()]), b"")?;
        let said = String::from_utf8_lossy(&output.stderr);
        let symptoms = Symptoms::parse(&said);
        for (symptom, name) in [(Symptom::GpgMissing, "gpg"), (Symptom::SshKeygenMissing, "ssh-keygen")] {
            if symptoms.has(symptom) {
                return Err(program::not_installed(name).into());
            }
        }
        Ok(if output.status.success() { Ok(()) } else { Err(describe(&said)) })
    }
}

fn describe(said: &str) -> String {
    let status = |word: &str| {
        let fields = said.lines().find_map(|line| line.strip_prefix("[GNUPG:] ")?.strip_prefix(word))?;
        // The whole fingerprint, where a signature has it, comes last.
        let last = fields.split(' ').next_back().filter(|last| word == "ERRSIG " && last.len() >= 40);
        last.or(fields.split(' ').next()).map(|key| one_line(key, 64))
    };
    let problems = [
        ("ERRSIG ", "which is not among the signers"),
        ("EXPKEYSIG ", "which has expired"),
        ("REVKEYSIG ", "which is revoked"),
        ("EXPSIG ", "but the signature has expired"),
        ("BADSIG ", "but was altered since"),
    ];
    if let Some((key, problem)) = problems.iter().find_map(|(word, problem)| Some((status(word)?, problem))) {
        return format!("is signed by the OpenPGP key {key}, {problem}");
    }
    match said.split_whitespace().find(|word| word.starts_with("SHA256:")) {
        Some(key) => format!(
            "is signed by the SSH key {}, which is not among the signers, or not for its date",
            one_line(key, 64)
        ),
        None if said.trim().is_empty() || said.contains("no signature found") => {
            "is not signed by OpenPGP or SSH".into()
        }
        None => format!("has a signature that does not hold ({})", one_line(said, 200)),
    }
}
