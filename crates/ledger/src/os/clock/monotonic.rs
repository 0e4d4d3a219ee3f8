//! `CLOCK_MONOTONIC`, in nanoseconds.

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use super::source::Ticker;

static CLOCK_GETTIME: AtomicPtr<c_void> = AtomicPtr::new(libc::clock_gettime as *mut c_void);

/// Goes straight to the kernel's code from now on, past libc's handling of `errno`.
pub(super) fn bind() {
    // SAFETY: the names are C strings, and RTLD_NOLOAD runs no library's code.
    let function = unsafe {
        let vdso = libc::dlopen(c"linux-vdso.so.1".as_ptr(), libc::RTLD_NOW | libc::RTLD_NOLOAD);
        let name =
            if cfg!(target_arch = "aarch64") { c"__kernel_clock_gettime" } else { c"__vdso_clock_gettime" };
        if vdso.is_null() { vdso } else { libc::dlsym(vdso, name.as_ptr()) }
    };
    if !function.is_null() {
        CLOCK_GETTIME.store(function, Relaxed);
    }
}

pub struct Monotonic;

impl Ticker for Monotonic {
    #[inline(always)]
    fn now() -> u64 {
        let mut time = MaybeUninit::<libc::timespec>::uninit();
        // SAFETY: the function has clock_gettime's signature, and cannot fail with these
        // arguments.
        let time = unsafe {
            #[cfg(target_arch = "aarch64")]
            std::mem::transmute::<*mut c_void, extern "C" fn(libc::clockid_t, *mut libc::timespec) -> i32>(
                CLOCK_GETTIME.load(Relaxed),
            )(libc::CLOCK_MONOTONIC, time.as_mut_ptr());
            // This form of call is one whose target an audit of the machine code can find.
            #[cfg(target_arch = "x86_64")]
            std::arch::asm!(
                "call qword ptr [rip + {function}]",
                function = sym CLOCK_GETTIME,
                in("edi") libc::CLOCK_MONOTONIC,
                in("rsi") time.as_mut_ptr(),
                clobber_abi("C"),
            );
            time.assume_init()
        };
        (time.tv_sec as u64).wrapping_mul(1_000_000_000).wrapping_add(time.tv_nsec as u64)
    }
}
