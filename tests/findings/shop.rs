//! A server with ordinary load.

use std::process::{Child, Stdio};
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use harness::{Server, Session, program};
use serde_json::Value;

const SCHEMA: &str = "
    CREATE TABLE orders (id int PRIMARY KEY, total int NOT NULL DEFAULT 0);
    CREATE TABLE stores (id int PRIMARY KEY, name text);
    CREATE TABLE visits (store int REFERENCES stores);
    CREATE TABLE prices AS SELECT id, md5(id::text) AS name FROM generate_series(1, 150000) id;
    CREATE INDEX prices_name ON prices (name);
    INSERT INTO orders SELECT generate_series(1, 10000);
    INSERT INTO stores VALUES (1), (2);
    ANALYZE";

const ORDINARY: &str = r"
    \set id random(1, 10000)
    \set tenant random(1, 20)
    SELECT set_config('pg_waitaccum.tag', 'tenant ' || :tenant, false);
    SELECT * FROM orders WHERE id = :id;
    SELECT id FROM prices WHERE name = 'sought';
    UPDATE orders SET total = total + 1 WHERE id = :id;
    INSERT INTO visits VALUES (1);";

pub const INCIDENT_SECONDS: u64 = 3;

pub struct Shop {
    pub server: Server,
    pub admin: Session,
    load: Child,
    since: String,
    /// As SQL. Two reports agree only once this is fixed, since an incident may still be going on.
    until: String,
    _turn: MutexGuard<'static, ()>,
}

/// The machine is the caller's for as long as it keeps the result.
pub fn take_turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
}

pub fn pause(seconds: u64) {
    std::thread::sleep(Duration::from_secs(seconds));
}

impl Shop {
    /// It has been calm for a while.
    pub fn open(settings: &str) -> Self {
        let _turn = take_turn();
        let mut server = Server::create(&format!(
            "pg_waitaccum.history_interval = 200ms\nmax_connections = 80\nshared_buffers = 32MB\nfsync = on
             max_parallel_workers_per_gather = 0\n{settings}"
        ));
        let mut command = program("postgres");
        command.env("LD_PRELOAD", format!("{}/slowdisk.so", std::env::var("WAITACCUM_LIBDIR").unwrap()));
        server.launch_with(command);
        let mut admin = server.connect();
        admin.run(SCHEMA);
        let mut load = server.client("pgbench");
        load.args(server.script("ordinary", ORDINARY).split(' '))
            .args(["-c", "8", "-R", "50", "-L", "500", "-T", "600"]);
        let load = load.env("PGAPPNAME", "shop").stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        let since = admin.value("SELECT (now() + interval '0.2 s')::text");
        pause(3);
        Self { server, admin, load, since, until: "NULL".into(), _turn }
    }

    /// Leaves all that has happened so far out of the report.
    pub fn begin_window(&mut self) {
        self.since = self.admin.next_edge();
    }

    pub fn session(&self, application: &str) -> Session {
        let mut session = self.server.connect();
        session.run(&format!("SET application_name = '{application}'"));
        session
    }

    /// Runs `script` for the length of an incident.
    pub fn run(&self, application: &str, clients: usize, script: &str) {
        let mut pgbench = self.server.client("pgbench");
        pgbench.args(self.server.script("incident", script).split(' ')).env("PGAPPNAME", application);
        harness::output_of(pgbench.args(["-c", &clients.to_string(), "-T", &INCIDENT_SECONDS.to_string()]));
    }

    pub fn report(&mut self, format: &str) -> String {
        let Self { admin, since, until, .. } = self;
        admin.value(&format!("SELECT pg_waitaccum_report('{since}', {until}, format => '{format}')"))
    }

    pub fn findings(&mut self) -> Vec<Value> {
        serde_json::from_str::<Value>(&self.report("json")).unwrap()["findings"].as_array().unwrap().clone()
    }

    /// Checks the first finding, and that its query shows `more` in its first rows. Gives its sessions.
    #[track_caller]
    pub fn expect(&mut self, kind: &str, named: &[&str], more: &str) -> f64 {
        pause(1);
        self.until = format!("'{}'", self.admin.next_edge());
        let (findings, report) = (self.findings(), self.report("text"));
        println!("{}", report.split("\n\n").next().unwrap());
        let first = findings.first().unwrap_or_else(|| panic!("{report}"));
        let text = first["text"].as_str().unwrap();
        assert!(first["kind"] == kind && named.iter().all(|name| text.contains(name)), "{first}\n{report}");
        assert!(report.contains(&format!("\n1. {}", &text[..30])), "{report}");
        let query = first["query"].as_str().unwrap().trim_end_matches(';');
        let rows: Vec<String> = self.admin.column(&format!("SELECT r::text FROM ({query}) r LIMIT 3"));
        assert!(rows.iter().any(|row| row.contains(more)), "{query}: {rows:?}");
        first["sessions"].as_f64().unwrap()
    }
}

impl Drop for Shop {
    fn drop(&mut self) {
        _ = self.load.kill();
        _ = self.load.wait();
    }
}
