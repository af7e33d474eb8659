//! What a file says under `sops`. Of its keys only those for age are read, so no key service is ever contacted.

use std::collections::{BTreeMap, HashMap};

use regex_lite::{Regex, RegexBuilder};

use super::cipher::Cipher;
use crate::revision::age::{ARMOR, Identities};

/// Each costs a key exchange for every identity.
const MAX_RECIPIENTS: usize = 256;
const MAX_SETTING: usize = 64 << 10;

pub struct Metadata(pub BTreeMap<String, String>);

/// In bytes, compiled. The pattern is not authenticated, and the time to match it grows with its size.
const MAX_PATTERN: usize = 8 << 10;
const LONGEST_MATCHED_KEY: usize = 256;

/// Which keys have their values encrypted.
#[derive(Default)]
pub struct Rule {
    /// Absent if comments decide, or a pattern that only Go reads.
    pattern: Option<Regex>,
    /// Whether a match means encrypted, or plain.
    encrypts_matches: bool,
    matches: HashMap<String, bool>,
}

impl Rule {
    /// `None` if it cannot tell. A value then is encrypted if it looks so.
    pub fn encrypts(&mut self, path: &[String]) -> Option<bool> {
        // Go's classes and cases know Unicode, and those of this crate do not.
        let is_plain = |key: &String| key.len() <= LONGEST_MATCHED_KEY && key.is_ascii();
        let pattern = self.pattern.as_ref().filter(|_| path.iter().all(is_plain))?;
        let is_match = |key: &String| *self.matches.entry(key.clone()).or_insert_with(|| pattern.is_match(key));
        Some(path.iter().any(is_match) == self.encrypts_matches)
    }
}

impl Metadata {
    fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str).filter(|value| (1..=MAX_SETTING).contains(&value.len()))
    }

    pub fn cipher(&self, identities: &Identities) -> Result<Cipher, &'static str> {
        let keys: Vec<_> =
            self.0.iter().filter(|(name, key)| name.ends_with("_enc") && key.starts_with(ARMOR)).collect();
        if keys.is_empty() {
            return Err("has no age recipient, and no other kind of key is used; add one with `sops updatekeys`");
        }
        // Older releases write the line breaks of an INI file's keys as they do those of a dotenv file's.
        let open = |(_, key): &(&String, &String)| identities.decrypt(key.replace(r"\n", "\n").as_bytes()).ok();
        let key = keys.iter().take(MAX_RECIPIENTS).find_map(open);
        let key = key.ok_or("is encrypted for none of the identities; add its identity, or run `sops updatekeys`")?;
        Cipher::new(&key).ok_or("has its key split among key groups, which is not supported; use one group")
    }

    pub fn rule(&self) -> Rule {
        let suffix = |suffix: &str| format!("{}$", regex_lite::escape(suffix));
        let only = self.get("encrypted_regex").map(str::to_owned).or(self.get("encrypted_suffix").map(suffix));
        let all_but = self.get("unencrypted_regex").map(str::to_owned).or(self.get("unencrypted_suffix").map(suffix));
        if self.get("encrypted_comment_regex").or(self.get("unencrypted_comment_regex")).is_some() {
            return Rule::default();
        }
        let encrypts_matches = only.is_some();
        let pattern = only.or(all_but).unwrap_or_else(|| suffix("_unencrypted"));
        let pattern = RegexBuilder::new(&pattern).size_limit(MAX_PATTERN).build().ok();
        Rule { pattern, encrypts_matches, ..Rule::default() }
    }

    pub fn is_mac_only_encrypted(&self) -> bool {
        self.get("mac_only_encrypted").is_some_and(|flag| flag.eq_ignore_ascii_case("true"))
    }

    pub fn mac(&self, cipher: &Cipher) -> Option<Vec<u8>> {
        Some(cipher.open_with(self.get("mac")?, self.get("lastmodified")?)?.bytes)
    }
}
