//! The report's notice, which says what history lacks and vouches only for the rest.

use harness::{Server, Session, eventually, require, signal};
use serde_json::Value;

use crate::full_disk::Disk;
use crate::history::{await_worker, start, worker_pid};

const ALL_CLEAR: &str = "Nothing stands out. Checked: pile-ups, queues for locks, slow commits, storage and clients, \
    queries that got slower or ran more often, floods, changed plans, errors, tail latency, a lack of CPU, the xmin horizon, \
    WAL volume, connections, replication lag, deadlocks and crashes.";

fn now(session: &mut Session) -> String {
    session.value("SELECT quote_literal(clock_timestamp())")
}

fn report(session: &mut Session, window: &str, format: &str) -> String {
    session.value(&format!("SELECT pg_waitaccum_report({window}, format => '{format}')"))
}

fn notice(session: &mut Session, window: &str) -> String {
    let json: Value = serde_json::from_str(&report(session, window, "json")).unwrap();
    json["notice"].as_str().unwrap_or_default().into()
}

/// A window of whole periods, all after this call, in which a statement ran.
fn calm_window(session: &mut Session) -> String {
    await_worker(session);
    let since = now(session);
    session.run("SELECT pg_sleep(0.05)");
    await_worker(session);
    format!("{since}, {}", now(session))
}

#[test]
fn a_full_disk_is_said_first_in_every_format_and_its_gap_afterwards() {
    let mut server = Server::create(
        "pg_waitaccum.history_interval = 200ms\nlogging_collector = on\ndeadlock_timeout = 1h",
    );
    let (server, disk) = Disk::launch(&mut server);
    let (mut session, mut holder) = (server.connect(), server.connect());
    let since = eventually(|| {
        let window = calm_window(&mut session);
        require!(notice(&mut session, &window) == ALL_CLEAR, "{}", report(&mut session, &window, "text"));
        Ok(window.split(',').next().unwrap().to_owned())
    });
    disk.fill();
    let outage = "History is not being written: File too large";
    eventually(|| {
        let notice = notice(&mut session, &since);
        require!(notice.starts_with(outage) && notice.contains("History has nothing after"), "{notice}");
        require!(!notice.contains("Nothing stands out"), "{notice}");
        Ok(())
    });
    holder.run("BEGIN; SELECT pg_advisory_xact_lock(1)");
    let waiters = [(); 3].map(|()| server.connect().spawn("SELECT pg_advisory_xact_lock(1)"));
    waiters.iter().for_each(|waiter| session.wait_until_waiting(waiter.pid, "advisory"));
    eventually(|| {
        let text = report(&mut session, &since, "text");
        require!(text.lines().nth(1).unwrap().starts_with(outage) && text.contains("\n1. "), "{text}");
        let html = report(&mut session, &since, "html");
        require!(html.contains(&format!("</h1><p id=\"notice\">{outage}")), "{html}");
        Ok(())
    });
    holder.run("COMMIT");
    disk.await_lost_period();
    disk.free();
    eventually(|| {
        let notice = notice(&mut session, &since);
        require!(notice.starts_with("History has a gap of ") || notice.contains(" gaps, "), "{notice}");
        Ok(())
    });
}

#[test]
fn a_worker_that_is_stopped_or_gone_and_a_window_that_begins_too_early_are_said_first() {
    let server = start("");
    let (mut session, worker) = (server.connect(), worker_pid(&server));
    let since = now(&mut session);
    eventually(|| {
        let notice = notice(&mut session, "last => '1 h'");
        require!(
            notice.starts_with("History has nothing in this window before")
                && notice.contains("In what was recorded, nothing"),
            "{notice}"
        );
        Ok(())
    });
    signal(worker, libc::SIGSTOP);
    session.run("SET pg_waitaccum.history_timeout = '10ms'");
    eventually(|| {
        let notice = notice(&mut session, &since);
        require!(
            notice.starts_with(
                "History is not being written: the worker does not answer. History has nothing after"
            ),
            "{notice}"
        );
        Ok(())
    });
    signal(worker, libc::SIGCONT);
    session.run("RESET pg_waitaccum.history_timeout");
    eventually(|| {
        // It comes back after a while.
        signal(worker_pid(&server), libc::SIGTERM);
        session.run("SELECT pg_sleep(0.2)");
        let notice = notice(&mut session, &since);
        require!(notice.starts_with("History is not being written: check max_worker_processes"), "{notice}");
        Ok(())
    });
}

#[test]
fn nothing_is_ruled_out_that_the_settings_kept_from_being_recorded() {
    let server = start("");
    let mut session = server.connect();
    for (name, off, on) in [("track", "waits", "statements"), ("track_wait_timing", "off", "on")] {
        let since = now(&mut session);
        await_worker(&mut session);
        session.alter_system(name, off);
        // Without tracking, history has no rows to wait for.
        eventually(|| {
            let from = now(&mut session);
            session.run("SELECT pg_sleep(0.5)");
            let window = format!("{from}, {}", now(&mut session));
            let notice = notice(&mut session, &window);
            require!(notice == "Statements were not tracked, or their waits were not timed.", "{notice}");
            Ok(())
        });
        session.alter_system(name, on);
        await_worker(&mut session);
        assert!(
            notice(&mut session, &since).starts_with("For part of the time, statements were not tracked")
        );
    }
    session.alter_system("blocking_min_wait", "-1");
    eventually(|| {
        let window = calm_window(&mut session);
        let notice = notice(&mut session, &window);
        require!(notice.contains("Pile-ups are not ruled out") && !notice.contains("pile-ups"), "{notice}");
        Ok(())
    });
}
