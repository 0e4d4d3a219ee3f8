//! Which pages of its memory a process has touched, by the kernel's "referenced" bits.

use std::fs;

/// A kind of mapping. *The library* is the extension that is being measured.
#[derive(Clone, Copy, PartialEq)]
pub enum Region {
    LibraryCode,
    /// Constants, the global offset table and static variables.
    LibraryData,
    SharedMemory,
    /// Executable memory that belongs to no file.
    Stubs,
    /// The heap, the stack and other private memory that belongs to no file.
    Anonymous,
    /// The code and the static data of `postgres`.
    Executable,
    /// Mostly the C library.
    Other,
}

/// In the order of their declaration, so that a region indexes an array of this length.
pub const REGIONS: [(Region, &str); 7] = [
    (Region::LibraryCode, "library code"),
    (Region::LibraryData, "library data"),
    (Region::SharedMemory, "shared memory"),
    (Region::Stubs, "stubs"),
    (Region::Anonymous, "heap and stack"),
    (Region::Executable, "executable"),
    (Region::Other, "other"),
];

/// A number of pages for each of [`REGIONS`].
pub type Pages = [u64; REGIONS.len()];

/// Marks every page of the process as not touched.
pub fn clear(pid: i32) {
    // 1 clears the bits. 4 flushes the TLB, without which the processor would not set them again.
    for command in ["1", "4"] {
        fs::write(format!("/proc/{pid}/clear_refs"), command).unwrap();
    }
}

/// The pages that were touched since [`clear`]. `library` is a name such as `pg_waitaccum`.
pub fn touched(pid: i32, library: &str) -> Pages {
    let smaps = fs::read_to_string(format!("/proc/{pid}/smaps")).unwrap();
    let library = format!("/{library}.so");
    let mut pages = Pages::default();
    let (mut region, mut page_kilobytes) = (Region::Other, 0);
    // The end of the previous mapping, if that was a file's writable data.
    let mut data_end = None;
    for line in smaps.lines() {
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            ["KernelPageSize:", kilobytes, _] => page_kilobytes = kilobytes.parse().unwrap(),
            ["Referenced:", kilobytes, _] => {
                pages[region as usize] += kilobytes.parse::<u64>().unwrap() / page_kilobytes;
            }
            [addresses, permissions, _, _, _, ref name @ ..] if !addresses.ends_with(':') => {
                let (name, (start, end)) = (name.join(" "), addresses.split_once('-').unwrap());
                // A file's variables that start as zero (.bss) follow its data in a mapping without a name.
                if !(name.is_empty() && permissions == "rw-p" && data_end == Some(start)) {
                    region = classify(&name, permissions, &library);
                }
                data_end = (name.starts_with('/') && permissions == "rw-p").then_some(end);
            }
            _ => {}
        }
    }
    pages
}

fn classify(name: &str, permissions: &str, library: &str) -> Region {
    let is_code = permissions.contains('x');
    match name {
        _ if permissions.ends_with('s') => Region::SharedMemory,
        _ if name.ends_with(library) && is_code => Region::LibraryCode,
        _ if name.ends_with(library) => Region::LibraryData,
        _ if name.ends_with("/postgres") => Region::Executable,
        "" if is_code => Region::Stubs,
        "" | "[heap]" | "[stack]" => Region::Anonymous,
        _ => Region::Other,
    }
}
