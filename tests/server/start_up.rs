//! Attaching, and every way of not attaching.

use std::fs;
use std::os::unix::fs::symlink;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use harness::{Server, bindir, output_of, program, unprivileged};
use postgres::error::SqlState;

/// Each mapping's permissions and the rest of its line.
fn mappings(pid: i32) -> Vec<(String, String)> {
    let maps = fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
    maps.lines().map(|line| (line.split(' ').nth(1).unwrap().to_owned(), line.to_owned())).collect()
}

/// How many kilobytes of the process's code differ from their files, by the kernel's account.
fn changed_code(pid: i32) -> u64 {
    let mut is_code = false;
    let details = fs::read_to_string(format!("/proc/{pid}/smaps")).unwrap();
    (details.lines().map(|line| line.split_whitespace().collect::<Vec<_>>()))
        .filter_map(|fields| {
            if !fields[0].ends_with(':') {
                is_code = fields[1].contains('x');
            }
            (is_code && fields[0] == "Anonymous:").then(|| fields[1].parse::<u64>().unwrap())
        })
        .sum()
}

#[track_caller]
fn assert_not_recording(server: &Server, status: &str, cause: &str) {
    let mut session = server.connect();
    let info = &session.rows("SELECT status, reason, sites FROM pg_stat_waitaccum_info")[0];
    assert_eq!((info.get(0), info.get(2)), (status, 0));
    assert!(info.get::<_, &str>(1).contains(cause), "{}", info.get::<_, &str>(1));
    let views = session.column::<String>(
        "SELECT 'TABLE ' || viewname FROM pg_views WHERE viewname ~ 'waitaccum' AND viewname !~ 'info'",
    );
    assert!(views.len() >= 5);
    for sql in
        views.iter().map(String::as_str).chain(["SELECT pg_waitaccum_reset()", "SELECT pg_waitaccum_sites()"])
    {
        let error = session.error(sql);
        assert_eq!(error.code(), &SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, "{sql}");
        assert!(error.detail().unwrap().contains(cause) && error.hint().is_some(), "{error:?}");
    }
    assert_eq!(changed_code(session.pid), 0);
    assert!(
        session
            .error("SELECT pg_stat_reset_shared('waitaccum')")
            .message()
            .contains("unrecognized reset target")
    );
    assert_eq!(server.log().matches("WARNING").count(), usize::from(status == "failed"));
}

#[test]
fn the_attached_server_has_no_writable_code_and_keeps_its_file() {
    let server = Server::start("");
    let mut session = server.connect();
    assert!(session.value::<bool>(
        "SELECT status = 'active' AND reason IS NULL AND blind_spots = '{}' AND sites = (SELECT count(*) FROM pg_waitaccum_sites())
         FROM pg_stat_waitaccum_info"
    ));
    assert!(changed_code(session.pid) > 0);
    for pid in [server.pid(), session.pid] {
        let code: Vec<_> =
            mappings(pid).into_iter().filter(|(permissions, _)| permissions.contains('x')).collect();
        assert!(code.iter().all(|(permissions, _)| !permissions.contains('w')), "{code:?}");
        // One area of stubs for the server, and one for the test module.
        assert_eq!(code.iter().filter(|(_, line)| line.trim_end().ends_with(" 0")).count(), 2, "{code:?}");
    }
    assert_eq!(fs::read_dir(format!("/proc/{}/task", server.pid())).unwrap().count(), 1);
    // That would be the line about a recorder that fails its audit.
    assert!(!server.log().contains("pg_waitaccum"), "{}", server.log());
}

#[test]
fn the_recorder_is_proven_to_leave_vector_registers_alone() {
    // On aarch64 the audit cannot follow the call to the kernel's clock.
    for clock in if harness::counter() == "rdtsc" { &["rdtsc", "clock_gettime"][..] } else { &["cntvct"] } {
        assert!(
            !Server::start(&format!("pg_waitaccum.clock = {clock}")).log().contains("saves every register"),
            "{clock}"
        );
    }
}

#[test]
fn without_preloading_nothing_is_changed_and_the_views_say_so() {
    let server = Server::start("shared_preload_libraries = ''");
    let mut session = server.connect();
    session.run("DROP EXTENSION pg_waitaccum; CREATE EXTENSION pg_waitaccum; LOAD 'pg_waitaccum'");
    assert_eq!(changed_code(session.pid), 0);
    assert!(session.error("TABLE pg_stat_waitaccum").hint().unwrap().contains("restart"));
    assert_not_recording(&server, "not_preloaded", "shared_preload_libraries");
}

fn start_under(policy: fn() -> i32) -> Server {
    let mut command = program("postgres");
    // SAFETY: the policies only make system calls.
    unsafe {
        command.pre_exec(move || if policy() == 0 { Ok(()) } else { Err(std::io::Error::last_os_error()) })
    };
    let mut server = Server::create("");
    server.launch_with(command);
    server
}

#[test]
fn under_the_kernels_write_or_execute_policy_the_server_starts_untouched() {
    // SAFETY: the call takes only integers. It needs Linux 6.3.
    let server =
        start_under(|| unsafe { libc::prctl(libc::PR_SET_MDWE, libc::PR_MDWE_REFUSE_EXEC_GAIN, 0, 0, 0) });
    assert_not_recording(&server, "failed", "does not allow this process to change its code");
}

/// What systemd's MemoryDenyWriteExecute installs, in essence: mprotect may not grant execution.
fn deny_executable_mprotect() -> i32 {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET, BPF_W};
    let step = |code: u32, k: u32, jt: u8, jf: u8| libc::sock_filter { code: code as u16, jt, jf, k };
    let (number, third_argument) = (0, 32);
    let mut filter = [
        step(BPF_LD | BPF_W | BPF_ABS, number, 0, 0),
        step(BPF_JMP | BPF_JEQ, libc::SYS_mprotect as u32, 0, 3),
        step(BPF_LD | BPF_W | BPF_ABS, third_argument, 0, 0),
        step(BPF_JMP | BPF_JSET, libc::PROT_EXEC as u32, 0, 1),
        step(BPF_RET, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32, 0, 0),
        step(BPF_RET, libc::SECCOMP_RET_ALLOW, 0, 0),
    ];
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    // SAFETY: the program outlives the call, which copies it.
    unsafe {
        libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
            | libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program)
    }
}

#[test]
fn under_a_seccomp_filter_the_server_starts_untouched() {
    assert_not_recording(
        &start_under(deny_executable_mprotect),
        "failed",
        "does not allow this process to change its code",
    );
}

/// Puts `contents` where it finds the staged installation's files, as that one's executable would.
pub fn install_executable(name: &str, contents: &[u8]) -> PathBuf {
    let path = bindir().join(name);
    let temporary = tempfile::NamedTempFile::new().unwrap();
    fs::write(&temporary, contents).unwrap();
    // Written by another process, so that no thread here forks with the file still open.
    output_of(Command::new("install").arg(temporary.path()).arg(&path));
    path
}

/// The server, with one store of zero made an `and` with zero. It is in code that these tests never run.
pub fn unfollowable_executable() -> Vec<u8> {
    let mut executable = fs::read(bindir().join("postgres")).unwrap();
    let listing = output_of(program("pg_waitaccum_check").arg("--list").arg(bindir().join("postgres")));
    let lines = listing.lines().filter(|line| line.ends_with("mov dword ptr [rax], 0"));
    let line = lines.min_by_key(|line| !line.contains("logical_rewrite")).unwrap();
    let offset = usize::from_str_radix(&line[2..10], 16).unwrap();
    executable[offset..offset + 6].copy_from_slice(&[0x81, 0x20, 0, 0, 0, 0]);
    executable
}

#[test]
fn an_executable_with_one_store_that_cannot_be_followed_is_left_alone() {
    let mut server = Server::create("");
    server.launch_with(unprivileged(install_executable("unfollowable", &unfollowable_executable())));
    assert_not_recording(&server, "failed", ", the pointer is ");
}

fn start_with_musls_names(executable: &Path) -> Server {
    let mut command = unprivileged(executable);
    command.env("LD_PRELOAD", Path::new(&std::env::var("WAITACCUM_LIBDIR").unwrap()).join("muslnames.so"));
    let mut server = Server::create("");
    server.launch_with(command);
    server
}

#[test]
fn the_executable_is_found_however_the_linker_names_and_orders_objects() {
    let server = start_with_musls_names(&bindir().join("postgres"));
    let mut session = server.connect();
    assert!(
        session.value::<bool>("SELECT status = 'active' AND blind_spots = '{}' FROM pg_stat_waitaccum_info")
    );
    session.run("SELECT pg_stat_reset_shared('waitaccum')");
    session.run("SELECT pg_sleep(0.001), lab_waits(extension_event(), 5)");
    assert!(session.total("PgSleep").calls >= 1);
    assert_eq!(session.total("Extension").calls, 5);
}

#[test]
fn no_library_is_rewritten_before_the_executable_is_refused() {
    let server = start_with_musls_names(&install_executable("listed-last", &unfollowable_executable()));
    assert_not_recording(&server, "failed", ", the pointer is ");
}

#[test]
fn replacing_the_executable_under_a_running_server_changes_nothing() {
    let path = install_executable("upgraded", &fs::read(bindir().join("postgres")).unwrap());
    let mut server = Server::create("");
    server.expect_crash();
    server.launch_with(unprivileged(&path));
    fs::remove_file(&path).unwrap();
    symlink(Path::new("/bin/false"), &path).unwrap();

    crate::faults::crash_and_recover(&server);
    let mut session = server.connect();
    session.run("SELECT pg_sleep(0.001)");
    assert!(session.total("PgSleep").calls >= 1);
    assert!(
        session.value::<bool>("SELECT status = 'active' AND blind_spots = '{}' FROM pg_stat_waitaccum_info")
    );
}

#[test]
fn a_max_that_cannot_be_allocated_is_named_as_the_cause() {
    let server = Server::create("pg_waitaccum.max = 5000000");
    let output = unprivileged("prlimit")
        .arg("--as=1000000000")
        .arg(bindir().join("postgres"))
        .arg("-D")
        .arg(server.data())
        .output()
        .unwrap();
    let log = String::from_utf8_lossy(&output.stderr);
    assert!(
        !output.status.success()
            && log.contains("could not allocate")
            && log.contains("Reduce pg_waitaccum.max (now 5000000)"),
        "{log}"
    );
}
