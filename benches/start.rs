//! What starting a server and opening a connection take, and what a connection slot does.

use std::path::Path;
use std::time::Instant;

use harness::{Server, Shutdown, eventually, program};

use crate::ratio::{Series, Target, interleave, report};
use crate::setups::{Cores, DEFAULTS, EMPTY_HOOKS, STATEMENTS, STOCK, launch_all, on_server_core};

pub fn run(length: usize) {
    server_start(length);
    connection(length);
    let [few, many] = [100, 1100].map(|connections| {
        let server = Server::start(&format!("max_connections = {connections}"));
        server
            .connect()
            .value::<i64>("SELECT sum(size)::int8 FROM pg_shmem_allocations WHERE name ^@ 'pg_waitaccum'")
    });
    let kilobytes = (many - few) as f64 / 1000.0 / 1024.0;
    let total = format!("{} MB in all at 100 connections", few >> 20);
    report("Shared memory for a connection slot, kB", &Series(vec![kilobytes]), Target::AtMost(48.0), &total);
}

fn server_start(length: usize) {
    let mut server = Server::create("max_connections = 100\nshared_buffers = 128MB");
    let [stock, ours] = interleave(15 * length, |contender| {
        server.configure([STOCK, DEFAULTS][contender]);
        let start = Instant::now();
        on_server_core(|| server.launch_until_connectable(program("postgres")));
        let milliseconds = start.elapsed().as_secs_f64() * 1e3;
        server.stop(Shutdown::Fast);
        milliseconds
    });
    let medians = format!("{:.0} ms, {:.0} ms", ours.median(), stock.median());
    report("Added to server start, ms", &ours.minus(&stock), Target::AtMost(100.0), &medians);
}

fn connection(length: usize) {
    let mut servers = [(); 5].map(|()| Server::create("max_connections = 100\nshared_buffers = 128MB"));
    let mut medians = [const { Series(Vec::new()) }; 5];
    for round in 0..10 * length {
        launch_all(&mut servers, [STOCK, STOCK, DEFAULTS, EMPTY_HOOKS, STATEMENTS], round, Cores::One);
        let rounds: [Series; 5] = interleave(40, |contender| milliseconds_to_connect(&servers[contender]));
        medians.iter_mut().zip(rounds).for_each(|(medians, round)| medians.0.push(round.median()));
        servers.iter_mut().for_each(|server| _ = server.stop(Shutdown::Fast));
    }
    let [stock, again, ours, empty, statements] = medians;
    for (label, series, target) in [
        ("stock again", again, Target::None),
        ("pg_waitaccum", ours, Target::AtMost(1.02)),
        ("empty hooks", empty, Target::None),
        ("pg_stat_statements", statements, Target::None),
    ] {
        let medians = format!("{:.3} ms, {:.3} ms", series.median(), stock.median());
        report(&format!("A new connection: {label} ÷ stock"), &series.over(&stock), target, &medians);
    }
}

/// Up to the answer to a first query.
fn milliseconds_to_connect(server: &Server) -> f64 {
    let start = Instant::now();
    let session = server.connect();
    let (milliseconds, process) = (start.elapsed().as_secs_f64() * 1e3, format!("/proc/{}", session.pid));
    drop(session);
    // Its exit would be charged to the next contender.
    eventually(|| (!Path::new(&process).exists()).then_some(()).ok_or("the backend is still there".into()));
    milliseconds
}
