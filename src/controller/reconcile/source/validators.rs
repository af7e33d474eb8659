//! Validation by command, in a copy of a selected pod's container.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::api::{ApiResource, DeleteParams, DynamicObject, PostParams};
use kube::{Api, Client, ResourceExt};

use super::failure::{Failure, SOON};
use super::validator_pod::{End, TIMEOUT, end_of};
use crate::api::{ConfigMapSet, SourceReason, Validator};
use crate::controller::delivery::{Candidate, SessionTable};
use crate::controller::index::{PodInfo, Sets, Sidecars};
use crate::controller::reconcile::snapshot::PodSnapshot;
use crate::inject::{Unfit, selects, validator_pod};
use crate::k8s::{Key, WithTimeout, error_message};
use crate::revision::one_line;

/// A command's verdict can change with the app's image or its Secrets, which nothing here watches.
const RECHECK: Duration = Duration::from_secs(300);
/// With the words before it, this fits the 1 KiB of an event, which would otherwise cut off the end.
const MAX_OUTPUT_BYTES: usize = 768;
const WITHHELD: &str = "its output is withheld, since it may quote decrypted files";

fn failed(message: String) -> Failure {
    Failure::transient(SourceReason::ValidationFailed.because(message), RECHECK)
}

fn not_run(why: impl std::fmt::Display) -> Failure {
    let message = format!(
        "no commit is at fault, but the validator's pod {why}; it is tried again, so cure that or change spec.validate"
    );
    Failure::transient(SourceReason::ValidatorNotRun.because(message), SOON * 3)
}

fn not_admitted(error: kube::Error) -> Failure {
    match error {
        kube::Error::Api(status) => not_run(format!("was not admitted: {}", one_line(&status.message, 600))),
        other => not_run(format!("cannot be created: {other}")),
    }
}

pub struct Validators {
    pub client: Client,
    pub sets: Arc<Sets>,
    pub sidecars: Arc<Sidecars>,
    pub sessions: Arc<SessionTable>,
}

impl Validators {
    /// Returns whether the commands ran, which they do not while no pod is selected.
    pub async fn run(
        &self,
        set: &ConfigMapSet,
        validators: &[&Validator],
        candidate: &Arc<Candidate>,
    ) -> Result<bool, Failure> {
        let pods =
            PodSnapshot::take(&self.sessions, set).pods.into_iter().filter(|observed| !observed.state.terminating);
        // The newest pod has the image that the config will meet, unless that image is what fails.
        let Some(model) = pods.max_by_key(|observed| (observed.state.ready_since.is_some(), observed.state.created))
        else {
            return Ok(false);
        };
        for validator in validators {
            if let (Some(container), Some(command)) = (&validator.container, &validator.command) {
                self.run_one(set, &model.pod, container, command, candidate).await?;
            }
        }
        Ok(true)
    }

    async fn run_one(
        &self,
        set: &ConfigMapSet,
        model: &PodInfo,
        container: &str,
        command: &[String],
        candidate: &Arc<Candidate>,
    ) -> Result<(), Failure> {
        let namespace = &model.key.namespace;
        let untyped: Api<DynamicObject> =
            Api::namespaced_with(self.client.clone(), namespace, &ApiResource::erase::<Pod>(&()));
        // The pod may just have gone.
        let original = untyped.get(&model.key.name).with_timeout().await.map_err(|error| Failure {
            retry_after: Some(SOON),
            ..not_run(format!("has no pod to copy: {}", error_message(&error)))
        })?;
        let sets = self.sets.in_namespace(namespace, |other| {
            selects(other, &model.labels) && model.injection.carries(&other.name_any())
        });
        let sets: Vec<&ConfigMapSet> = sets.iter().map(Arc::as_ref).collect();
        let unmade = |why: String| not_run(format!("cannot be made: {why}"));
        let mut sidecar = self.sidecars.for_new_pod(&sets).map_err(unmade)?;
        sidecar.memory = sidecar.memory.for_validator(candidate.content.extent);
        let copy = validator_pod(&serde_json::json!(original), set, &sets, container, command, &sidecar);
        let copy = copy.map_err(|unfit| match unfit {
            Unfit::Validator(why) => {
                Failure { retry_after: Some(SOON * 6), ..failed(format!("cannot run the validator: {why}")) }
            }
            Unfit::Pod(why) => not_run(format!("would not be admitted: {why}")),
        })?;
        let mut copy: DynamicObject = serde_json::from_value(copy).map_err(|error| unmade(error.to_string()))?;
        // A program may quote what it read, and the kubelet would copy that into the pod's status.
        let decrypts = sets.iter().any(|set| set.spec.decryption.is_some());
        if let Some(policy) = copy.data.pointer_mut("/spec/containers/0/terminationMessagePolicy").filter(|_| decrypts)
        {
            *policy = "File".into();
        }

        let key = Key::new(namespace, &copy.name_any());
        let _registration = self.sessions.candidates.register(key.clone(), candidate.clone());
        untyped.create(&PostParams::default(), &copy).with_timeout().await.map_err(not_admitted)?;
        let end = end_of(Api::namespaced(self.client.clone(), namespace), &key.name).await;
        // If this fails, garbage collection deletes the pod.
        drop(untyped.delete(&key.name, &DeleteParams::default()).with_timeout().await);

        verdict(end, container, command, decrypts)
    }
}

fn verdict(end: End, container: &str, command: &[String], decrypts: bool) -> Result<(), Failure> {
    let shown = one_line(&command.join(" "), 100);
    match end {
        End::Exited { code: 0, .. } => Ok(()),
        End::Exited { code, output } => {
            let output = if decrypts { WITHHELD.to_owned() } else { last_words(&output) };
            let colon = if output.is_empty() { "" } else { ": " };
            let message = format!("`{shown}` in container {container} exited with code {code}{colon}{output}");
            Err(Failure { is_verdict: true, ..failed(message) })
        }
        End::StillRunning => {
            let message = format!("`{shown}` in container {container} did not end in {}s", TIMEOUT.as_secs());
            Err(Failure { retry_after: Some(SOON * 6), is_verdict: true, ..failed(message) })
        }
        End::NotRun(why) => Err(not_run(why)),
    }
}

/// A program warns first, and gives its verdict last.
fn last_words(output: &str) -> String {
    let output = output.trim();
    let start = output.ceil_char_boundary(output.len().saturating_sub(MAX_OUTPUT_BYTES));
    let mark = if start > 0 { "…" } else { "" };
    format!("{mark}{}", one_line(&output[start..], MAX_OUTPUT_BYTES))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_command_that_ran_blames_the_commit_and_it_quotes_no_decrypted_file() {
        let judged = |end: End, decrypts: bool| verdict(end, "app", &["check".into()], decrypts).err();
        let exited = |code: i32| End::Exited { code, output: "password=s3cret".into() };
        assert!(judged(exited(0), false).is_none());
        for decrypts in [false, true] {
            let failure = judged(exited(1), decrypts).unwrap();
            assert!(failure.is_verdict && failure.error.message.contains("s3cret") != decrypts);
        }
        let failure = judged(End::NotRun("was deleted".into()), false).unwrap();
        assert_eq!((failure.is_verdict, failure.error.reason), (false, SourceReason::ValidatorNotRun));
    }

    #[test]
    fn long_output_keeps_its_end() {
        assert_eq!(last_words("one\ntwo\n"), "one two");
        // Each padding moves the cut to another byte of a letter.
        for padding in ["", "!", "!!"] {
            let words = last_words(&format!("{}\n[emerg] unknown directive{padding}\n", "警".repeat(1000)));
            assert!(words.starts_with("…警") && words.ends_with(&format!(" [emerg] unknown directive{padding}")));
            assert!(words.len() <= MAX_OUTPUT_BYTES + "…".len());
        }
    }
}
