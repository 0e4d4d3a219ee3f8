//! Reading a function's arguments, and building its result rows.

use std::collections::HashMap;
use std::ffi::CString;
use std::ptr;

use arrayvec::ArrayVec;
use pgrx::pg_sys::{self, Datum, FunctionCallInfo};
use pgrx::{IntoDatum, PgMemoryContexts, PgSqlErrorCode, direct_function_call_as_datum};
use waitaccum_history::{Group, Name, StatementId};
use waitaccum_ledger::{Amount, CpuTimes, EventKey, EventName, Label, Ledger, Statement};
use waitaccum_report::waits_as_json;

use crate::names::Names;
use crate::pg::encoding;
use crate::pg::message::Message;
use crate::pg::reserve::{self, Reserve};

const MAX_COLUMNS: usize = 24;

/// `None` is NULL.
pub type Value = Option<Datum>;

pub fn bigint(number: u64) -> Value {
    Some(number.min(i64::MAX as u64).into())
}

/// pgrx's own conversion would make 0 a NULL.
pub fn oid(id: u32) -> Value {
    Some(id.into())
}

pub fn text(text: &str) -> Value {
    Some(encoding::text(text))
}

pub fn name<const N: usize>(name: &Name<N>) -> Value {
    text(&encoding::decode_name(&name.bytes, name.encoding.into()))
}

/// The column `queryid`, which is 0 for a statement that is known only by the hash of its text.
pub fn queryid(statement: StatementId) -> Value {
    Some(if let StatementId::Query(id) = statement { id } else { 0 }.into())
}

pub fn jsonb(json: &str) -> Value {
    parsed(pg_sys::jsonb_in, json)
}

/// The column `waits`, by event.
pub fn waits(group: &Group) -> Value {
    jsonb(&waits_as_json(group.waits.iter().map(|(event, amount)| (event.to_string(), *amount))))
}

/// The value that a type's `input` function makes of a text without a NUL.
pub fn parsed(input: unsafe fn(FunctionCallInfo) -> Datum, text: &str) -> Value {
    let text = CString::new(encoding::encode(text)).expect("it has no NUL");
    // SAFETY: an input function takes a C string.
    unsafe { direct_function_call_as_datum(input, &[Some(Datum::from(text.as_ptr()))]) }
}

/// A `text[]`.
pub fn texts(texts: impl Iterator<Item = Option<String>>) -> Value {
    // SAFETY: each element is a text or null, and the array is made in the current memory.
    unsafe {
        let memory = pg_sys::CurrentMemoryContext;
        let array = texts.map(|one| one.and_then(|one| text(&one))).fold(
            pg_sys::initArrayResult(pg_sys::TEXTOID, memory, false),
            |array, one| {
                pg_sys::accumArrayResult(
                    array,
                    one.unwrap_or(Datum::null()),
                    one.is_none(),
                    pg_sys::TEXTOID,
                    memory,
                )
            },
        );
        Some(pg_sys::makeArrayResult(array, memory))
    }
}

/// The columns of `pg_stat_waitaccum_summary`.
pub fn summary_columns(key: [Word; 4], amount: Amount) -> impl Iterator<Item = Value> {
    key.map(Value::from).into_iter().chain([bigint(amount.calls), bigint(amount.time)])
}

/// The columns of `pg_stat_waitaccum_statements`, up to `times`.
pub fn statement_columns(
    statement: &Statement,
    key: [Word; 4],
    amount: Amount,
) -> impl Iterator<Item = Value> {
    let ids = [
        oid(statement.userid),
        oid(statement.dbid),
        Some(statement.queryid.into()),
        (!statement.nested).into_datum(),
        Some(statement.top_queryid.into()),
    ];
    ids.into_iter().chain(summary_columns(key, amount))
}

/// A process type, its time on a core, and its time on the run queue.
pub fn cpu_columns(words: &mut Vocabulary, kind: &str, times: CpuTimes) -> [Value; 3] {
    [words.word(kind).into(), bigint(times.on_core), times.on_run_queue.and_then(bigint)]
}

/// The argument at `index`. It is NULL if the installed SQL script is older, and does not declare it.
pub fn argument(call: FunctionCallInfo, index: usize) -> Value {
    // SAFETY: `call` comes from the function manager, with that many arguments.
    unsafe { (index < (*call).nargs as usize).then(|| pgrx::pg_getarg_datum(call, index)).flatten() }
}

/// Like [`argument`], for an argument of type `text`.
pub fn text_argument(call: FunctionCallInfo, index: usize) -> Option<String> {
    // SAFETY: the script declares it so.
    argument(call, index).map(|text| unsafe { encoding::string(text) })
}

/// The result of a set-returning function. It is materialized in a tuplestore, so a slow client cannot hold up the
/// reading.
pub struct Rows {
    store: *mut pg_sys::Tuplestorestate,
    description: pg_sys::TupleDesc,
    scratch: Option<PgMemoryContexts>,
}

impl Rows {
    /// Calls `fill` to add the rows. An emergency reserve of memory is held meanwhile, so `fill` should do all the
    /// reading.
    pub fn build(call: FunctionCallInfo, fill: impl FnOnce(&mut Self)) {
        let _reserve = Reserve::or_error();
        // SAFETY: `call` comes from the function manager. The store and its description are
        // made in the query's memory, which outlasts the call.
        let mut rows = unsafe {
            let result = (*call).resultinfo.cast::<pg_sys::ReturnSetInfo>().as_mut();
            let Some(result) = result.filter(|result| {
                result.allowedModes & pg_sys::SetFunctionReturnMode::SFRM_Materialize as i32 != 0
            }) else {
                Message::new(
                    PgSqlErrorCode::ERRCODE_FEATURE_NOT_SUPPORTED,
                    "set-valued function called in context that cannot accept a set",
                )
                .raise()
            };
            let previous = pg_sys::MemoryContextSwitchTo((*result.econtext).ecxt_per_query_memory);
            pg_sys::get_call_result_type(call, ptr::null_mut(), &mut result.setDesc);
            result.setResult = pg_sys::tuplestore_begin_heap(true, false, pg_sys::work_mem);
            result.returnMode = pg_sys::SetFunctionReturnMode::SFRM_Materialize;
            pg_sys::MemoryContextSwitchTo(previous);
            Self { store: result.setResult, description: result.setDesc, scratch: None }
        };
        fill(&mut rows);
    }

    /// Like [`Self::push`], for values that are allocated. `make` runs in a memory context that is reset after each
    /// row.
    pub fn push_with<I: IntoIterator<Item = Value>>(&mut self, make: impl FnOnce() -> I) {
        let mut scratch = self.scratch.take().unwrap_or_else(|| PgMemoryContexts::new("pg_waitaccum row"));
        // SAFETY: the store copies the row into its own memory, and nothing else outlives `make`.
        unsafe {
            scratch.switch_to(|_| self.push(make()));
            scratch.reset();
        }
        self.scratch = Some(scratch);
    }

    /// Columns past those that the function's SQL declares are left out, so that a new
    /// library serves an older script.
    pub fn push(&mut self, values: impl IntoIterator<Item = Value>) {
        pgrx::check_for_interrupts!();
        reserve::check();
        let (mut datums, mut nulls): (ArrayVec<Datum, MAX_COLUMNS>, ArrayVec<bool, MAX_COLUMNS>) =
            values.into_iter().map(|value| (value.unwrap_or(Datum::from(0)), value.is_none())).unzip();
        // SAFETY: both arrays cover every column, and the script declares the types that callers pass.
        unsafe {
            assert!(
                self.description.as_ref().is_some_and(|row| row.natts as usize <= datums.len()),
                "the SQL script is newer than the library"
            );
            pg_sys::tuplestore_putvalues(
                self.store,
                self.description,
                datums.as_mut_ptr(),
                nulls.as_mut_ptr(),
            );
        }
    }
}

/// Interns strings as `text` datums. Equal strings get the same datum, so rows can be merged by comparing datums.
pub struct Vocabulary {
    ledger: Ledger<'static>,
    names: Names,
    words: HashMap<String, Word>,
    events: HashMap<u32, [Word; 2]>,
    labels: HashMap<Label, Word>,
    keys: HashMap<EventKey, [Word; 4]>,
}

/// A `text` datum that a [`Vocabulary`] has interned.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Word(usize);

impl From<Word> for Value {
    fn from(word: Word) -> Self {
        Some(word.0.into())
    }
}

impl Vocabulary {
    pub fn new(ledger: Ledger<'static>) -> Self {
        Self {
            ledger,
            names: Names::new(ledger),
            words: HashMap::new(),
            events: HashMap::new(),
            labels: HashMap::new(),
            keys: HashMap::new(),
        }
    }

    pub fn word(&mut self, word: &str) -> Word {
        self.words.get(word).copied().unwrap_or_else(|| {
            let fresh = Word(text(word).map_or(0, Datum::value));
            self.words.insert(word.to_owned(), fresh);
            fresh
        })
    }

    /// The event's type and name.
    pub fn event(&mut self, event: u32) -> [Word; 2] {
        self.events.get(&event).copied().unwrap_or_else(|| {
            let EventName { kind, name } = self.names.of(event);
            let words = [self.word(&kind), self.word(&name)];
            self.events.insert(event, words);
            words
        })
    }

    /// Process type, phase, event type and event.
    pub fn key(&mut self, key: EventKey) -> [Word; 4] {
        self.keys.get(&key).copied().unwrap_or_else(|| {
            let [kind, name] = self.event(key.event);
            let words = [self.label(key.process_type), self.word(key.phase.name()), kind, name];
            self.keys.insert(key, words);
            words
        })
    }

    pub fn label(&mut self, label: Label) -> Word {
        self.labels.get(&label).copied().unwrap_or_else(|| {
            let word = self.word(&self.ledger.text(label).unwrap_or_default());
            self.labels.insert(label, word);
            word
        })
    }
}
