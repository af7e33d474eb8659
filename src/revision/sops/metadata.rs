//! What a file says under `sops`. Of its keys only those for age are read, so no key service is ever contacted.

use std::collections::BTreeMap;

use regex_lite::Regex;

use super::cipher::Cipher;
use crate::revision::age::{ARMOR, Identities};

/// Each costs a key exchange for every identity.
const MAX_RECIPIENTS: usize = 256;

pub struct Metadata(pub BTreeMap<String, String>);

/// Which keys have their values encrypted.
pub enum Rule {
    Only(Regex),
    AllBut(Regex),
    /// Comments decide, or a pattern that only Go reads. A value then is encrypted if it looks so.
    Unknown,
}

impl Rule {
    pub fn encrypts(&self, path: &[String]) -> Option<bool> {
        match self {
            Self::Only(pattern) => Some(path.iter().any(|key| pattern.is_match(key))),
            Self::AllBut(pattern) => Some(!path.iter().any(|key| pattern.is_match(key))),
            Self::Unknown => None,
        }
    }
}

impl Metadata {
    fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str).filter(|value| !value.is_empty())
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
            return Rule::Unknown;
        }
        let rule = match only {
            Some(pattern) => Regex::new(&pattern).map(Rule::Only),
            None => Regex::new(&all_but.unwrap_or_else(|| suffix("_unencrypted"))).map(Rule::AllBut),
        };
        rule.unwrap_or(Rule::Unknown)
    }

    pub fn is_mac_only_encrypted(&self) -> bool {
        self.get("mac_only_encrypted").is_some_and(|flag| flag.eq_ignore_ascii_case("true"))
    }

    pub fn mac(&self, cipher: &Cipher) -> Option<Vec<u8>> {
        Some(cipher.open_with(self.get("mac")?, self.get("lastmodified")?)?.bytes)
    }
}
