//! Prints what the extension costs. `docs/performance.md` gives the method.

mod accuracy;
mod ageing;
mod application;
mod callgrind;
mod client;
mod instructions;
mod load;
mod pages;
mod plans;
mod processes;
mod queue;
mod ratio;
mod reading;
mod report;
mod setups;
mod simulation;
mod smaps;
mod start;
mod tables;
mod tags;
mod throughput;
mod turns;
mod wait;
mod worker;

use clap::Parser;

type Benchmark = fn(usize);

const BENCHMARKS: &[(&str, Benchmark)] = &[
    ("wait", wait::run),
    ("pages", pages::run),
    ("instructions", instructions::run),
    ("tags", tags::run),
    ("plans", plans::run),
    ("throughput", throughput::run),
    ("uncontended", throughput::run_uncontended),
    ("waiting", throughput::run_waiting),
    ("blocking", throughput::run_blocking),
    ("ordinary", throughput::run_ordinary),
    ("settings", throughput::run_settings),
    ("queue", queue::run),
    ("start", start::run),
    ("reading", reading::run),
    ("report", report::run),
    ("worker", worker::run),
    ("accuracy", accuracy::run),
];

#[derive(Parser)]
#[command(
    after_help = "WAITACCUM_PROFILES=folder keeps Callgrind's profiles of `instructions`, `tags` and `plans`."
)]
struct Arguments {
    /// Multiplies the number of rounds
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..))]
    length: u16,
    /// Run only these
    #[arg(value_parser = BENCHMARKS.iter().map(|(name, _)| *name).collect::<Vec<_>>())]
    only: Vec<String>,
}

fn main() {
    let Arguments { length, only } = Arguments::parse();
    println!(
        "| Measure | Result | 95% interval | Target | Met | Medians |\n| --- | --- | --- | --- | --- | --- |"
    );
    for (name, run) in BENCHMARKS {
        if only.is_empty() || only.iter().any(|wanted| wanted == name) {
            run(length.into());
        }
    }
}
