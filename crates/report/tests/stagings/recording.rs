//! A history folder, read without a server.

use std::io;
use std::path::Path;
use std::process::Command;
use std::rc::Rc;

use serde_json::Value;
use tempfile::TempDir;
use waitaccum_history::{
    Event, Filter, LockWait, ObjectId, ObjectNames, Reader, Text, TextKey, Texts, Window, distinct, events,
    in_progress, later_ids, segments,
};
use waitaccum_report::{Format, Named, QueryText, Request, Source, Visit, report};

pub const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stagings/histories");

pub struct Recording {
    /// Where the periods are.
    pub folder: TempDir,
    pub request: Request,
    texts: Texts,
    plans: Texts,
    names: ObjectNames,
    later_ids: foldhash::HashMap<u64, u64>,
}

fn all<E: Event>(folder: &Path, window: Window) -> Vec<E> {
    let mut all = Vec::new();
    assert!(events(folder, window, |event| waitaccum_history::try_push(&mut all, event)).unwrap().is_empty());
    all
}

fn shown(texts: &Texts, key: TextKey) -> Option<Rc<str>> {
    let Text::Shown { bytes, .. } = texts.get(key)? else { return None };
    Some(str::from_utf8(bytes).unwrap().into())
}

impl Recording {
    pub fn open(name: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path();
        let unpacked = Command::new("tar")
            .arg("-xf")
            .arg(format!("{FOLDER}/{name}.tar.xz"))
            .arg("-C")
            .arg(path)
            .status();
        assert!(unpacked.unwrap().success(), "{name}");
        let [since, until] =
            serde_json::from_slice(&std::fs::read(path.join("window.json")).unwrap()).unwrap();
        let window = Window { since, until };
        let mut lock_waits = [all::<LockWait>(path, window), in_progress(path).unwrap()].concat();
        distinct(&mut lock_waits);
        let request = Request {
            window,
            filter: Filter::default(),
            include_idle: false,
            outage: None,
            now: i64::MAX / 2,
            lock_wait_threshold: Some(100_000),
            schema: "public".into(),
            lock_waits,
            slow: all(path, window),
            marks: all(path, window),
            earlier_marks: Vec::new(),
            sessions: Vec::new(),
            block_bytes: 8192,
        };
        Self {
            request,
            texts: Texts::read(path, |_| true, |_| true).unwrap().0,
            plans: Texts::read_plans(path, |_| true, |_| true).unwrap().0,
            names: ObjectNames::read(path).unwrap().0,
            later_ids: later_ids(path).unwrap(),
            folder,
        }
    }

    /// Each one's kind and text.
    pub fn findings(&self) -> Vec<(String, String)> {
        let json: Value =
            serde_json::from_slice(&report(&self.request, self, Format::Json).unwrap()).unwrap();
        let both = |finding: &Value| {
            ["kind", "text"].map(|member| finding[member].as_str().unwrap().to_owned()).into()
        };
        json["findings"].as_array().unwrap().iter().map(both).collect()
    }
}

impl Source for Recording {
    fn scan(&self, window: Window, visit: Visit) -> io::Result<()> {
        segments(self.folder.path(), window, visit).map(|troubles| assert!(troubles.is_empty()))
    }

    fn texts(&self, keys: &[TextKey]) -> io::Result<Vec<Option<QueryText>>> {
        Ok(keys.iter().map(|&key| self.texts.query_of(key).zip(shown(&self.texts, key))).collect())
    }

    fn plans(&self, ids: &[u64]) -> io::Result<Vec<Option<Rc<str>>>> {
        Ok(ids.iter().map(|&id| shown(&self.plans, TextKey::of_query(id))).collect())
    }

    /// The shop has one schema.
    fn name(&self, object: ObjectId, _: i64) -> Option<Named> {
        let found = self.names.at(object, i64::MAX).filter(|found| found.schema != 0)?;
        Some(Named { name: format!("public.{}", self.decode(0, &found.name.bytes)), relkind: found.relkind })
    }

    fn database(&self) -> u32 {
        5
    }

    fn reader(&self) -> &dyn Reader {
        self
    }

    fn format_time(&self, time: i64) -> String {
        let seconds = time / 1_000_000;
        format!("2000-01-01 {:02}:{:02}:{:02}+00", seconds / 3600 % 24, seconds / 60 % 60, seconds % 60)
    }
}

impl Reader for Recording {
    fn sees(&self, _: u32) -> bool {
        true
    }

    fn decode(&self, _: u8, bytes: &[u8]) -> Rc<str> {
        str::from_utf8(bytes).unwrap().into()
    }

    fn later_id(&self, pending: u64) -> Option<u64> {
        self.later_ids.get(&pending).copied()
    }

    fn query_of(&self, text: TextKey) -> Option<u64> {
        self.texts.query_of(text)
    }
}
