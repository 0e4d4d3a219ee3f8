//! What earlier releases left behind must work with this one. `scripts/released.sh` builds those releases.

mod files;
mod library;
mod running;
mod shop;
