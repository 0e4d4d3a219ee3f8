//! Finds the folders of the control groups that can limit a process's CPU time.

use std::fs;
use std::path::{Path, PathBuf};

pub const ROOT: &str = "/sys/fs/cgroup";

pub struct Group {
    /// It need not exist. Inside a container, the group's own folder may be the root, whatever its path says.
    pub folder: PathBuf,
    pub is_version_2: bool,
}

/// The kernel's list of them.
pub fn groups_of(pid: u32) -> String {
    fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap_or_default()
}

/// Those that are `listed`, each followed by those above it.
pub fn groups(root: &Path, listed: &str) -> impl Iterator<Item = Group> {
    let listed = listed.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
    listed.filter(|(controllers, _)| controllers.split(',').any(|name| ["", "cpu"].contains(&name))).flat_map(
        move |(controllers, path)| {
            let is_version_2 = controllers.is_empty();
            let top = root.join(if is_version_2 { "" } else { "cpu" });
            let paths = Path::new(path.trim_start_matches('/')).ancestors();
            paths.map(move |path| Group { folder: top.join(path), is_version_2 })
        },
    )
}

#[cfg(all(test, not(loom)))]
pub mod tests {
    use super::*;

    /// A folder with these files and contents.
    pub fn tree(files: &[(&str, &str)]) -> tempfile::TempDir {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in files {
            fs::create_dir_all(root.path().join(path).parent().unwrap()).unwrap();
            fs::write(root.path().join(path), text).unwrap();
        }
        root
    }
}
