//! One revision as pods receive it: its listing and its files, cut into pieces.

use crate::api::Digest;
use crate::protocol::{Listing, PIECE_BYTES, PRELOAD_BYTES, Part, Sections};
use crate::revision::{Extent, FileHash, Files, Manifest};
use bytes::{Bytes, BytesMut};
use k8s_openapi::ByteString;
use std::collections::HashMap;
use std::sync::Arc;

pub struct Content {
    whole_listing: Bytes,
    sections: Sections,
    files: HashMap<FileHash, Bytes>,
    size: usize,
    pub extent: Extent,
}

impl Content {
    pub fn new(digest: Digest, files: &Files, manifest: Manifest) -> Result<Self, serde_json::Error> {
        let by_hash = manifest.0.values().zip(files.values()).map(|(entry, file)| (entry.hash, file.bytes.clone()));
        let files: HashMap<FileHash, Bytes> = by_hash.collect();
        let extent = Extent { size: manifest.size(), files: manifest.0.len() as u64 };
        let listing = Listing { digest, manifest };
        let whole_listing = Bytes::from(serde_json::to_vec(&listing)?);
        let size = 2 * whole_listing.len() + files.values().map(Bytes::len).sum::<usize>();
        Ok(Self { whole_listing, sections: Sections::of(&listing)?, files, size, extent })
    }

    /// In memory.
    /// Has no files, and counts as `size`.
    #[cfg(test)]
    pub fn of_size(size: usize) -> Self {
        Self { size, ..Self::new(Manifest::default().digest(), &Files::new(), Manifest::default()).unwrap() }
    }

    pub fn size(&self) -> usize {
        self.size
    }

    pub fn file(&self, hash: &FileHash) -> Option<&Bytes> {
        self.files.get(hash)
    }

    /// The listing, and the files that none of the `held` has, if they are small.
    pub(super) fn beyond(&self, held: &[Arc<Self>]) -> Option<(ByteString, Vec<ByteString>)> {
        let room = PRELOAD_BYTES.checked_sub(self.whole_listing.len())?;
        let is_lacking = |hash: &FileHash| !held.iter().any(|content| content.files.contains_key(hash));
        let lacking = || self.files.iter().filter(|(hash, _)| is_lacking(hash)).map(|(_, bytes)| bytes);
        let copy = |bytes: &Bytes| ByteString(bytes.to_vec());
        (lacking().map(Bytes::len).sum::<usize>() <= room)
            .then(|| (copy(&self.whole_listing), lacking().map(copy).collect()))
    }

    pub fn piece(&self, part: &Part) -> Result<Bytes, String> {
        let listing;
        let (mut offset, sources) = match part {
            Part::Listing { offset, known } => {
                listing = self.sections.abridged(known).map_or_else(|| self.whole_listing.clone(), Bytes::from);
                (*offset, vec![Some(&listing)])
            }
            Part::Files { hashes, offset } => (*offset, hashes.iter().map(|hash| self.files.get(hash)).collect()),
            Part::Variables(_) | Part::Refresh => return Err("variables are not sent".into()),
        };
        let mut piece = BytesMut::new();
        for source in sources {
            let rest = source
                .and_then(|bytes| bytes.get(std::mem::take(&mut offset)..))
                .ok_or("the revision has no such part")?;
            piece.extend_from_slice(&rest[..rest.len().min(PIECE_BYTES - piece.len())]);
        }
        Ok(piece.freeze())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::revision::text_files;

    #[test]
    fn a_preload_has_only_the_files_that_are_lacking_and_only_if_they_are_small() {
        let content = |greeting: &str| {
            let files = text_files(&[("greeting", greeting), ("big", &"b".repeat(PRELOAD_BYTES))]);
            Arc::new(Content::new(Manifest::of(&files).digest(), &files, Manifest::of(&files)).unwrap())
        };
        let (old, new) = (content("old"), content("new"));

        let (listing, files) = new.beyond(&[old]).unwrap();

        assert_eq!(listing.0, new.piece(&Part::Listing { offset: 0, known: Vec::new() }).unwrap());
        assert_eq!(files, [ByteString("new".into())]);
        assert!(new.beyond(&[]).is_none());
    }

    #[test]
    fn a_piece_runs_across_files_and_stops_at_its_size() {
        let big = "b".repeat(PIECE_BYTES);
        let files = text_files(&[("a", "hello"), ("big", &big)]);
        let manifest = Manifest::of(&files);
        let content = Content::new(manifest.digest(), &files, manifest).unwrap();
        let hashes = vec![FileHash::of(b"hello"), FileHash::of(big.as_bytes())];

        let piece = content.piece(&Part::Files { hashes: hashes.clone(), offset: 3 }).unwrap();
        assert_eq!((&piece[..4], piece.len()), (&b"lobb"[..], PIECE_BYTES));
        assert!(content.piece(&Part::Files { hashes, offset: 6 }).is_err());
        assert!(content.piece(&Part::Files { hashes: vec![FileHash::of(b"other")], offset: 0 }).is_err());
        assert!(content.piece(&Part::Listing { offset: usize::MAX, known: Vec::new() }).is_err());
    }
}
