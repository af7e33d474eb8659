//! `cmset diff`

use anyhow::{Context, anyhow};
use serde_json::json;

use super::cluster::SetClient;
use super::flags::SetArgs;
use super::terminal::{self, Style};
use super::{clone, local, names, unified};
use crate::api::{ConfigMapSet, RevisionName};
use crate::git::Checkout;
use crate::revision::{Files, diff};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: SetArgs,
    /// A commit, also any of the clone, a revision, `stable` or `target` [default: the stable revision, or the stable one before if that is B]
    #[arg(value_name = "A")]
    from: Option<String>,
    /// The same
    #[arg(value_name = "B", default_value = "target")]
    to: String,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let (from, to, diffs) = args.target.run(async |client| {
        let set = client.get().await?;
        let status = set.status.clone().unwrap_or_default();
        let (to, new) = side(&args.to, client, &set).await?;
        let from = match &args.from {
            Some(text) => text.clone(),
            None => status.replaced_by(Some(&to)).map(ToString::to_string).with_context(|| {
                match status.versions.is_empty() {
                    true => format!("{0} has had only one revision; `cmset cat {0}` lists its files", client.name),
                    false => {
                        format!(
                            "the main version has had only one revision; name two from `cmset history {}`",
                            client.name
                        )
                    }
                }
            })?,
        };
        let (from, old) = side(&from, client, &set).await?;
        Ok((from, to, diff::between(&old, &new)))
    })?;
    if args.target.wants_json() {
        return terminal::print(&terminal::json(
            &json!({"set": args.target.set, "from": from, "to": to, "files": diffs}),
        )?);
    }
    let files = if diffs.len() == 1 { "file differs" } else { "files differ" };
    terminal::print(&format!("{from} to {to}: {} {files}\n", diffs.len()))?;
    let paint = |(style, text): (Style, String)| style.paint(&text) + "\n";
    terminal::print(&diffs.iter().flat_map(unified::lines).map(paint).collect::<String>())
}

/// From the cluster, or else built from the clone with the set's present settings.
async fn side(text: &str, client: &SetClient, set: &ConfigMapSet) -> anyhow::Result<(RevisionName, Files)> {
    let stored = async {
        let revision = names::revision(text, client, &set.status.clone().unwrap_or_default()).await?;
        client.files(&revision).await.map(|files| (revision, files))
    };
    let error = match stored.await {
        Err(error) if set.spec.source.git.is_some() && !["stable", "target"].contains(&text) => error,
        outcome => return outcome,
    };
    let commit = clone::commit(text).await.map_err(|_| anyhow!("{error}; in a clone, any of its commits will do"))?;
    let checkout = Checkout::find()?;
    let built = local::build(&checkout, &checkout.tree(Some(&commit))?, set)?;
    Ok((local::revision(set, &built), built.files))
}
