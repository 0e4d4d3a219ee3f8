//! A pgbench that can be stopped and continued, and that logs when each transaction ends.

use std::fs;
use std::process::{Child, Stdio};
use std::time::Duration;

use harness::{Server, eventually, signal};

use crate::processes;

pub struct Load {
    pgbench: Child,
    log: String,
    /// pg_wait_sampling's collector, if the server has one. It runs only while pgbench does, or else
    /// every contender would pay for it. It samples every 10 ms, and so does its usual work in a slice.
    sampler: Option<i32>,
}

impl Load {
    /// Returns it stopped, after it has run for `warm_up`.
    pub fn start(server: &Server, arguments: &str, warm_up: Duration) -> Self {
        let prefix = server.folder().join("ends").display().to_string();
        let pgbench = (server.client("pgbench").args(["-n", "-T", "600", "--log", "--log-prefix", &prefix]))
            .args(arguments.split_whitespace())
            .stdout(Stdio::null())
            .spawn()
            .unwrap();
        let log = format!("{prefix}.{}", pgbench.id());
        eventually(|| {
            fs::metadata(&log).ok().filter(|log| log.len() > 0).ok_or("pgbench logs nothing".into())
        });
        std::thread::sleep(warm_up);
        let sampler = processes::worker(server, "pg_wait_sampling", "pg_wait_sampling collector");
        let load = Self { pgbench, log, sampler };
        load.pause();
        load
    }

    pub fn pause(&self) {
        self.processes().for_each(|pid| signal(pid, libc::SIGSTOP));
    }

    pub fn resume(&self) {
        self.processes().for_each(|pid| signal(pid, libc::SIGCONT));
    }

    /// The time at which each transaction ended, since 1970.
    pub fn finish(mut self) -> Vec<Duration> {
        // The alarm is how pgbench learns that its time is up.
        signal(self.pgbench.id() as i32, libc::SIGALRM);
        self.resume();
        let status = self.pgbench.wait().unwrap();
        assert!(status.success(), "pgbench ended with {status}");
        let end = |line: &str| {
            let fields: Vec<u64> = line.split(' ').map(|field| field.parse().unwrap()).collect();
            Duration::from_secs(fields[4]) + Duration::from_micros(fields[5])
        };
        let ends = fs::read_to_string(&self.log).unwrap().lines().map(end).collect();
        fs::remove_file(&self.log).unwrap();
        ends
    }

    fn processes(&self) -> impl Iterator<Item = i32> {
        self.sampler.into_iter().chain([self.pgbench.id() as i32])
    }
}
