//! The Secrets that are labelled for cmset.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::api::core::v1::Secret;
use kube::runtime::watcher::Config;
use kube::{Api, Client};

use crate::api::{ConfigMapSet, SourceError, SourceReason, keys};
use crate::k8s::{Cache, Guarded, Key, Notifier};

/// A Secret's values. No `Debug`.
#[derive(PartialEq)]
pub struct Credential {
    pub values: BTreeMap<String, Vec<u8>>,
}

impl Credential {
    /// A value that can go into a header, without the line break that an editor adds.
    pub fn line(&self, key: &str) -> Result<Option<&str>, String> {
        let Some(bytes) = self.values.get(key) else { return Ok(None) };
        let text = std::str::from_utf8(bytes).ok().map(|text| text.trim_start_matches('\u{feff}').trim());
        let usable = text.filter(|text| text.len() <= 8192 && !text.contains(char::is_control));
        usable.map(Some).ok_or_else(|| format!("the Secret needs one line of UTF-8 under the key {key:?}"))
    }
}

impl From<Secret> for Credential {
    fn from(secret: Secret) -> Self {
        Self { values: secret.data.into_iter().flatten().map(|(key, value)| (key, value.0)).collect() }
    }
}

#[derive(Default)]
pub struct Credentials(Cache<Credential>);

impl Credentials {
    pub async fn follow(&self, client: &Client) {
        let labelled = Config::default().labels(&format!("{}=true", keys::CREDENTIAL));
        self.0.follow::<Guarded<Secret>>(Api::all(client.clone()), labelled, |_, _, _| {}).await;
    }

    pub async fn filled(&self) {
        self.0.filled().await;
    }

    pub fn changed(&self) -> &Notifier {
        &self.0.changed
    }

    /// The controller never sees an unlabelled Secret, so it cannot tell one from none.
    pub fn get(&self, key: &Key) -> Result<Arc<Credential>, String> {
        self.0.get(key).ok_or_else(|| {
            let Key { namespace, name } = key;
            format!(
                "Secret {name:?} does not exist or is not labelled for cmset; create it, and run: \
                 kubectl -n {namespace} label secret {name} {}=true",
                keys::CREDENTIAL
            )
        })
    }

    /// The values of the set's decryption Secret, if it names one.
    pub fn identities(&self, set: &ConfigMapSet) -> Result<Option<Vec<Vec<u8>>>, SourceError> {
        let Some(decryption) = &set.spec.decryption else { return Ok(None) };
        let secret = self.get(&Key::of(&set.metadata).sibling(&decryption.secret_ref.name));
        let secret = secret.map_err(|message| SourceReason::DecryptionFailed.because(message))?;
        Ok(Some(secret.values.values().cloned().collect()))
    }

    #[cfg(test)]
    pub fn insert(&self, secret: Secret) {
        self.0.insert(secret);
    }
}
