//! Repositories and servers that would take too much memory, disk or time.

use std::time::{Duration, Instant};
use std::{io, thread};

use crate::support::{CMSET, Sandbox, listen, noise, run};

/// Under a cap of 256 MiB for each process, and within two seconds.
///
/// The seconds are the processor's, which a busy machine does not stretch: the kernel kills a process that needs more.
#[track_caller]
fn refuses_quickly(sandbox: &Sandbox, flags: &[&str], words: &[&str]) {
    let mut shell = sandbox.command("sh");
    shell.args(["-c", "ulimit -d 262144; ulimit -t 2; exec \"$@\"", "sh", CMSET]);
    run(shell.args(sandbox.sync_args(flags)).arg("--once")).failure(&[&["TooLarge"], words].concat());
}

#[test]
fn a_few_symlinks_that_multiply_into_millions_are_refused_quickly() {
    let sandbox = Sandbox::new();
    for level in 1..=9 {
        (0..10).for_each(|copy| sandbox.link(&format!("level{level}/{copy}"), &format!("../level{}", level - 1)));
    }
    sandbox.commit(&[("level0/a", "1")]);
    refuses_quickly(&sandbox, &["--path", "level9"], &["10000 files", "--max-revision-files"]);
    refuses_quickly(&sandbox, &["--path", "level9", "--include", "*.never"], &["--max-revision-files"]);
}

#[test]
fn a_few_trees_that_multiply_into_millions_are_refused_quickly() {
    let sandbox = Sandbox::new();
    let mut tree = sandbox.git(&["mktree"]);
    for _ in 0..9 {
        let entries: String = (0..10).map(|copy| format!("040000 tree {tree}\t{copy}\n")).collect();
        tree = sandbox.git_with_input(&["mktree"], entries.as_bytes());
    }
    sandbox.git(&["update-ref", "HEAD", &sandbox.git(&["commit-tree", "-m", "Empty folders", &tree])]);
    refuses_quickly(&sandbox, &[], &["--max-revision-files"]);
}

#[test]
fn symlinks_that_multiply_bytes_are_refused_quickly() {
    let sandbox = Sandbox::new();
    (0..500).for_each(|copy| sandbox.link(&format!("copy{copy}"), "large"));
    sandbox.commit(&[("large", &"0".repeat(4 << 20))]);
    refuses_quickly(&sandbox, &[], &["32 MiB", "--max-revision-size"]);
}

#[test]
fn megabytes_arrive_whole_and_each_limit_has_its_flag() {
    let (sandbox, large) = (Sandbox::new(), noise(3 << 20, 1));
    let files = [("x/y/large", large.as_str()), ("small", "1")];
    sandbox.commit(&files);
    sandbox.refuses(&["--max-repository-size", "1MiB"], &["TooLarge", "1 MiB", "--max-repository-size"]);
    sandbox.gives(&[], &files);
    for (flag, value) in [("--max-revision-size", "3MiB"), ("--max-revision-files", "1"), ("--max-revision-depth", "2")]
    {
        sandbox.refuses(&[flag, value], &["TooLarge", flag]);
    }
    sandbox.gives(&["--max-revision-depth", "1", "--include", "small"], &[("small", "1")]);
}

#[test]
fn a_revision_of_many_files_arrives_whole() {
    let (sandbox, names) = (Sandbox::new(), (0..500).map(|number| number.to_string()).collect::<Vec<_>>());
    let files: Vec<_> = names.iter().map(|name| (name.as_str(), "1")).collect();
    sandbox.commit(&files);
    sandbox.gives(&["--max-revision-files", "500"], &files);
}

#[track_caller]
fn times_out(sandbox: &Sandbox) {
    let start = Instant::now();
    sandbox.refuses(&["--timeout", "500ms"], &["FetchFailed", "127.0.0.1", "timed out after 500ms"]);
    assert!(start.elapsed() < Duration::from_secs(3), "{} took {:?}", sandbox.url, start.elapsed());
}

#[test]
fn a_server_that_accepts_and_hangs_fails_at_the_timeout() {
    let mut sandbox = Sandbox::new();
    let port = listen(|mut client| drop(io::copy(&mut client, &mut io::sink())));
    for scheme in ["git", "http", "https", "ssh"] {
        sandbox.url = format!("{scheme}://127.0.0.1:{port}/repo");
        times_out(&sandbox);
    }
}

#[test]
fn a_server_that_trickles_fails_at_the_timeout() {
    let mut sandbox = Sandbox::new();
    let port = listen(|mut client| {
        while io::Write::write_all(&mut client, b"1").is_ok() {
            thread::sleep(Duration::from_millis(20));
        }
    });
    sandbox.url = format!("git://127.0.0.1:{port}/repo");
    times_out(&sandbox);
}

#[test]
fn a_server_that_sends_without_end_is_cut_off() {
    let mut sandbox = Sandbox::new();
    let packet = |text: &str| format!("{:04x}{text}", text.len() + 4);
    let first = packet(&format!("{} HEAD\0shallow\n", "1".repeat(40)));
    let refs = packet(&format!("{} refs/pull/{}\n", "1".repeat(40), "7".repeat(4000))).repeat(100);
    // One file that never ends, in blocks that are not compressed.
    let pack =
        [first.as_bytes(), b"00000000", b"0008NAK\nPACK\0\0\0\x02\0\0\0\x01\xbf\xff\xff\xff\x7f\x78\x01"].concat();
    let block = [&b"\0\xff\xff\0\0"[..], &[0; 0xffff]].concat();
    for (start, repeated, limit) in
        [(first.clone().into_bytes(), refs.into_bytes(), "memory"), (pack, block, "--max-repository-size")]
    {
        let port = listen(move |mut client| {
            io::Write::write_all(&mut client, &start).ok();
            while io::Write::write_all(&mut client, &repeated).is_ok() {}
        });
        sandbox.url = format!("git://127.0.0.1:{port}/repo");
        sandbox.refuses(&["--max-repository-size", "1MiB", "--max-revision-size", "1KiB"], &["TooLarge", limit]);
    }
}
