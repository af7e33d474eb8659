//! Git LFS against servers that misbehave or point elsewhere. The cluster tests have a real one.

use serde_json::json;
use sha2::{Digest, Sha256};

use crate::support::web::{Request, Web, basic, requiring};
use crate::support::{Sandbox, noise};

const CONTENT: &str = "the real content";

fn pointer(content: &str) -> String {
    let hash = hex::encode(Sha256::digest(content));
    format!("version https://git-lfs.github.com/spec/v1\noid sha256:{hash}\nsize {}\n", content.len())
}

fn ok(body: impl std::fmt::Display) -> Option<String> {
    Some(format!("200 OK\r\n\r\n{body}"))
}

/// Answers a batch with a link to `href` for each object.
fn batch(request: &Request, href: &str) -> Option<String> {
    let mut asked: serde_json::Value =
        serde_json::from_slice(&request.body).ok().filter(|_| request.target.ends_with("/objects/batch"))?;
    for object in asked["objects"].as_array_mut().unwrap() {
        object["actions"] =
            json!({"download": {"href": href, "header": {"X-Signed": "for this link", "@file": "is no header"}}});
    }
    ok(asked)
}

/// A private repository with one LFS file, whose content is at `href`.
fn linking_to(href: String) -> (Sandbox, Web, Vec<&'static str>) {
    let (mut sandbox, guard) = (Sandbox::new(), requiring(basic("bot:s3cret")));
    sandbox.commit(&[("a", "1"), ("model", &pointer(CONTENT))]);
    let web = Web::for_sandbox(&mut sandbox, move |request| guard(request).or_else(|| batch(request, &href)));
    let flags = [&sandbox.credentials(&[("username", "bot"), ("password", "s3cret")])[..], &["--lfs"]].concat();
    (sandbox, web, flags)
}

fn storage(answer: impl Fn(&Request) -> Option<String> + Send + Sync + 'static) -> Web {
    let mut web = Web::start(&Sandbox::new(), None, answer);
    web.origin = web.origin.replace("127.0.0.1", "localhost");
    web
}

#[test]
fn content_comes_once_from_an_allowed_host_that_gets_no_credentials() {
    let store = storage(|_| ok(CONTENT));
    let (sandbox, web, flags) = linking_to(format!("{}/object?signature=s1gned", store.origin));
    sandbox.refuses(&flags[..2], &["InvalidContent", "\"model\"", "--lfs"]);
    sandbox.gives(&[&flags[..], &["--exclude", "model"]].concat(), &[("a", "1")]);
    sandbox.refuses(&[&flags[..], &["--max-revision-size", "16"]].concat(), &["TooLarge", "\"model\""]);
    assert!(web.requests.lock().iter().all(|request| !request.target.contains("lfs")));
    let message = sandbox
        .refuses(&[&flags[..], &["--allowed-git-hosts", "127.0.0.1"]].concat(), &["localhost", "--allowed-git-hosts"]);
    assert!(store.requests.lock().is_empty() && !message.contains("s1gned"));

    for _ in 0..2 {
        sandbox.gives(&flags, &[("a", "1"), ("model", CONTENT)]);
    }
    let requests = store.requests.lock();
    assert_eq!(
        Vec::from_iter(requests.iter().map(|it| [it.header("authorization"), it.header("x-signed")])),
        [["", "for this link"]]
    );
    assert!(web.requests.lock().iter().any(|request| request.target == "/repo.git/info/lfs/objects/batch"));
}

#[test]
fn a_redirect_must_be_allowed_and_leaves_the_links_headers_behind() {
    let last = storage(|request| request.header("x-signed").is_empty().then(|| ok(CONTENT).unwrap()));
    let location = last.origin.clone();
    let first = Web::start(&Sandbox::new(), None, move |_| Some(format!("307 There\r\nLocation: {location}/object")));
    let (sandbox, _, flags) = linking_to(first.origin);
    sandbox
        .refuses(&[&flags[..], &["--allowed-git-hosts", "127.0.0.1"]].concat(), &["localhost", "--allowed-git-hosts"]);
    sandbox.gives(&flags, &[("a", "1"), ("model", CONTENT)]);
}

#[test]
fn content_that_is_not_the_pointers_is_refused() {
    for (answer, cause) in [
        (ok("the fake content"), "does not match its pointer"),
        (ok(noise(1 << 20, 1)), "does not match its pointer"),
        (Some("404 No\r\n\r\n{\"message\": \"over quota\"}".to_owned()), "over quota"),
    ] {
        let (sandbox, _, flags) = linking_to(storage(move |_| answer.clone()).origin);
        sandbox.refuses(&flags, &["FetchFailed", cause]);
    }
    let (sandbox, _, flags) = linking_to("file:///etc/hostname".into());
    sandbox.refuses(&flags, &["not an https or http URL"]);
    sandbox.commit(&[("model", &pointer(CONTENT).replace("sha256:", "sha256:../"))]);
    sandbox.refuses(&flags, &["InvalidContent", "malformed"]);
}

#[test]
fn lfsconfig_names_another_server_whose_login_is_the_users_helpers() {
    let (sandbox, store, guard) = (Sandbox::new(), storage(|_| ok(CONTENT)), requiring(basic("me:s3cret")));
    let server = Web::start(&sandbox, None, move |request| guard(request).or_else(|| batch(request, &store.origin)));
    sandbox.commit(&[("web/model", &pointer(CONTENT))]);
    let flags = ["--path", "web", "--lfs"];
    sandbox.refuses(&flags, &["no LFS server", ".lfsconfig"]);
    sandbox.commit(&[(".lfsconfig", &format!("[lfs]\nurl = {}/big\n", server.origin))]);
    sandbox.refuses(&flags, &["AuthenticationFailed"]);
    sandbox.git(&["config", "--global", "credential.helper", "store"]);
    sandbox.write(".git-credentials", server.origin.replace("://", "://me:s3cret@") + "\n");
    sandbox.gives(&flags, &[("model", CONTENT)]);
}
