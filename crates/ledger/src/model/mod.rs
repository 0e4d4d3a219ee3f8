//! Keys and amounts, as plain values.

mod account;
mod amount;
mod epoch;
mod histogram;
mod history_key;
mod key;
mod label;
mod measure;
mod profile;
mod statement;

pub(crate) use account::HANDLES;
pub use account::{Account, Handle, Switch};
pub use amount::{Amount, Ticks};
pub(crate) use amount::{Charge, SharedAmount, StoredAmount};
pub(crate) use epoch::{DoubleBuffered, Epoch};
pub(crate) use histogram::{BOUNDED_MICROS, Buckets, bounded_bucket_of, bucket_of};
pub use histogram::{Histogram, bucket_bounds};
pub use history_key::HistoryKey;
pub(crate) use key::mix;
pub use key::{EventKey, EventName, NOT_WAITING, NamedKey, ON_CORE, ON_RUN_QUEUE, Phase};
pub(crate) use label::LABEL_INDEX_BITS;
pub use label::Label;
pub(crate) use measure::UNITS_PER_MICRO;
pub use measure::{Counters, DurationRange, Measure, Plan};
pub(crate) use profile::PROFILE_EVENTS;
pub use profile::{EventAmounts, Profile};
pub use statement::{Cause, Identity, Origin, Statement, StatementRow};
