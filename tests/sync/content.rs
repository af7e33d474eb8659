//! What a directory becomes.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use sha2::{Digest, Sha256};

use crate::support::{CMSET, Sandbox, run};

#[test]
fn the_digest_is_of_content_alone() {
    let sandbox = Sandbox::new();
    sandbox.commit(&[("a/b", "1"), ("a.txt", "2")]);
    let hash = |text: &str| hex::encode(Sha256::digest(text));
    let digest = format!("sha256:{}", hash(&format!("644 a.txt\0{}\n644 a/b\0{}\n", hash("2"), hash("1"))));
    assert_eq!(sandbox.gives(&[], &[("a/b", "1"), ("a.txt", "2")]), digest);
    sandbox.commit(&[("a/b", "3")]);
    assert_ne!(sandbox.gives(&[], &[("a/b", "3"), ("a.txt", "2")]), digest);
    sandbox.git(&["revert", "--no-edit", "HEAD"]);
    assert_eq!(sandbox.gives(&[], &[("a/b", "1"), ("a.txt", "2")]), digest);
}

#[test]
fn a_commit_elsewhere_leaves_the_folder_untouched() {
    let sandbox = Sandbox::new();
    let identity =
        || (fs::read_link(sandbox.path("out/..data")).unwrap(), sandbox.path("out/a").metadata().unwrap().ino());
    sandbox.commit(&[("api/a", "1")]);
    sandbox.gives(&["--path", "api"], &[("a", "1")]);
    let before = identity();
    sandbox.commit(&[("api-docs/a", "2")]);
    sandbox.gives(&["--path", "api"], &[("a", "1")]);
    assert_eq!(identity(), before);
}

#[test]
fn any_utf8_name_works() {
    let sandbox = Sandbox::new();
    let names = [".hidden", "-rf", "a b/c:d", "x/same", "y/same", "ünï/日本", "x/..y", "new\nline", "back\\slash", "*"];
    let files = names.map(|name| (name, name));
    sandbox.commit(&files);
    sandbox.gives(&[], &files);
}

#[test]
fn names_that_a_volume_cannot_hold_are_refused_unless_excluded() {
    let sandbox = Sandbox::with_one_file();
    let blob = sandbox.git(&["rev-parse", "HEAD:a"]);
    let long = "n".repeat(256);
    for (name, shown, glob) in
        [(&b"..data"[..], "..data", "..*"), (b"caf\xe9", "UTF-8", "caf*"), (long.as_bytes(), "255", "n*")]
    {
        sandbox.git(&["read-tree", "HEAD"]);
        sandbox.git_with_input(
            &["update-index", "--index-info"],
            &[b"100644 ", blob.as_bytes(), b"\t", name, b"\n"].concat(),
        );
        sandbox.git(&[
            "branch",
            "--force",
            "odd",
            &sandbox.git(&["commit-tree", "-m", "Odd", &sandbox.git(&["write-tree"])]),
        ]);
        sandbox.refuses(&["--branch", "odd"], &["InvalidContent", shown]);
        sandbox.gives(&["--branch", "odd", "--exclude", glob], &[("a", "1")]);
    }
}

#[test]
fn bytes_arrive_as_committed_whatever_the_attributes_say() {
    let sandbox = Sandbox::new();
    let bytes = [&b"\xef\xbb\xbf$Id$\r\n\n"[..], &Vec::from_iter(0..=255)].concat();
    sandbox.write("repo/data.bin", &bytes);
    sandbox.commit(&[("unix.txt", "$Id$\n")]);
    sandbox.write("repo/.gitattributes", "* text eol=crlf ident export-ignore\n");
    sandbox.write("repo/.gitignore", "*\n");
    sandbox.git(&["add", "--force", ".gitattributes", ".gitignore"]);
    sandbox.git(&["commit", "--quiet", "--message=Attributes"]);
    run(&mut sandbox.sync_once(&[])).success();
    assert_eq!(
        (fs::read(sandbox.path("out/data.bin")).unwrap(), sandbox.read("out/unix.txt")),
        (bytes, "$Id$\n".into())
    );
}

#[test]
fn the_run_bit_is_content_and_everyone_may_read_whatever_the_umask() {
    let sandbox = Sandbox::new();
    let sync = || {
        let mut shell = sandbox.command("sh");
        run(shell.args(["-c", "umask 077; exec \"$@\"", "sh", CMSET]).args(sandbox.sync_args(&["--once"]))).success()
    };
    let modes = || {
        ["out", "out/..data", "out/bin", "out/bin/start"]
            .map(|path| sandbox.path(path).metadata().unwrap().mode() & 0o777)
    };
    sandbox.commit(&[("bin/start", "")]);
    let plain = sync();
    assert_eq!(modes(), [0o755, 0o755, 0o755, 0o644]);
    fs::set_permissions(sandbox.path("repo/bin/start"), Permissions::from_mode(0o700)).unwrap();
    sandbox.commit(&[]);
    assert_ne!(sync(), plain);
    assert_eq!(modes(), [0o755; 4]);
}

#[test]
fn a_symlink_becomes_what_it_points_to_from_where_it_really_is() {
    let sandbox = Sandbox::new();
    sandbox.link("app/certs", "../shared/pki/certs");
    sandbox.link("shared/pki/certs/root", "../root");
    sandbox.link("app/key", "certs/../root");
    sandbox.link("current", "app/");
    sandbox.commit(&[("shared/pki/root", "1")]);
    sandbox.gives(&["--path", "current"], &[("certs/root", "1"), ("key", "1")]);
    sandbox.commit(&[("shared/pki/root", "2")]);
    sandbox.gives(&["--path", "app"], &[("certs/root", "2"), ("key", "2")]);
    assert!(sandbox.path("out/..data/key").symlink_metadata().unwrap().is_file());
}

#[test]
fn a_symlink_that_dangles_loops_or_leaves_is_named_unless_excluded() {
    let sandbox = Sandbox::with_one_file();
    sandbox.write("outside", "not of the repository");
    let absolute = sandbox.path("outside").display().to_string();
    for (target, cause) in [
        (absolute.as_str(), "leaves the repository"),
        ("../../outside", "leaves the repository"),
        ("gone", "missing \"dir/gone\""),
        ("../a/b", "takes a file for a folder"),
        ("link", "loops"),
        ("..", "loops"),
    ] {
        sandbox.link("dir/link", target);
        sandbox.commit(&[]);
        sandbox.refuses(&[], &["InvalidContent", "\"dir/link\"", cause]);
        sandbox.gives(&["--exclude", "link"], &[("a", "1")]);
    }
}

#[test]
fn a_broken_symlink_is_named_wherever_it_could_hold_an_included_file() {
    let sandbox = Sandbox::new();
    let including = |glob| ["--path", "app", "--include", glob];
    sandbox.link("app/conf.d", "../shared/conf");
    sandbox.commit(&[("app/a.yaml", "1"), ("shared/conf/b.yaml", "2")]);
    sandbox.gives(&including("*.yaml"), &[("a.yaml", "1"), ("conf.d/b.yaml", "2")]);
    sandbox.git(&["mv", "shared/conf", "shared/renamed"]);
    for target in ["../shared/conf", "../../outside", "conf.d", "a.yaml/b"] {
        sandbox.link("app/conf.d", target);
        sandbox.commit(&[]);
        for glob in ["*.yaml", "conf.d/*.yaml"] {
            sandbox.refuses(&including(glob), &["InvalidContent", "\"app/conf.d\"", "symlink"]);
        }
    }
    sandbox.gives(&including("/*.yaml"), &[("a.yaml", "1")]);
    sandbox.gives(&[&including("*.yaml")[..], &["--exclude", "conf.d"]].concat(), &[("a.yaml", "1")]);
}

#[test]
fn an_lfs_pointer_is_named_unless_excluded_or_replaced() {
    let sandbox = Sandbox::new();
    let pointer = format!("version https://git-lfs.github.com/spec/v1\noid sha256:{}\nsize 9\n", "0".repeat(64));
    sandbox.commit(&[("base/a", "1"), ("base/model.bin", &pointer), ("small/model.bin", "2")]);
    sandbox.refuses(&["--path", "base"], &["InvalidContent", "model.bin", "LFS"]);
    sandbox.gives(&["--path", "base", "--exclude", "*.bin"], &[("a", "1")]);
    sandbox.gives(&["--path", "base", "--overlay", "small"], &[("a", "1"), ("model.bin", "2")]);
}

#[test]
fn a_submodule_is_named_wherever_it_could_hold_a_wanted_file() {
    let sandbox = Sandbox::with_one_file();
    sandbox.git(&["update-index", "--add", "--cacheinfo", &format!("160000,{},lib/theme", "2".repeat(40))]);
    sandbox.git(&["commit", "--quiet", "--message=Submodule"]);
    for flags in [&[][..], &["--include", "a"], &["--include", "lib/theme/*.css"], &["--path", "lib/theme/css"]] {
        sandbox.refuses(flags, &["InvalidContent", "\"lib/theme\"", "submodule"]);
    }
    sandbox.gives(&["--exclude", "theme/"], &[("a", "1")]);
    sandbox.gives(&["--include", "/a"], &[("a", "1")]);
}

#[test]
fn nothing_is_wiped_unless_empty_is_allowed() {
    let sandbox = Sandbox::new();
    sandbox.commit(&[("api/a", "1"), ("other", "2")]);
    sandbox.gives(&["--path", "api"], &[("a", "1")]);
    sandbox.refuses(&["--exclude", "*"], &["EmptySource", "--allow-empty"]);
    sandbox.git(&["rm", "--quiet", "-r", "api"]);
    sandbox.commit(&[]);
    sandbox.refuses(&["--path", "api", "--allow-empty"], &["PathNotFound", "\"api\""]);
    sandbox.gives(&["--exclude", "*", "--allow-empty"], &[]);
}

#[test]
fn a_path_may_be_spelt_in_many_ways_and_a_slip_gets_a_hint() {
    let sandbox = Sandbox::new();
    sandbox.commit(&[("env/prod/a", "1")]);
    for path in ["env/prod/", "/env//prod", "./env/./prod", "env/prod/a"] {
        sandbox.gives(&["--path", path], &[("a", "1")]);
    }
    for path in [".", "/", ""] {
        sandbox.gives(&["--path", path], &[("env/prod/a", "1")]);
    }
    sandbox.refuses(&["--path", "env/PROD"], &["PathNotFound", "did you mean \"env/prod\"?"]);
    sandbox.refuses(&["--path", "../repo"], &["PathNotFound", "leaves the repository"]);
}

#[test]
fn exclude_leaves_out_exactly_what_git_would_ignore() {
    let sandbox = Sandbox::new();
    let names = ["a.ini", "b.md", "doc", "x/a.ini", "x/doc/c.md", "x/y/.z.ini", "x/y/b.md", "{a,b}"];
    sandbox.commit(&names.map(|name| (name, "")));
    for globs in [
        &["*.ini"][..],
        &["/*.md", "x/*.ini"],
        &["doc/"],
        &["doc"],
        &["x/**/b.md", "{a,b}"],
        &["x/**", "!x/a.ini"],
        &["x/", "!x/a.ini"],
        &["*", "!*/", "!*.md"],
        &["**/y", "[ab].???"],
    ] {
        let flags: Vec<_> = globs.iter().flat_map(|glob| ["--exclude", glob]).collect();
        let ignored = sandbox.git(&[&["ls-files", "--cached", "--ignored"], &flags[..]].concat());
        let kept = names.into_iter().filter(|name| !ignored.lines().any(|line| line == *name));
        sandbox.gives(&flags, &kept.map(|name| (name, "")).collect::<Vec<_>>());
    }
}

#[test]
fn include_is_relative_to_the_path_and_exclude_wins() {
    let sandbox = Sandbox::new();
    sandbox.commit(&[("app/a.ini", "1"), ("app/x/b.ini", "2"), ("app/x/c.md", "3")]);
    sandbox.gives(&["--path", "app", "--include", "/*.ini"], &[("a.ini", "1")]);
    sandbox.gives(&["--path", "app", "--include", "x/", "--include", "!*.md"], &[("x/b.ini", "2")]);
    sandbox.gives(&["--path", "app", "--include", "*.ini", "--exclude", "x/"], &[("a.ini", "1")]);
}

#[test]
fn overlays_replace_whole_files_in_order() {
    let sandbox = Sandbox::new();
    sandbox.commit(&[
        ("base/x/a", "1"),
        ("base/x/b", "1"),
        ("eu/x/a", "2"),
        ("eu/c", "2"),
        ("fr/c", "3"),
        ("bad/x", ""),
    ]);
    sandbox.gives(&["--path", "base", "--overlay", "eu", "--overlay", "fr"], &[("x/a", "2"), ("x/b", "1"), ("c", "3")]);
    sandbox.refuses(&["--path", "base", "--overlay", "us"], &["PathNotFound", "overlay \"us\""]);
    sandbox.refuses(&["--path", "base", "--overlay", "bad"], &["InvalidContent", "both a file and"]);
}

#[test]
fn a_file_may_become_a_folder_and_back_beside_files_of_others() {
    let sandbox = Sandbox::with_one_file();
    sandbox.write("out/theirs", "kept");
    sandbox.gives(&[], &[("a", "1"), ("theirs", "kept")]);
    sandbox.git(&["rm", "--quiet", "a"]);
    sandbox.commit(&[("a/b", "2")]);
    sandbox.gives(&[], &[("a/b", "2"), ("theirs", "kept")]);
    sandbox.git(&["revert", "--no-edit", "HEAD"]);
    sandbox.gives(&[], &[("a", "1"), ("theirs", "kept")]);
    sandbox.commit(&[("a", "3"), ("theirs", "ours")]);
    sandbox.refuses(&[], &["theirs", "in the way"]);
}
