//! Which paths a revision may hold.

/// The longest file name that Linux file systems take.
const MAX_NAME: usize = 255;
/// Leaves room for the mount's own path below Linux's 4,096 bytes.
pub const MAX_PATH: usize = 3072;

/// The folders above `path`, outermost first: `a` and `a/b` for `a/b/c`.
pub fn folders_of(path: &str) -> impl DoubleEndedIterator<Item = &str> {
    path.match_indices('/').map(|(end, _)| &path[..end])
}

/// Checks that a file at `path` stays inside a volume and clear of the volume's own names.
pub fn check_path(path: &str) -> Result<(), String> {
    let problem = if path.len() > MAX_PATH {
        let start = &path[..path.floor_char_boundary(80)];
        return Err(format!("the path that starts with {start:?} is longer than {MAX_PATH} bytes"));
    } else if path.contains('\0') {
        "holds a NUL byte"
    } else if path.split('/').any(|name| matches!(name, "" | "." | "..")) {
        "is not a plain relative path"
    } else if path.starts_with("..") {
        "starts with \"..\", which is kept for the mount's own use; rename or exclude it"
    } else if path.split('/').any(|name| name.len() > MAX_NAME) {
        "has a name of more than 255 bytes; rename or exclude it"
    } else {
        return Ok(());
    };
    Err(format!("{path:?} {problem}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_cannot_leave_the_volume_or_take_its_names() {
        for path in ["", "/a", "a/", "a//b", "./a", "a/../b", "..", "..data", "..x/a", "a\0", &"n".repeat(256)] {
            assert!(check_path(path).is_err(), "{path:?}");
        }
        for path in [".env", "a/..b", "a..", "my notes\n", "設定/x", &"n".repeat(255)] {
            assert_eq!(check_path(path), Ok(()));
        }
    }
}
