//! Instructions that a backend gains, as Valgrind counts them.

use std::fs;

use harness::{Server, Shutdown, bindir, eventually, unprivileged};

use crate::ratio::{Series, Target, report};

const READ: &str = "SELECT abalance FROM pgbench_accounts WHERE aid = :aid";
const FUNCTION: &str = "
    CREATE FUNCTION reads(first int, count int) RETURNS int LANGUAGE plpgsql AS $$
    DECLARE balance int;
    BEGIN
        FOR step IN 1..count LOOP
            SELECT abalance INTO balance FROM pgbench_accounts WHERE aid = first + step;
        END LOOP;
        RETURN balance;
    END $$";
/// A young row is written often, and a server that has run for a second has none.
const WARM_UP: u64 = 4000;
const SHORT: u64 = 100;
const TRANSACTIONS: u64 = 800;
const WAITS: f64 = 100_000.0;
const MEASURES: [(&str, f64); 4] = [
    ("a prepared read", 600.0),
    ("the same in 2 kB of text", 600.0),
    ("each nested statement", 400.0),
    ("one timed wait", 140.0),
];

/// The count repeats, so a longer run would add nothing.
pub fn run(_length: usize) {
    // Valgrind's processor does not promise a steady cycle counter.
    let ours = format!("pg_waitaccum.clock = {}\npg_waitaccum.tag = 'a tenant'", harness::counter());
    let stock = count("", "");
    for (label, library, settings) in [
        ("defaults", "pg_waitaccum", ours.as_str()),
        ("empty hooks", "passthrough", ""),
        ("pg_stat_statements.track = all", "pg_stat_statements", "pg_stat_statements.track = all"),
    ] {
        let counts = count(&format!(", {library}"), settings);
        for ((measure, most), (count, stock)) in MEASURES.into_iter().zip(counts.into_iter().zip(stock)) {
            let target = if label == "defaults" { Target::AtMost(most) } else { Target::None };
            let detail = format!("{:.1}% of {stock:.0}", 100.0 * (count - stock) / stock);
            report(
                &format!("Instructions added to {measure}: {label}"),
                &Series(vec![count - stock]),
                target,
                &detail,
            );
        }
    }
}

/// A transaction that sets the tag, against one that sets another text.
pub fn run_tags(_length: usize) {
    let server = launch(", pg_waitaccum", &format!("pg_waitaccum.clock = {}", harness::counter()));
    backend(&server, "SELECT reads(:aid, 1)", WARM_UP);
    for (case, set, target) in [
        ("always the same", "SET LOCAL {} = 'a tenant'", Target::AtMost(1000.0)),
        ("one of 500", "SELECT set_config('{}', 'tenant ' || :aid::int % 500, true)", Target::None),
    ] {
        // The server's search for a name takes longer the more its neighbours are like it.
        let [tag, other] = ["pg_waitaccum.tag", "pg_waitaccum0.tag"].map(|name| {
            each_once_warm(&server, &format!("BEGIN;\n{};\n{READ};\nCOMMIT", set.replace("{}", name)))
        });
        let detail = format!("{:.1}% of {other:.0}", 100.0 * (tag - other) / other);
        report(
            &format!("Instructions for a transaction's tag, {case}"),
            &Series(vec![tag - other]),
            target,
            &detail,
        );
    }
}

fn launch(libraries: &str, settings: &str) -> Server {
    let mut server = Server::start(&format!(
        "shared_buffers = 128MB\nlog_connections = on\nlog_line_prefix = '%p '
         shared_preload_libraries = 'waitlab{libraries}'\n{settings}"
    ));
    server.pgbench("--initialize --quiet");
    server.connect().run(FUNCTION);
    server.stop(Shutdown::Fast);
    let mut valgrind = unprivileged("valgrind");
    let output = format!("--callgrind-out-file={}/callgrind.%p", server.folder().display());
    valgrind.args(["--tool=callgrind", "--quiet", &output]).arg(bindir().join("postgres"));
    server.launch_with(valgrind);
    server
}

/// The difference between a long connection and a short one.
fn each(server: &Server, sql: &str) -> f64 {
    let short = backend(server, sql, SHORT);
    (backend(server, sql, SHORT + TRANSACTIONS) - short) / TRANSACTIONS as f64
}

fn each_once_warm(server: &Server, sql: &str) -> f64 {
    backend(server, sql, WARM_UP);
    each(server, sql)
}

/// One for each of [`MEASURES`].
fn count(libraries: &str, settings: &str) -> [f64; 4] {
    let server = launch(libraries, settings);
    // This brings every page that the others read into the buffers.
    backend(&server, "SELECT reads(:aid, 11)", SHORT + TRANSACTIONS);
    let waits = |count: f64| backend(&server, &format!("SELECT lab_waits(extension_event(), {count})"), 1);
    let padding = ", abalance AS a_column_with_a_long_name_of_the_kind_that_tools_write".repeat(30);
    [
        each_once_warm(&server, READ),
        each_once_warm(&server, &READ.replace(" FROM", &format!("{padding} FROM"))),
        (each(&server, "SELECT reads(:aid, 11)") - each(&server, "SELECT reads(:aid, 1)")) / 10.0,
        (waits(2.0 * WAITS) - waits(WAITS)) / WAITS,
    ]
}

/// The instructions of a backend that runs `sql` so many times. Without the pause, the
/// slowed server would find the next query there already, and never wait.
fn backend(server: &Server, sql: &str, transactions: u64) -> f64 {
    let script = server.script("script", &format!("\\set aid random(1, 99000)\n{sql};\n\\sleep 1 ms"));
    server.pgbench(&format!("{script} -M prepared -t {transactions} --random-seed 1"));
    // pgbench's last connection did the work. Its process writes the profile as it exits.
    let log = server.log();
    let connected = log.lines().rfind(|line| line.contains("application_name=pgbench")).unwrap();
    let profile = server.folder().join(format!("callgrind.{}", connected.split(' ').next().unwrap()));
    eventually(|| {
        let total = |line: &str| line.strip_prefix("totals: ")?.parse::<f64>().ok();
        fs::read_to_string(&profile).unwrap_or_default().lines().find_map(total).ok_or("no profile".into())
    })
}
