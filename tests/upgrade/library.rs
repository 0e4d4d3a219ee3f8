//! Chooses the library that servers load. All of them run from one staged installation, so tests take turns.

use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{env, fs};

use harness::major;

fn folder(variable: &str) -> PathBuf {
    env::var_os(variable).unwrap_or_else(|| panic!("{variable} is not set; run make test")).into()
}

/// A release's source, and its build.
pub fn released(version: &str) -> PathBuf {
    folder("TARGET").join("released").join(version)
}

fn staged() -> PathBuf {
    folder("WAITACCUM_LIBDIR").join("pg_waitaccum.so")
}

/// The sole use of the staged installation. This release's library is in place at the start and at the end.
pub struct Library {
    ours: Vec<u8>,
    _turn: MutexGuard<'static, ()>,
}

impl Library {
    pub fn take() -> Self {
        static TURN: Mutex<()> = Mutex::new(());
        let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        Self { ours: fs::read(staged()).unwrap(), _turn }
    }

    pub fn install_release(&self, version: &str) {
        let path = released(version).join(format!("pg{}/pg_waitaccum.so", major()));
        install(&fs::read(path).unwrap_or_else(|error| panic!("{error}; run scripts/released.sh {version}")));
    }

    pub fn install_ours(&self) {
        install(&self.ours);
    }
}

impl Drop for Library {
    fn drop(&mut self) {
        self.install_ours();
    }
}

/// Makes a new file, as a package manager does, so that a running server keeps the old one.
fn install(library: &[u8]) {
    let permissions = staged().metadata().unwrap().permissions();
    fs::remove_file(staged()).unwrap();
    fs::write(staged(), library).unwrap();
    fs::set_permissions(staged(), permissions).unwrap();
}
