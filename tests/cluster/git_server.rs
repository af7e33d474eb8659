//! The tests' own git server can be stopped and started beside other tests.

use std::process::Command;
use std::thread;

use crate::support::Run;
use crate::support::git_server::{GitServer, Protocol, unused_port};

#[test]
#[ignore = "needs a cluster"]
fn stopped_server_frees_its_port_while_other_threads_start_programs() {
    let (root, port) = (tempfile::tempdir().unwrap(), unused_port());
    thread::scope(|scope| {
        let restarts = scope.spawn(|| {
            for _ in 0..2000 {
                let server = GitServer::start(root.path().into(), port, Protocol::Http(String::new()));
                assert_eq!(server.connections(), 0);
            }
        });
        while !restarts.is_finished() {
            Command::new("true").succeed();
        }
    });
}
