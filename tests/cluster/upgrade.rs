//! The two promises of an upgrade: released reloaders go on working, and stored revisions still open.
//! `make test-upgrade` runs it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::analysis::verdict_is;
use crate::faults::causes::Partition;
use crate::support::age::{encrypt_armored, new_identity};
use crate::support::http::Traffic;
use crate::support::objects::{LIVE, credential, deployment, service, set};
use crate::support::*;

/// One set and app for each state that the upgrade must keep.
const APPS: [&str; 4] = ["stepping", "pinned", "rejected", "encrypted"];
const PASSWORD: &str = "/etc/web/password";

/// A build of cmset, with its chart.
struct Build {
    programs: PathBuf,
    chart: PathBuf,
}

impl Build {
    fn released() -> Self {
        let folder = PathBuf::from(std::env::var_os("CMSET_RELEASE_DIR").expect("use: make test-upgrade"));
        Self { programs: folder.join("bin"), chart: folder.join("chart") }
    }

    fn current() -> Self {
        let programs = Path::new(env!("CARGO_BIN_EXE_cmset")).parent().unwrap().into();
        Self { programs, chart: project_file("deploy/helm/cmset") }
    }

    fn deploy(&self) -> Command {
        let mut deploy = Command::new(project_file("tests/scripts/deploy"));
        deploy.env("CMSET_BIN_DIR", &self.programs).env("CMSET_CHART", &self.chart).arg("--reset-then-reuse-values");
        deploy
    }

    /// Gives the image, once only its replicas are left and one of them leads.
    fn install(&self) -> String {
        self.deploy().succeed();
        text(&controller::leader().0["spec"]["containers"][0]["image"])
    }

    fn cmset(&self, tenant: &Tenant, args: &[&str]) -> String {
        tenant.command(self.programs.join("cmset").to_str().unwrap(), args).succeed()
    }

    /// Every file of every stored revision, by revision and path.
    fn stored_files(&self, tenant: &Tenant, revisions: &[String]) -> BTreeMap<(String, String), Value> {
        let mut files = BTreeMap::new();
        for revision in revisions {
            let app = APPS.into_iter().find(|app| revision.starts_with(app)).unwrap();
            let cat = |more: &[&str]| -> Value {
                let args = [&["cat", app, "--revision", revision, "--output=json"], more].concat();
                serde_json::from_str(&self.cmset(tenant, &args)).unwrap()
            };
            for path in items(&cat(&[])["files"]).iter().map(|file| text(&file["path"])) {
                let file = cat(&[&path]);
                files.insert((revision.clone(), path), json!([file["text"], file["base64"], file["executable"]]));
            }
        }
        files
    }
}

fn greet(tenant: &Tenant, app: &str, greeting: &str) -> String {
    tenant.repo.push(&format!("{app}/greeting"), greeting)
}

fn push_password(tenant: &Tenant, identity: &str, password: &str) -> String {
    tenant.repo.push("encrypted/password.age", encrypt_armored(identity, password))
}

/// Runs two pods of each app, takes it to its state, and gives the first revision of `encrypted`.
fn prepare(tenant: &Tenant, release: &Build, identity: &str) -> String {
    tenant.apply(credential("age", json!({"identity": identity})));
    push_password(tenant, identity, "first");
    APPS.iter().for_each(|app| tenant.repo.write(&format!("{app}/greeting"), "one"));
    let first = tenant.repo.push_all("Greet");
    tenant.apply_repository(json!({}));
    let manual = json!({"rollout": {"steps": [{"pods": 1, "manual": true}]}});
    let decryption = json!({"decryption": {"secretRef": {"name": "age"}}});
    for (app, changes) in APPS.into_iter().zip([manual, json!({}), json!({}), decryption]) {
        tenant.apply_set(set(app, changes));
        tenant.apply(deployment(app, 2, json!({})));
        tenant.apply(service(app));
    }
    let [.., first_encrypted] = APPS.map(|app| {
        tenant.ready_pods(app, 2);
        tenant.stable(app, &first)
    });

    tenant.stable("encrypted", &push_password(tenant, identity, "second"));
    tenant.stable("pinned", &greet(tenant, "pinned", "two"));
    release.cmset(tenant, &["pin", "pinned", &first]);
    tenant.stable("pinned", &first);
    tenant.stable("rejected", &greet(tenant, "rejected", "bad"));
    release.cmset(tenant, &["rollback", "rejected"]);
    tenant.rolled_back("rejected");
    tenant.serves("rejected", LIVE, &[("one", 2)]);
    greet(tenant, "stepping", "two");
    tenant.serves("stepping", LIVE, &[("one", 1), ("two", 1)]);
    first_encrypted
}

#[track_caller]
fn assert_held(tenant: &Tenant) {
    tenant.assert_serves("stepping", LIVE, &[("one", 1), ("two", 1)]);
    tenant.assert_serves("pinned", LIVE, &[("one", 2)]);
    tenant.assert_serves("rejected", LIVE, &[("one", 2)]);
}

fn all_pods(tenant: &Tenant) -> Vec<Pod> {
    APPS.iter().flat_map(|app| tenant.pods(app)).collect()
}

/// Holds the upgrade with two released replicas and one new one, and lets each kind lead. Gives the released pods.
fn run_side_by_side(tenant: &Tenant, current: &Build) -> Vec<String> {
    let names = || api::objects(controller::NAMESPACE, "Pod").names();
    let (mut released, released_rules) =
        (names(), api::objects(controller::NAMESPACE, "Role").get("cmset")["rules"].clone());
    // The first new replica becomes Ready, and does not count as available for a long time.
    let deployments = api::objects(controller::NAMESPACE, "Deployment");
    deployments.patch("cmset", json!({"spec": {"minReadySeconds": 3000, "progressDeadlineSeconds": 3600}}));
    current.deploy().env("CMSET_NO_WAIT", "1").succeed();
    let new = eventually("a new replica to be ready", || {
        let mut pods = api::objects(controller::NAMESPACE, "Pod").list("").into_iter().map(Pod);
        pods.find(|pod| pod.is_ready() && !released.contains(&pod.name())).ok_or("none")
    });
    let deliver = |greeting: &str| {
        tenant.stable("steady", &greet(tenant, "steady", greeting));
        tenant.assert_serves("steady", LIVE, &[(greeting, 1)]);
        assert_eq!(Build::released().cmset(tenant, &["cat", "steady", "greeting"]), greeting);
        assert_held(tenant);
    };
    // The new replica's revisions of this size share their ConfigMaps, and the release must read those too.
    tenant.repo.write("steady/large", String::from_iter((0..50_000).map(|_| random_word())));
    greet(tenant, "steady", "one");
    tenant.apply_set(set("steady", json!({})));
    tenant.apply(deployment("steady", 1, json!({})));
    tenant.ready_pods("steady", 1);
    deliver("led by the release");
    assert!(released.contains(&controller::lease_holder().unwrap()));

    // Any replica may win a vacant Lease. Their ReplicaSet replaces the released ones that are deleted.
    let let_the_new_one_lead = |released: &mut Vec<String>| {
        while let Some(leader) = Some(eventually("a leader", controller::lease_holder)).filter(|it| *it != new.name()) {
            api::objects(controller::NAMESPACE, "Pod").delete(&leader);
            eventually_eq("that it is gone", false, || names().contains(&leader));
            released.extend(names().into_iter().filter(|name| *name != new.name()));
        }
    };
    let until_the_release_leads = |released: &[String]| {
        eventually_eq("that the release leads", true, || {
            controller::lease_holder().is_ok_and(|it| released.contains(&it))
        });
    };
    let_the_new_one_lead(&mut released);
    deliver("led by the new replica");
    assert_eq!((names().len(), controller::owner_name(&tenant.namespace)), (3, Ok(new.name())));

    let partition = Partition::silent(&new);
    until_the_release_leads(&released);
    drop(partition);
    deliver("led by the release after a partition");

    // A rollback of the chart gives the new replica the release's rights.
    let_the_new_one_lead(&mut released);
    deliver("led by the new replica again");
    let roles = api::objects(controller::NAMESPACE, "Role");
    let new_rules = roles.get("cmset")["rules"].clone();
    roles.patch("cmset", json!({"rules": released_rules}));
    until_the_release_leads(&released);
    deliver("led by the release after a rollback");
    roles.patch("cmset", json!({"rules": new_rules}));
    deployments.patch("cmset", json!({"spec": {"minReadySeconds": null}}));
    released
}

#[test]
#[ignore = "needs a cluster and the release"]
fn from_the_release_nothing_fails_restarts_or_is_forgotten() {
    let (release, current) = (Build::released(), Build::current());
    let tenant = Tenant::alone();
    let released_image = release.install();
    let identity = new_identity();
    let first_encrypted = prepare(&tenant, &release, &identity);
    let (pods, revisions) = (all_pods(&tenant), tenant.objects("ConfigRevision").names());
    let stored = release.stored_files(&tenant, &revisions);
    assert_eq!((revisions.len(), stored.len()), (8, 10), "{stored:?}");
    let traffic = APPS.map(|app| Traffic::start(tenant.service_url(app, LIVE)));
    let admissions = tenant.start_admissions("pinned");
    assert_held(&tenant);

    let released = run_side_by_side(&tenant, &current);
    let image = current.install();

    assert_ne!(image, released_image);
    tenant.assert_serves("encrypted", PASSWORD, &[("second", 2)]);
    // A push that arrives shows that the new owner is at work. The others must then stay for longer than a trial.
    tenant.stable("encrypted", &push_password(&tenant, &identity, "third"));
    tenant.assert_serves("encrypted", PASSWORD, &[("third", 2)]);
    throughout(5, || assert_held(&tenant));
    tenant.rolled_back("rejected");
    assert_eq!(current.stored_files(&tenant, &revisions), stored);

    // With git down, only the release's stored revision can supply these files.
    tenant.repo.stop_server();
    current.cmset(&tenant, &["rollback", "encrypted", "--to", &first_encrypted]);
    tenant.serves("encrypted", PASSWORD, &[("first", 2)]);
    tenant.source_fails("stepping", "FetchFailed");
    tenant.repo.start_server();
    tenant.condition_is("stepping", "SourceReady", "True");

    current.cmset(&tenant, &["promote", "stepping"]);
    tenant.serves("stepping", LIVE, &[("two", 2)]);
    current.cmset(&tenant, &["unpin", "pinned"]);
    tenant.serves("pinned", LIVE, &[("two", 2)]);
    for app in ["pinned", "rejected"] {
        tenant.stable(app, &greet(&tenant, app, "three"));
        tenant.assert_serves(app, LIVE, &[("three", 2)]);
    }

    // The record begins with what the release's status had, and the release's own requests get their user.
    let history = json_of(&mut tenant.cmset(&["history", "rejected"]));
    let outcomes: Vec<_> = items(&history["changes"]).iter().map(|change| text(&change["outcome"])).collect();
    assert_eq!((outcomes.join(" "), &history["actions"]), ("Stable Rejected Stable".into(), &json!([])));
    release.cmset(&tenant, &["pin", "rejected", &tenant.repo.git(&["rev-parse", "HEAD"])]);
    eventually_eq("the pin's user", "admin", || {
        tenant.objects("ConfigHistory").get("rejected")["spec"]["actions"][0]["user"].clone()
    });
    release.cmset(&tenant, &["unpin", "rejected"]);

    let answers: [&[&str]; 4] = [&["one", "two"], &["one", "three"], &["one", "three"], &["one"]];
    traffic.into_iter().zip(answers).for_each(|(client, answers)| client.assert_unbroken(answers));
    println!("{} pods were admitted meanwhile", admissions.successes("admissions").len());
    let after = all_pods(&tenant);
    assert_eq!(identities(&after), identities(&pods));
    for pod in after {
        assert_eq!(pod.all_restarts(), 0, "{pod:?}");
        assert_eq!(pod.0["spec"]["initContainers"][0]["image"], released_image);
    }
    let writers = audit::assert_one_writer_at_a_time(&audit::calls(), &tenant.namespace, &released);
    assert!(released.contains(&writers[0]) && !released.contains(writers.last().unwrap()), "{writers:?}");
    assert_eq!(controller::restarts(), 0);

    // A new pod runs the new reloader beside the released ones.
    tenant.scale("rejected", 3);
    let pods = tenant.ready_pods("rejected", 3);
    assert_eq!(pods.iter().filter(|pod| pod.0["spec"]["initContainers"][0]["image"] == image).count(), 1);
    greet(&tenant, "rejected", "four");
    tenant.serves("rejected", LIVE, &[("four", 3)]);
    released_reloaders_are_the_last_canaries_and_give_no_data(&tenant, &image);
}

fn released_reloaders_are_the_last_canaries_and_give_no_data(tenant: &Tenant, image: &str) {
    tenant.stable("rejected", &tenant.repo.git(&["rev-parse", "HEAD"]));
    let check = json!({"name": "greets", "interval": "1s", "http": {"port": 8080, "path": LIVE}});
    for app in ["pinned", "rejected"] {
        tenant.change_set(app, json!({"rollout": {"steps": [{"pods": 1, "manual": true}], "analysis": [check]}}));
        tenant.status(app);
        tenant.target(app, &greet(tenant, app, "five"));
    }
    verdict_is(tenant, "pinned", "greets", "Pending", "reloader is too old for checks");
    tenant.serves("pinned", LIVE, &[("three", 1), ("five", 1)]);
    verdict_is(tenant, "rejected", "greets", "Passed", "");
    for pod in tenant.pods("rejected") {
        assert_eq!(pod.answer(LIVE) == "five", pod.0["spec"]["initContainers"][0]["image"] == image, "{pod:?}");
    }
}
