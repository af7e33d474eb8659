//! How git reaches one server: which settings it sees, and which credentials go where.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, io};

use base64::prelude::*;

use super::fetch_options::REMOTE;
use super::secret_file::SecretFile;
use super::ssh;
use crate::api::SourceError;
use crate::api::SourceReason::FetchFailed;
use crate::git::address::{Address, Protocol, Server};
use crate::git::{Remote, program};

#[derive(Clone)]
pub struct Connection<'a> {
    pub(super) remote: &'a Remote,
    /// The remote's own server, which alone gets the credentials.
    pub(super) origin: Server,
    /// Where the repository is, after the redirects so far.
    pub(super) server: Server,
    pub(super) home: PathBuf,
    /// The value of the `Authorization` header.
    pub(super) authorization: Option<String>,
    /// Becomes the authorization at the first 401.
    pub(super) reserve: Option<String>,
    /// What must not be shown if a server echoes it, beside the credentials.
    pub(super) secrets: Vec<String>,
    /// Loading the system's folder of CAs takes as long as a small fetch. So `ca.crt`, or else the system's one file of
    /// them, is tried alone first.
    pub(super) trusts_one_file: bool,
    pub(super) known_hosts: Option<String>,
    pub(super) lacks_user_entry: bool,
}

/// A command, and the files that it is told of.
pub(super) struct Prepared {
    pub command: Command,
    _files: Vec<SecretFile>,
}

fn starts_with_one_file(remote: &Remote) -> bool {
    remote.credentials.ca.is_some() || !remote.user_settings
}

pub(super) fn basic(user: &str, password: &str) -> String {
    format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}")))
}

impl<'a> Connection<'a> {
    /// `app_token` is a GitHub App's.
    pub(super) fn new(remote: &'a Remote, server: &Server, home: &Path, app_token: Option<&str>) -> Self {
        let credentials = &remote.credentials;
        let user = credentials.username.as_deref().or(server.user.as_deref());
        // Beside an SSH key, `password` is the key's passphrase, and no server's business.
        let password = credentials.password.as_deref().filter(|_| credentials.identity.is_none());
        let (authorization, reserve) =
            match (app_token, &credentials.bearer_token, password.or(server.password.as_deref())) {
                (Some(token), ..) => (Some(basic("x-access-token", token)), None),
                (_, Some(token), _) => (Some(format!("Bearer {token}")), None),
                (.., Some(password)) => (Some(basic(user.unwrap_or("git"), password)), None),
                // A user alone may be a token, or just the name in a copied clone URL, which a public repository would refuse.
                _ => (None, user.map(|user| basic(user, ""))),
            };
        let lone_user = user.filter(|_| reserve.is_some() && server.protocol == Protocol::Http);
        let encoded = authorization.iter().chain(&reserve).filter_map(|header| header.split(' ').nth(1));
        let secrets = [app_token, server.password.as_deref(), lone_user].into_iter().flatten().chain(encoded);
        Self {
            remote,
            origin: server.clone(),
            server: server.clone(),
            home: home.to_owned(),
            secrets: secrets.map(str::to_owned).collect(),
            authorization,
            reserve,
            trusts_one_file: starts_with_one_file(remote),
            known_hosts: credentials.known_hosts.clone().or_else(|| (!remote.user_settings).then(String::new)),
            lacks_user_entry: false,
        }
    }

    /// With the same credentials, for another repository. Fails if its host is not allowed.
    pub fn to(&self, server: Server) -> Result<Self, SourceError> {
        let connection = self.unchecked(server);
        connection.check_allowed().map(|()| connection)
    }

    pub(super) fn unchecked(&self, server: Server) -> Self {
        Self { server, trusts_one_file: starts_with_one_file(self.remote), ..self.clone() }
    }

    /// People name submodules by SSH and machines by HTTPS. With no SSH key, one on the same host is reached as the remote is.
    pub fn reachable(&self, server: Server) -> Server {
        let lacks_key = self.remote.credentials.identity.is_none() && !self.remote.user_settings;
        let is_beside = server.protocol == Protocol::Ssh
            && self.origin.protocol == Protocol::Http
            && server.host == self.origin.host;
        if lacks_key && is_beside { self.origin.with_path(server.path()) } else { server }
    }

    pub(super) fn check_allowed(&self) -> Result<(), SourceError> {
        let allowed = &self.remote.allowed_hosts;
        if !self.remote.user_settings || allowed.is_empty() {
            return self.server.check_allowed(allowed);
        }
        // The user's `insteadOf` may lead elsewhere.
        let mut git = self.prepare("git", Vec::new()).map_err(|error| FetchFailed.because(error.to_string()))?;
        match Address::parse(&program::text(git.command.args(["ls-remote", "--get-url", REMOTE]))?)? {
            Address::Server(server) => server.check_allowed(allowed),
            Address::Local(_) => {
                Err(FetchFailed.because(format!("git's settings turn {} into a local path", self.server)))
            }
        }
    }

    pub(super) fn has_credentials_for(&self, server: &Server) -> bool {
        self.origin.shares_credentials_with(server)
    }

    pub(super) fn sends_authorization(&self) -> bool {
        self.authorization.is_some() && self.has_credentials_for(&self.server)
    }

    /// `program` with the settings and credentials for this server, and with `settings`.
    pub(super) fn prepare(&self, name: &str, mut settings: Vec<(String, String)>) -> io::Result<Prepared> {
        let is_user = self.remote.user_settings;
        let mut command = if is_user { program::elsewhere(name) } else { program::isolated(name, &self.home) };
        // No repository that happens to be around may add its settings.
        command.env("GIT_DIR", &self.home).env("GIT_ALLOW_PROTOCOL", "https:http:ssh:git");
        command.env("GIT_TERMINAL_PROMPT", "0").env("GCM_INTERACTIVE", "never");
        // curl reads this one only in lower case.
        command.envs(
            env::var_os("HTTP_PROXY").filter(|_| env::var_os("http_proxy").is_none()).map(|it| ("http_proxy", it)),
        );
        let mut files = Vec::new();
        settings.extend(self.http_settings(&mut command, &mut files)?);
        let url = match self.server.protocol {
            Protocol::Ssh => self.set_up_ssh(&mut command, &mut files)?,
            // With no login of its own, git would not show a server's words for a 401. The header replaces this one.
            Protocol::Http if self.sends_authorization() => self.server.url().replacen("://", "://-:-@", 1),
            _ => self.server.url().to_owned(),
        };
        settings.push((format!("remote.{REMOTE}.url"), url));
        let inherited = env::var("GIT_CONFIG_COUNT").ok().filter(|_| is_user).and_then(|count| count.parse().ok());
        program::configure(&mut command, inherited.unwrap_or(0), &settings);
        Ok(Prepared { command, _files: files })
    }

    fn http_settings(&self, command: &mut Command, files: &mut Vec<SecretFile>) -> io::Result<Vec<(String, String)>> {
        let credentials = &self.remote.credentials;
        let mut file = |text: &str| SecretFile::new(text).map(|file| (file.path.clone(), files.push(file)).0);
        // Git would send a header of ours wherever a redirect leads. For this URL, no setting of the user's can win.
        let mut settings = vec![("http.followRedirects".to_owned(), "false".to_owned())];
        if self.server.protocol == Protocol::Http {
            settings.push((format!("http.{}.followRedirects", self.server.url()), "false".into()));
        }
        for (ours, gits) in [("SSL_CERT_FILE", "GIT_SSL_CAINFO"), ("SSL_CERT_DIR", "GIT_SSL_CAPATH")] {
            let is_set = self.remote.user_settings && env::var_os(gits).is_some();
            command.envs(env::var_os(ours).filter(|_| !is_set).map(|path| (gits, path)));
        }
        if self.trusts_one_file {
            let own = credentials.ca.as_deref().map(&mut file).transpose()?;
            command.envs(own.map(|path| ("GIT_SSL_CAINFO", path))).env("GIT_SSL_CAPATH", &self.home);
        }
        if !self.remote.user_settings {
            settings.push(("http.proxyAuthMethod".into(), "basic".into()));
        }
        let scope = if self.has_credentials_for(&self.server) { &self.server } else { &self.origin };
        let scoped = |key: &str| format!("http.{}/.{key}", scope.root());
        if let Some(authorization) = self.authorization.as_ref().filter(|_| scope.protocol == Protocol::Http) {
            settings.push((scoped("extraHeader"), format!("Authorization: {authorization}")));
        }
        if let Some((certificate, key)) = credentials.client_certificate.as_ref().filter(|_| scope.is_https()) {
            settings.extend([(scoped("sslCert"), file(certificate)?), (scoped("sslKey"), file(key)?)]);
        }
        if self.sends_authorization() {
            settings.push(("credential.helper".into(), String::new()));
        } else if let Some(user) =
            self.user().filter(|_| self.remote.user_settings && self.has_credentials_for(&self.server))
        {
            settings.push(("credential.username".into(), user.to_owned()));
        }
        Ok(settings)
    }

    pub(super) fn user(&self) -> Option<&str> {
        self.server.user.as_deref().or(self.remote.credentials.username.as_deref())
    }

    /// Absent if the user's own settings choose.
    pub(super) fn ssh_user(&self) -> Option<&str> {
        self.user().or((!self.remote.user_settings).then_some("git"))
    }

    /// Gives the URL for git.
    fn set_up_ssh(&self, command: &mut Command, files: &mut Vec<SecretFile>) -> io::Result<String> {
        let credentials = &self.remote.credentials;
        let mut options = String::new();
        if let Some(known_hosts) = &self.known_hosts {
            let file = SecretFile::new(known_hosts)?;
            options += &ssh::host_key_options(&self.server, &file);
            files.push(file);
        }
        if !self.remote.user_settings {
            // A key proves itself without being given away, so the host's other ports may see it too.
            let identity = credentials.identity.as_deref().filter(|_| self.server.host == self.origin.host);
            let key = identity.map(SecretFile::new).transpose()?;
            let may_answer = key.is_some() || credentials.identity.is_none() && self.has_credentials_for(&self.server);
            options +=
                &ssh::login_options(command, key.as_ref(), credentials.password.as_deref().filter(|_| may_answer))?;
            files.extend(key);
            command.env("GIT_SSH_VARIANT", "ssh");
        }
        if !options.is_empty() {
            command.env("GIT_SSH_COMMAND", self.ssh_program() + &options);
        }
        if self.lacks_user_entry {
            ssh::give_user_entry(command, &self.home)?;
        }
        self.server.ssh_url(self.ssh_user()).map_err(io::Error::other)
    }

    /// As a shell command.
    pub(super) fn ssh_program(&self) -> String {
        let configured = || {
            let mut git = program::elsewhere("git");
            program::text(git.env("GIT_DIR", &self.home).args(["config", "core.sshCommand"])).ok()
        };
        let own = || {
            env::var("GIT_SSH_COMMAND")
                .ok()
                .or_else(configured)
                .or(env::var("GIT_SSH").ok().map(|_| "\"$GIT_SSH\"".into()))
        };
        self.remote.user_settings.then(own).flatten().unwrap_or_else(|| "ssh".to_owned())
    }
}
