//! Incidents, each staged beside ordinary load, and the report's first finding.
//! They run one at a time and apart from other tests, whose use of the cores would be an incident too.
//! That takes time, so `make test` stages the typical ones and leaves their variations to `make test-all`.
//!
//! With `WAITACCUM_STAGINGS` set to a folder, each also leaves its history there. `crates/report/tests/stagings` replays those.

mod changing_roots;
mod errors;
mod healthy;
mod horizon;
mod load;
mod plans;
mod processors;
mod server;
mod shop;
mod waits;
