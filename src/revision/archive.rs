//! The stored form of a revision.
//!
//! `cmset`, a version byte, and zstd frames. Those of version 1 together hold the number of files and then, for each in
//! order of path, its run bit (one byte), its path and its content. Numbers, and the length that comes before each
//! path and content, are big-endian and take eight bytes.

use std::io::{self, Read};

use bytes::{Buf, Bytes};
use fastcdc::v2020::StreamCDC;

use super::{File, FileHash, Files, Limits, MAX_PATH, Manifest};
use crate::api::{Digest, SourceError};

const MAGIC: &[u8] = b"cmset";
const VERSION: u8 = 1;
const LEVEL: i32 = 6;
/// 8 MiB: the most memory that a frame may ask of the decoder.
const WINDOW_LOG: u32 = 23;
/// The least, the usual and the most that a section holds before compression.
const SECTION_BYTES: [usize; 3] = [128 << 10, 256 << 10, 512 << 10];

#[derive(Debug, thiserror::Error)]
pub enum UnpackError {
    #[error("the content is damaged: {0}")]
    Damaged(#[from] io::Error),
    #[error("the content is in format {0}, which this cmset does not read; upgrade it")]
    UnknownVersion(u8),
    #[error(transparent)]
    Refused(#[from] SourceError),
    #[error("the content has the digest {found}, not {expected}")]
    WrongDigest { found: Digest, expected: Digest },
}

/// What the frames hold, read from the files without a copy of them all.
struct Entries<I> {
    present: Bytes,
    rest: I,
}

fn entries(files: &Files) -> impl Read {
    let length = |length: usize| (length as u64).to_be_bytes();
    let rest = files.iter().flat_map(move |(path, file)| {
        let head = [&[file.executable.into()][..], &length(path.len()), path.as_bytes(), &length(file.bytes.len())];
        [head.concat().into(), file.bytes.clone()]
    });
    Entries { present: length(files.len()).to_vec().into(), rest }
}

impl<I: Iterator<Item = Bytes>> Read for Entries<I> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.present.is_empty()
            && let Some(next) = self.rest.next()
        {
            self.present = next;
        }
        (&mut self.present).reader().read(buffer)
    }
}

fn header() -> Vec<u8> {
    [MAGIC, &[VERSION]].concat()
}

/// As one frame. The same files always give the same bytes.
pub fn pack(files: &Files) -> io::Result<Vec<u8>> {
    let mut frame = zstd::Encoder::new(header(), LEVEL)?;
    frame.window_log(WINDOW_LOG)?;
    // Or zstd would set up its tables for a large input, which takes longer than packing a small one.
    frame.set_pledged_src_size(Some(io::copy(&mut entries(files), &mut io::sink())?))?;
    io::copy(&mut entries(files), &mut frame)?;
    frame.finish()
}

/// A stretch of an archive that becomes a frame of its own.
pub struct Section {
    header: Vec<u8>,
    content: Vec<u8>,
}

/// Cuts where the content says, so a change leaves the sections before it and after it as they were. Packed and put
/// end to end, they are an archive.
pub fn sections(files: &Files) -> impl Iterator<Item = io::Result<Section>> {
    let [least, usual, most] = SECTION_BYTES;
    StreamCDC::new(entries(files), least, usual, most).map(|cut| {
        let cut = cut?;
        Ok(Section { header: if cut.offset == 0 { header() } else { Vec::new() }, content: cut.data })
    })
}

impl Section {
    /// It does not depend on the version of zstd.
    pub fn hash(&self) -> FileHash {
        FileHash::of(&[&self.header[..], FileHash::of(&self.content).to_string().as_bytes()].concat())
    }

    pub fn pack(self) -> io::Result<Vec<u8>> {
        Ok([self.header, zstd::bulk::compress(&self.content, LEVEL)?].concat())
    }

    pub fn unpack(packed: &[u8]) -> io::Result<Self> {
        let (header, frame) = packed.split_at(if packed.starts_with(&header()) { header().len() } else { 0 });
        Ok(Self { header: header.to_vec(), content: zstd::bulk::decompress(frame, SECTION_BYTES[2])? })
    }
}

/// Opens an archive from any source: each length is checked against the limits before its bytes are read.
pub fn unpack(archive: &[u8], expected: &Digest, limits: &Limits) -> Result<Files, UnpackError> {
    let mut frame = match archive.strip_prefix(MAGIC) {
        Some([VERSION, frame @ ..]) => zstd::Decoder::with_buffer(frame)?,
        Some([version, ..]) => return Err(UnpackError::UnknownVersion(*version)),
        _ => return Err(io::Error::other("it is not a cmset archive").into()),
    };
    frame.window_log_max(WINDOW_LOG)?;

    let count = read_number(&mut frame)?;
    limits.check_count(usize::try_from(count).unwrap_or(usize::MAX))?;
    let (mut files, mut total) = (Files::new(), 0u64);
    for _ in 0..count {
        let executable = read_bytes(&mut frame, 1)? == [1];
        let path_length = read_number(&mut frame)?;
        if path_length > MAX_PATH as u64 {
            return Err(io::Error::other("a path is too long").into());
        }
        let path = String::from_utf8(read_bytes(&mut frame, path_length)?).map_err(io::Error::other)?;
        let size = read_number(&mut frame)?;
        total = total.saturating_add(size);
        limits.check_size(total, &path)?;
        files.insert(path, File { bytes: read_bytes(&mut frame, size)?.into(), executable });
    }
    limits.check(&files)?;

    let found = Manifest::of(&files).digest();
    if found == *expected { Ok(files) } else { Err(UnpackError::WrongDigest { found, expected: expected.clone() }) }
}

fn read_number(frame: &mut impl Read) -> io::Result<u64> {
    let mut bytes = [0; 8];
    frame.read_exact(&mut bytes)?;
    Ok(u64::from_be_bytes(bytes))
}

fn read_bytes(frame: &mut impl Read, length: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    frame.take(length).read_to_end(&mut bytes)?;
    bytes.shrink_to_fit();
    if bytes.len() as u64 == length { Ok(bytes) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::revision::text_files;

    fn sample() -> Files {
        let mut files = text_files(&[("app.yaml", "port: 80\n"), ("empty", ""), ("設定/a b", "x\r\n")]);
        files.insert("bin/run".into(), File { bytes: b"#!/bin/sh\n"[..].into(), executable: true });
        files
    }

    fn open(archive: &[u8], files: &Files) -> Result<Files, UnpackError> {
        unpack(archive, &Manifest::of(files).digest(), &Limits::default())
    }

    fn archive_of(frame: &[u8]) -> Vec<u8> {
        [MAGIC, &[VERSION], &zstd::encode_all(frame, 1).unwrap()].concat()
    }

    #[test]
    fn an_archive_stored_in_version_1_still_opens() {
        let stored = include_bytes!("../../fixtures/archive-v1.bin");
        let digest = "sha256:15d8b80e2ac4812f644eda0270125b11c94c588905bd475b2731765cfd8d0c76".parse().unwrap();
        assert!(unpack(stored, &digest, &Limits::default()).unwrap() == sample());
    }

    #[test]
    fn sections_make_an_archive_and_a_change_leaves_most_of_them() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut noise = |size: usize| File { bytes: (0..size).map(|_| random.u8(..)).collect(), executable: false };
        let mut files: Files = (0..400).map(|at| (format!("file-{at}"), noise(10_000))).collect();
        files.extend([("large".to_owned(), noise(2_000_000)), ("empty".to_owned(), noise(0))]);
        let hashes = |files: &Files| Vec::from_iter(sections(files).map(|section| section.unwrap().hash()));
        let before = hashes(&files);
        let packed = Vec::from_iter(sections(&files).map(|section| section.unwrap().pack().unwrap()));
        assert!(before.len() > 12 && open(&packed.concat(), &files).unwrap() == files);
        assert_eq!(Vec::from_iter(packed.iter().map(|it| Section::unpack(it).unwrap().hash())), before);

        files.insert("file-200".into(), noise(17));
        assert_eq!(hashes(&files).iter().filter(|hash| !before.contains(hash)).count(), 1);
    }

    #[test]
    fn other_content_and_later_versions_are_refused() {
        let mut archive = pack(&sample()).unwrap();
        assert!(matches!(open(&archive, &Files::new()), Err(UnpackError::WrongDigest { .. })));
        archive[MAGIC.len()] = 2;
        assert!(matches!(open(&archive, &sample()), Err(UnpackError::UnknownVersion(2))));
    }

    #[test]
    fn a_huge_length_is_refused_before_it_is_read() {
        let one = 1u64.to_be_bytes();
        let frame = [&one[..], &[0], &one, b"a", &u64::MAX.to_be_bytes()].concat();
        assert!(matches!(open(&archive_of(&frame), &sample()), Err(UnpackError::Refused(_))));
    }

    #[test]
    fn a_path_out_of_the_volume_is_refused_even_with_its_digest() {
        let files = text_files(&[("../a", "")]);
        assert!(matches!(open(&pack(&files).unwrap(), &files), Err(UnpackError::Refused(_))));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn what_is_packed_comes_back(
            entries in prop::collection::vec(("([a-c]/){0,3}[d-zé ]{1,8}", any::<Vec<u8>>(), any::<bool>()), 0..8),
        ) {
            let file = |(path, bytes, executable): (_, Vec<u8>, _)| (path, File { bytes: bytes.into(), executable });
            let files: Files = entries.into_iter().map(file).collect();
            let archive = pack(&files).unwrap();
            prop_assert_eq!(&archive, &pack(&files).unwrap());
            prop_assert!(open(&archive, &files).unwrap() == files);
        }

        #[test]
        fn damage_gives_an_error_or_the_right_files(at: prop::sample::Index, byte: u8, cut: bool, inside: bool) {
            let archive = pack(&sample()).unwrap();
            let mut bytes = if inside { zstd::decode_all(&archive[MAGIC.len() + 1..]).unwrap() } else { archive };
            let at = at.index(bytes.len());
            if cut { bytes.truncate(at) } else { bytes[at] = byte }
            let damaged = if inside { archive_of(&bytes) } else { bytes };
            prop_assert!(open(&damaged, &sample()).ok().is_none_or(|files| files == sample()));
        }

        #[test]
        fn noise_is_refused(noise: Vec<u8>) {
            prop_assert!(open(&noise, &sample()).is_err() && open(&archive_of(&noise), &sample()).is_err());
        }
    }
}
