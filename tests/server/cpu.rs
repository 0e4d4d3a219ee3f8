//! Time on a core and on the run queue. The witnesses are `getrusage`, by `burn()`, and arithmetic.

use harness::{Server, Session, eventually, major, pin, require};

use crate::explain::explain;
use crate::history::{await_worker, start};

fn times(session: &mut Session, kind: &str) -> [f64; 2] {
    let row = &session.rows(&format!(
        "SELECT coalesce(sum(cpu_us), 0)::float8, coalesce(sum(run_queue_us), 0)::float8 FROM pg_stat_waitaccum_cpu WHERE backend_type = '{kind}'"
    ))[0];
    [row.get(0), row.get(1)]
}

#[test]
fn four_busy_sessions_on_one_core_queue_for_all_the_time_in_which_they_do_not_run() {
    let server = start("");
    let (mut session, busy) = (server.connect(), [(); 4].map(|()| server.connect()));
    busy.iter().map(|session| session.pid).chain([server.pid()]).for_each(pin);
    let since = session.next_edge();
    let work = "SELECT burn(0), clock_timestamp(), burn(1000), clock_timestamp()";
    let work = format!(
        "SELECT (b - a)::float8, (extract(epoch FROM until - since) * 1e6)::float8 FROM ({work} OFFSET 0) t (a, since, b, until)"
    );
    let before = times(&mut session, "client backend");
    let witnesses = std::thread::scope(|scope| {
        busy.map(|mut session| scope.spawn(|| (session.rows(&work).remove(0), session)))
            .map(|thread| thread.join().unwrap())
    });
    let after = times(&mut session, "client backend");
    let [ran, elapsed] =
        [0, 1].map(|column| witnesses.iter().map(|(row, _)| row.get::<_, f64>(column)).sum::<f64>());
    let [cpu, queued] = [0, 1].map(|index| after[index] - before[index]);
    // Other tests' processes only add to the queue.
    assert!(
        (cpu / ran - 1.0).abs() < 0.05
            && (queued / (elapsed - ran) - 1.0).abs() < 0.05
            && queued > 0.95 * 3.0 * cpu,
        "{cpu} {queued} of {ran} in {elapsed}"
    );

    let row = &session.rows(&format!(
        "SELECT sum(cpu_us)::float8, sum(run_queue_us)::float8, min(cores), max(cores) FROM pg_waitaccum_cpu('{since}') WHERE backend_type = 'client backend'"
    ))[0];
    assert!(
        (row.get::<_, f64>(0) / cpu - 1.0).abs() < 0.05 && (row.get::<_, f64>(1) / queued - 1.0).abs() < 0.05,
        "{row:?}"
    );
    assert_eq!([row.get::<_, f64>(2), row.get(3)], [1.0; 2]);
    assert_eq!(
        session.value::<i64>("SELECT count(*) FROM pg_stat_waitaccum WHERE wait_event_type = 'None'"),
        0
    );
}

#[test]
fn processes_that_come_and_go_count_and_totals_follow_resets_and_restarts() {
    let mut server = Server::start("pg_waitaccum.history_interval = 1d");
    let mut session = server.connect();
    session.run(&format!(
        "SET {} = on",
        if major() < 16 { "force_parallel_mode" } else { "debug_parallel_query" }
    ));
    let used: i64 = (0..5).map(|_| session.value::<i64>("SELECT burn(300)")).sum();
    session.run("RESET ALL");
    let is_about = |cpu: f64| (used as f64..1.05 * used as f64).contains(&cpu);
    eventually(|| {
        let [cpu, _] = times(&mut session, "parallel worker");
        require!(is_about(cpu), "{cpu} of {used}");
        Ok(())
    });
    server.configure("pg_waitaccum.history_interval = 200ms");
    server.restart();
    let mut session = server.connect();
    await_worker(&mut session);
    assert!(is_about(times(&mut session, "parallel worker")[0]));
    assert!(is_about(
        session.value(
            "SELECT sum(cpu_us)::float8 FROM pg_waitaccum_cpu() WHERE backend_type = 'parallel worker'"
        )
    ));
    session.run("SELECT burn(500), pg_waitaccum_reset()");
    assert!(
        times(&mut session, "client backend")[0] < 100_000.0
            && times(&mut session, "parallel worker") == [0.0; 2]
    );

    // The kernel's own figure, in milliseconds, is read within the statement and around it.
    let queued = "split_part(pg_read_file('/proc/self/schedstat'), ' ', 2)::float8 / 1e6";
    session.run("CREATE TABLE readings (first float8, burnt bigint, slept text, last float8)");
    let before: f64 = session.value(&format!("SELECT {queued}"));
    let plan = explain(
        &mut session,
        &format!("INSERT INTO readings SELECT {queued}, burn(300), pg_sleep(0.1), {queued}"),
    );
    let [within, after]: [f64; 2] =
        ["last - first", queued].map(|what| session.value(&format!("SELECT {what} FROM readings")));
    let [cpu, queued] = ["CPU Time", "Run Queue Time"].map(|name| plan[name].as_f64().unwrap());
    assert!(
        (299.0..315.0).contains(&cpu) && (within - 0.002..=after - before + 0.002).contains(&queued),
        "{plan}"
    );
}
