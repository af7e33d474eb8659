//! The arguments of `cmset sync`, and the folders that they name.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, ensure};

use super::with_reason;
use crate::api::Duration;
use crate::git::Credentials;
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
    /// A folder to lay over --path, whole file by whole file; may repeat
    #[arg(long, value_name = "PATH")]
    pub overlay: Vec<String>,
    /// Follow this branch [default: the remote's HEAD]
    #[arg(long, group = "follow")]
    pub branch: Option<String>,
    /// Follow this tag
    #[arg(long, group = "follow")]
    pub tag: Option<String>,
    /// Follow the highest tag in this range, such as 1.x
    #[arg(long, group = "follow", value_name = "RANGE")]
    pub semver: Option<String>,
    /// Pin this commit, by 7 or more hex digits; wins over --branch, --tag and --semver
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
    /// Sync once, print the digest, and exit
    #[arg(long)]
    pub once: bool,
    /// How often to look for new commits; SIGHUP looks at once
    #[arg(long, default_value = "30s", value_parser = positive_duration, conflicts_with = "once")]
    pub interval: Duration,
    /// The longest that a fetch, or the --exec command, may take
    #[arg(long, default_value = "60s", value_parser = positive_duration)]
    pub timeout: Duration,
    /// A shell command to run after each change, with CMSET_DIR, CMSET_COMMIT and CMSET_DIGEST set; retried if it fails
    #[arg(long, value_name = "COMMAND")]
    pub exec: Option<String>,
    /// A folder with a file for each credential, like a mounted Secret: username, password, bearerToken, identity,
    /// known_hosts, ca.crt [default: your SSH agent and git credential helper]
    #[arg(long, value_name = "DIR")]
    pub credentials: Option<PathBuf>,
    /// Refuse other hosts than these, redirects included: host or *.domain, with an optional :port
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

pub fn read_credentials(folder: &Path) -> anyhow::Result<Credentials> {
    ensure!(folder.is_dir(), "--credentials must name a folder, with a file for each credential");
    let mut data = BTreeMap::new();
    for key in Credentials::KEYS {
        match fs::read(folder.join(key)) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            read => {
                drop(data.insert(key.to_owned(), read.with_context(|| format!("cannot read {:?}", folder.join(key)))?))
            }
        }
    }
    Credentials::from_secret(&data).map_err(with_reason)
}
