//! The servers that are compared, and the cores that they run on.

use std::sync::LazyLock;

use core_affinity::CoreId;
use harness::Server;

pub const STOCK: &str = "shared_preload_libraries = ''";
pub const DEFAULTS: &str = "shared_preload_libraries = 'pg_waitaccum'";
/// Query ids, and the same hooks as ours with nothing in them.
pub const EMPTY_HOOKS: &str = "shared_preload_libraries = 'passthrough'";
pub const STATEMENTS: &str = "shared_preload_libraries = 'pg_stat_statements'";

static CORES: LazyLock<Vec<CoreId>> = LazyLock::new(|| core_affinity::get_core_ids().unwrap());

/// New servers for each round, each on another's data and in another order, so that no lucky layout lasts.
pub fn launch_all<const N: usize>(servers: &mut [Server; N], contenders: [&str; N], round: usize) {
    servers.rotate_left(2);
    for index in (0..N).map(|turn| (round + turn) % N) {
        servers[index].configure(&format!("pg_waitaccum.track = statements\n{}", contenders[index]));
        on_server_core(|| servers[index].launch());
    }
}

/// Processes that `start` spawns inherit the first core. The caller goes on on the last, with the clients.
pub fn on_server_core<T>(start: impl FnOnce() -> T) -> T {
    assert!(core_affinity::set_for_current(CORES[0]));
    let started = start();
    assert!(core_affinity::set_for_current(CORES[CORES.len() - 1]));
    started
}
