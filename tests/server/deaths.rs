//! What a crash's mark and finding say of the process that died.

use std::fs;

use harness::{Server, Session, Shutdown, eventually, major, program, require, signal};
use serde_json::Value;

use crate::history::{folder, start};
use crate::last_second::{crash, kill_postmaster};

fn start_doomed(settings: &str) -> Server {
    let mut server = start(settings);
    server.expect_crash();
    server
}

fn named(server: &Server, application: &str) -> Session {
    let mut session = server.connect();
    session.run(&format!("SET application_name = '{application}'"));
    session
}

/// The detail of the crash that is the `number`th, from 1.
fn detail(session: &mut Session, number: usize) -> String {
    eventually(|| {
        let all: Vec<String> = session.column("SELECT detail FROM pg_waitaccum_marks() WHERE kind = 'crash'");
        require!(all.len() == number, "{all:?}");
        Ok(all[number - 1].clone())
    })
}

fn first_finding(session: &mut Session) -> Value {
    let report: String = session.value("SELECT pg_waitaccum_report(format => 'json')");
    serde_json::from_str::<Value>(&report).unwrap()["findings"][0].clone()
}

/// Kills a session while it sleeps in `sql`, and gives its pid and the query id that the server showed.
fn kill_in(server: &Server, victim: Session, sql: &str) -> (i32, Option<i64>) {
    let (mut session, victim) = (server.connect(), victim.spawn(sql));
    session.wait_until_waiting(victim.pid, "PgSleep");
    let id = session.value(&format!("SELECT query_id FROM pg_stat_activity WHERE pid = {}", victim.pid));
    crash(server, victim.pid, libc::SIGKILL);
    (victim.pid, id)
}

#[track_caller]
fn assert_on_no_disk(server: &Server, secret: &str) {
    let files = [folder(server), server.data().join("pg_stat")].into_iter().flat_map(fs::read_dir).flatten();
    for path in files.map(|entry| entry.unwrap().path()) {
        assert!(!String::from_utf8_lossy(&fs::read(&path).unwrap_or_default()).contains(secret), "{path:?}");
    }
}

#[test]
fn the_process_that_died_is_named_with_its_statement_and_no_bystander_is() {
    let server = start_doomed("");
    let mut session = server.connect();
    let bystanders =
        [(); 3].map(|()| named(&server, "bystander").spawn("SELECT pg_sleep(600), 1 AS bystander"));
    bystanders.iter().for_each(|one| session.wait_until_waiting(one.pid, "PgSleep"));
    let victim = named(&server, "billing").spawn("SELECT /* s3cret */ pg_sleep(600), 's3cret' AS doomed;");
    session.wait_until_waiting(victim.pid, "PgSleep");
    session.run("SELECT pg_sleep(1)");
    let row = &session.rows(&format!(
        "SELECT query_id, query_start::text FROM pg_stat_activity WHERE pid = {}",
        victim.pid
    ))[0];
    let (id, started, killed): (i64, String, i64) = (row.get(0), row.get(1), session.now());
    let mut session = crash(&server, victim.pid, libc::SIGSEGV);

    let detail = detail(&mut session, 1);
    let (start, rest) = detail.split_once(" had run for ").unwrap();
    let (seconds, text) = rest.split_once(" s: ").unwrap();
    assert_eq!(
        (start, text),
        (
            format!(
                "process {} (client backend, application billing) was terminated by signal 11 (SIGSEGV). Its statement (query id {id})",
                victim.pid
            )
            .as_str(),
            "SELECT pg_sleep($1), $2 AS doomed"
        )
    );
    assert!(session.value::<bool>(&format!(
        "SELECT at >= to_timestamp({killed} / 1e6) AND at < ended_at AND abs(extract(epoch FROM at - '{started}') / {seconds} - 1) < 0.01
         FROM pg_waitaccum_marks() WHERE kind = 'crash'"
    )));
    let finding = first_finding(&mut session);
    let text = finding["text"].as_str().unwrap();
    assert!(text.replace('`', "").ends_with(&detail) && !text.contains("bystander"), "{finding}");
    let shown = session.rows(finding["query"].as_str().unwrap());
    assert!(shown.iter().any(|row| row.get::<_, Option<&str>>("detail") == Some(&detail)), "{finding}");
    for format in ["text", "html"] {
        let report: String = session.value(&format!("SELECT pg_waitaccum_report(format => '{format}')"));
        assert!(report.contains("SIGSEGV") && !report.contains("s3cret"), "{report}");
    }
    assert_on_no_disk(&server, "s3cret");
}

#[test]
fn only_a_role_that_may_see_the_statement_gets_more_than_the_pid_and_the_signal() {
    let server = start_doomed("");
    server.connect().run(
        "CREATE ROLE app LOGIN; CREATE ROLE owner LOGIN IN ROLE app; CREATE ROLE other LOGIN;
         CREATE ROLE monitor LOGIN IN ROLE pg_monitor; CHECKPOINT",
    );
    let mut victim = server.connect_as("owner", "postgres");
    victim.run("SET ROLE app");
    let (pid, _) = kill_in(&server, victim, "SELECT pg_sleep(600)");
    for (role, may_see) in [("owner", true), ("monitor", true), ("app", false), ("other", false)] {
        let detail = detail(&mut server.connect_as(role, "postgres"), 1);
        assert_eq!(detail.contains("pg_sleep"), may_see, "{role}: {detail}");
        assert!(
            may_see || detail == format!("process {pid} was terminated by signal 9 (SIGKILL)"),
            "{detail}"
        );
    }
}

#[test]
fn a_process_that_ran_no_statement_is_given_none() {
    let server = start_doomed("");
    for (number, sql, state, expected) in [
        (1, "SELECT 1 AS earlier", "idle", "It had been idle for "),
        (2, "BEGIN; SELECT 1 AS earlier", "idle in transaction", "It had been idle in a transaction for "),
    ] {
        let mut victim = server.connect();
        victim.run(sql);
        server.connect().wait_until(&format!(
            "(SELECT state = '{state}' FROM pg_stat_activity WHERE pid = {})",
            victim.pid
        ));
        let detail = detail(&mut crash(&server, victim.pid, libc::SIGKILL), number);
        assert!(detail.contains(expected) && !detail.contains("earlier"), "{detail}");
    }
    let pid = server.connect().value("SELECT pid FROM pg_stat_activity WHERE backend_type = 'checkpointer'");
    assert_eq!(
        detail(&mut crash(&server, pid, libc::SIGQUIT), 3),
        format!(
            "process {pid} (checkpointer) exited with exit code 2. It is not known to have been in a statement."
        )
    );
}

#[test]
fn a_string_of_statements_a_commit_and_a_parallel_worker_are_told_as_such() {
    let server = start_doomed("");
    server.connect().run(
        "CREATE TABLE t (i int); CREATE FUNCTION nap() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(600); END';
         CREATE CONSTRAINT TRIGGER nap AFTER INSERT ON t INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION nap(); CHECKPOINT",
    );
    let id: i64 = server
        .connect()
        .column::<String>("EXPLAIN (VERBOSE) SELECT pg_sleep(600)")
        .last()
        .unwrap()
        .strip_prefix("Query Identifier: ")
        .unwrap()
        .parse()
        .unwrap();
    kill_in(&server, server.connect(), "SELECT 1 AS before; SELECT pg_sleep(600); SELECT 1 AS after");
    let string = detail(&mut server.connect(), 1);
    assert!(
        string.contains("Its query string had run")
            && string.contains(&format!("reached a statement (query id {id})")),
        "{string}"
    );

    kill_in(&server, server.connect(), "INSERT INTO t VALUES (1)");
    let commit = detail(&mut server.connect(), 2);
    assert!(
        commit.contains("It was ending its transaction.") && commit.ends_with(": INSERT INTO t VALUES ($1)"),
        "{commit}"
    );

    let (mut session, mut leader) = (server.connect(), named(&server, "report"));
    leader.run(&format!(
        "SET {} = on",
        if major() < 16 { "force_parallel_mode" } else { "debug_parallel_query" }
    ));
    let _leader = leader.spawn("SELECT pg_sleep(600)");
    let worker = "(SELECT pid FROM pg_stat_activity WHERE leader_pid IS NOT NULL AND wait_event = 'PgSleep')";
    session.wait_until(&format!("{worker} IS NOT NULL"));
    let pid = session.value(&format!("SELECT {worker}"));
    let parallel = detail(&mut crash(&server, pid, libc::SIGKILL), 3);
    assert!(
        parallel.starts_with(&format!("process {pid} (parallel worker, application report)"))
            && parallel.contains(&format!("(query id {id})"))
            && parallel.ends_with(": SELECT pg_sleep($1)"),
        "{parallel}"
    );
}

#[test]
fn no_literal_and_no_text_that_must_not_be_saved_is_kept() {
    let server = start_doomed("");
    let mut victim = server.connect();
    victim.run("SET pg_waitaccum.save_text = off");
    kill_in(&server, victim, "SELECT pg_sleep(600) AS s3cret");
    assert!(detail(&mut server.connect(), 1).ends_with("Its text is not known."));

    // The server keeps only the start of this, which ends within the literal.
    kill_in(&server, server.connect(), &format!("SELECT pg_sleep(600), '{}'", "s3cret ".repeat(500)));
    assert!(detail(&mut server.connect(), 2).ends_with("The string begins: SELECT pg_sleep($1), $2 ..."));

    let (_, raw_id) = kill_in(&server, server.connect(), "DO 'BEGIN PERFORM pg_sleep(600), ''s3cret''; END'");
    let command = detail(&mut server.connect(), 3);
    assert!(
        command.ends_with(": DO $1") && raw_id.is_none_or(|id| !command.contains(&id.to_string())),
        "{command}"
    );
    assert_on_no_disk(&server, "s3cret");
}

/// The messages are Korean where the server has that translation, in which other words come between the numbers.
#[test]
fn a_postmaster_that_exits_tells_the_next_in_any_language_and_one_that_is_killed_names_nobody() {
    let mut server = Server::create("restart_after_crash = off");
    server.expect_crash();
    let mut command = program("postgres");
    command.env("LANGUAGE", "ko");
    server.launch_with(command);
    let mut session = server.connect();
    if session.client.batch_execute("ALTER SYSTEM SET lc_messages = 'C.UTF-8'").is_ok() {
        session.run("SELECT pg_reload_conf()");
        session.wait_until("current_setting('lc_messages') = 'C.UTF-8'");
    }
    let victim = named(&server, "billing").spawn("SELECT pg_sleep(600), 's3cret'");
    session.wait_until_waiting(victim.pid, "PgSleep");
    signal(victim.pid, libc::SIGKILL);
    eventually(|| {
        (!server.data().join("postmaster.pid").exists()).then_some(()).ok_or("still running".into())
    });
    server.stop(Shutdown::Immediate);
    assert_on_no_disk(&server, "s3cret");
    server.launch();
    let first = detail(&mut server.connect(), 1);
    let start =
        format!("process {} (client backend, application billing) was terminated by signal 9", victim.pid);
    assert!(first.starts_with(&start) && first.ends_with("SELECT pg_sleep($1), $2"), "{first}");

    let immediately: fn(&mut Server) = |server| {
        server.stop(Shutdown::Immediate);
        server.launch();
    };
    for (number, end) in [(2, kill_postmaster as fn(&mut Server)), (3, immediately)] {
        let bystander = named(&server, "bystander").spawn("SELECT pg_sleep(600)");
        server.connect().wait_until_waiting(bystander.pid, "PgSleep");
        end(&mut server);
        let mut session = server.connect();
        assert!(detail(&mut session, number).contains("the cause is not known"));
        let finding = first_finding(&mut session)["text"].to_string();
        assert!(finding.contains("The cause is not known") && !finding.contains("pg_sleep"), "{finding}");
    }
}

#[test]
fn of_several_deaths_the_one_in_the_log_counts_and_a_harmless_exit_does_not() {
    let server = start_doomed("");
    let mut session = server.connect();
    // The postmaster logs this exit too.
    signal(crate::history::worker_pid(&server), libc::SIGTERM);
    eventually(|| server.log().contains("exited with exit code 1").then_some(()).ok_or("no exit".into()));
    let victims = [(); 3].map(|()| server.connect());
    signal(server.pid(), libc::SIGSTOP);
    victims.iter().for_each(|victim| signal(victim.pid, libc::SIGKILL));
    signal(server.pid(), libc::SIGCONT);
    eventually(|| session.client.batch_execute("").err().map(drop).ok_or("no crash yet".into()));
    let detail = detail(&mut server.connect(), 1);
    let pid = detail.split(' ').nth(1).unwrap();
    assert!(server.log().contains(&format!("(PID {pid}) was terminated by signal 9")), "{detail}");
}

#[test]
fn corrupt_shared_memory_keeps_no_server_from_restarting_and_shows_no_other_memory() {
    let server = start_doomed("");
    server
        .connect()
        .run("CREATE FUNCTION corrupt_and_die(bigint) RETURNS void AS 'corrupt' LANGUAGE C; CHECKPOINT");
    let sizes = ["0", "(SELECT size FROM pg_shmem_allocations WHERE name = 'pg_waitaccum')"];
    for (number, size) in (1..).zip(sizes) {
        let mut witness = server.connect();
        assert!(server.connect().client.batch_execute(&format!("SELECT corrupt_and_die({size})")).is_err());
        eventually(|| {
            require!(server.log().matches("reinitializing").count() == number, "no restart");
            require!(witness.client.batch_execute("").is_err(), "no crash yet");
            Ok(())
        });
        let detail = detail(&mut server.connect(), number);
        assert!(detail.starts_with("process ") && !detail.contains("data"), "{detail}");
    }
}
