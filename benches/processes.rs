//! A server's background workers, as `/proc` shows them.

use std::fs;
use std::time::Duration;

use harness::Server;

/// The worker whose process title contains `title`, or `None` if the server has not loaded `library`.
pub fn worker(server: &Server, library: &str, title: &str) -> Option<i32> {
    let maps = fs::read_to_string(format!("/proc/{}/maps", server.pid())).unwrap_or_default();
    maps.contains(&format!("/{library}.so")).then(|| server.child_titled(title))
}

/// How long the process has run on a core.
pub fn cpu_time(pid: i32) -> Duration {
    let statistics = fs::read_to_string(format!("/proc/{pid}/schedstat")).unwrap();
    Duration::from_nanos(statistics.split(' ').next().unwrap().parse().unwrap())
}

/// The most memory that the process has had resident, shared memory included.
pub fn peak_megabytes(pid: i32) -> f64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let kilobytes = status
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:")?.trim_end_matches("kB").trim().parse::<f64>().ok());
    kilobytes.unwrap() / 1024.0
}
