//! The executable and libraries of the running process, as the dynamic linker lists them.

use std::ffi::{CStr, OsStr, c_int, c_void};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::slice;

use crate::audit::Memory;

const OWN_EXECUTABLE: &str = "/proc/self/exe";

pub struct LoadedObject {
    /// Tells nothing of its kind: glibc leaves the executable's empty, and musl the vDSO's.
    name: PathBuf,
    /// What loading added to the file's addresses.
    pub(super) bias: u64,
    /// Address ranges and their `PF_` flags.
    segments: Vec<(Range<u64>, u32)>,
    read_only_after_relocation: Range<u64>,
}

/// The executable and its libraries. The list is good until one of them is unloaded.
pub fn loaded_objects() -> Vec<LoadedObject> {
    unsafe extern "C" fn collect(info: *mut libc::dl_phdr_info, _: usize, objects: *mut c_void) -> c_int {
        // SAFETY: the linker passes a valid description, and `objects` as it was given.
        unsafe { (*objects.cast::<Vec<LoadedObject>>()).push(LoadedObject::describe(&*info)) };
        0
    }
    let mut objects: Vec<LoadedObject> = Vec::new();
    // SAFETY: `collect` expects exactly this argument.
    unsafe { libc::dl_iterate_phdr(Some(collect), (&raw mut objects).cast()) };
    objects
}

impl LoadedObject {
    /// # Safety
    ///
    /// `info` must come from `dl_iterate_phdr`.
    unsafe fn describe(info: &libc::dl_phdr_info) -> Self {
        // SAFETY: the linker supplies a C string, and `dlpi_phnum` headers.
        let (name, headers) = unsafe {
            (CStr::from_ptr(info.dlpi_name), slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()))
        };
        let of_type = |kind: u32| {
            headers.iter().filter(move |header| header.p_type == kind).map(|header| {
                let start = info.dlpi_addr.wrapping_add(header.p_vaddr);
                (start..start + header.p_memsz, header.p_flags)
            })
        };
        Self {
            name: OsStr::from_bytes(name.to_bytes()).into(),
            bias: info.dlpi_addr,
            segments: of_type(libc::PT_LOAD).collect(),
            read_only_after_relocation: of_type(libc::PT_GNU_RELRO).next().map_or(0..0, |(range, _)| range),
        }
    }

    pub fn is_executable(&self) -> bool {
        self.holds_auxiliary(libc::AT_PHDR)
    }

    /// The vDSO, which has no file.
    pub fn is_the_kernels(&self) -> bool {
        self.holds_auxiliary(libc::AT_SYSINFO_EHDR)
    }

    /// Whether the address that the kernel passed to the process as `kind` lies in this object.
    fn holds_auxiliary(&self, kind: libc::c_ulong) -> bool {
        // SAFETY: getauxval has no precondition.
        self.holds(unsafe { libc::getauxval(kind) })
    }

    pub fn holds(&self, address: u64) -> bool {
        self.segment(address).is_some()
    }

    /// The path that people know it by.
    pub fn path(&self) -> PathBuf {
        match self.is_executable() {
            true => std::fs::read_link(OWN_EXECUTABLE).unwrap_or_else(|_| OWN_EXECUTABLE.into()),
            false => self.name.clone(),
        }
    }

    /// The path to read it from. An upgrade replaces the installed executable, but not this.
    pub fn contents_path(&self) -> &Path {
        if self.is_executable() { Path::new(OWN_EXECUTABLE) } else { &self.name }
    }

    pub(super) fn extent(&self) -> Range<u64> {
        let ranges = || self.segments.iter().map(|(range, _)| range);
        ranges().map(|range| range.start).min().unwrap_or(0)
            ..ranges().map(|range| range.end).max().unwrap_or(0)
    }

    /// The `PROT_` flags that loading gave the page of `address`.
    pub(super) fn protection(&self, address: u64, page_size: u64) -> Option<c_int> {
        let (_, flags) = self.segment(address)?;
        // The linker protects only whole pages.
        let sealed = self.read_only_after_relocation.start
            ..self.read_only_after_relocation.end / page_size * page_size;
        let writable = flags & libc::PF_W != 0 && !sealed.contains(&address);
        let executable = flags & libc::PF_X != 0;
        Some(
            libc::PROT_READ
                | (libc::PROT_WRITE * c_int::from(writable))
                | (libc::PROT_EXEC * c_int::from(executable)),
        )
    }

    /// Code and constants from `address` to the end of their segment; empty for anything else.
    pub(super) fn bytes_from(&self, address: u64) -> &[u8] {
        match self.segment(address) {
            // SAFETY: the segment is mapped and readable, and no caller holds the slice over a write.
            Some((range, flags)) if flags & (libc::PF_R | libc::PF_W) == libc::PF_R => unsafe {
                slice::from_raw_parts(address as *const u8, (range.end - address) as usize)
            },
            _ => &[],
        }
    }

    fn segment(&self, address: u64) -> Option<&(Range<u64>, u32)> {
        self.segments.iter().find(|(range, _)| range.contains(&address))
    }
}

impl Memory for Vec<LoadedObject> {
    fn code(&self, address: u64) -> &[u8] {
        self.iter().map(|object| object.bytes_from(address)).find(|bytes| !bytes.is_empty()).unwrap_or(&[])
    }

    fn pointer(&self, address: u64) -> Option<u64> {
        let is_mapped =
            address.is_multiple_of(8) && self.iter().any(|object| object.segment(address).is_some());
        // SAFETY: an aligned word that starts in a mapped page ends in it.
        is_mapped.then(|| unsafe { (address as *const u64).read_volatile() })
    }
}
