//! Repository URLs: which are taken, where they lead, and how they are shown.

use std::fmt;
use std::net::Ipv6Addr;
use std::path::PathBuf;

use percent_encoding::percent_decode_str;
use url::Url;

use crate::api::{SourceError, SourceReason};

pub enum Address {
    Local(PathBuf),
    Server(Server),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Http,
    Ssh,
    Git,
}

/// Displays without the user and the password, since either may be a token.
#[derive(Clone)]
pub struct Server {
    pub protocol: Protocol,
    /// In lower case; an IPv6 address has its brackets.
    pub host: String,
    pub port: u16,
    pub user: Option<String>,
    pub password: Option<String>,
    /// Rebuilt from the checked parts, so that git cannot read another host in it than was allowed.
    url: String,
    /// The end of `url`.
    path: String,
}

impl Address {
    pub fn parse(text: &str) -> Result<Self, SourceError> {
        let text = text.trim();
        if text.starts_with('-') || text.contains(char::is_control) {
            return Err(malformed("it begins with a dash, or holds a control character"));
        }
        if text.contains("://") {
            return parse_url(text);
        }
        // As in git, a colon before any slash makes it `host:path`.
        let host_end = text.find("]:").map(|bracket| bracket + 1).or(text.find(':'));
        match host_end.map(|colon| (&text[..colon], &text[colon + 1..])) {
            Some((login, path)) if !login.contains('/') => parse_scp(login, path).map(Self::Server),
            _ => Ok(Self::Local(text.into())),
        }
    }
}

/// Never quotes the URL: where it does not parse, there is no telling which part is the password.
fn malformed(problem: impl fmt::Display) -> SourceError {
    SourceReason::FetchFailed.because(format!(
        "the URL is malformed: {problem}; write it like https://host/team/repo.git or git@host:team/repo.git"
    ))
}

fn parse_url(text: &str) -> Result<Address, SourceError> {
    let url = Url::parse(text).map_err(malformed)?;
    let (protocol, scheme, default_port) = match url.scheme() {
        "file" => return url.to_file_path().map(Address::Local).map_err(|()| malformed("file:// needs a full path")),
        "https" => (Protocol::Http, "https", 443),
        "http" => (Protocol::Http, "http", 80),
        "ssh" | "git+ssh" | "ssh+git" => (Protocol::Ssh, "ssh", 22),
        "git" => (Protocol::Git, "git", 9418),
        _ => return Err(malformed("its scheme is none of https, http, ssh and git")),
    };
    let port_may_be_password = url.port().is_some() && url.username().is_empty() && url.path().contains('@');
    if url.query().is_some() || url.fragment().is_some() || port_may_be_password {
        return Err(malformed("it has a ?, # or @ that needs percent-encoding"));
    }
    let decode = |part: &str| (!part.is_empty()).then(|| percent_decode_str(part).decode_utf8_lossy().into_owned());
    let host = check_host(url.host_str().unwrap_or_default())?;
    let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
    let path = url.path().trim_end_matches('/').to_owned();
    let server = Server {
        protocol,
        url: format!("{scheme}://{host}{port}{path}"),
        path,
        host,
        port: url.port().unwrap_or(default_port),
        user: decode(url.username()),
        password: url.password().and_then(decode),
    };
    server.checked().map(Address::Server)
}

fn parse_scp(login: &str, path: &str) -> Result<Server, SourceError> {
    let (user, host) = login.rsplit_once('@').map_or((None, login), |(user, host)| (Some(user.to_owned()), host));
    // Git reads `name::address` as another protocol.
    if path.is_empty() || path.starts_with([':', '-']) || user.is_none() && path.contains('@') {
        return Err(malformed("it has no scheme, and is not user@host:path"));
    }
    // The host keeps its case, as a user's SSH settings may spell it.
    let (root, path) = (format!("{host}:"), path.to_owned());
    Server { protocol: Protocol::Ssh, url: root + &path, path, host: check_host(host)?, port: 22, user, password: None }
        .checked()
}

fn check_host(host: &str) -> Result<String, SourceError> {
    let is_name = !host.is_empty()
        && !host.starts_with('-')
        && host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte));
    let bracketed = host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
    if is_name || bracketed.is_some_and(|address| address.parse::<Ipv6Addr>().is_ok()) {
        Ok(host.to_ascii_lowercase())
    } else {
        Err(malformed("it names no host"))
    }
}

impl Server {
    pub fn url(&self) -> &str {
        &self.url
    }

    pub fn is_https(&self) -> bool {
        self.url.starts_with("https://")
    }

    fn checked(self) -> Result<Self, SourceError> {
        // Wherever git finds `@[` in such a URL, it takes what follows for the host.
        if self.protocol != Protocol::Http && percent_decode_str(&self.path).decode_utf8_lossy().contains("@[") {
            return Err(malformed("its path names another host"));
        }
        if self.protocol == Protocol::Ssh {
            self.ssh_url(self.user.as_deref())?;
        }
        Ok(self)
    }

    /// A web address that a server or a setting gave, and the server that it names.
    pub fn of_link(link: &str) -> Result<(Url, Self), SourceError> {
        let refusal = || SourceReason::FetchFailed.because("a link that was given is not an https or http URL");
        let url = Url::parse(link).map_err(|_| refusal())?;
        match Address::parse(&url.origin().ascii_serialization()) {
            Ok(Address::Server(server)) if server.protocol == Protocol::Http && url.has_host() => {
                let server = server.with_path(url.path());
                Ok((url, server))
            }
            _ => Err(refusal()),
        }
    }

    pub fn path(&self) -> &str {
        &self.path
    }

    /// The URL up to its path.
    pub fn root(&self) -> &str {
        self.url.strip_suffix(&self.path).unwrap_or(&self.url)
    }

    /// Another repository on this server.
    pub fn with_path(&self, path: &str) -> Self {
        let slash = if self.url.contains("://") && !path.starts_with('/') { "/" } else { "" };
        let path = format!("{slash}{}", path.trim_end_matches('/'));
        Self { url: format!("{}{path}", self.root()), path, ..self.clone() }
    }

    /// Where a submodule's URL leads, which may be relative to this one.
    pub fn join(&self, url: &str) -> Result<Self, SourceError> {
        let (mut text, is_absolute) = (url.to_owned(), self.path.starts_with('/'));
        if url.starts_with("./") || url.starts_with("../") {
            let mut names: Vec<_> = self.path.split('/').filter(|name| !name.is_empty()).collect();
            for name in url.split('/').filter(|name| !matches!(*name, "" | ".")) {
                match name {
                    ".." => drop(names.pop().ok_or_else(|| malformed("it climbs above its host"))?),
                    _ => names.push(name),
                }
            }
            text = format!("{}{}{}", self.root(), if is_absolute { "/" } else { "" }, names.join("/"));
        }
        match Address::parse(&text)? {
            Address::Server(server) if text != url => Ok(Self { user: self.user.clone(), ..server }),
            Address::Server(server) if server.password.is_none() => Ok(server),
            Address::Server(_) => Err(malformed("it holds a password")),
            Address::Local(_) => Err(malformed("it is a local path")),
        }
    }

    /// Whether `other` is this server, or this one over TLS.
    pub fn shares_credentials_with(&self, other: &Self) -> bool {
        let is_upgrade = (self.port, other.port) == (80, 443) && other.is_https();
        let is_same = self.port == other.port && (other.is_https() || !self.is_https());
        self.protocol == other.protocol && self.host == other.host && (is_same || is_upgrade)
    }

    pub fn ssh_url(&self, user: Option<&str>) -> Result<String, SourceError> {
        let Some(user) = user else { return Ok(self.url.clone()) };
        if user.starts_with('-') || user.contains(|letter: char| "/:[]%?#".contains(letter) || letter.is_control()) {
            return Err(malformed("its SSH user has a character that no user name has"));
        }
        Ok(match self.url.strip_prefix("ssh://") {
            Some(rest) => format!("ssh://{user}@{rest}"),
            None => format!("{user}@{}", self.url),
        })
    }

    pub fn check_allowed(&self, allowed_hosts: &[String]) -> Result<(), SourceError> {
        if is_allowed_host(&self.host, self.port, allowed_hosts) {
            return Ok(());
        }
        let (host, port, allowed) = (&self.host, self.port, allowed_hosts.join(", "));
        Err(SourceReason::FetchFailed.because(format!("{host}:{port} is not among --allowed-git-hosts ({allowed})")))
    }
}

/// An entry is a host, or `*.` and a domain, with a port or without. An empty list allows any.
pub fn is_allowed_host(host: &str, port: u16, allowed_hosts: &[String]) -> bool {
    let allows = |entry: &String| {
        let entry = entry.trim().to_ascii_lowercase();
        let pattern = entry.strip_suffix(&format!(":{port}")).unwrap_or(&entry);
        match pattern.strip_prefix('*') {
            Some(domain) => (domain.is_empty() || domain.starts_with('.')) && host.ends_with(domain),
            None => host == pattern,
        }
    };
    allowed_hosts.is_empty() || allowed_hosts.iter().any(allows)
}

pub fn is_ssh(url: &str) -> bool {
    matches!(Address::parse(url), Ok(Address::Server(Server { protocol: Protocol::Ssh, .. })))
}

/// The same text for each spelling of a repository's URL, and for each protocol on its usual port.
pub fn repository_of(url: &str) -> Option<String> {
    let Ok(Address::Server(Server { host, port, path, .. })) = Address::parse(url) else { return None };
    let port = if [22, 80, 443, 9418].contains(&port) { 0 } else { port };
    Some(format!("{host}:{port}/{}", path.trim_matches('/').trim_end_matches(".git").to_lowercase()))
}

impl fmt::Display for Server {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&super::one_line(&self.url, 200))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn server(url: &str) -> Server {
        match Address::parse(url) {
            Ok(Address::Server(server)) => server,
            _ => panic!("{url} names no server"),
        }
    }

    #[test]
    fn nothing_becomes_an_option_or_another_protocol() {
        for url in [
            "-u",
            "--upload-pack=x:y",
            "ssh://-oProxyCommand/a",
            "ssh://-o@host/a",
            "git@-o:a",
            "git@host:-a",
            "ssh://host/a@[other]:22/b",
            "git://host/a%40%5Bother%5D/b",
            "git@host:a@[other]:b",
            "ext::sh",
            "fd::1",
            "ftp://host/a",
            "host:a\nb",
            "ssh://a%0ab@host/a",
        ] {
            assert!(Address::parse(url).is_err() && server("https://host/a").join(url).is_err(), "{url}");
        }
    }

    #[test]
    fn a_submodules_url_may_be_relative_and_never_local() {
        for (base, url, joined) in [
            ("https://host/team/a.git", "../b.git", "https://host/team/b.git"),
            ("https://host/team/a", "./b/", "https://host/team/a/b"),
            ("git@host:team/a.git", "../../other/b", "host:other/b"),
            ("git@host:/srv/a", "../b", "host:/srv/b"),
            ("git://host/a", "ssh://git@other/b", "ssh://other/b"),
        ] {
            assert_eq!(server(base).join(url).unwrap().url(), joined);
        }
        for url in ["../../../b", "/srv/b", "file:///srv/b", "b", "https://u:p@host/b", "../../-b"] {
            assert!(server("git@host:team/a").join(url).is_err(), "{url}");
        }
    }

    #[test]
    fn spellings_of_one_repository_are_the_same_and_others_are_not() {
        let one = repository_of("https://Git.test/Team/a.git/");
        for url in ["https://bot@git.test/team/a", "git@git.test:team/a.git", "ssh://git@git.test/team/a"] {
            assert_eq!(repository_of(url), one, "{url}");
        }
        for url in ["https://git.test:8443/team/a", "https://git.test/team/a2", "https://other.test/team/a"] {
            assert_ne!(repository_of(url), one, "{url}");
        }
    }

    #[test]
    fn urls_are_read_as_git_reads_them_and_shown_without_their_login() {
        for (url, host, port, shown) in [
            ("https://bot:p@ss@Example.com/a.git/\n", "example.com", 443, "https://example.com/a.git"),
            ("http://token@[::1]:8080/a", "[::1]", 8080, "http://[::1]:8080/a"),
            ("ssh://git@Example.com:2222/~a/b", "example.com", 2222, "ssh://example.com:2222/~a/b"),
            ("git@example.com:a/b@c.git", "example.com", 22, "example.com:a/b@c.git"),
            ("git@[::1]:a", "[::1]", 22, "[::1]:a"),
            ("git://example.com/a", "example.com", 9418, "git://example.com/a"),
        ] {
            let server = server(url);
            assert_eq!((server.host.as_str(), server.port, server.to_string().as_str()), (host, port, shown));
        }
        assert_eq!(server("https://bot:p%2Fs@s@example.com/a").password.unwrap(), "p/s@s");
    }

    #[test]
    fn paths_are_local() {
        for url in [".", "/srv/a", "./a:b", "file:///srv/a"] {
            assert!(matches!(Address::parse(url), Ok(Address::Local(_))), "{url}");
        }
    }

    #[test]
    fn a_malformed_url_is_not_quoted() {
        for url in
            ["https://u:secret/x@host/a", "https://u:1/secret@host", "https://u:1#secret@host", "u:secret@host/a"]
        {
            assert!(!Address::parse(url).err().unwrap().message.contains("secret"), "{url}");
        }
    }

    #[test]
    fn allowed_hosts_match_whole_names_and_ports() {
        let allowed = ["Example.com".to_owned(), "*.example.org:443".to_owned()];
        for url in ["git@example.com:a", "https://git.example.org/a"] {
            assert_eq!(server(url).check_allowed(&allowed), Ok(()));
        }
        for url in [
            "https://example.com.test/a",
            "https://example.com@other.test/a",
            "https://badexample.org/a",
            "ssh://git.example.org/a",
        ] {
            assert!(server(url).check_allowed(&allowed).is_err(), "{url}");
        }
    }
}
