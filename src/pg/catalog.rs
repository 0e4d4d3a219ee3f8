//! Names from the catalog caches, for a hook. The calls are unguarded, take no lock on the object, check no privilege, and
//! raise no error for one that does not exist.

use std::ffi::{c_char, c_int};

use pgrx::pg_sys::{self, FormData_pg_class, NameData, RangeVar, SysCacheIdentifier};

use super::sys;

#[derive(Clone, Copy)]
#[repr(C)]
struct Named(pg_sys::Oid, NameData);

/// Whether the catalogs can be read now.
pub fn is_readable() -> bool {
    // SAFETY: both read plain variables.
    unsafe { sys::IsTransactionState() && pg_sys::MyDatabaseId != pg_sys::InvalidOid }
}

pub fn bytes(name: &NameData) -> impl Iterator<Item = u8> {
    name.data.iter().take(name.data.len() - 1).map(|&byte| byte as u8).take_while(|&byte| byte != 0)
}

/// The following need [`is_readable`].
pub fn relation(id: u32) -> Option<FormData_pg_class> {
    // SAFETY: that is what the cache's rows begin with.
    unsafe { start_of_row(sys::SearchSysCache1(SysCacheIdentifier::RELOID as c_int, id.into())) }
}

pub fn is_temporary(class: &FormData_pg_class) -> bool {
    class.relpersistence as u8 == pg_sys::RELPERSISTENCE_TEMP
}

pub fn column_name(relation: u32, column: i16) -> Option<NameData> {
    let cache = SysCacheIdentifier::ATTNUM as c_int;
    // SAFETY: its rows begin with the relation's OID and the name.
    unsafe { start_of_row(sys::SearchSysCache2(cache, relation.into(), column.into())) }
        .map(|Named(_, name)| name)
}

/// The name of a schema, a database, a role, a type or a function, where `class` is the OID of its catalog.
pub fn name(class: u32, id: u32) -> Option<NameData> {
    let cache = match class.into() {
        pg_sys::NamespaceRelationId => SysCacheIdentifier::NAMESPACEOID,
        pg_sys::DatabaseRelationId => SysCacheIdentifier::DATABASEOID,
        pg_sys::AuthIdRelationId => SysCacheIdentifier::AUTHOID,
        pg_sys::TypeRelationId => SysCacheIdentifier::TYPEOID,
        pg_sys::ProcedureRelationId => SysCacheIdentifier::PROCOID,
        _ => return None,
    };
    // SAFETY: the rows of all of those begin with the OID and the name.
    unsafe { start_of_row(sys::SearchSysCache1(cache as c_int, id.into())) }.map(|Named(_, name)| name)
}

/// # Safety
///
/// `name` must be a C string.
pub unsafe fn schema_named(name: *const c_char) -> Option<u32> {
    // SAFETY: the caller's promise.
    Some(unsafe { sys::get_namespace_oid(name, true) }.to_u32()).filter(|&id| id != 0)
}

/// # Safety
///
/// `name` must be a C string, and `schema` one or null.
pub unsafe fn relation_named(schema: *const c_char, name: *const c_char) -> Option<u32> {
    // SAFETY: the caller's promise.
    let id = unsafe {
        if schema.is_null() {
            sys::RelnameGetRelid(name)
        } else {
            sys::get_relname_relid(name, schema_named(schema)?.into())
        }
    };
    Some(id.to_u32()).filter(|&id| id != 0)
}

/// # Safety
///
/// `table` must be null or valid.
pub unsafe fn relation_of(table: *const RangeVar) -> Option<u32> {
    // SAFETY: the caller's promise.
    unsafe { table.as_ref().and_then(|table| relation_named(table.schemaname, table.relname)) }
}

/// It releases the row.
///
/// # Safety
///
/// `row` must be what a search of a cache has given, and begin with a `T`, except for padding at its end.
unsafe fn start_of_row<T: Copy>(row: pg_sys::HeapTuple) -> Option<T> {
    // SAFETY: the caller's promise. No more is copied than the row has, and the types consist of integers.
    unsafe {
        let row = row.as_mut()?;
        let (start, mut copy) = (usize::from((*row.t_data).t_hoff), std::mem::MaybeUninit::<T>::zeroed());
        let length = size_of::<T>().min(row.t_len as usize - start);
        row.t_data.cast::<u8>().add(start).copy_to_nonoverlapping(copy.as_mut_ptr().cast(), length);
        sys::ReleaseSysCache(row);
        Some(copy.assume_init())
    }
}
