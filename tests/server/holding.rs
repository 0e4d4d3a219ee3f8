//! Holds a process in a wait for a known time, however the scheduler treats it or the test.

use std::fs;
use std::time::Duration;

use harness::{Server, Session, program, write_file};

/// Returns once `pid` has waited for at least `milliseconds`. Only the caller may be able to end that wait.
#[track_caller]
pub fn hold_in_wait(session: &mut Session, pid: i32, event: &str, milliseconds: u64) {
    session.wait_until_waiting(pid, event);
    // The processor's counter is calibrated to within far less than this half percent.
    std::thread::sleep(Duration::from_micros(milliseconds * 1005));
}

/// A server's wall clock. A long timeout passes when the test moves it, and so neither early nor late.
pub struct WallClock<'a> {
    server: &'a Server,
    seconds_ahead: u64,
}

impl<'a> WallClock<'a> {
    pub fn launch(server: &'a mut Server) -> (&'a Server, Self) {
        let mut command = program("postgres");
        command.env("LD_PRELOAD", format!("{}/stepclock.so", std::env::var("WAITACCUM_LIBDIR").unwrap()));
        server.launch_with(command);
        (server, Self { server, seconds_ahead: 0 })
    }

    pub fn skip_an_hour(&mut self) {
        self.seconds_ahead += 3600;
        let [next, step] = ["next_step", "clock_step"].map(|name| self.server.data().join(name));
        write_file(&next, self.seconds_ahead.to_string());
        fs::rename(next, step).unwrap();
    }
}
