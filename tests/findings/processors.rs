//! A lack of CPU, and its causes.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use harness::write_file;

use crate::shop::{INCIDENT_SECONDS, Shop, millis_after, pause, sessions};

const STEADY: &str = "SELECT sum(total) FROM orders WHERE md5(id::text) < 'f';";

#[test]
#[ignore = "make test-all stages it"]
fn a_new_query_that_uses_up_the_cpu() {
    let mut shop = Shop::open("");
    // Whatever the machine, the server has one core. New backends get it from the postmaster.
    harness::pin(shop.server.pid());
    shop.run("crunch", "-c 20", "SELECT sum(total) FROM orders WHERE md5(id::text) < 'f';");
    let named =
        ["short of CPU", "1 core", "a new query from application crunch", "SELECT sum(total) FROM orders"];
    assert!(sessions(&shop.expect("load", &named, "None:NotWaiting")) > 15.0);
    assert!(shop.findings().len() == 1);
}

#[test]
#[ignore = "make test-all stages it"]
fn a_query_that_got_slower_and_uses_up_the_cpu() {
    let mut shop = Shop::prepare("", "CREATE TABLE receipts (store int)");
    harness::pin(shop.server.pid());
    shop.add("till", "-c 8", "INSERT INTO receipts VALUES (1);\n\\sleep 40 ms");
    shop.be_calm();
    shop.session("deploy")
        .run("ALTER TABLE receipts ADD CHECK (md5(repeat('x', store * 20000000)) > '') NOT VALID");
    pause(INCIDENT_SECONDS);
    let named =
        ["from application till got", "INSERT INTO receipts", "deploy ran `ALTER TABLE", "short of CPU"];
    shop.expect("load", &named, "None:NotWaiting");
    assert!(shop.findings().len() == 1);
}

/// A control group of either version.
struct Group(PathBuf);

impl Group {
    fn new() -> Self {
        let parent =
            ["/sys/fs/cgroup/cpu", "/sys/fs/cgroup"].into_iter().find(|path| fs::exists(path).unwrap());
        let group = Self(PathBuf::from(parent.unwrap()).join(format!("waitaccum{}", std::process::id())));
        fs::create_dir(&group.0).unwrap();
        group
    }

    /// In microseconds of each 100 ms.
    fn limit(&self, quota: u32) {
        let file = ["cpu.max", "cpu.cfs_quota_us"]
            .map(|name| self.0.join(name))
            .into_iter()
            .find(|path| path.exists());
        fs::write(file.unwrap(), quota.to_string()).unwrap();
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        harness::eventually(|| fs::remove_dir(&self.0).map_err(|error| error.to_string()));
    }
}

#[test]
fn a_quota_of_a_control_group() {
    let group = Group::new();
    let mut shop = Shop::prepare("", "");
    fs::write(group.0.join("cgroup.procs"), shop.server.pid().to_string()).unwrap();
    shop.add("reports", "-c 2", &format!("{STEADY}\n\\sleep 5 ms"));
    shop.be_calm();
    group.limit(20_000);
    pause(INCIDENT_SECONDS);
    let finding = shop.expect(
        "cpu",
        &["the container's CPU quota of 0.2 cores", "throttled the server"],
        "throttled_us",
    );
    assert!(
        shop.findings().len() == 1 && finding["culprit"] == serde_json::json!({}),
        "{}",
        shop.report("text")
    );
}

#[test]
fn a_hypervisor_that_steals_time() {
    let mut shop = Shop::prepare("", "");
    let data = shop.server.data();
    let steal = |ticks: u128| {
        write_file(&data.join("next"), format!("cpu  1 0 1 1 0 0 0 {ticks} 0 0\n"));
        fs::rename(data.join("next"), data.join("proc_stat")).unwrap();
    };
    steal(0);
    shop.be_calm();
    let start = Instant::now();
    while start.elapsed().as_secs() < INCIDENT_SECONDS {
        // One core.
        steal(start.elapsed().as_millis() / 10);
        std::thread::sleep(Duration::from_millis(10));
    }
    let finding = shop.expect("cpu", &["the hypervisor stole"], "steal_us");
    let stolen = millis_after(finding["text"].as_str().unwrap(), "the hypervisor stole ");
    assert!((0.8..1.1).contains(&(stolen / 1000.0 / INCIDENT_SECONDS as f64)), "{finding}");
}

#[test]
#[ignore = "make test-all stages it"]
fn other_programs_that_take_the_cores() {
    let mut shop = Shop::with("", "", "reports", "-c 2", &format!("{STEADY}\n\\sleep 5 ms"));
    let spin = |_| {
        // The kernel may share the cores by session.
        let arguments = ["timeout", &INCIDENT_SECONDS.to_string(), "sh", "-c", "while :; do :; done"];
        Command::new("setsid").args(arguments).spawn().unwrap()
    };
    let programs = Vec::from_iter((0..8 * std::thread::available_parallelism().unwrap().get()).map(spin));
    programs.into_iter().for_each(|mut program| _ = program.wait().unwrap());
    let finding = shop.expect("cpu", &["other programs took the cores"], "FROM orders");
    assert!(
        shop.findings().len() == 1 && finding["culprit"] == serde_json::json!({}),
        "{}",
        shop.report("text")
    );
}
