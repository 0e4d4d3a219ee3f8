//! The names of tables, roles and other objects: those that history has kept, or else those in the reader's catalogs.

use std::cell::{OnceCell, RefCell};
use std::ffi::{CStr, CString, c_char};

use foldhash::HashMap;
use pgrx::direct_function_call_as_datum;
use pgrx::pg_sys::{self, Oid};
use waitaccum_history::{ObjectId, ObjectName, ObjectNames};
use waitaccum_report::Named;

use super::window::warn_about;
use crate::pg::encoding;
use crate::pg::settings::history_directory;
use crate::sql::support::errors::or_out_of_memory;
use crate::sql::support::viewer::Viewer;

/// It reads the journal of names only if one is asked for.
#[derive(Default)]
pub struct Namer {
    stored: OnceCell<ObjectNames>,
    /// By database, whether the reader may see its names.
    is_visible: RefCell<HashMap<u32, bool>>,
}

impl Namer {
    /// The name that it had at that time. A relation's has its schema, and is quoted as SQL needs it.
    pub fn name(&self, object: ObjectId, at: i64) -> Option<Named> {
        self.stored_name(object, at).or_else(|| present_name(object))
    }

    fn stored_name(&self, object: ObjectId, at: i64) -> Option<Named> {
        let read = || {
            let (names, troubles) = or_out_of_memory(ObjectNames::read(&history_directory()));
            warn_about(&troubles);
            names
        };
        let stored = self.sees(object.database).then(|| self.stored.get_or_init(read))?;
        let text =
            |stored: &ObjectName| encoding::decode_name(&stored.name.bytes, stored.name.encoding.into());
        let own = stored.at(object, at)?;
        let name = match object.class {
            ObjectId::RELATION => {
                let schema = self.name(ObjectId::schema(object.database, own.schema), at);
                schema.map(|schema| quoted(&schema.name) + ".").unwrap_or_default() + &quoted(&text(own))
            }
            _ => text(own),
        };
        Some(Named { name, relkind: own.relkind })
    }

    /// Any role that can connect to a database can read its catalogs.
    fn sees(&self, database: u32) -> bool {
        let may_connect = || {
            // SAFETY: the function takes an OID and a text. It gives NULL for a database that has been dropped.
            let answer = unsafe {
                direct_function_call_as_datum(
                    pg_sys::has_database_privilege_id,
                    &[Some(database.into()), Some(encoding::text("CONNECT"))],
                )
            };
            answer.is_some_and(|answer| answer.value() != 0)
        };
        *self
            .is_visible
            .borrow_mut()
            .entry(database)
            .or_insert_with(|| is_at_hand(database) || Viewer::current().sees_all || may_connect())
    }
}

fn is_at_hand(database: u32) -> bool {
    // SAFETY: a plain variable, read on the process's only thread.
    [0, unsafe { pg_sys::MyDatabaseId }.to_u32()].contains(&database)
}

/// `None` if it is in another database, or has been dropped.
pub fn present_name(ObjectId { database, class, id }: ObjectId) -> Option<Named> {
    let id = is_at_hand(database).then(|| Oid::from(id))?;
    // SAFETY: these take any OID, and give null or a C string.
    unsafe {
        let (name, relkind) = match class {
            ObjectId::RELATION => {
                let (schema, name) =
                    (pg_sys::get_namespace_name(pg_sys::get_rel_namespace(id)), pg_sys::get_rel_name(id));
                (
                    (!name.is_null()).then(|| pg_sys::quote_qualified_identifier(schema, name))?,
                    pg_sys::get_rel_relkind(id),
                )
            }
            ObjectId::SCHEMA => (pg_sys::get_namespace_name(id), 0),
            ObjectId::ROLE => (pg_sys::GetUserNameFromId(id, true), 0),
            ObjectId::DATABASE => (pg_sys::get_database_name(id), 0),
            _ => return None,
        };
        Some(Named { name: decoded(name)?, relkind: relkind as u8 })
    }
}

/// Only a name in ASCII can do without quotes, so the server's test does not depend on an encoding.
fn quoted(name: &str) -> String {
    let bare = CString::new(name).ok().filter(|_| name.is_ascii());
    // SAFETY: it takes a C string, and returns that very one if it needs no quotes.
    let is_plain =
        bare.is_some_and(|bare| unsafe { pg_sys::quote_identifier(bare.as_ptr()) } == bare.as_ptr());
    if is_plain { name.into() } else { format!("\"{}\"", name.replace('"', "\"\"")) }
}

/// # Safety
///
/// `name` must be null or a C string.
unsafe fn decoded(name: *const c_char) -> Option<String> {
    // SAFETY: the caller's promise.
    (!name.is_null())
        .then(|| encoding::decode_name(unsafe { CStr::from_ptr(name) }.to_bytes(), encoding::database()))
}
