//! Version 3 of history's periods, in postcard's encoding. Once it is released, no type here ever changes.
//!
//! A record is a [`v1::Record`]'s span, eight lists, and a sequence of [`Summary`]. Each list is an `Additions` and its
//! items, each of which is encoded and then stored as a byte string. The lists are, in order, of applications (`Name`),
//! tags (`Name`), [`Cause`], query keys (`u64`), [`Statement`], plan ids (`u64`), [`Owner`] and [`Activity`].

use serde::{Deserialize, Serialize};

use super::envelope::Format;
use super::v1;
use super::v2::NamedCause;

pub struct Record;

impl Format for Record {
    const KIND: &[u8; 8] = b"WAITHIST";
    const VERSION: u32 = 3;
}

#[derive(Serialize, Deserialize)]
pub struct Cause<Names = NamedCause> {
    pub names: Names,
    /// The query key of the root's statement, or 0.
    pub root_query: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Statement {
    pub queryid: u64,
    /// The top-level statement's id XOR `queryid`, which is mostly 0.
    pub top_difference: u64,
    pub is_nested: bool,
    /// 0 if the row has its query, which says more.
    pub variant: u32,
    pub text: u64,
    pub pending: u64,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Owner {
    pub userid: u32,
    pub dbid: u32,
    pub caller: u32,
}

/// The two flags decide what a row's calls count, so they are kept even where its statement and its cause are not.
#[derive(Serialize, Deserialize)]
pub struct Activity<Text = String> {
    pub process_type: Text,
    pub phase: v1::Phase,
    pub event_type: Text,
    pub event: Text,
    pub is_nested: bool,
    pub is_resumed: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Summary<'a> {
    /// A bit for each of the first six lists by which it tells rows apart.
    pub columns: u8,
    /// No row was left out.
    pub is_complete: bool,
    /// As `summaries/packing.rs` describes.
    pub rows: &'a [u8],
}
