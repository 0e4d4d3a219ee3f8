//! Ten tables of the same shape, so that a session can alternate between statements with different
//! query ids. A load that repeats one statement would flatter any cache of the last statement.

use harness::Server;

pub const TABLES: usize = 10;
pub const ROWS: usize = 1000;
/// So few keys of each table are used that a short warm-up brings all their pages into the buffers.
const KEYS: usize = 4;

/// Creates and fills the tables, which have the columns of `pgbench_accounts`.
pub fn create(server: &Server) {
    let mut session = server.connect();
    for table in 0..TABLES {
        session.run(&format!(
            "CREATE TABLE accounts_{table} (aid int PRIMARY KEY, bid int, abalance int, filler char(84))
                 WITH (fillfactor = 90);
             INSERT INTO accounts_{table} SELECT aid, 1, 0, '' FROM generate_series(1, {ROWS}) AS aid"
        ));
        session.run(&format!("VACUUM (FREEZE, ANALYZE) accounts_{table}"));
    }
}

/// The table and the key for a session's `turn`th transaction. They are the same in every run.
pub fn table_and_key(turn: usize) -> (usize, String) {
    (turn % TABLES, (1 + turn / TABLES % KEYS * (ROWS / KEYS)).to_string())
}

/// A read by primary key. `key` is a number or a parameter.
pub fn read(table: usize, key: &str) -> String {
    format!("SELECT abalance FROM accounts_{table} WHERE aid = {key}")
}

/// An update by primary key. `key` is a number or a parameter.
pub fn update(table: usize, key: &str) -> String {
    format!("UPDATE accounts_{table} SET abalance = abalance + 1 WHERE aid = {key}")
}
