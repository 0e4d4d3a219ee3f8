use std::ffi::{CString, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::Command;

use proptest::test_runner::{Config, RngSeed, TestRunner};
use tempfile::TempDir;

const IS_AARCH64: bool = cfg!(target_arch = "aarch64");
const SYNTAX: &str = if IS_AARCH64 { ".arch armv8.5-a+sve" } else { ".intel_syntax noprefix" };
const FLAGS: &str = match IS_AARCH64 {
    // Where the processor can, it then faults on an indirect branch to an unmarked place.
    true => "-Wl,-Bsymbolic,-z,force-bti",
    false => "-Wl,-Bsymbolic,--no-relax -Wa,-mrelax-relocations=no",
};

pub const POINTER: &str = "pointer";

pub fn runner(cases: u32) -> TestRunner {
    TestRunner::new(Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_iters: 100,
        ..Config::default()
    })
}

/// A shared library that defines `pointer`, which points at `word`.
pub struct Library {
    pub path: PathBuf,
    _folder: TempDir,
}

impl Library {
    pub fn assemble(code: &str) -> Self {
        let folder = TempDir::new().unwrap();
        let (source, path) = (folder.path().join("code.s"), folder.path().join("code.so"));
        let data = ".data\n.balign 8\n.globl pointer\nanchor: .quad 1, 2\nlocal:\npointer: .quad cell\ncell: .long 0\ndecoy: .long 0\nother: .quad 0x1234\nto_decoy: .quad decoy";
        std::fs::write(&source, format!("{SYNTAX}\n{data}\n.text\n{code}\n.section .note.GNU-stack\n"))
            .unwrap();
        let flags = FLAGS.split(' ').chain(["-shared", "-nostdlib", "-o"]);
        let compiler = std::env::var("WAITACCUM_CC").unwrap_or("cc".into());
        let output = Command::new(compiler).args(flags).arg(&path).arg(source).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        Self { path, _folder: folder }
    }

    /// Loads the library for good, and finds a symbol in it.
    pub fn symbol(&self, name: &str) -> *mut c_void {
        let (path, name) =
            (CString::new(self.path.as_os_str().as_bytes()).unwrap(), CString::new(name).unwrap());
        // SAFETY: both are C strings, and the library has no initialiser.
        let address = unsafe { libc::dlsym(libc::dlopen(path.as_ptr(), libc::RTLD_NOW), name.as_ptr()) };
        assert!(!address.is_null(), "{name:?}");
        address
    }
}

/// One unwind entry.
pub fn function(name: &str, body: &str) -> String {
    format!(".globl {name}\n.type {name}, @function\n{name}:\n.cfi_startproc\n{body}\n.cfi_endproc\n")
}
