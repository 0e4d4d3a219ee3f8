//! The report's page and a trace, in Chromium. This file stages what happened, and the scripts beside it look at that.

use std::process::Command;

use harness::{Server, Session, output_of, scratch_folder};

const HOSTILE: &str = "</script><img src=x onerror=alert(1)>'\"&amp;é";

/// `WAITACCUM_PICTURES` names a folder in which to keep screenshots.
fn drive(script: &str, name: &str, contents: String) {
    let file = scratch_folder();
    std::fs::write(file.path().join(name), contents).unwrap();
    output_of(
        Command::new("node")
            .arg(format!("{}/browser/{script}", env!("CARGO_MANIFEST_DIR")))
            .env("FILE", file.path().join(name))
            .env("HOSTILE", HOSTILE),
    );
}

fn session(server: &Server, application: &str, tag: &str) -> Session {
    let mut session = server.connect();
    session.run(&format!("SET application_name = $x${application}$x$; SET pg_waitaccum.tag = $x${tag}$x$"));
    session
}

#[test]
fn the_page_can_be_explored() {
    let server = Server::start("pg_waitaccum.history_interval = 100ms");
    let (mut early, mut late) = (session(&server, "early", "one"), session(&server, "late", HOSTILE));
    let quoted = format!("\"{}\"", HOSTILE.replace('"', "\"\""));
    early.run(&format!("CREATE TABLE {quoted} (x int)"));
    let since: String = early.value("SELECT now()::text");
    early.run("SELECT mark(700), pg_sleep(0.3)");
    late.run("SELECT mark(40), pg_sleep(0.2)");
    std::thread::sleep(std::time::Duration::from_secs(3));

    let mut holder = session(&server, "<b onclick=x>cron</b>", "");
    holder.run("BEGIN");
    holder.run(&format!("TABLE {quoted}"));
    let migration = session(&server, "migration", "").spawn(&format!("ALTER TABLE {quoted} ADD y int"));
    late.wait_until_waiting(migration.pid, "relation");
    let columns = (0..60).map(|number| format!("x AS column_{number}, ")).collect::<String>();
    let readers = [(); 3].map(|()| {
        session(&server, "late", HOSTILE).spawn(&format!("SELECT {columns} x AS the_end FROM {quoted}"))
    });
    readers.iter().for_each(|reader| late.wait_until_waiting(reader.pid, "relation"));
    late.run(&format!("SELECT pg_waitaccum_mark($x${HOSTILE}$x$)"));
    late.run("SELECT mark(5), pg_sleep(1.5)");
    holder.run("COMMIT");
    readers.into_iter().chain([migration]).for_each(|waiter| _ = waiter.succeed());
    drive(
        "page.js",
        "report.html",
        late.value(&format!("SELECT pg_waitaccum_report('{since}', format => ' HTML')")),
    );
}

#[test]
fn a_page_with_too_many_combinations_has_pairs() {
    let server = Server::start("pg_waitaccum.history_interval = 1h");
    let mut client = server.connect();
    client.wait_until("EXISTS (SELECT FROM pg_waitaccum_history('-infinity', 'infinity'))");
    for (application, tag) in ('a'..='l').flat_map(|one| ('a'..='l').map(move |other| (one, other))) {
        client.run(&format!(
            "SET application_name = 'application {application}'; SET pg_waitaccum.tag = 'tag {tag}'"
        ));
        for number in 1..=10 {
            client.run(&format!("SELECT mark({number}){} AS query_{number}", " + 0".repeat(number)));
        }
    }
    client.run("RESET ALL");
    drive("summaries.js", "report.html", client.value("SELECT pg_waitaccum_report(format => 'html')"));
}

#[test]
fn speedscope_opens_a_trace() {
    let server = Server::start("work_mem = 64kB");
    let (mut reader, mut traced) = (server.connect(), server.connect());
    traced.run("CREATE TABLE orders AS SELECT generate_series(1, 20000) AS id");
    reader.run(&format!("BEGIN; LOCK orders; SELECT pg_waitaccum_trace_start({})", traced.pid));
    let sorting = traced.spawn("SELECT id FROM orders ORDER BY random() OFFSET 20000");
    server.connect().wait_until_waiting(sorting.pid, "relation");
    reader.run("COMMIT");
    let mut traced = sorting.succeed();
    traced.run("UPDATE orders SET id = -id WHERE id < 3000");
    traced.run("SELECT pg_sleep(0.01)");
    drive("trace.js", "trace.json", reader.value(&format!("SELECT pg_waitaccum_trace_json({})", traced.pid)));
}
