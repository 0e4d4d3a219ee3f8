//! PostgreSQL made safe. Nothing here imports from the rest of the extension.

pub mod builtins;
pub mod catalog;
pub mod compat;
pub mod control;
pub mod encoding;
pub mod events;
pub mod horizon;
pub mod lists;
pub mod local;
pub mod lock_manager;
pub mod lock_queue;
pub mod locked_row;
pub mod message;
pub mod own_locks;
pub mod proc;
pub mod replay;
pub mod replication;
pub mod reserve;
pub mod servers_settings;
pub mod settings;
pub mod status;
pub mod sys;
pub mod time;
