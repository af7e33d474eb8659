//! `cmset cat`

use std::io::IsTerminal;

use anyhow::Context;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use super::flags::SetArgs;
use super::names;
use super::terminal::{self, plain, printable_lines, table, warn};
use crate::api::RevisionName;
use crate::revision::Files;
use crate::revision::decrypt::is_sops;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: SetArgs,
    /// The file's path in the revision; without it, the files are listed
    file: Option<String>,
    /// A commit, a revision, `stable` or `target`
    #[arg(long, default_value = "target")]
    revision: String,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let (revision, files) = args.target.run(async |client| {
        let status = client.get().await?.status.unwrap_or_default();
        let revision = names::revision(&args.revision, client, &status).await?;
        let files = client.files(&revision).await?;
        Ok((revision, files))
    })?;
    let Some(asked) = args.file.as_deref().map(|path| path.trim_start_matches("./")) else {
        return list(&revision, &files, args.target.wants_json());
    };
    let (path, file) =
        files.get_key_value(asked).or_else(|| files.get_key_value(&format!("{asked}.age"))).with_context(|| {
            format!("{revision} has no file {asked:?}; `cmset cat {}` lists its files", args.target.set)
        })?;
    if path != asked || is_sops(file) {
        warn(&format!("this is {path:?}, still encrypted; only pods get its plaintext"));
    }
    let text = std::str::from_utf8(&file.bytes).ok();
    if args.target.wants_json() {
        let mut answer = json!({"revision": revision, "path": path, "executable": file.executable});
        match text {
            Some(text) => answer["text"] = text.into(),
            None => answer["base64"] = BASE64_STANDARD.encode(&file.bytes).into(),
        }
        return terminal::print(&terminal::json(&answer)?);
    }
    if std::io::stdout().is_terminal() {
        let text = text.with_context(|| format!("{path:?} is not text; redirect the output to a file"))?;
        return terminal::print(&printable_lines(text));
    }
    terminal::print(&file.bytes)
}

fn list(revision: &RevisionName, files: &Files, as_json: bool) -> anyhow::Result<()> {
    let facts = files.iter().map(|(path, file)| (path, file.bytes.len(), if file.executable { 755 } else { 644 }));
    if as_json {
        let files: Vec<_> = facts.map(|(path, size, mode)| json!({"path": path, "size": size, "mode": mode})).collect();
        return terminal::print(&terminal::json(&json!({"revision": revision, "files": files}))?);
    }
    let rows: Vec<_> = facts.map(|(path, size, mode)| vec![plain(mode), plain(size), plain(path)]).collect();
    terminal::print(&table(&["MODE", "BYTES", "PATH"], &rows))
}
