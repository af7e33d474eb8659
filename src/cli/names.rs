//! How people name a revision: by its name or digits, by a commit, or as `stable` or `target`.

use anyhow::Context;

use super::cluster::SetClient;
use crate::api::{ConfigMapSetStatus, ConfigRevision, RevisionName, is_commit_prefix, keys};

pub async fn revision(text: &str, client: &SetClient, status: &ConfigMapSetStatus) -> anyhow::Result<RevisionName> {
    let SetClient { name: set, cluster, .. } = client;
    match text {
        "target" => return status.target_revision.clone().with_context(|| format!("{set} has no revision yet")),
        "stable" => return status.stable_revision.clone().with_context(|| format!("{set} has no stable revision yet")),
        _ => {}
    }
    let by_commit = || status.commits().find(|(commit, _)| commit.matches(text)).map(|(_, revision)| revision);
    if let Some(revision) = text.parse().ok().filter(|it: &RevisionName| it.set() == set).or_else(by_commit) {
        return Ok(revision);
    }
    // History is short, and has only the main version's commits.
    let records = cluster.api::<ConfigRevision>();
    let fits = |record: ConfigRevision| {
        let by_digits = is_commit_prefix(text) && record.spec.digest.short().starts_with(&text.to_ascii_lowercase());
        let fits = by_digits || record.spec.commit.is_some_and(|commit| commit.matches(text));
        fits.then(|| RevisionName::new(set, &record.spec.digest))
    };
    cluster.list(&records, &format!("{}={set}", keys::SET), fits).await?.pop().with_context(|| {
        format!(
            "{text:?} is neither a revision of {set} nor a commit that changed it; `cmset history {set}` lists both"
        )
    })
}
