//! The worker process.

use std::collections::{HashMap, HashSet};
use std::io::{self, BufWriter, Write};
use std::sync::mpsc;
use std::time::Duration;

use anyhow::Context;
use git2::{ConfigLevel, ErrorClass, ObjectType, Repository};
use rustix::process::{Resource, Rlimit, Signal, getpgrp, getpid, getrlimit, kill_current_process_group, setrlimit};

use super::address::Address;
use super::build::Build;
use super::cache::{Cache, Copy, Record};
use super::download::Download;
use super::keyring::Keyring;
use super::missing::Needs;
use super::network::Tokens;
use super::open_cache::OpenCache;
use super::tree_diffs::TreeDiffs;
use super::wire::{self, Reply, Request, Settings};
use super::{Built, Fault, Recipe, Remote, Signers, advance, blame, commits, fetch, local, program, read_set};
use crate::api::SourceReason::{FetchFailed, TooLarge, VerificationFailed};
use crate::api::{CommitId, Culprit, SourceError};
use crate::revision::{fingerprint, format_size, validate};

const MAX_VERIFIED: usize = 4096;
/// A commit brings a few requests for each set that it changes. After the last, the repository is closed.
const STAY_OPEN: Duration = Duration::from_millis(100);

/// The hidden subcommand that calls [`serve`].
pub const WORKER_COMMAND: &str = "git-worker";

/// Answers the parent's requests until the parent goes. It must be the first thing that its process does.
pub fn serve() -> anyhow::Result<()> {
    // What it starts can then be killed with it, gets no signal from a terminal, and cannot prompt on one.
    rustix::process::setsid().ok();
    set_up_libgit2()?;
    let lines = read_lines_in_background();
    let settings: Settings = serde_json::from_str(&lines.recv()?).context("cmset starts this command by itself")?;
    limit_resources(&settings)?;

    let mut caches = WorkerCaches::default();
    let mut output = BufWriter::new(io::stdout().lock());
    let mut kept: Option<OpenCache> = None;
    loop {
        let line = lines.recv_timeout(STAY_OPEN).or_else(|_| {
            kept = None;
            crate::memory::release_unused();
            lines.recv()
        });
        let Ok(line) = line else { return Ok(()) };
        let request: Request = serde_json::from_str(&line)?;
        let (reply, built) = with_cache(&settings, &mut kept, &mut caches, request)
            .unwrap_or_else(|fault| (Reply::Failed(explain(&settings, fault)), None));
        output.write_all(&wire::line(&reply)?)?;
        for file in built.iter().flat_map(|built| built.files.values().chain(built.schemas.values())) {
            output.write_all(&file.bytes)?;
        }
        output.flush()?;
    }
}

#[expect(unsafe_code, reason = "libgit2's global settings must not change while another thread uses it")]
fn set_up_libgit2() -> Result<(), git2::Error> {
    // SAFETY: the process has one thread, and has not used libgit2 yet.
    unsafe {
        for level in [ConfigLevel::System, ConfigLevel::XDG, ConfigLevel::Global] {
            git2::opts::set_search_path(level, "")?;
        }
        // The check guards against programs named in another user's git config; none is run here.
        git2::opts::set_verify_owner_validation(false)?;
        git2::opts::set_cache_max_size(4 << 20)?;
        // A thousand sets may share one large parent folder.
        git2::opts::set_cache_object_limit(ObjectType::Tree, 256 << 10)?;
        git2::opts::set_mwindow_size(16 << 20)?;
        git2::opts::set_mwindow_mapped_limit(64 << 20)
    }
}

/// The pipe closes when the parent dies, however it dies. That ends this process and its git, in mid-fetch too.
fn read_lines_in_background() -> mpsc::Receiver<String> {
    let (sender, receiver) = mpsc::sync_channel(1);
    std::thread::spawn(move || {
        io::stdin().lines().map_while(Result::ok).try_for_each(|line| sender.send(line)).ok();
        if getpgrp() == getpid() {
            kill_current_process_group(Signal::KILL).ok();
        }
        std::process::exit(0)
    });
    receiver
}

fn limit_resources(settings: &Settings) -> io::Result<()> {
    let caches = getrlimit(Resource::Data).current.unwrap_or(u64::MAX).min(settings.memory_limit());
    // macOS refuses this limit, and would not enforce it.
    if cfg!(target_os = "linux") {
        setrlimit(Resource::Data, Rlimit { current: Some(caches), maximum: Some(caches) })?;
    }
    // A core dump would put credentials on disk.
    setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) })?;
    // Where the kernel has to kill something, let it be this.
    std::fs::write("/proc/self/oom_score_adj", "1000").ok();
    Ok(())
}

/// What saves work from one request to the next.
#[derive(Default)]
struct WorkerCaches {
    tokens: Tokens,
    /// Fingerprints of the commits whose signatures held, each with its ref and its signers.
    verified: HashSet<String>,
    tree_diffs: TreeDiffs,
}

type Answer = Result<(Reply, Option<Built>), Fault>;

/// The cache is `kept` open only between requests that leave it as it is.
fn with_cache(
    settings: &Settings,
    kept: &mut Option<OpenCache>,
    caches: &mut WorkerCaches,
    request: Request,
) -> Answer {
    let changes_cache = matches!(
        request,
        Request::Fetch { .. } | Request::Download { .. } | Request::Deepen { .. } | Request::Advance { .. }
    );
    if changes_cache {
        *kept = None;
    }
    let open = kept.take().map_or_else(|| OpenCache::lock(&settings.cache), Ok)?;
    let answered = answer(settings, &open, caches, request);
    *kept = (!changes_cache).then_some(open);
    answered
}

fn answer(settings: &Settings, open: &OpenCache, caches: &mut WorkerCaches, request: Request) -> Answer {
    let (cache, limits) = (&open.cache, &settings.limits);
    let reply = match request {
        Request::Fetch { remote, wanted } => {
            fetch::fetch(cache, (&remote, &mut caches.tokens), &wanted, limits, settings.allow_local)?;
            Reply::Done
        }
        Request::Resolve { reference, is_within, signers } => Reply::Commit(open.read(|repository, record| {
            let resolve = if is_within { commits::resolve_within } else { commits::resolve };
            let found = resolve(repository, &record.refs, &reference)?;
            let commit = commits::describe(&found.0)?;
            match signers.map(|signers| verify(cache, repository, &found, &signers, &mut caches.verified)) {
                Some(Err(Fault::Source(error))) if error.reason == VerificationFailed => {
                    let culprit = Some(Box::new(Culprit { change: commit.change(), is_new: true }));
                    Err(SourceError { culprit, ..error }.into())
                }
                verdict => verdict.transpose().map(|_| commit),
            }
        })?),
        Request::Build { commit, recipe } => match build(open, settings, &commit, &recipe, None) {
            Err(Fault::Missing(missing)) => Reply::Incomplete(Needs::of(&missing)),
            built => {
                let built = built?;
                let (files, schemas) = (wire::announce(&built.files), wire::announce(&built.schemas));
                return Ok((
                    Reply::Built { files, schemas, origins: built.origins.clone(), read_set: built.read_set.clone() },
                    Some(built),
                ));
            }
        },
        Request::Download { remote, commit, recipe } => {
            build(open, settings, &commit, &recipe, Some((&remote, &mut caches.tokens)))?;
            if let Some(record) = cache.current().record() {
                cache.current().save(&Record { has_leftovers: true, ..record })?;
            }
            Reply::Done
        }
        Request::Blame { commit, since, recipe } => Reply::Blame(open.read(|repository, _| {
            let since = since.and_then(|since| since.as_str().parse().ok());
            let tip = commits::by_sha(repository, commit.as_str())?;
            blame::blame(repository, &mut caches.tree_diffs, &tip, since, &recipe, limits)
        })?),
        Request::Deepen { remote, commit, boundary } => {
            Reply::Deepened(fetch::deepen(cache, (&remote, &mut caches.tokens), &commit, boundary, limits)?)
        }
        Request::Advance { remote, moves } => {
            Reply::Moved(advance::advance(cache, (&remote, &mut caches.tokens), &moves, limits)?)
        }
        Request::AppToken { remote } => Reply::AppToken(match Address::parse(&remote.url)? {
            Address::Server(server) => caches.tokens.of_app(&remote, &server, &cache.home())?,
            Address::Local(_) => None,
        }),
        Request::Compare { commit, read_sets } => Reply::Held(open.read(|repository, _| {
            Ok(read_set::hold(repository, commits::by_sha(repository, commit.as_str())?.tree_id(), &read_sets)?)
        })?),
        Request::Validate { validators, files, schemas, secret_paths, origins } => {
            validate::files(&validators, &files.decode()?, &schemas.decode()?, &secret_paths, &origins)?;
            Reply::Done
        }
    };
    Ok((reply, None))
}

fn verify(
    cache: &Cache,
    repository: &Repository,
    (commit, tip): &commits::Found<'_>,
    signers: &Signers,
    verified: &mut HashSet<String>,
) -> Result<(), Fault> {
    let followed = tip.map(|tip| (tip.name, tip.object));
    let key = fingerprint(signers) + &format!("{} {followed:?}", commit.id());
    if !verified.contains(&key) {
        let git = || {
            let mut git = program::isolated("git", &cache.home());
            git.env("GIT_DIR", repository.path()).arg("--no-replace-objects");
            git
        };
        Keyring::open(&cache.keyring(), signers)?.verify(repository, &git, commit.id(), followed)?;
        if verified.len() >= MAX_VERIFIED {
            verified.clear();
        }
        verified.insert(key);
    }
    Ok(())
}

/// With a remote, it downloads what is missing.
fn build(
    open: &OpenCache,
    settings: &Settings,
    commit: &CommitId,
    recipe: &Recipe,
    remote: Option<(&Remote, &mut Tokens)>,
) -> Result<Built, Fault> {
    let (copy, home, limits): (&Copy, _, _) = (&open.cache.current(), &open.cache.home(), &settings.limits);
    open.read(|repository, record| {
        let (tree, lfs) = (commits::by_sha(repository, commit.as_str())?.tree_id(), &copy.lfs());
        let build = Build { repository, lfs, tree, origin: &format!("commit {}", commit.short()), recipe, limits };
        if let Some(folder) = &record.local {
            let git = || {
                let mut git = program::elsewhere("git");
                git.env("GIT_DIR", folder);
                git
            };
            let clone = local::Clone { top: repository.workdir(), git: &git, repository, lfs };
            return build.run_with(|missing| clone.get(missing));
        }
        let Some((remote, tokens)) = remote else { return build.run() };
        match &Address::parse(&remote.url)? {
            Address::Server(server) if server.url() == record.url => tokens.with(remote, server, home, |connection| {
                let mut download =
                    Download { connection, server, copy, repository, home, limits, servers: HashMap::new() };
                build.run_with(|missing| download.get(missing))
            }),
            _ => Err(FetchFailed.because("the repository has not been fetched from its new URL yet").into()),
        }
    })
}

fn explain(settings: &Settings, fault: Fault) -> SourceError {
    match &fault {
        Fault::Source(error) | Fault::Unexplained(error) => error.clone(),
        Fault::Memory => out_of_memory(settings),
        Fault::Git(error) if error.class() == ErrorClass::NoMemory => out_of_memory(settings),
        Fault::Git(_) | Fault::Missing(_) => {
            let message = format!("the repository cannot be read, and will be fetched afresh: {fault}");
            SourceError { needs_refetch: true, ..FetchFailed.because(message) }
        }
        Fault::Disk(_) => FetchFailed.because(format!("cannot use the cache {:?}: {fault}", settings.cache)),
    }
}

pub fn out_of_memory(settings: &Settings) -> SourceError {
    TooLarge.because(format!(
        "the repository needs more than {} of memory to read; that allowance grows with --max-revision-size",
        format_size(settings.memory_limit())
    ))
}
