//! Names the commit that changed a set's files, in place of the one that its ref is at.

use crate::api::{Change, CommitId, ConfigMapSet, Culprit, SourceError, SourceReason, VersionStatus};
use crate::controller::reconcile::repository::Repository;
use crate::git::{Blame, Boundary, Recipe, Worker};
use crate::rollout::settings;

/// The commit that a ref is at.
#[derive(Clone, Copy)]
pub struct Tip<'a> {
    pub repository: &'a Repository,
    pub commit: &'a CommitId,
    /// What the status says of the version that follows the ref; absent for a workload's pin or a lost revision,
    /// which no history names.
    pub known: Option<&'a VersionStatus>,
}

pub struct NeedsHistory;

impl Tip<'_> {
    pub fn recipe(&self, set: &ConfigMapSet) -> Recipe {
        Recipe::of(&set.spec, self.repository.access().map(|access| access.linked).unwrap_or_default())
    }

    /// The commit that changed the files, unless it takes more history to tell.
    pub async fn change_at_hand(
        &self,
        set: &ConfigMapSet,
        worker: &mut Worker,
    ) -> Result<Option<Change>, NeedsHistory> {
        let Some(blame) = self.ask(worker, &Recipe { schemas: Vec::new(), ..self.recipe(set) }).await else {
            return Ok(None);
        };
        match self.lacks(set, &blame) {
            Some(_) => Err(NeedsHistory),
            None => Ok(blame.culprit.map(|culprit| culprit.change)),
        }
    }

    /// The same, after fetching what history it takes.
    pub async fn change(&self, set: &ConfigMapSet, worker: &mut Worker) -> Option<Change> {
        Some(self.search(set, worker, &Recipe { schemas: Vec::new(), ..self.recipe(set) }).await?.change)
    }

    /// Puts the commit that is at fault into an error about a commit's content.
    pub async fn blame(&self, set: &ConfigMapSet, error: &mut SourceError) {
        use SourceReason::{DecryptionFailed, EmptySource, InvalidContent, PathNotFound, TooLarge, ValidationFailed};
        if ![PathNotFound, EmptySource, InvalidContent, ValidationFailed, DecryptionFailed, TooLarge]
            .contains(&error.reason)
        {
            return;
        }
        let mut worker = self.repository.worker.lock().await;
        error.culprit = self.search(set, &mut worker, &self.recipe(set)).await.map(Box::new);
        let tip = format!("commit {}", self.commit.short());
        let named = error.culprit.as_ref().and_then(|culprit| culprit.change.name()).unwrap_or_else(|| tip.clone());
        error.message = match error.message.contains(&tip) {
            true => error.message.replace(&tip, &named),
            false => format!("{named}: {}", error.message),
        };
    }

    async fn ask(&self, worker: &mut Worker, recipe: &Recipe) -> Option<Blame> {
        worker.blame(self.commit, self.known?.commit.as_ref(), recipe).await.ok()
    }

    /// Where the history ran out, if that matters. Files that are the target's have their name already.
    fn lacks(&self, set: &ConfigMapSet, blame: &Blame) -> Option<Boundary> {
        let same_settings = self.known?.change.as_ref().is_some_and(|entry| entry.settings == settings(set));
        let is_named = same_settings && blame.culprit.as_ref().is_some_and(|culprit| !culprit.is_new);
        blame.ran_out.clone().filter(|_| !is_named)
    }

    async fn search(&self, set: &ConfigMapSet, worker: &mut Worker, recipe: &Recipe) -> Option<Culprit> {
        loop {
            let blame = self.ask(worker, recipe).await?;
            match self.lacks(set, &blame) {
                Some(end) if self.repository.deepen(worker, self.commit, end.clone()).await => {}
                _ => return blame.culprit,
            }
        }
    }
}
