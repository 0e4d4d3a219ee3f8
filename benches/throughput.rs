//! pgbench's throughput on servers that take turns.
//!
//! A virtual machine's speed drifts by a fifth from one second to the next, which drowns any
//! comparison of whole runs. So all loads last throughout, and are stopped and continued in short slices.

use std::fs;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use harness::{Server, Shutdown, eventually, signal};

use crate::ratio::{Series, Target, report};
use crate::setups::{DEFAULTS, EMPTY_HOOKS, STATEMENTS, STOCK, launch_all, on_server_core};

const CONTENDERS: [&str; 5] = [STOCK, RECORDING_NOTHING, EMPTY_HOOKS, DEFAULTS, STATEMENTS];
const RECORDING_NOTHING: &str = "shared_preload_libraries = 'pg_waitaccum'\npg_waitaccum.track = none";
/// New connections fault on their pages, and young rows are written often. A load that lasts has neither.
const WARM_UP: Duration = Duration::from_secs(1);
const SLICE: Duration = Duration::from_millis(20);
const SLICES: usize = 20;
const ROUNDS: usize = 20;

/// One row a page, and more pages than buffers: a wait for the kernel's cache, and little else.
const SPARSE_TABLE: &str = "
    CREATE TABLE sparse WITH (fillfactor = 10) AS SELECT repeat('x', 500) FROM generate_series(1, 300);
    SELECT count(*) FROM sparse";

pub fn run(length: usize) {
    let mut servers = prepare();
    compare(&mut servers, length, "-S -M prepared", "-c 8 -S -M prepared");
    compare(&mut servers, length, "standard", "-c 8");
}

/// The standard load without the two updates for which its clients queue.
pub fn run_uncontended(length: usize) {
    compare(&mut prepare(), length, "-N", "-c 8 -N");
}

/// Loads that wait far more than those.
pub fn run_waiting(length: usize) {
    let mut servers = prepare();
    let scan = servers[0].script("scan", "SELECT count(*) FROM sparse");
    servers.iter().for_each(|server| server.configure("shared_buffers = 1MB"));
    compare(&mut servers, length, "-S, each a read from the kernel", "-c 8 -S");
    compare(&mut servers, length, "nothing but short waits", &format!("-c 2 -M prepared {scan}"));
}

/// What finding blockers costs, which history being off leaves out.
pub fn run_blocking(length: usize) {
    const WITHOUT: &str = "shared_preload_libraries = 'pg_waitaccum'\npg_waitaccum.history_interval = 0";
    const WITH: &str = "shared_preload_libraries = 'pg_waitaccum'\npg_waitaccum.history_interval = 10s";
    let mut servers = prepare();
    servers.iter().for_each(|server| server.configure("max_connections = 70"));
    let contenders = [STOCK, RECORDING_NOTHING, WITHOUT, WITH, STATEMENTS];
    let [stock, nothing, without, with, statements] = &measure(&mut servers, contenders, length, "-c 64");
    report_losses(
        "standard with 64 clients",
        &[
            ("track = none, against stock", nothing, stock, Target::None),
            ("without blockers, against stock", without, stock, Target::None),
            ("with blockers, against stock", with, stock, Target::None),
            ("pg_stat_statements, against stock", statements, stock, Target::None),
            ("with blockers, against without", with, without, Target::AtMost(1.0)),
        ],
    );
}

fn prepare() -> [Server; 5] {
    let mut first = Server::start("shared_buffers = 128MB\npg_waitaccum.save = off");
    first.pgbench("--initialize --quiet --init-steps dtgvp --scale 1");
    first.connect().run(SPARSE_TABLE);
    first.stop(Shutdown::Fast);
    CONTENDERS.map(|_| Server::copy_of(&first.data()))
}

fn measure(servers: &mut [Server; 5], contenders: [&str; 5], length: usize, arguments: &str) -> [Series; 5] {
    let mut series = contenders.map(|_| Series(Vec::new()));
    for round in 0..ROUNDS * length {
        launch_all(servers, contenders, round);
        // On another core, they would add the noise of waking it.
        let loads = on_server_core(|| servers.each_ref().map(|server| Load::start(server, arguments)));
        let rates = take_turns(loads, round);
        series.iter_mut().zip(rates).for_each(|(series, rate)| series.0.push(rate));
        servers.iter_mut().for_each(|server| _ = server.stop(Shutdown::Fast));
    }
    series
}

fn compare(servers: &mut [Server; 5], length: usize, case: &str, arguments: &str) {
    let [stock, nothing, empty, ours, statements] = &measure(servers, CONTENDERS, length, arguments);
    report_losses(
        case,
        &[
            ("track = none, against stock", nothing, stock, Target::None),
            ("empty hooks, against stock", empty, stock, Target::None),
            ("pg_waitaccum, against stock", ours, stock, Target::None),
            ("pg_stat_statements, against stock", statements, stock, Target::None),
            ("pg_waitaccum, against empty hooks", ours, empty, Target::AtMost(1.0)),
            ("pg_waitaccum, against pg_stat_statements", ours, statements, Target::AtMost(0.0)),
        ],
    );
}

fn report_losses(case: &str, pairs: &[(&str, &Series, &Series, Target)]) {
    for &(label, of, against, target) in pairs {
        let lost = Series(of.over(against).0.iter().map(|ratio| 100.0 * (1.0 - ratio)).collect());
        let error = format!("standard error {:.2}, {} rounds", lost.standard_error(), lost.0.len());
        report(&format!("Throughput lost in %, {case}: {label}"), &lost, target, &error);
    }
}

/// Each load's transactions in a second of its own slices.
fn take_turns<const N: usize>(loads: [Load; N], round: usize) -> [f64; N] {
    let now = || SystemTime::now().duration_since(UNIX_EPOCH).unwrap();
    let (start, mut given) = (now(), [Duration::ZERO; N]);
    // N is prime, so each stride visits all, and each load follows each other one as often.
    let turns = (0..SLICES).flat_map(|lap| (0..N).map(move |turn| (round + turn * (1 + lap % (N - 1))) % N));
    for turn in turns {
        let slice = Instant::now();
        loads[turn].signal(libc::SIGCONT);
        std::thread::sleep(SLICE);
        loads[turn].signal(libc::SIGSTOP);
        given[turn] += slice.elapsed();
    }
    let measured = start..now();
    let counts = loads.map(|load| load.finish().iter().filter(|end| measured.contains(end)).count());
    std::array::from_fn(|turn| counts[turn] as f64 / given[turn].as_secs_f64())
}

/// A pgbench that logs when each transaction ends.
struct Load {
    pgbench: Child,
    log: String,
}

impl Load {
    /// Returns it stopped, once it is warm.
    fn start(server: &Server, arguments: &str) -> Self {
        let prefix = server.folder().join("ends").display().to_string();
        let pgbench = (server.client("pgbench").args(["-n", "-T", "600", "--log", "--log-prefix", &prefix]))
            .args(arguments.split_whitespace())
            .stdout(Stdio::null())
            .spawn()
            .unwrap();
        let load = Self { log: format!("{prefix}.{}", pgbench.id()), pgbench };
        eventually(|| {
            fs::metadata(&load.log).ok().filter(|log| log.len() > 0).ok_or("pgbench logs nothing".into())
        });
        std::thread::sleep(WARM_UP);
        load.signal(libc::SIGSTOP);
        load
    }

    fn signal(&self, number: i32) {
        signal(self.pgbench.id() as i32, number);
    }

    fn finish(mut self) -> Vec<Duration> {
        // The alarm is how pgbench learns that its time is up.
        self.signal(libc::SIGALRM);
        self.signal(libc::SIGCONT);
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
}
