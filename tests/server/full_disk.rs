//! Makes the history worker's writes fail, as on a full disk, by limiting the size of its files.

use std::fs;
use std::path::PathBuf;

use harness::{Server, eventually, output_of, program, unprivileged};

use crate::history::{folder, worker_pid};

pub struct Disk<'a> {
    server: &'a Server,
    pub worker: i32,
}

impl<'a> Disk<'a> {
    pub fn launch(server: &'a mut Server) -> (&'a Server, Self) {
        // Beyond its limit on the size of files, a process is signalled unless it ignores that.
        let mut command = unprivileged("env");
        command.arg("--ignore-signal=XFSZ").arg(program("postgres").get_program());
        server.launch_with(command);
        (server, Self { server, worker: worker_pid(server) })
    }

    pub fn fill(&self) {
        self.limit("50");
    }

    pub fn free(&self) {
        self.limit("unlimited");
    }

    /// A period that ends while the disk is full is lost, and leaves an empty file.
    pub fn await_lost_period(&self) {
        let is_empty_segment = |path: PathBuf| {
            path.extension().is_some_and(|it| it == "periods")
                && path.metadata().is_ok_and(|it| it.len() == 0)
        };
        eventually(|| {
            let mut paths = fs::read_dir(folder(self.server)).unwrap().map(|entry| entry.unwrap().path());
            paths.any(is_empty_segment).then_some(()).ok_or("no period has been lost".into())
        });
    }

    fn limit(&self, bytes: &str) {
        output_of(
            unprivileged("prlimit").args([format!("--pid={}", self.worker), format!("--fsize={bytes}:")]),
        );
    }
}
