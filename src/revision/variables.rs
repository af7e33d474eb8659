//! The environment variables that a dotenv file of a revision gives, within what a Secret and a process can hold.

use std::collections::BTreeMap;

use super::decrypt::Decrypted;
use super::merge::Origins;
use super::parse::{Flaw, dotenv, from_utf8};
use super::{File, sops};
use crate::api::SourceReason::{InvalidContent, PathNotFound};
use crate::api::{Env, SourceError, keys};

/// By name.
pub type Variables = BTreeMap<String, String>;

/// Linux takes no longer `NAME=value`, with its closing NUL.
const MAX_ONE: usize = 128 << 10;
/// A Secret holds 1 MiB, and Linux by default gives a process twice that for its arguments and environment.
const MAX_ALL: usize = 1000 << 10;
/// A name is stored twice in a Secret, and costs a pointer in a process.
const OVERHEAD: usize = 16;
const MAX_NAME: usize = 253;

fn cost(name: &str, value: &str) -> usize {
    2 * name.len() + value.len() + OVERHEAD
}

/// The error names the file and the line, and quotes nothing.
pub fn read(path: &str, bytes: &[u8]) -> Result<Variables, String> {
    parse(bytes, &mut 0).map_err(|flaw| flaw.describe(path, true))
}

/// `total` is the cost of the container's variables so far.
fn parse(bytes: &[u8], total: &mut usize) -> Result<Variables, Flaw> {
    if bytes.len() > 4 * MAX_ALL {
        return Err(Flaw::plain(None, "it is far larger than the 1,000 KiB of variables that a Secret holds"));
    }
    if sops::is_encrypted(bytes) {
        return Err(Flaw::plain(None, "it is encrypted with SOPS; match it in decryption.sops"));
    }
    let mut variables = Variables::new();
    for dotenv::Assignment { name, value, line, .. } in dotenv::assignments(from_utf8(bytes)?)? {
        *total += cost(&name, &value);
        *total -= variables.get(&name).map_or(0, |replaced| cost(&name, replaced));
        let problem = if !is_name(&name) {
            "Kubernetes refuses this name; use up to 253 of A-Z, a-z, 0-9, _, - and ., with no .. at the start"
        } else if name == keys::VARIABLES_ID {
            "this name is cmset's own; choose another"
        } else if name.len() + value.len() + 2 > MAX_ONE {
            "the variable is longer than the 128 KiB that Linux gives a process; deliver it as a file"
        } else if *total > MAX_ALL {
            "with this one, the variables pass the 1,000 KiB that a Secret holds; deliver some as files"
        } else {
            variables.insert(name, value);
            continue;
        };
        return Err(Flaw::plain(Some(line), problem));
    }
    Ok(variables)
}

/// Whether it can be a Secret's key.
fn is_name(name: &str) -> bool {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
    is_plain && name.len() <= MAX_NAME && name != "." && !name.starts_with("..")
}

/// Checks that a revision, as pods get it, gives each entry its variables.
pub fn check<'a>(
    env: impl IntoIterator<Item = &'a Env>,
    Decrypted { files, sops_paths, .. }: &Decrypted,
    origins: &Origins,
) -> Result<(), SourceError> {
    let mut totals = BTreeMap::new();
    for Env { container, file: path, .. } in env {
        let Some(file) = files.get(path) else {
            let cure = match files.contains_key(&format!("{path}.age")) {
                true => "set decryption, since it is encrypted",
                false => "commit it, or correct spec.env; the path is that within the revision",
            };
            return Err(PathNotFound.because(format!("the revision has no file {path:?} for env; {cure}")));
        };
        parse(&file.bytes, totals.entry(container).or_default())
            .and_then(|_| if sops_paths.contains(path) { check_for_sops(&file.bytes) } else { Ok(()) })
            .map_err(|flaw| InvalidContent.because(flaw.describe(path, true) + &origins.note(path, flaw.line)))?;
    }
    Ok(())
}

/// A password with ` #` in it is whole to `sops exec-env`, and nobody can see that it is cut short here.
fn check_for_sops(bytes: &[u8]) -> Result<(), Flaw> {
    let problem = "SOPS takes a ` #`, a `\\n` or a space at the end as part of the value, and dotenv does not; put the value in double quotes";
    let unclear = dotenv::assignments(from_utf8(bytes)?)?.into_iter().find(|it| it.is_unclear_to_sops);
    unclear.map_or(Ok(()), |it| Err(Flaw::plain(Some(it.line), problem)))
}

/// A dotenv file that gives exactly these.
pub fn file<'a>(variables: impl Iterator<Item = (&'a str, &'a str)>) -> File {
    let text: String = variables.map(|(name, value)| dotenv::line(name, value)).collect();
    File { bytes: text.into(), executable: false }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::revision::text_files;

    #[test]
    fn a_file_as_people_write_it_gives_their_values() {
        for (text, value) in [
            ("A=1", "1"),
            ("\u{feff}# note\r\n\r\n  export\tA = 1 \r\n", "1"),
            ("B=0\rA=1\r", "1"),
            ("A=0\nA=1\n", "1"),
            ("A=\n", ""),
            ("A= # none\n", ""),
            ("A=''", ""),
            ("A=#fff", "#fff"),
            ("A=a b#c=d # note", "a b#c=d"),
            ("A=it's $HOME ${X} `id` C:\\new\\", "it's $HOME ${X} `id` C:\\new\\"),
            ("A=' \\n \"$X\" # '# note", " \\n \"$X\" # "),
            (r#"A="it's \"q\" \\ \$X\n\t\d" # note"#, "it's \"q\" \\ $X\n\t\\d"),
            ("A=\"one\r\n\r\n# two\r\nB=2\"\r\n", "one\n\n# two\nB=2"),
            ("export=0\nexport_b=0\na.b-c=0\n1st=0\nA=é 🦀", "é 🦀"),
        ] {
            assert_eq!(read("f", text.as_bytes()).unwrap()["A"], value, "{text:?}");
        }
    }

    #[test]
    fn what_cannot_be_a_variable_is_named_by_its_line_and_never_quoted() {
        let long = format!("s3cret={}", "x".repeat(MAX_ONE - 7));
        for (text, cause) in [
            ("s3cret", "no NAME=value"),
            ("A: s3cret", "no NAME=value"),
            ("=s3cret", "no NAME=value"),
            ("set A=s3cret", "has a space"),
            ("A=\"s3cret\nB=2", "never closed"),
            ("A='s3cret'x", "closing quote"),
            ("A=`s3cret #1`", "backtick"),
            ("A=“s3cret”", "curly quote"),
            ("A=s3cret\u{a0}", "no-break space"),
            ("A\u{a0}=s3cret", "no-break space"),
            ("A=s3cret\0", "NUL"),
            ("s3cret/x=1", "Kubernetes refuses"),
            ("..s3cret=1", "Kubernetes refuses"),
            ("CMSET_VARIABLES_ID=s3cret", "cmset's own"),
            (&long, "128 KiB"),
        ] {
            let message = read("f", format!("B='1\n2'\n{text}\n").as_bytes()).unwrap_err();
            assert!(
                message.starts_with("f:3: ") && message.contains(cause) && !message.contains("s3cret"),
                "{message}"
            );
        }
        assert!(read("f", &long.as_bytes()[1..]).is_ok());
    }

    #[test]
    fn a_containers_files_share_one_limit() {
        let half: String = (0..6).map(|n| format!("A{n}={}\n", "x".repeat(100 << 10))).collect();
        let files = Decrypted::none_of(text_files(&[("a", &half), ("b", &half)]));
        let entry = |container: &str, file: &str| Env {
            container: Some(container.into()),
            replace_env_from: None,
            file: file.into(),
        };
        let check = |env: &[Env]| check(env, &files, &Origins::default()).map_err(|error| error.message);
        assert_eq!(check(&[entry("app", "a"), entry("other", "b")]), Ok(()));
        assert!(check(&[entry("app", "a"), entry("app", "b")]).unwrap_err().starts_with("b:4: with this one"));
        assert!(check(&[entry("app", "c")]).unwrap_err().contains("no file \"c\""));
    }

    proptest! {
        #[test]
        fn a_written_value_reads_back(value in r#"([ \t\r\n"'\\$#=n“\x{a0}]|[^\x00]){0,12}"#) {
            let written = file([("A", value.as_str()), ("B", "")].into_iter());
            prop_assert_eq!(read("f", &written.bytes).unwrap(), [("A".into(), value), ("B".into(), String::new())].into());
        }

        #[test]
        fn any_text_is_read_or_named(text in r#"(A|=|export |é|[ \t\r\n"'\\#]){0,12}"#) {
            prop_assert!(read("f", text.as_bytes()).err().is_none_or(|message| message.starts_with("f:")));
        }
    }
}
