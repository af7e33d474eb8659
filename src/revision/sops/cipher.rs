//! One encrypted value: `ENC[AES256_GCM,data:…,iv:…,tag:…,type:…]`.

use aes_gcm::aead::consts::U32;
use aes_gcm::aead::{Aead, Payload};
use aes_gcm::aes::Aes256;
use aes_gcm::{AesGcm, KeyInit, Nonce};
use base64::prelude::{BASE64_STANDARD, Engine};

pub const MARK: &str = "ENC[AES256_GCM,data:";

#[derive(Clone, Copy, PartialEq)]
pub enum Type {
    Text,
    Bool,
    /// An integer or a float.
    Number,
    Time,
    Comment,
}

/// No `Debug`.
pub struct Plain {
    pub bytes: Vec<u8>,
    pub kind: Type,
}

impl Plain {
    pub fn is_comment(&self) -> bool {
        self.kind == Type::Comment
    }

    pub fn text(&self) -> String {
        let text = String::from_utf8_lossy(&self.bytes);
        match (self.kind, text.parse::<f64>()) {
            (Type::Bool, _) => text.to_lowercase(),
            // With all its digits, a reader would take it for an integer, and one that does not fit.
            (Type::Number, Ok(number)) if number.is_finite() && number.abs() > i64::MAX as f64 => {
                format!("{number:e}").replace('e', "e+")
            }
            _ => text.into(),
        }
    }

    pub fn for_mac(&self) -> &[u8] {
        if self.is_comment() { &[] } else { &self.bytes }
    }

    /// The type is not authenticated, and must not turn a text into syntax.
    fn fits_its_type(&self) -> bool {
        let text = self.text();
        match self.kind {
            Type::Text | Type::Comment => true,
            Type::Bool => text.parse::<bool>().is_ok(),
            Type::Number => text.parse::<f64>().is_ok(),
            Type::Time => text.bytes().all(|byte| byte.is_ascii_digit() || b"-+:.TZ".contains(&byte)),
        }
    }
}

/// A file's data key.
pub struct Cipher(AesGcm<Aes256, U32>);

impl Cipher {
    pub fn new(key: &[u8]) -> Option<Self> {
        AesGcm::new_from_slice(key).ok().map(Self)
    }

    /// The encrypted value that `text` begins with.
    pub fn token(text: &str) -> Option<&str> {
        let inside = text.strip_prefix(MARK)?;
        let length = inside.find(|letter: char| !letter.is_ascii_alphanumeric() && !"+/=,:".contains(letter))?;
        inside[length..].starts_with(']').then(|| &text[..=MARK.len() + length])
    }

    /// A value is bound to the keys above it.
    pub fn open(&self, sealed: &str, path: &[String]) -> Option<Plain> {
        self.open_with(sealed, &(path.join(":") + ":"))
    }

    pub fn open_with(&self, sealed: &str, associated_data: &str) -> Option<Plain> {
        let (data, rest) = sealed.trim_end().strip_prefix(MARK)?.strip_suffix(']')?.split_once(",iv:")?;
        let (nonce, rest) = rest.split_once(",tag:")?;
        let (tag, kind) = rest.split_once(",type:")?;
        let [data, nonce, tag] = [data, nonce, tag].map(|part| BASE64_STANDARD.decode(part).ok());
        let payload = Payload { msg: &[data?, tag?].concat(), aad: associated_data.as_bytes() };
        let bytes = self.0.decrypt(&Nonce::try_from(nonce?.as_slice()).ok()?, payload).ok()?;
        let kind = match kind {
            "str" | "bytes" => Type::Text,
            "bool" => Type::Bool,
            "int" | "float" => Type::Number,
            "time" => Type::Time,
            "comment" => Type::Comment,
            _ => return None,
        };
        Some(Plain { bytes, kind }).filter(Plain::fits_its_type)
    }
}
