//! Pages of memory that a backend touches for one message, in addition to those of a stock server.
//!
//! After a context switch each of them is likely to be a TLB miss, which costs more than instructions do.

use harness::{Server, Shutdown};

use crate::ageing::aged_server;
use crate::client::Client;
use crate::ratio::{Series, Target, report};
use crate::setups::LIBRARIES;
use crate::smaps::{self, Pages, REGIONS};
use crate::tables::{TABLES, read, table_and_key, update};

const MEASURES: [(&str, f64); 5] = [
    ("a prepared read between other statements", 16.0),
    ("BEGIN", 16.0),
    ("UPDATE", 16.0),
    ("COMMIT", 16.0),
    ("an UPDATE that blocks, up to its sleep", 28.0),
];
/// Where a backend's heap and stack happen to cross page boundaries moves its count by up to five pages,
/// which is no library's doing. So the server is started several times, and the heap is shifted each time.
const STARTS: usize = 8;
const PAGE_SIZE: usize = 4096;
/// Rounds before a session's samples. The server settles on a generic plan after five executions.
const WARM_UP: usize = 8 * TABLES;
const BLOCKED_WARM_UP: usize = 2 * TABLES;

/// The samples for each of [`MEASURES`].
type Samples = [Vec<Pages>; MEASURES.len()];

pub fn run(length: usize) {
    let stock = sample_starts("", STARTS * length);
    let contenders =
        LIBRARIES.map(|(label, library)| (label, library, sample_starts(library, STARTS * length)));
    for (index, (measure, most)) in MEASURES.into_iter().enumerate() {
        for (label, library, samples) in &contenders {
            let target = if *library == "pg_waitaccum" { Target::AtMost(most) } else { Target::None };
            report_added(
                &format!("Pages added to {measure}: {label}"),
                &samples[index],
                &stock[index],
                target,
            );
        }
    }
}

/// Samples with the same index ran the same statement on the same row, so they are compared in pairs.
fn report_added(measure: &str, samples: &[Pages], stock: &[Pages], target: Target) {
    let totals =
        |samples: &[Pages]| Series(samples.iter().map(|pages| pages.iter().sum::<u64>() as f64).collect());
    let by_region = REGIONS.map(|(region, name)| {
        let of =
            |samples: &[Pages]| Series(samples.iter().map(|pages| pages[region as usize] as f64).collect());
        format!("{name} {}", of(samples).minus(&of(stock)).median())
    });
    let detail = format!("stock {}; {}", totals(stock).median(), by_region.join(", "));
    report(measure, &totals(samples).minus(&totals(stock)), target, &detail);
}

/// The samples from so many starts of a server that loads `library`.
fn sample_starts(library: &str, starts: usize) -> Samples {
    let mut server = aged_server(library, |server| sample(server, library, 0, &mut Samples::default()));
    let mut samples = Samples::default();
    for start in 0..starts {
        server.launch();
        sample(&server, library, start * PAGE_SIZE / starts, &mut samples);
        server.stop(Shutdown::Fast);
    }
    samples
}

/// Warms up a new session, and adds one sample of each measure for each table.
fn sample(server: &Server, library: &str, heap_shift: usize, samples: &mut Samples) {
    let mut client = Client::connect(server);
    client.run(&format!("SET heap.padding = '{}'", "x".repeat(heap_shift)));
    let [reads, begins, updates, commits, blocked] = samples;
    for turn in 0..WARM_UP + TABLES {
        let (table, key) = table_and_key(turn);
        let mut step = |samples: &mut Vec<Pages>, send: &dyn Fn(&mut Client)| match turn < WARM_UP {
            true => send(&mut client),
            false => samples.push(touched(&mut client, library, send)),
        };
        step(reads, &|client| client.run_prepared(&read(table, "$1"), &[&key]));
        step(begins, &|client| client.run("BEGIN"));
        step(updates, &|client| client.run(&update(table, &key)));
        step(commits, &|client| client.run("COMMIT"));
    }
    let (mut holder, mut observer) = (server.connect(), server.connect());
    for turn in 0..BLOCKED_WARM_UP + TABLES {
        let (table, key) = table_and_key(turn);
        holder.run("BEGIN");
        holder.run(&update(table, &key));
        client.run("BEGIN");
        let pages = touched(&mut client, library, |client| {
            client.start(&update(table, &key));
            observer.wait_until_waiting(client.pid, "transactionid");
            client.wait_until_asleep();
        });
        holder.run("COMMIT");
        client.finish();
        client.run("COMMIT");
        if turn >= BLOCKED_WARM_UP {
            blocked.push(pages);
        }
    }
}

/// The pages that the client's backend touches during `work`, which must leave it asleep.
fn touched(client: &mut Client, library: &str, work: impl FnOnce(&mut Client)) -> Pages {
    smaps::clear(client.pid);
    work(client);
    smaps::touched(client.pid, library)
}
