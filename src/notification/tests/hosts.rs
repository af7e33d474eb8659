use std::time::{Duration, Instant};

use jiff::Timestamp;

use crate::api::NotifierType::{self, Azure, Bitbucket, Gitea, Github, Gitlab, Slack};
use crate::notification::{Answer, Pace, StatusApi, Undelivered};

#[test]
fn a_repositorys_page_leads_to_its_place_in_the_api() {
    let api = |kind, url: &str| StatusApi::new(kind, &url.parse().unwrap()).map(|it| it.url);
    for (kind, url, expected) in [
        (Github, "https://github.com/team/config.git", "https://api.github.com/repos/team/config"),
        (Github, "https://a.ghe.com/team/config", "https://api.a.ghe.com/repos/team/config"),
        (Github, "https://token@git.test:8443/team/config/", "https://git.test:8443/api/v3/repos/team/config"),
        (Gitlab, "https://gitlab.com/a/b/c.d.git", "https://gitlab.com/api/v4/projects/a%2Fb%2Fc%2Ed"),
        (Gitlab, "https://git.test/lab/api/v4/projects/42", "https://git.test/lab/api/v4/projects/42"),
        (Gitea, "http://git.test:3000/sub/team/config.git", "http://git.test:3000/sub/api/v1/repos/team/config"),
        (Bitbucket, "https://bitbucket.org/team/config.git", "https://api.bitbucket.org/2.0/repositories/team/config"),
        (
            Bitbucket,
            "https://git.test/projects/ops/repos/config",
            "https://git.test/rest/api/latest/projects/ops/repos/config",
        ),
        (
            Bitbucket,
            "https://git.test/bb/scm/ops/config.git",
            "https://git.test/bb/rest/api/latest/projects/ops/repos/config",
        ),
        (
            Azure,
            "https://dev.azure.com/org/ops/_git/config",
            "https://dev.azure.com/org/ops/_apis/git/repositories/config",
        ),
        (Azure, "https://org@dev.azure.com/org/_git/ops", "https://dev.azure.com/org/ops/_apis/git/repositories/ops"),
    ] {
        assert_eq!(api(kind, url).as_deref(), Ok(expected));
    }
    assert!(api(Github, "https://git.test/config").unwrap_err().contains("OWNER/NAME"));
}

fn judge(kind: NotifierType, status: u16, headers: &'static [(&str, &str)], body: &str) -> Result<(), Undelivered> {
    let header = |name: &str| headers.iter().find(|(known, _)| *known == name).map(|(_, value)| *value);
    Answer { status, header: &header, body: body.as_bytes() }.judge(
        kind,
        Timestamp::from_second(1000).unwrap(),
        &str::to_owned,
    )
}

#[test]
fn an_answer_is_told_from_its_look_alikes() {
    let pause = |outcome| if let Err(Undelivered::RateLimited(pause, _)) = outcome { pause.as_secs() } else { 0 };
    assert_eq!(pause(judge(Slack, 429, &[("retry-after", "30")], "")), 30);
    assert_eq!(pause(judge(Github, 403, &[("x-ratelimit-remaining", "0"), ("x-ratelimit-reset", "1099")], "")), 100);
    assert_eq!(pause(judge(Github, 403, &[], r#"{"message": "You have exceeded a secondary rate limit"}"#)), 60);
    assert_eq!(pause(judge(Gitea, 503, &[("retry-after", "99999999999999")], "")), 3600);
    let with_allowance = &[("x-ratelimit-remaining", "7"), ("x-ratelimit-reset", "1099")];
    assert!(matches!(judge(Github, 403, with_allowance, ""), Err(Undelivered::CredentialsRefused(_))));
    assert!(matches!(judge(Azure, 203, &[], "<html>"), Err(Undelivered::CredentialsRefused(_))));
    assert_eq!(judge(Gitlab, 400, &[], r#"{"message": "Cannot transition status via :run from :running"}"#), Ok(()));
    assert!(matches!(judge(Gitlab, 409, &[], ""), Err(Undelivered::Failed(_))));
    assert!(judge(Slack, 400, &[], "invalid_payload").unwrap_err().explain().1.ends_with("it says: invalid_payload"));
    assert_eq!(
        judge(Slack, 500, &[], "a page of some inner server").unwrap_err().explain().1,
        "the host answered HTTP 500"
    );
}

#[test]
fn an_endless_queue_stays_within_githubs_limits_and_pending_states_leave_room_for_final_ones() {
    let posts = |replicas: usize, is_final: bool| {
        let (mut pace, start, mut now, mut posts) = (Pace::default(), Instant::now(), Duration::ZERO, Vec::new());
        while now.as_secs() < 3 * 3600 {
            match pace.take(Github, replicas, is_final, start + now) {
                Ok(()) => posts.push(now.as_secs()),
                Err(wait) => now += wait,
            }
        }
        [60, 3600].map(|span| {
            posts.iter().map(|from| posts.iter().filter(|it| (*from..from + span).contains(it)).count()).max().unwrap()
        })
    };
    assert_eq!([posts(1, true), posts(1, false), posts(2, true)], [[60, 450], [60, 300], [30, 225]]);
}
