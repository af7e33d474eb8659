//! Who may see the dashboard, and what it says when it may not or cannot see the cluster.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;

use tempfile::NamedTempFile;

use super::{CMSET, Dashboard};
use crate::support::browser::{Browser, DOWN, ENTER};
use crate::support::objects::set;
use crate::support::user::{grant, kubeconfig};
use crate::support::*;

fn ui(kubeconfig: &NamedTempFile) -> Command {
    let mut command = Command::new(CMSET);
    command.args(["ui", "--port=0", "--kubeconfig"]).arg(kubeconfig.path());
    command
}

#[test]
#[ignore = "needs a cluster"]
fn rights_in_one_namespace_are_enough_and_a_missing_one_is_named() {
    let tenant = Tenant::new();
    let commit = tenant.start_web(1, json!({}));
    tenant.stable("web", &tenant.repo.greet("two"));
    let config = kubeconfig(&tenant);
    assert_mentions(&ui(&config).attempt().unwrap_err(), &["you lack a permission", &tenant.namespace, "-n"]);

    grant(&tenant, "cmset-view", "cms");
    let dashboard = Dashboard::start(&mut ui(&config));
    let browser = Browser::open(&dashboard.url);
    browser.mentions(".title", &["in namespace", &tenant.namespace]);
    browser.press([DOWN, ENTER]);
    browser.mentions(".timeline", &[&commit[..7]]);
    browser.mentions(".pods", &["you lack a permission", "pods"]);
    browser.mentions(".diff", &["you lack a permission", "configmaps"]);
    browser.mentions(".commands code", &["cmset rollback", &format!("--kubeconfig {}", config.path().display())]);
    browser.screenshot("forbidden");

    tenant.kubectl(&["delete", "rolebinding", "cmset-view"]).succeed();
    browser.mentions("#trouble", &["You lack a permission", "the last that was known"]);
    browser.shows("#connection", &["Not live"]);
    browser.screenshot("lost");
    grant(&tenant, "view", "pods");
    browser.mentions(".group", &["1 pod", &tenant.pods("web")[0].name()]);
    browser.shows("#trouble", &[]);
    browser.shows(super::ADDED, &["two"]);
}

#[test]
#[ignore = "needs a cluster"]
fn page_says_when_its_set_or_its_server_is_gone_and_recovers() {
    let tenant = Tenant::new();
    tenant.apply(set("web", json!({})));
    let (dashboard, browser) = Dashboard::of_web(&tenant);
    browser.mentions(".state", &["RepositoryNotFound"]);
    browser.screenshot("new");

    tenant.objects("ConfigMapSet").delete("web");
    browser.mentions("#trouble", &["There is no ConfigMapSet web"]);
    tenant.apply(set("web", json!({})));
    browser.shows("#connection", &["Live"]);

    let port = dashboard.port().to_string();
    drop(dashboard);
    browser.mentions("#trouble", &["cmset ui", "is lost"]);
    let _again = Dashboard::start(&mut tenant.cmset(&["ui", "--port", &port]));
    browser.shows("#connection", &["Live"]);
}

#[test]
#[ignore = "needs a cluster"]
fn it_does_not_start_without_its_cluster_its_set_or_its_port() {
    let tenant = Tenant::new();
    let complaint = |args: &[&str]| tenant.cmset(args).attempt().unwrap_err();
    assert_mentions(&complaint(&["ui", "web", "--port=0"]), &["there is no ConfigMapSet web", &tenant.namespace]);
    assert_mentions(&complaint(&["ui", "--context=none"]), &["no cluster to talk to"]);

    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap();
    assert_mentions(&complaint(&["ui", "--port", &address.port().to_string()]), &["cannot listen", "--port"]);

    // It accepts connections and says nothing, like a cluster behind a broken tunnel.
    let config = kubeconfig(&tenant);
    let mut content: Value = serde_json::from_slice(&std::fs::read(&config).unwrap()).unwrap();
    content["clusters"][0]["cluster"]["server"] = format!("https://{address}").into();
    std::fs::write(&config, content.to_string()).unwrap();
    assert_mentions(&ui(&config).attempt().unwrap_err(), &[&address.to_string(), "no answer"]);
}

#[test]
#[ignore = "needs a cluster"]
fn it_answers_only_reads_on_loopback_by_a_loopback_name() {
    let tenant = Tenant::new();
    let dashboard = Dashboard::start(&mut tenant.cmset(&["ui", "--port=0"]));
    let port = dashboard.port();
    let ask = |request: &str, headers: &str| {
        let mut socket = TcpStream::connect(("127.0.0.1", port)).unwrap();
        socket.set_read_timeout(Some(std::time::Duration::from_secs(30))).unwrap();
        write!(socket, "{request} HTTP/1.1\r\n{headers}\r\nconnection: close\r\n\r\n").unwrap();
        let mut answer = String::new();
        socket.read_to_string(&mut answer).unwrap();
        answer
    };
    let local = "host: localhost";
    assert_mentions(&ask("GET /", local), &["200 OK", "default-src 'none'", "trusted-types 'none'", "nosniff"]);
    for path in ["GET /", "GET /api/sets", "GET /missing"] {
        assert_mentions(&ask(path, "host: example.com"), &["403 Forbidden", "only to localhost"]);
    }
    assert_mentions(&ask("GET /api/sets", "host: localhost\r\nsec-fetch-site: cross-site"), &["403 Forbidden"]);
    assert_mentions(&ask("POST /api/sets", local), &["405 Method Not Allowed"]);
    assert_mentions(&ask("GET /api/sets/a/b%2Fstatus", local), &["not a Kubernetes name"]);
    assert_mentions(&ask("GET /api/diff/default/none/web-0123456789ab", local), &["404 Not Found", "not stored"]);

    let sockets = Command::new("ss").args(["-Hltn", &format!("sport = {port}")]).succeed();
    let bound: Vec<_> = sockets.lines().filter_map(|line| line.split_whitespace().nth(3)).collect();
    assert_eq!(bound, [format!("127.0.0.1:{port}")]);
}
