//! CPU time that a container's quota or the hypervisor has withheld, and that nobody has used. All only grow, and are in microseconds.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::Path;

use super::cgroups::{Group, ROOT, groups, groups_of};
use super::cores::allowed_cores;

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

/// What the kernel counts for the cores.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct MachineTimes {
    /// Of all the machine's cores together.
    pub stolen: Option<u64>,
    /// Of the cores that the process may use.
    pub idle: Option<u64>,
}

impl MachineTimes {
    pub fn of(pid: u32) -> Self {
        let lines = File::open("/proc/stat")
            .into_iter()
            .flat_map(|file| BufReader::new(file).lines())
            .map_while(Result::ok);
        // SAFETY: it has no precondition.
        let ticks_per_second = unsafe { libc::sysconf(libc::_SC_CLK_TCK) };
        Self::parse(
            lines,
            &allowed_cores(pid).unwrap_or_default(),
            1_000_000 / ticks_per_second.max(1) as u64,
        )
    }

    fn parse(lines: impl Iterator<Item = String>, cores: &[usize], micros_per_tick: u64) -> Self {
        let mut times = Self::default();
        for line in lines.take_while(|line| line.starts_with("cpu")) {
            let fields = Vec::from_iter(line.split_whitespace());
            let micros = |index: usize| Some(fields.get(index)?.parse::<u64>().ok()? * micros_per_tick);
            match fields[0]["cpu".len()..].parse() {
                Err(_) => times.stolen = micros(8),
                // A core that waits for I/O is idle too.
                Ok(core) if cores.contains(&core) => {
                    *times.idle.get_or_insert(0) += [4, 5].into_iter().filter_map(micros).sum::<u64>()
                }
                Ok(_) => {}
            }
        }
        times
    }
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

    #[test]
    fn only_the_cores_that_may_be_used_count_as_idle() {
        let text = "cpu  1 2 3 30 3 6 7 8 0 0\ncpu0 1 1 1 10 1 1 1 4 0 0\ncpu1 0 1 2 20 2 5 6 4 0 0\nintr 9";
        let times = MachineTimes::parse(text.lines().map(String::from), &[1], 10_000);
        assert_eq!(times, MachineTimes { stolen: Some(80_000), idle: Some(220_000) });
    }
}
