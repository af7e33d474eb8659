//! Why a fetch failed: the reason, the cure, and the server's own words.

use super::connection::Connection;
use super::ssh;
use super::transcript::{Head, Transcript};
use crate::api::SourceReason::FetchFailed;
use crate::api::{Pause, SourceError};
use crate::git::address::{Protocol, Server};
use crate::git::credentials::refuse;
use crate::git::symptom::{Symptom, Symptoms, without_severity};
use crate::git::{Fault, program};
use crate::revision::one_line;

/// Lines that say the same of every failure.
const PADDING: [&str; 8] = [
    "Please make sure you have the correct access rights",
    "and the repository exists.",
    "fatal: Could not read from remote repository",
    "warning: filtering not recognized",
    "OpenSSH_",
    "Authenticated to ",
    "Transferred: ",
    "Bytes per",
];

fn refused_login(message: String) -> SourceError {
    SourceError { pause: Some(Pause::Login), ..refuse(message) }
}

impl Connection<'_> {
    /// Another program's output on one line, without secrets.
    pub(super) fn quote(&self, words: &str) -> String {
        let credentials = &self.remote.credentials;
        let secrets = self.secrets.iter().chain(&credentials.password).chain(&credentials.bearer_token);
        one_line(&secrets.fold(words.replace("://-:-@", "://"), |words, secret| words.replace(secret, "***")), 400)
    }

    pub(super) fn explain(&self, said: &Transcript) -> Fault {
        let server = &self.server;
        let informative = said.lines.iter().filter(|line| !PADDING.iter().any(|start| line.starts_with(start)));
        let lines: Vec<&str> = informative.map(|line| without_severity(line)).filter(|line| !line.is_empty()).collect();
        let all = self.quote(&lines.join(" "));
        let servers: Vec<&str> = lines.iter().filter_map(|line| line.strip_prefix("remote:")).map(str::trim).collect();
        let error = if said.shows(Symptom::OutOfMemory) {
            return Fault::Memory;
        } else if let Some(error) = self.of_tls(server, &all) {
            error
        } else if said.head.status == 407 || said.shows(Symptom::ProxyRefused) {
            FetchFailed.because(format!("cannot reach {server} through the proxy: {all}"))
        } else if said.head.status >= 300 {
            self.of_status(server, &said.head, &servers.join(" "))
        } else if said.head.status == 200 && !said.spoke_git && !said.shows(Symptom::Unreachable) {
            FetchFailed
                .because(format!("{server} does not answer as a smart git server; use the repository's clone URL"))
        } else if let Some(error) = (server.protocol == Protocol::Ssh).then(|| self.of_ssh(said, &all)).flatten() {
            error
        } else if said.shows(Symptom::Sha256Repository) {
            FetchFailed.because(format!("{server} is in git's SHA-256 object format, which is not supported"))
        } else {
            let error = FetchFailed.because(format!("cannot fetch {server}: {all}"));
            if !said.shows(Symptom::Unreachable) {
                return Fault::Unexplained(error);
            }
            error
        };
        error.into()
    }

    pub(super) fn of_tls(&self, server: &Server, words: &str) -> Option<SourceError> {
        let symptoms = Symptoms::parse(words);
        let (host, cause) = (&server.host, words.split_once("': ").map_or(words, |(_, cause)| cause));
        let cause = cause.split(" CAfile:").next().unwrap_or(cause);
        Some(refuse(if symptoms.has(Symptom::UntrustedCa) {
            format!("the certificate of {host} is from an unknown CA, or has expired; put its CA in ca.crt ({cause})")
        } else if symptoms.has(Symptom::BadServerCertificate) {
            format!("the certificate of {host} is refused: {cause}")
        } else if symptoms.has(Symptom::ClientCertificateRefused) {
            format!("{host} wants a client certificate that it trusts; put one in tls.crt and tls.key ({cause})")
        } else if symptoms.has(Symptom::ClientCertificateUnreadable) {
            format!("tls.crt and tls.key are not a certificate and its key, with no passphrase ({cause})")
        } else {
            return None;
        }))
    }

    /// Of an HTTP answer that is no success. `words` is its text.
    pub(super) fn of_status(&self, server: &Server, head: &Head, words: &str) -> SourceError {
        let words = if words.trim().is_empty() { String::new() } else { format!("; it says: {}", self.quote(words)) };
        let has_login = self.authorization.is_some() || self.reserve.is_some();
        let error = match head.status {
            // Some hosts answer 403 when they limit a client's rate.
            status if head.retry_after.is_some() && status != 401 => {
                FetchFailed.because(format!("{server} answered HTTP {status}, and asks for a pause{words}"))
            }
            401 | 403 if has_login && !self.has_credentials_for(server) => refused_login(format!(
                "{server} wants a login, and credentials never follow a redirect or a link to another host; \
                 if the repository has moved there, use that URL{words}"
            )),
            401 if !has_login && (words.is_empty() || !self.remote.user_settings) => refused_login(format!(
                "{server} wants credentials (HTTP 401); give username and password, or bearerToken{words}"
            )),
            401 => refused_login(format!(
                "{server} refused the credentials (HTTP 401); they may be wrong or expired{words}"
            )),
            403 => {
                refused_login(format!("{server} forbids access (HTTP 403); give credentials that may read it{words}"))
            }
            404 => FetchFailed.because(format!(
                "{server} was not found (HTTP 404); check the URL, and that the credentials may read it{words}"
            )),
            status => FetchFailed.because(format!("{server} answered HTTP {status}{words}")),
        };
        SourceError { pause: head.retry_after.map(Pause::RetryAfter).or(error.pause), ..error }
    }

    fn of_ssh(&self, said: &Transcript, words: &str) -> Option<SourceError> {
        let (server, credentials, name) = (&self.server, &self.remote.credentials, ssh::host_name(&self.server));
        Some(if said.shows(Symptom::SshMissing) {
            program::not_installed("ssh")
        } else if said.shows(Symptom::NoUserEntry) {
            FetchFailed.because("ssh refuses a UID that has no name; install libnss-wrapper, or run as a known user")
        } else if said.shows(Symptom::HostKeyRefused) {
            let problem = match () {
                () if said.shows(Symptom::HostKeyRevoked) => "is revoked",
                () if said.shows(Symptom::HostKeyChanged) || said.shows(Symptom::HostKeyWarning) => "has changed",
                () => "is not in known_hosts",
            };
            // ssh's own warning has it too.
            let shown = said.lines.iter().find(|line| line.starts_with("SHA256:")).or(said.host_key.as_ref());
            refuse(format!(
                "the host key of {name} {problem}; if {} is right, put the output of `ssh-keyscan -p {} {}` in known_hosts",
                shown.map_or("it".to_owned(), |key| one_line(key.trim_end_matches('.'), 64)),
                server.port,
                server.host.trim_matches(['[', ']'])
            ))
        } else if said.shows(Symptom::LoginDenied) || said.shows(Symptom::TooManyLogins) {
            let what = match (&credentials.identity, &credentials.password) {
                _ if self.remote.user_settings => "every identity of your SSH agent and your SSH settings",
                _ if server.host != self.origin.host => {
                    return Some(refuse(format!(
                        "{server} wants a login, and credentials go to no other host than {}",
                        self.origin.host
                    )));
                }
                (Some(_), _) if ssh::is_unreadable(credentials, &self.home) => {
                    return Some(refuse(
                        "the SSH key in identity cannot be read; if it has a passphrase, password must be exactly that",
                    ));
                }
                (Some(_), _) => "the SSH key",
                (None, Some(_)) => "the password, and may want a key in identity,",
                (None, None) => {
                    return Some(refuse(format!("{server} wants an SSH key that it knows; put one in identity")));
                }
            };
            let user = self.ssh_user().map(|user| format!(" for user {user:?}")).unwrap_or_default();
            refused_login(format!("{server} refused {what}{user}; give it read access ({words})"))
        } else if said.shows(Symptom::AccessDenied) {
            refused_login(format!(
                "{server} forbids access; check the URL, and give the key read access; it says: {words}"
            ))
        } else if said.host_key.is_none() && said.shows(Symptom::SshHandshakeFailed) {
            FetchFailed.because(format!(
                "cannot exchange keys with {name}: either it closed the connection, or it shares no cipher with ssh \
                 or no host key type with known_hosts ({words})"
            ))
        } else {
            return None;
        })
    }
}
