//! A real image registry.

use std::process::Command;

use super::*;

/// Debian's docker-registry, on the node's loopback.
pub struct Registry {
    address: String,
    _server: Background,
    folder: tempfile::TempDir,
}

impl Registry {
    pub fn start() -> Self {
        Self::start_at(format!("127.0.0.1:{}", git_server::unused_port()))
    }

    pub fn start_at(address: String) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let config = json!({"version": "0.1", "storage": {"filesystem": {"rootdirectory": folder.path().join("data")}}, "http": {"addr": address}});
        std::fs::write(folder.path().join("config.yml"), config.to_string()).unwrap();
        let server =
            Background::start(Command::new("docker-registry").arg("serve").arg(folder.path().join("config.yml")));
        eventually("the registry", || http::get(&format!("http://{address}/v2/")));
        Self { address, _server: server, folder }
    }

    pub fn image(&self, tag: &str) -> String {
        format!("{}/reloader:{tag}", self.address)
    }

    /// Pushes busybox with the reloader, changed by `script` in its root, and leaves no copy on the node.
    pub fn push(&self, tag: &str, script: &str) -> String {
        let steps = r#"
            source "$1/common.sh"
            cp -a "$CLUSTER_DIR/busybox" "$2" && cd "$2"
            add_program . "$3" /usr/local/bin && strip usr/local/bin/*
            echo "$4" >release && eval "$5"
            "$1/cluster" image "$4" .
            ctr() { command ctr --address "$CLUSTER_DIR/containerd.sock" -n k8s.io images "$@"; }
            ctr push --plain-http "$4"
            digest=$(ctr ls "name==$4" | awk 'NR == 2 {print $3}')
            ctr ls -q "target.digest==$digest" | while read -r name; do ctr rm --sync "$name"; done
        "#;
        let mut bash = Command::new("bash");
        bash.args(["-ec", steps, "push"]).arg(project_file("tests/scripts")).arg(self.folder.path().join(tag));
        bash.args([env!("CARGO_BIN_EXE_cmset-reloader"), &self.image(tag), script]).succeed();
        self.image(tag)
    }
}
