//! Beside the real TimescaleDB, pg_hint_plan and pg_cron, which Debian 13 packages.

use harness::{Server, Session, Witnessed};
use serde_json::Value;

fn orders(others: &str) -> [String; 2] {
    [format!("{others}, pg_waitaccum"), format!("pg_waitaccum, {others}")]
}

const HYPERTABLE: &str = "CREATE TABLE readings (at int NOT NULL, marks int CHECK (mark(marks) IS NOT NULL));
    SELECT create_hypertable('readings', by_range('at', 1000))";

/// The phase of each statement's marks, and how often that statement ran.
fn marks(session: &mut Session) -> Vec<String> {
    session.column(
        "SELECT concat_ws(' ', left(pg_waitaccum_query(top_queryid), 20), phase, sum(calls)) FROM pg_stat_waitaccum_statements
         WHERE wait_event = 'Extension' AND backend_type = 'client backend' GROUP BY top_queryid, phase ORDER BY 1",
    )
}

#[test]
fn counts_are_the_witnesses_and_a_copy_into_a_hypertable_is_executed() {
    for order in orders("timescaledb, pg_hint_plan") {
        let mut lab = Witnessed::with(&order, |server| {
            server.configure("timescaledb.max_background_workers = 0\ntimescaledb.telemetry_level = off");
            server.restart();
            server.connect().run("CREATE EXTENSION timescaledb");
            server.connect().run(HYPERTABLE);
        });
        let [reader, client] = &mut lab.sessions;
        client.run("COPY readings FROM PROGRAM 'seq -f %g,1 3000' (FORMAT csv)");
        let plan: Vec<String> = client.column(
            "/*+ SeqScan(pg_class) */ EXPLAIN (ANALYZE, WAITS) SELECT mark(2) FROM pg_class WHERE oid = 1259",
        );
        assert!(
            plan[0].starts_with("Seq Scan") && plan.iter().any(|line| line.contains("Node Waits")),
            "{plan:?}"
        );
        client.run("SELECT mark(5) FROM readings ORDER BY random() LIMIT 1");
        client.run("VACUUM readings");
        let marks = marks(reader);
        assert_eq!(
            [&marks[0], &marks[marks.len() - 1]],
            ["COPY readings FROM P execute 3000", "SELECT mark($1) FROM execute 5"],
            "{marks:?}"
        );
        let runs: Vec<i64> = reader.column(
            "SELECT count FROM pg_waitaccum_top() WHERE label IN ('VACUUM readings') OR label LIKE 'COPY%'",
        );
        assert_eq!(runs, [1, 1]);
        assert!(client.value::<bool>("SELECT blind_spots = '{}' FROM pg_stat_waitaccum_info"));
        let (witness, ours) = lab.compare();
        assert_eq!(ours, witness, "{order}");
    }
}

#[test]
fn schedulers_have_their_names_sleep_idly_and_their_jobs_are_statements() {
    for order in orders("timescaledb, pg_cron") {
        let server = Server::start(&format!(
            "shared_preload_libraries = '{order}, waitlab'\nmax_worker_processes = 20\ncron.use_background_workers = on
             timescaledb.telemetry_level = off\npg_waitaccum.history_interval = 200ms"
        ));
        let mut session = server.connect();
        session.run("CREATE EXTENSION timescaledb");
        // Debian's edition of TimescaleDB has a scheduler, but takes no jobs.
        session.run("CREATE EXTENSION pg_cron; SELECT cron.schedule('1 seconds', 'SELECT public.mark(2)')");
        session.wait_until(
            r#"EXISTS (SELECT FROM pg_waitaccum_top(filter => '{"event": "Extension"}') WHERE label = 'SELECT public.mark($1)')"#,
        );
        let schedulers: Vec<String> = session.column("SELECT DISTINCT backend_type FROM pg_stat_activity WHERE backend_type ~ '^(Timescale|pg_cron launcher)'");
        assert_eq!(schedulers.len(), 3, "{schedulers:?}");
        let report: Value =
            serde_json::from_str(&session.value::<String>("SELECT pg_waitaccum_report(format => 'json')"))
                .unwrap();
        for scheduler in schedulers {
            let sleeps = format!(
                "FROM pg_stat_waitaccum_summary WHERE backend_type = '{scheduler}' AND wait_event_type = 'Extension'"
            );
            assert_eq!(
                session.column::<String>(&format!("SELECT DISTINCT phase {sleeps}")),
                ["idle"],
                "{scheduler}"
            );
        }
        assert!(
            report["background"].as_array().unwrap().iter().all(|row| row["event"] != "Extension:Extension"),
            "{report}"
        );
    }
}
