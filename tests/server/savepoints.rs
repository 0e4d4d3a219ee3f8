//! Savepoints as Django makes them: around each write, with a new name every time.

use harness::{Server, Session, major};

use crate::named::{self, PRELOAD_ORDERS, charges, forget};
use crate::wire::Wire;

/// Each INSERT makes its commit wait five times.
const TABLES: &str = "
    CREATE FUNCTION on_change() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM mark(5); RETURN NULL; END $$;
    CREATE CONSTRAINT TRIGGER later AFTER INSERT ON log INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION on_change()";
const INSERT: &str = "INSERT /*insert*/ INTO log VALUES (1)";
const ROUNDS: i64 = 40;

#[derive(Clone, Copy, Debug)]
pub enum Protocol {
    Simple,
    Extended,
    /// Each statement is prepared by name, and bound and executed only once the server has had to wait for that.
    StepByStep,
}

pub const PROTOCOLS: [Protocol; 3] = [Protocol::Simple, Protocol::Extended, Protocol::StepByStep];

/// Returns once the server has had to wait for the next message.
pub fn send(watcher: &mut Session, client: &mut Wire, protocol: Protocol, sql: &str) {
    match protocol {
        Protocol::Simple => client.query(sql).expect_ready(0),
        Protocol::Extended => client.statement(sql).sync().expect_ready(0),
        Protocol::StepByStep => {
            client.close("step").parse("step", sql).sync().expect_ready(0);
            watcher.wait_until_waiting(client.pid, "ClientRead");
            client.bind("", "step").flush().expect_bound();
            watcher.wait_until_waiting(client.pid, "ClientRead");
            client.execute("", 0).sync().expect_ready(0);
        }
    }
    watcher.wait_until_waiting(client.pid, "ClientRead");
}

fn commands(round: i64) -> [String; 3] {
    ["SAVEPOINT", "RELEASE SAVEPOINT", "ROLLBACK TO SAVEPOINT"]
        .map(|command| format!("{command} \"s1_x{round}\""))
}

/// A client whose statements can be told from the test's own by their role.
fn connect(server: &Server) -> Wire {
    Wire::connect_with(server, &[("user", "app"), ("database", "postgres")])
}

/// From 17 on, the ids that `pg_stat_activity` shows. Before that, the hashes of the commands without their names.
fn expected_ids(server: &Server, session: &mut Session) -> [i64; 3] {
    let mut client = server.connect();
    commands(0).map(|command| {
        client.run("BEGIN; SAVEPOINT s1_x0");
        client.run(&command);
        let id = session.value(&match major() {
            17.. => format!("SELECT query_id FROM pg_stat_activity WHERE pid = {}", client.pid),
            _ => format!("SELECT hashtextextended('{}', 0)", command.replace("\"s1_x0\"", "$1")),
        });
        client.run("ROLLBACK");
        id
    })
}

#[test]
fn each_kind_is_one_statement_and_gets_neither_the_commit_nor_idle_time() {
    for order in PRELOAD_ORDERS {
        let server = named::start(order, "");
        let mut session = server.connect();
        session.run(&format!("{TABLES}; CREATE ROLE app SUPERUSER LOGIN"));
        let ids = expected_ids(&server, &mut session);
        for protocol in PROTOCOLS {
            forget(&mut session);
            let mut client = connect(&server);
            for round in 0..ROUNDS {
                let [define, release, roll_back] = commands(round);
                for sql in ["BEGIN", &define, INSERT, &release, &define, &roll_back, &release, "COMMIT"] {
                    send(&mut session, &mut client, protocol, sql);
                }
            }
            assert_eq!(charges(&mut session, "Extension"), [format!("insert commit {}", 5 * ROUNDS)]);
            let of_app = "pg_stat_waitaccum_statements WHERE userid = 'app'::regrole AND queryid <> 0";
            for (id, times) in ids.into_iter().zip([2, 2, 1]) {
                let own = format!("{of_app} AND queryid = {id}");
                let runs = session.sum(&format!("{own} AND phase = 'execute' AND wait_event = 'NotWaiting'"));
                assert_eq!(runs.calls, times * ROUNDS, "{order}, {protocol:?}");
                let phases: Vec<String> =
                    session.column(&format!("SELECT DISTINCT phase FROM {own} ORDER BY 1"));
                assert_eq!(phases, ["execute", "plan"], "{order}, {protocol:?}");
            }
            // With BEGIN, the INSERT and COMMIT.
            assert_eq!(session.value::<i64>(&format!("SELECT count(DISTINCT queryid) FROM {of_app}")), 6);
            let idle = session.sum("named WHERE name = 'insert' AND phase = 'idle_in_transaction'");
            assert!(idle.calls >= 5 * ROUNDS, "{order}, {protocol:?}: {idle:?}");
        }
    }
}

#[test]
fn commands_that_were_prepared_long_ago_keep_their_ids() {
    let server = Server::start("");
    let mut session = server.connect();
    session.run("CREATE ROLE app LOGIN");
    let mut ids = expected_ids(&server, &mut session);
    let mut client = connect(&server);
    let all: Vec<_> =
        (0..200).flat_map(|round| [0, 2, 1].map(|kind| commands(round)[kind].clone())).collect();
    all.iter().for_each(|command| client.parse(command, command).sync().expect_ready(0));
    client.query("BEGIN").expect_ready(0);
    session.reset();
    for command in &all {
        client.bind("", command).flush().expect_bound();
        session.wait_until_waiting(client.pid, "ClientRead");
        client.execute("", 0).sync().expect_ready(0);
    }
    ids.sort_unstable();
    let recorded = "SELECT DISTINCT queryid FROM pg_stat_waitaccum_statements
                    WHERE userid = 'app'::regrole AND phase IN ('plan', 'execute') ORDER BY 1";
    assert_eq!(session.column::<i64>(recorded), ids);
}

#[test]
fn none_is_among_a_roots_statements() {
    for protocol in PROTOCOLS {
        let server = crate::history::start("pg_waitaccum.blocking_min_wait = 0");
        let (mut session, mut root) = (server.connect(), Wire::connect(&server));
        session.run("CREATE TABLE t (x int PRIMARY KEY)");
        let insert = "INSERT INTO t VALUES (1)";
        for sql in ["BEGIN", "SAVEPOINT a", insert, "RELEASE a", "SAVEPOINT b", "ROLLBACK TO b"] {
            send(&mut session, &mut root, protocol, sql);
        }
        root.parse("", "RELEASE b").sync().expect_ready(0);
        let waiter = server.connect().spawn(insert);
        session.wait_until_waiting(waiter.pid, "transactionid");
        session.wait_until("EXISTS (SELECT FROM pg_waitaccum_top(by => 'blocker'))");
        root.query("ROLLBACK").expect_ready(0);
        waiter.succeed();
        let text = "INSERT INTO t VALUES ($1)";
        assert_eq!(
            session.value::<Vec<String>>("SELECT root_queries FROM pg_waitaccum_blocking()"),
            ["BEGIN", text]
        );
        assert_eq!(session.column::<String>("SELECT label FROM pg_waitaccum_top(by => 'blocker')"), [text]);
    }
}
