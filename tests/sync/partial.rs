//! What a fetch leaves on the server, and what it keeps.

use crate::support::web::Web;
use crate::support::{Sandbox, files_below, noise};

fn filtering() -> (Sandbox, Web) {
    let mut sandbox = Sandbox::new();
    sandbox.allow_filters();
    let web = Web::for_sandbox(&mut sandbox, |_| None);
    (sandbox, web)
}

/// The commits of the cache that changed `path`, newest first.
fn changes_in_the_cache(sandbox: &Sandbox, tip: &str, path: &str) -> Vec<String> {
    let head =
        files_below(&sandbox.path(".cache")).into_iter().find(|path| path.ends_with("current.git/HEAD")).unwrap();
    let folder = head.parent().unwrap().to_str().unwrap();
    sandbox
        .git(&["--git-dir", folder, "rev-list", "--first-parent", tip, "--", path])
        .lines()
        .map(String::from)
        .collect()
}

#[test]
fn an_idle_poll_downloads_no_refs_but_those_that_are_followed() {
    let (sandbox, web) = filtering();
    let sha = sandbox.commit(&[("a", "1")]);
    let others = (0..5000)
        .flat_map(|n| ["pull/{}/head", "heads/team/{}", "tags/api/v1.0.{}"].map(|it| it.replace("{}", &n.to_string())));
    sandbox.write("repo/.git/packed-refs", String::from_iter(others.map(|name| format!("{sha} refs/{name}\n"))));
    sandbox.git(&["tag", "web/v1.0.0"]);
    for flags in
        [&[][..], &["--branch", "main"], &["--ref", "refs/pull/7/head"], &["--semver", "1.x", "--tag-prefix", "web/"]]
    {
        sandbox.gives(flags, &[("a", "1")]);
        web.take_sent();
        web.take_fetches();
        sandbox.gives(flags, &[("a", "1")]);
        assert!(web.take_sent() < 1000 && web.take_fetches() == 1, "{flags:?}");
    }
    sandbox.refuses(&["--branch", "mian"], &["did you mean \"main\""]);
    web.take_sent();
    sandbox.refuses(&["--branch", "mian"], &["did you mean \"main\""]);
    assert!(web.take_sent() < 1000);
}

#[test]
fn a_large_file_is_fetched_only_when_it_is_selected_and_a_small_push_takes_one_run() {
    let ((sandbox, web), large) = (filtering(), noise(400_000, 1));
    let first = sandbox.commit(&[("web/a", "1"), ("media/intro", &noise(3 << 20, 2)), ("data/large", &large)]);
    let flags = ["--path", "web", "--max-repository-size", "1MiB"];
    sandbox.gives(&flags, &[("a", "1")]);
    sandbox.commit(&[("web/a", "2")]);
    sandbox.gives(&flags, &[("a", "2")]);
    assert!(web.take_sent() < 10_000 && web.take_fetches() == 2);

    sandbox.gives(&["--path", "data"], &[("large", &large)]);
    assert!(web.take_sent() < 400_000);
    sandbox.refuses(&["--path", "media", "--max-revision-size", "1KiB"], &["TooLarge", "intro", "--max-revision-size"]);
    sandbox.refuses(&["--path", "media", "--max-repository-size", "1MiB"], &["TooLarge", "--max-repository-size"]);
    sandbox.gives(&["--path", "web", "--commit", &first], &[("a", "1")]);
}

#[test]
fn a_file_may_shrink_from_one_that_was_left_out() {
    let ((sandbox, _), large) = (filtering(), noise(300_000, 1));
    sandbox.commit(&[("web/a", "1"), ("web/data", &large)]);
    sandbox.gives(&["--path", "web", "--exclude", "data"], &[("a", "1")]);
    sandbox.commit(&[("web/data", &large[..200_000])]);
    sandbox.gives(&["--path", "web"], &[("a", "1"), ("data", &large[..200_000])]);
}

#[test]
fn a_pin_takes_history_without_its_files_and_reads_symlinks_there() {
    let (sandbox, web) = filtering();
    sandbox.link("web/linked", "../shared");
    let old = sandbox.commit(&[("shared/b", "old"), ("web/a", "old")]);
    sandbox.git(&["rm", "--quiet", "web/linked"]);
    (0..5).for_each(|seed| drop(sandbox.commit(&[("other", &noise(100_000, seed))])));
    sandbox.commit(&[("other", ""), ("shared/b", "new")]);
    sandbox.gives(&["--path", "web", "--commit", &old[..7]], &[("a", "old"), ("linked/b", "old")]);
    assert!(web.take_sent() < 20_000);
}

#[test]
fn servers_that_refuse_a_filter_or_files_by_id_still_serve() {
    let large = noise(400_000, 1);
    for (settings, is_old) in [("[uploadpackfilter]\nallow = false", false), ("", true)] {
        let mut sandbox = Sandbox::new();
        sandbox.write(".gitconfig", format!("[uploadpack]\nallowFilter = true\n{settings}\n"));
        let _web = if is_old { Web::of_version_0(&mut sandbox) } else { Web::for_sandbox(&mut sandbox, |_| None) };
        for round in ["1", "2"] {
            let text = format!("{large}{round}");
            sandbox.commit(&[("large", &text)]);
            sandbox.git(&["tag", "--annotate", "--message=Release", &format!("v{round}.0.0")]);
            sandbox.gives(&["--semver", "*"], &[("large", &text)]);
        }
    }
}

#[test]
fn a_server_may_itself_be_shallow() {
    let mut sandbox = Sandbox::with_one_file();
    let (cut_off, tip) = (sandbox.git(&["rev-parse", "HEAD"]), sandbox.commit(&[("a", "2")]));
    sandbox.git(&["clone", "--quiet", "--bare", "--depth=1", &sandbox.url, "../mirror"]);
    sandbox.url = sandbox.url.replace("/repo", "/mirror");
    sandbox.gives(&[], &[("a", "2")]);
    sandbox.refuses(&["--commit", &cut_off], &["RefNotFound"]);
    sandbox.gives(&["--commit", &tip], &[("a", "2")]);
}

#[test]
fn the_commits_of_a_push_are_kept_through_a_merge_and_a_new_cache() {
    let (sandbox, _) = filtering();
    sandbox.commit(&[("web/a", "0")]);
    sandbox.git(&["branch", "old"]);
    let first = sandbox.commit(&[("web/a", "1")]);
    sandbox.gives(&["--path", "web"], &[("a", "1")]);
    let second = sandbox.commit(&[("web/a", "2")]);
    sandbox.git(&["switch", "--quiet", "old"]);
    sandbox.commit(&[("other", "1")]);
    sandbox.git(&["switch", "--quiet", "main"]);
    sandbox.git(&["merge", "--quiet", "--no-edit", "old"]);
    let merged = sandbox.commit(&[("other", "2")]);
    sandbox.gives(&["--path", "web"], &[("a", "2")]);
    assert_eq!(changes_in_the_cache(&sandbox, &merged, "web"), [second, first]);

    let record = files_below(&sandbox.path(".cache")).into_iter().find(|path| path.ends_with("cmset.json")).unwrap();
    std::fs::write(record.with_file_name("damaged"), "").unwrap();
    let third = sandbox.commit(&[("web/a", "3")]);
    let tip = sandbox.commit(&[("other", "3")]);
    sandbox.gives(&["--path", "web"], &[("a", "3")]);
    assert_eq!(changes_in_the_cache(&sandbox, &tip, "web"), [third, merged]);
}

#[test]
fn files_of_earlier_tags_and_paths_do_not_count_against_the_repository_limit() {
    let (sandbox, _) = filtering();
    for release in 0..4 {
        let text = noise(400_000, release);
        sandbox.commit(&[(&format!("{release}/large"), &text)]);
        sandbox.git(&["tag", &format!("v1.{release}.0")]);
        sandbox.gives(
            &["--semver", "1.x", "--path", &release.to_string(), "--max-repository-size", "500KiB"],
            &[("large", &text)],
        );
    }
    sandbox.gives(
        &["--semver", "1.x", "--path", "0", "--max-repository-size", "500KiB"],
        &[("large", &noise(400_000, 0))],
    );
}
