//! A cluster with two roles and two databases, and work that leaves something in every kind of file.

use harness::{Running, Server, Session};

pub const DATABASES: [&str; 2] = ["shop", "books"];

/// From the next start on, totals and history stand still.
pub const FROZEN: &str = "pg_waitaccum.track = none\npg_waitaccum.history_interval = 0";
pub const RECORDING: &str = "pg_waitaccum.track = statements\npg_waitaccum.history_interval = 100ms";

/// A running server that has recorded nothing. Its roles, databases and tables have the same OIDs on every major.
pub fn create(version: &str) -> Server {
    let mut server = Server::fresh();
    server.configure(FROZEN);
    server.launch();
    let mut admin = server.connect();
    admin.run("CREATE ROLE alice LOGIN; CREATE ROLE bob LOGIN");
    DATABASES.iter().for_each(|database| admin.run(&format!("CREATE DATABASE {database}")));
    let mut sessions = DATABASES.map(|database| server.connect_as("postgres", database));
    sessions[0].run("CREATE TABLE orders (id int, total int)");
    sessions[1].run("CREATE TABLE entries (amount int)");
    sessions[0].run("INSERT INTO orders VALUES (1, 0), (2, 0); GRANT ALL ON orders TO alice, bob");
    sessions[1].run(
        "GRANT ALL ON entries TO bob;
         CREATE FUNCTION post(amount int) RETURNS void LANGUAGE plpgsql AS $$
         BEGIN INSERT INTO entries VALUES (amount); PERFORM pg_sleep(amount / 1000.0); END $$",
    );
    for session in &mut sessions {
        session.run(&format!("CREATE EXTENSION pg_waitaccum VERSION '{version}'"));
    }
    server
}

fn connect(server: &Server, role: &str, database: &str, application: &str) -> Session {
    let mut session = server.connect_as(role, database);
    session.run(&format!("SELECT set_config('application_name', '{application}', false)"));
    session
}

/// Nested statements, a slow one, and one that fails. Every release can record these.
pub fn run_statements(server: &Server) {
    let mut accountant = connect(server, "bob", "books", "accounting");
    [1, 2, 150].iter().for_each(|amount| accountant.run(&format!("SELECT post({amount})")));
    let mut customer = connect(server, "alice", "shop", "storefront");
    (0..3).for_each(|_| customer.run("UPDATE orders SET total = total + 5 WHERE id = 1"));
    customer.error("SELECT pg_sleep(0.12), 1 / (id - 1) FROM (SELECT id, pg_sleep(0.12) FROM orders WHERE id = 1 OFFSET 0) o");
}

/// A session that holds a row, and one with a tag that has waited for it long enough to be recorded.
fn block(server: &Server, tag: &str) -> (Session, Running) {
    let mut holder = connect(server, "bob", "shop", "billing");
    holder.run("BEGIN");
    holder.run("SELECT total FROM orders WHERE id = 2 FOR UPDATE");
    let mut waiter = connect(server, "alice", "shop", "storefront");
    waiter.run(&format!("SELECT set_config('pg_waitaccum.tag', '{tag}', false)"));
    let waiter = waiter.spawn("UPDATE orders SET total = 7 WHERE id = 2");
    server.connect_as("postgres", "shop").wait_until(&format!(
        "EXISTS (SELECT FROM pg_waitaccum_blocking() WHERE pid = {} AND waited_us > 200000)",
        waiter.pid
    ));
    (holder, waiter)
}

/// A lock wait, tags, a note and a checkpoint, which 0.2.0 was the first to record.
pub fn run_events(server: &Server) {
    let (mut holder, waiter) = block(server, "tenant Łódź");
    holder.run("COMMIT");
    waiter.succeed();
    let mut admin = server.connect_as("postgres", "shop");
    admin.run("SELECT pg_waitaccum_mark('deploy 42')");
    admin.run("CHECKPOINT");
    await_period(&mut admin);
}

/// Until a period that began after this call has ended.
pub fn await_period(session: &mut Session) {
    let now: String = session.value("SELECT clock_timestamp()::text");
    session.wait_until(&format!(
        "(SELECT count(DISTINCT period_start) > 1 FROM pg_waitaccum_history('{now}') WHERE period_start > '{now}')"
    ));
}
