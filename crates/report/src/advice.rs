//! What the common events mean during a statement, and what to check.

use waitaccum_ledger::EventName;

/// Names are compared without regard to letter case, which changed in PostgreSQL 17.
/// An empty name stands for the rest of its type.
#[rustfmt::skip]
const ADVICE: &[(&str, &str, &str)] = &[
    ("None", "NotWaiting", "Running, or ready to run. If that is high, check the top statements' plans and CPU load."),
    ("Lock", "relation", "Blocked on a table lock. Look for DDL or LOCK, and the open transaction that it waits for."),
    ("Lock", "transactionid", "Waiting for a transaction that changed the same row. Look for hot rows, long transactions."),
    ("Lock", "tuple", "Queued behind others for one row. Spread the updates, or commit sooner."),
    ("Lock", "extend", "Queued to grow a table or index. Check concurrent bulk inserts, and storage latency."),
    ("Lock", "virtualxid", "Waiting for older transactions to end, as CREATE INDEX CONCURRENTLY does. Find the oldest."),
    ("Lock", "advisory", "Waiting for a lock that the application defines. pg_locks shows its holder."),
    ("Lock", "", "Blocked by another session. pg_blocking_pids() names it while that lasts."),
    ("IO", "DataFileRead", "Reading pages that are not in shared_buffers. A mean under 50 us is the kernel's cache."),
    ("IO", "DataFileWrite", "Writing out dirty pages to free buffers. Check shared_buffers and the background writer."),
    ("IO", "DataFileExtend", "Growing a table or index. Normal in bulk loads; otherwise check bloat and the storage."),
    ("IO", "DataFilePrefetch", "Asking the kernel to read ahead. Check effective_io_concurrency, and bitmap scans."),
    ("IO", "AioIoCompletion", "Waiting for an asynchronous read. Check the storage's latency, and io_workers."),
    ("IO", "WALSync", "Flushing WAL, mostly to commit. The mean is the disk's latency: batch commits, or fix it."),
    ("IO", "WALWrite", "Writing WAL. Check its volume, and full-page writes after frequent checkpoints."),
    ("IO", "WALInitSync", "Making new WAL files. Raise min_wal_size and max_wal_size so that old ones are reused."),
    ("IO", "WALInitWrite", "Filling new WAL files. Raise min_wal_size and max_wal_size so that old ones are reused."),
    ("IO", "BufFileRead", "Reading temporary files: a sort or hash did not fit. Check work_mem, and the plan."),
    ("IO", "BufFileWrite", "Writing temporary files: a sort or hash did not fit. Check work_mem, and the plan."),
    ("IO", "SLRURead", "Reading transaction status from disk. Look for old transactions and many subtransactions."),
    ("LWLock", "WALWrite", "Queued behind another session's WAL flush. Check IO:WALSync, and the rate of commits."),
    ("LWLock", "WALInsert", "Competing to add WAL. Write less of it: fewer indexes, rarer checkpoints."),
    ("LWLock", "WALBufMapping", "Waiting for room in the WAL buffers. Check wal_buffers, and WAL write latency."),
    ("LWLock", "BufferContent", "Competing for one page. Look for hot rows, or inserts at the end of one index."),
    ("LWLock", "BufferMapping", "Competing to replace buffers. The working set may be larger than shared_buffers."),
    ("LWLock", "LockManager", "Competing for the lock table. Look for queries that touch many partitions or indexes."),
    ("LWLock", "ProcArray", "Competing for snapshots and to end transactions. Try fewer connections."),
    ("LWLock", "SubtransSLRU", "Looking up subtransactions. Look for many savepoints or EXCEPTION blocks in a transaction."),
    ("IPC", "SyncRep", "Waiting for a synchronous standby to confirm. Check its network and its WAL disk."),
    ("IPC", "BufferIO", "Waiting for a page that another process is reading or writing. Check IO:DataFileRead."),
    ("IPC", "ExecuteGather", "A leader waiting for its workers' rows. Their own waits are the cause."),
    ("IPC", "MessageQueueSend", "A parallel worker waiting for its leader to take rows. The leader is the bottleneck."),
    ("IPC", "AppendReady", "Waiting for any of several foreign servers. Check the slowest of them."),
    ("Client", "ClientRead", "Waiting for the client in mid-statement, as COPY does. Check the sender and the network."),
    ("Client", "ClientWrite", "The client is slow to take results. Check their size, the network and the client."),
    ("Timeout", "PgSleep", "The statement called pg_sleep(). Check that it holds no locks meanwhile."),
    ("Timeout", "VacuumDelay", "VACUUM or ANALYZE is throttling itself. Check vacuum_cost_delay and vacuum_cost_limit."),
    ("BufferPin", "BufferPin", "Waiting for others to leave a page, as VACUUM does. Look for cursors left open."),
    ("Buffer", "BufferCleanup", "Waiting for others to leave a page, as VACUUM does. Look for cursors left open."),
    ("Buffer", "", "Competing for one page. Look for hot rows, or inserts at the end of one index."),
    ("Extension", "", "Waiting inside an extension, often on a foreign server. Check the top statements."),
];

pub fn advice(event: &EventName) -> Option<&'static str> {
    let fits = |kind: &str, name: &str| {
        kind == event.kind && (name.is_empty() || name.eq_ignore_ascii_case(&event.name))
    };
    ADVICE.iter().find(|(kind, name, _)| fits(kind, name)).map(|&(.., line)| line)
}

/// One sentence on what to do about it.
pub fn remedy(event: &EventName) -> String {
    let is_order = |sentence: &&str| {
        ["Check", "Look", "Raise", "Try", "Spread", "Find", "Write"].iter().any(|it| sentence.starts_with(it))
    };
    match advice(event).and_then(|line| line.rsplit(". ").next()).filter(is_order) {
        _ if event.name == "PgSleep" => {
            "Find out why the statement calls pg_sleep(), and let the client pause instead.".into()
        }
        Some(sentence) => sentence.into(),
        None => {
            format!("Look up {}:{} among the wait events in PostgreSQL's manual.", event.kind, event.name)
        }
    }
}
