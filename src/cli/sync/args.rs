//! The arguments of `cmset sync`, and the folders that they name.

use std::collections::BTreeMap;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, ensure};

use super::messages::with_reason;
use crate::api::Duration;
use crate::git::{Credentials, Linked, Signers};
use crate::revision::{FileHash, Limits};

#[derive(clap::Args)]
pub struct Args {
    /// An https, http, ssh or git URL, user@host:path, or a local path
    pub url: String,
    /// The folder to keep up to date; made if missing. Files of others in it are never touched
    #[arg(long, value_name = "DIR")]
    pub to: PathBuf,
    /// The repository's folder, or one file [default: its root]
    #[arg(long)]
    pub path: Option<String>,
    /// A folder to lay over --path. Its files replace those below, unless --merge matches them; may repeat
    #[arg(long, value_name = "PATH")]
    pub overlay: Vec<String>,
    /// Pass over an overlay that the commit lacks
    #[arg(long)]
    pub allow_missing_overlays: bool,
    /// Merge the layers of files that match, key by key: YAML, JSON, TOML, dotenv and properties; may repeat
    #[arg(long, value_name = "GLOB")]
    pub merge: Vec<String>,
    /// An age identity file, with which x.age is written as x; may repeat
    #[arg(long, value_name = "FILE")]
    pub identity: Vec<PathBuf>,
    /// Decrypt the files that match, which are encrypted with SOPS; may repeat
    #[arg(long, value_name = "GLOB", requires = "identity")]
    pub sops: Vec<String>,
    /// Follow this branch [default: the remote's HEAD]
    #[arg(long, group = "follow")]
    pub branch: Option<String>,
    /// Follow this tag
    #[arg(long, group = "follow")]
    pub tag: Option<String>,
    /// Follow the highest tag in this range, such as 1.x
    #[arg(long, group = "follow", value_name = "RANGE")]
    pub semver: Option<String>,
    /// What the tags of --semver begin with, such as web/ for web/v1.2.3
    #[arg(long, value_name = "PREFIX", requires = "semver", conflicts_with_all = ["branch", "tag", "reference"])]
    pub tag_prefix: Option<String>,
    /// Follow any ref, by its full name, such as refs/pull/7/head
    #[arg(long = "ref", group = "follow", value_name = "NAME")]
    pub reference: Option<String>,
    /// Pin this commit, by 7 or more hex digits; wins over the ref that is followed
    #[arg(long, value_name = "SHA")]
    pub commit: Option<String>,
    /// Take only files that match, as in .gitignore; may repeat
    #[arg(long, value_name = "GLOB")]
    pub include: Vec<String>,
    /// Leave out files that match; may repeat
    #[arg(long, value_name = "GLOB")]
    pub exclude: Vec<String>,
    /// Accept a revision with no files
    #[arg(long)]
    pub allow_empty: bool,
    #[command(flatten)]
    pub linked: Linked,
    /// Take only what one of the OpenPGP or SSH public keys in this file has signed; may repeat
    #[arg(long, value_name = "FILE")]
    pub signers: Vec<PathBuf>,
    /// A shell command that must pass before new files are published, with CMSET_DIR set to a folder of them
    #[arg(long, value_name = "COMMAND")]
    pub validate: Option<String>,
    /// Sync once, print the digest, and exit
    #[arg(long)]
    pub once: bool,
    /// How often to look for new commits; SIGHUP looks at once
    #[arg(long, default_value = "30s", value_parser = positive_duration, conflicts_with = "once")]
    pub interval: Duration,
    /// The longest that a fetch, or a command, may take
    #[arg(long, default_value = "60s", value_parser = positive_duration)]
    pub timeout: Duration,
    /// A shell command to run after each change, with CMSET_DIR, CMSET_COMMIT and CMSET_DIGEST set; retried if it fails
    #[arg(long, value_name = "COMMAND")]
    pub exec: Option<String>,
    /// A folder with a file for each credential, like a mounted Secret: username, password, bearerToken, identity,
    /// known_hosts, ca.crt and others [default: your own git and SSH settings]
    #[arg(long, value_name = "DIR")]
    pub credentials: Option<PathBuf>,
    /// Refuse other hosts than these, also for redirects, submodules and LFS: host or *.domain, with an optional :port
    #[arg(long, value_name = "HOSTS", value_delimiter = ',')]
    pub allowed_git_hosts: Vec<String>,
    /// Where to keep what was fetched [default: ~/.cache/cmset]
    #[arg(long, value_name = "DIR")]
    pub cache_dir: Option<PathBuf>,
    #[command(flatten)]
    pub limits: Limits,
}

fn positive_duration(text: &str) -> Result<Duration, String> {
    text.parse().and_then(|time: Duration| if time.0.is_zero() { Err("must be above zero".into()) } else { Ok(time) })
}

/// A folder for this destination alone. With no home to keep it in, it lasts as long as the process.
pub fn make_cache(args: &Args) -> anyhow::Result<(PathBuf, Option<tempfile::TempDir>)> {
    let name = format!("sync-{:.16}", FileHash::of(args.to.canonicalize()?.as_os_str().as_encoded_bytes()).to_string());
    let make_in = |parent: &Path| {
        let cache = parent.join(&name);
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&cache).map(|()| cache)
    };
    if let Some(parent) = &args.cache_dir {
        return Ok((make_in(parent).with_context(|| format!("cannot use --cache-dir {parent:?}"))?, None));
    }
    let configured = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let caches = configured.or_else(|| Some(env::home_dir()?.join(".cache")));
    if let Some(cache) = caches.and_then(|caches| make_in(&caches.join("cmset")).ok()) {
        return Ok((cache, None));
    }
    let temporary = tempfile::tempdir().context("cannot make a cache; give --cache-dir")?;
    Ok((make_in(temporary.path())?, Some(temporary)))
}

/// With a remark on the files that are not read, if there are any.
pub fn read_credentials(folder: &Path) -> anyhow::Result<(Credentials, Option<String>)> {
    ensure!(folder.is_dir(), "--credentials must name a folder, with a file for each credential");
    let mut data = BTreeMap::new();
    let listed =
        fs::read_dir(folder).into_iter().flatten().flatten().filter_map(|it| it.file_name().into_string().ok());
    // A mounted Secret has `..data`.
    data.extend(listed.filter(|name| !name.starts_with('.')).map(|name| (name, Vec::new())));
    for key in Credentials::KEYS {
        match fs::read(folder.join(key)) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => {}
            read => {
                drop(data.insert(key.to_owned(), read.with_context(|| format!("cannot read {:?}", folder.join(key)))?))
            }
        }
    }
    Ok((Credentials::from_secret(&data).map_err(with_reason)?, Credentials::unknown_keys(data.keys())))
}

pub fn read_identities(paths: &[PathBuf]) -> anyhow::Result<Vec<Vec<u8>>> {
    paths.iter().map(|path| fs::read(path).with_context(|| format!("cannot read --identity {path:?}"))).collect()
}

pub fn read_signers(paths: &[PathBuf]) -> anyhow::Result<Option<Signers>> {
    let read = |path: &PathBuf| {
        let bytes = fs::read(path).with_context(|| format!("cannot read --signers {path:?}"))?;
        Ok((path.display().to_string(), bytes))
    };
    let files: BTreeMap<_, _> = paths.iter().map(read).collect::<anyhow::Result<_>>()?;
    (!files.is_empty()).then(|| Signers::read(&files).map_err(with_reason)).transpose()
}
