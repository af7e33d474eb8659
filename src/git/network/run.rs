//! Runs `git fetch` on a connection, and again after a redirect or a failure that a change of settings may cure.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, ExitStatus, Stdio};

use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};

use super::connection::Connection;
use super::fetch_options::{FetchOptions, Filter, Outcome};
use super::transcript::{TRACES, Transcript};
use crate::api::SourceError;
use crate::api::SourceReason::FetchFailed;
use crate::git::address::{Address, Protocol};
use crate::git::cache::Copy;
use crate::git::known_hosts::own_known_hosts;
use crate::git::symptom::Symptom;
use crate::git::{Fault, program};

pub const MAX_REDIRECTS: usize = 5;
const LIST_REFS: &str = "/info/refs?service=git-upload-pack";

impl Connection<'_> {
    pub fn fetch(&mut self, copy: &Copy, options: &FetchOptions) -> Result<Outcome, Fault> {
        for _ in 0..=MAX_REDIRECTS {
            let transcript = loop {
                match copy.fetching(|| self.run(copy, options))?? {
                    Ok(outcome) => return Ok(outcome),
                    Err(transcript) if self.adapt(&transcript) => {}
                    Err(transcript) => break transcript,
                }
            };
            match transcript.head.location.as_ref().filter(|_| transcript.head.status / 100 == 3) {
                Some(location) => self.follow(location)?,
                None => return Err(self.explain(&transcript)),
            }
        }
        Err(FetchFailed.because(format!("{} redirects more than {MAX_REDIRECTS} times", self.server)).into())
    }

    /// The inner error is a failure that has yet to be explained.
    fn run(&self, copy: &Copy, options: &FetchOptions) -> Result<Result<Outcome, Transcript>, Fault> {
        let mut git =
            self.prepare("git", options.settings()).map_err(|error| FetchFailed.because(error.to_string()))?;
        git.command.env("GIT_DIR", &copy.folder).envs(TRACES).args(options.arguments()).stdout(Stdio::null());
        let mut child = with_file_size_limit(options.max_bytes, || {
            program::start(&mut git.command, options.refspecs().as_bytes())
        })??;
        let transcript =
            child.stderr.take().map(|said| Transcript::read(said, &options.list)).transpose()?.unwrap_or_default();
        let status: ExitStatus = child.wait()?;
        Ok(Ok(if status.success() && (transcript.spoke_git || options.list.is_empty()) {
            Outcome::Fetched(transcript.refs)
        } else if status.signal() == Some(Signal::XFSZ.as_raw())
            || copy.has_unfinished_pack_of(options.max_bytes)
            || transcript.shows(Symptom::FileTooLarge)
        {
            Outcome::TooLarge
        } else if transcript.spoke_git && transcript.shows(Symptom::RefMissing) {
            Outcome::RefMissing(transcript.refs)
        } else if transcript.shows(Symptom::IdRefused) {
            Outcome::IdRefused
        } else if options.filter != Filter::Nothing && transcript.spoke_git && transcript.shows(Symptom::FilterRefused)
        {
            Outcome::FilterRefused
        } else {
            return Ok(Err(transcript));
        }))
    }

    /// Changes what may cure a failure, each thing once. Says whether it did.
    pub(super) fn adapt(&mut self, said: &Transcript) -> bool {
        let (is_user, is_origin) = (self.remote.user_settings, self.has_credentials_for(&self.server));
        if said.head.status == 401 && self.reserve.is_some() && is_origin {
            self.authorization = self.reserve.take();
        } else if self.trusts_one_file && said.shows(Symptom::UntrustedCa) {
            self.trusts_one_file = false;
        } else if !self.lacks_user_entry && said.shows(Symptom::NoUserEntry) {
            self.lacks_user_entry = true;
        } else if self.known_hosts.is_none()
            && said.shows(Symptom::HostKeyRefused)
            && !said.shows(Symptom::HostKeyChanged)
        {
            // ssh looks in the home folder of the user database, whatever HOME says.
            self.known_hosts = Some(own_known_hosts());
        } else if is_user && self.user().is_none() && said.shows(Symptom::LoginDenied) {
            self.server.user = Some("git".into());
        } else {
            return false;
        }
        true
    }

    fn follow(&mut self, location: &str) -> Result<(), SourceError> {
        let from = self.server.clone();
        let target = url::Url::parse(&format!("{}{LIST_REFS}", from.url())).and_then(|url| url.join(location));
        let fail = |message: String| FetchFailed.because(format!("{from} redirects{message}"));
        self.server = match target.ok().and_then(|url| Address::parse(url.as_str().strip_suffix(LIST_REFS)?).ok()) {
            Some(Address::Server(to)) if to.protocol == Protocol::Http => to,
            _ => return Err(fail(" to a page that is no repository, perhaps a login page".into())),
        };
        if from.is_https() && !self.server.is_https() {
            return Err(fail(format!(" to {}, which is not encrypted", self.server)));
        }
        *self = self.unchecked(self.server.clone());
        self.check_allowed().map_err(|error| fail(format!(", and {error}")))
    }
}

/// A child inherits the limit, and the kernel ends it when it writes a larger file.
fn with_file_size_limit(
    bytes: u64,
    start: impl FnOnce() -> Result<Child, SourceError>,
) -> io::Result<Result<Child, SourceError>> {
    let usual = getrlimit(Resource::Fsize);
    let lowered = bytes.min(usual.current.unwrap_or(i64::MAX.unsigned_abs()));
    setrlimit(Resource::Fsize, Rlimit { current: Some(lowered), ..usual })?;
    let child = start();
    setrlimit(Resource::Fsize, usual)?;
    Ok(child)
}
