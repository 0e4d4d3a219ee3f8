use std::collections::BTreeMap;

use crate::{Server, Session, eventually, require};

pub type Calls = BTreeMap<String, i64>;

/// A server in which every process is watched by the witness module.
pub struct Witnessed {
    pub server: Server,
    pub sessions: [Session; 2],
    /// Calls from before the witness was armed.
    head_start: Calls,
}

impl Witnessed {
    pub fn start() -> Self {
        Self::with("pg_waitaccum", |_| {})
    }

    /// `prepare` must leave no process that comes or goes by itself.
    pub fn with(libraries: &str, prepare: impl FnOnce(&mut Server)) -> Self {
        let mut server = Server::start(&format!(
            "shared_preload_libraries = 'witness, {libraries}, waitlab'
             fsync = on
             shared_buffers = 1MB
             work_mem = 64kB
             max_parallel_workers = 0
             wal_level = logical
             checkpoint_flush_after = 16kB",
        ));
        prepare(&mut server);
        let mut sessions = [server.connect(), server.connect()];
        sessions[0].run(
            "CREATE FUNCTION witness_calls() RETURNS text AS 'witness' LANGUAGE C;
             CREATE FUNCTION witness_processes() RETURNS bigint AS 'witness' LANGUAGE C",
        );
        sessions[0].wait_until("count(*) = 2 FROM pg_stat_activity WHERE backend_type = 'client backend'");
        sessions[0].wait_until(
            "count(*) = 1 FROM pg_stat_activity WHERE backend_type = 'logical replication launcher'",
        );
        server.configure("witness.armed = on");
        eventually(|| {
            // A process that has only just started ignores a reload.
            sessions[0].run("SELECT pg_reload_conf()");
            sessions[1].run("SELECT");
            // The history worker is the one that is not listed.
            require!(
                sessions[0].value("SELECT witness_processes() = count(*) + 1 FROM pg_stat_activity"),
                "not all armed"
            );
            Ok(())
        });
        let mut witnessed = Self { server, sessions, head_start: Calls::new() };
        let (witness, ours) = witnessed.steady_reading();
        witnessed.head_start = ours
            .into_iter()
            .map(|(event, calls)| (event.clone(), calls - witness.get(&event).unwrap_or(&0)))
            .collect();
        witnessed
    }

    /// The witness's calls and ours, from a moment at which no process was between the two.
    pub fn steady_reading(&mut self) -> (Calls, Calls) {
        let parse = |lines: String| -> Calls {
            lines
                .lines()
                .map(|line| line.rsplit_once(' ').unwrap())
                .map(|(event, calls)| (event.into(), calls.parse().unwrap()))
                .collect()
        };
        let ours = "SELECT string_agg(format(E'%s:%s %s\\n', wait_event_type, wait_event, calls), '') FROM pg_stat_waitaccum";
        let [reader, _] = &mut self.sessions;
        let others = format!("SELECT pid FROM pg_stat_activity WHERE pid <> {}", reader.pid);
        let others: Vec<i32> = reader.column(&others);
        let all_asleep = || {
            others
                .iter()
                .all(|pid| std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap().contains(") S "))
        };
        eventually(|| {
            require!(all_asleep(), "a process is running");
            let row = &reader.rows(&format!("SELECT witness_calls(), ({ours}), witness_calls()"))[0];
            require!(row.get::<_, &str>(0) == row.get::<_, &str>(2) && all_asleep(), "waits are going on");
            Ok((parse(row.get(0)), parse(row.get(1))))
        })
    }

    /// What each has counted since the start.
    pub fn compare(&mut self) -> (Calls, Calls) {
        let (witness, mut ours) = self.steady_reading();
        ours.iter_mut().for_each(|(event, calls)| *calls -= self.head_start.get(event).unwrap_or(&0));
        ours.retain(|_, calls| *calls != 0);
        (witness, ours)
    }
}
