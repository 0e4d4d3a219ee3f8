//! `pg_stat_waitaccum_info` and `pg_waitaccum_sites()`: the state of the extension itself.

use pgrx::pg_sys::FunctionCallInfo;
use pgrx::{IntoDatum, pg_extern};

use crate::attach::{self, Inactive, require_ledger};
use crate::pg::reserve::Reserve;
use crate::sql::support::rows::{Rows, bigint, text};

#[pg_extern(sql = false)]
fn pg_stat_waitaccum_info(call: FunctionCallInfo) {
    let _reserve = Reserve::or_error();
    let row = match attach::status() {
        Ok(attached) => {
            let ledger = require_ledger();
            let sites: usize = attached.objects.iter().map(|(_, sites)| sites.len()).sum();
            // Only the file's name: this view is open to all, and the server's paths are not.
            let blind_spots: Vec<String> = attach::blind_spots(attached)
                .iter()
                .filter_map(|path| Some(path.file_name()?.to_string_lossy().into_owned()))
                .collect();
            [
                text("active"),
                None,
                (sites as i32).into_datum(),
                text(attached.source.name()),
                attached.clock_cost_ns.into_datum(),
                blind_spots.into_datum(),
                bigint(ledger.evictions()),
                Some(ledger.reset_timestamp().into()),
            ]
        }
        Err(inactive) => {
            let status = if matches!(inactive, Inactive::NotPreloaded) { "not_preloaded" } else { "failed" };
            [
                text(status),
                text(inactive.reason()),
                0.into_datum(),
                None,
                None,
                Vec::<String>::new().into_datum(),
                None,
                None,
            ]
        }
    };
    Rows::build(call, |rows| rows.push(row))
}

#[pg_extern(sql = false)]
fn pg_waitaccum_sites(call: FunctionCallInfo) {
    require_ledger();
    Rows::build(call, |rows| {
        for (path, sites) in attach::status().into_iter().flat_map(|attached| &attached.objects) {
            for site in sites {
                let function = site.function.as_deref().and_then(text);
                rows.push([
                    text(&path.to_string_lossy()),
                    bigint(site.file_offset),
                    function,
                    text(&site.instruction),
                ]);
            }
        }
    })
}
