use std::collections::BTreeMap;
use std::thread::JoinHandle;

use postgres::error::DbError;
use postgres::types::FromSqlOwned;
use postgres::{Client, Error, Row};

use crate::{await_sleep, eventually, require};

pub struct Session {
    pub client: Client,
    pub pid: i32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Amount {
    pub calls: i64,
    pub times: i64,
}

/// A statement that is running on another thread.
pub struct Running {
    pub pid: i32,
    thread: JoinHandle<(Session, Result<(), Error>)>,
}

impl Session {
    pub(crate) fn new(mut client: Client) -> Result<Self, Error> {
        let pid = client.query_typed("SELECT pg_backend_pid()", &[])?[0].get(0);
        Ok(Self { client, pid })
    }

    /// Sends one message of the simple protocol.
    #[track_caller]
    pub fn run(&mut self, sql: &str) {
        self.client.batch_execute(sql).unwrap_or_else(|error| panic!("{sql}: {error:?}"));
    }

    #[track_caller]
    pub fn rows(&mut self, sql: &str) -> Vec<Row> {
        match self.client.query_typed(sql, &[]) {
            Ok(rows) => rows,
            Err(error) => panic!("{sql}: {error:?}"),
        }
    }

    #[track_caller]
    pub fn column<T: FromSqlOwned>(&mut self, sql: &str) -> Vec<T> {
        self.rows(sql).iter().map(|row| row.get(0)).collect()
    }

    #[track_caller]
    pub fn value<T: FromSqlOwned>(&mut self, sql: &str) -> T {
        let mut column = self.column(sql);
        assert_eq!(column.len(), 1, "rows from {sql}");
        column.remove(0)
    }

    #[track_caller]
    pub fn error(&mut self, sql: &str) -> DbError {
        let error = self.client.batch_execute(sql).expect_err(sql);
        self.await_abort();
        error.as_db_error().expect(sql).clone()
    }

    /// The client hears of an error before the server aborts, or exits. This returns after either.
    fn await_abort(&mut self) {
        _ = self.client.check_connection();
    }

    #[track_caller]
    pub fn wait_until(&mut self, condition: &str) {
        eventually(|| {
            require!(self.value::<Option<bool>>(&format!("SELECT {condition}")) == Some(true), "{condition}");
            Ok(())
        });
    }

    /// By the server's own account, and then by the kernel's: the server shows a wait a moment before it is recorded.
    #[track_caller]
    pub fn wait_until_waiting(&mut self, pid: i32, event: &str) {
        self.wait_until(&format!(
            "EXISTS (SELECT FROM pg_stat_activity WHERE pid = {pid} AND wait_event = '{event}')"
        ));
        // A wait whose latch was set already ends at once, and another begins. One that sleeps is the last.
        await_sleep(pid);
    }

    /// The server's clock, in microseconds.
    pub fn now(&mut self) -> i64 {
        self.value("SELECT (extract(epoch FROM clock_timestamp()) * 1e6)::bigint")
    }

    /// The start of a period that begins after this call, once it has begun. A window that ends there grows no more.
    #[track_caller]
    pub fn next_edge(&mut self) -> String {
        let now: String = self.value("SELECT clock_timestamp()::text");
        let edge = format!(
            "(SELECT min(period_start) FROM pg_waitaccum_history('{now}', 'infinity') WHERE period_start > '{now}')"
        );
        self.wait_until(&format!("{edge} IS NOT NULL"));
        self.value(&format!("SELECT {edge}::text"))
    }

    /// The sum of the rows of `source`, which is a view and perhaps a WHERE clause.
    #[track_caller]
    pub fn sum(&mut self, source: &str) -> Amount {
        let row = &self.rows(&format!(
            "SELECT coalesce(sum(calls), 0)::bigint, coalesce(sum(times), 0)::bigint FROM {source}"
        ))[0];
        Amount { calls: row.get(0), times: row.get(1) }
    }

    #[track_caller]
    pub fn total(&mut self, event: &str) -> Amount {
        self.sum(&format!("pg_stat_waitaccum WHERE wait_event = '{event}'"))
    }

    /// The rows of `source` by `key`, an expression that no two of them may share.
    #[track_caller]
    pub fn amounts(&mut self, key: &str, source: &str) -> BTreeMap<String, Amount> {
        let rows =
            self.rows(&format!("SELECT concat_ws(':', {key}), calls::bigint, times::bigint FROM {source}"));
        let amounts: BTreeMap<_, _> =
            rows.iter().map(|row| (row.get(0), Amount { calls: row.get(1), times: row.get(2) })).collect();
        assert_eq!(amounts.len(), rows.len(), "a key appears twice in {source}");
        amounts
    }

    #[track_caller]
    pub fn totals(&mut self) -> BTreeMap<String, Amount> {
        self.amounts("wait_event_type, wait_event", "pg_stat_waitaccum")
    }

    pub fn reset(&mut self) {
        self.run("SELECT pg_stat_reset_shared('waitaccum')");
    }

    /// Cancels another session's statement, which must then fail, and returns that session.
    #[track_caller]
    pub fn cancel(&mut self, running: Running) -> Session {
        self.run(&format!("SELECT pg_cancel_backend({})", running.pid));
        running.fail().0
    }

    /// Changes one of our settings for the whole server, and returns once this session has it.
    #[track_caller]
    pub fn alter_system(&mut self, name: &str, value: &str) {
        self.run(&format!("ALTER SYSTEM SET pg_waitaccum.{name} = '{value}'"));
        self.run("SELECT pg_reload_conf()");
        self.wait_until(&format!("current_setting('pg_waitaccum.{name}') = '{value}'"));
    }

    pub fn spawn(self, sql: &str) -> Running {
        let sql = sql.to_owned();
        self.spawn_with(move |client| client.batch_execute(&sql))
    }

    pub fn spawn_with(
        mut self,
        work: impl FnOnce(&mut Client) -> Result<(), Error> + Send + 'static,
    ) -> Running {
        let pid = self.pid;
        let thread = std::thread::spawn(move || {
            let outcome = work(&mut self.client);
            (self, outcome)
        });
        Running { pid, thread }
    }
}

impl Running {
    pub fn is_finished(&self) -> bool {
        self.thread.is_finished()
    }

    /// The session, if its statement succeeded.
    pub fn outcome(self) -> Option<Session> {
        let (session, outcome) = self.thread.join().unwrap();
        outcome.ok().map(|()| session)
    }

    #[track_caller]
    pub fn succeed(self) -> Session {
        let (session, outcome) = self.thread.join().unwrap();
        outcome.unwrap();
        session
    }

    #[track_caller]
    pub fn fail(self) -> (Session, Error) {
        let (mut session, outcome) = self.thread.join().unwrap();
        session.await_abort();
        (session, outcome.expect_err("the statement succeeded"))
    }
}
