//! What the common events mean during a statement, and what to check.

use waitaccum_ledger::EventName;

pub const FOR_PREPARED_TRANSACTION: &str =
    "Commit or roll back what pg_prepared_xacts still lists, and check the transaction manager.";

/// The type, the name, the meaning and the remedy. Names are compared without regard to letter case, which changed in
/// PostgreSQL 17. An empty name stands for the rest of its type.
#[rustfmt::skip]
const ADVICE: &[(&str, &str, &str, &str)] = &[
    ("None", "NotWaiting", "Running, or ready to run.", "If that is high, check the top statements' plans and CPU load."),
    ("Lock", "relation", "Blocked on a table lock.", "Look for DDL or LOCK, and the open transaction that it waits for."),
    ("Lock", "transactionid", "Waiting for a transaction that changed the same row.", "Look for hot rows, long transactions."),
    ("Lock", "tuple", "Queued behind others for one row.", "Spread the updates, or commit sooner."),
    ("Lock", "extend", "Queued to grow a table or index.", "Check concurrent bulk inserts, and storage latency."),
    ("Lock", "virtualxid", "Waiting for older transactions, as CREATE INDEX CONCURRENTLY does.", "Find the oldest one."),
    ("Lock", "advisory", "Waiting for a lock that the application defines.", "Find its holder in pg_locks."),
    ("Lock", "", "Blocked by another session.", "Find it with pg_blocking_pids() while that lasts."),
    ("IO", "DataFileRead", "Reading pages that are not in shared_buffers.", "Suspect the storage if the mean is over 50 us."),
    ("IO", "DataFileWrite", "Writing out dirty pages to free buffers.", "Check shared_buffers and the background writer."),
    ("IO", "DataFileExtend", "Growing a table or index, as bulk loads do.", "Check for bloat, and the storage's latency."),
    ("IO", "DataFilePrefetch", "Asking the kernel to read ahead.", "Check effective_io_concurrency, and bitmap scans."),
    ("IO", "AioIoCompletion", "Waiting for an asynchronous read.", "Check the storage's latency, and io_workers."),
    ("IO", "WALSync", "Flushing WAL, mostly to commit.", "Commit less often, or lower the latency of the WAL's disk."),
    ("IO", "WALWrite", "Writing WAL.", "Check the WAL's volume, and full-page writes after frequent checkpoints."),
    ("IO", "WALInitSync", "Making new WAL files.", "Raise min_wal_size and max_wal_size so that old files are reused."),
    ("IO", "WALInitWrite", "Filling new WAL files.", "Raise min_wal_size and max_wal_size so that old files are reused."),
    ("IO", "BufFileRead", "Reading temporary files: a sort or hash did not fit.", "Check work_mem, and the plan."),
    ("IO", "BufFileWrite", "Writing temporary files: a sort or hash did not fit.", "Check work_mem, and the plan."),
    ("IO", "SLRURead", "Reading transaction status from disk.", "Look for old transactions and many subtransactions."),
    ("LWLock", "WALWrite", "Queued behind another session's WAL flush.", "Check IO:WALSync, and the rate of commits."),
    ("LWLock", "WALInsert", "Competing to add WAL.", "Write less WAL, with fewer indexes and rarer checkpoints."),
    ("LWLock", "WALBufMapping", "Waiting for room in the WAL buffers.", "Check wal_buffers, and WAL write latency."),
    ("LWLock", "BufferContent", "Competing for one page.", "Look for hot rows, or inserts at the end of one index."),
    ("LWLock", "BufferMapping", "Competing to replace buffers.", "Check whether the working set fits in shared_buffers."),
    ("LWLock", "LockManager", "Competing for the lock table.", "Look for queries that touch many partitions or indexes."),
    ("LWLock", "ProcArray", "Competing for snapshots and to end transactions.", "Try fewer connections."),
    ("LWLock", "SubtransSLRU", "Looking up subtransactions.", "Look for many savepoints or EXCEPTION blocks in a transaction."),
    ("IPC", "SyncRep", "Waiting for a synchronous standby to confirm.", "Check the standby's network and its WAL disk."),
    ("IPC", "BufferIO", "Waiting for a page that another process is reading or writing.", "Check IO:DataFileRead."),
    ("IPC", "ExecuteGather", "A leader waiting for its workers' rows.", "Look at the parallel workers' own waits."),
    ("IPC", "MessageQueueSend", "A worker waiting for its leader to take rows.", "Look at what the parallel leader does."),
    ("IPC", "AppendReady", "Waiting for any of several foreign servers.", "Find the slowest foreign server."),
    ("Client", "ClientRead", "Waiting for the client in mid-statement, as COPY does.", "Check the sender and the network."),
    ("Client", "ClientWrite", "The client is slow to take results.", "Check the results' size, the network and the client."),
    ("Timeout", "PgSleep", "Sleeping.", "Find out why the statement calls pg_sleep(), and let the client pause instead."),
    ("Timeout", "VacuumDelay", "VACUUM or ANALYZE is throttling itself.", "Check vacuum_cost_delay and vacuum_cost_limit."),
    ("BufferPin", "BufferPin", "Waiting for others to leave a page, as VACUUM does.", "Look for cursors left open."),
    ("Buffer", "BufferCleanup", "Waiting for others to leave a page, as VACUUM does.", "Look for cursors left open."),
    ("Buffer", "", "Competing for one page.", "Look for hot rows, or inserts at the end of one index."),
    ("Extension", "", "Waiting inside an extension, often on a foreign server.", "Check the top statements."),
];

fn meaning_and_remedy(event: &EventName) -> Option<[&'static str; 2]> {
    let fits = |kind: &str, name: &str| {
        kind == event.kind && (name.is_empty() || name.eq_ignore_ascii_case(&event.name))
    };
    ADVICE.iter().find(|(kind, name, ..)| fits(kind, name)).map(|&(.., meaning, remedy)| [meaning, remedy])
}

/// One line on what it means and what to do about it.
pub fn advice(event: &EventName) -> Option<String> {
    meaning_and_remedy(event).map(|sentences| sentences.join(" "))
}

/// One sentence on what to do about it.
pub fn remedy(event: &EventName) -> String {
    match meaning_and_remedy(event) {
        Some([_, remedy]) => remedy.into(),
        None => {
            format!("Look up {}:{} among the wait events in PostgreSQL's manual.", event.kind, event.name)
        }
    }
}
