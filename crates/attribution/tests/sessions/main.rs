//! Generated sessions, played by an imitation of the server that knows whose each tick is.

mod actions;
mod script;
mod server;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use script::{Op, background_jobs, transactions};
use server::Server;

proptest! {
    #![proptest_config(Config { cases: 1500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn each_tick_of_a_client_is_charged_once_to_its_statement_and_execution(script in transactions(), asks_first: bool) {
        let mut server = Server::new(asks_first);
        server.connect();
        for transaction in &script {
            server.play(transaction);
            server.check();
        }
    }

    #[test]
    fn so_is_each_of_a_process_that_has_no_client_to_hear_of_errors(jobs in background_jobs()) {
        let mut server = Server::new(true);
        for job in &jobs {
            server.play_job(job);
            server.check();
        }
    }
}

#[test]
fn an_outer_statement_keeps_its_handle_while_many_others_come_and_go() {
    let inner = |id| Op::Query { id, parse: None, body: vec![Op::Work(id), Op::Wait] };
    let outer = Op::Query { id: 7, parse: None, body: (100..400).map(inner).chain([Op::Work(5)]).collect() };
    let mut server = Server::new(true);
    server.play_job(&script::Job { id: 1, body: vec![outer, Op::Work(3)] });
    server.check();
}
