use std::os::unix::fs::MetadataExt;
use std::sync::atomic::{AtomicBool, Ordering};

use super::*;
use crate::revision::{Files, text_files};

struct TestDisk {
    root: tempfile::TempDir,
    volume: Volume,
}

impl TestDisk {
    fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        Self { volume: Volume::open(root.path()).unwrap(), root }
    }

    fn mounting(is_shown_elsewhere: bool, points: &[(&str, &str)]) -> Self {
        let point =
            |kind| serde_json::from_value(serde_json::json!({"type": kind, "isShownElsewhere": is_shown_elsewhere}));
        let points = points.iter().map(|(path, kind)| ((*path).to_owned(), point(kind).unwrap())).collect();
        let Self { root, volume } = Self::new();
        Self { volume: volume.with_mount_points("web", points), root }
    }

    fn publish_as(&self, digest: &Digest, files: &Files) -> io::Result<()> {
        self.volume.publish(digest, &Manifest::of(files), |path, _| Ok(files[path].bytes.clone()))
    }

    fn publish(&self, files: &[(&str, &str)]) -> Digest {
        let digest = Manifest::of(&text_files(files)).digest();
        self.publish_as(&digest, &text_files(files)).unwrap();
        digest
    }

    fn path(&self, path: &str) -> PathBuf {
        self.root.path().join(path)
    }

    fn read(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap()
    }

    /// The top-level names, with each revision's folder as its digits.
    fn listing(&self) -> BTreeSet<String> {
        let names = disk::names(self.root.path()).unwrap();
        names.iter().map(|name| digits_of(name).unwrap_or(name).to_owned()).collect()
    }
}

fn names(names: &[&str]) -> BTreeSet<String> {
    names.iter().map(|name| (*name).to_owned()).collect()
}

#[test]
fn files_appear_in_the_kubelets_layout() {
    let disk = TestDisk::new();
    let digest = disk.publish(&[("a", "1"), ("d/e/b", "2")]);
    assert_eq!(disk.listing(), names(&["..data", digest.short(), "a", "d"]));
    assert_eq!(fs::read_link(disk.path("d")).unwrap(), Path::new("..data/d"));
    assert_eq!(disk.read("d/e/b"), "2");
    assert!(disk.volume.holds(&digest) && !disk.volume.holds(&Manifest::default().digest()));
}

#[test]
fn the_outgoing_folder_stays_until_the_next_change_or_prune() {
    let disk = TestDisk::new();
    disk.publish(&[("a", "1")]);
    let (second, third) = (disk.publish(&[("b", "2")]), disk.publish(&[("b/c", "3")]));
    assert_eq!(disk.listing(), names(&["..data", second.short(), third.short(), "b"]));
    disk.volume.prune().unwrap();
    assert_eq!(disk.listing(), names(&["..data", third.short(), "b"]));
}

#[test]
fn the_same_files_again_change_nothing() {
    let disk = TestDisk::new();
    let inodes = || ["..data", "..data/a", "a"].map(|path| disk.path(path).symlink_metadata().unwrap().ino());
    disk.publish(&[("a", "1")]);
    let before = inodes();
    disk.publish(&[("a", "1")]);
    assert_eq!(inodes(), before);
}

#[test]
fn other_bytes_under_the_same_digest_are_replaced() {
    let disk = TestDisk::new();
    let digest = disk.publish(&[("a", "1")]);
    disk.publish_as(&digest, &text_files(&[("a", "2")])).unwrap();
    assert_eq!(disk.read("a"), "2");
    fs::write(disk.path("a"), "3").unwrap();
    disk.publish_as(&digest, &text_files(&[("a", "2")])).unwrap();
    assert_eq!(disk.read("a"), "2");
}

#[test]
fn a_failed_or_wrong_read_leaves_everything_as_it_was() {
    let disk = TestDisk::new();
    let old = disk.publish(&[("a", "1")]);
    let (before, manifest) = (disk.listing(), Manifest::of(&text_files(&[("a", "2"), ("b", "3")])));
    assert!(disk.volume.publish(&manifest.digest(), &manifest, |_, _| Err(ErrorKind::StorageFull.into())).is_err());
    assert!(disk.volume.publish(&manifest.digest(), &manifest, |_, _| Ok("2".into())).is_err());
    assert_eq!((disk.listing(), disk.read("a")), (before, "1".into()));
    assert!(disk.volume.holds(&old));
}

#[test]
fn what_a_kill_left_behind_is_cleaned_up() {
    let disk = TestDisk::new();
    let digest = disk.publish(&[("a", "1"), ("b", "2")]);
    let before = disk.listing();
    fs::create_dir_all(disk.path("..staging/half")).unwrap();
    symlink("..0123456789ab.abcdef", disk.path("..data_tmp")).unwrap();
    symlink("..data/new", disk.path("new")).unwrap();
    assert!(!disk.volume.holds(&digest));
    disk.publish(&[("a", "1"), ("b", "2")]);
    assert!(disk.listing() == before && disk.volume.holds(&digest));
}

#[test]
fn files_of_others_are_never_touched() {
    let disk = TestDisk::new();
    fs::create_dir(disk.path("..backup")).unwrap();
    fs::create_dir(disk.path("theirs")).unwrap();
    fs::write(disk.path("theirs/x"), "kept").unwrap();
    symlink("nowhere", disk.path("link")).unwrap();
    let digest = disk.publish(&[("a", "1")]);
    for name in ["theirs", "link"] {
        let error = disk.publish_as(&digest, &text_files(&[("a", "2"), (name, "")])).unwrap_err();
        assert!(error.to_string().contains(name), "{error}");
    }
    disk.volume.prune().unwrap();
    assert_eq!(disk.listing(), names(&["..backup", "..data", digest.short(), "a", "link", "theirs"]));
    assert_eq!((disk.read("a"), disk.read("theirs/x")), ("1".into(), "kept".into()));
}

#[test]
fn another_programs_data_link_is_left_alone() {
    let disk = TestDisk::new();
    symlink("..2031_01_02_03_04_05.1", disk.path("..data")).unwrap();
    assert!(disk.publish_as(&Manifest::default().digest(), &Files::new()).is_err());
    assert_eq!(disk.listing(), names(&["..data"]));
}

#[test]
fn empty_folders_made_for_a_mount_give_way_or_stay() {
    let disk = TestDisk::new();
    fs::create_dir_all(disk.path("sub/path")).unwrap();
    fs::create_dir(disk.path("nested")).unwrap();
    let digest = disk.publish(&[("sub/path", "1")]);
    assert!(disk.read("sub/path") == "1" && disk.path("nested").is_dir() && disk.volume.holds(&digest));
}

#[test]
fn mount_points_outlive_swaps_and_hide_the_files_at_their_paths() {
    let disk = TestDisk::mounting(
        false,
        &[("tls", "folder"), ("key", "file"), ("made", "unknown"), ("conf.d/secret", "file")],
    );
    let inodes = || ["tls", "key", "..data"].map(|path| disk.path(path).symlink_metadata().unwrap().ino());
    disk.publish(&[]);
    let before = ["tls", "key"].map(|path| disk.path(path).metadata().unwrap().ino());
    for files in [&[("tls/x", "1"), ("key", "1"), ("conf.d/secret", "1"), ("conf.d/a", "1")][..], &[("b", "2")]] {
        disk.publish(files);
        let published = inodes();
        assert!(disk.publish_as(&Manifest::default().digest(), &text_files(&[("conf.d", "a file")])).is_err());
        disk.publish(files);
        assert!(inodes() == published && published[..2] == before);
        assert!(disk.read("key").is_empty() && !disk.path("tls/x").exists());
        for path in ["made", "conf.d/secret"] {
            let target = fs::read_link(disk.path("..data").join(path)).unwrap();
            assert_eq!(target, Path::new("/.cmset-mounts/web").join(path));
        }
        assert!(disk.listing().is_superset(&names(&["made", "conf.d"])));
    }
    assert!(disk.read("b") == "2" && !disk.path("conf.d/a").exists());
}

#[test]
fn a_file_that_another_mount_shows_is_not_hidden() {
    let disk = TestDisk::mounting(true, &[("app.conf", "file"), ("tls", "folder")]);
    disk.publish(&[("app.conf", "a template")]);
    assert!(disk.read("app.conf") == "a template" && disk.path("tls").symlink_metadata().unwrap().is_dir());
    disk.publish(&[("tls/late", "")]);
    assert!(disk.path("..data/app.conf").is_symlink() && !disk.path("tls/late").exists());
}

#[test]
fn going_back_to_the_outgoing_folder_deletes_none() {
    let disk = TestDisk::new();
    let folder = || disk.path("..data").canonicalize().unwrap();
    disk.publish(&[("a", "1")]);
    let first = folder();
    disk.publish(&[("b", "2")]);
    let second = folder();
    let digest = disk.publish(&[("a", "1")]);
    assert!(folder() == first && second.join("b").exists() && disk.volume.holds(&digest));
}

#[test]
fn a_manifest_cannot_write_outside() {
    let disk = TestDisk::new();
    assert!(disk.publish_as(&Manifest::default().digest(), &text_files(&[("a/../../b", "")])).is_err());
    assert_eq!(disk.listing(), names(&[]));
}

#[test]
fn a_reader_never_sees_two_revisions_mixed() {
    let (disk, done) = (TestDisk::new(), AtomicBool::new(false));
    disk.publish(&[("a", "start"), ("d/b", "start")]);
    std::thread::scope(|scope| {
        let reader = scope.spawn(|| {
            let mut pairs = 0;
            while !done.load(Ordering::Relaxed) {
                let folder = disk.root.path().join(fs::read_link(disk.path("..data")).unwrap());
                // A reader that is two revisions behind finds its folder gone, never changed.
                if let (Ok(a), Ok(b)) = (fs::read(folder.join("a")), fs::read(folder.join("d/b"))) {
                    assert!(a == b && !a.is_empty());
                    pairs += 1;
                }
            }
            pairs
        });
        for text in (0..100).map(|round| round.to_string()) {
            disk.publish(&[("a", &text), ("d/b", &text)]);
        }
        done.store(true, Ordering::Relaxed);
        assert!(reader.join().unwrap() > 0);
    });
}

#[test]
fn an_atomic_write_replaces_the_file_and_its_leftover() {
    let disk = TestDisk::new();
    fs::write(disk.path("state.json.tmp"), "half").unwrap();
    write_atomically(&disk.path("state.json"), b"1").unwrap();
    write_atomically(&disk.path("state.json"), b"2").unwrap();
    assert_eq!((disk.listing(), disk.read("state.json")), (names(&["state.json"]), "2".into()));
}
