//! A process's death in words, for a mark and for a finding.

use std::rc::Rc;

use waitaccum_history::{Death, Exit, LastActivity, LastStatement};

use crate::units::duration;

pub type Decode<'a> = &'a dyn Fn(u8, &[u8]) -> Rc<str>;

/// What any role may know, such as `process 4711 was terminated by signal 9 (SIGKILL)`.
pub fn death_in_brief(death: &Death) -> String {
    format!("process {} {}", death.pid, how_it_ended(death.exit))
}

/// With its application and its statement.
pub fn death_in_full(death: &Death, decode: Decode) -> String {
    describe(death, decode, None, str::to_owned)
}

/// `known_text` is history's for the statement's id. It says which of several statements was running.
pub fn describe(
    death: &Death,
    decode: Decode,
    known_text: Option<&str>,
    shorten: fn(&str) -> String,
) -> String {
    let Some(process) = &death.process else {
        return format!("{}. What it was doing is not known.", death_in_brief(death));
    };
    let application = decode(process.application.encoding, &process.application.bytes);
    let application = (!application.is_empty()).then(|| format!("application {application}"));
    let names: Vec<String> = process.backend_type.iter().cloned().chain(application).collect();
    let names = if names.is_empty() { String::new() } else { format!(" ({})", names.join(", ")) };
    let activity = match &process.activity {
        LastActivity::Unknown => "It is not known to have been in a statement.".into(),
        LastActivity::Idle(micros) => format!("It had been idle for {}.", duration(*micros)),
        LastActivity::IdleInTransaction(micros) => {
            format!("It had been idle in a transaction for {}.", duration(*micros))
        }
        LastActivity::Running(statement) => {
            let text = statement.text.as_ref().map(|(encoding, bytes)| shorten(&decode(*encoding, bytes)));
            running(statement, text, known_text.map(shorten))
        }
    };
    format!("process {}{names} {}. {activity}", death.pid, how_it_ended(death.exit))
}

fn running(statement: &LastStatement, string: Option<String>, known_text: Option<String>) -> String {
    let ending = if statement.is_ending_transaction { "It was ending its transaction. " } else { "" };
    let id = (statement.queryid != 0).then(|| format!(" (query id {})", statement.queryid as i64));
    let id = id.unwrap_or_default();
    let with =
        |text: Option<String>| text.map_or(". Its text is not known.".into(), |text| format!(": {text}"));
    let rest = match (statement.micros.map(duration), known_text) {
        (None, text) => format!("It had been in a statement{id} for a time that is not known{}", with(text)),
        (Some(time), text) if statement.is_alone => {
            format!("Its statement{id} had run for {time}{}", with(string.or(text)))
        }
        (Some(time), Some(text)) => {
            format!("Its query string had run for {time}, and had reached this statement{id}: {text}")
        }
        (Some(time), None) => format!(
            "Its query string had run for {time}, and {}.{}",
            if id.is_empty() {
                "it is not known how far".into()
            } else {
                format!("had reached a statement{id}")
            },
            string.map(|string| format!(" The string begins: {string}")).unwrap_or_default()
        ),
    };
    format!("{ending}{rest}")
}

fn how_it_ended(exit: Exit) -> String {
    // Linux's numbers, on x86-64 and on aarch64.
    const NAMES: [&str; 15] = [
        "HUP", "INT", "QUIT", "ILL", "TRAP", "ABRT", "BUS", "FPE", "KILL", "USR1", "SEGV", "USR2", "PIPE",
        "ALRM", "TERM",
    ];
    match exit {
        Exit::Code(code) => format!("exited with exit code {code}"),
        Exit::Signal(number @ 1..=15) => {
            format!("was terminated by signal {number} (SIG{})", NAMES[number as usize - 1])
        }
        Exit::Signal(number) => format!("was terminated by signal {number}"),
    }
}
