//! How many cores a process may use. The standard library's answer is rounded, and a quota often is no whole number.

use std::fs;
use std::path::Path;

/// By its affinity, and by the quotas of its control group and those above that.
pub fn cores(pid: u32) -> Option<f64> {
    // SAFETY: an empty set is all zeros, and the call fills no more than its size.
    let allowed = unsafe {
        let mut set: libc::cpu_set_t = std::mem::zeroed();
        (libc::sched_getaffinity(pid as i32, size_of_val(&set), &mut set) == 0).then(|| libc::CPU_COUNT(&set))
    };
    let groups = fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap_or_default();
    quotas(Path::new("/sys/fs/cgroup"), &groups).chain(allowed.map(f64::from)).reduce(f64::min)
}

/// Inside a container, the group's own folder may be the root, whatever its path says.
fn quotas(root: &Path, groups: &str) -> impl Iterator<Item = f64> {
    let groups = groups.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
    groups.filter(|(controllers, _)| controllers.split(',').any(|name| ["", "cpu"].contains(&name))).flat_map(
        move |(controllers, path)| {
            Path::new(path.trim_start_matches('/')).ancestors().filter_map(move |group| {
                let read = |folder: &str, name: &str| {
                    fs::read_to_string(root.join(folder).join(group).join(name)).ok()
                };
                let both = match controllers {
                    "" => read("", "cpu.max")?,
                    _ => {
                        format!("{} {}", read("cpu", "cpu.cfs_quota_us")?, read("cpu", "cpu.cfs_period_us")?)
                    }
                };
                let mut numbers = both.split_whitespace().map(str::parse::<u64>);
                Some(numbers.next()?.ok()? as f64 / numbers.next()?.ok()? as f64)
            })
        },
    )
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn quotas_of_both_versions_are_found_at_every_level() {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in [
            ("cpu.max", "max 100000\n"),
            ("pod/cpu.max", "150000 100000\n"),
            ("pod/server/cpu.max", "400000 100000\n"),
            ("cpu/cpu.cfs_quota_us", "25000\n"),
            ("cpu/cpu.cfs_period_us", "50000\n"),
            ("cpu/free/cpu.cfs_quota_us", "-1\n"),
            ("cpu/free/cpu.cfs_period_us", "100000\n"),
        ] {
            fs::create_dir_all(root.path().join(path).parent().unwrap()).unwrap();
            fs::write(root.path().join(path), text).unwrap();
        }
        let found = |groups| Vec::from_iter(quotas(root.path(), groups));
        assert_eq!(found("0::/pod/server\n"), [4.0, 1.5]);
        assert_eq!(found("3:cpuset:/pod\n2:cpu,cpuacct:/free\n0::/\n"), [0.5]);
    }
}
