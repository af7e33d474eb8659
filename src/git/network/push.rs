//! Runs `git push` on a connection that has just fetched. It never forces.

use std::process::Stdio;

use super::connection::Connection;
use super::fetch_options::REMOTE;
use super::transcript::{TRACES, Transcript};
use crate::api::SourceReason::FetchFailed;
use crate::git::cache::Copy;
use crate::git::symptom::Symptom;
use crate::git::{Fault, program};

pub enum Pushed {
    Accepted,
    /// The server has moved on since the fetch.
    Outdated,
    Refused(String),
}

impl Connection<'_> {
    /// Gives what became of each of the `refspecs`, which are `ID:refs/heads/NAME`.
    pub fn push(&mut self, copy: &Copy, refspecs: &[String]) -> Result<Vec<Pushed>, Fault> {
        let (said, report) = loop {
            let (said, report) = self.run_push(copy, refspecs)?;
            if !report.is_empty() || !self.adapt(&said) {
                break (said, report);
            }
        };
        let is_refusal = said.head.retry_after.is_none()
            && ([401, 403, 404].contains(&said.head.status)
                || said.shows(Symptom::AccessDenied)
                || (said.head.status == 0 && !said.shows(Symptom::Unreachable)));
        if report.is_empty() && !is_refusal {
            return Err(self.explain(&said));
        }
        let lines = said.lines.iter().filter(|line| line.starts_with("remote:") || report.is_empty());
        let words = self.quote(&Vec::from_iter(lines.map(|line| line.trim_start_matches("remote:").trim())).join(" "));
        // A line of the report is a flag, the refspec and a summary.
        let outcome = |refspec: &String| match report
            .lines()
            .find_map(|line| line.split_once(&format!("\t{refspec}\t")))
        {
            Some((" " | "*" | "=", _)) => Pushed::Accepted,
            Some((_, summary)) if summary.starts_with("[rejected]") || summary.contains("unpacker") => Pushed::Outdated,
            Some((_, summary)) => Pushed::Refused(format!("{} {words}", self.quote(summary)).trim().to_owned()),
            None => Pushed::Refused(words.clone()),
        };
        Ok(refspecs.iter().map(outcome).collect())
    }

    fn run_push(&self, copy: &Copy, refspecs: &[String]) -> Result<(Transcript, String), Fault> {
        let settings = [("core.hooksPath", "/dev/null"), ("pack.threads", "1")];
        let settings = settings.map(|(key, value)| (key.to_owned(), value.to_owned())).into();
        let mut git = self.prepare("git", settings).map_err(|error| FetchFailed.because(error.to_string()))?;
        git.command.env("GIT_DIR", &copy.folder).envs(TRACES).stdout(Stdio::piped());
        git.command.args(["push", "--porcelain", "--no-thin", "--no-follow-tags", REMOTE]).args(refspecs);
        let mut child = program::start(&mut git.command, b"")?;
        let said = child.stderr.take().map(|said| Transcript::read(said, &[])).transpose()?.unwrap_or_default();
        Ok((said, String::from_utf8_lossy(&child.wait_with_output()?.stdout).into_owned()))
    }
}
