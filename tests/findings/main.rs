//! Incidents, each staged beside ordinary load, and the report's first finding.
//! They run one at a time and apart from other tests, whose use of the cores would be an incident too.

mod changing_roots;
mod incidents;
mod shop;
