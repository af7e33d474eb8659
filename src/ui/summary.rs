//! A set in one line: its health, and the commit that it aims at.

use jiff::Timestamp;
use kube::ResourceExt;
use kube::core::error_boundary::InvalidObject;
use serde::Serialize;

use crate::api::{CommitId, ConditionExt, ConditionType, ConfigMapSet, ConfigMapSetStatus, Reason, RevisionName};
use crate::liveness::down_message;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub enum Health {
    Failed,
    Warning,
    /// For a person.
    Waiting,
    Progressing,
    #[default]
    Unknown,
    Healthy,
}

#[derive(Clone, Default, PartialEq, Serialize)]
pub struct Summary {
    pub namespace: String,
    name: String,
    health: Health,
    pub reason: String,
    pub message: String,
    change: Change,
    replicas: i32,
    updated: i32,
}

/// A revision, and the commit that people know it by.
#[derive(Clone, Default, PartialEq, Serialize)]
pub struct Change {
    pub revision: Option<RevisionName>,
    pub commit: Option<CommitId>,
    subject: String,
    time: Option<Timestamp>,
}

impl Change {
    /// The newest commit that changed the files to `revision`, if the status still has one.
    pub fn to(revision: &RevisionName, status: &ConfigMapSetStatus) -> Self {
        let change = status.change_to(revision);
        Self {
            revision: Some(revision.clone()),
            commit: status.commit_of(revision),
            subject: change.map(|change| change.subject.clone()).unwrap_or_default(),
            time: change.map(|change| change.time),
        }
    }
}

impl Summary {
    pub fn of(set: &ConfigMapSet) -> Self {
        let status = set.status.clone().unwrap_or_default();
        let observed = set.current_status().is_some();
        let stalled = status.condition(ConditionType::Stalled).filter(|stalled| stalled.is_true());
        let (health, reason, message) = match stalled.or(status.condition(ConditionType::Ready)).filter(|_| observed) {
            Some(headline) => {
                (health(&status, &headline.reason()), headline.reason.as_str(), headline.message.as_str())
            }
            None => (
                Health::Unknown,
                Reason::NotObserved.as_str(),
                "the controller has not seen this spec yet; is it running?",
            ),
        };
        Self {
            namespace: set.namespace().unwrap_or_default(),
            name: set.name_any(),
            health,
            reason: reason.into(),
            message: message.into(),
            change: status.target_revision.as_ref().map(|target| Change::to(target, &status)).unwrap_or_default(),
            replicas: status.replicas,
            updated: status.updated_replicas,
        }
    }

    /// With the controller down, no status is to be believed.
    pub fn unless_down(&self, is_down: bool) -> Self {
        let message = down_message(&self.reason, &self.message);
        let down =
            Self { health: Health::Unknown, reason: Reason::ControllerDown.to_string(), message, ..self.clone() };
        if is_down { down } else { self.clone() }
    }

    pub fn unreadable(set: &InvalidObject) -> Self {
        Self {
            namespace: set.metadata.namespace.clone().unwrap_or_default(),
            name: set.metadata.name.clone().unwrap_or_default(),
            reason: Reason::Unreadable.to_string(),
            message: format!("the set cannot be read: {}; is this program older than the controller?", set.error),
            ..Self::default()
        }
    }
}

fn health(status: &ConfigMapSetStatus, reason: &Reason) -> Health {
    let strays = status.not_injected_replicas > 0 || status.outdated_replicas > 0;
    match reason {
        _ if status.is_true(ConditionType::Stalled) => Health::Failed,
        _ if reason.is_paused() || *reason == Reason::AwaitingPromotion => Health::Waiting,
        _ if status.is_false(ConditionType::SourceReady) => Health::Warning,
        _ if status.condition(ConditionType::Advanced).is_some_and(|it| it.reason().is_failed_push()) => {
            Health::Warning
        }
        _ if status.is_suspended() || status.freeze.is_some() => Health::Waiting,
        Reason::Progressing
        | Reason::StepPause
        | Reason::AwaitingAnalysis
        | Reason::OnTrial
        | Reason::Resolving
        | Reason::InjectionPending => Health::Progressing,
        _ if status.is_true(ConditionType::Ready) && !strays => Health::Healthy,
        _ => Health::Warning,
    }
}
