//! What a client may send, and what its statements may do.

use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;

/// Parsing, which may wait for a table's lock and may fail.
#[derive(Clone, Copy, Debug)]
pub struct Parse {
    pub is_blocked: bool,
    pub fails: bool,
}

pub const SAVEPOINT: u64 = 12;

#[derive(Clone, Debug)]
pub enum Op {
    Work(u64),
    Wait,
    Fail,
    /// A statement in a function, whose plan may be cached.
    Query {
        id: u64,
        parse: Option<Parse>,
        body: Vec<Op>,
    },
    /// A loop over a query: what each fetch does, and what the loop does with its rows.
    Loop {
        id: u64,
        is_cursor: bool,
        fetch: Vec<Op>,
        each: Vec<Op>,
    },
    Utility {
        id: u64,
        body: Vec<Op>,
    },
    /// A block with an exception handler.
    Catch(Vec<Op>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Select,
    /// With so many actions of rules.
    Modify(u8),
    Utility,
    Savepoint,
    /// `DECLARE`. Before PostgreSQL 18, the cursor's query reaches the hooks without an id.
    Declare {
        has_id: bool,
    },
    Fetch {
        has_id: bool,
    },
    Begin,
    Commit,
}

#[derive(Clone, Debug)]
pub struct Statement {
    pub id: u64,
    /// Statements with one id can be on different tables. 0 stands for none.
    pub table: u32,
    pub kind: Kind,
    /// `None` for one that is prepared already. The simple protocol always parses.
    pub parse: Option<Parse>,
    /// Whether its Bind waits for a table's lock.
    pub is_bind_blocked: bool,
    /// What checking its parameters does.
    pub check: Vec<Op>,
    pub body: Vec<Op>,
    /// Whether the server has to wait for the message after Bind.
    pub is_late: bool,
}

#[derive(Clone, Debug)]
pub enum Request {
    Simple(Vec<Statement>),
    /// Up to a Sync, perhaps with a last statement that is only parsed.
    Pipeline(Vec<Statement>, Option<u64>),
    /// Two portals that are read in turn, with a Sync after each batch.
    Batches {
        ids: [u64; 2],
        rounds: u8,
        body: Vec<Op>,
        is_closed_early: bool,
    },
    FunctionCall(Vec<Op>),
}

#[derive(Clone, Debug)]
pub struct Transaction {
    /// Without a block, each request commits.
    pub is_block: bool,
    pub requests: Vec<Request>,
    /// What deferred triggers do at each commit.
    pub deferred: Vec<Op>,
    /// A `WITH HOLD` cursor that each commit fills: its query's id, and what that does.
    pub held: Option<(u64, Vec<Op>)>,
    pub commit_waits: bool,
}

#[derive(Clone, Debug)]
pub struct Job {
    pub id: u64,
    pub body: Vec<Op>,
}

fn parse() -> impl Strategy<Value = Parse> {
    (prop::bool::weighted(0.3), prop::bool::weighted(0.04))
        .prop_map(|(is_blocked, fails)| Parse { is_blocked, fails })
}

fn ops() -> impl Strategy<Value = Vec<Op>> {
    let leaf = prop_oneof![12 => (1..3000_u64).prop_map(Op::Work), 8 => Just(Op::Wait), 1 => Just(Op::Fail)];
    let op = leaf.prop_recursive(4, 12, 3, |op| {
        let (id, body) = (20..24_u64, vec(op, 0..3));
        prop_oneof![
            (id.clone(), option::of(parse()), body.clone()).prop_map(|(id, parse, body)| Op::Query {
                id,
                parse,
                body
            }),
            (id.clone(), any::<bool>(), body.clone(), body.clone())
                .prop_map(|(id, is_cursor, fetch, each)| Op::Loop { id, is_cursor, fetch, each }),
            (id, body.clone()).prop_map(|(id, body)| Op::Utility { id, body }),
            body.prop_map(Op::Catch),
        ]
    });
    vec(op, 0..3)
}

fn statement() -> impl Strategy<Value = Statement> {
    let kind = prop_oneof![
        Just(Kind::Select),
        (0..3_u8).prop_map(Kind::Modify),
        Just(Kind::Utility),
        (any::<bool>(), any::<bool>()).prop_map(|(is_first, has_id)| if is_first {
            Kind::Declare { has_id }
        } else {
            Kind::Fetch { has_id }
        }),
    ];
    let check = prop_oneof![3 => Just(Vec::new()), 1 => ops()];
    (1..5_u64, 1..3_u32, kind, option::of(parse()), prop::bool::weighted(0.1), check, ops(), any::<bool>())
        .prop_map(|(id, table, kind, parse, is_bind_blocked, check, body, is_late)| Statement {
            id,
            table,
            kind,
            parse,
            is_bind_blocked,
            check,
            body,
            is_late,
        })
}

fn savepoint() -> impl Strategy<Value = Request> {
    (any::<bool>(), any::<bool>(), any::<bool>(), prop::bool::weighted(0.1)).prop_map(
        |(is_simple, is_parsed, is_late, fails)| {
            let parse = is_parsed.then_some(Parse { is_blocked: false, fails: false });
            let body = if fails { vec![Op::Fail] } else { vec![Op::Work(6)] };
            let one = vec![Statement {
                id: SAVEPOINT,
                table: 0,
                kind: Kind::Savepoint,
                parse,
                is_bind_blocked: false,
                check: vec![],
                body,
                is_late,
            }];
            if is_simple { Request::Simple(one) } else { Request::Pipeline(one, None) }
        },
    )
}

/// Mostly prepared reads.
fn plain_read() -> impl Strategy<Value = Statement> {
    let body = prop_oneof![4 => Just(vec![Op::Work(5)]), 1 => ops()];
    (1..3_u64, 1..3_u32, body, prop::bool::weighted(0.1)).prop_map(|(id, table, body, is_late)| Statement {
        id,
        table,
        is_bind_blocked: false,
        kind: Kind::Select,
        parse: None,
        check: vec![],
        body,
        is_late,
    })
}

pub fn transactions() -> impl Strategy<Value = Vec<Transaction>> {
    let request = prop_oneof![
        3 => vec(statement(), 1..3).prop_map(Request::Simple),
        4 => (vec(statement(), 1..4), option::weighted(0.3, 1..5_u64)).prop_map(|(all, last)| Request::Pipeline(all, last)),
        1 => ([1..3_u64, 1..3_u64], 1..4_u8, ops(), any::<bool>())
            .prop_map(|(ids, rounds, body, is_closed_early)| Request::Batches { ids, rounds, body, is_closed_early }),
        1 => ops().prop_map(Request::FunctionCall),
        3 => savepoint(),
        5 => (plain_read(), option::weighted(0.1, 1..5_u64)).prop_map(|(read, last)| Request::Pipeline(vec![read], last)),
    ];
    let deferred = prop_oneof![2 => Just(Vec::new()), 1 => ops()];
    let held = option::weighted(0.2, (1..5_u64, ops()));
    let transaction = (any::<bool>(), vec(request, 1..7), deferred, held, any::<bool>()).prop_map(
        |(is_block, requests, deferred, held, commit_waits)| Transaction {
            is_block,
            requests,
            deferred,
            held,
            commit_waits,
        },
    );
    vec(transaction, 1..4)
}

pub fn background_jobs() -> impl Strategy<Value = Vec<Job>> {
    vec((1..5_u64, ops()).prop_map(|(id, body)| Job { id, body }), 1..6)
}
