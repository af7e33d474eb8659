//! The README's way in, from the images that the Dockerfile builds. `make test-image` runs it.

mod make;

use std::path::Path;
use std::process::Command;
use std::time::Instant;

use crate::support::objects::{LIVE, deployment};
use crate::support::registry::Registry;
use crate::support::*;

/// The address that tests/scripts/with-stand-ins lets buildah reach without TLS.
const REGISTRY: &str = "127.0.0.1:5000";

/// Runs commands at the project's root, and gives all that they print. Cargo installs into `home`.
#[track_caller]
fn shell(home: &Path, commands: &str) -> String {
    // `cargo install` reuses the image's build. For that it needs the same profile, and none of the variables that
    // cargo gave this test: ring's build script watches them.
    let prelude = r#"
        exec 2>&1
        unset "${!CARGO_PKG_@}" "${!CARGO_MANIFEST_@}" OUT_DIR
        cargo() { command cargo "$@" --debug; }
        PATH=$CARGO_INSTALL_ROOT/bin:$PATH
    "#;
    let mut bash = Command::new("bash");
    bash.current_dir(project_file("")).env("CARGO_INSTALL_ROOT", home).env("CARGO_TARGET_DIR", home.join("target"));
    let started = Instant::now();
    let said = bash.args(["-ec", &format!("{prelude}\n{commands}")]).succeed();
    let crates = said.matches(" Compiling ").count();
    println!("{:.1?}, {crates} crates compiled: {}", started.elapsed(), commands.trim_end());
    said
}

fn reloader_image(pod: &Pod) -> String {
    text(&items(&pod.0["spec"]["initContainers"]).iter().find(|it| it["name"] == RELOADER).unwrap()["image"])
}

/// The files of an image that buildah has, as absolute paths.
fn files_of(image: &str) -> Vec<String> {
    let script = r#"c=$(buildah from --pull-never "$0"); find "$(buildah mount "$c")" ! -type d -printf '/%P\n'"#;
    Command::new("bash").args(["-ec", script, image]).succeed().lines().map(str::to_owned).collect()
}

#[test]
#[ignore = "needs a cluster and buildah"]
fn readme_commands_end_with_a_push_a_pin_and_a_revert_on_running_pods() {
    let tenant = Tenant::alone();
    let folder = tempfile::tempdir().unwrap();
    let _registry = Registry::start_at(REGISTRY.into());
    let run = |commands: &str| shell(folder.path(), commands);
    let [install, manifests, everyday] = code_blocks("README.md", "On your own cluster").try_into().unwrap();
    let greet = |greeting: &str| tenant.repo.push("apps/web/greeting", greeting);
    let first = greet("one");
    Command::new("kubectl").args(["config", "set-context", "--current", "--namespace", &tenant.namespace]).succeed();

    let said = run(&install.replace("registry.example.com", REGISTRY));

    assert_mentions(said.split("==> building").next().unwrap(), &["the context local"]);
    let controller_image = text(&controller::leader().0["spec"]["containers"][0]["image"]);
    assert!(controller_image.starts_with(&format!("{REGISTRY}/cmset:")), "{controller_image}");
    let manifests = manifests.replace("https://git.example.com/team/config.git", &tenant.repo.url());
    tenant.apply_yaml(&manifests);
    tenant.rolled_out("web", &first);
    tenant.apply(deployment("web", 2, json!({})));
    let pods = tenant.ready_pods("web", 2);
    tenant.assert_serves("web", LIVE, &[("one", 2)]);

    let small = reloader_image(&pods[0]);
    assert!(small.starts_with(&format!("{REGISTRY}/cmset-reloader:")), "{small}");
    let is_library = |path: &String| path.starts_with("/lib") && path.contains(".so");
    let others: Vec<_> = files_of(&small).into_iter().filter(|path| !is_library(path)).collect();
    assert_eq!(others, ["/usr/local/bin/cmset-reloader"], "the image has a shell, or something else");

    // The README's set holds each commit on one pod for two minutes, and polls seldom.
    tenant.objects("ConfigRepository").patch("config", json!({"spec": {"interval": "1s"}}));
    tenant.change_set("web", json!({"rollout": {"trialPeriod": "2s"}}));
    tenant.stable("web", &first);
    let second = greet("two");
    tenant.serves("web", LIVE, &[("one", 1), ("two", 1)]);
    // This app has no metrics.
    crate::analysis::verdict_is(&tenant, "web", "errors", "Error", "GET /metrics answered 404");
    run("cmset promote web --full");
    tenant.stable("web", &second);
    tenant.assert_serves("web", LIVE, &[("two", 2)]);
    tenant.change_set("web", json!({"rollout": {"steps": null, "analysis": null}}));

    run(&format!("cmset pin web {first:.7}"));
    tenant.serves("web", LIVE, &[("one", 2)]);
    run("cmset unpin web");
    tenant.serves("web", LIVE, &[("two", 2)]);
    tenant.stable("web", &greet("three"));
    tenant.assert_serves("web", LIVE, &[("three", 2)]);
    tenant.stable("web", &tenant.repo.push_revert());
    tenant.assert_serves("web", LIVE, &[("two", 2)]);
    run(&everyday.replace("4f2a9c1", &first[..7]));
    run("cmset unpin web; cmset thaw web");
    let after = tenant.pods("web");
    assert_eq!(identities(&after), identities(&pods));
    assert_eq!(total_restarts(&after), 0);

    // Other content under the same tag rolls out, an earlier value stays, and one image is enough.
    run("helm upgrade cmset deploy/helm/cmset -n cmset-system --reuse-values --set podLabels.team=a");
    run(&format!(
        "make install IMAGE={REGISTRY}/cmset BUILD_ARGS='--label changed=yes' HELM_ARGS='--set reloaderImage=null'"
    ));
    let leader = controller::leader().0;
    assert_ne!(leader["spec"]["containers"][0]["image"], controller_image);
    assert_eq!(leader["metadata"]["labels"]["team"], "a");
    tenant.scale("web", 3);
    let mut images: Vec<_> = tenant.ready_pods("web", 3).iter().map(reloader_image).collect();
    images.retain(|image| *image != small);
    assert_eq!(images, [text(&leader["spec"]["containers"][0]["image"])]);
    tenant.rolled_out("web", &greet("four"));
    tenant.assert_serves("web", LIVE, &[("four", 3)]);
}
