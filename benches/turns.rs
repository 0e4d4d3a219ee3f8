//! Measures pgbench's throughput on servers that take turns.
//!
//! A virtual machine's speed drifts by a fifth from one second to the next, which drowns any
//! comparison of whole runs. So all loads last throughout, and are stopped and continued in short slices.

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use harness::{Server, Shutdown};

use crate::load::Load;
use crate::processes;
use crate::ratio::Series;
use crate::setups::{Cores, DEFAULTS, launch_all};

/// It must be prime, for the order of the turns.
pub const CONTENDERS: usize = 5;

#[derive(Clone, Copy)]
pub struct Schedule {
    pub cores: Cores,
    /// Each round starts new servers.
    pub rounds: usize,
    /// New connections fault on their pages, and new rows are written often. A load that lasts has neither.
    pub warm_up: Duration,
    pub slice: Duration,
    /// How many slices each load gets in a round. A multiple of `CONTENDERS - 1`.
    pub slices: usize,
}

pub struct Throughput {
    /// Each contender's transactions in a second of its own slices.
    pub rates: [Series; CONTENDERS],
    /// The percentage of a core that the history worker used on the server with the default settings.
    ///
    /// The rates do not show it, because the worker runs in everyone's slices. It works by the wall
    /// clock, so if it were stopped like the load, its own slices would pay for all five.
    pub worker: Series,
}

/// Runs pgbench with `arguments` on servers that have the settings in `contenders`.
pub fn measure(
    servers: &mut [Server; CONTENDERS],
    contenders: [&str; CONTENDERS],
    schedule: Schedule,
    arguments: &str,
) -> Throughput {
    let defaults = contenders.iter().position(|settings| *settings == DEFAULTS).unwrap();
    let mut result = Throughput { rates: contenders.map(|_| Series(Vec::new())), worker: Series(Vec::new()) };
    for round in 0..schedule.rounds {
        launch_all(servers, contenders, round, schedule.cores);
        let start_loads =
            || servers.each_ref().map(|server| Load::start(server, arguments, schedule.warm_up));
        let loads = schedule.cores.run(start_loads);
        let worker = processes::worker(&servers[defaults], "pg_waitaccum", "pg_waitaccum history").unwrap();

        let (start, cpu_before) = (now(), processes::cpu_time(worker));
        let given = take_turns(&loads, schedule, round);
        let (end, cpu) = (now(), processes::cpu_time(worker) - cpu_before);

        result.worker.0.push(100.0 * cpu.div_duration_f64(end - start));
        for ((rates, load), given) in result.rates.iter_mut().zip(loads).zip(given) {
            let transactions = load.finish().iter().filter(|time| (start..end).contains(time)).count();
            rates.0.push(transactions as f64 / given.as_secs_f64());
        }
        servers.iter_mut().for_each(|server| _ = server.stop(Shutdown::Fast));
    }
    result
}

/// Returns how long each load ran.
fn take_turns(loads: &[Load; CONTENDERS], schedule: Schedule, round: usize) -> [Duration; CONTENDERS] {
    let mut given = [Duration::ZERO; CONTENDERS];
    for lap in 0..schedule.slices {
        // With a prime number of loads, each stride visits all, and each load follows each other one as often.
        let stride = 1 + lap % (CONTENDERS - 1);
        for turn in (0..CONTENDERS).map(|step| (round + step * stride) % CONTENDERS) {
            let slice = Instant::now();
            loads[turn].resume();
            std::thread::sleep(schedule.slice);
            loads[turn].pause();
            given[turn] += slice.elapsed();
        }
    }
    given
}

/// By the clock of pgbench's log.
fn now() -> Duration {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap()
}
