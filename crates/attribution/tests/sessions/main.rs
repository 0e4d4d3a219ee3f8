//! Generated sessions, played by an imitation of the server that knows whose each tick is.

mod books;
mod script;
mod server;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use script::{Kind, Op, Request, Statement, Transaction, background_jobs, transactions};
use server::Server;

proptest! {
    #![proptest_config(Config { cases: 1500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn each_tick_of_a_client_is_charged_once_to_its_statement_and_execution(script in transactions(), takes_shortcuts: bool) {
        let mut server = Server::new(takes_shortcuts);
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

/// How many events of a prepared read need no general step, once it has run before.
fn shortcuts_of(body: Vec<Op>, is_block: bool, count: usize) -> u32 {
    let read = Statement { id: 1, kind: Kind::Select, parse: None, check: vec![], body, is_late: false };
    let requests = vec![Request::Pipeline(vec![read], None); count];
    let transaction = Transaction { is_block, requests, deferred: vec![], commit_waits: false };
    let mut server = Server::new(true);
    server.connect();
    server.play(&transaction);
    server.shortcuts = Some(0);
    server.play(&transaction);
    server.check();
    server.shortcuts.unwrap()
}

#[test]
fn a_repeated_read_and_a_repeated_nested_statement_need_no_general_step() {
    // Start, Run, End and its return, three replies, and outside a block both ends of the commit.
    assert_eq!(shortcuts_of(vec![Op::Work(5)], false, 3), 3 * 9);
    assert_eq!(shortcuts_of(vec![Op::Work(5)], true, 3) - shortcuts_of(vec![Op::Work(5)], true, 2), 7);
    let nested = |count| vec![Op::Query { id: 2, parse: None, body: vec![Op::Work(5)] }; count];
    assert_eq!(shortcuts_of(nested(3), false, 1) - shortcuts_of(nested(2), false, 1), 4);
}

#[test]
fn an_outer_statement_keeps_its_handle_while_many_others_come_and_go() {
    let inner = |id| Op::Query { id, parse: None, body: vec![Op::Work(id), Op::Wait] };
    let outer = Op::Query { id: 7, parse: None, body: (100..400).map(inner).chain([Op::Work(5)]).collect() };
    let mut server = Server::new(true);
    server.play_job(&script::Job { id: 1, body: vec![outer, Op::Work(3)] });
    server.check();
}
