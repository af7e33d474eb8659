//! A folder that changes from one revision to the next at a stroke, in the layout of the kubelet's own volumes:
//!
//! ```text
//! ..7d3a51c09be2.x4Tq9a/app.yaml
//! ..data -> ..7d3a51c09be2.x4Tq9a
//! app.yaml -> ..data/app.yaml
//! ```

mod disk;
mod mount_points;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use disk::at;
pub use disk::write_atomically;

use self::mount_points::{InnerMounts, Layout};
use crate::api::Digest;
use crate::protocol::MountPoints;
use crate::revision::{Entry, FileHash, Manifest, check_path, folders_of};

const DATA: &str = "..data";
/// The next `..data`, until the swap. The name is the kubelet's, which some watchers know.
const NEXT_DATA: &str = "..data_tmp";
/// The next revision's folder, until it is whole.
const STAGING: &str = "..staging";
const SUFFIX_LENGTH: usize = 6;

pub struct Volume {
    root: PathBuf,
    is_in_memory: bool,
    inner_mounts: InnerMounts,
}

impl Volume {
    /// Makes the folder if it is missing.
    pub fn open(root: &Path) -> io::Result<Self> {
        disk::create_folders(root)?;
        Ok(Self { root: root.to_owned(), is_in_memory: disk::is_in_memory(root), inner_mounts: InnerMounts::default() })
    }

    /// Keeps a place for each volume that is mounted inside this one, which holds the files of `set`.
    pub fn with_mount_points(self, set: &str, points: MountPoints) -> Self {
        Self { inner_mounts: InnerMounts::new(set, points), ..self }
    }

    /// Whether a `publish` of this digest was the last, and finished. It reads no file's content.
    pub fn holds(&self, digest: &Digest) -> bool {
        let is_linked = |folder: &str| io::Result::Ok(disk::names(&self.root.join(folder))? == self.links()?);
        let current = self.current().ok().flatten();
        current.is_some_and(|folder| digits_of(&folder) == Some(digest.short()) && is_linked(&folder).unwrap_or(false))
    }

    /// The same, and no file has been edited, added or deleted since.
    pub fn holds_unchanged(&self, digest: &Digest, manifest: &Manifest) -> bool {
        self.holds(digest) && disk::has_exactly(&self.root.join(DATA), manifest, 0)
    }

    /// Removes the plain files that have taken the place of its links, as `sed -i` and many editors leave them.
    pub fn reclaim_links(&self) -> io::Result<()> {
        let own = disk::names(&self.root.join(DATA)).unwrap_or_default().into_iter().map(|name| self.root.join(name));
        let mut replaced = own.filter(|path| path.symlink_metadata().is_ok_and(|found| found.is_file()));
        replaced.try_for_each(|path| disk::remove(&path))
    }

    /// Fails as `publish` would if the files clash with a mount inside the volume.
    pub fn check(&self, manifest: &Manifest) -> io::Result<()> {
        self.inner_mounts.arrange(&self.root, manifest).map(drop)
    }

    /// Makes `manifest` the volume's files, taking their bytes from `read`, unless they are already.
    ///
    /// A failure leaves the old files. The outgoing folder stays, for readers in mid-read, until the next change or
    /// `prune`. Going back to it uses it again, and deletes no folder.
    pub fn publish(
        &self,
        digest: &Digest,
        manifest: &Manifest,
        read: impl FnMut(&str, &Entry) -> io::Result<Bytes>,
    ) -> io::Result<()> {
        manifest.0.keys().try_for_each(|path| check_path(path)).map_err(io::Error::other)?;
        disk::create_folders(&self.root)?;
        let _lock = self.lock()?;
        let layout = self.inner_mounts.arrange(&self.root, manifest)?;
        let (present, current) = (disk::names(&self.root)?, self.current()?);
        if [STAGING, NEXT_DATA].iter().any(|name| present.contains(*name)) {
            self.remove_unfinished()?;
        }
        let links: BTreeSet<&str> = present.iter().map(String::as_str).filter(|name| self.is_link(name)).collect();
        let paths = layout.files.0.keys().map(String::as_str).chain(layout.links.iter().map(|(path, _)| *path));
        let names: BTreeSet<&str> = paths.filter_map(|path| path.split('/').next()).collect();
        let unlinked: Vec<&str> = names.difference(&links).copied().collect();
        unlinked.iter().try_for_each(|name| self.check_free(name))?;

        let has_files = |folder: &&String| {
            digits_of(folder) == Some(digest.short())
                && disk::has_exactly(&self.root.join(folder), &layout.files, layout.links.len())
        };
        let others = present.iter().filter(|name| Some(*name) != current.as_ref());
        let outcome = match current.iter().chain(others).find(has_files) {
            Some(folder) if Some(folder) == current.as_ref() => self.link(&unlinked),
            Some(outgoing) => self.swap_to(outgoing, &unlinked, || Ok(())),
            None => self
                .remove_folders(&present, current.as_ref())
                .and_then(|()| self.replace(digest, &layout, &unlinked, read)),
        };
        match outcome {
            Ok(()) => links.difference(&names).try_for_each(|name| disk::remove(&self.root.join(name))),
            Err(error) => {
                drop(self.remove_unfinished().and_then(|()| self.remove_dangling_links()));
                Err(error)
            }
        }
    }

    /// Removes every revision's folder but the current one. A `subPath` mount of an older folder is emptied by it.
    pub fn prune(&self) -> io::Result<()> {
        let _lock = self.lock()?;
        self.remove_unfinished()?;
        self.remove_folders(&disk::names(&self.root)?, self.current()?.as_ref())
    }

    fn replace(
        &self,
        digest: &Digest,
        layout: &Layout<'_>,
        unlinked: &[&str],
        read: impl FnMut(&str, &Entry) -> io::Result<Bytes>,
    ) -> io::Result<()> {
        let staging = self.root.join(STAGING);
        write_files(&staging, &layout.files, read)?;
        for (path, target) in &layout.links {
            let path = staging.join(path);
            path.parent().map_or(Ok(()), disk::create_folders)?;
            symlink(target, &path).map_err(at(&path))?;
        }
        if !self.is_in_memory {
            disk::flush_all(&staging, &layout.files)?;
        }

        let suffix: String = std::iter::repeat_with(fastrand::alphanumeric).take(SUFFIX_LENGTH).collect();
        let folder = format!("..{}.{suffix}", digest.short());
        self.swap_to(&folder, unlinked, || fs::rename(&staging, self.root.join(&folder)).map_err(at(&staging)))
    }

    /// Points `..data` at `folder`, which `finish` puts in place once only the swap is left.
    fn swap_to(&self, folder: &str, unlinked: &[&str], finish: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
        let next = self.root.join(NEXT_DATA);
        symlink(folder, &next).map_err(at(&next))?;
        // New names come before the swap, so that a watcher woken by it finds them, and nothing can fail after it.
        self.link(unlinked)?;
        finish()?;
        fs::rename(&next, self.root.join(DATA)).map_err(at(&next))
    }

    /// Keeps other processes out until it is dropped.
    fn lock(&self) -> io::Result<fs::File> {
        let folder = fs::File::open(&self.root).map_err(at(&self.root))?;
        // NFS cannot lock a folder. One writer, the usual case, needs no lock.
        folder.lock().ok();
        Ok(folder)
    }

    /// The symlink `..data`, which each swap replaces.
    pub fn data_link(&self) -> PathBuf {
        self.root.join(DATA)
    }

    /// The first digits of the digest of the files that are shown.
    pub fn current_digits(&self) -> Option<String> {
        digits_of(&self.current().ok()??).map(str::to_owned)
    }

    /// The folder that `..data` points at.
    fn current(&self) -> io::Result<Option<String>> {
        let data = self.data_link();
        match fs::read_link(&data).map(|target| target.to_string_lossy().into_owned()) {
            Ok(folder) if digits_of(&folder).is_some() => Ok(Some(folder)),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) if error.kind() != ErrorKind::InvalidInput => Err(at(&data)(error)),
            _ => Err(in_the_way(&data)),
        }
    }

    fn is_link(&self, name: &str) -> bool {
        !name.starts_with("..")
            && fs::read_link(self.root.join(name)).is_ok_and(|target| target == Path::new(DATA).join(name))
    }

    /// The top-level names that go through `..data`.
    fn links(&self) -> io::Result<BTreeSet<String>> {
        Ok(disk::names(&self.root)?.into_iter().filter(|name| self.is_link(name)).collect())
    }

    /// The kubelet makes empty folders for a `subPath` that is missing. They are nobody's files, and give way.
    fn check_free(&self, name: &str) -> io::Result<()> {
        let path = self.root.join(name);
        let is_free = path.symlink_metadata().is_err() || disk::is_only_folders(&path);
        if is_free { Ok(()) } else { Err(in_the_way(&path)) }
    }

    fn link(&self, unlinked: &[&str]) -> io::Result<()> {
        for name in unlinked {
            let path = self.root.join(name);
            if disk::is_only_folders(&path) {
                disk::remove_empty_folders(&path).map_err(at(&path))?;
            }
            symlink(Path::new(DATA).join(name), &path).map_err(at(&path))?;
        }
        Ok(())
    }

    fn remove_dangling_links(&self) -> io::Result<()> {
        let is_missing = |name: &String| {
            self.root.join(DATA).join(name).symlink_metadata().is_err_and(|error| error.kind() == ErrorKind::NotFound)
        };
        self.links()?.into_iter().filter(is_missing).try_for_each(|name| disk::remove(&self.root.join(name)))
    }

    fn remove_unfinished(&self) -> io::Result<()> {
        [STAGING, NEXT_DATA].iter().try_for_each(|name| disk::remove(&self.root.join(name)))
    }

    /// Those of revisions, but for the `current` one.
    fn remove_folders(&self, present: &BTreeSet<String>, current: Option<&String>) -> io::Result<()> {
        let is_old = |name: &&String| digits_of(name).is_some() && Some(*name) != current;
        present.iter().filter(is_old).try_for_each(|name| disk::remove(&self.root.join(name)))
    }
}

fn write_files(
    folder: &Path,
    manifest: &Manifest,
    mut read: impl FnMut(&str, &Entry) -> io::Result<Bytes>,
) -> io::Result<()> {
    disk::create_folder(folder)?;
    let inner: BTreeSet<&str> = manifest.0.keys().flat_map(|path| folders_of(path)).collect();
    inner.iter().try_for_each(|inner| disk::create_folder(&folder.join(inner)))?;
    for (path, entry) in &manifest.0 {
        let bytes = read(path, entry)?;
        if FileHash::of(&bytes) != entry.hash {
            return Err(io::Error::new(ErrorKind::InvalidData, format!("{path:?} does not match its checksum")));
        }
        disk::create_file(&folder.join(path), &bytes, entry.executable)?;
    }
    Ok(())
}

/// The digest's digits in the name of a revision's folder; `None` for any other name.
fn digits_of(name: &str) -> Option<&str> {
    let (digits, suffix) = name.strip_prefix("..")?.split_once('.')?;
    let is_digest = digits.len() == 12 && digits.bytes().all(|byte| byte.is_ascii_hexdigit());
    let is_suffix = suffix.len() == SUFFIX_LENGTH && suffix.bytes().all(|byte| byte.is_ascii_alphanumeric());
    (is_digest && is_suffix).then_some(digits)
}

fn in_the_way(path: &Path) -> io::Error {
    let message = format!("{path:?} is in the way, and cmset did not make it; move it, or use another folder");
    io::Error::new(ErrorKind::AlreadyExists, message)
}
