//! CPU time that a container's quota, or the hypervisor, has withheld. Both only grow, and are in microseconds.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::Path;

use super::cgroups::{Group, ROOT, groups, groups_of};

/// For the process's control group and each above it, since the quota of any of them can be the one that throttles.
pub fn throttled_micros(pid: u32) -> Vec<u64> {
    throttled(Path::new(ROOT), &groups_of(pid))
}

fn throttled(root: &Path, listed: &str) -> Vec<u64> {
    let read = |Group { folder, is_version_2 }| {
        let (name, per_micro) = if is_version_2 { ("throttled_usec ", 1) } else { ("throttled_time ", 1000) };
        let text = fs::read_to_string(folder.join("cpu.stat")).ok()?;
        Some(text.lines().find_map(|line| line.strip_prefix(name))?.parse::<u64>().ok()? / per_micro)
    };
    groups(root, listed).filter_map(read).collect()
}

/// Of all the machine's cores together.
pub fn stolen_micros() -> Option<u64> {
    let first = BufReader::new(File::open("/proc/stat").ok()?).lines().next()?.ok()?;
    // SAFETY: it has no precondition.
    let ticks_per_second = u64::try_from(unsafe { libc::sysconf(libc::_SC_CLK_TCK) }).ok()?;
    (first.split_whitespace().nth(8)?.parse::<u64>().ok()? * 1_000_000).checked_div(ticks_per_second)
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;
    use crate::os::cgroups::tests::tree;

    #[test]
    fn throttling_is_found_in_both_versions_and_a_group_that_does_not_tell_has_none() {
        let root = tree(&[
            ("cpu.stat", "usage_usec 9\n"),
            ("pod/cpu.stat", "usage_usec 9\nnr_throttled 2\nthrottled_usec 1500\n"),
            ("pod/server/cpu.stat", "throttled_usec 0\n"),
            ("cpu/old/cpu.stat", "nr_periods 4\nthrottled_time 7000000\n"),
        ]);
        assert_eq!(throttled(root.path(), "0::/pod/server\n"), [0, 1500]);
        assert_eq!(throttled(root.path(), "2:cpu,cpuacct:/old\n0::/\n"), [7000]);
    }
}
