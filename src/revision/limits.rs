//! How large a revision may be.

use serde::{Deserialize, Serialize};

use super::{Files, check_path, folders_of, format_size, parse_size};
use crate::api::{SourceError, SourceReason};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::Args)]
pub struct Limits {
    /// The most that the files of one revision may add up to
    #[arg(long = "max-revision-size", value_name = "SIZE", default_value = "32MiB", value_parser = parse_size)]
    pub max_size: u64,
    /// The most files in one revision
    #[arg(long = "max-revision-files", value_name = "COUNT", default_value = "10000")]
    pub max_files: usize,
    /// The most levels in a file's path
    #[arg(long = "max-revision-depth", value_name = "LEVELS", default_value = "32")]
    pub max_depth: usize,
    /// The most that is downloaded and cached of one repository
    #[arg(long, value_name = "SIZE", default_value = "2GiB", value_parser = parse_size)]
    pub max_repository_size: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self { max_size: 32 << 20, max_files: 10_000, max_depth: 32, max_repository_size: 2 << 30 }
    }
}

impl Limits {
    /// Checks that the files are within the limits and can be written to a volume.
    pub fn check(&self, files: &Files) -> Result<(), SourceError> {
        self.check_count(files.len())?;
        let mut size = 0;
        for (path, file) in files {
            check_path(path).map_err(|problem| SourceReason::InvalidContent.because(problem))?;
            self.check_depth(path)?;
            size += file.bytes.len() as u64;
            self.check_size(size, path)?;
            if let Some(folder) = folders_of(path).find(|folder| files.contains_key(*folder)) {
                let message = format!("{folder:?} is both a file and the folder of {path:?}; rename one of them");
                return Err(SourceReason::InvalidContent.because(message));
            }
        }
        Ok(())
    }

    pub fn check_count(&self, count: usize) -> Result<(), SourceError> {
        if count <= self.max_files {
            return Ok(());
        }
        Err(too_large(format!("the revision has more than {} files", self.max_files), "--max-revision-files"))
    }

    /// `total` is the size of the files so far, of which `path` is the last.
    pub fn check_size(&self, total: u64, path: &str) -> Result<(), SourceError> {
        if total <= self.max_size {
            return Ok(());
        }
        let limit = format_size(self.max_size);
        Err(too_large(format!("with {path:?} the revision is larger than {limit}"), "--max-revision-size"))
    }

    pub fn check_depth(&self, path: &str) -> Result<(), SourceError> {
        if path.split('/').count() <= self.max_depth {
            return Ok(());
        }
        Err(too_large(format!("{path:?} is more than {} levels deep", self.max_depth), "--max-revision-depth"))
    }
}

fn too_large(problem: String, flag: &str) -> SourceError {
    SourceReason::TooLarge.because(format!("{problem}; leave files out, or raise {flag}"))
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;
    use crate::revision::text_files;

    #[test]
    fn the_flags_default_to_the_default_limits() {
        #[derive(Parser)]
        struct Flags {
            #[command(flatten)]
            limits: Limits,
        }
        assert_eq!(Flags::parse_from(["cmset"]).limits, Limits::default());
    }

    #[test]
    fn each_limit_admits_its_value_and_names_its_flag_beyond() {
        let limits = Limits { max_size: 4, max_files: 2, max_depth: 2, ..Limits::default() };
        assert_eq!(limits.check(&text_files(&[("a/b", "12"), ("c", "34")])), Ok(()));
        for (files, flag) in [
            (&[("a", "12345")][..], "--max-revision-size"),
            (&[("a", ""), ("b", ""), ("c", "")], "--max-revision-files"),
            (&[("a/b/c", "")], "--max-revision-depth"),
        ] {
            let error = limits.check(&text_files(files)).unwrap_err();
            assert!(error.reason == SourceReason::TooLarge && error.message.contains(flag), "{error}");
        }
    }

    #[test]
    fn a_name_cannot_be_both_file_and_folder() {
        let error = Limits::default().check(&text_files(&[("a", ""), ("a.txt", ""), ("a/b", "")])).unwrap_err();
        assert_eq!(error.reason, SourceReason::InvalidContent);
    }
}
