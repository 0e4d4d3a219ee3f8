//! An entry of the slow list, as history keeps it.

use waitaccum_history::{Name, Slow, StatementId, Wait};
use waitaccum_ledger::SlowStatement;
use waitaccum_report::Execution;

use crate::names::Names;
use crate::queues::SentOrigin;

/// `origin` is the one that it began with.
pub fn slow_event(sent: SlowStatement, origin: Option<&SentOrigin>, names: &Names) -> Slow {
    let execution = Execution::new(&sent.profile, |event| names.of(event));
    let at_its_end = || Name {
        encoding: sent.encoding as u8,
        bytes: sent.application_name.iter().copied().take(63).collect(),
    };
    let [waits, worker_waits] = [execution.waits, execution.worker_waits].map(|waits| {
        let waits = waits.into_iter();
        waits
            .map(|(event, amount)| Wait {
                kind: event.kind,
                name: event.name,
                calls: amount.calls,
                micros: amount.time,
            })
            .collect()
    });
    Slow {
        ended_at: sent.ended_at,
        pid: sent.pid,
        // It may have been noticed first inside another role's function, and that role must not read its tag.
        userid: origin.map(|origin| origin.role).filter(|&role| role != 0).unwrap_or(sent.userid),
        login_userid: sent.login_userid,
        dbid: sent.dbid,
        statement: StatementId::new(sent.queryid, origin.map_or(0, |origin| origin.text)),
        application: origin.map_or_else(at_its_end, |origin| origin.names.application.clone()),
        tag: origin.map(|origin| origin.names.tag.clone()),
        sqlstate: sent.sqlstate,
        elapsed_micros: execution.elapsed_micros,
        not_waiting_micros: execution.not_waiting_micros,
        waits,
        worker_waits,
        variant: sent.variant,
    }
}
