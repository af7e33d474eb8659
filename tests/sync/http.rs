//! Fetching from `git http-backend`, behind TLS and proxies.

use std::io::{self, Write};
use std::net::TcpStream;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::support::web::{Authority, Request, Web, basic, named, over_tls, requiring, tls, tls_of_files};
use crate::support::{Sandbox, listen, run};

const FILES: &[(&str, &str)] = &[("a", "1")];

/// Sends `/old` to `/repo` at `origin`.
fn redirect(request: &Request, origin: &str) -> Option<String> {
    request.target.strip_prefix("/old").map(|rest| format!("301 Moved Permanently\r\nLocation: {origin}/repo{rest}"))
}

#[test]
fn a_pasted_password_and_ca_work_and_a_wrong_password_is_named_but_not_shown() {
    let (sandbox, _, ca) = over_tls(requiring(basic("bot:p@ss:wörd/#")));
    let ca = ca.replace('\n', "\r\n");
    let login = |password| sandbox.credentials(&[("username", "bot\n"), ("password", password), ("ca.crt", ca.trim())]);
    assert!(
        !sandbox.refuses(&login("s3cret"), &["AuthenticationFailed", "refused the credentials"]).contains("s3cret")
    );
    sandbox.refuses(&sandbox.credentials(&[("ca.crt", &ca)]), &["AuthenticationFailed", "wants credentials"]);
    sandbox.gives(&login("p@ss:wörd/#\r\n"), FILES);
}

#[test]
fn a_bearer_token_fetches_tips_and_history() {
    let (sandbox, _, ca) = over_tls(requiring("Bearer t0ken".into()));
    let flags = sandbox.credentials(&[("bearerToken", "t0ken\n"), ("ca.crt", &ca)]);
    let first = sandbox.git(&["rev-parse", "HEAD"]);
    for round in 0..25 {
        sandbox.commit(&[("a", &round.to_string())]);
    }
    sandbox.gives(&flags, &[("a", "24")]);
    sandbox.gives(&[&flags[..], &["--commit", &first]].concat(), FILES);
    sandbox.commit(&[("a", "new")]);
    sandbox.gives(&flags, &[("a", "new")]);
}

#[test]
fn a_login_in_the_url_is_used_but_never_shown_or_cached() {
    let mut sandbox = Sandbox::with_one_file();
    let web = Web::start(&sandbox, None, requiring(basic("bot:s3cret@")));
    let url = |login: &str, path: &str| web.origin.replace("://", &format!("://{login}@")) + path;
    sandbox.url = url("bot:s3cret%40", "/repo");
    sandbox.gives(&[], FILES);
    assert!(!run(sandbox.command("grep").args(["-r", "s3cret", "../.cache"])).succeeded);
    for (login, cause) in
        [("bot:s3cret%40", "404"), ("bot:s3cret", "401"), ("s3cret", "401"), ("bot:s3cret/", "malformed")]
    {
        sandbox.url = url(login, "/missing");
        assert!(!sandbox.refuses(&[], &[cause]).contains("s3cret"));
    }
}

#[test]
fn a_user_with_no_password_is_sent_only_when_the_server_asks() {
    let mut sandbox = Sandbox::with_one_file();
    let public = Web::start(&sandbox, None, requiring(String::new()));
    sandbox.url = public.origin.replace("://", "://alice@") + "/repo";
    sandbox.gives(&[], FILES);

    for guarded in ["GET", "POST"] {
        let gate = requiring(basic("t0ken:"));
        let private = Web::start(&sandbox, None, move |request| gate(request).filter(|_| request.method == guarded));
        sandbox.url = private.origin.replace("://", "://alice@") + "/repo";
        sandbox.refuses(&[], &["AuthenticationFailed", "401"]);
        sandbox.url = private.origin.replace("://", "://t0ken@") + "/repo";
        sandbox.gives(&[], FILES);
    }
}

#[test]
fn a_user_with_no_password_does_not_follow_a_redirect_to_another_server() {
    let mut sandbox = Sandbox::with_one_file();
    let target = Web::start(&sandbox, None, requiring(basic("t0ken:")));
    let first = Web::start(&sandbox, None, move |request| redirect(request, &target.origin));
    sandbox.url = first.origin.replace("://", "://t0ken@") + "/old";
    sandbox.refuses(&[], &["AuthenticationFailed", "never follow a redirect"]);
}

#[test]
fn an_unknown_ca_is_named_and_hears_no_password() {
    let (sandbox, web, _) = over_tls(|_| None);
    let other = Authority::new("Another CA").pem();
    for data in [&[("password", "x")][..], &[("password", "x"), ("ca.crt", &other)]] {
        sandbox.refuses(&sandbox.credentials(data), &["AuthenticationFailed", "unknown CA", "ca.crt"]);
    }
    sandbox.refuses(&sandbox.credentials(&[("ca.crt", "junk")]), &["no PEM certificate"]);
    assert!(web.requests.lock().is_empty());
}

#[test]
fn the_host_name_is_checked_under_a_private_ca_too() {
    let (mut sandbox, authority) = (Sandbox::with_one_file(), Authority::new("Test CA"));
    sandbox.url = Web::start(&sandbox, Some(authority.certify("git.example.com")), |_| None).origin + "/repo";
    sandbox
        .refuses(&sandbox.credentials(&[("ca.crt", &authority.pem())]), &["AuthenticationFailed", "git.example.com"]);
}

#[test]
fn a_self_signed_certificate_may_be_its_own_ca_for_its_own_name_and_time() {
    let mut sandbox = Sandbox::with_one_file();
    let mut serve = |host: &str, last_year: i32| {
        let (mut params, key) = (named(host), rcgen::KeyPair::generate().unwrap());
        // As `openssl req -x509` makes them.
        params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
        params.not_after = rcgen::date_time_ymd(last_year, 1, 1);
        let certificate = params.self_signed(&key).unwrap();
        sandbox.url = Web::start(&sandbox, Some(tls(&certificate, key)), |_| None).origin + "/repo";
        run(&mut sandbox.sync_once(&[])).failure(&["AuthenticationFailed"]);
        run(&mut sandbox.sync_once(&sandbox.credentials(&[("ca.crt", &certificate.pem())])))
    };
    serve("git.example.com", 3000).failure(&["git.example.com"]);
    serve("127.0.0.1", 2000).failure(&["expired"]);
    serve("127.0.0.1", 3000).success();
}

#[test]
fn the_machines_own_trust_is_used() {
    let (sandbox, _, ca) = over_tls(|_| None);
    sandbox.write("roots.pem", ca);
    run(sandbox.sync_once(&[]).env("SSL_CERT_FILE", sandbox.path("roots.pem"))).success();
}

#[test]
fn credentials_follow_a_redirect_within_their_host() {
    let gate = requiring("Bearer t0ken".into());
    let (mut sandbox, web, ca) = over_tls(move |request| redirect(request, "").or_else(|| gate(request)));
    sandbox.url = format!("{}/old", web.origin);
    sandbox.gives(&sandbox.credentials(&[("bearerToken", "t0ken"), ("ca.crt", &ca)]), FILES);
}

#[test]
fn a_redirect_to_another_host_gets_no_credentials_and_must_be_allowed() {
    let mut sandbox = Sandbox::with_one_file();
    let target = Web::start(&sandbox, None, |_| None);
    let elsewhere = target.origin.replace("127.0.0.1", "localhost");
    let first = Web::start(&sandbox, None, move |request| redirect(request, &elsewhere));
    sandbox.url = format!("{}/old", first.origin);
    sandbox.refuses(&["--allowed-git-hosts", "localhost"], &["127.0.0.1", "--allowed-git-hosts"]);
    assert!(first.requests.lock().is_empty());
    sandbox.refuses(&["--allowed-git-hosts", "127.0.0.1"], &["redirects", "localhost", "--allowed-git-hosts"]);
    assert!(target.requests.lock().is_empty());

    let flags = sandbox.credentials(&[("bearerToken", "t0ken")]);
    sandbox.gives(&[&flags[..], &["--allowed-git-hosts", "127.0.0.1,localhost"]].concat(), FILES);
    assert!(target.requests.lock().iter().all(|request| request.header("authorization").is_empty()));
}

#[test]
fn a_redirect_never_drops_tls() {
    let plain = Web::start(&Sandbox::new(), None, |_| None);
    let (mut sandbox, web, ca) = over_tls(move |request| redirect(request, &plain.origin));
    sandbox.url = format!("{}/old", web.origin);
    sandbox.refuses(&sandbox.credentials(&[("ca.crt", &ca)]), &["not encrypted"]);
}

#[test]
fn what_is_not_a_git_server_is_named() {
    let mut sandbox = Sandbox::new();
    for (head, cause) in [
        ("200 OK\r\nContent-Type: text/html", "clone URL"),
        ("302 Found\r\nLocation: /sign-in", "login page"),
        ("302 Found\r\nLocation: /repo/info/refs?service=git-upload-pack", "more than 5 times"),
        ("403 Forbidden", "AuthenticationFailed"),
        ("503 Service Unavailable", "FetchFailed"),
    ] {
        sandbox.url = Web::start(&sandbox, None, move |_| Some(head.into())).origin + "/repo";
        sandbox.refuses(&[], &[cause, "127.0.0.1"]);
    }
}

#[test]
fn the_proxy_variables_are_honoured() {
    let (sandbox, _, ca) = over_tls(|_| None);
    let logins = Arc::new(Mutex::new(Vec::new()));
    let log = logins.clone();
    let port = listen(move |mut client| {
        let request = Request::read(&mut client).unwrap();
        if request.header("proxy-authorization").is_empty() {
            let challenge = "HTTP/1.1 407 Log in\r\nProxy-Authenticate: Basic realm=x\r\nConnection: close\r\nContent-Length: 0\r\n\r\n";
            return client.write_all(challenge.as_bytes()).unwrap();
        }
        log.lock().push(request.header("proxy-authorization").to_owned());
        let server = TcpStream::connect(request.target).unwrap();
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
        std::thread::scope(|scope| {
            scope.spawn(|| io::copy(&mut &client, &mut &server));
            io::copy(&mut &server, &mut &client).ok();
        });
    });
    let (proxy, flags) = (format!("http://me:p%40ss@127.0.0.1:{port}"), sandbox.credentials(&[("ca.crt", &ca)]));
    let logins_with = |variables: &[(&str, &str)]| {
        run(sandbox.sync_once(&flags).envs(variables.iter().copied())).success();
        std::mem::take(&mut *logins.lock())
    };
    assert_eq!(logins_with(&[("HTTPS_PROXY", &proxy)])[0], basic("me:p@ss"));
    assert!(!logins_with(&[("https_proxy", &proxy), ("no_proxy", ".example.com")]).is_empty());
    assert!(logins_with(&[("HTTPS_PROXY", &proxy), ("NO_PROXY", "example.com, 127.0.0.0/8")]).is_empty());
    assert!(logins_with(&[("HTTP_PROXY", &proxy)]).is_empty());
}

#[test]
fn the_users_credential_helper_is_asked_when_the_server_wants_a_login() {
    let (sandbox, web, ca) = over_tls(requiring(basic("me:s3cret")));
    let flags = sandbox.credentials(&[("ca.crt", &ca)]);
    sandbox.git(&["config", "--global", "credential.helper", "store"]);
    sandbox.refuses(&flags, &["wants credentials"]);
    sandbox.write(".git-credentials", web.origin.replace("://", "://me:s3cret@") + "\n");
    sandbox.gives(&flags, FILES);
}

#[test]
fn plain_http_goes_through_a_proxy_that_tunnels_nothing() {
    let mut sandbox = Sandbox::with_one_file();
    let proxy = Web::start(&sandbox, None, |request| (request.method == "CONNECT").then(|| "403 Forbidden".into()));
    // Nothing listens there, and the proxy answers in its place.
    sandbox.url = "http://127.0.0.1:1/repo".into();
    for name in ["http_proxy", "HTTP_PROXY"] {
        run(sandbox.sync_once(&[]).env(name, &proxy.origin)).success();
    }
    sandbox.url = "https://127.0.0.1:1/repo".into();
    run(sandbox.sync_once(&[]).env("https_proxy", &proxy.origin)).failure(&["FetchFailed", "through the proxy"]);
}

#[test]
fn a_servers_words_for_a_refusal_are_shown_as_text_and_without_the_secret() {
    let mut sandbox = Sandbox::new();
    for (status, reason) in
        [(401, "AuthenticationFailed"), (403, "AuthenticationFailed"), (404, "FetchFailed"), (503, "FetchFailed")]
    {
        Web::for_sandbox(&mut sandbox, move |request| {
            let words = format!("s3cret needs\u{1b}[2J single sign-on\nfor {}", request.header("authorization"));
            Some(format!("{status} No\r\nWWW-Authenticate: Basic\r\nContent-Type: text/plain\r\n\r\n{words}"))
        });
        let message = sandbox.refuses(&sandbox.credentials(&[("password", "s3cret")]), &[reason, "single sign-on"]);
        assert!(
            !message.contains("s3cret") && !message.contains(&basic("git:s3cret")) && !message.contains('\u{1b}'),
            "{message}"
        );
    }
}

#[test]
fn a_ca_may_sign_in_any_way_that_git_takes_and_have_fluxs_key() {
    let mut sandbox = Sandbox::with_one_file();
    let script = "new='-newkey ec -pkeyopt ec_paramgen_curve:P-384 -nodes'; cd ..; echo subjectAltName=IP:127.0.0.1 >ext
        openssl req -x509 $new -keyout ca.key -out ca.crt -subj /CN=ca
        openssl req $new -keyout own.key -subj /CN=git | openssl x509 -req -CA ca.crt -CAkey ca.key -sha512 -extfile ext -out own.crt";
    run(sandbox.command("sh").args(["-ec", script])).success();
    sandbox.url =
        Web::start(&sandbox, Some(tls_of_files(&sandbox.path("own.crt"), &sandbox.path("own.key"))), |_| None).origin
            + "/repo";
    let flags = sandbox.credentials(&[("caFile", &sandbox.read("ca.crt")), ("pasword", "s3cret")]);
    let outcome = run(&mut sandbox.sync_once(&flags));
    assert!(
        outcome.succeeded && outcome.stderr.contains(r#""pasword" (did you mean "password"?)"#),
        "{}",
        outcome.stderr
    );
}

#[test]
fn a_private_ca_is_trusted_beside_the_machines() {
    let (sandbox, _, ca) = over_tls(|_| None);
    sandbox.write("roots.pem", ca);
    let flags = sandbox.credentials(&[("password", "x"), ("ca.crt", &Authority::new("Another CA").pem())]);
    run(sandbox.sync_once(&flags).env("SSL_CERT_FILE", sandbox.path("roots.pem"))).success();

    sandbox.write("roots/private.pem", sandbox.read("roots.pem"));
    run(sandbox.command("openssl").args(["rehash", "../roots"])).success();
    run(sandbox.sync_once(&sandbox.credentials(&[("password", "x")])).env("SSL_CERT_DIR", sandbox.path("roots")))
        .success();
}

#[test]
fn a_client_certificate_is_shown_to_its_own_server_alone() {
    let (mut sandbox, authority) = (Sandbox::with_one_file(), Authority::new("Test CA"));
    let target = Web::start(&sandbox, Some(authority.requiring_certificates()), |_| None);
    let ((certificate, key), ca) = (authority.issue("bot"), authority.pem());
    sandbox.url = format!("{}/repo", target.origin);
    sandbox.refuses(&sandbox.credentials(&[("ca.crt", &ca)]), &["127.0.0.1"]);
    let wrong = authority.issue("other").1.serialize_pem();
    sandbox.refuses(
        &sandbox.credentials(&[("ca.crt", &ca), ("tls.crt", &certificate.pem()), ("tls.key", &wrong)]),
        &["tls.key"],
    );
    let flags =
        sandbox.credentials(&[("ca.crt", &ca), ("tls.crt", &certificate.pem()), ("tls.key", &key.serialize_pem())]);
    sandbox.gives(&flags, FILES);

    let origin = target.origin.clone();
    sandbox.url =
        Web::start(&sandbox, Some(authority.certify("127.0.0.1")), move |it| redirect(it, &origin)).origin + "/old";
    target.take_fetches();
    sandbox.refuses(&flags, &[&target.origin[8..17]]);
    assert_eq!(target.take_fetches(), 0);
}
