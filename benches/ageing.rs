//! Gives statements the totals that they would have on a server that has run for a long time.
//!
//! A backend flushes to a statement's shared row whenever it has collected a fraction of the time that
//! the row holds. So a new row is written often, and how often depends on the machine's load. Waiting
//! until that is rare would take many minutes under Valgrind. Instead, the statements first run with a
//! clock that is 100,000 times too fast, and the server saves their totals when it stops.

use std::path::Path;

use harness::{Server, Shutdown, program};

use crate::tables;

/// A stopped server that has the ten tables, and on which `load` has run. It preloads `libraries`.
pub fn aged_server(libraries: &str, load: impl FnOnce(&Server)) -> Server {
    let mut server =
        Server::create(&format!("shared_buffers = 128MB\nshared_preload_libraries = '{libraries}'"));
    let folder = std::env::var_os("WAITACCUM_LIBDIR").expect("WAITACCUM_LIBDIR is not set; run make bench");
    let mut postgres = program("postgres");
    postgres.env("LD_PRELOAD", Path::new(&folder).join("fastclock.so"));
    postgres.args(["-c", "pg_waitaccum.clock=clock_gettime", "-c", "pg_waitaccum.history_interval=0"]);
    server.launch_with(postgres);
    tables::create(&server);
    load(&server);
    if libraries.contains("pg_waitaccum") {
        let micros = server.connect().sum("pg_stat_waitaccum_statements").times;
        assert!(micros > 600_000_000, "the fast clock had no effect: statements took {micros} us");
    }
    server.stop(Shutdown::Fast);
    server
}
