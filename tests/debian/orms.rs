//! Django and Active Record, through pgbouncer, with a schema for each tenant. The witness is their own count.

use std::collections::BTreeMap;
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use harness::{Server, Session, eventually, output_of, unprivileged, write_file};

const TENANTS: usize = 30;
const TRANSACTIONS: i64 = 5 * TENANTS as i64;

/// It pools by transaction, and runs until it is dropped.
struct Pooler {
    process: Child,
    port: u16,
}

impl Pooler {
    fn start(server: &Server) -> Self {
        let (folder, port) =
            (server.folder(), TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port());
        let settings = format!(
            "[databases]\npostgres = host={0} user=postgres
[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any
pool_mode = transaction\napplication_name_add_host = 1\nlogfile = {0}/pgbouncer.log\n",
            folder.display()
        );
        write_file(&folder.join("pgbouncer.ini"), settings);
        let mut command = unprivileged("/usr/sbin/pgbouncer");
        let process = command.arg(folder.join("pgbouncer.ini")).stderr(Stdio::null()).spawn().unwrap();
        let pooler = Self { process, port };
        eventually(|| TcpStream::connect(("127.0.0.1", port)).map_err(|error| error.to_string()));
        pooler
    }
}

impl Drop for Pooler {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

/// Runs the application, and checks what holds for any ORM.
fn run(interpreter: &str, script: &str) -> (Server, Session) {
    let server = Server::start("pg_waitaccum.tag_key = controller\nfsync = on\ntimezone = UTC");
    let (mut session, pooler) = (server.connect(), Pooler::start(&server));
    for tenant in 0..TENANTS {
        session.run(&format!(
            "CREATE SCHEMA tenant_{tenant} CREATE TABLE orders (id serial PRIMARY KEY, code varchar(40), day date)"
        ));
    }
    session.wait_until("EXISTS (SELECT FROM pg_waitaccum_history('-infinity', 'infinity'))");
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("debian/orms").join(script);
    let printed = output_of(Command::new(interpreter).arg(script).arg(pooler.port.to_string()));
    let witness: BTreeMap<String, i64> = serde_json::from_str(&printed).unwrap();

    // The pooler did change the name, and history has one application all the same.
    session
        .wait_until("EXISTS (SELECT FROM pg_stat_activity WHERE application_name LIKE 'shop - 127.0.0.1:%')");
    let applications = "SELECT label FROM pg_waitaccum_top(by => 'application') WHERE label <> ''";
    assert_eq!(session.column::<String>(applications), ["shop"]);

    let top = |filter: &str| {
        format!(r#"pg_waitaccum_top(by => 'query', filter => '{{"application": "shop"{filter}}}')"#)
    };
    let all: Vec<String> = session.column(&format!("SELECT concat(count, ' ', label) FROM {}", top("")));
    for (pattern, runs) in witness {
        let counts: Vec<i64> =
            session.column(&format!("SELECT count FROM {} WHERE label ~ '{pattern}'", top("")));
        assert_eq!(counts, [runs], "{pattern} in {all:#?}");
    }
    assert!(all.len() < 40 && !all.iter().any(|row| row.contains("FETCH")), "{all:#?}");

    let flushes = top(r#", "phase": "commit", "event_type": "IO""#);
    let committers: Vec<String> = session.column(&format!("SELECT label FROM {flushes}"));
    assert!(
        !committers.is_empty() && committers.iter().all(|text| text.starts_with("INSERT")),
        "{committers:#?}"
    );
    let commands: i64 = session.value(
        "SELECT count(DISTINCT queryid) FROM pg_stat_waitaccum_statements
         WHERE pg_waitaccum_query(queryid) ~ '^(SAVEPOINT|RELEASE)'",
    );
    assert_eq!(commands, 2);
    (server, session)
}

#[test]
fn django_has_one_query_for_each_thing_that_it_does() {
    run("/usr/bin/python3", "shop.py");
}

#[test]
fn active_record_has_one_query_for_each_thing_that_it_does_and_its_controller_as_the_tag() {
    let (_server, mut session) = run("/usr/bin/ruby", "shop.rb");
    let runs = session.value::<i64>("SELECT count FROM pg_waitaccum_top(by => 'tag') WHERE key = 'carts'");
    assert_eq!(runs, TRANSACTIONS);
}
