//! Crashes. Only the process that died is named, since what else was busy proves nothing.

use std::io;

use waitaccum_history::{
    Author, DeadProcess, Death, Exit, LastActivity, LastStatement, Mark, MarkKind, Name, TextKey,
};

use super::verdict::Verdict;
use crate::death::describe;
use crate::document::Kind;
use crate::units::{counted, duration};
use crate::words::{Words, excerpt};

/// Up to `most`, the latest first. Crashes that are alike are told once.
pub fn crashes(words: &Words, most: usize) -> io::Result<Vec<Verdict>> {
    let mut distinct: Vec<(&Mark, u64)> = Vec::new();
    for mark in words.digest.request.marks.iter().rev().filter(|mark| mark.kind == MarkKind::Crash) {
        let signature = mark.death.as_ref().map(signature);
        match distinct.iter().position(|(known, _)| known.death.as_ref().map(self::signature) == signature) {
            Some(index) => distinct[index].1 += 1,
            None if distinct.len() < most => distinct.push((mark, 0)),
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

fn crash(words: &Words, mark: &Mark, repeats: u64) -> io::Result<Verdict> {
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
        None => ". The cause is not known. See the server's log, and the kernel's.".into(),
    };
    Ok(Verdict {
        function: ("pg_waitaccum_marks", String::new()),
        condition: None,
        time: Some(mark.at..end),
        ..Verdict::new(Kind::Crash, text, mark.at, String::new())
    })
}
