//! The reloader's command line. The webhook writes it, so it is plain.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{bail, ensure};
use pico_args::Arguments;

use super::connection::Access;
use super::folders::Folders;

const USAGE: &str = "\
The sidecar that cmset injects into pods.

Usage: cmset-reloader run  --dir DIR --set NAME... OPTIONS    keep the sets' files current
       cmset-reloader wait --dir DIR --set NAME... [--seconds N]    succeed once every set has files, or say why not

  --dir DIR               holds each set's files in sets/NAME, and its checkpoint in state/NAME
  --env PATH              where, below DIR/variables, the kubelet shows a Secret of the pod's variables; may repeat
  --controller HOST:PORT  the controller's Service
  --address-file FILE     holds the Service's IP and port, tried first, for pods that do not use the cluster's DNS
  --server-name NAME      the name in the controller's certificate
  --ca-file FILE          the roots to trust, as PEM
  --token-file FILE       a token that is bound to this pod";

/// Waiting inside the probe spares a normal start both a failure event and the probe's period.
const PROBE_SECONDS: u32 = 4;

pub enum Command {
    Run { sets: Vec<Folders>, access: Access },
    Wait { sets: Vec<Folders>, timeout: Duration },
    Print(&'static str),
}

pub fn parse(words: Vec<OsString>) -> anyhow::Result<Command> {
    let mut arguments = Arguments::from_vec(words);
    if arguments.contains(["-h", "--help"]) {
        return Ok(Command::Print(USAGE));
    }
    if arguments.contains(["-V", "--version"]) {
        return Ok(Command::Print(concat!("cmset-reloader ", env!("CARGO_PKG_VERSION"))));
    }
    let command = match arguments.subcommand()?.as_deref() {
        Some("run") => Command::Run { sets: sets(&mut arguments)?, access: access(&mut arguments)? },
        Some("wait") => {
            let seconds: u32 = arguments.opt_value_from_str("--seconds")?.unwrap_or(PROBE_SECONDS);
            Command::Wait { sets: sets(&mut arguments)?, timeout: Duration::from_secs(seconds.into()) }
        }
        _ => bail!("{USAGE}"),
    };
    let rest = arguments.finish();
    ensure!(rest.is_empty(), "unexpected arguments {rest:?}; see --help");
    Ok(command)
}

fn sets(arguments: &mut Arguments) -> anyhow::Result<Vec<Folders>> {
    let (dir, names): (PathBuf, Vec<String>) =
        (arguments.value_from_str("--dir")?, arguments.values_from_str("--set")?);
    ensure!(!names.is_empty(), "give at least one --set");
    let id_paths: Vec<String> = arguments.values_from_str("--env")?;
    Ok(names.iter().map(|name| Folders::new(&dir, name).with_variables(&dir, &id_paths)).collect())
}

fn access(arguments: &mut Arguments) -> anyhow::Result<Access> {
    Ok(Access {
        controller: arguments.value_from_str("--controller")?,
        address_file: arguments.opt_value_from_str("--address-file")?,
        server_name: arguments.value_from_str("--server-name")?,
        ca_file: arguments.value_from_str("--ca-file")?,
        token_file: arguments.value_from_str("--token-file")?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(line: &str) -> Result<Command, String> {
        parse(line.split(' ').map(OsString::from).collect()).map_err(|error| error.to_string())
    }

    #[test]
    fn values_follow_a_space_or_an_equals_sign_and_mistakes_are_named() {
        let Ok(Command::Wait { sets, timeout }) = parsed("wait --dir /d --set=a --set=b --seconds=20") else {
            panic!()
        };
        assert_eq!((sets.len(), sets[1].mount.to_str(), timeout.as_secs()), (2, Some("/d/sets/b"), 20));
        for (line, named) in
            [("wait --dir=d", "--set"), ("run --dir=d --set=a", "--controller"), ("wait --dir=d --set=a -x", "-x")]
        {
            assert!(parsed(line).err().unwrap().contains(named), "{line}");
        }
    }
}
