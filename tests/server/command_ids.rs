//! No id depends on a literal or a made-up name, and every other is the server's. `pg_stat_activity` is the witness of
//! the server's.

use std::collections::BTreeSet;

use harness::{Server, Session, major};

use crate::named::PRELOAD_ORDERS;
use crate::wire::Wire;

/// `#` stands for a digit.
const COMMANDS: &[&str] = &[
    "ALTER ROLE app PASSWORD 'secret#'",
    "CREATE USER MAPPING FOR app SERVER s OPTIONS (password 'secret#')",
    "SET app.email = 'jane#'",
    "SET LOCAL app.email TO \"jane#\"",
    "SET app.email TO jane#",
    "SET lock_timeout = #000",
    "SET TIME ZONE 'Etc/GMT+#'",
    "ALTER FUNCTION f SET app.email TO \"jane#\"",
    "ALTER ROLE app SET app.email = jane#",
    "ALTER TABLE t ALTER x SET DEFAULT #",
    "CREATE TRIGGER g AFTER INSERT ON t EXECUTE FUNCTION on_insert(jane#)",
    "CREATE VIEW v AS SELECT #",
    "CREATE TABLE u AS SELECT #",
    "CREATE TABLE u WITH (fillfactor = 5#) AS SELECT x FROM t",
    "SELECT # AS x INTO u",
    "COMMENT ON TABLE t IS 'secret#'",
    "NOTIFY channel, 'secret#'",
    "CALL p(#)",
    "ALTER ROLE app IN DATABASE postgres SET work_mem = #000",
    "DO $$ BEGIN SET app.nested = 'secret#'; END $$",
    "EXPLAIN SELECT #",
    "EXPLAIN EXECUTE q(#)",
    "EXPLAIN CREATE TABLE u AS SELECT #",
    "DECLARE d# CURSOR FOR SELECT #",
    "PREPARE fresh AS SELECT #",
    "FETCH # FROM c#",
    "PREPARE fresh# AS SELECT",
    "EXPLAIN EXECUTE q#",
    "CREATE TABLE u AS EXECUTE q#",
    "DEALLOCATE q#",
    "DEALLOCATE ALL",
    "CLOSE c#",
    "CLOSE ALL",
    "CREATE TABLE u (a varchar(50), b timestamptz(3))",
    "CREATE VIEW v AS SELECT x::numeric(10, 2) FROM t GROUP BY 1 ORDER BY 1",
    "COPY (SELECT # WHERE false) TO STDOUT",
    "SELECT x + # FROM t",
    "SAVEPOINT s",
    "LOCK t",
    "SET ROLE app",
    "RESET work_mem",
    "CREATE INDEX ON t (x)",
];

fn is_hashed_with_its_name(command: &str) -> bool {
    command.starts_with("DECLARE")
        || command.starts_with("FETCH")
        || command.starts_with("SAVEPOINT") && major() < 17
}

fn start(preload: &str) -> Server {
    let server =
        Server::start(&format!("shared_preload_libraries = '{preload}'\npg_waitaccum.slow_min_wait = 0"));
    server.connect().run(
        "CREATE ROLE app; CREATE TABLE t (x int); CREATE FUNCTION f() RETURNS int RETURN 1;
         CREATE FUNCTION on_insert() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN END';
         CREATE PROCEDURE p(int) LANGUAGE sql AS ''; CREATE FOREIGN DATA WRAPPER w; CREATE SERVER s FOREIGN DATA WRAPPER w",
    );
    server
}

/// The server's id for the command, and ours, by the simple protocol and by the extended one.
fn ids_of(session: &mut Session, client: &mut Wire, command: &str) -> (Option<i64>, [i64; 2]) {
    let mut servers = None;
    let ours = [false, true].map(|is_extended| {
        client
            .query("BEGIN; DEALLOCATE ALL; PREPARE q (int) AS SELECT $1; PREPARE q1 AS SELECT; PREPARE q2 AS SELECT;
                 DECLARE c1 CURSOR FOR SELECT; DECLARE c2 CURSOR FOR SELECT")
            .expect_ready(0);
        if is_extended { client.statement(command).sync() } else { client.query(command) }.expect_ready(0);
        let row = &session.rows(&format!(
            "SELECT query_id, queryid FROM pg_stat_activity JOIN pg_stat_waitaccum_slow USING (pid)
             WHERE pid = {} ORDER BY ended_at DESC LIMIT 1",
            client.pid
        ))[0];
        servers = servers.or(row.get(0));
        client.query("ROLLBACK").expect_ready(0);
        row.get(1)
    });
    (servers, ours)
}

fn recorded_ids(session: &mut Session) -> BTreeSet<i64> {
    let ids = session.column(
        "SELECT queryid FROM pg_stat_waitaccum_statements UNION SELECT queryid FROM pg_waitaccum_history('-infinity')
         UNION SELECT top_queryid FROM pg_waitaccum_history('-infinity') UNION SELECT queryid FROM pg_waitaccum_slow()",
    );
    ids.into_iter().collect()
}

#[test]
fn an_id_is_the_servers_unless_that_depends_on_a_literal() {
    // On 14 and 15, pg_stat_statements hides a command's id from pg_stat_activity.
    let mut telling = BTreeSet::new();
    for preload in ["pg_waitaccum, waitlab", PRELOAD_ORDERS[0], PRELOAD_ORDERS[1]] {
        let server = start(preload);
        let (mut session, mut client) = (server.connect(), Wire::connect(&server));
        let mut with_each = |digit: &str| {
            let ids = COMMANDS
                .iter()
                .map(|command| ids_of(&mut session, &mut client, &command.replace('#', digit)));
            (ids.collect::<Vec<_>>(), recorded_ids(&mut session))
        };
        // The witness's own statements are there from the first round on.
        let [_, (first, before), (second, after)] = ["1", "1", "2"].map(&mut with_each);
        for ((command, (servers, ours)), (other_servers, other_ours)) in
            COMMANDS.iter().zip(first).zip(second)
        {
            assert!(
                ours[0] != 0 && [ours, other_ours] == [[ours[0]; 2]; 2],
                "{command}: {ours:?} {other_ours:?}"
            );
            match (servers, other_servers) {
                _ if preload.contains("pg_stat_statements") => {}
                (Some(one), Some(other)) if one == other && !is_hashed_with_its_name(command) => {
                    assert_eq!(ours[0], one, "{command}")
                }
                _ => telling.extend(servers.into_iter().chain(other_servers)),
            }
        }
        assert_eq!(before, after, "{preload}");
        assert!(telling.len() > 20 && after.is_disjoint(&telling), "{preload}: {telling:?}");
    }
}

#[test]
fn a_command_that_was_prepared_long_ago_or_lies_deep_in_a_script_has_the_same_id() {
    let server = start("pg_waitaccum, waitlab");
    let (mut session, mut client) = (server.connect(), Wire::connect(&server));
    let command = "ALTER ROLE app PASSWORD 'secret'";
    let (servers, [ours, _]) = ids_of(&mut session, &mut client, command);
    client.parse("old", command).sync().expect_ready(0);
    let others: String = (0..400).map(|number| format!("COMMENT ON TABLE t IS '{number}';")).collect();
    for by_name in [false, true] {
        client.query(&others).expect_ready(0);
        if by_name { client.query("EXECUTE old") } else { client.bind("", "old").sync() }.expect_ready(0);
    }
    client.query(&format!("SELECT /*{}*/;{command}", " ".repeat(5 << 20))).expect_ready(0);
    let last = format!(
        "SELECT queryid FROM pg_stat_waitaccum_slow WHERE pid = {} ORDER BY ended_at DESC LIMIT 1",
        client.pid
    );
    assert_eq!(session.value::<i64>(&last), ours);
    assert!(!recorded_ids(&mut session).contains(&servers.unwrap()));
    assert_eq!(
        session.value::<String>(&format!("SELECT pg_waitaccum_query({ours})")),
        "ALTER ROLE app PASSWORD $1"
    );
}

#[test]
fn the_notify_of_a_rule_is_part_of_the_query_that_fires_it() {
    let server = start("pg_waitaccum, waitlab");
    let (mut session, mut client) = (server.connect(), Wire::connect(&server));
    session.run("CREATE RULE r AS ON UPDATE TO t DO ALSO NOTIFY channel");
    let (servers, ours) = ids_of(&mut session, &mut client, "UPDATE t SET x = 1");
    assert_eq!(ours.map(Some), [servers; 2]);
    let ids: Vec<String> = session.column("SELECT key FROM pg_waitaccum_top() WHERE label LIKE 'UPDATE t%'");
    assert_eq!(ids, [servers.unwrap().to_string()]);
}

#[test]
fn names_that_a_driver_makes_up_add_no_statements() {
    let server = start("pg_waitaccum, waitlab");
    let (mut session, mut client) = (server.connect(), server.connect());
    let mut with_names = |numbers: std::ops::Range<u32>| {
        for n in numbers {
            client.run(&format!("PREPARE p{n} (int) AS SELECT x + $1 FROM t"));
            client.run(&format!("EXECUTE p{n} (1)"));
            client.run(&format!("DEALLOCATE p{n}"));
            client.run(&format!("DECLARE \"c_{n}\" CURSOR WITH HOLD FOR TABLE t"));
            client.run(&format!("CLOSE \"c_{n}\""));
        }
        recorded_ids(&mut session)
    };
    // The witness's own statement is there from the first round on.
    let [_, before, after] = [0..1, 1..2, 2..30].map(&mut with_names);
    assert_eq!(before, after);
    let texts: Vec<String> = session.column(
        "SELECT pg_waitaccum_query(queryid) FROM pg_stat_waitaccum_statements GROUP BY queryid
         HAVING pg_waitaccum_query(queryid) ~ '^(CLOSE|DEALLOCATE)' ORDER BY 1",
    );
    assert_eq!(texts, ["CLOSE $1", "DEALLOCATE $1"]);
}
