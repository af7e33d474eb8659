//! Where a git host shows a repository and its commits.

use super::address::{Address, Protocol};

/// The address of a commit's page, up to its sha. It is a guess for a host that is none of the well-known kinds.
pub fn commit_page(url: &str) -> Option<String> {
    pages(url).map(|(repository, commits)| format!("{repository}/{commits}/"))
}

/// The address of the repository's own page, with no login.
pub fn repository_page(url: &str) -> Option<String> {
    pages(url).map(|(repository, _)| repository)
}

/// The repository's page, and the path below it that leads to commits.
fn pages(url: &str) -> Option<(String, &'static str)> {
    let Ok(Address::Server(server)) = Address::parse(url) else { return None };
    let host = ["ssh.", "altssh."].iter().find_map(|ssh| server.host.strip_prefix(ssh)).unwrap_or(&server.host);
    let site = match server.protocol {
        Protocol::Http => server.url().strip_suffix(server.path())?.to_owned(),
        Protocol::Ssh => format!("https://{host}"),
        Protocol::Git => return None,
    };
    let path = server.path().trim_matches('/').trim_end_matches(".git");
    let (page, commits) = match (&path.split('/').collect::<Vec<_>>()[..], server.port) {
        (["v3", organization, project, name], _) if host == "dev.azure.com" => {
            (format!("{organization}/{project}/_git/{name}"), "commit")
        }
        // Bitbucket Data Center.
        (["scm", project, name], _) | ([project, name], 7999) => {
            (format!("projects/{project}/repos/{name}"), "commits")
        }
        _ if host == "bitbucket.org" => (path.to_owned(), "commits"),
        _ if host.contains("gitlab") => (path.to_owned(), "-/commit"),
        _ => (path.to_owned(), "commit"),
    };
    Some((format!("{site}/{page}"), commits))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_host_has_its_own_form_and_no_login_is_shown() {
        for (url, page) in [
            ("https://token@github.com/team/config.git", "https://github.com/team/config/commit/"),
            ("ssh://git@ssh.github.com:443/team/config.git", "https://github.com/team/config/commit/"),
            ("git@gitlab.example.com:group/team/config.git", "https://gitlab.example.com/group/team/config/-/commit/"),
            ("http://gitea.test:3000/team/config/", "http://gitea.test:3000/team/config/commit/"),
            ("git@bitbucket.org:team/config.git", "https://bitbucket.org/team/config/commits/"),
            ("https://git.test/scm/ops/config.git", "https://git.test/projects/ops/repos/config/commits/"),
            ("git@ssh.dev.azure.com:v3/org/ops/config", "https://dev.azure.com/org/ops/_git/config/commit/"),
            ("https://org@dev.azure.com/org/ops/_git/config", "https://dev.azure.com/org/ops/_git/config/commit/"),
        ] {
            assert_eq!(commit_page(url).as_deref(), Some(page));
        }
        assert_eq!(["git://git.test/config", "javascript://x/y"].map(commit_page), [None, None]);
    }
}
