//! Two stored revisions compared, within what a browser can show. Nothing here can decrypt.

use axum::http::StatusCode;
use serde::Serialize;

use super::Cluster;
use crate::api::RevisionName;
use crate::revision::diff::{self, FileDiff, Hidden};
use crate::revision::{Files, Limits};
use crate::store::{self, Store};

const MAX_FILES: usize = 1000;
const MAX_LINES_A_FILE: usize = 10_000;
const MAX_LINES: usize = 100_000;

#[derive(Serialize)]
pub struct Diff {
    files: Vec<FileDiff>,
    /// How many more files differ.
    omitted: usize,
}

/// Without `from`, every file is new.
pub async fn between(
    cluster: &Cluster,
    namespace: &str,
    from: Option<&RevisionName>,
    to: &RevisionName,
) -> Result<Diff, (StatusCode, String)> {
    let store = Store::new(cluster.client.clone(), Limits::default());
    let load = async |revision: Option<&RevisionName>| {
        let Some(revision) = revision else { return Ok(Files::new()) };
        store.load(namespace, revision).await.map(|loaded| loaded.files).map_err(|error| match error {
            store::Error::Api(error) => (StatusCode::BAD_GATEWAY, (cluster.explain)(error)),
            lost => (StatusCode::NOT_FOUND, format!("{lost}; in a clone, `git diff` compares any two commits")),
        })
    };
    let (old, new) = tokio::try_join!(load(from), load(Some(to)))?;
    let compared = tokio::task::spawn_blocking(move || bounded(diff::between(&old, &new))).await;
    compared.map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))
}

fn bounded(mut files: Vec<FileDiff>) -> Diff {
    let omitted = files.len().saturating_sub(MAX_FILES);
    files.truncate(MAX_FILES);
    let mut room = MAX_LINES;
    for file in &mut files {
        let lines: usize = file.hunks.iter().map(|hunk| hunk.lines.len()).sum();
        if lines > room.min(MAX_LINES_A_FILE) {
            (file.hidden, file.hunks) = (Some(Hidden::TooLarge), Vec::new());
        } else {
            room -= lines;
        }
    }
    Diff { files, omitted }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::revision::text_files;

    #[test]
    fn a_huge_change_is_cut_and_says_so() {
        let mut new = text_files(&[("a-long", &"line\n".repeat(MAX_LINES_A_FILE + 1)), ("b-short", "line\n")]);
        new.extend((0..MAX_FILES).flat_map(|index| text_files(&[(&format!("c{index}"), "")])));
        let Diff { files, omitted } = bounded(diff::between(&Files::new(), &new));
        assert_eq!((files.len(), omitted), (MAX_FILES, 2));
        assert_eq!((files[0].hidden, files[0].hunks.len()), (Some(Hidden::TooLarge), 0));
        assert_eq!((files[1].hidden, files[1].hunks.len()), (None, 1));
    }
}
