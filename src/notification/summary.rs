//! A notifier in one line, for `cmset status` and the dashboard.

use kube::ResourceExt;
use serde::Serialize;

use crate::api::{ConditionExt, ConditionType, ConfigMapSet, ConfigNotifier, NotifierType, Reason};

#[derive(Serialize)]
pub struct NotifierSummary {
    pub name: String,
    #[serde(rename = "type")]
    pub kind: NotifierType,
    pub ready: bool,
    pub reason: String,
    pub message: String,
    pub queued: i32,
}

impl NotifierSummary {
    /// Of those that report on the set.
    pub fn all_for<'a>(set: &ConfigMapSet, notifiers: impl IntoIterator<Item = &'a ConfigNotifier>) -> Vec<Self> {
        notifiers.into_iter().filter(|it| it.namespace() == set.namespace() && it.reports(set)).map(Self::of).collect()
    }

    fn of(notifier: &ConfigNotifier) -> Self {
        let ready = notifier.status.as_ref().and_then(|status| ConditionType::Ready.find(&status.conditions));
        Self {
            name: notifier.name_any(),
            kind: notifier.spec.kind,
            ready: ready.is_some_and(ConditionExt::is_true),
            reason: ready.map_or(Reason::NotObserved.to_string(), |ready| ready.reason.clone()),
            message: ready.map_or("the controller has not seen it yet".into(), |ready| ready.message.clone()),
            queued: notifier.status.as_ref().map_or(0, |status| status.queued),
        }
    }

    /// Absent if it is Ready.
    pub fn trouble(&self) -> Option<String> {
        let Self { name, reason, message, queued, .. } = self;
        (!self.ready).then(|| format!("Notifier {name} has {queued} queued: {reason}: {message}"))
    }
}
