//! Files that release 0.2.0 wrote on PostgreSQL 15, against what its own SQL showed of them, as psql printed it.
//!
//! They hold the work in `shop.rs`, periods of several levels, a clean restart and a crash. The history folder is as
//! a second crash left it, in the middle of a period and of a lock wait. Nothing in `0.2.0/` ever changes.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use harness::{PATIENT_READERS, Server, Shutdown, hand_over, output_of, program, write_file};

use crate::library::Library;
use crate::shop::{self, DATABASES, RECORDING};

const ALL: &str = "'-infinity', 'infinity'";
/// Nothing then touches the history folder, and readers find it as the crash left it.
const WITHOUT_WORKER: &str = "max_worker_processes = 0";
const DIMENSIONS: &str =
    "'{statement, top_statement, event, event_type, phase, backend_type, application, tag, user,
                            database, blocker, blocker_application, relation}'::text[]";

/// A query, and the name of the file that has its result.
struct Question {
    name: String,
    database: &'static str,
    query: String,
}

fn about_totals() -> Vec<Question> {
    let views = ["", "_summary", "_statements", "_histogram"].map(|view| format!("pg_stat_waitaccum{view}"));
    let info =
        ("pg_stat_waitaccum_info".into(), "SELECT evictions, stats_reset FROM pg_stat_waitaccum_info".into());
    (views.into_iter().map(|view| (view.clone(), format!("TABLE {view}"))).chain([info]))
        .map(|(name, query)| Question { name, database: "shop", query })
        .collect()
}

fn about(function: &str) -> Question {
    let query = format!("SELECT * FROM pg_waitaccum_{function}({ALL})");
    Question { name: function.into(), database: "shop", query }
}

/// Once a worker has started, the lock waits include the one in the file `waiting`.
fn about_cut_short() -> Question {
    Question { name: "blocking-after-start".into(), ..about("blocking") }
}

fn about_history() -> Vec<Question> {
    let mut questions = Vec::from(["history", "slow", "marks", "blocking", "cpu"].map(about));
    // Texts and the names of tables belong to a database, so each is asked about its own.
    for database in DATABASES {
        let filter = format!(r#"filter => '{{"database": "{database}"}}'"#);
        let top = format!(
            "SELECT by, t.* FROM unnest({DIMENSIONS}) by, pg_waitaccum_top({ALL}, by => by, {filter}) t"
        );
        let diff = format!(
            "SELECT d.* FROM (SELECT min(at) AS at FROM pg_waitaccum_marks({ALL}) WHERE kind = 'note') note,
             pg_waitaccum_diff(at, '1 s', {filter}) d"
        );
        let texts = format!(
            "SELECT DISTINCT queryid, pg_waitaccum_query(queryid) FROM pg_waitaccum_history({ALL})
             WHERE dbid = (SELECT oid FROM pg_database WHERE datname = '{database}')"
        );
        for (name, query) in [("top", top), ("diff", diff), ("query", texts)] {
            questions.push(Question { name: format!("{name}-{database}"), database, query });
        }
    }
    questions
}

impl Question {
    /// The heading, and then the rows in sorted order.
    fn ask(&self, server: &Server) -> String {
        let mut psql = server.client("psql");
        psql.env("PGTZ", "UTC").env("PGCLIENTENCODING", "UTF8");
        psql.args(["-XA", "--pset=footer=off", "--pset=null=NULL", "--dbname", self.database, "--command"]);
        let printed = output_of(psql.arg(&self.query));
        let mut lines: Vec<&str> = printed.split_inclusive('\n').collect();
        lines[1..].sort();
        lines.concat()
    }

    fn shown(&self) -> String {
        fs::read_to_string(sample(&format!("{}.txt", self.name))).unwrap()
    }
}

fn sample(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../crates/history/tests/files/0.2.0").join(name)
}

fn history_folder(server: &Server) -> PathBuf {
    server.data().join("pg_stat_tmp/pg_waitaccum")
}

/// A stopped server that could have written the files, and that has them.
fn server_with_files(version: &str) -> Server {
    let mut server = shop::create(version);
    server.configure(PATIENT_READERS);
    assert!(server.stop(Shutdown::Fast).success());

    // Saved totals name their cluster. `pg_resetwal` gives the control file a new checksum, and WAL to match.
    let system: u64 = fs::read_to_string(sample("system_identifier.txt")).unwrap().trim().parse().unwrap();
    let control = File::options().write(true).open(server.data().join("global/pg_control")).unwrap();
    control.write_all_at(&system.to_ne_bytes(), 0).unwrap();
    output_of(program("pg_resetwal").arg("--force").arg(server.data()));
    write_file(
        &server.data().join("pg_stat/pg_waitaccum.stat"),
        fs::read(sample("pg_waitaccum.stat")).unwrap(),
    );

    // The index refers to the times at which files were modified, and git does not keep those.
    let folder = history_folder(&server);
    fs::create_dir_all(&folder).unwrap();
    hand_over(&folder);
    for line in fs::read_to_string(sample("modified.txt")).unwrap().lines() {
        let (name, nanoseconds) = line.split_once(' ').unwrap();
        write_file(&folder.join(name), fs::read(sample("history").join(name)).unwrap());
        let modified = UNIX_EPOCH + Duration::from_nanos(nanoseconds.parse().unwrap());
        File::open(folder.join(name)).unwrap().set_modified(modified).unwrap();
    }
    server
}

#[track_caller]
fn assert_shown(server: &Server, questions: &[Question]) {
    for question in questions {
        let (ours, shown) = (question.ask(server), question.shown());
        let only_in = |these: &str, those: &str| -> String {
            these.split_inclusive('\n').filter(|line| !those.contains(line)).take(10).collect()
        };
        let (lost, new) = (only_in(&shown, &ours), only_in(&ours, &shown));
        assert!(ours == shown, "{}\nonly 0.2.0 showed:\n{lost}only we show:\n{new}", question.query);
    }
    assert!(!server.log().contains("WARNING"), "{}", server.log());
}

#[test]
fn every_file_of_0_2_0_shows_what_it_showed_then() {
    let _library = Library::take();
    let mut server = server_with_files(env!("CARGO_PKG_VERSION"));
    server.configure(WITHOUT_WORKER);
    server.launch();
    assert_shown(&server, &about_totals());
    assert_shown(&server, &about_history());
}

/// 0.2.0 had no queries, so each statement's is found by its text.
#[test]
fn the_statements_of_0_2_0_add_up_to_queries() {
    let _library = Library::take();
    let mut server = server_with_files(env!("CARGO_PKG_VERSION"));
    server.configure(WITHOUT_WORKER);
    server.launch();
    let mut session = server.connect_as("postgres", "shop");
    let [by_statement, by_query] = ["statement", "query"].map(|by| {
        session.column::<String>(&format!(
            "SELECT concat_ws(' ', label, sum(times), sum(count)) FROM pg_waitaccum_top({ALL}, by => '{by}')
             GROUP BY label ORDER BY label"
        ))
    });
    assert!(by_query.len() > 10 && by_query == by_statement, "{by_query:#?} for {by_statement:#?}");

    // Their work was not counted then, and so is not known.
    let queries = session.column::<String>(&format!(
        "SELECT concat_ws(' ', query, sum(total_us), sum(executions), sum(rows), sum(wal_bytes), sum(p99_us), sum(plans))
         FROM pg_waitaccum_queries({ALL}) GROUP BY query ORDER BY query"
    ));
    assert_eq!(queries, by_query);
}

#[test]
fn the_index_of_0_2_0_spares_a_reader_the_files_of_other_times() {
    let _library = Library::take();
    let mut server = server_with_files(env!("CARGO_PKG_VERSION"));
    server.configure(WITHOUT_WORKER);
    let files = fs::read_dir(history_folder(&server)).unwrap().map(|file| file.unwrap().path());
    let is_old = |path: &PathBuf| {
        path.to_str().unwrap().rsplit_once("/3-").is_some_and(|(_, name)| name.ends_with(".periods"))
    };
    let old = File::options().write(true).open(files.filter(is_old).min().unwrap()).unwrap();
    let modified = old.metadata().unwrap().modified().unwrap();
    old.write_all_at(b"damage", 0).and_then(|()| old.set_modified(modified)).unwrap();
    server.launch();

    let mut session = server.connect_as("postgres", "shop");
    let note = "(SELECT at FROM pg_waitaccum_marks('-infinity', 'infinity') WHERE kind = 'note')";
    for (since, is_read) in [(note, false), ("'-infinity'", true)] {
        assert!(session.sum(&format!("pg_waitaccum_history({since}, 'infinity')")).calls > 0);
        assert_eq!(server.log().contains("damaged"), is_read, "since {since}");
    }
}

#[test]
fn the_worker_goes_on_from_the_files_of_0_2_0() {
    let _library = Library::take();
    let mut server = server_with_files(env!("CARGO_PKG_VERSION"));
    server.configure(RECORDING);
    server.launch();
    shop::run_statements(&server);
    shop::run_events(&server);
    server.restart();
    shop::await_period(&mut server.connect_as("postgres", "shop"));

    // 0.2.0 promised nothing of the period that a crash cut short.
    let history = fs::read_to_string(sample("history.txt")).unwrap();
    let (unfinished, _) = history.lines().last().unwrap().split_once('|').unwrap();
    for question in ["history", "cpu", "slow", "marks"].map(about).into_iter().chain([about_cut_short()]) {
        let (ours, shown) = (question.ask(&server), question.shown());
        let ours: BTreeSet<&str> = ours.lines().collect();
        let kept: Vec<&str> = shown.lines().filter(|line| !line.starts_with(unfinished)).collect();
        assert_eq!(kept.iter().find(|&line| !ours.contains(line)), None, "{}", question.query);
        assert!(ours.len() > kept.len(), "nothing was added to {}", question.query);
    }
    assert!(!server.log().contains("WARNING"), "{}", server.log());
}
