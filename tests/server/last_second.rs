//! What a crash leaves of the unfinished period, and what readers can make the worker do.

use std::fs;
use std::time::{Duration, Instant};

use harness::{Server, Session, Shutdown, eventually, require, signal};

use crate::checks::is_close;
use crate::history::{ALL, marks, worker_pid};

/// No period ends in these tests, unless it is midnight.
fn start() -> Server {
    let mut server = Server::start(
        "pg_waitaccum.history_interval = 1d\npg_waitaccum.slow_min_duration = 1ms\ndeadlock_timeout = 1h",
    );
    server.expect_crash();
    server.connect().wait_until(&format!("EXISTS (SELECT FROM {ALL})"));
    server
}

/// Leaves no process of the server, and starts it again.
pub fn kill_postmaster(server: &mut Server) {
    let children = server.children();
    signal(server.pid(), libc::SIGKILL);
    server.stop(Shutdown::Immediate);
    eventually(|| {
        let is_alive =
            |pid: &&i32| fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|title| !title.is_empty());
        children.iter().find(is_alive).map_or(Ok(()), |pid| Err(format!("{pid} is alive")))
    });
    server.launch();
}

fn kill_backend(server: &mut Server) {
    let victim = server.connect();
    crash(server, victim.pid, libc::SIGKILL);
}

/// Sends a signal that ends the process `pid`, and waits until the server has restarted.
pub fn crash(server: &Server, pid: i32, number: i32) -> Session {
    let mut witness = server.connect();
    signal(pid, number);
    eventually(|| witness.client.batch_execute("").err().map(drop).ok_or("no crash yet".into()));
    server.connect()
}

/// When the last crash was, by its mark, in microseconds.
fn last_crash(session: &mut Session, since: i64) -> i64 {
    let at = format!(
        "(SELECT (extract(epoch FROM at) * 1e6)::bigint FROM pg_waitaccum_marks()
          WHERE kind = 'crash' AND ended_at > to_timestamp({since} / 1e6))"
    );
    session.wait_until(&format!("{at} IS NOT NULL"));
    session.value(&format!("SELECT {at}"))
}

/// Nobody reads history before the crash. A worker that a loaded machine held up gets another try.
fn loses_a_second_at_most(crash: fn(&mut Server)) {
    let (mut server, mut round) = (start(), 0);
    eventually(|| {
        round += 1;
        let (mut session, mut holder) = (server.connect(), server.connect());
        session.run(&format!("CREATE TABLE t{round} (); CHECKPOINT"));
        let before = marks(&mut session);
        let since = session.now();
        holder.run(&format!("BEGIN; LOCK t{round}"));
        let waiter = server.connect().spawn(&format!("TABLE t{round}"));
        session.wait_until_waiting(waiter.pid, "relation");
        let blocked = session.now();
        session.run(&format!(
            "SELECT mark(7), pg_sleep(0.01), (SELECT 1 FROM pg_am AS last_words LIMIT 1){}",
            ", 0".repeat(round)
        ));
        session.run(&format!("SELECT pg_waitaccum_mark('note {round}')"));
        session.run("SELECT pg_sleep(1.2)");
        let crashed = session.now();
        crash(&mut server);

        let mut session = server.connect();
        let (at, window) = (last_crash(&mut session, crashed), format!("to_timestamp({since} / 1e6)"));
        require!((at - crashed).abs() <= 1_000_000, "the mark is {} us off", at - crashed);
        require!(marks(&mut session) == before + 7, "waits were lost");
        let least = crashed - blocked - 1_000_000;
        let locked = session.sum(&format!("{ALL} WHERE wait_event = 'relation' AND period_end > {window}"));
        require!(locked.times >= least, "{locked:?}");
        for condition in [
            format!("pg_waitaccum_slow({window}) WHERE query LIKE '%last_words%'"),
            format!("pg_waitaccum_top({window}) WHERE label LIKE '%last_words%'"),
            format!("pg_waitaccum_marks({window}) WHERE detail = 'note {round}'"),
            format!(
                "pg_waitaccum_blocking({window}) WHERE pid = {} AND outcome = 'lost' AND waited_us >= {least} AND query = 'TABLE t{round}'",
                waiter.pid
            ),
        ] {
            require!(session.value(&format!("SELECT EXISTS (SELECT FROM {condition})")), "{condition}");
        }
        Ok(())
    });
}

#[test]
fn a_killed_postmaster_loses_a_second_at_most() {
    loses_a_second_at_most(kill_postmaster);
}

#[test]
fn a_killed_backend_loses_a_second_at_most() {
    loses_a_second_at_most(kill_backend);
}

#[test]
fn an_idle_server_keeps_its_idle_time_once_and_its_last_sign_of_life() {
    let mut server = start();
    eventually(|| {
        let mut session = server.connect();
        let idle = |session: &mut Session, source: &str| {
            session.sum(&format!("{source} WHERE wait_event = 'CheckpointerMain'")).times
        };
        let (before, since) = (idle(&mut session, ALL), session.now());
        // No statement may run meanwhile.
        std::thread::sleep(Duration::from_secs(3));
        let crashed = std::time::UNIX_EPOCH.elapsed().unwrap().as_micros() as i64;
        kill_postmaster(&mut server);

        let mut session = server.connect();
        let at = last_crash(&mut session, crashed);
        require!(
            (crashed - 1_000_000..crashed + 1_000_000).contains(&at),
            "the mark is {} us off",
            at - crashed
        );
        let grown =
            idle(&mut session, &format!("pg_waitaccum_history('-infinity', to_timestamp({at} / 1e6))"))
                - before;
        require!((grown - (at - since)).abs() < 100_000, "{grown} us idle in {}", at - since);
        Ok(())
    });
    // Without a crash, the rough parts give way to exact ones.
    let mut session = server.connect();
    let mut both = || {
        [ALL, "pg_stat_waitaccum_statements"].map(|source| {
            session.sum(&format!("{source} WHERE wait_event = 'ClientRead' AND userid = 10")).times
        })
    };
    eventually(|| {
        let before = both();
        std::thread::sleep(Duration::from_secs(2));
        let after = both();
        require!(is_close(after[0] - before[0], after[1] - before[1], 1), "{before:?} {after:?}");
        Ok(())
    });
}

/// The bound is on the worker's own CPU time, so a loaded machine only makes it easier to keep.
#[test]
fn a_reader_in_a_loop_sees_all_up_to_each_call_and_gets_a_small_share_of_a_core() {
    let server = start();
    let (mut session, worker) = (server.connect(), worker_pid(&server));
    session.run("CREATE ROLE plain LOGIN");
    let mut reader = server.connect_as("plain", "postgres");
    let seconds_on_core = || {
        let schedstat = fs::read_to_string(format!("/proc/{worker}/schedstat")).unwrap();
        schedstat.split(' ').next().unwrap().parse::<f64>().unwrap() / 1e9
    };
    eventually(|| {
        let (before, start, mut expected) = (seconds_on_core(), Instant::now(), marks(&mut reader));
        while start.elapsed() < Duration::from_secs(3) {
            reader.run("SELECT mark(1); SELECT FROM pg_waitaccum_marks()");
            expected += 1;
            assert_eq!(marks(&mut reader), expected);
        }
        let used = seconds_on_core() - before;
        require!(used < 0.1 + 0.05 * start.elapsed().as_secs_f64(), "{used} s");
        Ok(())
    });
    // A reset does not wait for the allowance, and so loses nothing.
    let before = marks(&mut session);
    session.run("SELECT mark(1), pg_waitaccum_reset() FROM generate_series(1, 50)");
    assert_eq!(marks(&mut session), before + 50);
}
