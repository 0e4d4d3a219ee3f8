//! The time added to one wait that never enters the kernel.

use harness::{Server, counter};

use crate::ratio::{Target, interleave, report};
use crate::setups::on_server_core;

const WAITS: u32 = 500_000;
const WATCHED_WAITS: u32 = 1000;

/// A traced process against one that is not.
fn trace(length: usize) {
    let server = on_server_core(|| Server::start(""));
    let mut sessions = [server.connect(), server.connect()];
    sessions[0].run("SELECT pg_waitaccum_trace_start()");
    let [traced, plain] = interleave(40 * length, |turn| {
        sessions[turn].value(&format!("SELECT lab_waits(extension_event(), {WAITS})"))
    });
    let medians = format!("{:.1} ns, {:.1} ns", traced.median(), plain.median());
    report("A traced wait ÷ any other", &traced.over(&plain), Target::AtMost(2.0), &medians);
}

pub fn run(length: usize) {
    trace(length);
    for (mode, clock, setting, limit) in [
        ("counts only", counter(), "track_wait_timing = off", Some(0.5)),
        (counter(), counter(), "track = statements", Some(1.5)),
        ("clock_gettime", "clock_gettime", "track = statements", Some(1.5)),
        ("track = waits", counter(), "track = waits", None),
        // The floor under all the others: two stubs, and a recorder that returns at once.
        ("track = none", counter(), "track = none", None),
    ] {
        let settings = format!("pg_waitaccum.clock = {clock}\npg_waitaccum.{setting}");
        let server = on_server_core(|| Server::start(&settings));
        let mut session = server.connect();
        session.run(
            "CREATE FUNCTION stock_waits(bigint, bigint) RETURNS float8 AS 'latelab', 'lab_waits' LANGUAGE C;
             CREATE FUNCTION watched_waits(bigint, bigint) RETURNS float8 AS 'latelab', 'lab_watched_waits' LANGUAGE C",
        );
        let queries = [
            format!("SELECT lab_waits(extension_event(), {WAITS})"),
            format!("SELECT stock_waits(extension_event(), {WAITS})"),
            format!("SELECT lab_clock_pairs({}, {WAITS})", clock == counter()),
            format!("SELECT watched_waits(extension_event(), {WATCHED_WAITS})"),
        ];
        let [ours, stock, reads, watched] =
            interleave(40 * length, |contender| session.value(&queries[contender]));
        let added = ours.minus(&stock);
        report(
            &format!("Added to a wait, {mode} ÷ two {clock} reads"),
            &added.over(&reads),
            limit.map_or(Target::None, Target::AtMost),
            &format!("{:.1} ns, {:.1} ns", added.median(), reads.median()),
        );
        match watched.median() {
            _ if limit.is_none() => {}
            ..0.0 => eprintln!("not measured: the kernel allows no hardware watchpoint"),
            median => report(
                &format!("A hardware watchpoint ÷ {mode}"),
                &watched.minus(&stock).over(&added),
                Target::AtLeast(200.0),
                &format!("{median:.0} ns, {:.1} ns", added.median()),
            ),
        }
    }
}
