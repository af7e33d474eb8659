//! `cmset export`: the way out, as a plain ConfigMap and its volume or `envFrom`.

mod config_map;

use std::collections::BTreeSet;

use anyhow::{Context, bail};

use self::config_map::{Export, escape_unprintable};
use super::cluster::SetClient;
use super::flags::SetArgs;
use super::terminal::{self, warn};
use crate::api::{ConfigMapSet, ConfigMapSetSpec, Env, is_object_name};
use crate::revision::decrypt::{is_sops, plain_path};
use crate::revision::{Files, variables};

/// A client-side `kubectl apply` copies the object into an annotation, and those hold 256 KiB.
const MAX_APPLY: usize = 250 << 10;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: SetArgs,
    /// The ConfigMap's name; by default that of replaceEnvFrom or source.configMap, or else the set's own
    #[arg(long, value_parser = config_map_name)]
    name: Option<String>,
    /// Export the variables of this file of the set's env, for an envFrom. A set with nothing else needs no flag
    #[arg(long, value_name = "FILE")]
    env: Option<String>,
}

fn config_map_name(text: &str) -> Result<String, &'static str> {
    match is_object_name(text) {
        true => Ok(text.to_owned()),
        false => Err("a ConfigMap's name is up to 253 lowercase letters and digits, with - and . between them"),
    }
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let (set, files) = args.target.run(load)?;
    let export = match entry(&set.spec, args.env.as_deref())? {
        Some(entry) => of_variables(&set, &files, entry, args.name.as_deref())?,
        None => of_files(&set, files, args.name.as_deref())?,
    };
    if let Some(status) = &set.status
        && let (Some(stable), Some(target)) = (&status.stable_revision, &status.target_revision)
        && stable != target
        && status.rejection(target).is_none()
    {
        warn(&format!(
            "this is the stable revision, {stable}, but pods may run the newer {target}; \
             to export that, wait until it has passed its trial with `cmset wait --stable`"
        ));
    }
    if !set.spec.versions.is_empty() {
        warn("this is the main version only; the pods of the others run other files");
    }
    if export.config_map().to_string().len() > MAX_APPLY {
        warn("this is too large for a plain `kubectl apply`; add --server-side");
    }
    let text = match args.target.wants_json() {
        true => format!("{:#}\n", export.json()),
        false => export.yaml(),
    };
    terminal::print(&escape_unprintable(&text))
}

/// The entry of `env` to export; `None` for the set's files.
fn entry<'a>(set: &'a ConfigMapSetSpec, asked: Option<&str>) -> anyhow::Result<Option<&'a Env>> {
    let files: BTreeSet<&str> = set.env.iter().map(|entry| entry.file.as_str()).collect();
    match (asked, set.env.iter().find(|entry| Some(entry.file.as_str()) == asked)) {
        (_, Some(entry)) => Ok(Some(entry)),
        (None, _) if set.is_mounted() => Ok(None),
        (None, _) if files.len() == 1 => Ok(set.env.first()),
        _ if files.is_empty() => bail!("the set has no env; leave out --env"),
        _ => bail!("give --env with one of the files of the set's env: {files:?}"),
    }
}

fn of_variables(set: &ConfigMapSet, files: &Files, entry: &Env, name: Option<&str>) -> anyhow::Result<Export> {
    let path = &entry.file;
    if files.contains_key(&format!("{path}.age")) || files.get(path).is_some_and(is_sops) {
        bail!(
            "{path:?} is encrypted, and only pods get its plaintext; decrypt it in your clone, and make a Secret of it"
        );
    }
    let file = files.get(path).with_context(|| format!("the stable revision has no file {path:?}"))?;
    let variables = variables::read(path, &file.bytes).map_err(anyhow::Error::msg)?;
    Export::of_variables(set, variables, name.or(entry.replace_env_from.as_deref()))
}

fn of_files(set: &ConfigMapSet, mut files: Files, name: Option<&str>) -> anyhow::Result<Export> {
    match set.spec.file_of_keys() {
        // The keys themselves are the variables.
        Some(path) => drop(files.remove(path)),
        None if set.spec.env.is_empty() => {}
        None => warn("these are the set's files; export its variables too, with --env FILE and another --name"),
    }
    let export = Export::new(set, &files, name)?;
    if set.spec.replace_volume.is_some() {
        warn(&export.advice_on_replaced_volume());
    }
    let encrypted = files.iter().filter(|(path, file)| plain_path(path).is_some() || is_sops(file)).count();
    if encrypted > 0 && set.spec.decryption.is_some() {
        warn(&format!(
            "encrypted files ({encrypted}) stay encrypted and keep their names in git; put their plaintext in a Secret"
        ));
    }
    Ok(export)
}

async fn load(client: &SetClient) -> anyhow::Result<(ConfigMapSet, Files)> {
    let set = client.get().await?;
    let stable = set.status.as_ref().and_then(|status| status.stable_revision.as_ref()).with_context(|| {
        format!("{} has no stable revision yet: one has to run on a pod for its trial period first", client.name)
    })?;
    let files = client.files(stable).await?;
    Ok((set, files))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_that_no_config_map_can_have_is_refused() {
        assert!(config_map_name("web-1.conf").is_ok());
        for name in ["", "Web", "a..b", "-a", "a-.b", "a\nb", &"a".repeat(254)] {
            assert!(config_map_name(name).is_err(), "{name}");
        }
    }
}
