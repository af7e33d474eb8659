//! Fetching through a real `sshd`.

use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::Stdio;
use std::{env, fs};

use crate::support::{Running, Sandbox, eventually, hand_over, isolated, listen, run};

const FILES: &[(&str, &str)] = &[("a", "1")];
const KEY_TYPES: [&str; 3] = ["ed25519", "ecdsa", "rsa"];

struct Server {
    sandbox: Sandbox,
    /// As `known_hosts` spells it.
    name: String,
}

impl Server {
    /// It has a host key of each type, and lets the current user in with the key `client`.
    fn start() -> Self {
        let mut server = Self { sandbox: Sandbox::with_one_file(), name: String::new() };
        let folders =
            env::split_paths(&env::var_os("PATH").unwrap()).chain([PathBuf::from("/usr/sbin")]).collect::<Vec<_>>();
        let sshd = folders
            .iter()
            .map(|folder| folder.join("sshd"))
            .find(|path| path.exists())
            .expect("install openssh-server");
        // Run by root, sshd wants this empty folder, which its service would make.
        fs::create_dir("/run/sshd").ok();

        let home = server.sandbox.path("");
        let mut config = format!("AuthorizedKeysFile {}client.pub\nStrictModes no\nUsePAM no\n", home.display());
        config += "PasswordAuthentication no\nKbdInteractiveAuthentication no\nPermitUserRC no\n";
        for kind in KEY_TYPES {
            server.make_key(&format!("host-{kind}"), &["-t", kind, "-N", ""]);
            config += &format!("HostKey {}host-{kind}\n", home.display());
        }
        // A newer sshd that was unpacked rather than installed has its parts beside it.
        for (option, part) in [("SshdSessionPath", "sshd-session"), ("SshdAuthPath", "sshd-auth")] {
            if sshd.with_file_name(part).exists() {
                config += &format!("{option} {}\n", sshd.with_file_name(part).display());
            }
        }
        server.sandbox.write("sshd_config", config);
        run(isolated(&sshd, &home).arg("-tf").arg(home.join("sshd_config"))).success();

        let port =
            listen(move |client| hand_over(client, isolated(&sshd, &home).arg("-ief").arg(home.join("sshd_config"))));
        let user = run(server.sandbox.command("id").arg("-un")).success();
        server.sandbox.url = format!("ssh://{user}@127.0.0.1:{port}{}", server.sandbox.path("repo").display());
        server.name = format!("[127.0.0.1]:{port}");
        server
    }

    /// Gives the private key.
    fn make_key(&self, name: &str, flags: &[&str]) -> String {
        fs::remove_file(self.sandbox.path(name)).ok();
        let size: &[&str] = if flags.contains(&"rsa") { &["-b", "2048"] } else { &[] };
        run(self
            .sandbox
            .command("ssh-keygen")
            .args(flags)
            .args(size)
            .args(["-q", "-a", "1", "-f"])
            .arg(self.sandbox.path(name)))
        .success();
        self.sandbox.read(name)
    }

    fn plain_key(&self, name: &str) -> String {
        self.make_key(name, &["-t", "ed25519", "-N", ""])
    }

    fn known_host(&self, kind: &str) -> String {
        format!("{} {}", self.name, self.sandbox.read(&format!("host-{kind}.pub")))
    }

    fn login(&self, identity: &str, passphrase: &str) -> [&'static str; 2] {
        let known_hosts = self.known_host("ed25519");
        self.sandbox.credentials(&[("identity", identity), ("password", passphrase), ("known_hosts", &known_hosts)])
    }
}

#[test]
#[ignore = "needs sshd: install openssh-server"]
fn every_kind_of_key_works_as_pasted_with_or_without_a_passphrase() {
    let server = Server::start();
    let formats =
        KEY_TYPES.map(|kind| (kind, "RFC4716")).into_iter().chain([("rsa", "PEM"), ("ecdsa", "PEM"), ("rsa", "PKCS8")]);
    for ((kind, format), passphrase) in formats.flat_map(|format| [(format, ""), (format, "open sesame")]) {
        println!("{kind} as {format}, with the passphrase {passphrase:?}");
        let key = server.make_key("client", &["-t", kind, "-m", format, "-N", passphrase]);
        let flags = server.login(key.replace('\n', "\r\n").trim_end(), &format!("{passphrase}\n"));
        server.sandbox.commit(&[("a", &key[40..60])]);
        server.sandbox.gives(&flags, &[("a", &key[40..60])]);
    }
}

#[test]
#[ignore = "needs sshd: install openssh-server"]
fn a_wrong_key_passphrase_or_path_is_named() {
    let mut server = Server::start();
    let key = server.make_key("client", &["-t", "ed25519", "-N", "open sesame"]);
    let sandbox = &server.sandbox;
    sandbox.refuses(&server.login(&server.plain_key("stranger"), ""), &["AuthenticationFailed", "refused the SSH key"]);
    sandbox.refuses(&server.login("", ""), &["AuthenticationFailed", "identity"]);
    for passphrase in ["", "s3cret"] {
        assert!(
            !sandbox
                .refuses(&server.login(&key, passphrase), &["AuthenticationFailed", "passphrase"])
                .contains("s3cret")
        );
    }
    server.sandbox.url += "-missing";
    server.sandbox.refuses(&server.login(&key, "open sesame"), &["FetchFailed", "not appear to be a git repository"]);
}

#[test]
#[ignore = "needs sshd: install openssh-server"]
fn any_one_of_the_hosts_keys_may_be_pinned_plain_or_hashed() {
    let server = Server::start();
    let (sandbox, key) = (&server.sandbox, server.plain_key("client"));
    for kind in KEY_TYPES {
        sandbox.write("hashed", server.known_host(kind));
        run(sandbox.command("ssh-keygen").args(["-H", "-f", "../hashed"])).success();
        assert!(sandbox.read("hashed").starts_with("|1|"));
        for line in [server.known_host(kind), sandbox.read("hashed")] {
            let known_hosts =
                format!("# from ssh-keyscan\r\n@cert-authority *.example.com ssh-rsa AAAA\r\n{}", line.trim());
            sandbox.gives(&sandbox.credentials(&[("identity", &key), ("known_hosts", &known_hosts)]), FILES);
        }
    }
}

#[test]
#[ignore = "needs sshd: install openssh-server"]
fn an_unknown_or_changed_host_key_is_named_with_its_fingerprint() {
    let server = Server::start();
    let (sandbox, key) = (&server.sandbox, server.plain_key("client"));
    let for_port_22 = server.known_host("ed25519").replace(&server.name, "127.0.0.1");
    for known_hosts in ["", &for_port_22] {
        let flags = sandbox.credentials(&[("identity", &key), ("known_hosts", known_hosts)]);
        sandbox.refuses(&flags, &["AuthenticationFailed", "is not in known_hosts", "ssh-keyscan"]);
    }
    let flags = server.login(&key, "");
    sandbox.gives(&flags, FILES);
    server.plain_key("host-ed25519");
    let listing = run(sandbox.command("ssh-keygen").args(["-l", "-f", "../host-ed25519.pub"])).success();
    sandbox.refuses(&flags, &["AuthenticationFailed", "host key", "has changed", listing.split(' ').nth(1).unwrap()]);
}

#[test]
#[ignore = "needs sshd: install openssh-server"]
fn the_users_agent_and_known_hosts_are_the_default() {
    let server = Server::start();
    let (sandbox, socket) = (&server.sandbox, server.sandbox.path("agent"));
    server.plain_key("client");
    sandbox.write(".ssh/known_hosts", server.known_host("ecdsa"));
    let _agent = Running(sandbox.command("ssh-agent").arg("-Da").arg(&socket).stdout(Stdio::null()).spawn().unwrap());
    eventually("the agent listens", || std::os::unix::net::UnixStream::connect(&socket).is_ok());
    run(sandbox.sync_once(&[]).env("SSH_AUTH_SOCK", &socket)).failure(&["AuthenticationFailed", "SSH agent"]);
    run(sandbox.command("ssh-add").arg("../client").env("SSH_AUTH_SOCK", &socket)).success();
    run(sandbox.sync_once(&[]).env("SSH_AUTH_SOCK", &socket)).success();
    assert_eq!(sandbox.read("out/a"), "1");
}

#[test]
fn a_server_that_closes_after_its_banner_is_no_failure_to_authenticate() {
    let mut sandbox = Sandbox::new();
    let port = listen(|mut client| {
        client.write_all(b"SSH-2.0-OpenSSH_9.9\r\n").unwrap();
        BufReader::new(client).read_line(&mut String::new()).unwrap();
    });
    sandbox.url = format!("ssh://git@127.0.0.1:{port}/repo");
    let known_hosts = format!("[127.0.0.1]:{port} ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAI{}", "A".repeat(43));
    let flags = sandbox.credentials(&[("known_hosts", &known_hosts)]);
    sandbox.refuses(&flags, &["FetchFailed", "closed the connection", "cipher", "known_hosts"]);
}

#[test]
#[ignore = "needs sshd: install openssh-server"]
fn the_users_own_ssh_settings_apply_and_a_secret_may_have_kubernetes_key() {
    let mut server = Server::start();
    let key = server.plain_key("client");
    let flags = server.sandbox.credentials(&[("ssh-privatekey", &key), ("known_hosts", &server.known_host("rsa"))]);
    server.sandbox.gives(&flags, FILES);

    let (port, home) = (server.name.rsplit(':').next().unwrap(), server.sandbox.path("").display().to_string());
    server.sandbox.write("hosts", server.known_host("ecdsa"));
    let config = format!(
        "Host Work\nHostName 127.0.0.1\nPort {port}\nIdentityFile {home}client\nUserKnownHostsFile {home}hosts\n"
    );
    server.sandbox.write("ssh_config", config);
    server.sandbox.git(&["config", "--global", "core.sshCommand", &format!("ssh -F {home}ssh_config")]);
    server.sandbox.url = format!("Work:{home}repo");
    server.sandbox.gives(&[], FILES);
}
