//! Files encrypted with SOPS for an age recipient. No error here quotes a key or any plaintext.
//!
//! `sops` prints an encrypted file as it prints a decrypted one. So each value is replaced where it stands, and the
//! metadata is cut out.

mod cipher;
mod dotenv;
mod ini;
mod json;
mod layout;
mod metadata;
mod yaml;

use std::borrow::Cow;
use std::ops::Range;

use sha2::{Digest, Sha512};

use self::cipher::{Cipher, MARK, Plain};
use self::layout::{Budget, Layout, Leaf, Value};
use self::metadata::{Metadata, Rule};
use super::age::Identities;
use super::parse::{from_utf8, line_at};

/// The metadata ends a file, and its MAC is followed only by lists of keys.
const TAIL: usize = 64 << 10;
/// What the MAC begins with under `mac_only_encrypted`: the SHA-256 of this word.
const ONLY_ENCRYPTED: &[u8] = b"sops";
const EDITED: &str = "was changed after it was encrypted; take it back from git, and change it with `sops edit`";

/// As `sops` tells it, by the end of a file's name.
#[derive(Clone, Copy, PartialEq)]
enum Format {
    Yaml,
    Json,
    Dotenv,
    Ini,
    Binary,
}

impl Format {
    fn of(path: &str) -> Self {
        match path.rsplit_once('.').map(|(_, extension)| extension) {
            Some("yaml" | "yml") => Self::Yaml,
            Some("json") => Self::Json,
            Some("env") => Self::Dotenv,
            Some("ini") => Self::Ini,
            _ => Self::Binary,
        }
    }

    fn layout(self, text: &str) -> Option<Layout> {
        match self {
            Self::Yaml => yaml::layout(text),
            Self::Json | Self::Binary => json::layout(text),
            Self::Dotenv => dotenv::layout(text),
            Self::Ini => ini::layout(text),
        }
    }

    /// Where a value goes, and its text there.
    fn spell(self, text: &str, leaf: &Leaf, plain: Plain) -> Option<(Range<usize>, Vec<u8>)> {
        let spelt = match self {
            Self::Yaml => return yaml::spell(text, leaf, &plain).map(|(place, spelt)| (place, spelt.into())),
            // No MAC covers a comment, so an old value that is called one must not come back as a value.
            _ if plain.is_comment() => return None,
            Self::Json => json::spell(&plain).into(),
            Self::Dotenv => plain.text().replace('\n', r"\n").into(),
            Self::Ini => ini::spell(&plain.text()).into(),
            Self::Binary => plain.bytes,
        };
        Some((leaf.bytes.clone(), spelt))
    }
}

/// Whether the file ends with SOPS' metadata, however damaged the rest may be.
pub fn is_encrypted(bytes: &[u8]) -> bool {
    let tail = String::from_utf8_lossy(&bytes[bytes.len().saturating_sub(TAIL)..]);
    let is_mac = |line: &str| line.trim_end_matches([' ', '"', ':', '=']).ends_with("mac");
    tail.contains("lastmodified") && tail.match_indices(MARK).any(|(at, _)| is_mac(&tail[..at]))
}

/// The error follows the file's name in a sentence.
pub fn decrypt(path: &str, bytes: &[u8], identities: &Identities) -> Result<Vec<u8>, String> {
    let format = Format::of(path);
    let unreadable = "cannot be read as SOPS writes a file with that extension, or has too many values; \
                      see whether `sops decrypt` takes it";
    let text = with_line_feeds(from_utf8(bytes).map_err(|_| unreadable)?);
    let Layout { leaves, metadata, cuts, .. } = format.layout(&text).ok_or(unreadable)?;
    let metadata = Metadata(metadata);
    let (cipher, mut rule) = (metadata.cipher(identities)?, metadata.rule());

    let mut mac = Sha512::new();
    if metadata.is_mac_only_encrypted() {
        mac.update(sha2::Sha256::digest(ONLY_ENCRYPTED));
    }
    let mut edits: Vec<(Range<usize>, Vec<u8>)> = Vec::new();
    for leaf in &leaves {
        let edited = || format!("at line {} {EDITED}", line_at(text.as_bytes(), leaf.bytes.start));
        match open(leaf, &mut rule, &cipher).ok_or_else(edited)? {
            Some(plain) => {
                mac.update(plain.for_mac());
                edits.push(format.spell(&text, leaf, plain).ok_or_else(edited)?);
            }
            None if metadata.is_mac_only_encrypted() => {}
            None => mac.update(leaf.value.for_mac()),
        }
    }
    if metadata.mac(&cipher) != Some(hex::encode_upper(mac.finalize()).into_bytes()) {
        return Err(format!("does not match its MAC, so it {EDITED}"));
    }
    if format == Format::Binary {
        return binary(&leaves, edits)
            .ok_or_else(|| "has no `data`, as SOPS writes for a file with that extension".into());
    }
    edits.extend(comments(&text, &leaves, &cipher, format));
    edits.extend(cuts.into_iter().map(|cut| (cut, Vec::new())));
    Ok(edited(&text, edits))
}

/// Undoes git's `autocrlf`. Only the metadata's line ends tell of it, since a value may end with a carriage return.
fn with_line_feeds(text: &str) -> Cow<'_, str> {
    let is_converted = text.rsplit_once('\n').is_some_and(|(before, _)| before.ends_with('\r'));
    if is_converted { text.replace("\r\n", "\n").into() } else { text.into() }
}

/// `None` if the value should be encrypted, and does not decrypt. Otherwise its plaintext, if it was encrypted.
fn open(leaf: &Leaf, rule: &mut Rule, cipher: &Cipher) -> Option<Option<Plain>> {
    match (&leaf.value, rule.encrypts(&leaf.path)) {
        (Value::Nothing, _) | (_, Some(false)) => Some(None),
        (Value::Text(text), _) if text.is_empty() => Some(None),
        (Value::Text(text), _) if text.starts_with(MARK) => cipher.open(text, &leaf.path).map(Some),
        (_, None) => Some(None),
        (_, Some(true)) => None,
    }
}

fn binary(leaves: &[Leaf], edits: Vec<(Range<usize>, Vec<u8>)>) -> Option<Vec<u8>> {
    let Leaf { bytes, value: Value::Text(written), .. } = leaves.iter().find(|leaf| leaf.path == ["data"])? else {
        return None;
    };
    Some(edits.into_iter().find(|(place, _)| place == bytes).map_or_else(|| written.clone().into(), |(_, plain)| plain))
}

/// A comment is encrypted under the path of the mapping that holds it, which is above the value before or after it.
/// As in `sops`, one that does not decrypt stays: no MAC covers comments.
fn comments(text: &str, leaves: &[Leaf], cipher: &Cipher, format: Format) -> Vec<(Range<usize>, Vec<u8>)> {
    let mut budget = Budget::of(text);
    let mut comment = |start: usize| {
        let next = leaves.partition_point(|leaf| leaf.bytes.end <= start);
        if format == Format::Json || leaves.get(next).is_some_and(|leaf| leaf.bytes.start <= start) {
            return None;
        }
        let sealed = Cipher::token(&text[start..])?;
        let around = leaves.iter().skip(next.saturating_sub(1)).take(2);
        let paths = around.flat_map(|leaf| (0..=leaf.path.len()).rev().map(|depth| &leaf.path[..depth]));
        let mut within_budget = paths.chain([&[][..]]).take_while(|path| budget.spend(path, sealed.len()).is_some());
        let plain = within_budget.find_map(|path| cipher.open(sealed, path))?;
        let plain = plain.is_comment().then(|| plain.text())?;
        let spelt = if format == Format::Ini { ini::spell_comment(&plain) } else { plain.replace('\n', "\n#") };
        Some((start..start + sealed.len(), spelt.into_bytes()))
    };
    text.match_indices(MARK).filter_map(|(start, _)| comment(start)).collect()
}

fn edited(text: &str, mut edits: Vec<(Range<usize>, Vec<u8>)>) -> Vec<u8> {
    edits.sort_by_key(|(place, _)| place.start);
    let (mut result, mut done) = (Vec::with_capacity(text.len()), 0);
    for (place, replacement) in edits {
        // Otherwise it is inside what was cut.
        if let Some(between) = text.as_bytes().get(done..place.start) {
            result.extend_from_slice(between);
            result.extend(replacement);
            done = place.end;
        }
    }
    result.extend_from_slice(text.as_bytes().get(done..).unwrap_or_default());
    result
}
