//! The instructions that finding a plan's identity takes for each of its nodes: `track_plans` on against off, in one backend.

use crate::callgrind::{self, Case};
use crate::ratio::{Series, Target, report};
use crate::tables::TABLES;

const PARTITIONS: usize = 20;
const CACHED: &str = "a cached plan";

/// The count repeats, so a longer run would add nothing.
pub fn run(_length: usize) {
    let join = || {
        let others: String = (1..TABLES).map(|table| format!(" JOIN accounts_{table} USING (aid)")).collect();
        format!("SELECT accounts_0.filler FROM accounts_0 {others}")
    };
    let shapes = [
        ("nested loops over indexes", join() + " WHERE aid = 1", 2 * TABLES - 1),
        ("hash joins of whole tables", join() + " OFFSET 1000", 3 * TABLES - 1),
        (CACHED, join() + " WHERE aid = 2", 2 * TABLES - 1),
        ("the indexes of partitions", "SELECT * FROM parts WHERE id = 1".into(), PARTITIONS + 1),
    ];
    let mut setup =
        "CREATE TABLE parts (id int, part int) PARTITION BY LIST (part); CREATE INDEX ON parts (id);"
            .to_string();
    for part in 0..PARTITIONS {
        setup += &format!("CREATE TABLE part_{part} PARTITION OF parts FOR VALUES IN ({part});");
    }
    setup += &format!(
        "INSERT INTO parts SELECT i, i % {PARTITIONS} FROM generate_series(1, 20000) i; ANALYZE parts"
    );
    let cases: [Case; 8] = std::array::from_fn(|index| case(index, &shapes[index / 2]));
    let counts = callgrind::count("pg_waitaccum", &setup, cases);
    for ((name, _, nodes), counts) in shapes.iter().zip(counts.chunks(2)) {
        let added = Series(vec![(counts[1] - counts[0]) / *nodes as f64]);
        let detail = format!("{nodes} nodes; the statement takes {:.0}", counts[0]);
        report(&format!("Instructions for each node of {name}"), &added, Target::AtMost(50.0), &detail);
    }
}

/// Those with an odd index track plans.
fn case(index: usize, (name, sql, nodes): &(&str, String, usize)) -> Case {
    let (sql, nodes, is_on) = (sql.clone(), *nodes, index % 2 == 1);
    let is_cached = *name == CACHED;
    Case {
        name: format!("plans-{index}"),
        warm_up: 5,
        counted: 10,
        transaction: Box::new(move |client, turn| {
            if turn == 0 {
                // A search for the best order would take so much memory that `malloc` would blur the count.
                client.run("SET join_collapse_limit = 1");
                client.run(&format!("SET pg_waitaccum.track_plans = {is_on}"));
                let plan = client.values(&format!("EXPLAIN (COSTS OFF) {sql}"));
                assert_eq!(1 + plan.iter().filter(|line| line.contains("->")).count(), nodes, "{plan:#?}");
            }
            if is_cached { client.run_prepared(&sql, &[]) } else { client.run(&sql) }
        }),
    }
}
