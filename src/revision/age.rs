//! The age format. No error here quotes a key or any plaintext.

use std::io::Read;

use age::armor::ArmoredReader;
use age::{DecryptError, Decryptor, Identity, IdentityFile};

use crate::api::SourceError;
use crate::api::SourceReason::DecryptionFailed;

pub const ARMOR: &str = "-----BEGIN AGE ENCRYPTED FILE-----";
/// Room for hundreds of recipients. Each costs a key exchange for every identity.
const MAX_HEADER: usize = 64 << 10;

pub struct Identities(Vec<Box<dyn Identity + Send + Sync>>);

impl Identities {
    /// From files as `age-keygen` writes them. Takes the keys wherever they stand, so that comments,
    /// indentation and a public key beside them do no harm.
    pub fn read(values: &[Vec<u8>]) -> Result<Self, SourceError> {
        let words = values.iter().flat_map(|value| value.split(|byte| !byte.is_ascii_alphanumeric() && *byte != b'-'));
        let keys: Vec<_> = words.filter(|word| word.starts_with(b"AGE-SECRET-KEY-")).collect();
        if keys.is_empty() {
            return Err(DecryptionFailed
                .because("there is no age identity (AGE-SECRET-KEY-…) to decrypt with; add age-keygen's file"));
        }
        let identities =
            IdentityFile::from_buffer(&keys.join(&b'\n')[..]).ok().and_then(|file| file.into_identities().ok());
        identities
            .map(Self)
            .ok_or_else(|| DecryptionFailed.because("an age identity is cut short or mistyped; paste it again"))
    }

    /// The error follows the file's name in a sentence.
    pub fn decrypt(&self, bytes: &[u8]) -> Result<Vec<u8>, &'static str> {
        const DAMAGED: &str = "is damaged; encrypt it again, and mark it `binary` in .gitattributes";
        let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes).trim_ascii();
        let mut unarmored = Vec::new();
        let binary = if text.starts_with(ARMOR.as_bytes()) {
            ArmoredReader::new(text).read_to_end(&mut unarmored).map_err(|_| DAMAGED)?;
            &unarmored
        } else {
            bytes
        };
        if !binary.starts_with(b"age-encryption.org/") {
            return Err("is not an age file; encrypt it, or rename it");
        }
        if !binary.windows(4).take(MAX_HEADER).any(|window| window == b"\n---") {
            return Err("is cut short, or has more recipients than fit in 64 KiB");
        }
        let decryptor = Decryptor::new_buffered(binary).map_err(|_| DAMAGED)?;
        if decryptor.is_scrypt() {
            return Err("is encrypted with a passphrase; encrypt it to a recipient, with age -r");
        }
        let mut reader =
            decryptor.decrypt(self.0.iter().map(|identity| &**identity as _)).map_err(|error| match error {
                DecryptError::NoMatchingKeys => {
                    "is encrypted for none of the identities; add its identity, or encrypt it again"
                }
                _ => DAMAGED,
            })?;
        let mut plain = Vec::with_capacity(binary.len());
        reader.read_to_end(&mut plain).map_err(|_| DAMAGED)?;
        Ok(plain)
    }
}
