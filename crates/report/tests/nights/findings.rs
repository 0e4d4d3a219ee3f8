use serde_json::json;
use waitaccum_history::{Lock, LockWait, Mark, MarkKind, Outcome, Part, Root, StatementId, Window};
use waitaccum_report::Format;

use crate::night::{
    Load, MINUTE, Night, ORDERS, ORDERS_2024, blocks, connects, load, name, ordinary, queued, running,
    scaled, stolen,
};

#[track_caller]
fn assert_only(night: &Night, start: &str, named: &[&str]) {
    let findings = night.findings();
    assert!(
        matches!(&findings[..], [only] if only.starts_with(start) && named.iter().all(|name| only.contains(name))),
        "{findings:#?}"
    );
}

/// A migration and 30 reads wait from 03:02 to 03:07.
pub fn pile_up() -> Night {
    let mut night = Night::with(&[load(9, "Lock:relation", 1.0, 0.0), load(1, "Lock:relation", 30.0, 0.1)]);
    let lock = Lock { kind: "relation".into(), relation: Some(ORDERS), ..Lock::default() };
    let root = Root {
        pid: 4711,
        userid: 10,
        application: Some(name("billing-cron")),
        state: Some("idle in transaction".into()),
        xact_start: Some(178 * MINUTE),
        statements: vec![20, 21, 22],
        lock: Some(lock.clone()),
        lock_statement: Some(21),
        ..Root::default()
    };
    let length = |pid: u32| 5 * MINUTE as u64 - u64::from(pid);
    let wait = |pid: u32| LockWait {
        started_at: 182 * MINUTE + i64::from(pid),
        micros: length(pid),
        outcome: Outcome::Granted,
        pid,
        userid: 10,
        login_userid: 10,
        dbid: 5,
        application: name(if pid == 1 { "migration" } else { "shop" }),
        statement: StatementId::Query(if pid == 1 { 9 } else { 1 }),
        variant: 0,
        is_in_commit: false,
        deadlock_sides: 0,
        lock: lock.clone(),
        mode: String::new(),
        parts: vec![Part {
            during: (0, length(pid)),
            micros: length(pid),
            blocker_pid: Some(if pid == 1 { 4711 } else { 1 }),
            root: Some(root.clone()),
        }],
    };
    night.request.lock_waits = (1..=31).map(wait).collect();
    night.texts = vec![
        (9, "ALTER TABLE orders".into()),
        (20, "TABLE orders_log".into()),
        (21, format!("SELECT {}b FROM Orders", "a, ".repeat(40))),
    ];
    night
}

#[test]
fn a_pile_up_of_five_minutes_in_eight_hours_is_told_with_its_root() {
    let night = pile_up();
    assert_eq!(
        night.findings(),
        [
            "blocking 03:02 to 03:07: the root of a pile-up was billing-cron (pid 4711), idle in a transaction since 02:58. \
             It took the lock in `SELECT ... FROM Orders`. As a result, up to 31 sessions were blocked on table public.orders \
             for 155 min in all, behind `ALTER TABLE orders` from migration (pid 1)."
        ]
    );
    let finding = &night.json()["findings"][0];
    assert_eq!(finding["sessions"], 31.0);
    assert_eq!([&finding["since"], &finding["until"]], ["2000-01-01 03:02:00+00", "2000-01-01 03:07:00+00"]);
    let query = format!("SELECT {}b FROM Orders", "a, ".repeat(40));
    let culprit = json!({
        "application": "billing-cron", "pid": 4711, "query_key": "0000000000000015", "query": query, "relation": "public.orders"
    });
    assert_eq!(finding["culprit"], culprit);
    assert!(
        night
            .report(Format::Text)
            .contains("It took the lock in\n       SELECT ... FROM Orders\n   As a result")
    );
    assert_eq!(
        finding["query"],
        "SELECT * FROM public.pg_waitaccum_blocking(\n  '2000-01-01 03:02:00+00', '2000-01-01 03:07:00+00');"
    );
}

#[test]
fn a_query_that_has_nearly_all_of_the_growth_is_named_in_place_of_all_statements() {
    for elsewhere in [0.0, 0.1, 0.5] {
        let night = Night::new(|minute| {
            let is_slow = (180..190).contains(&minute);
            let (own, other) = if is_slow { (3.0, 1.0 + elsewhere) } else { (0.01, 1.0) };
            vec![running(3, own, 15.0), running(1, other, 4000.0)]
        });
        assert_only(
            &night,
            "load 03:00 to 03:10: a query from application shop got 300 times slower",
            &["`SELECT 3`"],
        );
    }
}

#[test]
fn a_query_that_got_slower_in_cpu_time_is_the_cause_of_the_shortage_that_it_makes() {
    // The queue loses more time than the query does.
    let night = Night::new(|minute| match (180..190).contains(&minute) {
        true => vec![running(3, 16.0, 15.0), running(1, 6.0, 4000.0), queued(18.0)],
        false => vec![running(3, 0.01, 15.0), running(1, 1.0, 4000.0)],
    });
    assert_only(
        &night,
        "load 03:00 to 03:10: a query from application shop got",
        &["`SELECT 3`", "As a result the server was short of CPU"],
    );
}

#[test]
fn a_query_that_has_always_been_the_heaviest_is_blamed_only_for_the_time_in_which_it_changed() {
    let night = Night::new(|minute| {
        let reading = (180..300).contains(&minute).then(|| load(3, "IO:DataFileRead", 5.0, 200_000.0));
        [running(3, 2.0, 15.0), running(1, 0.5, 4000.0)].into_iter().chain(reading).collect()
    });
    assert_only(&night, "io 03:00 to 05:00: a query from application shop", &["`SELECT 3`"]);
}

#[test]
fn a_tenant_that_is_new_or_busier_is_not_blamed_for_the_queue_in_which_it_waits() {
    for (root, its_sessions) in [("invoicer", 1.0), ("invoicer", 9.0), ("shop", 1.0)] {
        for usual_rate in [0.0, 1.0] {
            let tenant = |load: Load| Load { tag: "tenant 7".into(), ..load };
            let waiting = |sessions| Load {
                cause: Some((ORDERS, root)),
                ..load(2, "Lock:transactionid", sessions, 2.0)
            };
            let night = Night::new(|minute| {
                let more = match (182..187).contains(&minute) {
                    true => vec![tenant(running(2, 0.006, 6.0)), tenant(waiting(its_sessions)), waiting(7.0)],
                    false => vec![tenant(running(2, usual_rate / 1000.0, usual_rate))],
                };
                let others = ordinary(minute).into_iter().map(|load| Load { tag: "tenant 1".into(), ..load });
                others.chain(more).collect()
            });
            assert_only(&night, "blocking 03:02 to 03:07", &[&format!("waited for {root}")]);
        }
    }
}

#[test]
fn a_trifle_is_not_blamed_for_a_shortage_in_which_statements_ran_no_longer() {
    let tenant = |load: Load| Load { tag: "tenant 12".into(), ..load };
    let night = Night::new(|minute| {
        let more = match (182..187).contains(&minute) {
            true => vec![tenant(running(2, 0.04, 20.0)), queued(20.0)],
            false => vec![tenant(running(2, 0.02, 10.0))],
        };
        [running(1, 5.0, 4000.0)].into_iter().chain(more).collect()
    });
    assert_only(&night, "cpu 03:02 to 03:07", &[]);
    assert_eq!(night.json()["findings"][0]["culprit"], json!({}));
}

#[test]
fn noise_a_busy_morning_and_a_blip_are_no_findings() {
    let morning = |minute| scaled(ordinary(minute), 1.0 + (minute - 300).max(0) as f64 / 60.0);
    for night in [
        Night::with(&[]),
        Night::new(morning),
        Night::new(|_| vec![load(0, "Activity:CheckpointerMain", 1.0, 0.0)]),
        Night::during(7..8, &[load(1, "Lock:tuple", 0.7, 9.0)]),
    ] {
        assert_eq!(night.findings(), [""; 0]);
        assert!(night.json()["notice"].as_str().unwrap().starts_with("Nothing stands out"));
    }
}

#[test]
fn the_notice_rules_out_only_what_would_have_shown() {
    let notice = |night: &Night| night.json()["notice"].as_str().unwrap().to_owned();
    let without_run_queue = notice(&Night::on_kernel(false, ordinary));
    assert!(without_run_queue.ends_with(
        "crashes. A lack of CPU is not ruled out, because time on the run queue was not recorded."
    ));
    assert!(!without_run_queue.contains("a lack of CPU"));
    // Waits of twelve seconds each, none of which has a record.
    let unrecorded = Night::during(0..480, &[load(2, "Lock:tuple", 0.2, 1.0 / 60.0)]);
    assert!(
        notice(&unrecorded).contains("Pile-ups are not ruled out")
            && !notice(&unrecorded).contains("pile-ups")
    );
    let mut night = Night::during(0..480, &[load(2, "Lock:tuple", 0.2, 100.0)]);
    night.request.window.until = i64::MAX;
    assert_eq!(
        notice(&night),
        "Nothing stands out so far. Checked: pile-ups, queues for locks, slow commits, storage and clients, queries that got slower \
         or ran more often, floods, changed plans, errors, tail latency, a lack of CPU, the xmin horizon, WAL volume, connections, \
         replication lag, deadlocks and crashes."
    );
    night.request.now = 481 * MINUTE;
    assert!(notice(&night).starts_with("History has nothing after 08:00:00. In what was recorded, nothing"));
}

#[test]
fn starved_cores_explain_long_waits_of_any_kind_and_are_the_finding_only_if_no_query_explains_them() {
    let crunch = |load: Load| Load { application: "crunch", ..load };
    let more = [
        crunch(running(3, 22.0, 10.0)),
        load(1, "LWLock:BufferMapping", 15.0, 900.0),
        load(2, "Lock:transactionid", 9.0, 90.0),
        load(2, "IO:WALSync", 9.0, 0.0),
        queued(32.0),
    ];
    assert_only(
        &Night::with(&more),
        "load 03:02 to 03:07: a new query from application crunch",
        &[
            "`SELECT 3`",
            "As a result the server was short of CPU, and 32 processes (before: 0.0) queued for 8 cores",
        ],
    );
    let all_grown = [scaled(ordinary(20), 15.0), vec![queued(14.0)]].concat();
    assert_only(&Night::with(&all_grown), "cpu 03:02 to 03:07: the server was short of CPU", &[]);
    assert_only(&Night::with(&more[1..2]), "lwlock", &["15 sessions", "LWLock:BufferMapping", "SELECT 1"]);
    assert_only(
        &Night::with(&[running(1, 0.8, 0.0), running(2, 0.5, 0.0), queued(9.0)]),
        "cpu",
        &["other programs"],
    );
}

#[test]
fn locks_that_slow_commits_hold_are_the_commits_fault() {
    let locks = load(2, "Lock:transactionid", 12.0, 100.0);
    let slow_disk = |minute| {
        let mut loads = ordinary(minute);
        if (182..187).contains(&minute) {
            loads.retain(|load| load.event != "IO:WALSync");
            loads.extend([
                load(2, "IO:WALSync", 1.0, 20.0),
                load(2, "LWLock:WALWrite", 6.0, 100.0),
                locks.clone(),
            ]);
        }
        loads
    };
    assert_only(
        &Night::new(slow_disk),
        "commit",
        &["the WAL's disk", "took 50.0 ms (before: 1.00 ms)", "As a result, 12 sessions"],
    );
    assert_only(
        &Night::with(&[load(2, "IPC:SyncRep", 5.0, 50.0), locks.clone()]),
        "commit",
        &["synchronous standby", "100 ms"],
    );
    assert_only(&Night::with(&[locks]), "blocking", &["12 sessions", "for 120 ms each time", "SELECT 2"]);
}

#[test]
fn more_work_is_put_down_to_a_tenant_a_statement_or_the_storage() {
    let tenant = |load: Load| Load { tag: "acme".into(), ..load };
    let flood: Vec<Load> = scaled(ordinary(20), 2.0).into_iter().map(tenant).collect();
    assert_only(&Night::with(&flood), "load", &["tag acme sent"]);
    assert_only(&Night::with(&[running(2, 2.0, 0.0)]), "load", &["times slower", "in CPU", "SELECT 2"]);
    assert_only(
        &Night::with(&[running(3, 1.5, 1.0), load(3, "IO:BufFileWrite", 0.5, 5000.0)]),
        "io",
        &["spilled", "SELECT 3"],
    );
    // Spilling that has a twentieth of the time is no cause.
    let night = Night::with(&[running(3, 1.9, 1.0), load(3, "IO:BufFileWrite", 0.1, 5000.0)]);
    assert_only(&night, "load", &["95% of that in CPU time", "SELECT 3"]);
    assert!(!night.findings()[0].contains("spill"));
    for event in ["IO:AioIoCompletion", "IO:AioIoUringSubmit", "IO:AioIoUringExecution"] {
        let night = Night::with(&[running(3, 0.5, 1.0), load(3, event, 0.5, 5000.0)]);
        assert_only(&night, "io", &["read from outside shared_buffers", "SELECT 3"]);
    }
    assert_only(
        &Night::with(&[load(1, "IO:DataFileRead", 4.0, 0.0)]),
        "io",
        &["the storage in IO:DataFileRead", "(before: 100 us)"],
    );
    assert_only(
        &Night::with(&[load(3, "Client:ClientWrite", 1.0, 1.0)]),
        "client",
        &["from application shop", "SELECT 3"],
    );
}

#[test]
fn a_deploy_that_lasts_is_found_and_so_is_trouble_that_fills_the_window() {
    let mut night = Night::during(200..480, &[running(2, 2.0, 0.0)]);
    assert_only(&night, "load 03:20 to 08:00", &["times slower"]);
    night.request.window = Window { since: 200 * MINUTE, until: 210 * MINUTE };
    assert_only(&night, "load 03:20 to 03:30", &["times slower"]);
    assert_only(
        &Night::during(0..480, &[load(2, "Lock:tuple", 9.0, 100.0)]),
        "blocking 00:00 to 08:00, and still going on",
        &["9.0 sessions queued"],
    );
}

#[test]
fn five_are_kept_crashes_first_and_repeats_are_one() {
    let mut night = Night::new(|minute| {
        let (hour, mut loads) = (minute / 60, ordinary(minute));
        let slow_client = Load {
            application: ["a", "b", "c", "d", "e", "f", "a", "a"][hour as usize],
            ..load(3, "Client:ClientWrite", 2.0 + hour as f64, 1.0)
        };
        loads.extend((minute % 60 == 30).then_some(slow_client));
        loads
    });
    night.request.marks.push(Mark::new(MarkKind::Crash, 100 * MINUTE));
    let findings = night.findings();
    let starts = [
        "crash 01:40:00: the server crashed",
        "client 07:30:00 to 07:31:00 (and 2 other times)",
        "client 05:30",
        "client 04:30",
        "client 03:30",
    ];
    assert!(
        findings.len() == 5 && findings.iter().zip(starts).all(|(finding, start)| finding.starts_with(start)),
        "{findings:#?}"
    );
}

#[test]
fn an_incident_within_a_busy_morning_is_found() {
    let night = Night::new(|minute| {
        let hot_row = (420..425).contains(&minute).then(|| load(2, "Lock:tuple", 31.0, 100.0));
        scaled(ordinary(minute), if minute < 360 { 1.0 } else { 5.0 }).into_iter().chain(hot_row).collect()
    });
    assert_only(&night, "blocking 07:00 to 07:05: 31 sessions", &[]);
}

#[test]
fn a_lone_batch_and_a_steady_standby_are_no_findings() {
    let steady = |_| vec![running(1, 0.3, 500.0), load(1, "IPC:SyncRep", 2.0, 500.0)];
    for night in [Night::with(&[Load { application: "cron", ..running(3, 1.0, 0.1) }]), Night::new(steady)] {
        assert_eq!(night.findings(), [""; 0]);
    }
}

#[test]
fn a_stall_of_the_storage_is_found_whichever_events_share_it() {
    let stall = [
        load(1, "IO:DataFileRead", 18.0, 0.0),
        load(2, "IPC:BufferIO", 12.0, 90.0),
        load(3, "IO:DataFileWrite", 10.0, 90.0),
    ];
    assert_only(&Night::with(&stall), "io", &["the storage in IO:DataFileRead"]);
}

#[test]
fn a_pile_up_says_that_it_goes_on_and_names_no_statement_that_is_not_known_to_have_the_lock() {
    let mut night = pile_up();
    night.request.lock_waits[9].outcome = Outcome::Waiting;
    let roots = night.request.lock_waits.iter_mut().flat_map(|wait| &mut wait.parts[0].root);
    roots.for_each(|root| root.lock_statement = None);
    assert_only(
        &night,
        "blocking",
        &["still going on (pid 4711)", "02:58. Which of its statements took the lock is not known."],
    );
}

#[test]
fn behind_the_drop_of_a_partition_the_parent_is_what_was_waited_for() {
    let mut night = pile_up();
    night.request.lock_waits[0].lock.relation = Some(ORDERS_2024);
    let locks = night
        .request
        .lock_waits
        .iter_mut()
        .flat_map(|wait| &mut wait.parts[0].root)
        .flat_map(|root| &mut root.lock);
    locks.for_each(|lock| lock.relation = Some(ORDERS_2024));
    assert_only(
        &night,
        "blocking",
        &["blocked, mostly on table public.orders for", "its lock on table public.orders_2024 in `SELECT"],
    );
}

#[test]
fn a_queue_of_several_statements_is_not_said_to_be_in_that_of_its_longest_wait() {
    let mut night = pile_up();
    night.request.lock_waits.iter_mut().for_each(|wait| wait.parts[0].blocker_pid = Some(4711));
    assert_only(&night, "blocking", &["in all, in `SELECT 1` and other statements."]);
    // The same text under another id, as for a list of another length.
    night.texts[0] = (9, "SELECT 1".into());
    assert_only(&night, "blocking", &["in all, in `SELECT 1`."]);
}

#[test]
fn two_queues_at_once_are_two_findings_and_each_has_only_its_own_table_statement_and_root() {
    let queue = |statement, event, sessions, relation, root| Load {
        cause: Some((relation, root)),
        ..load(statement, event, sessions, 100.0)
    };
    let night = Night::with(&[
        queue(3, "Lock:tuple", 4.0, ORDERS, "web"),
        queue(3, "Lock:transactionid", 3.0, ORDERS, "web"),
        queue(4, "Lock:relation", 6.0, ORDERS_2024, "forgotten"),
    ]);
    let findings = night.findings();
    let expected = [
        ["hot rows of public.orders,", "mostly in `SELECT 3`. Of those, 7.0 waited for web"],
        ["public.orders_2024 (Lock:relation),", "mostly in `SELECT 4`. Of those, 6.0 waited for forgotten"],
    ];
    let has_all = |(finding, named): (&String, [&str; 2])| named.iter().all(|name| finding.contains(name));
    assert!(findings.len() == 2 && findings.iter().zip(expected).all(has_all), "{findings:#?}");
}

/// A wait of process 1, `checkout`, or 2, `refunds`, in the statement with that number.
fn wait_behind(root: Root, pid: u32, micros: u64, outcome: Outcome, example: &LockWait) -> LockWait {
    let parts = vec![Part { during: (0, micros), micros, blocker_pid: Some(root.pid), root: Some(root) }];
    let (application, statement) =
        (name(["checkout", "refunds"][pid as usize - 1]), StatementId::Query(pid.into()));
    LockWait { micros, outcome, pid, application, statement, parts, ..example.clone() }
}

#[test]
fn deadlocks_that_fill_five_minutes_are_no_hot_rows() {
    let mut night = Night::with(&[load(1, "Lock:transactionid", 2.0, 2.0)]);
    let example = pile_up().request.lock_waits.remove(0);
    let side = |second: i64, pid: u32, outcome| {
        let root = Root { pid: 3 - pid, transaction: second as u32 + 1, ..Root::default() };
        LockWait {
            started_at: 182 * MINUTE + second * 1_000_000,
            ..wait_behind(root, pid, 999_000, outcome, &example)
        }
    };
    let deadlock = |second: i64| {
        [
            side(second, 1 + second as u32 % 2, Outcome::Deadlock),
            side(second, 2 - second as u32 % 2, Outcome::Granted),
        ]
    };
    night.request.lock_waits = (0..300).flat_map(deadlock).collect();
    assert_only(
        &night,
        "blocking",
        &["300 deadlocks between `SELECT 1` from checkout and `SELECT 2` from refunds."],
    );
    assert!(night.json()["findings"][0]["query"].as_str().unwrap().ends_with("WHERE outcome = 'deadlock';"));
}

#[test]
fn a_sides_earlier_wait_for_somebody_else_is_no_part_of_a_deadlock() {
    let mut night = Night::with(&[]);
    let example = pile_up().request.lock_waits.remove(0);
    let partner =
        Root { pid: 2, application: Some(name("refunds")), statements: vec![2, 3], ..Root::default() };
    night.request.lock_waits = vec![
        LockWait { deadlock_sides: 2, ..wait_behind(partner, 1, 1_000_000, Outcome::Deadlock, &example) },
        wait_behind(Root { pid: 7, ..Root::default() }, 2, 950_000, Outcome::Granted, &example),
    ];
    let findings = night.findings();
    let expected = "1 deadlock between `SELECT 1` from checkout and `SELECT 3` from refunds.";
    assert!(findings.iter().any(|finding| finding.contains(expected)), "{findings:#?}");
}

#[test]
fn a_pile_up_is_not_put_down_to_commits_that_its_root_slows_a_little() {
    let mut night = Night::with(&[load(1, "Lock:relation", 31.0, 0.1), load(2, "IO:WALSync", 0.9, 0.0)]);
    night.request.lock_waits = pile_up().request.lock_waits;
    assert!(night.findings()[0].starts_with("blocking") && night.findings()[0].contains("billing-cron"));
}

#[test]
fn the_edges_of_an_incident_do_not_pass_for_what_is_usual() {
    let with_edge = |edge: Vec<Load>, more: Vec<Load>| {
        Night::new(|minute| match minute {
            181 => [vec![running(1, 0.001, 50.0)], edge.clone()].concat(),
            182..187 => more.clone(),
            _ => vec![running(1, 0.001, 50.0)],
        })
    };
    let crawler = |sessions, each_second| Load {
        application: "crawler",
        ..load(3, "Timeout:PgSleep", sessions, each_second)
    };
    let flood = with_edge(vec![crawler(0.2, 100.0)], vec![crawler(10.0, 500.0), running(3, 0.0, 500.0)]);
    assert_only(&flood, "load", &["a new query from application crawler"]);
    let scan = vec![running(3, 0.8, 1.0), load(3, "IO:DataFileRead", 0.2, 9000.0)];
    assert_only(&with_edge(scaled(scan.clone(), 0.3), scan), "io", &["a new query", "read from outside"]);
}

#[test]
fn the_average_of_steady_trouble_includes_its_bursts_as_its_total_does() {
    // Four times as much in a quarter of the night makes 1.75 times as much on average.
    let factor = |minute| if (300..420).contains(&minute) { 4.0 } else { 1.0 };
    let with_burst = |steady: &[Load]| {
        Night::new(|minute| [ordinary(minute), scaled(steady.into(), factor(minute))].concat())
    };
    assert_only(&with_burst(&[stolen(4.0)]), "cpu", &["stole 56.0 h", "which is 7 cores on average"]);
    let churn = with_burst(&connects("php", 400.0));
    assert_only(&churn, "connections", &["opened 700 connections a second, or 20,160,000 in all"]);
}

#[test]
fn time_that_is_stolen_from_a_nearly_idle_server_ranks_by_what_the_server_lost() {
    let night = Night::new(|minute| {
        let queue = (182..187).contains(&minute).then(|| load(1, "Lock:transactionid", 5.0, 50.0));
        [running(1, 0.01, 50.0), stolen(4.0)].into_iter().chain(queue).collect()
    });
    let findings = night.findings();
    assert!(findings[0].starts_with("blocking") && findings[1].contains("stole 32.0 h"), "{findings:#?}");
}

#[test]
fn the_first_executions_of_a_new_query_are_no_calm_that_later_ones_are_slower_than() {
    // One client. The third execution has begun, but has most of its time in the next period.
    let reports = |minute: i64| match minute {
        ..180 | 200.. => None,
        180 => Some((0.3, 1.0)),
        181 => Some((0.9, 2.0)),
        _ => Some((1.0, [1.0, 1.0, 2.0][minute as usize % 3])),
    };
    let mut night = Night::new(|minute| {
        let report = reports(minute).map(|(sessions, executions)| {
            [
                running(3, 0.7 * sessions, executions / 60.0),
                load(3, "IO:BufFileWrite", 0.3 * sessions, 9000.0),
            ]
        });
        [running(1, 0.05, 250.0)].into_iter().chain(report.into_iter().flatten()).collect()
    });
    night.request.window = Window { since: 160 * MINUTE, until: 200 * MINUTE };
    assert_only(&night, "io", &["03:00 to 03:20", "a new query", "spilled to temporary files"]);
}

#[test]
fn a_batch_that_starts_in_the_last_moment_of_the_calm_was_not_running_before() {
    let batch = |sessions, each_second| Load { application: "reports", ..running(3, sessions, each_second) };
    let mut night = Night::new(|minute| {
        let batch = match minute {
            180 | 181 => Some(batch(0.02, 30.0)),
            182..190 => Some(batch(1.2, 1800.0)),
            _ => None,
        };
        [running(1, 0.2, 250.0)].into_iter().chain(batch).collect()
    });
    night.request.window = Window { since: 160 * MINUTE, until: 200 * MINUTE };
    assert_eq!(night.findings(), [""; 0]);
}

#[test]
fn a_little_more_work_is_not_blamed_for_time_that_only_a_lack_of_cpu_has_made_long() {
    // On free cores it would have taken a fiftieth of a session, however much slower that is than before.
    let night = Night::new(|minute| match minute {
        182..187 => vec![
            running(1, 40.0, 4000.0),
            running(2, 1.0, 50.0),
            blocks(2, 1000.0),
            queued(400.0),
            stolen(7.0),
        ],
        _ => vec![running(1, 0.8, 4000.0), running(2, 0.002, 50.0), blocks(2, 100.0)],
    });
    assert_only(&night, "cpu 03:02 to 03:07", &["the hypervisor stole"]);
}
