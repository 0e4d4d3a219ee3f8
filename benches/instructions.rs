//! Instructions that a backend runs in addition to those of a stock server, as Valgrind counts them.

use std::thread;

use crate::callgrind::{self, Case};
use crate::client::Client;
use crate::ratio::{Series, Target, report};
use crate::setups::{LIBRARIES, use_all_cores};
use crate::tables::{TABLES, read, table_and_key, update};

const MEASURES: [(&str, Target); 7] = [
    ("a prepared read", Target::AtMost(1500.0)),
    ("a prepared UPDATE", Target::AtMost(1500.0)),
    // A statement that is planned may take 50 more for each node.
    ("a read by the simple protocol", Target::AtMost(4100.0 + 50.0)),
    ("BEGIN, UPDATE, COMMIT by the simple protocol", Target::AtMost(7400.0 + 2.0 * 50.0)),
    ("a prepared read in 2 kB of text", Target::None),
    ("each nested statement", Target::AtMost(700.0)),
    ("one timed wait", Target::AtMost(140.0)),
];
/// How often each statement runs before it is counted. The server settles on a generic plan after five.
const WARM_UP: usize = 10;
/// How often each statement runs while it is counted.
const COUNTED: usize = 30;
const WAITS: usize = 20_000;

/// The count repeats, so a longer run would add nothing.
pub fn run(_length: usize) {
    // The counts do not depend on the machine's load, so the servers can run side by side.
    use_all_cores();
    let contenders = LIBRARIES.map(|(_, library)| thread::spawn(|| count(library)));
    let stock = count("");
    let contenders = contenders.map(|thread| thread.join().unwrap());
    for (index, (measure, target)) in MEASURES.into_iter().enumerate() {
        for ((label, library), counts) in LIBRARIES.into_iter().zip(contenders) {
            let target = if library == "pg_waitaccum" { target } else { Target::None };
            report_added(
                &format!("Instructions added to {measure}: {label}"),
                counts[index],
                stock[index],
                target,
            );
        }
    }
}

pub fn report_added(measure: &str, count: f64, baseline: f64, target: Target) {
    let detail = format!("{:.1}% of {baseline:.0}", 100.0 * (count - baseline) / baseline);
    report(measure, &Series(vec![count - baseline]), target, &detail);
}

/// One count for each of [`MEASURES`].
fn count(library: &str) -> [f64; MEASURES.len()] {
    let padding = ", abalance AS a_column_with_a_long_name_of_the_kind_that_tools_write".repeat(30);
    let cases = [
        alternating("prepared-read", |client, table, key| client.run_prepared(&read(table, "$1"), &[key])),
        alternating("prepared-update", |client, table, key| {
            client.run_prepared(&update(table, "$1"), &[key])
        }),
        alternating("simple-read", |client, table, key| client.run(&read(table, key))),
        alternating("simple-transaction", |client, table, key| {
            client.run("BEGIN");
            client.run(&update(table, key));
            client.run("COMMIT");
        }),
        alternating("long-text", move |client, table, key| {
            client.run_prepared(&read(table, "$1").replace(" FROM", &format!("{padding} FROM")), &[key]);
        }),
        nested_reads(1),
        nested_reads(2),
        waits(WAITS),
        waits(2 * WAITS),
    ];
    let [read, update, simple_read, transaction, long_text, one_lap, two_laps, few_waits, many_waits] =
        callgrind::count(library, &nesting_function(), cases);
    let (nested, wait) = ((two_laps - one_lap) / TABLES as f64, (many_waits - few_waits) / WAITS as f64);
    [read, update, simple_read, transaction, long_text, nested, wait]
}

/// Gives each transaction the next table, and a key in it.
fn alternating(name: &str, transaction: impl Fn(&mut Client, usize, &str) + 'static) -> Case {
    let transaction = Box::new(move |client: &mut Client, turn| {
        let (table, key) = table_and_key(turn);
        transaction(client, table, &key);
    });
    Case { name: name.into(), warm_up: WARM_UP * TABLES, counted: COUNTED * TABLES, transaction }
}

/// Creates `reads`, which reads every table once in each lap.
fn nesting_function() -> String {
    let reads: String = (0..TABLES).map(|table| read(table, "key") + " INTO balance;").collect();
    format!(
        "CREATE FUNCTION reads(key int, laps int) RETURNS int LANGUAGE plpgsql AS $$
         DECLARE balance int;
         BEGIN
             FOR lap IN 1..laps LOOP {reads} END LOOP;
             RETURN balance;
         END $$"
    )
}

fn nested_reads(laps: usize) -> Case {
    Case {
        name: format!("nested-{}", laps * TABLES),
        warm_up: WARM_UP,
        counted: COUNTED,
        transaction: Box::new(move |client, _| {
            client.run_prepared("SELECT reads(1, $1)", &[&laps.to_string()])
        }),
    }
}

/// One statement that makes so many waits.
fn waits(count: usize) -> Case {
    Case {
        name: format!("waits-{count}"),
        warm_up: 2,
        counted: 1,
        transaction: Box::new(move |client, _| {
            client.run(&format!("SELECT lab_waits(extension_event(), {count})"))
        }),
    }
}
