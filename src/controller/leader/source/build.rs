//! Makes one revision: read, decrypt, validate, and only then store.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use kube::ResourceExt;
use kube::api::{Patch, PatchParams};
use serde_json::json;

use super::blame::{NeedsHistory, Tip};
use super::check::{self, Check};
use super::stored::Stored;
use crate::api::{
    Change, ConfigMapSet, ConfigRevision, Pause, RevisionName, SourceError, SourceReason, Validator, keys,
};
use crate::controller::contents::{Content, identities};
use crate::controller::leader::Term;
use crate::git::{Built, ReadSet, Worker};
use crate::k8s::{Key, Permit, WithTimeout, error_message, has_code};
use crate::revision::{Files, Manifest, check_max_size, decrypt, fingerprint, format_size, validate};
use crate::store::Packed;

/// For a failure whose cause is not in the commit.
pub const SOON: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
pub enum Origin<'a> {
    Commit(Tip<'a>),
    Files(&'a Files),
}

#[derive(Clone)]
pub struct Made {
    pub revision: RevisionName,
    /// Absent if there is no commit, or none could be named.
    pub change: Option<Change>,
    /// Absent if the next commit must be built whatever it changes.
    pub read_set: Option<ReadSet>,
}

#[derive(Clone)]
pub struct Failure {
    pub error: SourceError,
    /// Absent if the same input can only fail the same way.
    pub retry_after: Option<Duration>,
    /// A download that keeps failing is tried ever more rarely, since each attempt holds up its repository.
    pub is_download: bool,
    /// A command has judged the files. It is run again in case the image has changed, but the commit is blamed.
    pub is_verdict: bool,
}

impl Failure {
    pub fn passing(error: SourceError, retry_after: Duration) -> Self {
        Self { error, retry_after: Some(retry_after), is_download: false, is_verdict: false }
    }
}

impl From<SourceError> for Failure {
    fn from(error: SourceError) -> Self {
        let retry_after = match (error.pause, error.reason) {
            (Some(Pause::RetryAfter(pause)), _) => Some(pause.max(SOON)),
            (_, SourceReason::AuthenticationFailed) => Some(SOON * 6),
            (_, SourceReason::FetchFailed | SourceReason::RefNotFound) => Some(SOON),
            _ => None,
        };
        Self { error, retry_after, is_download: false, is_verdict: false }
    }
}

fn internal(error: impl std::fmt::Display) -> SourceError {
    SourceReason::StorageFailed.because(format!("cannot store the revision: {error}"))
}

pub async fn build(
    term: &Term,
    set: &ConfigMapSet,
    origin: Origin<'_>,
    stored: &mut Stored<'_>,
) -> Result<Made, Failure> {
    let mut made = make(term, set, origin, stored).await;
    if let (Err(failure), Origin::Commit(tip)) = (&mut made, origin) {
        tip.accuse(term, set, &mut failure.error).await;
        // A full quota may pass, and no commit is the cause of it.
        let is_the_commits = failure.is_verdict || failure.retry_after.is_none();
        failure.error.culprit.iter_mut().for_each(|culprit| culprit.is_new &= is_the_commits);
    }
    made
}

async fn make(term: &Term, set: &ConfigMapSet, origin: Origin<'_>, stored: &mut Stored<'_>) -> Result<Made, Failure> {
    let context = &term.context;
    let key = Key::of(&set.metadata);
    context.metrics.builds.inc();
    let Prepared { packed, content, change, read_set, permit } = prepare(term, set, origin).await?;
    let revision = RevisionName::new(&key.name, &packed.digest);

    let commands: Vec<&Validator> = set.spec.validate.iter().filter(|validator| validator.command.is_some()).collect();
    let seal = fingerprint(&commands);
    let record = context.revisions.get(&key.sibling(revision.as_str()));
    let is_sealed = record.as_ref().is_some_and(|record| record.annotations().get(keys::VALIDATED) == Some(&seal));
    let candidate = Arc::new(Check { revision: revision.clone(), content: content.clone() });
    let must_run = !commands.is_empty() && !is_sealed;
    // The permit also bounds the revisions that wait to be stored, but a command may take minutes.
    let _permit = (!must_run).then_some(permit);
    let passed = must_run && check::run(term, set, &commands, &candidate).await?;

    if record.is_none() || !stored.is_intact(&revision).await {
        check_room(term, &key, &revision, &packed)?;
        let commit = match origin {
            Origin::Commit(tip) => change.as_ref().map_or(Some(tip.commit), |it| it.commit.as_ref()).cloned(),
            Origin::Files(_) => None,
        };
        let saved = context.store.save(set, &packed, commit).await;
        saved.map_err(|error| {
            // A ResourceQuota answers 403.
            let reason = if has_code(&error, 403) && error.to_string().contains("quota") {
                SourceReason::TooLarge
            } else {
                SourceReason::StorageFailed
            };
            Failure::passing(SourceError { reason, ..internal(error_message(&error)) }, SOON)
        })?;
    }
    if passed {
        // Without the seal the commands only run once more.
        let patch = Patch::Merge(json!({"metadata": {"annotations": {keys::VALIDATED: seal}}}));
        drop(
            context
                .api::<ConfigRevision>(&key.namespace)
                .patch(revision.as_str(), &PatchParams::default(), &patch)
                .with_timeout()
                .await,
        );
    }
    context.contents.insert(set, &revision, content);
    // Commands that were skipped for want of a pod get their chance with the next commit.
    Ok(Made { revision, change, read_set: read_set.filter(|_| commands.is_empty() || is_sealed || passed) })
}

async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, SourceError> + Send + 'static,
) -> Result<T, SourceError> {
    tokio::task::spawn_blocking(work).await.map_err(internal)?
}

struct Prepared {
    /// The revision as it is stored.
    packed: Packed,
    /// As pods receive it.
    content: Arc<Content>,
    change: Option<Change>,
    read_set: Option<ReadSet>,
    permit: Permit,
}

async fn prepare(term: &Term, set: &ConfigMapSet, origin: Origin<'_>) -> Result<Prepared, Failure> {
    let limits = term.context.settings.limits;
    let (validators, namespace) = (set.spec.validate.clone(), set.namespace().unwrap_or_default());
    // The worker comes first: a repository that hangs must not hold a permit that others need.
    let (mut worker, (permit, built, change)) = match origin {
        Origin::Commit(tip) => {
            let _place = tip.repository.build_queue.lock().await;
            let mut worker = tip.repository.worker.lock().await;
            let read = read_commit(term, set, tip, &mut worker).await?;
            (Some(worker), read)
        }
        Origin::Files(files) if files.is_empty() && !set.spec.source.allow_empty => {
            return Err(SourceReason::EmptySource
                .because("the ConfigMap is empty; set source.allowEmpty if that is meant")
                .into());
        }
        Origin::Files(files) => {
            limits.check(files)?;
            let built = Built { files: files.clone(), schemas: Files::new(), read_set: None };
            (None, (term.builds.take(&namespace).await, built, None))
        }
    };
    let (identities, committed) = (identities(&term.context, set)?, built.files.clone());
    let plain =
        off_thread(move || identities.map(|identities| decrypt::files(&committed, &identities, &limits)).transpose())
            .await?;
    let (delivered, secret_paths) = match &plain {
        Some(plain) => (plain.files.clone(), plain.secret_paths.clone()),
        None => (built.files.clone(), BTreeSet::new()),
    };
    check_max_size(&set.spec.source, &delivered)?;
    match &mut worker {
        _ if validators.iter().all(|validator| validator.files.is_none()) => {}
        // A schema can take any time and overflow any stack, so it runs in the worker's process.
        Some(worker) => worker.validate(&validators, &delivered, &built.schemas, &secret_paths).await?,
        None => off_thread(move || validate::files(&validators, &delivered, &Files::new(), &secret_paths)).await?,
    }
    drop(worker);
    let packed = off_thread(move || {
        let manifest = Manifest::of(&built.files);
        let packed = Packed::new(&built.files, &manifest).map_err(internal)?;
        let content = match plain {
            Some(plain) => Content::new(packed.digest.clone(), &plain.files, Manifest::of(&plain.files)),
            None => Content::new(packed.digest.clone(), &built.files, manifest),
        };
        Ok(Prepared { packed, content: Arc::new(content.map_err(internal)?), change, read_set: built.read_set, permit })
    });
    Ok(packed.await?)
}

/// It releases its permit while it waits for the git host.
async fn read_commit(
    term: &Term,
    set: &ConfigMapSet,
    tip: Tip<'_>,
    worker: &mut Worker,
) -> Result<(Permit, Built, Option<Change>), Failure> {
    let (namespace, recipe) = (set.namespace().unwrap_or_default(), tip.recipe(set));
    let permit = term.builds.take(&namespace).await;
    let needs = match worker.build(tip.commit, &recipe).await? {
        Ok(built) => match tip.change_at_hand(set, worker).await {
            Ok(change) => return Ok((permit, built, change)),
            Err(NeedsHistory) => None,
        },
        Err(needs) => Some(needs),
    };
    drop(permit);
    if let Some(needs) = needs {
        let downloaded = tip.repository.download((term, &namespace), worker, tip.commit, (&recipe, &needs)).await;
        downloaded.map_err(|error| Failure { is_download: true, ..error.into() })?;
    }
    let change = tip.change(term, set, worker).await;
    let permit = term.builds.take(&namespace).await;
    Ok((permit, worker.build_downloaded(tip.commit, &recipe).await?, change))
}

fn check_room(term: &Term, set: &Key, revision: &RevisionName, packed: &Packed) -> Result<(), Failure> {
    let limit = term.context.settings.max_namespace_size;
    if term.context.stored_beside(&set.sibling(revision.as_str())) + packed.archive.len() as u128 <= limit.into() {
        return Ok(());
    }
    let message = format!(
        "the revisions of namespace {} would pass the limit of {} (--max-namespace-size); lower revisionHistoryLimit on its sets",
        set.namespace,
        format_size(limit)
    );
    Err(Failure::passing(SourceReason::TooLarge.because(message), SOON * 2))
}
