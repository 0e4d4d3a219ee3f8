//! A report, and `pg_waitaccum_top`, over a history that has filled its default size.

use std::time::Instant;

use harness::{Server, hand_over};
use waitaccum_history::{Archive, Author, Row, SentText, TextKey};
use waitaccum_ledger::{Amount, EventName, NamedKey, Phase, Statement};

use crate::ratio::{Series, Target, interleave, report};

const PERIOD: i64 = 10_000_000;
const DAY: i64 = 86_400_000_000;

pub fn run(length: usize) {
    let mut server = Server::create("pg_waitaccum.history_interval = 0");
    fill(&server);
    server.launch();
    let days: f64 = server.connect().value(
        "SELECT extract(epoch FROM '2000-01-01 00:00+00' - min(period_start))::float8 / 86400
         FROM pg_waitaccum_history('-infinity', timestamptz '2000-01-01 00:00+00' - interval '6 days')",
    );
    report(
        "History of 1,000 statements kept ÷ a week",
        &Series(vec![days / 7.0]),
        Target::AtLeast(1.0),
        &format!("{days:.1} days"),
    );

    let mut peaks = [Vec::new(), Vec::new()];
    let mut megabytes = Vec::new();
    let [whole, _] = interleave(5 * length, |contender| {
        let mut session = server.connect();
        let start = Instant::now();
        let since = ["'-infinity'", "NULL"][contender];
        let page: String = session
            .value(&format!("SELECT pg_waitaccum_report({since}, '2000-01-01 00:00+00', format => 'html')"));
        megabytes.extend((contender == 0).then_some(page.len() as f64 / 1e6));
        let seconds = start.elapsed().as_secs_f64();
        peaks[contender].push(peak_megabytes(session.pid));
        seconds
    });
    report("The report's page over all of it, s", &whole, Target::AtMost(2.0), "");
    report("Its size, MB", &Series(megabytes), Target::AtMost(2.0), "");
    let [whole, recent] = peaks.map(Series);
    let medians = format!("{:.0} MB, {:.0} MB", whole.median(), recent.median());
    report("Its peak memory ÷ that for 15 minutes", &whole.over(&recent), Target::AtMost(1.1), &medians);

    let mut peaks = [Vec::new(), Vec::new()];
    let [week, quarter] = interleave(9 * length, |contender| {
        let (mut session, last) = (server.connect(), ["7 days", "15 min"][contender]);
        let start = Instant::now();
        let labels: i64 = session.value(&format!(
            "SELECT count(label) FROM pg_waitaccum_top(until => '2000-01-01 00:00+00', last => '{last}')"
        ));
        let milliseconds = start.elapsed().as_secs_f64() * 1e3;
        assert!(labels >= 1000, "{labels} texts");
        peaks[contender].push(peak_megabytes(session.pid));
        milliseconds
    });
    let [week_peak, quarter_peak] = peaks.map(|peaks| format!("{:.0} MB", Series(peaks).median()));
    report("pg_waitaccum_top over a week, ms", &week, Target::AtMost(1000.0), &week_peak);
    report("pg_waitaccum_top over 15 minutes, ms", &quarter, Target::AtMost(50.0), &quarter_peak);
}

/// Eight days up to the server's time 0, in which every statement adds to four rows in every period.
fn fill(server: &Server) {
    let folder = server.data().join("pg_stat_tmp/pg_waitaccum");
    let keys = [
        (Phase::Plan, "None", "NotWaiting"),
        (Phase::Execute, "None", "NotWaiting"),
        (Phase::Execute, "IO", "DataFileRead"),
        (Phase::Commit, "IO", "WALSync"),
    ]
    .map(|(phase, kind, name)| NamedKey {
        process_type: "client backend".into(),
        phase,
        event: EventName { kind: kind.into(), name: name.into() },
    });
    let statement = |number: u64| {
        let queryid = number.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        Statement {
            queryid,
            top_queryid: queryid,
            userid: 16_384,
            dbid: 16_385,
            nested: false,
            ..Statement::NONE
        }
    };
    let mut archive = Archive::open(&folder, 64 << 20).unwrap();
    let ids: Vec<u64> = (1..=1000).map(|number| statement(number).queryid).collect();
    for &id in &ids {
        let text = format!("SELECT {} FROM table_{id} WHERE id = $1", "some_column, ".repeat(40));
        archive.offer_text(SentText {
            id,
            author: Author { dbid: 16_385, userid: 16_384, login_userid: 16_384 },
            is_borrowed: false,
            encoding: 0,
            bytes: text.as_bytes(),
        });
    }
    archive
        .keep_texts(0, &Vec::from_iter(ids.iter().map(|&id| TextKey::of_role(id, 16_385, 16_384))), &[])
        .unwrap();
    // To save time, old periods arrive as the minutes that they would first be merged into.
    for (span, periods) in [(-8 * DAY..-DAY / 2, 6), (-DAY / 2..0, 1)] {
        let amount = Amount { calls: 200 * periods, time: 100_000 * periods };
        let rows: Vec<Row> = (1..=1000)
            .flat_map(|number| keys.iter().map(move |key| Row::plain(statement(number), key, amount)))
            .collect();
        let length = periods as i64 * PERIOD;
        for start in span.step_by(length as usize) {
            archive.periods().append(start, start + length, &rows).unwrap();
        }
    }
    hand_over(&folder);
}

fn peak_megabytes(pid: i32) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let kilobytes = status
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:")?.trim_end_matches("kB").trim().parse::<f64>().ok());
    kilobytes.unwrap() / 1024.0
}
