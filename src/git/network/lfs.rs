//! The download half of Git LFS's batch API. git-lfs itself goes wherever a server points it, past the allowed hosts.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::json;

use super::connection::{Connection, basic};
use super::curl::Request;
use super::transcript::Transcript;
use crate::api::SourceReason::FetchFailed;
use crate::git::address::{Protocol, Server};
use crate::git::lfs_pointer::Pointer;
use crate::git::{Fault, program};

const MEDIA_TYPE: &str = "application/vnd.git-lfs+json";
/// The most that hosts take in one request.
const BATCH: usize = 100;
const MAX_ANSWER: u64 = 4 << 20;

pub struct Lfs<'a> {
    connection: Connection<'a>,
    endpoint: Link,
}

/// No `Debug`: both parts may hold a token.
#[derive(Deserialize)]
struct Link {
    href: String,
    header: Option<BTreeMap<String, String>>,
}

#[derive(Deserialize)]
struct Answer {
    objects: Vec<Object>,
}

#[derive(Deserialize)]
struct Object {
    oid: String,
    actions: Option<BTreeMap<String, Link>>,
    #[serde(default)]
    error: serde_json::Value,
}

impl Link {
    fn headers(&self) -> impl Iterator<Item = (String, String)> {
        self.header.clone().into_iter().flatten()
    }
}

impl<'a> Lfs<'a> {
    /// `configured` is the URL in `.lfsconfig`.
    pub fn open(mut connection: Connection<'a>, configured: Option<&str>) -> Result<Self, Fault> {
        let server = connection.server.clone();
        let endpoint = match (configured, server.protocol) {
            (Some(url), _) => Link { href: url.to_owned(), header: None },
            (None, Protocol::Ssh) => log_in_by_ssh(&mut connection)?,
            (None, Protocol::Http) => {
                Link { href: format!("{}.git/info/lfs", server.url().trim_end_matches(".git")), header: None }
            }
            (None, Protocol::Git) => {
                return Err(FetchFailed
                    .because(format!("{server} has no LFS server; use https or ssh, or name one in .lfsconfig"))
                    .into());
            }
        };
        Ok(Self { connection, endpoint })
    }

    /// `wanted` has each file's path. `keep` must check the content.
    pub fn download(
        &mut self,
        wanted: &BTreeMap<&Pointer, &str>,
        mut keep: impl FnMut(&Pointer, &str, &[u8]) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        for batch in Vec::from_iter(wanted).chunks(BATCH) {
            let objects = self.locate(batch.iter().map(|(pointer, _)| **pointer))?;
            for (pointer, path) in batch {
                let object = objects.iter().find(|object| object.oid == pointer.oid);
                let Some(link) = object.and_then(|object| object.actions.as_ref()?.get("download")) else {
                    let words = object.and_then(|object| object.error["message"].as_str()).unwrap_or("nothing");
                    let words = self.connection.quote(words);
                    let message =
                        format!("the LFS server lacks {path:?}; run `git lfs push --all origin`; it says: {words}");
                    return Err(FetchFailed.because(message).into());
                };
                self.connection.secrets.extend(link.headers().map(|(_, value)| value).filter(|value| value.len() > 16));
                let request = Request {
                    url: link.href.clone(),
                    headers: link.headers().collect(),
                    body: None,
                    max_size: pointer.size,
                };
                keep(pointer, path, &self.connection.body_of(self.connection.request(request, None)?)?)?;
            }
        }
        Ok(())
    }

    fn locate<'p>(&mut self, pointers: impl Iterator<Item = &'p Pointer>) -> Result<Vec<Object>, Fault> {
        let objects: Vec<_> = pointers.map(|pointer| json!({"oid": pointer.oid, "size": pointer.size})).collect();
        let body = json!({"operation": "download", "transfers": ["basic"], "objects": objects}).to_string();
        let url = format!("{}/objects/batch", self.endpoint.href.trim_end_matches('/'));
        let ask = |lfs: &Self| {
            let types = ["Accept", "Content-Type"].map(|name| (name.to_owned(), MEDIA_TYPE.to_owned()));
            let headers = lfs.endpoint.headers().chain(types).collect();
            lfs.connection
                .request(Request { url: url.clone(), headers, body: Some(body.clone()), max_size: MAX_ANSWER }, None)
        };
        let mut response = ask(self)?;
        if response.head.status == 401 && self.log_in(&Server::of_link(&url)?.1) {
            response = ask(self)?;
        }
        let server = response.server.clone();
        let answer = serde_json::from_slice::<Answer>(&self.connection.body_of(response)?);
        Ok(answer.map_err(|_| FetchFailed.because(format!("{server} does not answer as an LFS server")))?.objects)
    }

    /// With the user's credential helper, or the login that was kept back. Says whether there is one.
    fn log_in(&mut self, server: &Server) -> bool {
        let connection = &mut self.connection;
        let mut login = None;
        if connection.remote.user_settings && !connection.sends_authorization() {
            let question = format!("url={}\n\n", server.url());
            let git = connection.prepare("git", Vec::new()).ok();
            let answer = git
                .and_then(|mut git| program::bytes(git.command.args(["credential", "fill"]), question.as_bytes()).ok());
            let answer = String::from_utf8_lossy(&answer.unwrap_or_default()).into_owned();
            let field = |name: &str| answer.lines().find_map(|line| line.strip_prefix(name));
            connection.secrets.extend(field("password=").filter(|it| !it.is_empty()).map(str::to_owned));
            login = field("username=").zip(field("password=")).map(|(user, password)| basic(user, password));
        }
        if let Some(login) = login {
            self.endpoint.header = Some(BTreeMap::from([("Authorization".to_owned(), login)]));
            return true;
        }
        connection.reserve.take().map(|login| connection.authorization = Some(login)).is_some()
    }
}

/// A host that is reached by SSH says there where its LFS server is, and gives a token for it.
fn log_in_by_ssh(connection: &mut Connection<'_>) -> Result<Link, Fault> {
    loop {
        let (server, mut shell) = (&connection.server, connection.prepare("sh", Vec::new())?);
        if shell.command.get_envs().all(|(name, _)| name != "GIT_SSH_COMMAND") {
            shell.command.env("GIT_SSH_COMMAND", connection.ssh_program());
        }
        let port = (server.port != 22).then(|| ["-p".to_owned(), server.port.to_string()]);
        let user = connection.ssh_user().map(|user| format!("{user}@")).unwrap_or_default();
        shell.command.args(["-c", r#"eval "exec $GIT_SSH_COMMAND \"\$@\"""#, "ssh"]).args(port.into_iter().flatten());
        shell.command.arg(user + server.host.trim_matches(['[', ']']));
        let path = percent_encoding::percent_decode_str(server.path()).decode_utf8_lossy();
        shell.command.arg(format!("git-lfs-authenticate '{}' download", path.replace('\'', r"'\''")));
        let output = program::output(&mut shell.command, b"")?;
        if let Ok(link) = serde_json::from_slice::<Link>(&output.stdout) {
            connection.secrets.extend(link.headers().map(|(_, value)| value).filter(|value| value.len() > 16));
            return Ok(link);
        }
        let said = Transcript::read(&output.stderr[..], &[])?;
        if !connection.adapt(&said) {
            return Err(match connection.explain(&said) {
                Fault::Unexplained(error) => {
                    FetchFailed.because(format!("git-lfs-authenticate failed: {error}")).into()
                }
                explained => explained,
            });
        }
    }
}
