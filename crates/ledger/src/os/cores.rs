//! How many cores a process may use. The standard library's answer is rounded, and a quota often is no whole number.

use std::fs;
use std::path::Path;

use super::cgroups::{Group, ROOT, groups, groups_of};

/// By its affinity, and by the quotas of its control group and those above that.
pub fn cores(pid: u32) -> Option<f64> {
    let allowed = allowed_cores(pid).map(|numbers| numbers.len() as u32);
    quotas(Path::new(ROOT), &groups_of(pid)).chain(allowed.map(f64::from)).reduce(f64::min)
}

/// The numbers of the cores that its affinity allows.
pub(super) fn allowed_cores(pid: u32) -> Option<Vec<usize>> {
    // SAFETY: an empty set is all zeros, the call fills no more than its size, and it has that many bits.
    unsafe {
        let mut set: libc::cpu_set_t = std::mem::zeroed();
        (libc::sched_getaffinity(pid as i32, size_of_val(&set), &mut set) == 0)
            .then(|| (0..8 * size_of_val(&set)).filter(|&core| libc::CPU_ISSET(core, &set)).collect())
    }
}

fn quotas(root: &Path, listed: &str) -> impl Iterator<Item = f64> {
    groups(root, listed).filter_map(|Group { folder, is_version_2 }| {
        let read = |name: &str| fs::read_to_string(folder.join(name)).ok();
        let both = match is_version_2 {
            true => read("cpu.max")?,
            false => format!("{} {}", read("cpu.cfs_quota_us")?, read("cpu.cfs_period_us")?),
        };
        let mut numbers = both.split_whitespace().map(str::parse::<u64>);
        Some(numbers.next()?.ok()? as f64 / numbers.next()?.ok()? as f64)
    })
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;
    use crate::os::cgroups::tests::tree;

    #[test]
    fn quotas_of_both_versions_are_found_at_every_level() {
        let root = tree(&[
            ("cpu.max", "max 100000\n"),
            ("pod/cpu.max", "150000 100000\n"),
            ("pod/server/cpu.max", "400000 100000\n"),
            ("cpu/cpu.cfs_quota_us", "25000\n"),
            ("cpu/cpu.cfs_period_us", "50000\n"),
            ("cpu/free/cpu.cfs_quota_us", "-1\n"),
            ("cpu/free/cpu.cfs_period_us", "100000\n"),
        ]);
        let found = |groups| Vec::from_iter(quotas(root.path(), groups));
        assert_eq!(found("0::/pod/server\n"), [4.0, 1.5]);
        assert_eq!(found("3:cpuset:/pod\n2:cpu,cpuacct:/free\n0::/\n"), [0.5]);
    }
}
