//! A ConfigRepository's status.

use kube::Resource;
use kube::api::PostParams;

use super::access::Access;
use crate::api::{ConfigRepository, ConfigRepositorySpec, ConfigRepositoryStatus, SourceError};
use crate::controller::leader::Term;
use crate::controller::leader::condition::condition;
use crate::k8s::{Key, WithTimeout};

pub fn name_unknown_keys(term: &Term, object: &ConfigRepository, now: &Access, before: Option<&Access>) {
    if let (Some(remark), Some(secret)) = (&now.unknown_keys, &object.spec.secret_ref)
        && before.is_none_or(|before| before.unknown_keys != now.unknown_keys)
    {
        let message = format!("of Secret {}, {remark}", secret.name);
        term.context.events.emit(object.object_ref(&()), true, "UnknownKey", &message);
    }
}

fn success(spec: &ConfigRepositorySpec) -> String {
    let features = [
        (spec.submodules, "; submodules are read"),
        (spec.lfs, "; LFS files are read"),
        (spec.verify.is_some(), "; signatures are required"),
    ];
    let used = features.into_iter().filter_map(|(is_on, words)| is_on.then_some(words));
    ["the last fetch succeeded"].into_iter().chain(used).collect()
}

pub async fn report(term: &Term, fetched: &ConfigRepository, failure: Option<&SourceError>) -> Result<(), kube::Error> {
    let context = &term.context;
    let key = Key::of(&fetched.metadata);
    let Some(object) = context.repositories.get(&key).filter(|_| term.is_current()) else { return Ok(()) };
    let before = object.status.clone().unwrap_or_default();
    let generation = fetched.metadata.generation.unwrap_or_default();
    let make = |kind: &str, status: &str, reason: &str, message: &str| {
        condition(&before.conditions, generation, kind, status, reason, message)
    };
    let was_ready = before.conditions.iter().find(|condition| condition.type_ == "Ready");
    let conditions = match failure {
        _ if fetched.spec.suspend => {
            vec![make(
                "Ready",
                was_ready.map_or("Unknown", |ready| &ready.status),
                "Suspended",
                "fetching is suspended",
            )]
        }
        None => vec![make("Ready", "True", "Fetched", &success(&fetched.spec))],
        Some(error) => vec![
            make("Ready", "False", &error.reason.to_string(), &error.message),
            make("Reconciling", "True", "Retrying", "the fetch is being retried"),
        ],
    };
    let status = ConfigRepositoryStatus { observed_generation: generation, conditions };
    if status == before {
        return Ok(());
    }
    let updated = ConfigRepository { status: Some(status.clone()), ..(*object).clone() };
    let api = context.api::<ConfigRepository>(&key.namespace);
    context.repositories.wrote(api.replace_status(&key.name, &PostParams::default(), &updated).with_timeout().await?);
    if let Some(ready) =
        status.conditions.first().filter(|ready| was_ready.is_none_or(|was| was.message != ready.message))
    {
        context.events.emit(object.object_ref(&()), ready.status == "False", &ready.reason, &ready.message);
    }
    Ok(())
}
