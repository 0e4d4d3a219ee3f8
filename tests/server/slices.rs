//! `pg_waitaccum_top()` and `pg_waitaccum_diff()`. The witness is the number of marks that each client has made.

use std::collections::BTreeSet;

use harness::{Session, output_of};
use postgres::error::SqlState;

use crate::history::{ALL, await_worker, start};
use crate::holding::hold_in_wait;
use crate::wire::Wire;

const WHOLE_DIMENSIONS: [&str; 9] =
    ["statement", "top_statement", "query", "event", "event_type", "application", "tag", "user", "database"];

/// Each label that has marks, and their number, in order.
#[track_caller]
pub fn marks_by(session: &mut Session, by: &str, filter: &str) -> Vec<String> {
    session.column(&format!(
        "SELECT concat(label, ' ', waits->'Extension:Extension'->'calls')
         FROM pg_waitaccum_top('-infinity', by => '{by}', filter => $json${filter}$json$)
         WHERE waits ? 'Extension:Extension' ORDER BY 1"
    ))
}

#[track_caller]
fn assert_all_add_up(session: &mut Session) {
    let window = format!("'-infinity', '{}'", session.next_edge());
    let mut sum = |source: String| session.value::<i64>(&format!("SELECT sum(times)::bigint FROM {source}"));
    let active = sum(format!("pg_waitaccum_history({window}) WHERE phase IN ('plan', 'execute', 'commit')"));
    for by in WHOLE_DIMENSIONS {
        assert_eq!(sum(format!("pg_waitaccum_top({window}, by => '{by}')")), active, "{by}");
    }
    for by in ["phase", "backend_type"] {
        assert_eq!(
            sum(format!("pg_waitaccum_top({window}, by => '{by}')")),
            sum(format!("pg_waitaccum_history({window})"))
        );
    }
    assert!(session.value::<bool>(&format!(
        "SELECT abs(sum(share) - 1) < 1e-9
            AND bool_and(times IS NOT DISTINCT FROM (SELECT sum((value->'times')::bigint) FROM jsonb_each(waits)))
            AND abs(sum(times) / sum(sessions) - (SELECT extract(epoch FROM sum(length)) * 1e6 FROM (
                SELECT DISTINCT period_start, period_end - period_start AS length FROM pg_waitaccum_history({window})) p)) < 1
         FROM pg_waitaccum_top({window})"
    )));
}

#[test]
fn one_tenant_of_500_behind_a_pooler_is_named_and_released_views_keep_their_rows() {
    let server = start("");
    let mut session = server.connect();
    let script = "\\set turn :turn + 1
        \\set tenant 1 + (:turn * 3 + :client_id) % 500
        BEGIN;
        SELECT set_config('pg_waitaccum.tag', 'tenant ' || :tenant, true);
        INSERT INTO visits SELECT :tenant::int, mark(1);
        SELECT mark(CASE WHEN :tenant::int = 77 THEN 3000 ELSE 0 END), CASE WHEN :tenant::int = 77 THEN pg_sleep(0.01) END;
        COMMIT;";
    session.run("CREATE TABLE visits (tenant int, marks int)");
    for protocol in ["simple", "extended", "prepared"] {
        server.pgbench(&format!("{} -M {protocol} -c 3 -t 600 -D turn=0", server.script("tenants", script)));
    }
    let witness: Vec<String> = session.column(
        "SELECT concat('tenant ', tenant, ' ', count(*) * CASE tenant WHEN 77 THEN 3001 ELSE 1 END) FROM visits GROUP BY tenant ORDER BY 1",
    );
    assert_eq!(witness.len(), 500);
    let (ours, witness) =
        (BTreeSet::from_iter(marks_by(&mut session, "tag", "{}")), BTreeSet::from_iter(witness));
    assert_eq!(ours.symmetric_difference(&witness).collect::<Vec<_>>(), [""; 0]);
    assert_eq!(
        session.value::<String>(r#"SELECT key FROM pg_waitaccum_top(by => 'tag', filter => '{"event_type": "timeout", "event": "PgSleep"}') LIMIT 1"#),
        "tenant 77"
    );
    assert!(session.value::<bool>(
        r#"SELECT sum(count) = (SELECT count(*) FROM visits WHERE tenant = 77) FROM pg_waitaccum_top(filter => '{"tag": "tenant 77"}')
           WHERE label LIKE 'SELECT mark(CASE%'"#
    ));
    assert_eq!(session.value::<i64>("SELECT evictions FROM pg_stat_waitaccum_info"), 0);
    // `amounts` fails if a key appears twice, as it would if tags split the rows of these two.
    let marks: i64 =
        session.value("SELECT count(*) + 3000 * count(*) FILTER (WHERE tenant = 77) FROM visits");
    for (key, source) in [("queryid", "pg_stat_waitaccum_statements"), ("period_start, queryid", ALL)] {
        let amounts = session.amounts(key, &format!("{source} WHERE wait_event = 'Extension'"));
        assert_eq!(amounts.values().map(|amount| amount.calls).sum::<i64>(), marks, "{source}");
    }
    assert_all_add_up(&mut session);
}

#[test]
fn an_application_and_a_tag_count_from_the_statement_after_they_change() {
    let server = start("max_parallel_workers_per_gather = 2");
    let (mut session, mut client) = (server.connect(), server.connect());
    output_of(server.client("psql").env("PGAPPNAME", "from the start").args(["-c", "SELECT mark(1)"]));
    for sql in [
        "CREATE FUNCTION inside() RETURNS int LANGUAGE plpgsql SET pg_waitaccum.tag = 'inner' AS $$ BEGIN PERFORM mark(64); RETURN 0; END $$",
        "SELECT mark(2)",
        "SET application_name = 'billing'; SELECT mark(4)",
        "BEGIN; SET application_name = 'undone'; SET LOCAL pg_waitaccum.tag = 'it''s <b>'; SELECT mark(8); ROLLBACK",
        "SELECT mark(16), set_config('pg_waitaccum.tag', 'job', false)",
        "SELECT mark(32), inside()",
        "DISCARD ALL",
        "SELECT mark(128)",
    ] {
        client.run(sql);
    }
    let prepared = client.client.prepare("SELECT mark(256)").unwrap();
    for tag in ["a", "a", "b", "a", "a"] {
        client.run(&format!("SET pg_waitaccum.tag = {tag}"));
        client.client.execute(&prepared, &[]).unwrap();
    }
    client.run(
        "CREATE TABLE wide AS SELECT generate_series(1, 512); SET pg_waitaccum.tag = 'parallel';
         SET parallel_setup_cost = 0; SET min_parallel_table_scan_size = 0; SET parallel_leader_participation = off;
         SELECT sum(mark(1)) FROM wide",
    );
    assert_eq!(
        marks_by(&mut session, "application", "{}"),
        [" 1922", "billing 116", "from the start 1", "undone 8"]
    );
    assert_eq!(
        marks_by(&mut session, "tag", "{}"),
        [" 151", "a 1024", "b 256", "inner 64", "it's <b> 8", "job 32", "parallel 512"]
    );
    assert_eq!(marks_by(&mut session, "backend_type", r#"{"tag": "parallel"}"#), ["parallel worker 512"]);
    assert_eq!(
        marks_by(&mut session, "tag", r#"{"Application": "billing", "tag": ["job", "", "none"]}"#),
        [" 20", "job 32"]
    );
    let error = client.error(&format!("SET pg_waitaccum.tag = '{}'", "x".repeat(128)));
    assert_eq!(error.detail(), Some("It must not be longer than 127 bytes."));
}

#[test]
fn a_comment_gives_the_tag_in_every_protocol() {
    let server = start("pg_waitaccum.tag_key = 'route'");
    let (mut session, mut client) = (server.connect(), server.connect());
    client.run("SET pg_waitaccum.tag = 'own'; CREATE FUNCTION inside() RETURNS int LANGUAGE plpgsql AS $$ BEGIN PERFORM mark(8); RETURN 0; END $$");
    client.run(
        "SELECT mark(1) /*action='x',route='%2Fcart'*/; SELECT mark(2); /*route='first'*/ SELECT mark(4);",
    );
    client.run("SELECT inside() /*route='%2Fcart'*/");
    let mut wire = Wire::connect(&server);
    wire.parse("pay", "SELECT mark(16) /*route='pay'*/")
        .parse("plain", "SELECT mark(32)")
        .sync()
        .expect_ready(0);
    for _ in 0..3 {
        wire.bind("", "pay").execute("", 0).bind("", "plain").execute("", 0).sync().expect_ready(0);
        wire.bind("", "pay").execute("", 0).sync().expect_ready(0);
    }
    assert_eq!(marks_by(&mut session, "tag", "{}"), [" 96", "/cart 9", "first 4", "own 2", "pay 96"]);
}

#[test]
fn a_comment_gives_the_tag_however_a_library_writes_it() {
    let server = start("pg_waitaccum.tag_key = 'action'");
    let (mut session, mut client) = (server.connect(), server.connect());
    client.run("SELECT mark(1) /*controller:carts,action:index*/");
    client.run("SELECT mark(2) /*action=index*/");
    client.run("/* action = \"index\" */ SELECT mark(4)");
    client.run("SELECT mark(8) /*action='%%2Fcart'*/");
    client.run("SELECT mark(16) /*action='%2Fcart'*/");
    client.run("SELECT mark(32) /*application:Shop,action:Mail::Send*/");
    assert_eq!(marks_by(&mut session, "tag", "{}"), ["/cart 24", "Mail::Send 32", "index 7"]);
}

#[test]
fn sessions_blocked_in_parsing_show_under_their_own_statements_while_they_waited() {
    let server = start("max_connections = 50");
    let (mut session, mut holder) = (server.connect(), server.connect());
    session.run("CREATE TABLE orders (id int)");
    holder.run("BEGIN; LOCK orders");
    let sql = |number: usize| {
        ["SELECT id FROM orders WHERE id = 5", "SELECT 1; DELETE FROM orders WHERE id < 7; SELECT 2"]
            [number % 2]
    };
    let blocked: Vec<_> = (0..30).map(|number| server.connect().spawn(sql(number))).collect();
    let doomed = server.connect().spawn("UPDATE orders SET id = 9 -- s3cret");
    blocked.iter().chain([&doomed]).for_each(|victim| session.wait_until_waiting(victim.pid, "relation"));
    let window = format!("'{}', '{}'", session.next_edge(), session.next_edge());
    let shown = |session: &mut Session| -> Vec<String> {
        session.column(&format!(
            r#"SELECT concat_ws(' ', key ~ '^-?\d+$', round(sessions), label) FROM pg_waitaccum_top({window}, filter => '{{"event": "Lock:relation"}}') ORDER BY label"#
        ))
    };
    let lines = |has_id: &str| {
        let [delete, select] = ["DELETE FROM orders WHERE id < $1", "SELECT id FROM orders WHERE id = $1"]
            .map(|sql| format!("{has_id} 15 {sql}"));
        [delete, select, "f 1 UPDATE orders SET id = $1".into()]
    };
    assert_eq!(shown(&mut session), lines("f"));
    session.cancel(doomed);
    // This one comes and goes within a period.
    let timeout = server.connect().error("SET lock_timeout = '20ms'; INSERT INTO orders VALUES (1)");
    assert_eq!(timeout.code(), &SqlState::LOCK_NOT_AVAILABLE);
    holder.run("COMMIT");
    blocked.into_iter().for_each(|victim| _ = victim.succeed());
    assert_eq!(shown(&mut session), lines("t"));

    let locks = r#"pg_waitaccum_top(filter => '{"event_type": "Lock"}')"#;
    let key: String =
        session.value(&format!("SELECT key FROM {locks} WHERE label = 'INSERT INTO orders VALUES ($1)'"));
    assert_eq!(session.value::<i64>(&format!(r#"SELECT count FROM pg_waitaccum_top(by => 'event', filter => '{{"statement": "{key}", "event": "relation"}}')"#)), 1);
    assert!(
        session.value::<bool>(&format!("SELECT count(*) = 4 AND count(nullif(key, '0')) = 4 FROM {locks}"))
    );
    assert!(session.value::<bool>(&format!(
        "SELECT count(*) = 2 FROM {locks} JOIN (SELECT DISTINCT queryid::text AS key FROM pg_stat_waitaccum_statements) s USING (key) WHERE count = 15"
    )));
    assert_all_add_up(&mut session);
}

#[test]
fn a_statement_inside_a_function_has_its_text_and_its_callers() {
    let server = start("");
    let mut session = server.connect();
    session.run(
        "CREATE FUNCTION work(n int) RETURNS int LANGUAGE plpgsql AS $$ DECLARE x int; BEGIN SELECT mark(n) INTO x FROM pg_am LIMIT 1; RETURN x; END $$;
         CREATE FUNCTION two() RETURNS int LANGUAGE sql AS $$ SELECT mark(100), 'one'; SELECT mark(200) $$",
    );
    session.run("SELECT work(1), work(2); DO $$ BEGIN PERFORM work(4); END $$; SELECT two()");
    assert_eq!(
        marks_by(&mut session, "statement", "{}"),
        ["SELECT mark($1) 200", "SELECT mark($1), $2 100", "SELECT mark(n) FROM pg_am LIMIT $1 7"]
    );
    let key: String = session.value("SELECT key FROM pg_waitaccum_top() WHERE label LIKE 'SELECT mark(n)%'");
    assert_eq!(
        marks_by(&mut session, "top_statement", &format!(r#"{{"statement": {key}}}"#)),
        ["DO $1 4", "SELECT work($1), work($2) 3"]
    );
    let mut count = |filter: &str| -> i64 {
        session.value(&format!("SELECT count FROM pg_waitaccum_top(by => 'top_statement', filter => '{filter}') WHERE label LIKE 'SELECT work%'"))
    };
    assert_eq!([count("{}"), count(&format!(r#"{{"statement": "{key}"}}"#))], [1, 2]);
}

#[test]
fn a_diff_puts_first_the_statement_that_got_slower_and_says_why() {
    let server = start("");
    let (mut session, mut holder) = (server.connect(), server.connect());
    let work = "SELECT pg_advisory_xact_lock(1); SELECT pg_sleep(0.1), 'steady'";
    let before = session.next_edge();
    server.connect().run(work);
    let deploy = session.next_edge();
    let span: String = session.value(&format!("SELECT (timestamptz '{deploy}' - '{before}')::text"));
    holder.run("SELECT pg_advisory_lock(1)");
    let slowed = server.connect().spawn(work);
    hold_in_wait(&mut session, slowed.pid, "advisory", 600);
    holder.run("SELECT pg_advisory_unlock(1)");
    slowed.succeed();
    let filter = r#"filter => '{"event": ["advisory", "pgsleep"]}'"#;
    let rows: Vec<String> = session.column(&format!(
        "SELECT concat_ws(' ', label, count_before, count_after, sessions_after > sessions_before, grew) FROM pg_waitaccum_diff('{deploy}', '1 h', {filter}) LIMIT 1"
    ));
    assert_eq!(rows, ["SELECT pg_advisory_xact_lock($1) 1 1 t Lock:advisory"]);
    assert!(session.value::<bool>(&format!(
        "SELECT d.sessions_before = t.sessions AND d.sessions_before = d.sessions_after AND grew IS NULL
         FROM pg_waitaccum_diff('{before}', '{span}', 'EVENT', {filter}, baseline => '{before}') d
         JOIN pg_waitaccum_top('{before}', '{deploy}', by => 'event') t USING (key)"
    )));
    assert!(session.value::<bool>(&format!(
        "SELECT count(*) > 0 AND bool_and(sessions_before IS NULL AND count_before IS NULL) FROM pg_waitaccum_diff('{deploy}', baseline => '2001-01-01')"
    )));
}

#[test]
fn windows_and_filters_are_checked() {
    let server = start("");
    let mut session = server.connect();
    session.run(r#"CREATE ROLE "Mixed Case" LOGIN; SELECT mark(1)"#);
    server.connect_as("Mixed Case", "postgres").run("SELECT mark(2)");
    await_worker(&mut session);
    let edge = session.next_edge();
    for (window, marks) in [
        ("", 3),
        ("last => '2 hours'", 3),
        ("until => 'infinity', last => '1 min'", 3),
        ("now() - interval '1 h', NULL", 3),
        ("until => now() + interval '1 h', last => '30 min'", 0),
        (&format!("'{edge}'"), 0),
        (r#"filter => '{"user": "Mixed Case", "database": " POSTGRES"}'"#, 2),
        (r#"by => ' Event_Type ', filter => '{"user": 10, "phase": "Execute"}'"#, 1),
        (r#"filter => '{"user": []}'"#, 0),
    ] {
        let sql = format!(
            "SELECT coalesce(sum((waits->'Extension:Extension'->'calls')::int), 0) FROM pg_waitaccum_top({window})"
        );
        assert_eq!(session.value::<i64>(&sql), marks, "{window}");
    }
    assert_eq!(marks_by(&mut session, "user", "{}"), ["Mixed Case 2", "postgres 1"]);
    for function in ["top", "slow", "marks"] {
        for window in ["now(), last => '1 h'", "now(), now() - interval '1 s'", "last => '-1 s'"] {
            assert_eq!(
                session.error(&format!("SELECT pg_waitaccum_{function}({window})")).code(),
                &SqlState::INVALID_PARAMETER_VALUE
            );
        }
    }
    for (call, words) in [
        ("top(by => 'tenant')", "application, tag, user"),
        (r#"top(filter => '{"tenant": 1}')"#, "application, tag, user"),
        ("top(filter => '[]')", "must be a JSON object"),
        (r#"top(filter => '{"statement": "SELECT"}')"#, "invalid value \"SELECT\""),
        (r#"top(filter => '{"tag": {}}')"#, "invalid value"),
        ("diff(now(), '-1 h')", "must be positive"),
        ("diff(NULL)", "must not be null"),
    ] {
        let error = session.error(&format!("SELECT pg_waitaccum_{call}"));
        assert_eq!(error.code(), &SqlState::INVALID_PARAMETER_VALUE);
        assert!(format!("{} {}", error.message(), error.hint().unwrap_or("")).contains(words), "{error:?}");
    }
    assert_eq!(
        session.error(r#"SELECT pg_waitaccum_top(filter => '{"user": "nobody"}')"#).code(),
        &SqlState::UNDEFINED_OBJECT
    );
}
