//! Credentials, from a Secret's keys as people paste them.

use std::collections::BTreeMap;

use ring::signature::RsaKeyPair;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde::{Deserialize, Serialize};

use super::known_hosts::own_known_hosts;
use super::typo::closest;
use crate::api::{SourceError, SourceReason};

/// No `Debug`, so that they cannot reach a log.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Credentials {
    pub(super) username: Option<String>,
    /// With `identity`, its passphrase.
    pub(super) password: Option<String>,
    pub(super) bearer_token: Option<String>,
    pub(super) identity: Option<String>,
    pub(super) known_hosts: Option<String>,
    pub(super) ca: Option<String>,
    /// And its key.
    pub(super) client_certificate: Option<(String, String)>,
    pub(super) github_app: Option<GithubApp>,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct GithubApp {
    /// The App's ID, or its client ID.
    pub id: String,
    /// If absent, GitHub is asked which one has the repository.
    pub installation: Option<String>,
    pub base_url: Option<String>,
    key: String,
}

impl GithubApp {
    pub fn key(&self) -> Result<RsaKeyPair, SourceError> {
        let key = match PrivateKeyDer::from_pem_slice(self.key.as_bytes()) {
            Ok(PrivateKeyDer::Pkcs1(key)) => RsaKeyPair::from_der(key.secret_pkcs1_der()).ok(),
            Ok(PrivateKeyDer::Pkcs8(key)) => RsaKeyPair::from_pkcs8(key.secret_pkcs8_der()).ok(),
            _ => None,
        };
        key.ok_or_else(|| {
            refuse("the credentials' githubAppPrivateKey is not the RSA key in PEM form that GitHub gave")
        })
    }
}

impl Credentials {
    /// Flux's names, and those of Kubernetes' own types of Secret.
    pub const KEYS: [&str; 16] = [
        "username",
        "password",
        "bearerToken",
        "identity",
        "ssh-privatekey",
        "known_hosts",
        "ca.crt",
        "caFile",
        "tls.crt",
        "tls.key",
        "githubAppID",
        "githubAppInstallationID",
        "githubAppPrivateKey",
        "githubAppBaseURL",
        // These two are of no use here.
        "githubAppInstallationOwner",
        "identity.pub",
    ];

    pub fn from_secret(data: &BTreeMap<String, Vec<u8>>) -> Result<Self, SourceError> {
        let read = |key: &str, tidy: fn(&str) -> String| -> Result<Option<String>, SourceError> {
            let text =
                str::from_utf8(data.get(key).map_or(&[], Vec::as_slice)).ok().filter(|text| !text.contains('\0'));
            let text = text.ok_or_else(|| refuse(format!("the credentials' {key} is not UTF-8 text")))?;
            Ok(Some(tidy(text.trim_start_matches('\u{feff}'))).filter(|text| !text.is_empty()))
        };
        let word = |key: &str| read(key, |text| text.trim().to_owned());
        let together = |one: &str, other: &str| match (read(one, tidy_lines)?, read(other, tidy_lines)?) {
            (None, None) => Ok(None),
            (Some(one), Some(other)) => Ok(Some((one, other))),
            _ => Err(refuse(format!("the credentials have only one of {one} and {other}; give both"))),
        };
        let cas: String = [read("ca.crt", tidy_lines)?, read("caFile", tidy_lines)?].into_iter().flatten().collect();
        let (installation, base_url) = (word("githubAppInstallationID")?, word("githubAppBaseURL")?);
        let app = |(id, key): (String, String)| GithubApp { id: id.trim().to_owned(), installation, base_url, key };
        let credentials = Self {
            username: word("username")?,
            // A space may belong to a password; a line end is the editor's.
            password: read("password", |text| text.trim_end_matches(['\r', '\n']).to_owned())?,
            bearer_token: read("bearerToken", |text| text.trim().trim_start_matches("Bearer ").to_owned())?,
            identity: read("identity", tidy_lines)?.or(read("ssh-privatekey", tidy_lines)?),
            known_hosts: read("known_hosts", tidy_known_hosts)?,
            ca: Some(cas).filter(|cas| !cas.is_empty()),
            client_certificate: together("tls.crt", "tls.key")?,
            github_app: together("githubAppID", "githubAppPrivateKey")?.map(app),
        };
        if credentials == Self::default() {
            let found = Self::unknown_keys(data.keys()).map(|keys| format!("; {keys}")).unwrap_or_default();
            return Err(refuse(format!(
                "the credentials have a value for none of the keys username, password, bearerToken, identity, \
                 known_hosts, ca.crt, tls.crt and githubAppID{found}"
            )));
        }
        credentials.check().map(|()| credentials)
    }

    /// Names those of `keys` that are not read, if there are any.
    pub fn unknown_keys<'a>(keys: impl Iterator<Item = &'a String>) -> Option<String> {
        let describe = |key: &String| match closest(key, Self::KEYS.into_iter()) {
            Some(near) => format!("{key:?} (did you mean {near:?}?)"),
            None => format!("{key:?}"),
        };
        let unknown: Vec<_> = keys.filter(|key| !Self::KEYS.contains(&key.as_str())).take(10).map(describe).collect();
        (!unknown.is_empty()).then(|| format!("cmset does not read {}", unknown.join(", ")))
    }

    /// Whether they say who is calling, and not just whom to trust.
    pub fn has_login(&self) -> bool {
        [&self.password, &self.bearer_token, &self.identity].iter().any(|it| it.is_some()) || self.github_app.is_some()
    }

    /// With its key, since anyone may name an App's ID.
    pub fn github_app_fingerprint(&self) -> Option<String> {
        self.github_app.as_ref().map(|app| crate::revision::fingerprint(&(&app.id, &app.key)))
    }

    pub fn bearer_token(&self) -> Option<&str> {
        self.bearer_token.as_deref()
    }

    /// The username, if any, and the password for HTTP.
    pub fn login(&self) -> Option<(Option<&str>, &str)> {
        Some((self.username.as_deref(), self.password.as_deref().filter(|_| self.identity.is_none())?))
    }

    pub fn ca(&self) -> Option<&str> {
        self.ca.as_deref()
    }

    /// Where they have no host keys, takes the user's and the machine's.
    pub fn or_own_known_hosts(self) -> Self {
        Self { known_hosts: self.known_hosts.or_else(|| Some(own_known_hosts())), ..self }
    }

    fn check(&self) -> Result<(), SourceError> {
        let is_pem = |text: &String| {
            CertificateDer::pem_slice_iter(text.as_bytes())
                .collect::<Result<Vec<_>, _>>()
                .is_ok_and(|all| !all.is_empty())
        };
        for (key, text) in [("ca.crt", self.ca.as_ref()), ("tls.crt", self.client_certificate.as_ref().map(|it| &it.0))]
        {
            if text.is_some_and(|text| !is_pem(text)) {
                return Err(refuse(format!("the credentials' {key} holds no PEM certificate, or a damaged one")));
            }
        }
        if let Some(app) = &self.github_app {
            app.key()?;
            if app.installation.as_ref().is_some_and(|id| id.parse::<u64>().is_err()) {
                return Err(refuse("the credentials' githubAppInstallationID is not a number"));
            }
        }
        if self.bearer_token.is_some() && self.password.is_some() && self.identity.is_none() {
            return Err(refuse("the credentials have both password and bearerToken; keep one"));
        }
        if self.bearer_token.as_ref().is_some_and(|token| !token.bytes().all(|byte| byte.is_ascii_graphic())) {
            return Err(refuse("the credentials' bearerToken has a space or line break inside; paste it again"));
        }
        if self.identity.as_ref().is_some_and(|key| !key.contains("PRIVATE KEY-----")) {
            return Err(refuse("the credentials' identity is not a private key in OpenSSH or PEM form"));
        }
        Ok(())
    }
}

/// Ends every line with a bare line feed, and drops indentation. Old PEM keys need their inner blank line.
pub(super) fn tidy_lines(text: &str) -> String {
    text.trim().lines().flat_map(|line| [line.trim(), "\n"]).collect()
}

/// ssh knows a host on the usual port only by its bare name.
fn tidy_known_hosts(text: &str) -> String {
    let bare = |host: &str| host.strip_suffix("]:22").and_then(|it| it.strip_prefix('[')).unwrap_or(host).to_owned();
    let tidy = |line: &str| match line.split_once([' ', '\t']) {
        Some((hosts, key)) => format!("{} {key}\n", Vec::from_iter(hosts.split(',').map(bare)).join(",")),
        None => format!("{line}\n"),
    };
    tidy_lines(text).lines().map(tidy).collect()
}

pub(super) fn refuse(message: impl Into<String>) -> SourceError {
    SourceReason::AuthenticationFailed.because(message)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(data: &[(&str, &str)]) -> Result<Credentials, SourceError> {
        Credentials::from_secret(&data.iter().map(|(key, text)| ((*key).into(), text.as_bytes().into())).collect())
    }

    #[test]
    fn what_an_editor_adds_is_dropped() {
        let login = read(&[("username", "\u{feff}bot\n"), ("password", " p@ss \r\n")]).unwrap();
        assert_eq!((login.username.unwrap(), login.password.unwrap()), ("bot".into(), " p@ss ".into()));
        assert_eq!(read(&[("bearerToken", "Bearer abc\n")]).unwrap().bearer_token.unwrap(), "abc");
        let known_hosts = read(&[("known_hosts", " [a.test]:22,[b.test]:2222\tssh-rsa AAAA\r\n")]).unwrap().known_hosts;
        assert_eq!(known_hosts.unwrap(), "a.test,[b.test]:2222 ssh-rsa AAAA\n");
    }

    #[test]
    fn a_useless_secret_is_refused_by_key_and_never_quoted() {
        for (data, key) in [
            (&[("token", "s3cret")][..], "bearerToken"),
            (&[("password", "s3cret"), ("bearerToken", "s3cret")], "both"),
            (&[("bearerToken", "s3cret\nmore")], "bearerToken"),
            (&[("identity", "ssh-ed25519 s3cret")], "identity"),
            (&[("Password", "s3cret")], "did you mean \"password\""),
            (&[("tls.key", "s3cret")], "tls.crt"),
            (&[("githubAppID", "1"), ("githubAppPrivateKey", "s3cret")], "githubAppPrivateKey"),
            (&[("password", "s3cret\0")], "UTF-8"),
        ] {
            let message = read(data).err().unwrap().message;
            assert!(message.contains(key) && !message.contains("s3cret"), "{message}");
        }
    }
}
