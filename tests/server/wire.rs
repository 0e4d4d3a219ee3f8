//! A client that sends the extended protocol's messages one by one, as drivers with pipelines do.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use bytes::{BufMut, BytesMut};
use harness::Server;
use postgres_protocol::IsNull;
use postgres_protocol::message::backend::Message;
use postgres_protocol::message::frontend;

pub struct Wire {
    socket: UnixStream,
    outgoing: BytesMut,
    incoming: BytesMut,
    pub pid: i32,
}

impl Wire {
    pub fn connect(server: &Server) -> Self {
        Self::connect_with(server, &[])
    }

    pub fn connect_with(server: &Server, parameters: &[(&str, &str)]) -> Self {
        let socket = UnixStream::connect(server.folder().join(".s.PGSQL.5432")).unwrap();
        let mut wire = Self { socket, outgoing: BytesMut::new(), incoming: BytesMut::new(), pid: 0 };
        frontend::startup_message(
            [("user", "postgres")].into_iter().chain(parameters.iter().copied()),
            &mut wire.outgoing,
        )
        .unwrap();
        wire.send().expect_ready(0);
        wire
    }

    /// By the simple protocol.
    pub fn query(&mut self, sql: &str) -> &mut Self {
        frontend::query(sql, &mut self.outgoing).unwrap();
        self.send()
    }

    pub fn parse(&mut self, name: &str, sql: &str) -> &mut Self {
        frontend::parse(name, sql, [], &mut self.outgoing).unwrap();
        self
    }

    pub fn bind(&mut self, portal: &str, statement: &str) -> &mut Self {
        self.bind_with(portal, statement, &[])
    }

    pub fn bind_with(&mut self, portal: &str, statement: &str, values: &[&str]) -> &mut Self {
        let as_text = |value: &&str, buffer: &mut BytesMut| {
            buffer.extend(value.as_bytes());
            Ok(IsNull::No)
        };
        assert!(frontend::bind(portal, statement, [], values, as_text, [], &mut self.outgoing).is_ok());
        self
    }

    /// A function call by the fast path, with one argument.
    pub fn call(&mut self, function: u32, argument: &str) -> &mut Self {
        self.outgoing.put_u8(b'F');
        self.outgoing.put_u32(18 + argument.len() as u32);
        self.outgoing.put_u32(function);
        // No formats, and one argument.
        self.outgoing.put_u32(1);
        self.outgoing.put_u32(argument.len() as u32);
        self.outgoing.extend(argument.as_bytes());
        self.outgoing.put_u16(0);
        self.send()
    }

    /// With `rows` 0, to the end.
    pub fn execute(&mut self, portal: &str, rows: i32) -> &mut Self {
        frontend::execute(portal, rows, &mut self.outgoing).unwrap();
        self
    }

    pub fn describe(&mut self, statement: &str) -> &mut Self {
        frontend::describe(b'S', statement, &mut self.outgoing).unwrap();
        self
    }

    pub fn close(&mut self, statement: &str) -> &mut Self {
        frontend::close(b'S', statement, &mut self.outgoing).unwrap();
        self
    }

    pub fn flush(&mut self) -> &mut Self {
        frontend::flush(&mut self.outgoing);
        self.send()
    }

    pub fn statement(&mut self, sql: &str) -> &mut Self {
        self.parse("", sql).bind("", "").execute("", 0)
    }

    pub fn sync(&mut self) -> &mut Self {
        frontend::sync(&mut self.outgoing);
        self.send()
    }

    pub fn send(&mut self) -> &mut Self {
        self.socket.write_all(&self.outgoing.split()).unwrap();
        self
    }

    /// Reads up to ReadyForQuery, before which there must be that many errors.
    #[track_caller]
    pub fn expect_ready(&mut self, expected_errors: usize) {
        let mut errors = 0;
        loop {
            match self.receive() {
                Message::ReadyForQuery(_) => return assert_eq!(errors, expected_errors, "errors"),
                Message::ErrorResponse(_) => errors += 1,
                Message::BackendKeyData(key) => self.pid = key.process_id(),
                _ => {}
            }
        }
    }

    #[track_caller]
    pub fn expect_bound(&mut self) {
        assert!(matches!(self.receive(), Message::BindComplete));
    }

    #[track_caller]
    fn receive(&mut self) -> Message {
        loop {
            // The library does not know the reply to a function call.
            if let [b'V', a, b, c, d, ..] = self.incoming[..] {
                _ = self.incoming.split_to(1 + u32::from_be_bytes([a, b, c, d]) as usize);
            }
            if let Some(message) = Message::parse(&mut self.incoming).unwrap() {
                return message;
            }
            let mut chunk = [0; 4096];
            let length = self.socket.read(&mut chunk).unwrap();
            assert_ne!(length, 0, "the server hung up");
            self.incoming.extend(&chunk[..length]);
        }
    }
}
