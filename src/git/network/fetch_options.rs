//! One run of `git fetch`: what it is asked for, and how it may end.

use crate::git::refs::Refs;

/// The cache's name for its server. No user has settings for it.
pub const REMOTE: &str = "cmset";

pub struct FetchOptions {
    /// The refs whose names begin with one of these are listed.
    pub list: Vec<String>,
    /// Full names of refs, ids of objects, or refspecs.
    pub wants: Vec<String>,
    pub depth: Depth,
    pub filter: Filter,
    /// Whether to tell the server which commits are here.
    pub negotiate: bool,
    /// Whether to fetch also what is here.
    pub refetch: bool,
    /// The most bytes that may arrive.
    pub max_bytes: u64,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Depth {
    /// Back to the commits that are here.
    New,
    Commits(u32),
    All,
}

/// What the server is asked to leave out.
#[derive(Clone, Copy, PartialEq)]
pub enum Filter {
    Nothing,
    /// Small files come along, since asking for them later would cost every push a second run.
    LargeFiles,
    Files,
}

pub enum Outcome {
    Fetched(Refs),
    /// Nothing was fetched, since a wanted ref is not among these.
    RefMissing(Refs),
    TooLarge,
    FilterRefused,
    /// The server lacks an object that was wanted by its id, or serves none that way.
    IdRefused,
}

impl FetchOptions {
    pub fn new(max_bytes: u64) -> Self {
        let (depth, filter) = (Depth::New, Filter::Nothing);
        Self { list: Vec::new(), wants: Vec::new(), depth, filter, negotiate: true, refetch: false, max_bytes }
    }

    pub(super) fn arguments(&self) -> Vec<String> {
        let always =
            ["fetch", "--quiet", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules", "--no-prune"];
        let depth = match self.depth {
            Depth::New => "--update-shallow".to_owned(),
            Depth::Commits(count) => format!("--depth={count}"),
            // Unlike `--unshallow`, this is no error in a copy that is whole.
            Depth::All => format!("--depth={}", i32::MAX),
        };
        let words = always.into_iter().chain(self.refetch.then_some("--refetch")).chain([&depth, "--stdin", REMOTE]);
        words.map(str::to_owned).collect()
    }

    /// `git ls-remote` cannot ask a server for a prefix. A refspec does, and one that matches nothing fetches nothing.
    pub(super) fn refspecs(&self) -> String {
        let prefixes = self.list.iter().filter(|prefix| !self.wants.contains(prefix));
        let listings = prefixes.map(|prefix| format!("{prefix}*/cmset-lists-only:refs/listed/*\n"));
        self.wants.iter().map(|want| format!("{want}\n")).chain(listings).collect()
    }

    pub(super) fn settings(&self) -> Vec<(String, String)> {
        let mut settings = vec![
            ("protocol.version", "2"),
            ("core.hooksPath", "/dev/null"),
            ("core.fsync", "none"),
            ("maintenance.auto", "false"),
            ("gc.auto", "0"),
            ("fetch.writeCommitGraph", "false"),
            // All that arrives is one file, whose size can be limited.
            ("fetch.unpackLimit", "1"),
            ("pack.writeReverseIndex", "false"),
            // These keep git within the worker's memory.
            ("pack.threads", "1"),
            ("core.deltaBaseCacheLimit", "32m"),
            ("core.bigFileThreshold", "16m"),
        ];
        settings.extend((!self.negotiate).then_some(("fetch.negotiationAlgorithm", "noop")));
        let mut settings: Vec<_> =
            settings.into_iter().map(|(key, value)| (key.to_owned(), value.to_owned())).collect();
        let filter = match self.filter {
            Filter::Nothing => return settings,
            Filter::LargeFiles => "blob:limit=256k",
            Filter::Files => "blob:none",
        };
        let own = [("promisor", "true"), ("partialCloneFilter", filter)];
        settings.extend(own.map(|(key, value)| (format!("remote.{REMOTE}.{key}"), value.to_owned())));
        settings
    }
}
