//! The files in `monitoring/`, with Debian's Prometheus and postgres_exporter on loopback.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use harness::{Server, Session, eventually, output_of, require, scratch_folder};
use serde_json::{Value, json};
use tempfile::TempDir;

fn shipped(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../monitoring").join(name)
}

fn dashboard() -> Value {
    serde_json::from_slice(&fs::read(shipped("grafana.json")).unwrap()).unwrap()
}

fn targets(dashboard: &Value) -> impl Iterator<Item = &Value> {
    dashboard["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap())
}

/// A query of the dashboard, with all instances and an event of type `IO` chosen.
fn filled_in(query: &Value, event: &str, interval: &str) -> String {
    [("$instance", ".*"), ("$type", "IO"), ("$event", event), ("$__rate_interval", interval)]
        .iter()
        .fold(query.as_str().unwrap().into(), |query, (variable, value)| query.replace(variable, value))
}

/// A program that serves HTTP until it is dropped.
struct Service {
    process: Child,
    address: String,
}

impl Service {
    fn start(command: &mut Command) -> Self {
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
        let process =
            command.arg(format!("--web.listen-address={address}")).stderr(Stdio::null()).spawn().unwrap();
        Self { process, address }
    }

    fn exporter(server: &Server) -> Self {
        Self::start(
            Command::new("prometheus-postgres-exporter")
                .env(
                    "DATA_SOURCE_NAME",
                    format!(
                        "host={} user=monitor dbname=postgres sslmode=disable",
                        server.folder().display()
                    ),
                )
                .arg(format!("--extend.query-path={}", shipped("postgres_exporter.yml").display()))
                .args(["--disable-default-metrics", "--disable-settings-metrics"]),
        )
    }

    fn prometheus(folder: &TempDir, exporters: &[Self]) -> Self {
        let targets: Vec<&String> = exporters.iter().map(|exporter| &exporter.address).collect();
        // The interval is also the time that a scrape may take.
        let configuration = json!({
            "global": {"scrape_interval": "2s", "evaluation_interval": "2s"},
            "rule_files": [shipped("rules.yml")],
            "scrape_configs": [{"job_name": "postgres", "static_configs": [{"targets": targets}]}],
        });
        fs::write(folder.path().join("prometheus.yml"), configuration.to_string()).unwrap();
        Self::start(
            Command::new("prometheus")
                .args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"])
                .current_dir(folder),
        )
    }

    fn get(&self, path: &str, query: &str) -> String {
        let arguments =
            ["--silent", "--noproxy", "*", "--get", "--data-urlencode", &format!("query={query}")];
        let output =
            Command::new("curl").args(arguments).arg(format!("http://{}/{path}", self.address)).output();
        String::from_utf8(output.unwrap().stdout).unwrap()
    }

    /// The values of a query's series, once there is one that is a number.
    fn values(&self, query: &str) -> Result<Vec<f64>, String> {
        let answer = self.get("api/v1/query", query);
        let series = serde_json::from_str::<Value>(&answer).unwrap_or_default()["data"]["result"].take();
        let values: Vec<f64> = series
            .as_array()
            .into_iter()
            .flatten()
            .map(|series| series["value"][1].as_str().unwrap().parse().unwrap())
            .collect();
        require!(values.iter().any(|value| value.is_finite()), "{query}: {answer}");
        Ok(values)
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

fn with_monitor(settings: &str) -> Server {
    let server = Server::start(settings);
    server.connect().run("CREATE ROLE monitor LOGIN IN ROLE pg_monitor");
    server
}

#[test]
fn prometheus_agrees_with_the_views_of_a_primary_and_a_standby() {
    output_of(Command::new("promtool").args(["check", "rules", "--lint-fatal"]).arg(shipped("rules.yml")));
    let (primary, stock) =
        (with_monitor("shared_buffers = 1MB"), with_monitor("shared_preload_libraries = ''"));
    primary.pgbench("--initialize --quiet");
    let mut standby = primary.standby();
    // Replay would otherwise cancel its sleeper.
    standby.configure("max_standby_streaming_delay = -1");
    standby.launch();
    let load = |server: &Server, arguments: &[&str]| {
        let mut pgbench = server.client("pgbench");
        pgbench
            .args(["-n", "-T", "600", "-R", "50"])
            .args(arguments)
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        Service { process: pgbench.spawn().unwrap(), address: String::new() }
    };
    let _load = [load(&primary, &[]), load(&standby, &["-S"])];
    let _sleepers =
        [&primary, &primary, &primary, &standby].map(|server| server.connect().spawn("SELECT pg_sleep(600)"));
    let exporters = [&primary, &standby, &stock].map(Service::exporter);
    let folder = scratch_folder();
    let prometheus = Service::prometheus(&folder, &exporters);
    eventually(|| prometheus.values("sum(up) == 3").map_err(|_| prometheus.get("api/v1/targets", "")));

    for ((server, exporter), sleepers) in [&primary, &standby].into_iter().zip(&exporters).zip([3.0, 1.0]) {
        let mut session = server.connect();
        let sleep =
            format!("pg_waitaccum_seconds_total{{instance='{}', wait_event='PgSleep'}}", exporter.address);
        eventually(|| {
            let (start, before) = (session.now(), session.total("PgSleep").times);
            std::thread::sleep(std::time::Duration::from_secs(1));
            let in_view = (session.total("PgSleep").times - before) as f64 / (session.now() - start) as f64;
            let rate = prometheus.values(&format!("rate({sleep}[12s])"))?[0];
            require!(
                (rate / in_view - 1.0).abs() < 0.03 && (rate / sleepers - 1.0).abs() < 0.03,
                "{rate} and {in_view}"
            );
            Ok(())
        });
        // A reset costs the time since the last scrape, and no more.
        session.reset();
        eventually(|| {
            let rate = prometheus.values(&format!("rate({sleep}[24s]) and resets({sleep}[20s]) == 1"))?[0];
            require!((0.9..1.02).contains(&(rate / sleepers)), "{rate} across the reset");
            Ok(())
        });
        assert_conventional(exporter, &folder, &mut session);
    }

    let alert = format!("ALERTS{{alertname='WaitaccumNotRecording', instance='{}'}}", exporters[2].address);
    eventually(|| prometheus.values(&alert));
    assert_eq!(prometheus.values("count(ALERTS)"), Ok(vec![1.0]));
    let rules: Value = serde_norway::from_slice(&fs::read(shipped("rules.yml")).unwrap()).unwrap();
    for recorded in
        rules["groups"][0]["rules"].as_array().unwrap().iter().filter_map(|rule| rule["record"].as_str())
    {
        eventually(|| prometheus.values(recorded));
    }
    let dashboard = dashboard();
    for target in targets(&dashboard) {
        eventually(|| prometheus.values(&filled_in(&target["expr"], "DataFileRead", "20s")));
    }
    for variable in &dashboard["templating"]["list"].as_array().unwrap()[1..] {
        let query = filled_in(&variable["query"], "", "");
        let (series, label) = query["label_values(".len()..query.len() - 1].rsplit_once(", ").unwrap();
        prometheus.values(&format!("{series} unless on ({label}) vector(0)")).unwrap();
    }
}

/// On made-up series, because no workload makes `LWLock:SyncRep` slow.
#[test]
fn panels_and_alerts_tell_apart_events_that_share_a_name() {
    let mut series = Vec::new();
    let mut add = |name: &str, labels: String, each_minute: u32| {
        let values = format!("0+{each_minute}x30");
        series.push(json!({"series": format!("pg_waitaccum_{name}{{{labels}}}"), "values": values}));
    };
    for (instance, kind, event, is_slow) in [
        ("contended", "IO", "WALWrite", false),
        ("contended", "LWLock", "WALWrite", true),
        ("contended", "IPC", "SyncRep", false),
        ("contended", "LWLock", "SyncRep", true),
        ("far", "IPC", "SyncRep", true),
        ("worn", "IO", "WalSync", true),
    ] {
        let labels = format!("instance='{instance}', wait_event_type='{kind}', wait_event='{event}'");
        for (bound, waits) in [("0.001", if is_slow { 0 } else { 60 }), ("1", if is_slow { 600 } else { 60 })]
        {
            add("wait_duration_seconds_bucket", format!("{labels}, le='{bound}'"), waits);
        }
        add("wait_duration_seconds_bucket", format!("{labels}, le='+Inf'"), if is_slow { 600 } else { 60 });
        for phase in ["commit", "background"].into_iter().filter(|_| event == "WALWrite") {
            add("seconds_total", format!("{labels}, phase='{phase}'"), if is_slow { 120 } else { 60 });
        }
    }

    for (instance, locked, running) in [("stuck", 180, 60), ("busy", 180, 600), ("quiet", 30, 6)] {
        for (kind, each_minute) in [("Lock", locked), ("None", running)] {
            add(
                "seconds_total",
                format!("instance='{instance}', phase='execute', wait_event_type='{kind}'"),
                each_minute,
            );
        }
    }

    for (name, labels, values) in [
        ("horizon_xmin_age", "instance='bloated', holder='slot stale'", "2000000+1000x30"),
        ("horizon_xmin_age", "instance='dumping', holder='session pg_dump'", "0+100000x30"),
        ("horizon_xmin_age", "instance='calm', holder='session shop'", "500x30"),
        ("client_refusals_per_second", "instance='full', application='shop'", "0x15 2x15"),
        ("client_refusals_per_second", "instance='once', application='shop'", "0x18 0.02x1 0x10"),
    ] {
        series.push(json!({"series": format!("pg_waitaccum_{name}{{{labels}}}"), "values": values}));
    }

    let expect = |query: String, samples: &[(&str, u32)]| {
        let samples: Vec<Value> =
            samples.iter().map(|(labels, value)| json!({"labels": labels, "value": value})).collect();
        json!({"expr": query, "eval_time": "20m", "exp_samples": samples})
    };
    let mut checks = vec![expect(
        "count by (instance) (ALERTS{alertname='WaitaccumSlowCommits', alertstate='firing'})".into(),
        &[("{instance='far'}", 1), ("{instance='worn'}", 1)],
    )];
    for (alert, instance) in
        [("MostlyBlocked", "stuck"), ("HorizonHeld", "bloated"), ("ConnectionsRefused", "full")]
    {
        checks.push(expect(
            format!("count by (instance) (ALERTS{{alertname='Waitaccum{alert}', alertstate='firing'}})"),
            &[(&format!("{{instance='{instance}'}}"), 1)],
        ));
    }
    for target in targets(&dashboard()) {
        let (query, legend) =
            (filled_in(&target["expr"], "WALWrite", "5m"), target["legendFormat"].as_str().unwrap());
        if query.contains("WALWrite") {
            checks.push(expect(format!("{query} <= bool 0.001"), &[("{}", 1)]));
        } else if legend.contains("{{wait_event}}") {
            assert!(legend.contains("{{wait_event_type}}"), "{legend}");
            let sessions = [("{wait_event_type='IO'}", 1), ("{wait_event_type='LWLock'}", 2)];
            checks.push(expect(format!("round(sum by (wait_event_type) ({query} and on (wait_event) pg_waitaccum_seconds_total{{wait_event!=''}}), 0.5)"), &sessions));
        }
    }
    assert_eq!(checks.len(), 9, "four alerts, three quantiles and two rankings");
    let folder = scratch_folder();
    let file = folder.path().join("test.yml");
    let test = json!({"interval": "1m", "input_series": series, "promql_expr_test": checks});
    fs::write(&file, json!({"rule_files": [shipped("rules.yml")], "tests": [test]}).to_string()).unwrap();
    output_of(Command::new("promtool").args(["test", "rules"]).arg(file));
}

fn assert_conventional(exporter: &Service, folder: &TempDir, session: &mut Session) {
    let finished = "SELECT sum(calls)::float8 FROM pg_stat_waitaccum_histogram WHERE wait_event = 'DataFileRead' AND upper_us <= 64";
    session.wait_until(&format!("({finished}) > 0"));
    let (before, page, after): (f64, _, f64) =
        (session.value(finished), exporter.get("metrics", ""), session.value(finished));
    assert!(
        page.contains("\npg_exporter_last_scrape_error 0\n") && page.contains("duration_seconds histogram"),
        "{page}"
    );
    let bucket = page
        .lines()
        .find(|line| line.contains("\"DataFileRead\"") && line.contains("le=\"6.4e-05\""))
        .unwrap();
    assert!((before..=after).contains(&bucket.rsplit(' ').next().unwrap().parse().unwrap()), "{bucket}");

    let ours: String = page.split_inclusive('\n').filter(|line| line.contains("pg_waitaccum")).collect();
    fs::write(folder.path().join("metrics"), ours).unwrap();
    output_of(
        Command::new("promtool")
            .args(["check", "metrics"])
            .stdin(fs::File::open(folder.path().join("metrics")).unwrap()),
    );
}

/// Neither program is packaged for Debian or conda-forge, so only their queries are run.
#[test]
fn the_queries_for_sql_exporter_and_pgwatch_give_their_columns_and_no_series_twice() {
    let server = with_monitor("");
    let mut monitor = server.connect_as("monitor", "postgres");
    monitor.error("SELECT 1 / 0");
    let (mut holder, mut standby) = (server.connect(), server.standby());
    holder.run("BEGIN; SELECT pg_current_xact_id()");
    standby.launch();
    monitor.wait_until("EXISTS (SELECT FROM pg_waitaccum_metrics() WHERE metric = 'replication_lag_us')");
    let read =
        |name| serde_norway::from_slice::<serde_norway::Value>(&fs::read(shipped(name)).unwrap()).unwrap();
    let mut check = |query: &str, labels: Vec<&str>, value: &str| {
        let labels = labels.iter().map(|label| format!(", {label}::text")).collect::<String>();
        let series: Vec<String> = monitor.column(&format!(
            "SELECT concat_ws(',', ''{labels}) FROM ({query}) q WHERE {value}::float8 >= 0"
        ));
        assert!(
            !series.is_empty() && series.iter().collect::<BTreeSet<_>>().len() == series.len(),
            "{query}: {series:?}"
        );
    };
    let collector = read("sql_exporter.yml");
    for metric in collector["metrics"].as_sequence().unwrap() {
        let query = collector["queries"]
            .as_sequence()
            .unwrap()
            .iter()
            .find(|query| query["query_name"] == metric["query_ref"])
            .unwrap();
        let labels =
            metric["key_labels"].as_sequence().into_iter().flatten().map(|label| label.as_str().unwrap());
        check(query["query"].as_str().unwrap(), labels.collect(), metric["values"][0].as_str().unwrap());
    }
    let pgwatch = &read("pgwatch.yml")["metrics"];
    let tags = vec!["tag_backend_type", "tag_phase", "tag_wait_event_type", "tag_wait_event"];
    for (name, tags, value) in [
        ("waitaccum", tags, "seconds_total"),
        ("waitaccum_applications", vec!["tag_application"], "sessions"),
        ("waitaccum_queries", vec!["tag_key", "tag_query"], "errors"),
        ("waitaccum_client", vec!["tag_application"], "refusals_per_second"),
        ("waitaccum_server", vec![], "max_connections"),
        ("waitaccum_horizon", vec!["tag_holder"], "xmin_age"),
        ("waitaccum_replication", vec!["tag_standby"], "lag_seconds"),
        ("waitaccum_withheld", vec!["tag_cause"], "seconds_per_second"),
    ] {
        server.connect().run(&format!(
            "DROP EXTENSION pg_waitaccum CASCADE; {}",
            pgwatch[name]["init_sql"].as_str().unwrap()
        ));
        check(pgwatch[name]["sqls"][14].as_str().unwrap(), tags, value);
    }
}

#[test]
fn any_number_of_applications_makes_21_series() {
    let server = with_monitor("");
    let mut session = server.connect();
    for number in 0..50 {
        session.run(&format!("SET application_name = 'pid {number}'"));
        session.run(&format!("SELECT pg_sleep({})", if number == 7 { 0.5 } else { 0.01 }));
    }
    let exporter = Service::exporter(&server);
    let series = eventually(|| {
        let page = exporter.get("metrics", "");
        let lines = page.lines().filter(|line| line.starts_with("pg_waitaccum_application_sessions"));
        let series: Vec<(String, f64)> =
            lines.map(|line| (line.into(), line.rsplit(' ').next().unwrap().parse().unwrap())).collect();
        require!(!series.is_empty(), "{page}");
        Ok(series)
    });
    let of = |name| series.iter().find(|(line, _)| line.contains(name)).unwrap().1;
    let lightest = series.iter().map(|&(_, sessions)| sessions).fold(f64::MAX, f64::min);
    assert!(series.len() == 21 && of("\"(others)\"") > lightest && of("\"pid 7\"") > lightest, "{series:?}");
}

#[test]
fn any_number_of_queries_and_errors_makes_a_bounded_number_of_series() {
    let server = with_monitor("");
    let mut session = server.connect();
    for number in 0..40 {
        session.error(&format!("SELECT 1 / 0 AS failing_{number}{}", ", 1".repeat(number)));
    }
    (0..3).for_each(|_| session.run("SELECT pg_sleep(0.3)"));
    (0..2).for_each(|_| _ = session.error("SELECT 'x'::int"));
    let key: String =
        session.value("SELECT key FROM pg_waitaccum_queries() WHERE query = 'SELECT pg_sleep($1)'");
    let exporter = Service::exporter(&server);
    let page = eventually(|| {
        Some(exporter.get("metrics", "")).filter(|page| page.contains(&key)).ok_or("no page".into())
    });
    let series = |name: &str, label: &str| -> Vec<f64> {
        let lines = page
            .lines()
            .filter(|line| line.starts_with(&format!("pg_waitaccum_query_{name}{{")) && line.contains(label));
        lines.map(|line| line.rsplit(' ').next().unwrap().parse().unwrap()).collect()
    };
    let names = ["executions_per_second", "failed_executions_per_second", "recent_duration_seconds_count"];
    assert_eq!(names.map(|name| series(name, "").len()), [11, 20, 10], "{page}");
    let ratio = series(names[1], "22P02")[0] / series(names[1], "22012")[0];
    assert!((ratio - 2.0).abs() < 1e-9, "{ratio}");
    let buckets = series("recent_duration_seconds_bucket", &key);
    // The thirteenth ends at 0.26 s.
    assert_eq!((buckets.len(), buckets[12], buckets[21]), (22, 0.0, 3.0), "{page}");
}

#[test]
fn any_number_of_clients_and_holders_makes_a_bounded_number_of_series() {
    let server = with_monitor("");
    let mut session = server.connect();
    session.run("CREATE ROLE barred LOGIN CONNECTION LIMIT 0");
    let connect = |user: &str, application: &str| {
        let mut config = postgres::Config::new();
        config.host_path(server.folder()).user(user).dbname("postgres").application_name(application);
        config.connect(postgres::NoTls)
    };
    // Each name has two sessions in turn, and each session is the oldest, with a greater age than the one before.
    for turn in 0..50 {
        let mut holder = connect("postgres", &format!("job {}", turn / 2)).unwrap();
        holder.batch_execute("BEGIN; SELECT pg_current_xact_id()").unwrap();
        session.run(&"BEGIN; SELECT pg_current_xact_id(); COMMIT;".repeat(turn));
        session.run("SELECT FROM pg_waitaccum_metrics()");
        holder.batch_execute("COMMIT").unwrap();
    }
    (0..3).for_each(|_| assert!(connect("barred", "refused").is_err()));
    let exporter = Service::exporter(&server);
    let page = eventually(|| {
        Some(exporter.get("metrics", "")).filter(|page| page.contains("xmin_age{")).ok_or("no page".into())
    });
    let series = |name: &str| -> BTreeMap<&str, f64> {
        let lines = page.lines().filter(|line| line.starts_with(&format!("pg_waitaccum_{name}{{")));
        lines
            .map(|line| (line.split('"').nth(1).unwrap(), line.rsplit(' ').next().unwrap().parse().unwrap()))
            .collect()
    };
    let holders = series("horizon_xmin_age").into_iter().map(|(holder, age)| (holder.to_owned(), age));
    assert_eq!(
        Vec::from_iter(holders),
        Vec::from_iter((20..25).map(|job| (format!("session job {job}"), f64::from(2 * job + 2))))
    );
    let (connects, refusals) = (series("client_connects_per_second"), series("client_refusals_per_second"));
    assert_eq!([connects.len(), refusals.len(), series("client_connections").len()], [21; 3], "{page}");
    // The exporter's own sessions have no name.
    let of_jobs: f64 = connects.iter().filter(|(name, _)| !name.is_empty()).map(|(_, rate)| rate).sum();
    assert!((of_jobs / refusals["refused"] - 50.0 / 3.0).abs() < 1e-9, "{page}");
}
