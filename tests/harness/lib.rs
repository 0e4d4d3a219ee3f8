//! Throwaway servers for tests and benchmarks. `scripts/with-server.sh` stages the
//! installation that they run from, and names it in `WAITACCUM_BINDIR`.

mod server;
mod session;
mod witnessed;

use std::fs;
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::time::{Duration, Instant};

pub use server::{PATIENT_READERS, Server, Shutdown};
pub use session::{Amount, Running, Session};
use tempfile::TempDir;
pub use witnessed::{Calls, Witnessed};

const NOBODY: u32 = 65534;

pub fn bindir() -> PathBuf {
    std::env::var_os("WAITACCUM_BINDIR").expect("WAITACCUM_BINDIR is not set; run make test").into()
}

pub fn major() -> u32 {
    std::env::var("WAITACCUM_MAJOR").expect("WAITACCUM_MAJOR is not set; run make test").parse().unwrap()
}

/// The server's name for its processor's counter.
pub fn counter() -> &'static str {
    let architecture = std::env::var("WAITACCUM_ARCHITECTURE").unwrap_or(std::env::consts::ARCH.into());
    if architecture == "aarch64" { "cntvct" } else { "rdtsc" }
}

pub fn is_root() -> bool {
    // SAFETY: geteuid has no precondition.
    unsafe { libc::geteuid() == 0 }
}

/// A command that runs as an account that PostgreSQL accepts, untouched by the caller's `PG` variables.
pub fn unprivileged(program: impl AsRef<Path>) -> Command {
    let mut command = Command::new(program.as_ref());
    for (name, _) in std::env::vars().filter(|(name, _)| name.starts_with("PG")) {
        command.env_remove(name);
    }
    command.current_dir("/").env("LC_ALL", "C");
    if is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    command
}

/// One of the server's own programs.
pub fn program(name: &str) -> Command {
    unprivileged(bindir().join(name))
}

/// Gives `path` to the account that servers run as.
pub fn hand_over(path: &Path) {
    if is_root() {
        chown(path, Some(NOBODY), Some(NOBODY)).unwrap();
    }
}

pub fn write_file(path: &Path, contents: impl AsRef<[u8]>) {
    fs::write(path, contents).unwrap();
    hand_over(path);
}

pub fn scratch_folder() -> TempDir {
    let folder = tempfile::Builder::new().prefix("waitaccum").tempdir().unwrap();
    hand_over(folder.path());
    folder
}

/// Runs a command that must succeed, and returns its standard output.
#[track_caller]
pub fn output_of(command: &mut Command) -> String {
    let Output { status, stdout, stderr } =
        command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let stdout = String::from_utf8_lossy(&stdout).into_owned();
    assert!(status.success(), "{command:?}: {status}\n{stdout}{}", String::from_utf8_lossy(&stderr));
    stdout
}

pub fn signal(pid: i32, signal: i32) {
    // SAFETY: kill has no precondition.
    assert_eq!(unsafe { libc::kill(pid, signal) }, 0, "signal {signal} to {pid}");
}

/// Returns once the process sleeps, as in a system call that waits, or has ended.
#[track_caller]
fn await_sleep(pid: i32) {
    eventually(|| {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
        require!(!status.contains("State:\tR") && !status.contains("State:\tD"), "{status}");
        Ok(())
    });
}

/// Confines a process to the first of the cores that this one may use.
pub fn pin(pid: i32) {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let allowed = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:")).unwrap();
    output_of(unprivileged("taskset").args([
        "-pc",
        allowed.trim().split([',', '-']).next().unwrap(),
        &pid.to_string(),
    ]));
}

/// Tries until `attempt` succeeds. The deadline is only there to end a test that never will.
#[track_caller]
pub fn eventually<T>(mut attempt: impl FnMut() -> Result<T, String>) -> T {
    let start = Instant::now();
    loop {
        match attempt() {
            Ok(value) => return value,
            Err(problem) => assert!(start.elapsed() < Duration::from_secs(60), "never came right: {problem}"),
        }
        std::thread::sleep((start.elapsed() / 20).clamp(Duration::from_millis(1), Duration::from_millis(10)));
    }
}

/// For use inside [`eventually`].
#[macro_export]
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        match $condition {
            true => {}
            false => return Err(format!($($message)+)),
        }
    };
}
