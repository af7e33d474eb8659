//! The command that a person who has just read a set's status most likely wants next.

use kube::ResourceExt;
use serde::Serialize;

use super::holds::thaw_command;
use super::undo::undo;
use crate::api::SourceReason::{
    AuthenticationFailed, DecryptionFailed, EmptySource, InvalidContent, PathNotFound, RepositoryNotFound, TooLarge,
    ValidationFailed, ValidatorNotRun, VerificationFailed,
};
use crate::api::{ConditionExt, ConditionType, ConfigMapSet, Reason, VersionStatus};

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Advice {
    /// What it is for, such as `to pass this step`.
    pub purpose: &'static str,
    pub command: String,
    #[serde(skip)]
    pub kind: AdviceKind,
}

/// Tells apart the commands that the dashboard has its own way to offer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AdviceKind {
    /// `cmset status`, `diff` or `history`.
    View,
    Rollback,
    Other,
}

impl Advice {
    fn new(purpose: &'static str, command: String) -> Self {
        Self { purpose, command, kind: AdviceKind::Other }
    }

    fn view(purpose: &'static str, command: String) -> Self {
        Self { purpose, command, kind: AdviceKind::View }
    }

    fn rollback(purpose: &'static str, command: String) -> Self {
        Self { purpose, command, kind: AdviceKind::Rollback }
    }
}

/// `context` is the kubeconfig context to name, if any.
pub fn advise(set: &ConfigMapSet, context: Option<&str>, controller_is_down: bool) -> Advice {
    let (name, status) = (set.name_any(), set.status.clone().unwrap_or_default());
    let context = context.map(|context| format!(" --context {}", shell_word(context))).unwrap_or_default();
    let place = format!("-n {}{context}", set.namespace().unwrap_or_default());
    let cmset = |verb: &str| format!("cmset {verb} {name} {place}");
    // The main version is meant if it `applies`; otherwise the first other one that does.
    let for_version = |verb: &str, applies: &dyn Fn(&VersionStatus) -> bool| match status
        .all_versions()
        .into_iter()
        .find(|version| applies(version))
    {
        Some(version) if !version.name.is_empty() => format!("{} --version {}", cmset(verb), version.name),
        _ => cmset(verb),
    };
    let rejected = |it: &VersionStatus| it.target_revision.as_ref().is_some_and(|it| status.rejection(it).is_some());
    let manual = |it: &VersionStatus| set.spec.rollout.step(it.current_step).is_some_and(|step| step.manual);
    let pinned = set.spec.source.git.as_ref().is_some_and(|git| git.reference.commit.is_some());
    let main_rejected = status.all_versions().first().is_some_and(rejected);

    let suspended = set.spec.source.git.as_ref().filter(|_| status.is_suspended());
    let resume = suspended.map(|git| {
        let patch = r#"'{"spec":{"suspend":false}}'"#;
        Advice::new(
            "to fetch commits again",
            format!("kubectl patch cmrepo {} {place} --type merge -p {patch}", git.repository),
        )
    });
    let revert = undo(set).filter(|undo| undo.is_blamed && can_push_undo(set)).map(|undo| {
        let purpose = match (undo.is_alone, undo.has_later) {
            (_, true) => "in a clone, to undo the earlier change that failed first, and keep those after it",
            (true, false) => "in a clone, to undo the commit",
            (false, false) => "in a clone, to undo every change since the last good commit",
        };
        // Where commits are promoted, they come by pull request.
        let branch = set.spec.advance.as_ref().map(|_| format!(" --branch revert-{name}-{}", undo.commit.short()));
        Advice::new(purpose, format!("{} --commit {undo}{} --push", cmset("revert"), branch.unwrap_or_default()))
    });
    let cure_in_git = resume.clone().or(revert);

    match status.condition(ConditionType::Ready).map(ConditionExt::reason) {
        _ if controller_is_down => Advice::new("to see why the controller is down", format!("cmset doctor {place}")),
        _ if set.current_status().is_none() => Advice::new(
            "to see whether the controller runs",
            format!("kubectl get pods -A -l app.kubernetes.io/name=cmset{context}"),
        ),
        Some(Reason::RolledBack) if main_rejected && pinned => {
            Advice::new("to leave the rejected commit", cmset("unpin"))
        }
        Some(Reason::RolledBack) if let Some(cure) = cure_in_git.clone().filter(|_| main_rejected) => cure,
        Some(Reason::Source(PathNotFound | EmptySource | InvalidContent | ValidationFailed | TooLarge))
            if let Some(cure) = cure_in_git.clone().filter(|_| status.refusal().is_some()) =>
        {
            cure
        }
        Some(Reason::FailingAfterChange) => {
            let failing = |it: &VersionStatus| it.progress.failing_since.is_some();
            let previous = status.all_versions().into_iter().find(failing).and_then(|it| it.progress.previous_revision);
            let to = previous.map(|previous| format!(" --to {previous}")).unwrap_or_default();
            Advice::rollback("to go back to the revision before", for_version("rollback", &failing) + &to)
        }
        Some(Reason::PodsRefused) => {
            Advice::new("to see each refusal", format!("kubectl get events {place} --field-selector type=Warning"))
        }
        Some(Reason::RolledBack) => Advice::new("to try again once the cause is gone", for_version("retry", &rejected)),
        Some(Reason::RolloutHalted) => Advice::rollback("to take its pods back", for_version("rollback", &rejected)),
        Some(Reason::AwaitingPromotion) => Advice::new("to pass this step", for_version("promote", &manual)),
        Some(Reason::AnalysisInconclusive) => {
            let is_undecided = |it: &VersionStatus| {
                let mut own = status.current_checks().filter(|check| check.version.as_deref().unwrap_or("") == it.name);
                own.any(|check| check.verdict.is_undecided())
            };
            // A figure that could not be judged may well be a bad one.
            match status
                .current_checks()
                .any(|it| it.verdict.is_undecided() && it.value.is_some_and(|value| value != 0.0))
            {
                true => {
                    Advice::rollback("to go back, unless its figures are good", for_version("rollback", &is_undecided))
                }
                false => Advice::new("to go on without a verdict", for_version("promote", &is_undecided)),
            }
        }
        Some(Reason::InvalidRollout) => Advice::new("to mend it", format!("kubectl edit cms {name} {place}")),
        Some(Reason::Frozen) if let Some(freeze) = &status.freeze => {
            Advice::new("to end the freeze", thaw_command(set, freeze.scope) + &context)
        }
        Some(Reason::OutsideWindow) => Advice::view("to see what waits", cmset("diff")),
        Some(Reason::Paused) => {
            let patch = r#"'{"spec":{"rollout":{"paused":false}}}'"#;
            Advice::new("to resume", format!("kubectl patch cms {name} {place} --type merge -p {patch}"))
        }
        Some(
            Reason::Progressing
            | Reason::StepPause
            | Reason::AwaitingAnalysis
            | Reason::Resolving
            | Reason::InjectionPending,
        ) => Advice::view("to follow it", format!("{} --watch", cmset("status"))),
        Some(
            Reason::PodsNotReady
            | Reason::PodsNotReporting
            | Reason::PodsWaiting
            | Reason::ProgressDeadlineExceeded
            | Reason::NoPodsInjected,
        ) => Advice::new(
            "to look at the pods",
            format!("kubectl get pods {place} -o wide -l {}", shell_word(&set.spec.selector.to_string())),
        ),
        _ if let Some(resume) = resume => resume,
        _ if status.condition(ConditionType::Advanced).is_some_and(|it| it.reason().is_failed_push()) => {
            Advice::new("to see what keeps its branch from advancing", cmset("doctor"))
        }
        Some(Reason::RolledOut | Reason::OnTrial)
            if status.history.len() > 1 && status.is_true(ConditionType::SourceReady) =>
        {
            Advice::view("to see the last change", cmset("diff"))
        }
        _ if status.is_true(ConditionType::SourceReady) => Advice::view("to see its commits", cmset("history")),
        Some(Reason::Source(
            AuthenticationFailed | VerificationFailed | DecryptionFailed | RepositoryNotFound | ValidatorNotRun,
        )) => Advice::new("to see what is in the way", cmset("doctor")),
        _ => Advice::new("to see its events", format!("kubectl describe cms {name} {place}")),
    }
}

/// Whether a commit on the set's branch would reach it.
pub fn can_push_undo(set: &ConfigMapSet) -> bool {
    let reference = set.spec.source.git.as_ref().map(|git| &git.reference);
    let source = set.status.as_ref().and_then(|status| status.condition(ConditionType::SourceReady));
    reference.is_some_and(|reference| reference.commit.is_none() && reference.followed_branch().is_some())
        && source.is_some_and(|source| source.reason() != Reason::Suspended)
}

pub fn shell_word(text: &str) -> String {
    let plain = text.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_./:@=,".contains(letter));
    if plain { text.to_owned() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}
