//! The server's own settings.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::hash::{DefaultHasher, Hash, Hasher};

use pgrx::pg_sys::{self, config_generic};

use super::compat;

/// One that every server has, with the type of its record.
pub fn find<T>(name: &CStr) -> *mut T {
    let found = compat::all_settings().into_iter().find(|&setting| name_of(setting) == name);
    found.expect("the server has this setting").wrapping_byte_add(compat::TYPED_SETTING).cast()
}

/// A hash of each value, by name. The values themselves may be secrets.
pub fn fingerprints() -> BTreeMap<String, u64> {
    let fingerprint = |setting| {
        let mut hasher = DefaultHasher::new();
        // SAFETY: it returns null or a C string, and asks for no privilege.
        unsafe {
            let value = pg_sys::GetConfigOption(name_of(setting).as_ptr(), true, false);
            (!value.is_null()).then(|| CStr::from_ptr(value)).hash(&mut hasher);
        }
        (name_of(setting).to_string_lossy().into_owned(), hasher.finish())
    };
    compat::all_settings().into_iter().map(fingerprint).collect()
}

fn name_of(setting: *mut config_generic) -> &'static CStr {
    // SAFETY: it is from the server's list, and is used before that changes.
    unsafe { CStr::from_ptr((*setting).name) }
}
