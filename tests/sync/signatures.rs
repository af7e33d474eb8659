//! Commits and tags signed by real OpenPGP and SSH keys.

use crate::support::{Sandbox, run};

const FLAGS: &[&str] = &["--signers", "../signers"];

/// Makes an SSH key that git signs with from now on, and gives its public half.
pub fn sign_by_ssh(sandbox: &Sandbox, name: &str) -> String {
    run(sandbox.command("ssh-keygen").args(["-q", "-t", "ed25519", "-N", "", "-f"]).arg(sandbox.path(name))).success();
    sandbox.git(&["config", "gpg.format", "ssh"]);
    sandbox.git(&["config", "user.signingKey", sandbox.path(name).to_str().unwrap()]);
    sandbox.read(&format!("{name}.pub"))
}

pub fn signed_commit(sandbox: &Sandbox, text: &str) -> String {
    sandbox.commit(&[("a", text)]);
    sandbox.git(&["commit", "--quiet", "--amend", "--no-edit", "--gpg-sign"]);
    sandbox.git(&["rev-parse", "HEAD"])
}

#[test]
fn only_a_commit_signed_by_one_of_the_ssh_keys_passes_and_pins_too() {
    let sandbox = Sandbox::with_one_file();
    let (unsigned, key) = (sandbox.git(&["rev-parse", "HEAD"]), sign_by_ssh(&sandbox, "key"));
    let good = signed_commit(&sandbox, "good");
    for line in [key.clone(), format!("\u{feff}# us\r\ntest@example.com {}\r\n", key.trim()), format!("restrict {key}")]
    {
        sandbox.write("signers", line);
        sandbox.gives(FLAGS, &[("a", "good")]);
    }
    sandbox.refuses(&[FLAGS, &["--commit", &unsigned]].concat(), &["VerificationFailed", &unsigned[..7], "not signed"]);

    let altered = sandbox.git(&["cat-file", "commit", &good]).replace("Change", "Altered") + "\n";
    let altered = sandbox.git_with_input(&["hash-object", "-t", "commit", "-w", "--stdin"], altered.as_bytes());
    sandbox.git(&["branch", "altered", &altered]);
    sandbox.refuses(&[FLAGS, &["--branch", "altered"]].concat(), &["VerificationFailed", &altered[..7]]);

    sign_by_ssh(&sandbox, "stranger");
    let listing = run(sandbox.command("ssh-keygen").args(["-l", "-f", "../stranger.pub"])).success();
    let strangers = signed_commit(&sandbox, "bad");
    sandbox.refuses(FLAGS, &["VerificationFailed", &strangers[..7], listing.split(' ').nth(1).unwrap()]);
    sandbox.gives(&[FLAGS, &["--commit", &good]].concat(), &[("a", "good")]);
}

#[test]
fn a_signed_tag_vouches_for_its_commit_under_its_own_name_alone() {
    let sandbox = Sandbox::with_one_file();
    sandbox.write("signers", sign_by_ssh(&sandbox, "key"));
    sandbox.git(&["tag", "--sign", "--message=Release", "v1.0.0"]);
    let range = [FLAGS, &["--semver", "*"]].concat();
    sandbox.gives(&range, &[("a", "1")]);
    sandbox.refuses(FLAGS, &["VerificationFailed"]);

    signed_commit(&sandbox, "2");
    sandbox.git(&["tag", "v1.1.0"]);
    sandbox.gives(&range, &[("a", "2")]);
    sandbox.commit(&[("a", "3")]);
    sandbox.git(&["tag", "--annotate", "--message=Release", "v1.2.0"]);
    sandbox.refuses(&range, &["VerificationFailed", "its tag \"v1.2.0\" is not signed"]);
    // A host may say of a signed tag that it leads to any commit.
    let [tag, unsigned] = ["v1.0.0", "HEAD"].map(|name| sandbox.git(&["rev-parse", name]));
    sandbox.git(&["tag", "--delete", "v1.0.0"]);
    sandbox.write(
        "repo/.git/packed-refs",
        format!("# pack-refs with: peeled fully-peeled sorted\n{tag} refs/tags/v1.0.0\n^{unsigned}\n"),
    );
    sandbox.refuses(&[FLAGS, &["--tag", "v1.0.0"]].concat(), &["VerificationFailed", "of another commit"]);
    sandbox.git(&["update-ref", "refs/tags/v9.0.0", "refs/tags/v1.0.0"]);
    sandbox.refuses(&range, &["VerificationFailed", "was made as \"v1.0.0\""]);
}

#[test]
fn a_key_that_is_taken_away_stops_counting_at_once() {
    let sandbox = Sandbox::new();
    let other = sign_by_ssh(&sandbox, "other");
    sandbox.write("signers", sign_by_ssh(&sandbox, "key"));
    signed_commit(&sandbox, "1");
    let _sync = sandbox.start(&[FLAGS, &["--interval", "20ms"]].concat());
    sandbox.wait_for("out/a", "1");
    sandbox.write("signers", other);
    sandbox.wait_for("log", "not among the signers");
}

/// Ends the agent that gpg starts for a sandbox's secret keys.
struct Agent<'a>(&'a Sandbox);

impl Drop for Agent<'_> {
    fn drop(&mut self) {
        self.0.command("gpgconf").args(["--kill", "all"]).status().ok();
    }
}

#[test]
#[ignore = "needs gpg: install gpg and gpg-agent"]
fn openpgp_keys_count_armored_or_binary_and_the_users_own_keyring_does_not() {
    let sandbox = Sandbox::new();
    let _agent = Agent(&sandbox);
    let gpg =
        |args: &[&str]| run(sandbox.command("gpg").args(["--batch", "--yes", "--passphrase", ""]).args(args)).success();
    let make = |name: &str| {
        gpg(&["--quick-generate-key", name, "ed25519"]);
        sandbox.git(&["config", "user.signingKey", name]);
        gpg(&["--with-colons", "--fingerprint", name])
            .lines()
            .find_map(|it| it.strip_prefix("fpr"))
            .unwrap()
            .replace(':', "")
    };
    let [_, ours] = ["colleague", "ours"].map(make);
    signed_commit(&sandbox, "1");
    let armored = ["colleague", "ours"].map(|name| gpg(&["--armor", "--export", name])).join("\n");
    sandbox.write("signers", format!("\u{feff}{}", armored.replace('\n', "\r\n    ")));
    sandbox.gives(FLAGS, &[("a", "1")]);
    gpg(&["--output", "../signers", "--export", "ours"]);
    sandbox.gives(FLAGS, &[("a", "1")]);

    let strangers = make("stranger");
    signed_commit(&sandbox, "2");
    sandbox.refuses(FLAGS, &["VerificationFailed", &strangers, "not among the signers"]);

    sandbox.git(&["reset", "--quiet", "--hard", "HEAD~"]);
    sandbox.write(
        "revocation",
        sandbox.read(&format!(".gnupg/openpgp-revocs.d/{ours}.rev")).replace(":-----BEGIN", "-----BEGIN"),
    );
    gpg(&["--import", "../revocation"]);
    gpg(&["--output", "../signers", "--export", "ours"]);
    sandbox.refuses(FLAGS, &["VerificationFailed", "revoked"]);
    sandbox.write("signers", armored.replacen("\n\nm", "\n\nx", 1));
    sandbox.refuses(FLAGS, &["VerificationFailed", "damaged"]);
}
