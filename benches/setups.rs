//! The servers that are compared, and the cores that they run on.

use std::sync::LazyLock;

use core_affinity::CoreId;
use harness::{Server, write_file};

pub const STOCK: &str = "shared_preload_libraries = ''";
pub const DEFAULTS: &str = "shared_preload_libraries = 'pg_waitaccum'";
/// Query ids, and the same hooks as ours with nothing in them.
pub const EMPTY_HOOKS: &str = "shared_preload_libraries = 'passthrough'";
pub const STATEMENTS: &str = "shared_preload_libraries = 'pg_stat_statements'";
/// What a user would run in place of pg_waitaccum.
pub const STATEMENTS_AND_SAMPLING: &str = "
    shared_preload_libraries = 'pg_stat_statements, pg_wait_sampling'
    track_io_timing = on
    log_lock_waits = on";

/// The label and the name of each library whose pages and instructions are counted.
pub const LIBRARIES: [(&str, &str); 3] = [
    ("pg_waitaccum", "pg_waitaccum"),
    ("empty hooks", "passthrough"),
    ("pg_stat_statements", "pg_stat_statements"),
];

static CORES: LazyLock<Vec<CoreId>> = LazyLock::new(|| core_affinity::get_core_ids().unwrap());

/// Where servers and pgbench run.
#[derive(Clone, Copy)]
pub enum Cores {
    /// They share one. On another core, a client would add the noise of waking that core.
    One,
    All,
}

impl Cores {
    /// Processes that `start` spawns inherit these cores.
    pub fn run<T>(self, start: impl FnOnce() -> T) -> T {
        match self {
            Self::One => on_server_core(start),
            Self::All => {
                use_all_cores();
                start()
            }
        }
    }
}

/// New servers for each round, each on another's data and in another order, so that no lucky layout lasts.
pub fn launch_all<const N: usize>(
    servers: &mut [Server; N],
    contenders: [&str; N],
    round: usize,
    cores: Cores,
) {
    servers.rotate_left(2);
    for index in (0..N).map(|turn| (round + turn) % N) {
        // The file is replaced, so that no setting of the previous contender stays.
        write_file(&servers[index].data().join("postgresql.auto.conf"), contenders[index]);
        cores.run(|| servers[index].launch());
    }
}

/// Processes that `start` spawns inherit the first core. The caller goes on on the last, with the clients.
pub fn on_server_core<T>(start: impl FnOnce() -> T) -> T {
    assert!(core_affinity::set_for_current(CORES[0]));
    let started = start();
    assert!(core_affinity::set_for_current(CORES[CORES.len() - 1]));
    started
}

/// Undoes [`on_server_core`] for the caller, and for the threads and processes that it starts from now on.
pub fn use_all_cores() {
    // SAFETY: an empty set is all zeros, and the size is that of the set.
    unsafe {
        let mut cores: libc::cpu_set_t = std::mem::zeroed();
        CORES.iter().for_each(|core| libc::CPU_SET(core.id, &mut cores));
        assert_eq!(libc::sched_setaffinity(0, size_of_val(&cores), &cores), 0);
    }
}
