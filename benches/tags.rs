//! The instructions of a transaction that sets the tag, against one that sets another text.

use crate::callgrind::{self, Case};
use crate::instructions::report_added;
use crate::ratio::Target;
use crate::tables::{read, table_and_key};

const TENANTS: usize = 500;

/// The count repeats, so a longer run would add nothing.
pub fn run(_length: usize) {
    // The server's search for a name takes longer the more its neighbours are like it.
    let [tag, other] = ["pg_waitaccum.tag", "pg_waitaccum0.tag"];
    let cases = [case(tag, 1), case(other, 1), case(tag, TENANTS), case(other, TENANTS)];
    let [same_tag, same_other, many_tags, many_others] = callgrind::count("pg_waitaccum", "", cases);
    let measure = "Instructions for a transaction's tag";
    report_added(&format!("{measure}, always the same"), same_tag, same_other, Target::AtMost(1000.0));
    report_added(&format!("{measure}, one of {TENANTS}"), many_tags, many_others, Target::None);
}

/// A transaction that sets `setting` to the next of so many tenants, and reads a row.
fn case(setting: &'static str, tenants: usize) -> Case {
    Case {
        name: format!("{setting}-{tenants}"),
        warm_up: TENANTS,
        counted: TENANTS,
        transaction: Box::new(move |client, turn| {
            let (table, key) = table_and_key(turn);
            client.run_prepared("BEGIN", &[]);
            if tenants == 1 {
                client.run_prepared(&format!("SET LOCAL {setting} = 'a tenant'"), &[]);
            } else {
                let tenant = format!("tenant {}", turn % tenants);
                client.run_prepared(&format!("SELECT set_config('{setting}', $1, true)"), &[&tenant]);
            }
            client.run_prepared(&read(table, "$1"), &[&key]);
            client.run_prepared("COMMIT", &[]);
        }),
    }
}
