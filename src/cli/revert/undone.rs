//! The commits whose changes a revert takes away. They may be other people's.

use crate::cli::clone::git;

const MAX_LISTED: usize = 10;

/// A line for each commit in `to..last` that changed one of the paths, newest first.
pub async fn list(to: &str, last: &str, paths: &[String]) -> anyhow::Result<Vec<String>> {
    let specs = paths.iter().filter(|path| !path.contains('\n')).map(|path| format!(":(top,literal){path}\n"));
    let input = format!("{to}..{last}\n--\n{}", String::from_iter(specs));
    let format = "--format=it undoes %h %s (%an)";
    let log = git(&["rev-list", "--no-merges", "--no-commit-header", "--abbrev=7", format, "--stdin"]);
    let mut lines: Vec<String> = log.input(input.into_bytes()).text().await?.lines().map(Into::into).collect();
    if lines.len() > MAX_LISTED {
        let more = lines.drain(MAX_LISTED..).count();
        lines.push(format!("and {more} more; see: git log {to:.7}..{last:.7}"));
    }
    Ok(lines)
}
