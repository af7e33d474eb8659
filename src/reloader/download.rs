//! Gets a revision's files that the reloader lacks, and checks each against its hash.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, Read};

use anyhow::{Context, anyhow, bail, ensure};
use bytes::{Buf, Bytes};
use tokio::sync::{mpsc, oneshot};

use super::folders::Folders;
use crate::api::RevisionName;
use crate::protocol::{Abridged, Listing, PIECE_BYTES, PIECE_FILES, Part, Request, section_hashes};
use crate::revision::{Entry, FileHash, Manifest, check_path};
use crate::volume::write_atomically;

/// Far above what the largest revision needs; it only stops a listing that never ends.
const MAX_LISTING_BYTES: usize = 64 << 20;

/// A request, and where the connection sends its answer.
pub type Fetch = (Request, oneshot::Sender<Result<Bytes, String>>);

/// The controller's answer that it has not done what was asked.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Refusal(String);

pub struct Download<'a> {
    pub fetches: &'a mpsc::Sender<Fetch>,
    pub folders: &'a Folders,
    pub revision: &'a RevisionName,
    pub decrypted: bool,
}

impl Download<'_> {
    /// With all the files at hand, this needs no controller.
    pub async fn lacking_files(&self, manifest: &Manifest) -> anyhow::Result<()> {
        let lacking = manifest.0.values().filter(|entry| !self.folders.blob(&entry.hash).exists());
        let lacking: BTreeMap<FileHash, u64> = lacking.map(|entry| (entry.hash, entry.size)).collect();
        self.files(lacking.into_iter().collect()).await
    }

    pub async fn piece(&self, part: Part) -> anyhow::Result<Bytes> {
        let (answer, answered) = oneshot::channel();
        let request = Request { revision: self.revision.clone(), decrypted: self.decrypted, part };
        self.fetches.send((request, answer)).await.map_err(|_| anyhow!("the reloader is stopping"))?;
        answered.await.context("the stream to the controller broke")?.map_err(|message| Refusal(message).into())
    }

    /// What it shares with `base` is not sent.
    pub async fn listing(&self, base: &Manifest) -> anyhow::Result<Listing> {
        let (mut json, known) = (Vec::new(), section_hashes(base));
        loop {
            let piece = self.piece(Part::Listing { offset: json.len(), known: known.clone() }).await?;
            json.extend_from_slice(&piece);
            ensure!(json.len() <= MAX_LISTING_BYTES, "its list of files is too long");
            if piece.len() < PIECE_BYTES {
                break;
            }
        }
        let abridged: Abridged = serde_json::from_slice(&json).context("its list of files is malformed")?;
        let listing = abridged.completed(base);
        ensure!(listing.digest.short() == self.revision.digits(), "the controller sent {} instead", listing.digest);
        ensure!(self.decrypted || listing.manifest.digest() == listing.digest, "its files do not give its digest");
        listing.manifest.0.keys().try_for_each(|path| check_path(path)).map_err(|fault| anyhow!(fault))?;
        Ok(listing)
    }

    async fn files(&self, mut lacking: VecDeque<(FileHash, u64)>) -> anyhow::Result<()> {
        let mut partial: Vec<u8> = Vec::new();
        let mut piece = Bytes::new();
        while let Some(&(hash, size)) = lacking.front() {
            let missing = usize::try_from(size)? - partial.len();
            if missing > 0 && piece.is_empty() {
                let hashes = lacking.iter().take(PIECE_FILES).map(|(hash, _)| *hash).collect();
                piece = self.piece(Part::Files { hashes, offset: partial.len() }).await?;
                ensure!(!piece.is_empty(), "the controller sent less than it listed");
            }
            let taken = missing.min(piece.len());
            partial.extend_from_slice(&piece[..taken]);
            piece.advance(taken);
            if taken == missing {
                if FileHash::of(&partial) != hash {
                    bail!("a file arrived damaged");
                }
                write_atomically(&self.folders.blob(&hash), &std::mem::take(&mut partial))
                    .context("cannot store a file")?;
                lacking.pop_front();
            }
        }
        Ok(())
    }
}

/// Reads a downloaded file. A damaged one is deleted, so that the next attempt downloads it again.
pub fn read_blob(folders: &Folders, entry: &Entry) -> io::Result<Bytes> {
    let path = folders.blob(&entry.hash);
    let mut bytes = vec![0; usize::try_from(entry.size).map_err(io::Error::other)?];
    let is_whole = std::fs::File::open(&path)?.read_exact(&mut bytes).is_ok();
    if !is_whole || FileHash::of(&bytes) != entry.hash {
        std::fs::remove_file(&path)?;
        return Err(io::Error::other("a stored file was damaged"));
    }
    Ok(bytes.into())
}
