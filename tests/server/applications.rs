//! The address that pgbouncer's `application_name_add_host` appends makes no application of its own.

use harness::{Server, Session, eventually, require};

use crate::history::{await_worker, start};
use crate::holding::hold_in_wait;
use crate::last_second::crash;
use crate::slices::marks_by;

const ADDRESSES: [&str; 4] =
    ["192.0.2.7:51234", "192.0.2.7:51235", "[2001:db8::7]:40000", "unix(4711@db-1):6432"];

fn named(server: &Server, name: &str) -> Session {
    let mut session = server.connect();
    session.run(&format!("SET application_name = '{name}'"));
    session
}

#[test]
fn statements_from_any_address_are_of_one_application() {
    let server = start("pg_waitaccum.slow_min_wait = 0");
    // The server cuts this one in the middle of each address.
    let long = "x".repeat(52);
    for application in ["shop", &long, "billing - nightly"] {
        for address in ADDRESSES {
            named(&server, &format!("{application} - {address}")).run("SELECT mark(1)");
        }
    }
    named(&server, "billing - nightly").run("SELECT mark(1)");
    let mut session = server.connect();
    let expected = ["billing - nightly 5", "shop 4", &format!("{long} 4")];
    assert_eq!(marks_by(&mut session, "application", "{}"), expected);
    for source in ["pg_stat_waitaccum_slow", "pg_waitaccum_slow()"] {
        let slow: Vec<String> = session.column(&format!(
            "SELECT application_name || ' ' || count(*) FROM {source} WHERE query = 'SELECT mark($1)'
             GROUP BY application_name ORDER BY 1"
        ));
        assert_eq!(slow, expected, "{source}");
    }
}

#[test]
fn a_lock_wait_names_both_applications_without_their_addresses() {
    let server = start("pg_waitaccum.blocking_min_wait = 0");
    let mut session = server.connect();
    // The first holder gets its name while it logs in.
    session.run("ALTER ROLE postgres SET application_name = 'refunds - 192.0.2.9:1'");
    let holders = [server.connect(), named(&server, "refunds - [::1]:2"), named(&server, "refunds")];
    for (mut holder, address) in holders.into_iter().zip(ADDRESSES) {
        holder.run("BEGIN; SELECT pg_advisory_xact_lock(1)");
        let waiter = named(&server, &format!("shop - {address}")).spawn("SELECT pg_advisory_xact_lock(1)");
        hold_in_wait(&mut session, waiter.pid, "advisory", 1);
        holder.run("COMMIT");
        waiter.succeed();
    }
    await_worker(&mut session);
    let waits: Vec<String> = session
        .column("SELECT application_name || ' for ' || root_application_name FROM pg_waitaccum_blocking()");
    assert_eq!(waits, ["shop for refunds"; 3]);
    let blockers: Vec<String> =
        session.column("SELECT label FROM pg_waitaccum_top(by => 'blocker_application')");
    assert_eq!(blockers, ["refunds"]);
}

#[test]
fn a_crash_names_the_application_without_its_address() {
    let mut server = start("");
    server.expect_crash();
    let victim = named(&server, &format!("shop - {}", ADDRESSES[0])).spawn("SELECT pg_sleep(600)");
    server.connect().wait_until_waiting(victim.pid, "PgSleep");
    let mut session = crash(&server, victim.pid, libc::SIGKILL);
    let detail = eventually(|| {
        let mut all: Vec<String> =
            session.column("SELECT detail FROM pg_waitaccum_marks() WHERE kind = 'crash'");
        require!(all.len() == 1, "{all:?}");
        Ok(all.remove(0))
    });
    assert!(detail.contains("(client backend, application shop)"), "{detail}");
}
