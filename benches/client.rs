//! A client that sends the same messages as libpq, and only to a backend that is asleep.
//!
//! A backend that finds its next message already there skips the wait for it. Counts of instructions
//! and pages would then depend on the scheduler. The `postgres` crate is not used here because it
//! leaves out libpq's Describe message, and cannot send a statement without waiting for the answer.

use std::collections::HashMap;
use std::fs;
use std::io::{BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use harness::Server;

const PROTOCOL_VERSION: u32 = 3 << 16;

pub struct Client {
    socket: BufReader<UnixStream>,
    /// The name of each prepared statement, by its text.
    prepared: HashMap<String, String>,
    pub pid: i32,
}

impl Client {
    pub fn connect(server: &Server) -> Self {
        let socket = UnixStream::connect(server.folder().join(".s.PGSQL.5432")).unwrap();
        let mut client = Self { socket: BufReader::new(socket), prepared: HashMap::new(), pid: 0 };
        let options = b"user\0postgres\0application_name\0benchmark\0\0";
        client.write(&with_length(&[&PROTOCOL_VERSION.to_be_bytes()[..], options].concat()));
        client.finish();
        client
    }

    /// Runs `sql` by the simple protocol.
    pub fn run(&mut self, sql: &str) {
        self.start(sql);
        self.finish();
    }

    /// The same for a query that has one column, and no NULL in it.
    pub fn values(&mut self, sql: &str) -> Vec<String> {
        self.start(sql);
        self.finish()
    }

    /// Runs `sql` as a prepared statement, and prepares it first if this session has not yet done so.
    pub fn run_prepared(&mut self, sql: &str, parameters: &[&str]) {
        if !self.prepared.contains_key(sql) {
            let name = format!("s{}", self.prepared.len());
            let parse = message(b'P', format!("{name}\0{sql}\0\0\0").as_bytes());
            self.write(&[parse, message(b'S', b"")].concat());
            self.finish();
            self.prepared.insert(sql.into(), name);
        }
        // The unnamed portal, with parameters and results as text.
        let mut bind = format!("\0{}\0\0\0", self.prepared[sql]).into_bytes();
        bind.extend((parameters.len() as u16).to_be_bytes());
        for parameter in parameters {
            bind.extend((parameter.len() as u32).to_be_bytes());
            bind.extend(parameter.bytes());
        }
        bind.extend([0, 1, 0, 0]);
        let (describe, execute) = (message(b'D', b"P\0"), message(b'E', &[0; 5]));
        self.write(&[message(b'B', &bind), describe, execute, message(b'S', b"")].concat());
        self.finish();
    }

    /// Sends `sql` by the simple protocol. The caller must then call [`Self::finish`].
    pub fn start(&mut self, sql: &str) {
        self.write(&message(b'Q', format!("{sql}\0").as_bytes()));
    }

    /// Reads the whole answer, and waits until the backend is idle. Returns each row from its first value on.
    pub fn finish(&mut self) -> Vec<String> {
        let mut rows = Vec::new();
        loop {
            let mut header = [0; 5];
            self.socket.read_exact(&mut header).unwrap();
            let [kind, length @ ..] = header;
            let mut body = vec![0; u32::from_be_bytes(length) as usize - 4];
            self.socket.read_exact(&mut body).unwrap();
            match kind {
                b'E' => panic!("{}", String::from_utf8_lossy(&body).replace('\0', " ")),
                b'K' => self.pid = i32::from_be_bytes(*body.first_chunk().unwrap()),
                b'D' => rows.push(String::from_utf8_lossy(&body[6..]).into()),
                b'Z' => {
                    self.wait_until_asleep();
                    return rows;
                }
                _ => {}
            }
        }
    }

    /// Asks the kernel, so that the backend itself does nothing for it.
    pub fn wait_until_asleep(&self) {
        let (path, start) = (format!("/proc/{}/stat", self.pid), Instant::now());
        while !fs::read_to_string(&path).unwrap().contains(") S ") {
            assert!(start.elapsed() < Duration::from_secs(60), "the backend does not go to sleep");
            // The harness's `eventually` would pause for longer than most statements take.
            std::thread::sleep(Duration::from_micros(20));
        }
    }

    fn write(&mut self, bytes: &[u8]) {
        self.socket.get_mut().write_all(bytes).unwrap();
    }
}

fn message(kind: u8, body: &[u8]) -> Vec<u8> {
    [vec![kind], with_length(body)].concat()
}

fn with_length(body: &[u8]) -> Vec<u8> {
    [&(body.len() as u32 + 4).to_be_bytes(), body].concat()
}
