//! Running programs.

use std::io::{Seek, Write};
use std::process::{Child, Command, Stdio};

use tempfile::NamedTempFile;

pub trait Run {
    /// What it prints, or else what it complains of.
    fn attempt(&mut self) -> Result<String, String>;

    /// What it prints; it must succeed.
    fn succeed(&mut self) -> String;

    fn input(&mut self, text: &str) -> &mut Self;
}

impl Run for Command {
    fn attempt(&mut self) -> Result<String, String> {
        let output = self.output().map_err(|error| format!("cannot start {self:?}: {error}"))?;
        let stdout = String::from_utf8_lossy(&output.stdout).trim_end().to_owned();
        if output.status.success() {
            return Ok(stdout);
        }
        Err(format!("{}: {stdout}{}", output.status, String::from_utf8_lossy(&output.stderr)))
    }

    #[track_caller]
    fn succeed(&mut self) -> String {
        match self.attempt() {
            Ok(stdout) => stdout,
            Err(complaint) => panic!("{self:?} failed with {complaint}"),
        }
    }

    fn input(&mut self, text: &str) -> &mut Self {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(text.as_bytes()).unwrap();
        file.rewind().unwrap();
        self.stdin(file)
    }
}

/// A program that runs until this is dropped.
pub struct Background {
    child: Child,
    log: NamedTempFile,
}

impl Background {
    pub fn start(command: &mut Command) -> Self {
        let log = NamedTempFile::new().unwrap();
        let child = command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(log.reopen().unwrap()).spawn().unwrap();
        Self { child, log }
    }

    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.log).unwrap()).into_owned()
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[track_caller]
pub fn json_of(command: &mut Command) -> serde_json::Value {
    serde_json::from_str(&command.args(["-o", "json"]).succeed()).unwrap()
}

/// The exit code, and all that it said.
pub fn outcome(command: &mut Command) -> (i32, String) {
    let output = command.output().unwrap();
    (output.status.code().unwrap(), String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned())
}
