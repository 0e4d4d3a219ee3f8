//! Connections, connects and refusals. The witnesses are `pg_stat_activity` and the clients' own counts.

use std::fs;

use harness::{Server, Shutdown, eventually, require};
use postgres::error::SqlState;

use super::{ALL, Values, by_subject, connect, counted, level, start, values};
use crate::wire::Wire;

/// Until that many clients have a process. One that has left keeps its place for a moment.
fn await_clients(server: &Server, count: usize) {
    let is_client =
        |pid: &i32| fs::read_to_string(format!("/proc/{pid}/cmdline")).is_ok_and(|it| it.contains("[local]"));
    eventually(|| {
        let found = server.children().into_iter().filter(is_client).count();
        require!(found == count, "{found} clients");
        Ok(())
    });
}

#[test]
fn connections_are_those_of_pg_stat_activity_by_state_and_without_a_poolers_address() {
    let (server, mut session) = start("");
    let names = ["shop - 192.0.2.7:51234", "shop - 192.0.2.8:40000", "shop - unix:6432", "shop", "billing"];
    let mut clients = names.map(|name| connect(&server, "postgres", "postgres", name).unwrap());
    clients[0].batch_execute("BEGIN").unwrap();
    clients[1].batch_execute("BEGIN; SELECT 1 / 0").unwrap_err();
    clients[1].check_connection().unwrap();
    let sleeper = server.connect().spawn("SET application_name = billing; SELECT pg_sleep(600)");
    session.wait_until_waiting(sleeper.pid, "PgSleep");
    session.wait_until("(SELECT count(*) FROM pg_stat_activity WHERE state ~ '^idle') = 5");
    let _sender = Wire::connect_with(&server, &[("replication", "true"), ("application_name", "shop")]);

    for (metric, state, [shop, billing]) in [
        ("connections", "", [4.0, 2.0]),
        ("connections_idle", "^idle$", [2.0, 1.0]),
        ("connections_idle_in_transaction", "^idle in transaction", [2.0, 0.0]),
    ] {
        let rows = session.rows(&format!(
            "SELECT split_part(application_name, ' - ', 1), (count(*) FILTER (WHERE state ~ '{state}'))::float8
             FROM pg_stat_activity WHERE backend_type = 'client backend' AND application_name <> '' GROUP BY 1"
        ));
        let witness = Values::from_iter(rows.iter().map(|row| (row.get(0), row.get(1))));
        assert_eq!(witness, values([("shop", shop), ("billing", billing)]));
        let mut found = level(&mut session, metric);
        // The reader itself is now active and now idle.
        assert!(found.remove("").is_some());
        assert_eq!(found, witness, "{metric}");
    }
    assert_eq!(counted(&mut session, "connects"), values([("shop", 4.0), ("billing", 1.0)]));
    assert_eq!(level(&mut session, "max_connections"), values([("", 30.0)]));
}

#[test]
fn each_refusal_counts_and_no_failed_login_is_a_connect() {
    let (server, mut session) =
        start("max_connections = 5\nsuperuser_reserved_connections = 2\nmax_wal_senders = 0");
    session.run("CREATE ROLE anyone LOGIN; CREATE ROLE once LOGIN CONNECTION LIMIT 1");
    let mut clients = Vec::new();
    let mut attempt = |user, database, application, expected_error: Option<&str>| {
        await_clients(&server, 1 + clients.len());
        match (connect(&server, user, database, application), expected_error) {
            (Ok(client), None) => clients.push(client),
            (Err(error), Some(words)) if format!("{error:?}").contains(words) => {}
            (outcome, _) => panic!("{application}: {:?}", outcome.err()),
        }
    };
    attempt("nobody", "postgres", "mistaken", Some("does not exist"));
    attempt("anyone", "nowhere", "mistaken", Some("does not exist"));
    attempt("once", "postgres", "limited", None);
    attempt("once", "postgres", "limited", Some("too many connections for role"));
    attempt("anyone", "postgres", "shop", None);
    (0..2).for_each(|_| attempt("anyone", "postgres", "shop - 192.0.2.7:51234", Some("slots are reserved")));
    (0..2).for_each(|_| attempt("postgres", "postgres", "admin", None));
    (0..3).for_each(|_| attempt("postgres", "postgres", "admin", Some("too many clients")));

    // Neither of these has to do with the room for clients.
    let replication = server.client("psql").args(["-X", "replication=true", "-c", ""]).output().unwrap();
    assert!(String::from_utf8_lossy(&replication.stderr).contains("exceeds"), "{replication:?}");
    let raise = "SET exit_on_error = on; DO $$ BEGIN RAISE too_many_connections; END $$";
    clients.pop().unwrap().batch_execute(raise).unwrap_err();

    assert_eq!(counted(&mut session, "connects"), values([("limited", 1.0), ("shop", 1.0), ("admin", 2.0)]));
    assert_eq!(
        counted(&mut session, "connects_refused"),
        values([("limited", 1.0), ("shop", 2.0), ("admin", 3.0)])
    );
}

#[test]
fn beyond_200_names_the_rest_is_added_up() {
    let (server, mut session) = start("pg_waitaccum.history_interval = 1d");
    let name = |number| format!("job {number}");
    for number in (0..210).chain([0, 209]) {
        connect(&server, "postgres", "postgres", &name(number)).unwrap().close().unwrap();
    }
    let mut expected = Values::from_iter((0..200).map(|number| (name(number), 1.0)));
    expected.extend(values([("job 0", 2.0), ("NULL", 11.0)]));
    assert_eq!(counted(&mut session, "connects"), expected);
}

#[test]
fn metrics_survive_a_crash_and_need_pg_read_all_stats() {
    let (mut server, mut session) = start("");
    session.run("CREATE ROLE anyone LOGIN; CREATE ROLE monitor LOGIN IN ROLE pg_read_all_stats");
    let _clients = [(); 3].map(|()| connect(&server, "postgres", "postgres", "shop").unwrap());
    assert_eq!(level(&mut session, "connections")["shop"], 3.0);
    server.stop(Shutdown::Immediate);
    server.launch();

    let mut monitor = server.connect_as("monitor", "postgres");
    assert_eq!(counted(&mut monitor, "connects"), values([("shop", 3.0)]));
    assert_eq!(by_subject(&mut monitor, "max(value)", "metric = 'connections'")["shop"], 3.0);
    let error = server.connect_as("anyone", "postgres").error(&format!("SELECT FROM {ALL}"));
    assert_eq!(error.code(), &SqlState::INSUFFICIENT_PRIVILEGE);
}
