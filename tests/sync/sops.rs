//! Files that the real `sops` has encrypted arrive as it decrypts them.

use std::fs;
use std::net::TcpListener;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::support::{CMSET, Sandbox, run};

const FLAGS: [&str; 2] = ["--identity=../ours", "--sops=*.sops.*"];
const YAML: &str = "\
# head
db:
    # about the user
    user: s3cret
    numbers: [640, -1.5, true, 2024-01-02]
    texts: ['yes', '0640', '1.10', '', ' a', 'a: b', \"it's\", \"a\\tb\", é, null]
    key: |
        one

          two
    hosts:
        # first
        - name: a
          script: \"x\\ny\"
        - \"x\\ny\\n\"
        - - nested
    empty: {}
    port_unencrypted: [5432, 0.5, false, word]
# before the last
last: 1
---
second: document
";
const JSON: &str = r#"{"db": {"user": "s3cret", "url": "a?b&c<\"é\">\n", "n": [1, -2.5, true, null, "", [], {}]}, "port_unencrypted": 5432}"#;
const DOTENV: &str =
    "# head\nuser=s3cret\nexport QUOTED=\"a b\" # note\nLINES=\"a\\nb\"\nEMPTY=\nport_unencrypted=5432\n";
const INI: &str = "top = 1\n; about db\n[db]\n; about the user\n# and more\nuser = s3cret\nmarks = `a;b#c`\nspaces = \" x \"\n\
                   lines = \"\"\"a\nb\"\"\"\nempty =\n[none]\n[other]\nport_unencrypted: 5432\nq_unencrypted = \"a\" b \"c\"\n";

struct Team {
    sandbox: Sandbox,
    /// Theirs, and then ours.
    recipients: String,
}

impl Team {
    fn new() -> Self {
        let sandbox = Sandbox::new();
        let recipients = ["../theirs", "../ours"].map(|file| sandbox.make_age_identity(file)).join(",");
        Self { sandbox, recipients }
    }

    fn sops(&self, args: &[&str]) -> Vec<u8> {
        let mut sops = self.sandbox.command("sops");
        let output = sops.env("SOPS_AGE_KEY_FILE", "../ours").args(args).output().expect("install sops");
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        output.stdout
    }

    fn encrypt(&self, name: &str, plaintext: impl AsRef<[u8]>, rules: Value) {
        let mut rule = json!({"age": self.recipients});
        json_patch::merge(&mut rule, &rules);
        self.sandbox.write("repo/.sops.yaml", json!({"creation_rules": [rule]}).to_string());
        self.sandbox.write(&format!("repo/{name}"), plaintext);
        self.sops(&["encrypt", "--in-place", name]);
        self.sandbox.commit(&[]);
    }

    fn delivered(&self, name: &str) -> Vec<u8> {
        run(&mut self.sandbox.sync_once(&FLAGS)).success();
        fs::read(self.sandbox.path("out").join(name)).unwrap()
    }

    fn edit(&self, name: &str, change: impl Fn(&str) -> String) {
        let before = self.sandbox.read(&format!("repo/{name}"));
        assert_ne!(change(&before), before);
        self.sandbox.commit(&[(name, &change(&before))]);
    }
}

fn documents(bytes: &[u8]) -> Vec<serde_yaml::Value> {
    serde_yaml::Deserializer::from_slice(bytes).map(|it| serde_yaml::Value::deserialize(it).unwrap()).collect()
}

#[test]
#[ignore = "needs sops"]
fn each_format_arrives_byte_for_byte_whatever_part_is_encrypted() {
    let team = Team::new();
    for rules in [
        json!({}),
        json!({"encrypted_regex": "^(user|hosts|data)$"}),
        json!({"unencrypted_regex": "^(db|user)$", "mac_only_encrypted": true}),
        json!({"encrypted_suffix": "er", "mac_only_encrypted": true}),
        json!({"unencrypted_comment_regex": "about"}),
    ] {
        let files = [("a.sops.yaml", YAML), ("a.sops.json", JSON), ("a.sops.env", DOTENV), ("a.sops.ini", INI)];
        files.iter().for_each(|(name, text)| team.encrypt(name, text, rules.clone()));
        for (name, _) in files {
            let [ours, theirs] = [team.delivered(name), team.sops(&["decrypt", name])].map(String::from_utf8);
            assert_eq!(ours, theirs, "{name} with {rules}");
        }
    }
    for bytes in [&b"\xff\0\r\n"[..], b"a: 1\n"] {
        team.encrypt("a.sops.bin", bytes, json!({}));
        assert_eq!(team.delivered("a.sops.bin"), bytes);
    }
}

#[test]
#[ignore = "needs sops"]
fn awkward_values_and_comments_leave_the_values_as_they_were() {
    let team = Team::new();
    let parts = [
        "", " ", "\n", "\n\n", "\t", "\r", "- ", "#", ":", "'", "\"", "\\", "no", "1e3", "0x1f", "1:30", "~", "🦀",
        "\u{85}",
    ];
    let texts: Vec<String> =
        parts.iter().flat_map(|a| parts.map(|b| format!("{a}{b}x{a}"))).chain(parts.map(Into::into)).collect();
    let mapped: Value = texts.iter().enumerate().map(|(n, text)| (format!("k{n}"), json!({"v": text}))).collect();
    let values = json!({"list": texts, "map": mapped, "large": 1e21}).to_string().replace('\u{85}', r"\u0085");
    let comments = "a: \"x\\ny\" # beside\nb:\n  - 1 # beside\n  # below\nc: [] # beside\nd: !!binary /w==\n";
    for text in [&values, comments] {
        team.encrypt("a.sops.yaml", text, json!({}));
        assert_eq!(documents(&team.delivered("a.sops.yaml")), documents(text.as_bytes()));
    }
}

#[test]
#[ignore = "needs sops"]
fn a_checkout_with_windows_line_ends_gives_the_same() {
    let team = Team::new();
    for (name, text) in [("a.sops.yaml", YAML), ("a.sops.ini", INI), ("a.sops.env", &DOTENV.replace('\n', "\r\n"))] {
        team.encrypt(name, text, json!({}));
        let expected = team.sops(&["decrypt", name]);
        assert_eq!(team.delivered(name), expected);
        team.edit(name, |text| format!("\u{feff}{}", text.replace('\n', "\r\n")));
        assert_eq!(team.delivered(name), expected);
    }
}

#[test]
#[ignore = "needs sops"]
fn a_file_that_was_tampered_with_is_refused_and_never_quoted() {
    let team = Team::new();
    let without_user = |text: &str| text.split_inclusive('\n').filter(|line| !line.contains("user")).collect();
    let changes: [&dyn Fn(&str) -> String; 6] = [
        &|text| text.replace("5432", "5433"),
        &|text| text.replace("user", "root"),
        &without_user,
        &|text| text.replace("type:str", "type:int"),
        &|text| text.replace("type:str", "type:comment"),
        &|text| text.replacen("\"20", "\"19", 1).replacen("=20", "=19", 1).replacen("= 20", "= 19", 1),
    ];
    for (name, text) in [("a.sops.yaml", YAML), ("a.sops.json", JSON), ("a.sops.env", DOTENV), ("a.sops.ini", INI)] {
        team.encrypt(name, text, json!({}));
        team.delivered(name);
        for change in changes {
            team.edit(name, change);
            assert!(!team.sandbox.refuses(&FLAGS, &["DecryptionFailed", name]).contains("s3cret"));
            team.sandbox.git(&["revert", "--no-edit", "HEAD"]);
        }
    }
    team.edit("a.sops.env", |text| {
        let user = text.lines().find(|line| line.starts_with("user=")).unwrap();
        format!("{}\n{text}", user.replace("type:str", "type:comment"))
    });
    team.sandbox.refuses(&FLAGS, &["at line 1 was changed"]);
    team.encrypt("a.sops.env", DOTENV, json!({"mac_only_encrypted": true}));
    team.edit("a.sops.env", |text| format!("added=s3cret\n{text}"));
    team.sandbox.refuses(&FLAGS, &["at line 1 was changed"]);
}

#[test]
#[ignore = "needs sops"]
fn a_file_without_our_key_is_refused_and_no_key_service_is_asked() {
    let team = Team::new();
    let vault = TcpListener::bind("127.0.0.1:0").unwrap();
    let service = format!(
        "sops:\n    hc_vault:\n        - {{vault_address: 'http://{}', enc: x}}\n",
        vault.local_addr().unwrap()
    );
    let (theirs, ours) = team.recipients.split_once(',').unwrap();
    team.encrypt("a.sops.yaml", "a: 1", json!({"age": theirs}));
    team.edit("a.sops.yaml", |text| text.replace("sops:\n", &service));
    team.sandbox.refuses(&FLAGS, &["DecryptionFailed", "none of the identities"]);
    team.edit("a.sops.yaml", |text| text.replace("AGE ENCRYPTED FILE", "PGP MESSAGE"));
    team.sandbox.refuses(&FLAGS, &["DecryptionFailed", "no age recipient"]);
    vault.set_nonblocking(true).unwrap();
    assert!(vault.accept().is_err());

    team.encrypt("a.sops.yaml", "a: 1", json!({"age": null, "key_groups": [{"age": [ours]}, {"age": [theirs]}]}));
    team.sandbox.refuses(&FLAGS, &["DecryptionFailed", "key groups"]);
    team.sandbox.commit(&[("a.sops.yaml", "a: s3cret")]);
    team.sandbox.refuses(&FLAGS, &["DecryptionFailed", "is not encrypted"]);
}

#[test]
#[ignore = "needs sops"]
fn check_reads_it_with_an_identity_and_gives_the_digest_of_what_was_committed() {
    let team = Team::new();
    let spec = json!({
        "source": {"git": {"repository": "config"}},
        "decryption": {"secretRef": {"name": "age"}, "sops": ["*.sops.*"]},
        "env": [{"container": "app", "file": "a.sops.env"}],
        "load": {"strategy": "OnCreate"},
        "selector": {"matchLabels": {"app": "web"}},
    });
    team.sandbox
        .write("set.json", json!({"kind": "ConfigMapSet", "metadata": {"name": "web"}, "spec": spec}).to_string());
    let check = |flags: &[&str]| run(team.sandbox.command(CMSET).args(["check", "-f", "../set.json"]).args(flags));
    team.encrypt("a.sops.env", DOTENV, json!({}));
    let as_it_is = run(&mut team.sandbox.sync_once(&[]));
    assert!(as_it_is.stderr.contains("delivered as it is") && team.sandbox.read("out/a.sops.env").contains("ENC["));
    let digests =
        [as_it_is, run(&mut team.sandbox.sync_once(&FLAGS)), check(&[]), check(&FLAGS[..1])].map(|it| it.success());
    assert!(digests.iter().all(|digest| *digest == digests[0]));
    assert_eq!(team.sandbox.read("out/a.sops.env"), DOTENV);

    for value in ["s3cret #1", r"s3cret\n", "s3cret "] {
        team.encrypt("a.sops.env", format!("A=1\r\nB={value}\n"), json!({}));
        assert!(!check(&FLAGS[..1]).failure(&["a.sops.env:2: SOPS takes"]).contains("s3cret"));
    }
    team.encrypt("a.sops.env", "A=1\nB='s3cret\n", json!({}));
    assert!(check(&[]).stderr.contains("not checked without --identity"));
    assert!(!check(&FLAGS[..1]).failure(&["a.sops.env:2: the quote"]).contains("s3cret"));
}

#[test]
#[ignore = "needs sops"]
fn what_no_mac_covers_cannot_make_a_file_take_long() {
    let team = Team::new();
    let plaintext = format!("{}=1\nPÄSS=2\n", "k".repeat(200_000));
    team.encrypt("a.sops.env", &plaintext, json!({"encrypted_regex": "(?i)päss|k"}));
    assert_eq!(team.delivered("a.sops.env"), plaintext.as_bytes());
    let comments = format!("#ENC[AES256_GCM,data:AA==,iv:{}=,tag:AA==,type:comment]\n", "A".repeat(43)).repeat(5000);
    team.edit("a.sops.env", |text| comments.clone() + &text.replace("(?i)päss|k", "(?:k{1,1000}){100}x"));
    let began = std::time::Instant::now();
    assert_eq!(team.delivered("a.sops.env"), (comments + &plaintext).as_bytes());
    assert!(began.elapsed().as_secs() < 30);
}
