//! A server with ordinary load.

use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use harness::{Server, Session, output_of, program, write_file};
use serde_json::{Value, json};

const SCHEMA: &str = "
    CREATE TABLE orders (id int PRIMARY KEY, total int NOT NULL DEFAULT 0);
    CREATE TABLE stores (id int PRIMARY KEY, name text);
    CREATE TABLE visits (store int REFERENCES stores);
    CREATE UNLOGGED TABLE prices AS SELECT id, md5(id::text) AS name FROM generate_series(1, 150000) id;
    CREATE INDEX prices_name ON prices (name);
    INSERT INTO orders SELECT generate_series(1, 10000);
    INSERT INTO stores VALUES (1), (2);
    ANALYZE";

pub const ORDINARY: &str = r"
    \set id random(1, 10000)
    \set tenant random(1, 20)
    SELECT set_config('pg_waitaccum.tag', 'tenant ' || :tenant, false);
    SELECT * FROM orders WHERE id = :id;
    SELECT id FROM prices WHERE name = 'sought';
    UPDATE orders SET total = total + 1 WHERE id = :id;
    INSERT INTO visits VALUES (1);";

const CALM_SECONDS: u64 = 3;
pub const INCIDENT_SECONDS: u64 = 3;

pub struct Shop {
    /// They end before the server does.
    loads: Vec<Load>,
    pub server: Server,
    pub admin: Session,
    since: String,
    /// As SQL. Two reports agree only once this is fixed, since an incident may still be going on.
    until: String,
    _turn: MutexGuard<'static, ()>,
}

/// A pgbench that runs until this is dropped.
pub struct Load(Child);

impl Drop for Load {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

/// The machine is the caller's for as long as it keeps the result.
pub fn take_turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
}

/// Starts it so that the test decides whether its disk is slow, and whether its time is stolen.
pub fn launch(server: &mut Server) {
    let (mut command, folder) = (program("postgres"), std::env::var("WAITACCUM_LIBDIR").unwrap());
    command.env("LD_PRELOAD", format!("{folder}/slowdisk.so {folder}/stealing.so"));
    server.launch_with(command);
}

pub fn pause(seconds: u64) {
    std::thread::sleep(Duration::from_secs(seconds));
}

impl Shop {
    /// It has been calm for a while.
    pub fn open(settings: &str) -> Self {
        let mut shop = Self::prepare(settings, "");
        shop.be_calm();
        shop
    }

    /// The same with more tables, and with one more application that runs `script` all along. `options` are pgbench's.
    pub fn with(settings: &str, schema: &str, application: &str, options: &str, script: &str) -> Self {
        let mut shop = Self::prepare(settings, schema);
        shop.add(application, options, script);
        shop.be_calm();
        shop
    }

    /// It has no load yet.
    pub fn prepare(settings: &str, schema: &str) -> Self {
        let _turn = take_turn();
        let mut server = Server::create(&format!(
            "pg_waitaccum.history_interval = 200ms\nmax_connections = 80\nshared_buffers = 32MB\nfsync = on
             max_parallel_workers_per_gather = 0\n{settings}"
        ));
        launch(&mut server);
        let mut admin = server.connect();
        admin.run(SCHEMA);
        admin.run(schema);
        Self { server, admin, loads: Vec::new(), since: String::new(), until: "NULL".into(), _turn }
    }

    /// Starts the ordinary load, and the window.
    pub fn be_calm(&mut self) {
        self.add("shop", "-c 8 -R 50 -L 500", ORDINARY);
        self.since = self.admin.value("SELECT (now() + interval '0.2 s')::text");
        pause(CALM_SECONDS);
    }

    pub fn session(&self, application: &str) -> Session {
        let mut session = self.server.connect();
        session.run(&format!("SET application_name = '{application}'"));
        session
    }

    fn pgbench(&self, application: &str, options: &str, script: &str) -> Command {
        let (mut pgbench, name) = (self.server.client("pgbench"), format!("script{}", fastrand::u64(..)));
        pgbench.args(self.server.script(&name, script).split(' ')).args(options.split_whitespace());
        pgbench.env("PGAPPNAME", application);
        pgbench
    }

    pub fn start(&self, application: &str, options: &str, script: &str) -> Load {
        let mut pgbench = self.pgbench(application, options, script);
        Load(pgbench.args(["-T", "600"]).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap())
    }

    /// A load that lasts as long as the shop.
    pub fn add(&mut self, application: &str, options: &str, script: &str) {
        self.loads.push(self.start(application, options, script));
    }

    pub fn stop_loads(&mut self) {
        self.loads.clear();
    }

    /// Runs `script` for the length of an incident, and returns what pgbench says.
    pub fn run(&self, application: &str, options: &str, script: &str) -> String {
        output_of(self.pgbench(application, options, script).args(["-T", &INCIDENT_SECONDS.to_string()]))
    }

    pub fn change_setting(&mut self, name: &str, value: &str) {
        self.admin.run(&format!("ALTER SYSTEM SET {name} = '{value}'"));
        self.admin.run("SELECT pg_reload_conf()");
    }

    pub fn report(&mut self, format: &str) -> String {
        let Self { admin, since, until, .. } = self;
        admin.value(&format!("SELECT pg_waitaccum_report('{since}', {until}, format => '{format}')"))
    }

    pub fn findings(&mut self) -> Vec<Value> {
        serde_json::from_str::<Value>(&self.report("json")).unwrap()["findings"].as_array().unwrap().clone()
    }

    /// Ends the window, and keeps its history if that is wanted.
    fn close_window(&mut self) {
        self.until = format!("'{}'", self.admin.next_edge());
        let Some(folder) = std::env::var_os("WAITACCUM_STAGINGS") else { return };
        let micros = |time: &str| {
            format!("(extract(epoch FROM {time}::timestamptz - '2000-01-01 UTC') * 1e6)::bigint")
        };
        let window = format!(
            "SELECT unnest(ARRAY[{}, {}])",
            micros(&format!("'{}'", self.since)),
            micros(&self.until)
        );
        let data: String = self.admin.value("SHOW data_directory");
        let (history, copy) =
            (Path::new(&data).join("pg_stat_tmp/pg_waitaccum"), tempfile::tempdir().unwrap());
        output_of(Command::new("cp").arg("-rT").arg(history).arg(copy.path()));
        write_file(&copy.path().join("window.json"), json!(self.admin.column::<i64>(&window)).to_string());
        let name = std::thread::current().name().unwrap().rsplit("::").next().unwrap().to_owned();
        let mut tar = Command::new("tar");
        tar.args(["--exclude=*.keys", "--owner=0", "--group=0", "--numeric-owner", "-cJf"]);
        output_of(tar.arg(Path::new(&folder).join(name + ".tar.xz")).arg("-C").arg(copy.path()).arg("."));
    }

    #[track_caller]
    pub fn expect_nothing(&mut self) {
        self.close_window();
        assert!(self.findings().is_empty(), "{}", self.report("text"));
        assert!(self.report("text").lines().nth(1).unwrap().starts_with("Nothing stands out. Checked: "));
    }

    /// Checks the first finding, and that its query shows `more`. Returns the finding.
    #[track_caller]
    pub fn expect(&mut self, kind: &str, named: &[&str], more: &str) -> Value {
        self.close_window();
        let (findings, report) = (self.findings(), self.report("text"));
        println!("{}", report.split("\n\n").next().unwrap());
        let first = findings.first().unwrap_or_else(|| panic!("{report}"));
        let text = first["text"].as_str().unwrap();
        assert!(first["kind"] == kind && named.iter().all(|name| text.contains(name)), "{first}\n{report}");
        assert!(report.contains(&format!("\n1. {}", &text[..30])), "{report}");
        assert!(first["advice"].as_str().unwrap().ends_with('.'), "{first}");
        let query = first["query"].as_str().unwrap().trim_end_matches(';');
        let limit = if query.contains("pg_waitaccum_metrics") { "ALL" } else { "3" };
        let rows: Vec<String> = self.admin.column(&format!("SELECT r::text FROM ({query}) r LIMIT {limit}"));
        assert!(rows.iter().any(|row| row.contains(more)), "{query}: {rows:?}");
        first.clone()
    }

    /// Checks that a finding begins within a second and a period of `micros`, which is by [`Session::now`].
    #[track_caller]
    pub fn assert_onset(&mut self, finding: &Value, micros: i64) {
        let since = finding["since"].as_str().unwrap();
        let told: i64 =
            self.admin.value(&format!("SELECT (extract(epoch FROM '{since}'::timestamptz) * 1e6)::bigint"));
        assert!(told.abs_diff(micros) <= 1_200_000, "{since} is {} us after the onset", told - micros);
    }
}

pub fn sessions(finding: &Value) -> f64 {
    finding["sessions"].as_f64().unwrap()
}

/// The milliseconds that follow `words`, in a finding's text or in what pgbench says.
#[track_caller]
pub fn millis_after(text: &str, words: &str) -> f64 {
    let mut rest = text.split_once(words).unwrap_or_else(|| panic!("{text}")).1.split([' ', '\n']);
    let number: f64 = rest.next().unwrap().parse().unwrap();
    match rest.next().unwrap() {
        "ms" => number,
        "s" => 1000.0 * number,
        unit => panic!("{unit} in {text}"),
    }
}
