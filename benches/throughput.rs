//! The throughput that pgbench loses under each load, against a stock server and the alternatives.

use std::process::Command;
use std::time::Duration;

use harness::{Server, Shutdown, output_of};

use crate::ratio::{Series, Target, report};
use crate::setups::{Cores, DEFAULTS, EMPTY_HOOKS, STATEMENTS, STATEMENTS_AND_SAMPLING, STOCK};
use crate::tables::{self, ROWS, TABLES, read};
use crate::turns::{CONTENDERS, Schedule, Throughput, measure};

/// Targets for the points of throughput that we lose beyond those that pg_stat_statements loses.
const NO_MORE: Target = Target::AtMost(0.0);
const TWO_POINTS_MORE: Target = Target::AtMost(2.0);

/// One row a page, and more pages than buffers: a wait for the kernel's cache, and little else.
const SPARSE_TABLE: &str = "
    CREATE TABLE sparse WITH (fillfactor = 10) AS SELECT repeat('x', 500) FROM generate_series(1, 300);
    SELECT count(*) FROM sparse";

pub fn run(length: usize) {
    let (mut servers, schedule) = (prepare(1), worst_case(15 * length));
    // For each transaction, pgbench picks one of the scripts at random.
    let reads = Vec::from_iter((0..TABLES).map(|table| {
        let script = format!("\\set aid random(1, {ROWS})\n{};\n", read(table, ":aid"));
        servers[0].script(&format!("read{table}"), &script)
    }));
    let reads = format!("-c 8 -M prepared {}", reads.join(" "));
    compare(&mut servers, schedule, "-S -M prepared", "-c 8 -S -M prepared", NO_MORE);
    compare(&mut servers, schedule, "ten prepared reads", &reads, NO_MORE);
    compare(&mut servers, schedule, "standard", "-c 8", TWO_POINTS_MORE);
}

/// The standard load without the two updates for which its clients queue.
pub fn run_uncontended(length: usize) {
    compare(&mut prepare(1), worst_case(15 * length), "-N", "-c 8 -N", NO_MORE);
}

/// The standard load with long queues for its locks.
pub fn run_blocking(length: usize) {
    let (mut servers, schedule) = (prepare_for_queues(), long_queues(10 * length));
    compare(&mut servers, schedule, "standard with 64 clients", "-c 64", TWO_POINTS_MORE);
}

/// Loads that wait far more than those.
pub fn run_waiting(length: usize) {
    let (mut servers, schedule) = (prepare(1), worst_case(5 * length));
    let scan = format!("-c 2 -M prepared {}", servers[0].script("scan", "SELECT count(*) FROM sparse"));
    servers.iter().for_each(|server| server.configure("shared_buffers = 1MB"));
    compare(&mut servers, schedule, "-S, each a read from the kernel", "-c 8 -S", Target::None);
    compare(&mut servers, schedule, "nothing but short waits", &scan, Target::None);
}

/// A load like an application's: few lock waits, more data than buffers, a network and a disk.
pub fn run_ordinary(length: usize) {
    let mut servers = prepare(20);
    for server in &mut servers {
        server.configure("fsync = on");
        server.listen_on_loopback();
        // Otherwise the kernel would write the copied files during the first round.
        output_of(Command::new("sync").arg("--file-system").arg(server.data()));
    }
    let schedule = Schedule {
        cores: Cores::All,
        rounds: 10 * length,
        warm_up: Duration::from_millis(500),
        // A slice must be much longer than a commit.
        slice: Duration::from_millis(100),
        slices: 12,
    };
    compare(
        &mut servers,
        schedule,
        "standard at scale 20 with TCP and fsync",
        "-c 8 -h 127.0.0.1",
        Target::None,
    );
}

/// What the standard load gains from the settings that record less.
pub fn run_settings(length: usize) {
    let settings = ["track = none", "track = waits", "history_interval = 0"];
    let [none, waits, no_history] = settings.map(|setting| format!("{DEFAULTS}\npg_waitaccum.{setting}"));
    let contenders = [STOCK, DEFAULTS, &none, &waits, &no_history];
    let mut servers = prepare_for_queues();
    for (clients, schedule) in [(8, worst_case(10 * length)), (64, long_queues(10 * length))] {
        let [stock, others @ ..] =
            measure(&mut servers, contenders, schedule, &format!("-c {clients}")).rates;
        for (label, rates) in ["defaults"].into_iter().chain(settings).zip(others) {
            let label = format!("standard with {clients} clients, by setting: {label}");
            report_points(&label, &loss(&rates, &stock), Target::None);
        }
    }
}

/// The server and its clients share one core, so that each instruction and each context switch counts.
fn worst_case(rounds: usize) -> Schedule {
    let (warm_up, slice) = (Duration::from_millis(500), Duration::from_millis(20));
    Schedule { cores: Cores::One, rounds, warm_up, slice, slices: 32 }
}

/// 64 clients take longer to warm up.
fn long_queues(rounds: usize) -> Schedule {
    Schedule { warm_up: Duration::from_secs(1), ..worst_case(rounds) }
}

fn prepare_for_queues() -> [Server; CONTENDERS] {
    let servers = prepare(1);
    servers.iter().for_each(|server| server.configure("max_connections = 70"));
    servers
}

/// Stopped servers with the same data, at pgbench's `scale`.
fn prepare(scale: usize) -> [Server; CONTENDERS] {
    let mut first = Server::start("shared_buffers = 128MB\npg_waitaccum.save = off");
    first.pgbench(&format!("--initialize --quiet --init-steps dtgvp --scale {scale}"));
    first.connect().run(SPARSE_TABLE);
    tables::create(&first);
    first.stop(Shutdown::Fast);
    let servers = std::array::from_fn(|_| Server::copy_of(&first.data()));
    // Each load runs for a fifth of the time, so its long waits last five times as long as they otherwise would.
    // With the default thresholds, nearly every transaction of 64 clients would be recorded as a slow one.
    for (setting, default) in
        [("slow_min_wait", 100), ("slow_min_duration", 1000), ("blocking_min_wait", 100)]
    {
        let line = format!("pg_waitaccum.{setting} = {}ms", default * CONTENDERS);
        servers.iter().for_each(|server| server.configure(&line));
    }
    servers
}

fn compare(
    servers: &mut [Server; CONTENDERS],
    schedule: Schedule,
    case: &str,
    arguments: &str,
    target: Target,
) {
    let contenders = [STOCK, EMPTY_HOOKS, DEFAULTS, STATEMENTS, STATEMENTS_AND_SAMPLING];
    let Throughput { rates: [stock, others @ ..], worker } =
        measure(servers, contenders, schedule, arguments);
    let [empty, ours, statements, sampling] = others.map(|rates| loss(&rates, &stock));
    for (label, points, target) in [
        ("empty hooks", &empty, Target::None),
        ("pg_waitaccum", &ours, Target::None),
        ("pg_stat_statements", &statements, Target::None),
        ("pg_stat_statements, pg_wait_sampling, track_io_timing and log_lock_waits", &sampling, Target::None),
        ("pg_waitaccum minus pg_stat_statements", &ours.minus(&statements), target),
    ] {
        report_points(&format!("{case}: {label}"), points, target);
    }
    let detail = format!("stock runs {:.0} transactions a second", stock.median());
    report(
        &format!("The history worker in % of a core, not included above, {case}"),
        &worker,
        Target::None,
        &detail,
    );
}

/// In percent of the stock server's throughput.
fn loss(rates: &Series, stock: &Series) -> Series {
    Series(rates.over(stock).0.iter().map(|ratio| 100.0 * (1.0 - ratio)).collect())
}

fn report_points(label: &str, points: &Series, target: Target) {
    let error = format!("standard error {:.2}, {} rounds", points.standard_error(), points.0.len());
    report(&format!("Throughput lost in %, {label}"), points, target, &error);
}
