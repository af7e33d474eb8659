//! What git, ssh and curl say has gone wrong. Their exit codes do not tell, so their words are read, and only here.

use std::collections::BTreeSet;

use rustix::process::Signal;

/// One failure may show several.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Symptom {
    OutOfMemory,
    /// A child of git was killed for writing too large a file.
    FileTooLarge,
    /// The fault is with the server or the network, and not with the cache.
    Unreachable,
    ProxyRefused,
    RefMissing,
    /// The server does not give out an object by its id.
    IdRefused,
    FilterRefused,
    Sha256Repository,
    /// A repository inside the working tree has no commit yet.
    EmptyNestedRepository,
    /// No known CA vouches for the server's certificate.
    UntrustedCa,
    /// The server's certificate is for another name, or has expired.
    BadServerCertificate,
    ClientCertificateRefused,
    ClientCertificateUnreadable,
    SshMissing,
    SshKeygenMissing,
    GpgMissing,
    /// OpenSSH refuses a UID that has no name.
    NoUserEntry,
    HostKeyRefused,
    HostKeyRevoked,
    HostKeyChanged,
    /// The banner that ssh prints about a changed host key.
    HostKeyWarning,
    LoginDenied,
    TooManyLogins,
    /// The login worked, and gives no access to the repository.
    AccessDenied,
    SshHandshakeFailed,
}

/// Where curl's TLS libraries word a failure differently, each wording is listed.
const PHRASES: &[(Symptom, &[&str])] = &[
    (
        Symptom::Unreachable,
        &[
            "unable to access",
            "unable to connect",
            "unable to look up",
            "remote error",
            "Could not read from remote repository",
            "RPC failed",
        ],
    ),
    (Symptom::ProxyRefused, &["CONNECT tunnel failed", "from proxy after CONNECT"]),
    (Symptom::RefMissing, &["fatal: couldn't find remote ref"]),
    (Symptom::IdRefused, &["not our ref", "unadvertised object"]),
    (Symptom::FilterRefused, &["filter '", "filter-spec", "filter type"]),
    (Symptom::Sha256Repository, &["mismatched algorithms"]),
    (Symptom::EmptyNestedRepository, &["does not have a commit"]),
    (
        Symptom::UntrustedCa,
        &[
            "SSL CA cert",
            "certificate verification failed",
            "server verification failed",
            "SSL certificate problem",
            "SSL certificate OpenSSL verify",
        ],
    ),
    (Symptom::BadServerCertificate, &["certificate subject name", "no alternative certificate", "certificate expir"]),
    (
        Symptom::ClientCertificateRefused,
        &[
            "ertificate is required",
            "ertificate required",
            "bad certificate",
            "ertificate is bad",
            "unknown ca",
            "CA is unknown",
        ],
    ),
    (Symptom::ClientCertificateUnreadable, &["X.509 key or certificate", "client certificate", "private key file"]),
    (Symptom::SshMissing, &["ssh: not found", "ssh: command not found", "cannot run ssh"]),
    (Symptom::SshKeygenMissing, &["cannot run ssh-keygen"]),
    (Symptom::GpgMissing, &["cannot run gpg"]),
    (Symptom::NoUserEntry, &["No user exists for uid"]),
    (Symptom::HostKeyRefused, &["Host key verification failed"]),
    (Symptom::HostKeyRevoked, &["REVOKED", "was revoked"]),
    (Symptom::HostKeyChanged, &["has changed"]),
    (Symptom::HostKeyWarning, &["HAS CHANGED"]),
    (Symptom::LoginDenied, &["Permission denied ("]),
    (Symptom::TooManyLogins, &["Too many authentication failures"]),
    (Symptom::AccessDenied, &["not authorized", "ccess denied", "ermission to", "have permission", "SAML SSO"]),
    (Symptom::SshHandshakeFailed, &["Connection closed by", "Connection reset by", "Unable to negotiate"]),
];

/// Those that one run of a program showed.
#[derive(Default)]
pub struct Symptoms(BTreeSet<Symptom>);

impl Symptoms {
    pub fn parse(stderr: &str) -> Self {
        let matching = PHRASES.iter().filter(|(_, phrases)| phrases.iter().any(|phrase| stderr.contains(phrase)));
        let mut found: BTreeSet<_> = matching.map(|(symptom, _)| *symptom).collect();
        if stderr.contains(&format!("died of signal {}", Signal::XFSZ.as_raw())) {
            found.insert(Symptom::FileTooLarge);
        }
        // Only at the start of a line: after `remote:`, it is the server's memory.
        let mut lines = stderr.lines().map(without_severity);
        if lines.any(|line| line.starts_with("Out of memory") || line.starts_with("out of memory")) {
            found.insert(Symptom::OutOfMemory);
        }
        Self(found)
    }

    pub fn has(&self, symptom: Symptom) -> bool {
        self.0.contains(&symptom)
    }
}

/// A line of git's, without its `fatal:` or `error:`.
pub fn without_severity(line: &str) -> &str {
    line.trim_start_matches("fatal:").trim_start_matches("error:").trim()
}

#[cfg(test)]
mod tests {
    use super::Symptom::*;
    use super::*;

    #[test]
    fn the_words_of_git_ssh_and_curl_become_symptoms() {
        let cases: [(&str, &[Symptom]); 9] = [
            ("fatal: Out of memory, malloc failed", &[OutOfMemory]),
            ("remote: fatal: Out of memory, malloc failed", &[]),
            ("error: index-pack died of signal 25", &[FileTooLarge]),
            ("fatal: couldn't find remote ref refs/heads/main", &[RefMissing]),
            ("fatal: remote error: upload-pack: not our ref 0123abc", &[Unreachable, IdRefused]),
            ("curl: (60) SSL certificate problem: self-signed certificate", &[UntrustedCa]),
            ("Host key for git.test has changed\nHost key verification failed.", &[HostKeyRefused, HostKeyChanged]),
            ("git@git.test: Permission denied (publickey).", &[LoginDenied]),
            ("error: cannot run gpg: No such file or directory", &[GpgMissing]),
        ];
        for (stderr, expected) in cases {
            assert_eq!(Vec::from_iter(Symptoms::parse(stderr).0), expected, "{stderr}");
        }
    }
}
