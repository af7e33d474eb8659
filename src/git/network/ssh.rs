//! How git runs ssh: with one key or password, strict host keys, and no prompt.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use super::secret_file::SecretFile;
use crate::git::address::Server;
use crate::git::symptom::{Symptom, Symptoms};
use crate::git::{Credentials, program};

const ANSWER: &str = "CMSET_SSH_ANSWER";

/// ssh takes a passphrase or a password only from a program, which is this one. True if that is why it was started.
pub fn answer_ssh_prompt() -> bool {
    env::var(ANSWER).is_ok_and(|answer| writeln!(io::stdout(), "{answer}").is_ok())
}

/// OpenSSH refuses a UID that has no name, as a platform may assign. nss_wrapper, in the image, gives it one.
pub fn give_user_entry(command: &mut Command, folder: &Path) -> io::Result<()> {
    let (uid, gid) = (rustix::process::getuid().as_raw(), rustix::process::getgid().as_raw());
    let probe = program::output(program::as_user("ssh-keygen").arg("-?"), b"");
    if !probe.is_ok_and(|probe| Symptoms::parse(&String::from_utf8_lossy(&probe.stderr)).has(Symptom::NoUserEntry)) {
        return Ok(());
    }
    let home = env::home_dir().unwrap_or_else(|| folder.to_owned());
    let entries = [
        ("PASSWD", format!("cmset:x:{uid}:{gid}::{}:/bin/sh\n", home.display())),
        ("GROUP", format!("cmset:x:{gid}:\n")),
    ];
    for (name, entry) in entries {
        fs::write(folder.join(name), entry)?;
        command.env(format!("NSS_WRAPPER_{name}"), folder.join(name));
    }
    command.env("LD_PRELOAD", "libnss_wrapper.so");
    Ok(())
}

/// As `known_hosts` spells it.
pub fn host_name(server: &Server) -> String {
    let host = server.host.trim_matches(['[', ']']);
    if server.port == 22 { host.to_owned() } else { format!("[{host}]:{}", server.port) }
}

/// Options that trust only the keys in this file.
pub fn host_key_options(server: &Server, known_hosts: &SecretFile) -> String {
    // Without the alias, a key for port 22 would count for every port. The log has the server's fingerprint.
    format!(
        " -o StrictHostKeyChecking=yes -o UserKnownHostsFile='{}' -o GlobalKnownHostsFile=/dev/null \
         -o HostKeyAlias='{}' -o CheckHostIP=no -o UpdateHostKeys=no -o LogLevel=DEBUG1",
        known_hosts.path,
        host_name(server)
    )
}

/// Options that log in with these alone. With a key, the password is its passphrase, and never reaches the server.
pub fn login_options(
    command: &mut Command,
    identity: Option<&SecretFile>,
    password: Option<&str>,
) -> io::Result<String> {
    let method = match identity {
        Some(key) => format!("PreferredAuthentications=publickey -i '{}'", key.path),
        None if password.is_some() => "PreferredAuthentications=password,keyboard-interactive".to_owned(),
        None => "PreferredAuthentications=none".to_owned(),
    };
    answer_with(command, password.unwrap_or_default())?;
    // Some hosts still sign with SHA-1.
    Ok(format!(
        " -F /dev/null -o IdentitiesOnly=yes -o IdentityAgent=none -o NumberOfPasswordPrompts=1 \
         -o HostKeyAlgorithms=+ssh-rsa -o PubkeyAcceptedKeyTypes=+ssh-rsa -o {method}"
    ))
}

fn answer_with(command: &mut Command, answer: &str) -> io::Result<()> {
    // On Linux this is the running program even after an upgrade has replaced its file.
    let own: PathBuf = fs::canonicalize("/proc/self").map(|own| own.join("exe")).or_else(|_| env::current_exe())?;
    command.env("SSH_ASKPASS", own).env("SSH_ASKPASS_REQUIRE", "force").env(ANSWER, answer);
    Ok(())
}

/// ssh passes over a key that it cannot read, and says only that the login failed.
pub fn is_unreadable(credentials: &Credentials, home: &Path) -> bool {
    let read = |identity: &String| {
        let (key, mut keygen) = (SecretFile::new(identity).ok()?, program::isolated("ssh-keygen", home));
        answer_with(&mut keygen, credentials.password.as_deref().unwrap_or_default()).ok()?;
        give_user_entry(&mut keygen, home).ok()?;
        program::output(keygen.args(["-y", "-f", &key.path]), b"").ok()
    };
    credentials.identity.as_ref().and_then(read).is_some_and(|output| !output.status.success())
}
