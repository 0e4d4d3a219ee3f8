//! Which texts a period's rows refer to, and the journals may not have yet.

use std::cmp::Reverse;
use std::io;

use foldhash::HashMap;
use waitaccum_ledger::Amount;

use super::records::{OfPlans, OfStatements};
use super::writer::TextWriter;
use crate::model::row::{plan_key, text_keys};
use crate::model::text_key::TextKey;
use crate::summaries::sums::Sums;
use crate::support::memory::{try_add, try_collect};

/// The heaviest rows' come first.
pub struct MissingTexts {
    pub statements: Vec<TextKey>,
    pub plans: Vec<TextKey>,
}

impl MissingTexts {
    pub(crate) fn find(
        all: &[&Sums],
        of_statements: &TextWriter<OfStatements>,
        of_plans: &TextWriter<OfPlans>,
    ) -> io::Result<Self> {
        let (mut statements, mut plans) = Default::default();
        for sums in all {
            for (row, amount) in sums.by_texts()?.iter() {
                let mut wanted = text_keys(&sums.items, row).filter(|key| of_statements.may_lack(key));
                wanted.try_for_each(|key| try_add(&mut statements, key, amount))?;
                if let Some(key) = plan_key(&sums.items, row).filter(|key| of_plans.may_lack(key)) {
                    try_add(&mut plans, key, amount)?;
                }
            }
        }
        Ok(Self { statements: heaviest_first(statements)?, plans: heaviest_first(plans)? })
    }
}

fn heaviest_first(weights: HashMap<TextKey, Amount>) -> io::Result<Vec<TextKey>> {
    let mut weights = try_collect(weights)?;
    weights.sort_unstable_by_key(|&(key, Amount { calls, time })| Reverse((time, calls, key)));
    try_collect(weights.into_iter().map(|(key, _)| key))
}
