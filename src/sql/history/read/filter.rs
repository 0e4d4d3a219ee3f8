//! The arguments `by` and `filter`.

use std::ffi::{CStr, CString};

use percent_encoding::percent_decode_str;
use pgrx::pg_sys::{self, Datum, Oid};
use pgrx::{PgSqlErrorCode, direct_function_call_as_datum};
use serde_json::Value as Json;
use waitaccum_history::{Dimension, Filter, Relation, Value};

use crate::pg::encoding;
use crate::pg::message::Message;
use crate::sql::support::errors::invalid;

const MAX_FILTER_BYTES: usize = 64 << 10;

/// Parses the name of a dimension. The default is `statement`. `argument` says in an error where the name was given.
pub fn dimension(name: Option<&str>, argument: &str) -> Dimension {
    let Some(name) = name else { return Dimension::Statement };
    Dimension::named(name).unwrap_or_else(|| {
        invalid(format!("unrecognized {argument} \"{}\"", excerpt(name)))
            .hint(format!("The known ones are {}.", Dimension::ALL.map(|(_, name)| name).join(", ")))
            .raise()
    })
}

/// Parses the argument `filter`, which is a `jsonb`.
pub fn filter(jsonb: Option<Datum>) -> Filter {
    let Some(jsonb) = jsonb else { return Filter::default() };
    // SAFETY: the script declares the type, whose output function gives a C string.
    let json = unsafe {
        CStr::from_ptr(
            direct_function_call_as_datum(pg_sys::jsonb_out, &[Some(jsonb)])
                .expect("it has a text")
                .cast_mut_ptr(),
        )
    };
    if json.count_bytes() > MAX_FILTER_BYTES {
        Message::new(PgSqlErrorCode::ERRCODE_PROGRAM_LIMIT_EXCEEDED, "\"filter\" is longer than 64 kB")
            .raise();
    }
    let Ok(Json::Object(members)) =
        serde_json::from_str(&encoding::decode_name(json.to_bytes(), encoding::database()))
    else {
        invalid("\"filter\" must be a JSON object")
            .hint(r#"One reads {"application": "billing", "event_type": ["Lock", "IO"]}."#)
            .raise()
    };
    let conditions = members.into_iter().map(|(name, wanted)| {
        let dimension = dimension(Some(&name), "filter key");
        let wanted = if let Json::Array(any) = wanted { any } else { vec![wanted] };
        (dimension, wanted.into_iter().map(|wanted| value(dimension, wanted)).collect())
    });
    Filter(conditions.collect())
}

fn value(dimension: Dimension, wanted: Json) -> Option<Value> {
    let refuse = |key: &str| -> ! {
        invalid(format!("invalid value \"{}\" for filter key \"{}\"", excerpt(key), dimension.name()))
            .hint("Take it from the column \"key\" of pg_waitaccum_top.")
            .raise()
    };
    let key = match wanted {
        Json::Null => return None,
        Json::String(key) => key,
        Json::Number(number) => number.to_string(),
        other => url_decoded(&other).unwrap_or_else(|| refuse(&other.to_string())),
    };
    Some(dimension.parse(&key).or_else(|| look_up(dimension, &key)).unwrap_or_else(|| refuse(&key)))
}

/// Decodes `{"url_encoded": "%C5%81"}`. That form is UTF-8, so it can express names that this database's encoding
/// cannot.
fn url_decoded(wanted: &Json) -> Option<String> {
    let encoded = wanted.as_object().filter(|members| members.len() == 1)?.get("url_encoded")?.as_str()?;
    percent_decode_str(encoded).decode_utf8().ok().map(String::from)
}

/// Looks up a role, a database or a relation. For the first two it tries the exact name, and then the name in lower
/// case. If there is no such object, it raises the server's error.
fn look_up(dimension: Dimension, name: &str) -> Option<Value> {
    let [exact, folded] =
        [name, &name.trim().to_ascii_lowercase()].map(|name| CString::new(encoding::encode(name)).ok());
    let (exact, folded) = (exact?, folded?);
    let either = |find: unsafe fn(*const std::ffi::c_char, bool) -> Oid| {
        // SAFETY: both are C strings.
        let found = [(&exact, true), (&folded, true), (&exact, false)]
            .into_iter()
            .map(|(name, may_lack)| unsafe { find(name.as_ptr(), may_lack) });
        found.map(Oid::to_u32).find(|&id| id != 0).map(Value::Oid)
    };
    match dimension {
        Dimension::User => either(pg_sys::get_role_oid),
        Dimension::Database => either(pg_sys::get_database_oid),
        // SAFETY: the input function takes a C string and gives an OID.
        Dimension::Relation => unsafe {
            let id = direct_function_call_as_datum(pg_sys::regclassin, &[Some(exact.as_ptr().into())])?
                .value() as u32;
            let is_shared = pg_sys::IsSharedRelation(id.into());
            Some(Value::Relation(Relation {
                database: if is_shared { 0 } else { pg_sys::MyDatabaseId.to_u32() },
                id,
            }))
        },
        _ => None,
    }
}

/// The start of `text`, escaped to ASCII, because pgrx treats messages as UTF-8 whatever the database's encoding.
fn excerpt(text: &str) -> String {
    text.chars().take(64).flat_map(char::escape_default).collect()
}
