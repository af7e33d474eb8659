//! A ConfigRepository's status.

use std::sync::Arc;

use kube::api::PostParams;
use kube::runtime::events::EventType;
use kube::{Api, Client, Resource};

use super::access::Access;
use crate::api::{
    ConditionExt, ConditionStatus, ConditionType, ConfigRepository, ConfigRepositorySpec, ConfigRepositoryStatus,
    Reason, SourceError,
};
use crate::controller::index::Repositories;
use crate::k8s::{Events, Key, WithTimeout, condition};

fn success(spec: &ConfigRepositorySpec) -> String {
    let features = [
        (spec.submodules, "; submodules are read"),
        (spec.lfs, "; LFS files are read"),
        (spec.verify.is_some(), "; signatures are required"),
    ];
    let used = features.into_iter().filter_map(|(is_on, words)| is_on.then_some(words));
    ["the last fetch succeeded"].into_iter().chain(used).collect()
}

fn after_fetch(
    before: &ConfigRepositoryStatus,
    fetched: &ConfigRepository,
    failure: Option<&SourceError>,
) -> ConfigRepositoryStatus {
    let generation = fetched.metadata.generation.unwrap_or_default();
    let make = |kind: ConditionType, status: ConditionStatus, reason: Reason, message: &str| {
        condition(&before.conditions, generation, kind, status, reason, message)
    };
    let was_ready = ConditionType::Ready.find(&before.conditions);
    let conditions = match failure {
        _ if fetched.spec.suspend => {
            vec![make(
                ConditionType::Ready,
                was_ready.map_or(ConditionStatus::Unknown, ConditionExt::status),
                Reason::Suspended,
                "fetching is suspended",
            )]
        }
        None => vec![make(ConditionType::Ready, ConditionStatus::True, Reason::Fetched, &success(&fetched.spec))],
        Some(error) => vec![
            make(ConditionType::Ready, ConditionStatus::False, error.reason.into(), &error.message),
            make(ConditionType::Reconciling, ConditionStatus::True, Reason::Retrying, "the fetch is being retried"),
        ],
    };
    ConfigRepositoryStatus { observed_generation: generation, conditions }
}

pub struct StatusWriter {
    pub client: Client,
    pub repositories: Arc<Repositories>,
    pub events: Events,
}

impl StatusWriter {
    pub fn name_unknown_keys(&self, object: &ConfigRepository, now: &Access, before: Option<&Access>) {
        if let (Some(remark), Some(secret)) = (&now.unknown_keys, &object.spec.secret_ref)
            && before.is_none_or(|before| before.unknown_keys != now.unknown_keys)
        {
            let message = format!("of Secret {}, {remark}", secret.name);
            self.events.warning(object.object_ref(&()), Reason::UnknownKey, &message);
        }
    }

    pub async fn write(&self, fetched: &ConfigRepository, failure: Option<&SourceError>) -> Result<(), kube::Error> {
        let key = Key::of(&fetched.metadata);
        let Some(object) = self.repositories.get(&key) else { return Ok(()) };
        let before = object.status.clone().unwrap_or_default();
        let status = after_fetch(&before, fetched, failure);
        if status == before {
            return Ok(());
        }
        let updated = ConfigRepository { status: Some(status.clone()), ..(*object).clone() };
        let api = Api::<ConfigRepository>::namespaced(self.client.clone(), &key.namespace);
        self.repositories.wrote(api.replace_status(&key.name, &PostParams::default(), &updated).with_timeout().await?);
        if let Some(ready) = status.conditions.first()
            && before.conditions.first().is_none_or(|was| was.message != ready.message)
        {
            let type_ = if ready.is_false() { EventType::Warning } else { EventType::Normal };
            self.events.emit(object.object_ref(&()), type_, &ready.reason, &ready.message);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::api::SourceReason;
    use crate::controller::samples::{metadata, object};

    #[test]
    fn a_failure_is_retried_and_a_suspension_keeps_what_ready_was() {
        let repository = |suspend: bool| -> ConfigRepository {
            object(
                json!({"metadata": metadata("config")}),
                json!({"spec": {"url": "https://git.test/a", "suspend": suspend}}),
            )
        };
        let words = |status: &ConfigRepositoryStatus| {
            Vec::from_iter(status.conditions.iter().map(|it| format!("{} {} {}", it.type_, it.status, it.reason)))
        };
        let (new, refused) = (ConfigRepositoryStatus::default(), SourceReason::AuthenticationFailed.because("no"));

        let failed = after_fetch(&new, &repository(false), Some(&refused));
        assert_eq!(words(&failed), ["Ready False AuthenticationFailed", "Reconciling True Retrying"]);
        let fetched = after_fetch(&failed, &repository(false), None);
        assert_eq!(words(&fetched), ["Ready True Fetched"]);
        assert_eq!(after_fetch(&fetched, &repository(false), None), fetched);
        assert_eq!(words(&after_fetch(&fetched, &repository(true), Some(&refused))), ["Ready True Suspended"]);
        assert_eq!(words(&after_fetch(&new, &repository(true), Some(&refused))), ["Ready Unknown Suspended"]);
    }
}
