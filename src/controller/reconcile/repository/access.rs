//! What a fetch depends on: the spec, and the Secrets that it names. A change of it ends the fetch under way.

use kube::ResourceExt;

use crate::api::SourceReason::{AuthenticationFailed, FetchFailed, VerificationFailed};
use crate::api::{ConfigRepository, ConfigRepositorySpec, LocalRef, SourceError};
use crate::controller::index;
use crate::git::{Credentials, Linked, Remote, Signers};
use crate::k8s::Key;

#[derive(PartialEq)]
pub struct Access {
    generation: Option<i64>,
    pub remote: Result<Remote, SourceError>,
    pub signers: Result<Option<Signers>, SourceError>,
    pub linked: Linked,
    /// A remark on the credentials' keys that nothing reads.
    pub unknown_keys: Option<String>,
}

pub fn secrets(spec: &ConfigRepositorySpec) -> impl Iterator<Item = &str> {
    spec.secret_ref.iter().chain(spec.verify.iter().map(|it| &it.secret_ref)).map(|secret| secret.name.as_str())
}

impl Access {
    pub fn of(object: &ConfigRepository, secrets: &index::Credentials, allowed_hosts: &[String]) -> Self {
        let spec = &object.spec;
        let read = |secret: &LocalRef| secrets.get(&Key::of(&object.metadata).sibling(&secret.name));
        let secret =
            spec.secret_ref.as_ref().map(read).transpose().map_err(|message| AuthenticationFailed.because(message));
        let is_shared = spec.push_hook.as_ref().map(|hook| &hook.secret_ref) == spec.secret_ref.as_ref();
        let unknown_keys = secret.iter().flatten().find_map(|secret| {
            Credentials::unknown_keys(secret.values.keys().filter(|key| !(is_shared && *key == "token")))
        });
        let credentials = secret.and_then(|secret| secret.map(|it| Credentials::from_secret(&it.values)).transpose());
        let remote = match spec.suspend {
            true => Err(FetchFailed.because(format!("ConfigRepository {:?} is suspended", object.name_any()))),
            false => credentials.map(|credentials| Remote {
                url: spec.url.clone(),
                credentials: credentials.unwrap_or_default(),
                timeout: spec.timeout.0,
                allowed_hosts: allowed_hosts.to_vec(),
                user_settings: false,
            }),
        };
        let signers = spec.verify.as_ref().map(|verify| {
            Signers::read(&read(&verify.secret_ref).map_err(|message| VerificationFailed.because(message))?.values)
        });
        let (generation, linked) = (object.metadata.generation, Linked::of(spec));
        Self { generation, remote, signers: signers.transpose(), linked, unknown_keys }
    }

    /// A misspelt key is the likeliest cause of a refusal.
    pub fn with_remark(&self, mut error: SourceError) -> SourceError {
        if let Some(remark) = self.unknown_keys.as_ref().filter(|it| !error.message.contains(*it))
            && error.reason == AuthenticationFailed
        {
            error.message += &format!("; of the Secret, {remark}");
        }
        error
    }

    pub fn for_a_fetch(&self) -> Result<(&Remote, Option<&Signers>), SourceError> {
        Ok((self.remote.as_ref().map_err(Clone::clone)?, self.signers.as_ref().map_err(Clone::clone)?.as_ref()))
    }
}
