//! Totals by statement. Several keys can share a name, so the rows are sorted to merge them.

use std::collections::HashMap;
use std::ops::ControlFlow;

use pgrx::pg_sys::{self, FunctionCallInfo, TimestampTz};
use pgrx::{IntoDatum, pg_extern};
use waitaccum_ledger::{Amount, Interrupted, Ledger, Statement, StatementRow};

use super::sorter::Sorter;
use crate::attach::require_ledger;
use crate::pg::reserve;
use crate::sql::support::rows::{Rows, Vocabulary, Word, bigint, statement_columns};
use crate::sql::support::viewer::Viewer;

const MICROS_FROM_1970_TO_2000: i64 =
    (pg_sys::POSTGRES_EPOCH_JDATE - pg_sys::UNIX_EPOCH_JDATE) as i64 * 86_400_000_000;

/// Readings that resets may cut through. After so many, the answer is the one that was true at the last: nothing.
const ATTEMPTS: usize = 3;

#[derive(Clone, Copy)]
struct NamedRow {
    statement: Option<Statement>,
    /// Its position among the reading's names.
    name: usize,
    amount: Amount,
    max_micros: u64,
    created: u64,
}

#[pg_extern(sql = false)]
fn pg_stat_waitaccum_statements(call: FunctionCallInfo) {
    let ledger = require_ledger();
    Rows::build(call, |rows| {
        let Some((sorter, names, reset)) = (0..ATTEMPTS).find_map(|_| read(ledger)) else { return };
        let mut push = |row: NamedRow| {
            let since = row.statement.map_or(reset, |_| row.created as i64 - MICROS_FROM_1970_TO_2000);
            let details = [bigint(row.max_micros), row.statement.is_none().into_datum(), Some(since.into())];
            let statement = row.statement.unwrap_or(Statement::NONE);
            rows.push(statement_columns(&statement, names[row.name], row.amount).chain(details));
        };
        let mut pending: Option<NamedRow> = None;
        sorter.drain(|record| {
            let row = NamedRow::unpack(record);
            match &mut pending {
                Some(same) if (same.statement, same.name) == (row.statement, row.name) => same.merge(row),
                _ => pending.replace(row).into_iter().for_each(&mut push),
            }
        });
        pending.into_iter().for_each(push);
    })
}

/// The rows that the role may see, their names, and the time of the last reset. `None` if another came meanwhile.
fn read(ledger: Ledger<'static>) -> Option<(Sorter<8>, Vec<[Word; 4]>, TimestampTz)> {
    let (mut words, mut viewer, mut sorter) = (Vocabulary::new(ledger), Viewer::current(), Sorter::new());
    let (mut names, mut positions, mut by_key) = (Vec::new(), HashMap::new(), HashMap::new());
    let mut reset = 0;
    let outcome = ledger.statements(|batch| {
        pgrx::check_for_interrupts!();
        reserve::check();
        reset = ledger.reset_timestamp();
        for &StatementRow { statement, key, amount, max_micros, created, .. } in batch {
            if viewer.sees(statement.map_or(0, |statement| statement.userid)) {
                let name = *by_key.entry(key).or_insert_with(|| {
                    *positions.entry(words.key(key)).or_insert_with_key(|&name| {
                        names.push(name);
                        names.len() - 1
                    })
                });
                sorter.push(NamedRow { statement, name, amount, max_micros, created }.pack());
            }
        }
        ControlFlow::Continue(())
    });
    match outcome {
        Ok(()) => Some((sorter, names, reset)),
        Err(Interrupted::OutOfMemory) => reserve::out_of_memory(),
        Err(Interrupted::Reset | Interrupted::Stopped) => {
            sorter.discard();
            None
        }
    }
}

impl NamedRow {
    fn merge(&mut self, other: Self) {
        self.amount += other.amount;
        self.max_micros = self.max_micros.max(other.max_micros);
        self.created = self.created.min(other.created);
    }

    /// What tells rows apart comes first.
    fn pack(self) -> [u64; 8] {
        let Statement { queryid, top_queryid, userid, dbid, nested, .. } =
            self.statement.unwrap_or(Statement::NONE);
        let owner = u64::from(userid) << 32 | u64::from(dbid);
        let flags = (self.name as u64) << 2 | u64::from(self.statement.is_some()) << 1 | u64::from(nested);
        [
            queryid,
            top_queryid,
            owner,
            flags,
            self.amount.calls,
            self.amount.time,
            self.max_micros,
            self.created,
        ]
    }

    fn unpack([queryid, top_queryid, owner, flags, calls, micros, max_micros, created]: [u64; 8]) -> Self {
        let (userid, dbid, nested) = ((owner >> 32) as u32, owner as u32, flags & 1 != 0);
        let statement = (flags & 2 != 0).then_some(Statement {
            queryid,
            top_queryid,
            userid,
            dbid,
            nested,
            ..Statement::NONE
        });
        Self {
            statement,
            name: (flags >> 2) as usize,
            amount: Amount { calls, time: micros },
            max_micros,
            created,
        }
    }
}
