//! Decodes periods of format versions 1 and 2, which have no summaries. Their rows become a period's detail.

use std::io;

use waitaccum_ledger::{Amount, NamedKey};

use crate::format::encoding::{take, take_additions};
use crate::format::envelope::Unusable;
use crate::format::v1::{self, PeriodRow};
use crate::format::v2::{self, KeyNumbers, NamedCause, NamedOrigin};
use crate::model::items::Items;
use crate::model::key::{Column, Key};
use crate::model::row::{Row, Subject};
use crate::summaries::packing::{StoredRow, pack};
use crate::support::memory::try_push;

/// What the records of one file have defined so far.
#[derive(Default)]
pub struct EarlierDefinitions {
    names: Vec<NamedKey>,
    subjects: Vec<Subject>,
    origins: Vec<NamedOrigin>,
    causes: Vec<NamedCause>,
    keys: Vec<Key>,
}

impl EarlierDefinitions {
    /// Reads what follows a record's span, adds its definitions to `items`, and returns its rows as version 3 packs them.
    pub fn decode(&mut self, version: u32, rest: &mut &[u8], items: &mut Items) -> io::Result<Vec<u8>> {
        let Self { names, subjects, origins, causes, keys } = self;
        take_additions(rest, names.len(), |name: v1::NamedKey| try_push(names, name.into()))?;
        if version == 1 {
            take_additions(rest, subjects.len(), |statement: v1::Statement| {
                try_push(subjects, Subject { statement: statement.into(), ..Subject::default() })
            })?;
            origins.resize(origins.len().max(1), NamedOrigin::NONE);
        } else {
            take_additions(rest, subjects.len(), |subject: v2::Subject| try_push(subjects, subject.into()))?;
            take_additions(rest, origins.len(), |origin| try_push(origins, origin))?;
            take_additions(rest, causes.len(), |cause| try_push(causes, cause))?;
        }
        let row = |KeyNumbers { subject, name, origin, cause }| {
            Some(Row {
                subject: *subjects.get(subject)?,
                query: None,
                plan: None,
                key: names.get(name)?,
                origin: origin.map_or(Some(None), |number| origins.get(number as usize).map(Some))?,
                cause: cause.map_or(Some(None), |number| causes.get(number as usize).map(Some))?,
                root_query: None,
                amount: Amount::default(),
            })
        };
        let known = keys.len();
        let mut add_key = |numbers| {
            let row = row(numbers).ok_or(Unusable::Damaged)?;
            let mut key = row.number(items)?;
            key[Column::Activity] = row.number_activity(items)?;
            try_push(keys, key)
        };
        let defined = match version {
            1 => take_additions(rest, known, |v1::KeyNumbers { statement, name }| {
                add_key(KeyNumbers { subject: statement, name, origin: Some(0), cause: None })
            })?,
            _ => take_additions(rest, known, add_key)?,
        };

        let (mut packed, mut rows, mut number): (&[u8], _, usize) = (take(rest)?, Vec::new(), 0);
        while let Ok(PeriodRow { step, amount }) = take(&mut packed) {
            number = number.saturating_add(step);
            let Some(&key) = keys[..defined].get(number) else { break };
            try_push(&mut rows, StoredRow { key, amount: amount.into(), is_whole: true })?;
        }
        pack(rows)
    }
}
