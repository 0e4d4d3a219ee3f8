//! Counts a backend's instructions with Valgrind's Callgrind.
//!
//! If `WAITACCUM_PROFILES` names a folder, the profile behind each count is kept there, for
//! `callgrind_annotate`. The file's name ends with the number of transactions that it covers.

use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};

use harness::{Server, bindir, signal, unprivileged};

use crate::ageing::aged_server;
use crate::client::Client;

/// Whenever the backend enters this function, Callgrind writes a profile and starts again from zero.
const MARKER: &str = "pg_postmaster_start_time";

/// The statements of one transaction. It is given the number of its turn.
pub type Transaction = Box<dyn Fn(&mut Client, usize)>;

/// A kind of transaction whose instructions are counted.
pub struct Case {
    /// Names the profile.
    pub name: String,
    /// How many transactions run before those that are counted.
    pub warm_up: usize,
    pub counted: usize,
    pub transaction: Transaction,
}

impl Case {
    fn run(&self, client: &mut Client, turns: Range<usize>) {
        turns.for_each(|turn| (self.transaction)(client, turn));
    }
}

/// The mean instructions of a transaction of each case, on a server that has loaded `library` unless
/// that is empty. The server has the ten tables, and whatever the SQL in `setup` creates.
pub fn count<const N: usize>(library: &str, setup: &str, cases: [Case; N]) -> [f64; N] {
    let (label, libraries) = match library {
        "" => ("stock", "waitlab".into()),
        _ => (library, format!("waitlab, {library}")),
    };
    let mut backend = Backend::start(aged_server(&libraries, |server| {
        let mut client = Client::connect(server);
        client.run(setup);
        cases.iter().for_each(|case| case.run(&mut client, 0..case.warm_up + case.counted));
    }));
    // Every profile includes the statement that calls the marker. Its first runs fill caches.
    let [.., marker] = [(); 4].map(|()| instructions_in(&backend.write_profile()));
    cases.map(|case| {
        case.run(&mut backend.client, 0..case.warm_up);
        backend.write_profile();
        // The median, because a run is so short that a rare event, such as sending the texts again, would distort it.
        let mut profiles = [(); 3].map(|()| {
            case.run(&mut backend.client, case.warm_up..case.warm_up + case.counted);
            backend.write_profile()
        });
        profiles.sort_by_key(|profile| instructions_in(profile) as u64);
        let [_, profile, _] = profiles;
        if let Some(folder) = std::env::var_os("WAITACCUM_PROFILES").map(PathBuf::from) {
            fs::create_dir_all(&folder).unwrap();
            fs::copy(&profile, folder.join(format!("{label}.{}.{}", case.name, case.counted))).unwrap();
        }
        (instructions_in(&profile) - marker) / case.counted as f64
    })
}

struct Backend {
    client: Client,
    server: Server,
    wal_writer: i32,
    profiles_written: usize,
}

impl Backend {
    fn start(mut server: Server) -> Self {
        // Valgrind's processor does not promise a steady cycle counter, so the default would not choose it.
        server.configure(&format!("pg_waitaccum.clock = {}", harness::counter()));
        // It then counts nested statements, as we do by default.
        server.configure("pg_stat_statements.track = all");
        let mut valgrind = unprivileged("valgrind");
        valgrind.args(["--tool=callgrind", "--quiet", &format!("--dump-before={MARKER}")]);
        // The server flushes its statistics once a second, which would make the count depend on speed.
        valgrind.args(["--toggle-collect=pgstat_report_stat", "--collect-atstart=yes"]);
        valgrind.arg(format!("--callgrind-out-file={}/callgrind.%p", server.folder().display()));
        valgrind.arg(bindir().join("postgres"));
        server.launch_with(valgrind);
        // It would clear some of the WAL's buffers, and chance would decide which are left to the backend.
        let sleeping = "FROM pg_stat_activity WHERE wait_event = 'WalWriterMain'";
        let mut session = server.connect();
        session.wait_until(&format!("EXISTS (SELECT {sleeping})"));
        let wal_writer = session.value(&format!("SELECT pid {sleeping}"));
        signal(wal_writer, libc::SIGSTOP);
        Self { client: Client::connect(&server), server, wal_writer, profiles_written: 0 }
    }

    /// Returns the profile of all that the backend has done since the previous one.
    fn write_profile(&mut self) -> PathBuf {
        self.client.run(&format!("SELECT {MARKER}()"));
        self.profiles_written += 1;
        self.server.folder().join(format!("callgrind.{}.{}", self.client.pid, self.profiles_written))
    }
}

impl Drop for Backend {
    fn drop(&mut self) {
        signal(self.wal_writer, libc::SIGCONT);
    }
}

fn instructions_in(profile: &Path) -> f64 {
    let profile = fs::read_to_string(profile).unwrap();
    profile.lines().find_map(|line| line.strip_prefix("totals: ")?.parse().ok()).unwrap()
}
