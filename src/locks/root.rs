//! Describes the root of a lock wait. It takes no lock and allocates nothing.

use arrayvec::ArrayVec;
use pgrx::pg_sys::{BackendType, LOCKTAG, LockTagType, PgBackendStatus, SockAddr, TimestampTz};
use waitaccum_ledger::{Identity, Label, Ledger, Phase, SessionInfo};

use super::record::{
    ApplicationName, LockRecord, LockWaitRecord, RootDetails, RootRecord, SessionLock, UNKNOWN, application,
};
use super::{shared, taker};
use crate::pg::compat::HAS_VARIANTS;
use crate::pg::lock_manager::Blocker;
use crate::pg::proc::Proc;
use crate::pg::status::with_status;
use crate::queues::send_label;

const ACTIVITY_BYTES: usize = 200;

/// One step in a chain of lock waits.
#[derive(Clone, Copy)]
pub struct Link {
    pub waiter: Proc,
    pub blocker: Blocker,
}

impl Link {
    /// A parallel group blocks under its leader.
    #[inline(always)]
    pub fn root(self) -> Proc {
        self.blocker.proc.leader()
    }

    /// Whether the blocker only has its place in the queue. For a row, the first in the queue holds a `tuple` lock.
    pub fn is_only_ahead(self) -> bool {
        self.blocker.modes == 0
            || self
                .waiter
                .wanted()
                .is_some_and(|tag| u32::from(tag.locktag_type) == LockTagType::LOCKTAG_TUPLE)
    }

    /// Only the waiter's own record tells which row it waits for.
    pub fn lock(self) -> Option<LockRecord> {
        let wanted = LockRecord::of_tag(&self.waiter.wanted()?);
        Some(published_lock(self.waiter, &wanted).unwrap_or(wanted))
    }
}

/// `None` unless the waiter has published its wait for that lock. It does so only after it has joined the queue.
pub fn published_lock(waiter: Proc, wanted: &LockRecord) -> Option<LockRecord> {
    let (record, _) = shared::block(waiter)?.wait().get::<LockWaitRecord>()?;
    Some(record.lock).filter(|lock| (lock.event, lock.tag) == (wanted.event, wanted.tag))
}

/// Of several holders, the root is the one for which this is the earliest.
#[inline(never)]
pub fn holding_since(ledger: &Ledger, holder: Proc, tag: Option<&LOCKTAG>) -> TimestampTz {
    let holder = holder.leader();
    // SAFETY: see `with_status`.
    let read = |status: *const PgBackendStatus| unsafe {
        (&raw const (*status).st_xact_start_timestamp).read_volatile()
    };
    let of_transaction =
        || with_status(ledger.session(holder.index())?.1, holder, read).filter(|&start| start != 0);
    let of_session = tag.and_then(|tag| taker::of_session_lock(holder, &LockRecord::of_tag(tag), u32::MAX));
    match holder.pid() {
        0 => TimestampTz::MIN,
        _ => of_session.map(|lock| lock.taken_at).or_else(of_transaction).unwrap_or(TimestampTz::MIN + 1),
    }
}

/// Fills in `record` for the end of the last link of a chain.
#[inline(always)]
pub fn describe(ledger: &Ledger, link: Link, record: &mut RootRecord) {
    let root = link.root();
    *record = bytemuck::zeroed();
    (record.pid, record.userid, record.state) = (root.pid(), root.login(), UNKNOWN);
    (record.index, record.transaction) = (root.index() as u32, root.transaction());
    let Some((owner, session)) = ledger.session(root.index()).filter(|(owner, _)| owner.pid == record.pid)
    else {
        if record.pid == 0 {
            (record.text, record.transaction) = (send_label(b"(prepared transaction)"), root.xid());
        }
        return;
    };
    record.transaction_number = session.transaction_number();
    record.statement_count = session.copy_statements(&mut record.statements) as u32;
    let (id, text) = session.statement();
    (record.queryid, record.text, record.variant) =
        (id.queryid, text, if HAS_VARIANTS { id.variant } else { 0 });
    record.process_type = owner.process_type.0;
    // SAFETY: see `with_status`. The name has room for that many bytes.
    let status = with_status(
        session,
        root,
        #[inline(always)]
        |status| unsafe {
            record.application = (*status).st_appname.cast::<ApplicationName>().read();
            ((*status).st_state, (*status).st_xact_start_timestamp, (*status).st_backendType)
        },
    );
    let Some((state, xact_start, kind)) = status else { return record.application = [0; _] };
    // Otherwise each connection to a pooler would be a cause of its own. There is no space if the name has just changed.
    if let Some(space @ b' ') = record.application.get_mut(session.address_start()) {
        *space = 0;
    }
    (record.state, record.xact_start) = (state, xact_start);
    let is_advisory =
        link.waiter.wanted().is_some_and(|tag| u32::from(tag.locktag_type) == LockTagType::LOCKTAG_ADVISORY);
    if is_advisory || kind == BackendType::B_STARTUP || kind == BackendType::B_AUTOVAC_WORKER {
        describe_unusual(session, link, kind, record);
    }
}

#[cold]
#[inline(never)]
fn describe_unusual(session: &SessionInfo, link: Link, kind: BackendType::Type, record: &mut RootRecord) {
    if kind == BackendType::B_STARTUP {
        // It is in one transaction for as long as it lives.
        (record.queryid, record.text, record.transaction) = (0, send_label(b"(replay)"), 0);
    } else if let Some(activity) =
        (kind == BackendType::B_AUTOVAC_WORKER).then(|| activity(session, link.root())).flatten()
    {
        (record.queryid, record.text) = (0, send_label(&activity));
        (record.statements[0], record.statement_count) = (record.text, 1);
    } else if let Some(awaited) = link.lock()
        && let Some(lock) = taker::of_session_lock(link.root(), &awaited, link.blocker.modes)
    {
        record.transaction = awaited.hash().max(1);
        describe_session_lock(&lock, record);
    }
}

/// The root is whoever took the lock, and not whoever uses the session now.
fn describe_session_lock(lock: &SessionLock, record: &mut RootRecord) {
    record.held_since = lock.taken_at;
    (record.queryid, record.text, record.variant) = (lock.queryid, 0, lock.variant);
    if record.xact_start > lock.taken_at {
        record.xact_start = 0;
    }
    if lock.is_mixed != 0 || application(&lock.application) != application(&record.application) {
        record.application = if lock.is_mixed == 0 { lock.application } else { [0; _] };
        record.statements = [0; _];
        (record.statements[0], record.statement_count) = (taken_by(lock), (lock.queryid != 0).into());
    }
}

fn taken_by(lock: &SessionLock) -> u64 {
    Identity { queryid: lock.queryid, variant: lock.variant }.text_id()
}

/// `record` must be what [`describe`] has just given for `link`, whose waiter waits for `lock`.
#[cold]
#[inline(never)]
pub fn details(ledger: &Ledger, link: Link, lock: LockRecord, record: &RootRecord) -> RootDetails {
    let (root, modes) = (link.root(), link.blocker.modes);
    let mut details = RootDetails { lock, dbid: root.database(), ..bytemuck::zeroed() };
    let (Some((_, session)), Some((phase, statement))) =
        (ledger.session(root.index()), ledger.account(root.index()))
    else {
        return details;
    };
    // SAFETY: see `with_status`.
    let address =
        with_status(session, root, |status| unsafe { (&raw const (*status).st_clientaddr).read_volatile() });
    (details.address, details.address_length) = address.map_or_else(Default::default, octets);
    // A process with no client can lock rows outside any statement, as an apply worker does. Autovacuum has a label.
    let is_list_whole = record.process_type == Label::CLIENT.0 || phase.is_active() || record.queryid == 0;
    let statements = if is_list_whole { record.statements() } else { &[] };
    (details.taker, details.origin) = match taker::of_session_lock(root, &lock, modes) {
        Some(lock) => (taken_by(&lock), lock.origin),
        // Its list of statements is from before tracking was turned off.
        None if phase == Phase::Untracked => (0, 0),
        None => (
            taker::of_transactions_lock(root, record, statements, &lock, modes).unwrap_or(0),
            statement.origin.0,
        ),
    };
    details
}

/// With their number, which is 0 for a Unix socket.
fn octets(address: SockAddr) -> ([u8; 16], u32) {
    let (mut octets, storage) = ([0; 16], &raw const address.addr);
    match address.addr.ss_family.into() {
        // SAFETY: the storage has the room and the alignment for an address of any family, and consists of integers.
        libc::AF_INET => unsafe {
            octets[..4]
                .copy_from_slice(&(*storage.cast::<libc::sockaddr_in>()).sin_addr.s_addr.to_ne_bytes());
            (octets, 4)
        },
        // SAFETY: the same.
        libc::AF_INET6 => (unsafe { (*storage.cast::<libc::sockaddr_in6>()).sin6_addr.s6_addr }, 16),
        _ => (octets, 0),
    }
}

/// What autovacuum reports, which names a table and has no literal.
#[cold]
#[inline(never)]
fn activity(session: &SessionInfo, worker: Proc) -> Option<ArrayVec<u8, ACTIVITY_BYTES>> {
    // SAFETY: see `with_status`. The text ends within its room, since the last byte of that is never changed.
    with_status(session, worker, |status| unsafe {
        let text = (*status).st_activity_raw.cast::<u8>();
        (0..ACTIVITY_BYTES)
            .map(|index| text.add(index).read_volatile())
            .take_while(|&byte| byte != 0)
            .collect()
    })
    .filter(|activity: &ArrayVec<_, _>| activity.starts_with(b"autovacuum: "))
}
