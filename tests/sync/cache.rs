//! The cache is disposable: it heals by itself, and stays small.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::support::{Sandbox, files_below, noise};
use crate::worker::Worker;

fn cached(sandbox: &Sandbox, ending: &str) -> Vec<PathBuf> {
    let mut files = files_below(&sandbox.path(".cache"));
    files.retain(|path| path.to_str().unwrap().ends_with(ending));
    files
}

fn cache_size(sandbox: &Sandbox) -> u64 {
    cached(sandbox, "").iter().map(|path| path.metadata().unwrap().len()).sum()
}

#[test]
fn stale_locks_and_half_written_packs_heal() {
    let sandbox = Sandbox::with_one_file();
    sandbox.gives(&[], &[("a", "1")]);
    let repository = cached(&sandbox, "/HEAD")[0].parent().unwrap().to_owned();
    for name in ["shallow.lock", "packed-refs.lock", "config.lock", "HEAD.lock", "objects/pack/pack_git2_half"] {
        fs::write(repository.join(name), "").unwrap();
    }
    sandbox.commit(&[("a", "2")]);
    sandbox.gives(&[], &[("a", "2")]);
    assert!(cached(&sandbox, "half").is_empty());
}

#[test]
fn damage_to_any_file_of_the_cache_heals_with_or_without_a_new_commit() {
    let (sandbox, text) = (Sandbox::new(), noise(5000, 1));
    let damages: [fn(&mut Vec<u8>); 3] = [
        |bytes| bytes.clear(),
        |bytes| bytes.truncate(bytes.len() / 2),
        |bytes| {
            let middle = bytes.len() / 2;
            bytes[middle] ^= 1;
        },
    ];
    sandbox.commit(&[("a", &text)]);
    sandbox.gives(&[], &[("a", &text)]);
    let mut text = text;
    for ending in [".pack", ".idx", "/shallow", "/packed-refs", "/config", "/HEAD", "/cmset.json"] {
        for (damage, is_pushed) in damages.iter().flat_map(|damage| [(damage, false), (damage, true)]) {
            fs::remove_dir_all(sandbox.path(".cache")).unwrap();
            sandbox.gives(&[], &[("a", &text)]);
            let path = &cached(&sandbox, ending)[0];
            let mut bytes = fs::read(path).unwrap();
            damage(&mut bytes);
            fs::set_permissions(path, Permissions::from_mode(0o644)).unwrap();
            fs::write(path, bytes).unwrap();
            if is_pushed {
                text.push('+');
                sandbox.commit(&[("a", &text)]);
            }
            sandbox.gives(&[], &[("a", &text)]);
        }
    }
}

#[test]
fn a_fetch_takes_no_history_and_then_only_what_changed() {
    let (sandbox, large) = (Sandbox::new(), noise(200_000, 1));
    sandbox.commit(&[("large", &noise(1_000_000, 2))]);
    sandbox.commit(&[("large", &large)]);
    sandbox.gives(&[], &[("large", &large)]);
    let first = cache_size(&sandbox);
    assert!(first < 200_000, "{first}");
    sandbox.gives(&[], &[("large", &large)]);
    assert_eq!(cache_size(&sandbox), first);
    sandbox.commit(&[("a", "1")]);
    sandbox.commit(&[("a", "2")]);
    sandbox.gives(&[], &[("large", &large), ("a", "2")]);
    assert!(cache_size(&sandbox) < first + 10_000);
}

#[test]
fn old_commits_in_the_cache_do_not_count_against_the_repository_limit() {
    let sandbox = Sandbox::new();
    for text in (0..4).map(|seed| noise(400_000, seed)) {
        sandbox.commit(&[("a", &text)]);
        sandbox.gives(&["--max-repository-size", "500KiB"], &[("a", &text)]);
        assert!(cache_size(&sandbox) < 500 << 10);
    }
}

#[test]
#[ignore = "takes minutes: make chaos"]
fn after_2000_pushes_the_cache_is_no_larger_and_a_fetch_no_slower() {
    let sandbox = Sandbox::new();
    let change = |push| {
        format!(
            "commit refs/heads/all\ncommitter Test <test@example.com> {push} +0000\ndata 0\nM 644 inline a\ndata 200\n{}\n",
            noise(200, push)
        )
    };
    sandbox.git_with_input(&["fast-import", "--quiet"], (1..=2000).map(change).collect::<String>().as_bytes());
    let mut worker = Worker::start(&sandbox);
    let (mut sizes, mut times) = (Vec::new(), Vec::new());
    for sha in sandbox.git(&["rev-list", "--reverse", "all"]).lines() {
        sandbox.write("repo/.git/refs/heads/main", format!("{sha}\n"));
        let start = Instant::now();
        worker.fetch(&sandbox.url, json!([{}])).unwrap();
        times.push(start.elapsed());
        assert_eq!(worker.resolve(json!({})).unwrap(), sha);
        sizes.push(cache_size(&sandbox));
    }
    // Other work on the machine only ever adds time, so the quick fetches tell the cost.
    let quick = |times: &mut [Duration]| *times.select_nth_unstable(times.len() / 10).1;
    let (early, late) = (quick(&mut times[..500]), quick(&mut times[1500..]));
    let (small, large) = (sizes[..500].iter().max().unwrap(), sizes[1500..].iter().max().unwrap());
    println!("first 500 pushes: {early:?}, at most {small} bytes; last 500: {late:?}, at most {large} bytes");
    assert!(*large <= small + small / 10 && late <= early * 2);
}
