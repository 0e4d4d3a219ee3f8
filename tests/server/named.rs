//! Statements by name. A test writes `/*name*/` into a statement, and `pg_stat_statements`
//! is the witness of which id that statement has. A command with a literal or a made-up name has the hash of its
//! normalised text, and before 18 so has the query of a cursor.

use harness::{Server, Session};

pub const PRELOAD_ORDERS: [&str; 2] =
    ["pg_waitaccum, waitlab, pg_stat_statements", "pg_stat_statements, waitlab, pg_waitaccum"];

/// A server with the tables `one` and `ten`, of that many rows, and an empty `log`.
pub fn start(preload: &str, settings: &str) -> Server {
    let server = Server::start(&format!(
        "shared_preload_libraries = '{preload}'\npg_stat_statements.track = all\ndeadlock_timeout = 1h\n{settings}"
    ));
    server.connect().run(
        r"CREATE EXTENSION pg_stat_statements;
          CREATE TABLE one AS SELECT 1 AS x;
          CREATE TABLE ten AS SELECT generate_series(1, 10) AS x;
          CREATE TABLE log (x int);
          CREATE VIEW names AS
            SELECT queryid, min(substring(query FROM '/\*(\w+)\*/')) AS name FROM pg_stat_statements GROUP BY 1
            UNION ALL SELECT hashtextextended(command, 0), name FROM (VALUES
              ('DO $1', 'block'), ('CREATE INDEX ON big (immutable_mark(x * $1))', 'index'),
              ('SELECT mark($1) FROM ten', 'cursor'), ('SELECT mark(x / x) FROM ten', 'cursor')
            ) commands (command, name)
            UNION ALL SELECT 0, 'unknown';
          CREATE VIEW named AS
            SELECT s.*, coalesce(own.name, '?') || CASE WHEN toplevel AND s.queryid = top_queryid THEN ''
                                                    ELSE ' in ' || coalesce(top.name, '?') END AS name
            FROM pg_stat_waitaccum_statements s
            LEFT JOIN names own USING (queryid) LEFT JOIN names top ON top.queryid = top_queryid",
    );
    server
}

pub fn forget(session: &mut Session) {
    session.run("SELECT pg_stat_statements_reset(), pg_waitaccum_reset()");
}

/// Who was charged with `event`, as sorted lines of name, phase and calls.
pub fn charges(session: &mut Session, event: &str) -> Vec<String> {
    session.column(&format!(
        "SELECT concat_ws(' ', name, phase, sum(calls), nullif(backend_type, 'client backend'))
         FROM named WHERE wait_event = '{event}' GROUP BY name, phase, backend_type ORDER BY 1"
    ))
}
