//! Sends one name. Nothing is sent while `save_text` is off, because texts are the only other place where names are kept.

use pgrx::pg_sys::FormData_pg_class;
use waitaccum_history::{Name, ObjectId, ObjectName};

use crate::capture::server;
use crate::pg::catalog::{self, is_temporary};
use crate::pg::{settings, sys};
use crate::queues::{Queues, SentName};

#[derive(Clone, Copy, PartialEq)]
pub enum Repeat {
    /// It is left out if the worker has been sent that very name.
    IfDifferent,
    /// It may be a name that the object has had before.
    Always,
}

/// Looks the name up and sends it, unless any process has sent one for that object. The catalogs must be readable.
pub fn send_once(object: ObjectId) {
    if let Some(queues) = queues() {
        queues.sent_names.send_once(words(object), || look_up(object, Repeat::Always));
    }
}

/// The catalogs must be readable. False if there was no room in the queue.
pub fn look_up(object: ObjectId, repeat: Repeat) -> bool {
    if queues().is_none() || ![0, server::database()].contains(&object.database) {
        return true;
    }
    match object.class {
        ObjectId::RELATION => catalog::relation(object.id).is_none_or(|class| {
            if !is_temporary(&class) {
                send_once(ObjectId::schema(
                    if class.relisshared { 0 } else { object.database },
                    class.relnamespace.to_u32(),
                ));
            }
            send_relation(object, &class, repeat)
        }),
        class => catalog::name(class, object.id)
            .is_none_or(|name| send(object, catalog::bytes(&name), 0, 0, repeat)),
    }
}

/// It takes no lock and allocates nothing. Nobody else waits for a temporary table, and some applications make hundreds a second.
pub fn send_relation(object: ObjectId, class: &FormData_pg_class, repeat: Repeat) -> bool {
    is_temporary(class)
        || send(
            object,
            catalog::bytes(&class.relname),
            class.relnamespace.to_u32(),
            class.relkind as u8,
            repeat,
        )
}

fn send(object: ObjectId, name: impl Iterator<Item = u8>, schema: u32, relkind: u8, repeat: Repeat) -> bool {
    let Some(queues) = queues() else { return true };
    // SAFETY: it reads a plain variable.
    let name = Name { encoding: unsafe { sys::GetDatabaseEncoding() } as u8, bytes: name.take(63).collect() };
    let ([owner, id], hash) = (words(object), sys::hash(&name.bytes, schema.into()));
    let push = || {
        // The names of origins and causes matter more, and a lost one has all sessions send everything again.
        if queues.names.is_half_full() {
            return false;
        }
        // SAFETY: it reads the clock.
        let since = unsafe { sys::GetCurrentTimestamp() };
        queues.names.push(&SentName::Object(ObjectName {
            object,
            name,
            schema,
            relkind,
            since,
            written_at: 0,
        }))
    };
    match repeat {
        Repeat::Always => push(),
        Repeat::IfDifferent => {
            queues.sent_names.send_once([owner, id, hash], push);
            true
        }
    }
}

fn words(ObjectId { database, class, id }: ObjectId) -> [u64; 2] {
    [u64::from(database) << 32 | u64::from(class), id.into()]
}

fn queues() -> Option<&'static Queues> {
    Queues::get().filter(|_| settings::has_history() && settings::saves_text())
}
