//! Adds each plan node's waits to the output of `EXPLAIN`.

use std::ffi::CStr;

use pgrx::pg_sys::{self, StringInfo};
use waitaccum_history::try_collect;
use waitaccum_report::by_name;
use waitaccum_report::explain::Format;
use waitaccum_report::explain_nodes::places;

use crate::attach::require_ledger;
use crate::capture::RECORDER;
use crate::capture::explain::Explaining;
use crate::names::Names;
use crate::pg::message::Message;
use crate::sql::support::errors::{check_interrupts, or_out_of_memory};

/// Returns a copy of `output` with the waits inserted. If that is not possible, it warns and returns `output` itself.
///
/// # Safety
///
/// `output` must be valid.
pub unsafe fn with_node_waits(
    output: StringInfo,
    format: Format,
    nodes: &Explaining,
    names: &Names,
) -> StringInfo {
    // SAFETY: the caller's promise. Both buffers stay in the server's memory.
    let (plans, result) = unsafe { (CStr::from_ptr((*output).data).to_bytes(), pg_sys::makeStringInfo()) };
    // SAFETY: it copies that many bytes.
    let append = |bytes: &[u8]| unsafe {
        pg_sys::appendBinaryStringInfo(result, bytes.as_ptr().cast(), bytes.len() as i32)
    };
    let leave_out = |why: &str| {
        Message::plain("the waits of plan nodes are left out").detail(why).warn();
        output
    };
    if nodes.plans().any(|plan| plan.is_incomplete.get()) {
        return leave_out("The plan has too many different waits.");
    }
    if places(plans, format).count() != nodes.plans().map(|plan| plan.printed().count()).sum::<usize>() {
        return leave_out("The output does not have the nodes that were executed.");
    }
    let (clock, mut places, mut copied) = (require_ledger().clock, places(plans, format), 0);
    for plan in nodes.plans() {
        let mut waits = or_out_of_memory(try_collect(plan.take_waits()));
        waits.sort_unstable_by_key(|(wait, _)| wait.node);
        waits.iter_mut().for_each(|(_, amount)| amount.time = clock.micros(amount.time));
        for (node, place) in plan.printed().zip(places.by_ref()) {
            check_interrupts();
            let own = waits[waits.partition_point(|(wait, _)| wait.node < node)..]
                .iter()
                .take_while(|(wait, _)| wait.node == node);
            let own = by_name(own.map(|&(wait, amount)| (wait.event, amount)), |event| names.of(event));
            if !own.is_empty() {
                append(&plans[std::mem::replace(&mut copied, place.offset)..place.offset]);
                append(place.addition(format, &own, RECORDER.mode().timed).as_bytes());
            }
        }
    }
    append(&plans[copied..]);
    result
}
