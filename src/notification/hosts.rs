//! Each git host's call for a commit status.

use base64::prelude::*;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde_json::{Value, json};
use url::{Position, Url};

use super::post::Post;
use crate::api::{CommitState, CommitStatus, NotifierType};
use crate::revision::{FileHash, one_line};

const PATH_SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

/// No `Debug`: it holds a token.
#[derive(Clone, PartialEq)]
pub enum Login {
    /// A personal, project or repository token, or a password; with the user, if one goes with it.
    Token(Option<String>, String),
    Bearer(String),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Flavour {
    Github,
    Gitlab,
    Gitea,
    BitbucketCloud,
    BitbucketDataCenter,
    Azure,
}

/// Where one repository's statuses go.
pub struct StatusApi {
    flavour: Flavour,
    /// The repository in the API.
    pub url: String,
    /// Its page.
    page: String,
}

impl StatusApi {
    /// `page` is the address at which people see the repository.
    pub fn new(kind: NotifierType, page: &Url) -> Result<Self, String> {
        let (site, host) = (
            format!("{}://{}", page.scheme(), &page[Position::BeforeHost..Position::AfterPort]),
            page.host_str().unwrap_or_default(),
        );
        let path = page.path().trim_matches('/').trim_end_matches(".git");
        let parts: Vec<&str> = path.split('/').collect();
        let below = |prefix: &[&str]| prefix.iter().fold(site.clone(), |url, part| format!("{url}/{part}"));
        let (flavour, url) = match (kind, &parts[..]) {
            (NotifierType::Github, [_, _]) if host == "github.com" || host.ends_with(".ghe.com") => {
                (Flavour::Github, format!("https://api.{host}/repos/{path}"))
            }
            (NotifierType::Github, [_, _]) => (Flavour::Github, format!("{site}/api/v3/repos/{path}")),
            // Where GitLab is served below a path, that cannot be told from a group.
            (NotifierType::Gitlab, [.., "api", "v4", "projects", _]) => (Flavour::Gitlab, format!("{site}/{path}")),
            (NotifierType::Gitlab, [_, _, ..]) => {
                let project = percent_decode_str(path).decode_utf8_lossy();
                (Flavour::Gitlab, format!("{site}/api/v4/projects/{}", utf8_percent_encode(&project, PATH_SEGMENT)))
            }
            (NotifierType::Gitea, [prefix @ .., owner, name]) => {
                (Flavour::Gitea, format!("{}/api/v1/repos/{owner}/{name}", below(prefix)))
            }
            (
                NotifierType::Bitbucket,
                [prefix @ .., "projects", project, "repos", name] | [prefix @ .., "scm", project, name],
            ) => (
                Flavour::BitbucketDataCenter,
                format!("{}/rest/api/latest/projects/{project}/repos/{name}", below(prefix)),
            ),
            (NotifierType::Bitbucket, [_, _]) => {
                let site = if host == "bitbucket.org" { "https://api.bitbucket.org" } else { &site };
                (Flavour::BitbucketCloud, format!("{site}/2.0/repositories/{path}"))
            }
            (NotifierType::Azure, [prefix @ .., "_git", name]) => {
                // A repository that is named like its project may leave the project out.
                let project = (prefix.len() == 1 && host == "dev.azure.com").then_some(*name);
                let prefix: Vec<_> = prefix.iter().copied().chain(project).collect();
                (Flavour::Azure, format!("{}/_apis/git/repositories/{name}", below(&prefix)))
            }
            _ => {
                let form = if kind == NotifierType::Azure { "ORGANIZATION/PROJECT/_git/NAME" } else { "OWNER/NAME" };
                return Err(format!("put the repository's page, such as https://HOST/{form}, in the Secret's address"));
            }
        };
        Ok(Self { flavour, url, page: format!("{site}/{path}") })
    }

    pub fn post(&self, context: &str, status: &CommitStatus, login: &Login) -> Post {
        let (commit, api) = (&status.commit, &self.url);
        let name = status.set.iter().fold(context.to_owned(), |name, set| format!("{name}/{set}"));
        let state = self.state(status.state);
        // GitHub refuses what lies beyond the Basic Multilingual Plane, and so may a MySQL behind any other.
        let plain = status.description.replace(|letter| letter > '\u{ffff}', "\u{fffd}");
        let description = one_line(&plain, if self.flavour == Flavour::Github { 139 } else { 254 });
        let build = || -> Value {
            let (key, url) =
                (&FileHash::of(name.as_bytes()).to_string()[..40], format!("{}/commits/{commit}", self.page));
            json!({"key": key, "name": name, "state": state, "description": description, "url": url})
        };
        let (url, mut body) = match self.flavour {
            Flavour::Github | Flavour::Gitea => (
                format!("{api}/statuses/{commit}"),
                json!({"context": name, "state": state, "description": description}),
            ),
            Flavour::Gitlab => {
                (format!("{api}/statuses/{commit}"), json!({"name": name, "state": state, "description": description}))
            }
            Flavour::BitbucketCloud => (format!("{api}/commit/{commit}/statuses/build"), build()),
            Flavour::BitbucketDataCenter => (format!("{api}/commits/{commit}/builds"), build()),
            Flavour::Azure => {
                let context = match &status.set {
                    Some(set) => json!({"genre": context, "name": set}),
                    None => json!({"name": context}),
                };
                let body = json!({"context": context, "state": state, "description": description});
                (format!("{api}/commits/{commit}/statuses?api-version=6.0"), body)
            }
        };
        // Without it, GitLab takes the commit's newest pipeline, which may be another one at each post.
        if let Some(branch) = status.branch.as_ref().filter(|_| self.flavour == Flavour::Gitlab) {
            body["ref"] = branch.as_str().into();
        }
        let mut headers = vec![("Authorization", self.authorization(login))];
        headers.push((
            "Accept",
            if self.flavour == Flavour::Github { "application/vnd.github+json" } else { "application/json" }.into(),
        ));
        Post { url, headers, body: body.to_string() }
    }

    /// GitLab is never told `pending`, as it refuses to go back to that from `running`.
    fn state(&self, state: CommitState) -> &'static str {
        let [pending, success, failure, overtaken] = match self.flavour {
            Flavour::Github => ["pending", "success", "failure", "error"],
            Flavour::Gitlab => ["running", "success", "failed", "canceled"],
            Flavour::Gitea => ["pending", "success", "failure", "warning"],
            Flavour::BitbucketCloud => ["INPROGRESS", "SUCCESSFUL", "FAILED", "STOPPED"],
            Flavour::BitbucketDataCenter => ["INPROGRESS", "SUCCESSFUL", "FAILED", "CANCELLED"],
            Flavour::Azure => ["pending", "succeeded", "failed", "notApplicable"],
        };
        match state {
            CommitState::Pending => pending,
            CommitState::Success => success,
            CommitState::Failure => failure,
            CommitState::Overtaken => overtaken,
        }
    }

    fn authorization(&self, login: &Login) -> String {
        let basic = |user: &str, token: &str| format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{token}")));
        match (self.flavour, login) {
            (Flavour::Azure, Login::Token(user, token)) => basic(user.as_deref().unwrap_or_default(), token),
            (
                Flavour::Gitea | Flavour::BitbucketCloud | Flavour::BitbucketDataCenter,
                Login::Token(Some(user), token),
            ) if user != "x-token-auth" => basic(user, token),
            (_, Login::Token(_, token) | Login::Bearer(token)) => format!("Bearer {token}"),
        }
    }
}
