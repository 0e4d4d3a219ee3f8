//! The server crashed.
//!
//! Any crash is a finding, and comes before all others. Only the process that died is named, since what else was busy
//! proves nothing.

use std::io;

use waitaccum_history::{
    Author, DeadProcess, Death, Exit, LastActivity, LastStatement, Mark, MarkKind, Name, TextKey,
};

use crate::death::describe;
use crate::document::{Culprit, Kind};
use crate::findings::evidence::{Evidence, More, Topic};
use crate::findings::ranking::MOST_FINDINGS;
use crate::units::{counted, duration};
use crate::words::{Words, excerpt};

/// The latest first. Crashes that are alike are told once.
pub fn evidence(words: &Words) -> io::Result<Vec<Evidence>> {
    let mut distinct: Vec<(&Mark, u64)> = Vec::new();
    for mark in words.digest.request.marks.iter().rev().filter(|mark| mark.kind == MarkKind::Crash) {
        let signature = mark.death.as_ref().map(signature);
        match distinct.iter().position(|(known, _)| known.death.as_ref().map(self::signature) == signature) {
            Some(index) => distinct[index].1 += 1,
            None if distinct.len() < MOST_FINDINGS => distinct.push((mark, 0)),
            None => {}
        }
    }
    distinct.into_iter().map(|(mark, repeats)| crash(words, mark, repeats)).collect()
}

/// All but the pid and the times.
#[derive(PartialEq)]
struct Signature<'a> {
    exit: Exit,
    process: Option<(&'a Option<String>, &'a Name, std::mem::Discriminant<LastActivity>)>,
    queryid: u64,
    text: Option<&'a (u8, Vec<u8>)>,
}

fn signature(death: &Death) -> Signature<'_> {
    let process = death.process.as_ref();
    Signature {
        exit: death.exit,
        process: process.map(|it| (&it.backend_type, &it.application, std::mem::discriminant(&it.activity))),
        queryid: statement(death).map_or(0, |statement| statement.queryid),
        text: statement(death).and_then(|statement| statement.text.as_ref()),
    }
}

fn statement(death: &Death) -> Option<&LastStatement> {
    if let LastActivity::Running(statement) = &death.process.as_ref()?.activity {
        Some(statement)
    } else {
        None
    }
}

fn text_key(death: &Death) -> Option<TextKey> {
    let &DeadProcess { dbid, userid, login_userid, .. } = death.process.as_ref()?;
    Some(TextKey::of_session(statement(death)?.text_id(), Author { dbid, userid, login_userid }))
}

fn crash(words: &Words, mark: &Mark, repeats: u64) -> io::Result<Evidence> {
    let end = mark.ended_at.unwrap_or(mark.at).max(mark.at);
    let mut text = String::from("the server crashed");
    if end > mark.at {
        text += &format!(", and began to recover {} later", duration(end.abs_diff(mark.at)));
    }
    if repeats > 0 {
        text += &format!(" (after {} like it)", counted(repeats, "other time"));
    }
    text += &match &mark.death {
        Some(death) => {
            let known_text = text_key(death).map(|key| words.text(key)).transpose()?.flatten();
            let decode = |encoding, bytes: &[u8]| words.source.reader().decode(encoding, bytes);
            format!(", because {}", describe(death, &decode, known_text.as_deref(), excerpt))
        }
        None => ". The cause is not known.".into(),
    };
    let death = mark.death.as_ref();
    let application =
        death.and_then(|death| Some(words.name(&death.process.as_ref()?.application).to_string()));
    let culprit = Culprit {
        application: application.filter(|name| !name.is_empty()),
        pid: death.map(|it| it.pid),
        ..Culprit::default()
    };
    let advice = match death.map(|death| death.exit) {
        Some(Exit::Signal(9)) => {
            "Check the kernel's log for its out-of-memory killer, and work_mem times the number of sessions."
        }
        Some(_) => "Read the server's log at that time, and look for a core dump.",
        None => "Read the server's log and the kernel's at that time.",
    };
    Ok(Evidence {
        least_weight: f64::INFINITY,
        identity: mark.at.to_string(),
        text,
        advice: advice.into(),
        culprit: culprit
            .with_query(death.and_then(text_key).map(|key| words.query(key)).transpose()?.flatten()),
        more: More::of("marks", ""),
        ..Evidence::new(Topic::Crash, Kind::Crash, mark.at..end, 0.0)
    })
}
