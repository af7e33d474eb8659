//! The Secrets that a set and its repository name. Only their keys are ever shown.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;

use super::finding::{Finding, call_api};
use crate::api::{ConfigMapSetSpec, ConfigRepositorySpec, keys};
use crate::cli::cluster::Cluster;
use crate::git::{Credentials, Signers, is_ssh};

const CHECK: &str = "secret";

/// What a Secret is named for.
pub enum SecretUse<'a> {
    Git { url: &'a str },
    Decryption,
    Signers,
    Key(&'a str),
}

pub fn of_repository(spec: &ConfigRepositorySpec) -> Vec<(&str, SecretUse<'_>)> {
    let git = spec.secret_ref.iter().map(|secret| (secret.name.as_str(), SecretUse::Git { url: &spec.url }));
    let signers = spec.verify.iter().map(|verify| (verify.secret_ref.name.as_str(), SecretUse::Signers));
    git.chain(signers)
        .chain(spec.push_hook.iter().map(|hook| (hook.secret_ref.name.as_str(), SecretUse::Key("token"))))
        .collect()
}

pub fn of_set(spec: &ConfigMapSetSpec) -> Vec<(&str, SecretUse<'_>)> {
    let headers = spec.load.http.iter().flat_map(|http| &http.headers).filter_map(|header| header.value_from.as_ref());
    let headers = headers.map(|from| (from.secret_key_ref.name.as_str(), SecretUse::Key(&from.secret_key_ref.key)));
    spec.decryption.iter().map(|it| (it.secret_ref.name.as_str(), SecretUse::Decryption)).chain(headers).collect()
}

pub async fn check(cluster: &Cluster, name: &str, purpose: &SecretUse<'_>) -> Vec<Finding> {
    let namespace = &cluster.namespace;
    let label = format!("run: kubectl -n {namespace} label secret {name} --overwrite {}=true", keys::CREDENTIAL);
    let secret = match call_api(cluster, cluster.api::<Secret>().get(name)).await {
        Ok(secret) => secret,
        Err(error) if error.is_not_found() => {
            return vec![Finding::problem(
                CHECK,
                format!("Secret {name} does not exist"),
                format!("create it, and {label}"),
            )];
        }
        Err(error) => return vec![Finding::unanswered(CHECK, error)],
    };
    let mut findings = Vec::new();
    if secret.labels().get(keys::CREDENTIAL).is_none_or(|value| value != "true") {
        findings.push(Finding::problem(
            CHECK,
            format!("Secret {name} is not labelled for cmset, which cannot see it"),
            label,
        ));
    }
    let values = secret.data.into_iter().flatten().map(|(key, value)| (key, value.0)).collect();
    findings.extend(judge_keys(name, &values, purpose));
    if findings.is_empty() {
        findings.push(Finding::ok(CHECK, format!("Secret {name} has its label and its keys")));
    }
    findings
}

fn judge_keys(name: &str, values: &BTreeMap<String, Vec<u8>>, purpose: &SecretUse<'_>) -> Option<Finding> {
    let listed = format!("Secret {name} has the keys {:?}", values.keys().collect::<Vec<_>>());
    let lacks = |key: &str| values.get(key).is_none_or(|value| value.trim_ascii().is_empty());
    let missing = |key: &str| Finding::problem(CHECK, &listed, format!("give it a value for the key {key}"));
    match purpose {
        SecretUse::Key(key) => lacks(key).then(|| missing(key)),
        SecretUse::Signers => Signers::read(values)
            .err()
            .map(|error| Finding::explained(CHECK, &format!("Secret {name}: {error}"), "correct it")),
        SecretUse::Decryption => {
            let is_identity = |value: &Vec<u8>| String::from_utf8_lossy(value).contains("AGE-SECRET-KEY-");
            let cure = "put the file that age-keygen wrote under any key";
            (!values.values().any(is_identity))
                .then(|| Finding::problem(CHECK, format!("{listed}, and no age identity"), cure))
        }
        SecretUse::Git { url } => {
            if let Err(error) = Credentials::from_secret(values) {
                return Some(Finding::explained(CHECK, &format!("{listed}: {error}"), "correct its keys"));
            }
            let needed: &[&str] = match () {
                () if is_ssh(url) && lacks("ssh-privatekey") && lacks("password") => &["identity", "known_hosts"],
                () if is_ssh(url) => &["known_hosts"],
                // A token may stand as the user alone, but beside a key that is not read, a password was meant.
                () if lacks("bearerToken")
                    && values.keys().any(|key| !Credentials::KEYS.contains(&key.as_str()))
                    && !lacks("username") =>
                {
                    &["password"]
                }
                () => &[],
            };
            needed.iter().find(|key| lacks(key)).map(|key| missing(key))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_key_is_named_and_no_value_is_shown() {
        let (https, ssh) = (SecretUse::Git { url: "https://git.test/a" }, SecretUse::Git { url: "git@git.test:a" });
        for (keys, purpose, named) in [
            (&["username", "password"][..], &https, None),
            (&["username", "passwd"], &https, Some("key password")),
            (&["username"], &https, None),
            (&["token"], &https, Some("bearerToken")),
            (&["identity"], &ssh, Some("key known_hosts")),
            (&["secret"], &SecretUse::Key("token"), Some("key token")),
            (&["ssh-privatekey", "known_hosts"], &ssh, None),
            (&["keys"], &SecretUse::Signers, Some("private key")),
            (&["key.txt"], &SecretUse::Decryption, Some("age-keygen")),
        ] {
            let values = keys.iter().map(|key| ((*key).to_owned(), b"s3cret PRIVATE KEY-----".to_vec())).collect();
            let line = judge_keys("git", &values, purpose).map(|finding| finding.line());
            assert_eq!(line.is_some(), named.is_some(), "{line:?}");
            assert!(
                line.iter().zip(named).all(|(line, named)| line.contains(named) && !line.contains("s3cret")),
                "{line:?}"
            );
        }
    }
}
