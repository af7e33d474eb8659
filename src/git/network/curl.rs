//! One HTTP request by curl, with the CAs, the proxy and the credentials that git would use for its URL.

use std::io::{BufRead, BufReader, Read};
use std::process::Stdio;

use url::Url;

use super::connection::Connection;
use super::run::MAX_REDIRECTS;
use super::transcript::Head;
use crate::api::SourceError;
use crate::api::SourceReason::FetchFailed;
use crate::git::address::Server;
use crate::git::config_file::Settings;
use crate::git::symptom::{Symptom, Symptoms};
use crate::git::{Fault, program};

const MAX_HEAD: u64 = 256 << 10;
/// An answer that is no success may be this long, however little was asked for.
const MAX_REFUSAL: u64 = 64 << 10;
/// Git's settings, and curl's options for the same.
const OPTIONS: [(&str, &str); 5] = [
    ("http.sslcainfo", "cacert"),
    ("http.sslcapath", "capath"),
    ("http.sslcert", "cert"),
    ("http.sslkey", "key"),
    ("http.proxy", "proxy"),
];

#[derive(Clone)]
pub struct Request {
    pub url: String,
    /// They stay behind when a redirect leads to another host.
    pub headers: Vec<(String, String)>,
    /// With one, it is a POST.
    pub body: Option<String>,
    /// Of the answer. A longer one is cut off one byte past it.
    pub max_size: u64,
}

pub struct Response {
    /// Who gave it, after redirects.
    pub server: Server,
    pub head: Head,
    pub body: Vec<u8>,
}

impl Connection<'_> {
    /// Follows redirects, to allowed hosts only. `exempt` is a host that need not be among those.
    pub(super) fn request(&self, mut request: Request, exempt: Option<&str>) -> Result<Response, Fault> {
        let mut from: Option<Server> = None;
        for _ in 0..=MAX_REDIRECTS {
            let (url, server) = Server::of_link(&request.url)?;
            if exempt != Some(&server.host) {
                server.check_allowed(&self.remote.allowed_hosts)?;
            }
            if from.as_ref().unwrap_or(&self.origin).is_https() && !server.is_https() {
                return Err(FetchFailed.because(format!("a link leads to {server}, which is not encrypted")).into());
            }
            if from.as_ref().is_some_and(|from| !from.shares_credentials_with(&server)) {
                request.headers.retain(|(name, _)| ["accept", "content-type"].contains(&name.to_lowercase().as_str()));
            }
            let response = self.trying_each_ca(&url, &server, &request)?;
            match response.head.location.as_ref().filter(|_| response.head.status / 100 == 3) {
                Some(location) => request.url = url.join(location).map(String::from).unwrap_or_default(),
                None => return Ok(response),
            }
            from = Some(server);
        }
        Err(FetchFailed.because(format!("{} redirects more than {MAX_REDIRECTS} times", self.server)).into())
    }

    fn trying_each_ca(&self, url: &Url, server: &Server, request: &Request) -> Result<Response, Fault> {
        let mut there = self.unchecked(server.clone());
        loop {
            match there.run_curl(url, request)? {
                Ok(response) => return Ok(response),
                Err(words) if there.trusts_one_file && Symptoms::parse(&words).has(Symptom::UntrustedCa) => {
                    there.trusts_one_file = false
                }
                Err(words) => {
                    let unreachable = || FetchFailed.because(format!("cannot reach {server}: {words}"));
                    return Err(self.of_tls(server, &words).unwrap_or_else(unreachable).into());
                }
            }
        }
    }

    /// The inner error is curl's complaint.
    fn run_curl(&self, url: &Url, request: &Request) -> Result<Result<Response, String>, Fault> {
        let mut git = self.prepare("git", Vec::new())?;
        let settings =
            program::output(git.command.args(["config", "--null", "--get-urlmatch", "http", self.server.url()]), b"")?;
        let settings = Settings::of_output(&settings.stdout);
        let mut options = vec![("url", url.to_string())];
        options.extend(OPTIONS.iter().filter_map(|(key, option)| Some((*option, settings.get(key)?.to_owned()))));
        for (variable, option) in [("GIT_SSL_CAINFO", "cacert"), ("GIT_SSL_CAPATH", "capath")] {
            let given =
                git.command.get_envs().find(|(name, _)| *name == variable).and_then(|(_, path)| Some(path?.to_owned()));
            let own = std::env::var_os(variable).filter(|_| self.remote.user_settings);
            options.extend(given.or(own).map(|path| (option, path.to_string_lossy().into_owned())));
        }
        let is_authorized = request.headers.iter().any(|(name, _)| name.eq_ignore_ascii_case("authorization"));
        let own_header = settings.get("http.extraheader").filter(|_| !is_authorized).map(str::to_owned);
        // curl would read a file for a header that begins with `@`.
        let is_name = |name: &str| {
            !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
        };
        let headers = request
            .headers
            .iter()
            .filter(|(name, _)| is_name(name))
            .map(|(name, value)| format!("{name}: {value}"))
            .chain(own_header);
        options.extend(headers.filter(|header| !header.contains(['\r', '\n', '\0'])).map(|header| ("header", header)));
        options.extend(request.body.clone().map(|body| ("data-raw", body)));
        let quoted = |value: &str| value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
        let input: String =
            options.iter().map(|(option, value)| format!("{option} = \"{}\"\n", quoted(value))).collect();

        let mut curl = self.prepare("curl", Vec::new())?;
        curl.command.args([
            "--disable",
            "--silent",
            "--show-error",
            "--globoff",
            "--include",
            "--suppress-connect-headers",
        ]);
        curl.command.args(["--proto", "=https,http", "--config", "-"]).stdout(Stdio::piped());
        let mut child = program::start(&mut curl.command, input.as_bytes())?;
        let read = child.stdout.take().map(|answer| read_response(answer, request.max_size)).transpose()?;
        let (head, body, is_cut) = read.unwrap_or_default();
        if is_cut {
            child.kill()?;
        }
        let ended = child.wait_with_output()?;
        Ok(match ended.status.success() || is_cut {
            true => Ok(Response { server: self.server.clone(), head, body }),
            false => Err(self.quote(String::from_utf8_lossy(&ended.stderr).lines().next().unwrap_or_default())),
        })
    }

    /// The body of a success, or else the server's refusal.
    pub(super) fn body_of(&self, response: Response) -> Result<Vec<u8>, SourceError> {
        if response.head.status / 100 == 2 {
            return Ok(response.body);
        }
        let json: serde_json::Value = serde_json::from_slice(&response.body).unwrap_or_default();
        let text = String::from_utf8_lossy(&response.body);
        let words = json["message"].as_str().unwrap_or(if text.trim_start().starts_with('<') { "" } else { &text });
        Err(self.of_status(&response.server, &response.head, words))
    }
}

/// Also says whether there is more than was read.
fn read_response(answer: impl Read, max_size: u64) -> std::io::Result<(Head, Vec<u8>, bool)> {
    let (mut heads, mut head, mut bytes) = (BufReader::new(answer).take(MAX_HEAD), Head::default(), Vec::new());
    // An answer with a status of 1xx is followed by another.
    while heads.read_until(b'\n', &mut bytes)? > 0 && (!bytes.trim_ascii().is_empty() || head.status < 200) {
        head.add(String::from_utf8_lossy(&bytes).trim());
        bytes.clear();
    }
    bytes.clear();
    let most = if head.status / 100 == 2 { max_size } else { MAX_REFUSAL };
    let length = heads.into_inner().take(most.saturating_add(1)).read_to_end(&mut bytes)?;
    Ok((head, bytes, length as u64 > most))
}
