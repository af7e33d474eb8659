//! `cmset diff`

use anyhow::Context;
use serde_json::json;

use super::flags::SetArgs;
use super::names;
use super::terminal::{self, Style};
use crate::revision::diff::{self, FileDiff, Hidden};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: SetArgs,
    /// A commit, a revision, `stable` or `target` [default: the stable revision, or the stable one before if that is B]
    #[arg(value_name = "A")]
    from: Option<String>,
    /// The same
    #[arg(value_name = "B", default_value = "target")]
    to: String,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let (from, to, diffs) = args.target.run(async |remote| {
        let status = remote.get().await?.status.unwrap_or_default();
        let to = names::revision(&args.to, remote, &status).await?;
        let from = match &args.from {
            Some(text) => names::revision(text, remote, &status).await?,
            None => status.replaced_by(Some(&to)).cloned().with_context(|| match status.versions.is_empty() {
                true => format!("{0} has had only one revision; `cmset cat {0}` lists its files", remote.name),
                false => {
                    format!("the main version has had only one revision; name two from `cmset history {}`", remote.name)
                }
            })?,
        };
        let diffs = diff::between(&remote.files(&from).await?, &remote.files(&to).await?);
        Ok((from, to, diffs))
    })?;
    if args.target.wants_json() {
        return terminal::print(&terminal::json(
            &json!({"set": args.target.set, "from": from, "to": to, "files": diffs}),
        )?);
    }
    let files = if diffs.len() == 1 { "file differs" } else { "files differ" };
    terminal::print(&format!("{from} to {to}: {} {files}\n", diffs.len()))?;
    diffs.iter().try_for_each(|diff| terminal::print(&render(diff)))
}

fn render(diff: &FileDiff) -> String {
    let side = |mark: &str, folder: &str, mode: Option<u16>| match mode {
        Some(_) => (Style::Bold, format!("{mark} {folder}/{}", diff.path)),
        None => (Style::Bold, format!("{mark} /dev/null")),
    };
    let mut lines = vec![side("---", "a", diff.old_mode), side("+++", "b", diff.new_mode)];
    if let Some((old, new)) = diff.old_mode.zip(diff.new_mode).filter(|(old, new)| old != new) {
        lines.push((Style::Cyan, format!("The mode changes from {old} to {new}.")));
    }
    lines.extend(diff.hidden.map(|hidden| {
        let why = match hidden {
            Hidden::Binary => "binary",
            Hidden::Encrypted => "encrypted",
            Hidden::TooLarge => "over 1 MiB",
        };
        (Style::Cyan, format!("The content differs, and is not shown: it is {why}."))
    }));
    for hunk in &diff.hunks {
        lines.push((Style::Cyan, hunk.header.clone()));
        lines.extend(hunk.lines.iter().map(|line| {
            let style = match line.sign {
                '-' => Style::Red,
                '+' => Style::Green,
                _ => Style::Plain,
            };
            // A change of line ends has to show, or the two sides would look the same.
            (style, format!("{}{}", line.sign, line.text.replace('\r', "^M")))
        }));
    }
    lines.iter().map(|(style, text)| style.paint(text) + "\n").collect()
}
