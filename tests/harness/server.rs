use std::fs::{self, File};
use std::io::Write;
use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::OnceLock;

use tempfile::TempDir;

use crate::{
    Session, await_sleep, bindir, eventually, output_of, program, scratch_folder, signal, unprivileged,
    write_file,
};

const BASE_SETTINGS: &str = "
listen_addresses = ''
port = 5432
fsync = off
autovacuum = off
jit = off
shared_buffers = 16MB
max_connections = 30
shared_preload_libraries = 'pg_waitaccum, waitlab'
";

/// A reader of history waits for the worker's answer, however busy the disk is. Earlier releases lack this setting.
pub const PATIENT_READERS: &str = "pg_waitaccum.history_timeout = 60s";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shutdown {
    Smart,
    Fast,
    Immediate,
}

/// A cluster in a temporary folder, reached by a socket in that folder.
pub struct Server {
    folder: TempDir,
    postmaster: Option<Child>,
    port: u16,
    may_crash: bool,
}

impl Server {
    /// A running server with the extension and the test module's functions.
    pub fn start(settings: &str) -> Self {
        let mut server = Self::create(settings);
        server.launch();
        server
    }

    /// The same, not yet started.
    pub fn create(settings: &str) -> Self {
        static TEMPLATE: OnceLock<PathBuf> = OnceLock::new();
        let server = Self::copy_of(TEMPLATE.get_or_init(make_template));
        server.configure(settings);
        server
    }

    /// A copy of a stopped cluster's data directory.
    pub fn copy_of(original: &Path) -> Self {
        Self::from(|data| _ = output_of(unprivileged("cp").arg("-a").arg(original).arg(data)))
    }

    /// A cluster whose data directory `fill` makes.
    pub fn from(fill: impl FnOnce(&Path)) -> Self {
        let server = Self { folder: scratch_folder(), postmaster: None, port: 5432, may_crash: false };
        fill(&server.data());
        server.configure(&format!("unix_socket_directories = '{}'", server.folder().display()));
        write_file(&server.folder().join("log"), "");
        server
    }

    /// A cluster as `initdb` leaves it, but for the base settings.
    pub fn fresh() -> Self {
        let server = Self::from(|data| {
            output_of(
                program("initdb")
                    .args(["--no-sync", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--locale=C"])
                    .arg(data),
            );
        });
        server.configure(BASE_SETTINGS);
        server
    }

    /// A streaming standby from a base backup, not yet started.
    pub fn standby(&self) -> Self {
        Self::from(|data| {
            _ = output_of(
                self.client("pg_basebackup").args(["-R", "--no-sync", "-c", "fast", "-D"]).arg(data),
            )
        })
    }

    pub fn configure(&self, settings: &str) {
        let mut file = File::options().append(true).open(self.data().join("postgresql.conf")).unwrap();
        writeln!(file, "{settings}").unwrap();
    }

    /// From its next start, the server also accepts TCP connections on a free port of 127.0.0.1.
    pub fn listen_on_loopback(&mut self) {
        self.port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        self.configure(&format!("listen_addresses = '127.0.0.1'\nport = {}", self.port));
    }

    pub fn launch(&mut self) {
        self.launch_with(program("postgres"));
    }

    /// Starts the server by `command`, to which the data directory is added, and waits for it and for its processes.
    pub fn launch_with(&mut self, command: Command) {
        self.launch_until_connectable(command);
        // History begins only when its worker has started, which can be after the first client has connected.
        self.children().into_iter().for_each(await_sleep);
    }

    pub fn launch_until_connectable(&mut self, mut command: Command) {
        let log = File::options().append(true).open(self.folder().join("log")).unwrap();
        command.arg("-D").arg(self.data()).stdin(Stdio::null()).stdout(Stdio::null()).stderr(log);
        // SAFETY: prctl is safe between fork and exec. A killed test then leaves no server behind.
        unsafe {
            command.pre_exec(|| {
                libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGQUIT);
                Ok(())
            })
        };
        self.postmaster = Some(command.spawn().unwrap());
        eventually(|| {
            let exit = self.postmaster.as_mut().and_then(|postmaster| postmaster.try_wait().unwrap());
            assert!(exit.is_none(), "the server did not start");
            self.try_connect("postgres", "postgres")
        });
    }

    pub fn stop(&mut self, mode: Shutdown) -> ExitStatus {
        let number = match mode {
            Shutdown::Smart => libc::SIGTERM,
            Shutdown::Fast => libc::SIGINT,
            Shutdown::Immediate => libc::SIGQUIT,
        };
        signal(self.pid(), number);
        let postmaster = self.postmaster.as_mut().unwrap();
        let status =
            eventually(|| postmaster.try_wait().unwrap().ok_or("the server is still running".into()));
        self.postmaster = None;
        status
    }

    pub fn restart(&mut self) {
        assert!(self.stop(Shutdown::Fast).success());
        self.launch();
    }

    pub fn connect(&self) -> Session {
        self.connect_as("postgres", "postgres")
    }

    pub fn connect_as(&self, user: &str, database: &str) -> Session {
        eventually(|| self.try_connect(user, database))
    }

    pub fn try_connect(&self, user: &str, database: &str) -> Result<Session, String> {
        let mut config = postgres::Config::new();
        config.host_path(self.folder()).port(self.port).user(user).dbname(database);
        config.connect(postgres::NoTls).and_then(Session::new).map_err(|error| format!("{error:?}"))
    }

    /// One of PostgreSQL's client programs, pointed at this server.
    pub fn client(&self, name: &str) -> Command {
        let mut command = program(name);
        command.env("PGHOST", self.folder()).env("PGUSER", "postgres").env("PGDATABASE", "postgres");
        command.env("PGPORT", self.port.to_string());
        command
    }

    pub fn pgbench(&self, arguments: &str) -> String {
        output_of(self.client("pgbench").args(arguments.split_whitespace()))
    }

    /// Saves a script for pgbench, and returns the arguments that run it.
    pub fn script(&self, name: &str, text: &str) -> String {
        let path = self.folder().join(name);
        write_file(&path, text);
        format!("-n -f {}", path.display())
    }

    pub fn pid(&self) -> i32 {
        self.postmaster.as_ref().expect("the server is not running").id() as i32
    }

    pub fn children(&self) -> Vec<i32> {
        let children = fs::read_to_string(format!("/proc/{0}/task/{0}/children", self.pid())).unwrap();
        children.split_whitespace().map(|pid| pid.parse().unwrap()).collect()
    }

    /// The child whose process title contains `title`, once there is one.
    pub fn child_titled(&self, title: &str) -> i32 {
        let has_title = |pid: &i32| {
            fs::read_to_string(format!("/proc/{pid}/cmdline")).is_ok_and(|its| its.contains(title))
        };
        eventually(|| self.children().into_iter().find(has_title).ok_or(format!("no process is {title}")))
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn data(&self) -> PathBuf {
        self.folder().join("data")
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.folder().join("log")).unwrap_or_default()).into_owned()
    }

    /// Otherwise a crash fails the test, whatever else it checks.
    pub fn expect_crash(&mut self) {
        self.may_crash = true;
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let log = self.log();
        if let Some(postmaster) = &mut self.postmaster {
            if let Ok(None) = postmaster.try_wait() {
                signal(postmaster.id() as i32, libc::SIGQUIT);
            }
            _ = postmaster.wait();
        }
        let crashed = !self.may_crash
            && ["terminated by signal", "PANIC", "TRAP:", "panicked"].iter().any(|sign| log.contains(sign));
        if crashed || std::thread::panicking() {
            let lines: Vec<&str> = log.lines().collect();
            eprintln!("--- end of the server's log\n{}", lines[lines.len().saturating_sub(25)..].join("\n"));
            assert!(std::thread::panicking(), "the server crashed");
        }
    }
}

/// Lies in the staged installation, and goes with it.
fn make_template() -> PathBuf {
    let mut server = Server::fresh();
    server.configure(PATIENT_READERS);
    server.launch();
    server.connect().run(concat!("CREATE EXTENSION pg_waitaccum;", include_str!("../modules/waitlab.sql")));
    server.configure("pg_waitaccum.save = off");
    server.connect().run("SELECT pg_reload_conf()");
    eventually(|| {
        (server.connect().value::<String>("SHOW pg_waitaccum.save") == "off")
            .then_some(())
            .ok_or("no reload".into())
    });
    server.stop(Shutdown::Fast);
    server.configure("pg_waitaccum.save = on");
    _ = fs::remove_dir_all(server.data().join("pg_stat_tmp/pg_waitaccum"));
    let template = bindir().join(format!("template-{}", std::process::id()));
    output_of(Command::new("cp").arg("-a").arg(server.data()).arg(&template));
    template
}
