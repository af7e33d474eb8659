//! A small download that comes with its assignment, so that the reloader need not ask for it.

use bytes::Bytes;
use k8s_openapi::ByteString;
use serde::{Deserialize, Serialize};

use super::request::{Part, Request};
use crate::api::RevisionName;
use crate::revision::FileHash;

/// The most that a listing and its files may take together.
pub const PRELOAD_BYTES: usize = 16 << 10;

/// The answers to the requests that a reloader is expected to make. It checks them as it does any others.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Preload {
    pub revision: RevisionName,
    pub decrypted: bool,
    pub listing: ByteString,
    /// Those that the reloader is thought to lack.
    pub files: Vec<ByteString>,
}

impl Preload {
    pub fn size(&self) -> usize {
        self.files.iter().chain([&self.listing]).map(|bytes| bytes.0.len()).sum()
    }

    /// `None` if the controller must be asked. Each answer is given once, so a second attempt asks.
    pub fn take_answer(&mut self, request: &Request) -> Option<Bytes> {
        if (&request.revision, request.decrypted) != (&self.revision, self.decrypted) {
            return None;
        }
        let answer = match &request.part {
            Part::Listing { offset: 0, .. } => std::mem::take(&mut self.listing.0),
            Part::Files { hashes, offset: 0 } => {
                let files = std::mem::take(&mut self.files);
                let by_hash = Vec::from_iter(files.iter().map(|file| (FileHash::of(&file.0), &file.0[..])));
                let find = |hash: &FileHash| by_hash.iter().find(|(own, _)| own == hash).map(|(_, bytes)| *bytes);
                hashes.iter().map(find).collect::<Option<Vec<_>>>()?.concat()
            }
            _ => return None,
        };
        (!answer.is_empty()).then(|| answer.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_is_answered_once_and_only_in_full() {
        let revision: RevisionName = "web-aaaaaaaaaaaa".parse().unwrap();
        let [listing, one, two] = ["listing", "one", "two"].map(|text| ByteString(text.into()));
        let preload = Preload { revision: revision.clone(), decrypted: false, listing, files: vec![one, two] };
        let request = |part| Request { revision: revision.clone(), decrypted: false, part };
        let listing = |offset| request(Part::Listing { offset, known: Vec::new() });
        let files = |texts: &[&str], offset| {
            request(Part::Files { hashes: texts.iter().map(|it| FileHash::of(it.as_bytes())).collect(), offset })
        };

        for (request, expected) in
            [(listing(0), "listing"), (files(&["two", "one"], 0), "twoone"), (files(&["two"], 0), "two")]
        {
            let mut preload = preload.clone();
            assert_eq!(preload.take_answer(&request).unwrap(), expected);
            assert_eq!(preload.take_answer(&request), None);
        }
        for request in [
            listing(1),
            files(&["one"], 1),
            files(&["one", "three"], 0),
            request(Part::Refresh),
            Request { decrypted: true, ..listing(0) },
            Request { revision: "web-bbbbbbbbbbbb".parse().unwrap(), ..listing(0) },
        ] {
            assert_eq!(preload.clone().take_answer(&request), None, "{request:?}");
        }
    }
}
