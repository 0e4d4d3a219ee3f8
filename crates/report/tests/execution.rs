//! One execution's waits as JSON, as a log line, and in `EXPLAIN`'s output, which parsers read back.

use serde_json::{Value, json};
use waitaccum_ledger::{Amount, EventName, Profile};
use waitaccum_report::Execution;
use waitaccum_report::explain::{Format, splice};

/// An extension can give its event any name.
const ODD: &str = "a\"b: <c> & \\";

/// Events 2 and 3 have one name, as two tranches can.
fn execution() -> Execution {
    let mut profile: Profile = Profile { elapsed_micros: 10_000, ..Profile::default() };
    for (event, calls, micros) in [(1, 5, 2500), (2, 1, 2000), (3, 2, 1001)] {
        profile.waits.add(event, Amount { calls, time: micros });
    }
    profile.worker_waits.add(4, Amount { calls: 1, time: 90_000 });
    Execution::new(&profile, |event| {
        let (kind, name) = match event {
            1 => ("IO", "WALWrite"),
            2 | 3 => ("LWLock", "WALWrite"),
            _ => ("Extension", ODD),
        };
        EventName { kind: kind.into(), name: name.into() }
    })
}

fn no_waits() -> Execution {
    Execution {
        elapsed_micros: 5,
        not_waiting_micros: 5,
        waits: Vec::new(),
        worker_waits: Vec::new(),
        cpu: None,
    }
}

fn spliced(output: &str, format: Format, execution: &Execution, timed: bool) -> String {
    let (kept, addition) = splice(output.as_bytes(), format, execution, timed);
    format!("{}{addition}", &output[..kept])
}

#[test]
fn waits_are_added_by_name_and_listed_longest_first_and_workers_take_no_time_from_the_leader() {
    assert_eq!(
        execution().to_line(),
        format!(
            "duration: 10.000 ms; not waiting: 4.499 ms; \
             waits: LWLock:WALWrite calls=3 time=3.001 ms, IO:WALWrite calls=5 time=2.500 ms; \
             worker waits: Extension:{ODD} calls=1 time=90.000 ms"
        )
    );
    assert_eq!(no_waits().to_line(), "duration: 0.005 ms; not waiting: 0.005 ms; waits: none");
    assert_eq!(
        execution().to_json().map(|json| serde_json::from_str::<Value>(&json).unwrap()),
        [
            json!({"LWLock:WALWrite": {"calls": 3, "times": 3001}, "IO:WALWrite": {"calls": 5, "times": 2500}}),
            json!({format!("Extension:{ODD}"): {"calls": 1, "times": 90_000}}),
        ]
    );
}

#[test]
fn explain_as_text() {
    assert_eq!(
        spliced("Result\n", Format::Text, &execution(), true),
        format!(
            "Result\nWaits:\n  LWLock:WALWrite: calls=3 time=3.001 ms\n  IO:WALWrite: calls=5 time=2.500 ms\n\
             Worker Waits:\n  Extension:{ODD}: calls=1 time=90.000 ms\nNot Waiting Time: 4.499 ms\n"
        )
    );
    assert!(!spliced("Result\n", Format::Text, &execution(), false).contains(" ms"));
    assert_eq!(spliced("Result\n", Format::Text, &no_waits(), false), "Result\nWaits: none\n");
}

#[test]
fn explain_as_json_and_yaml_adds_to_the_last_plan_or_else_to_the_list() {
    let wait = |kind, name, calls, time| json!({"Wait Event Type": kind, "Wait Event": name, "Calls": calls, "Time": time});
    let timed = json!({
        "Waits": [wait("LWLock", "WALWrite", 3, 3.001), wait("IO", "WALWrite", 5, 2.5)],
        "Worker Waits": [wait("Extension", ODD, 1, 90.0)],
        "Not Waiting Time": 4.499,
    });
    let mut with_plan = timed.clone();
    with_plan["Plan"] = 2.into();
    for (as_json, as_yaml, expected) in [
        (
            "[\n  {\n    \"Plan\": 1\n  },\n  {\n    \"Plan\": 2\n  }\n]",
            "- Plan: \n    1\n- Plan: \n    2",
            json!([{"Plan": 1}, with_plan]),
        ),
        ("[\n  \"Notify\"\n]", "- \"Notify\"", json!(["Notify", timed])),
        ("[\n]", "", json!([timed])),
    ] {
        let output = spliced(as_json, Format::Json, &execution(), true);
        assert_eq!(serde_json::from_str::<Value>(&output).unwrap(), expected, "{output}");
        let output = spliced(as_yaml, Format::Yaml, &execution(), true);
        assert_eq!(serde_norway::from_str::<Value>(&output).unwrap(), expected, "{output}");
    }
    let output = spliced("[\n]", Format::Json, &no_waits(), false);
    assert_eq!(serde_json::from_str::<Value>(&output).unwrap(), json!([{"Waits": [], "Worker Waits": []}]));
}

#[test]
fn explain_as_xml() {
    for (inside, last_query) in [
        ("  <Query>\n    <Plan/>\n  </Query>\n", &["Plan", "Waits", "Worker-Waits", "Not-Waiting-Time"][..]),
        ("  <Notify />\n", &["Waits", "Worker-Waits", "Not-Waiting-Time"]),
    ] {
        let output = spliced(&format!("<explain>\n{inside}</explain>"), Format::Xml, &execution(), true);
        let page = roxmltree::Document::parse(&output).unwrap();
        let query = page.root_element().last_element_child().unwrap();
        let children = query.children().filter(|node| node.is_element()).map(|node| node.tag_name().name());
        assert_eq!((query.tag_name().name(), children.collect::<Vec<_>>()), ("Query", last_query.to_vec()));
        let values = |tag| {
            page.descendants().filter(move |node| node.has_tag_name(tag)).filter_map(|node| node.text())
        };
        assert!(values("Wait-Event").eq(["WALWrite", "WALWrite", ODD]), "{output}");
        assert!(values("Time").eq(["3.001", "2.500", "90.000"]), "{output}");
    }
}

#[test]
fn a_plan_in_another_encoding_keeps_its_bytes() {
    for (format, plan, end) in [
        (Format::Text, &b"Scan on \xe9\n"[..], &b""[..]),
        (Format::Json, b"[\n  {\n    \"Alias\": \"\xe9\"", b"\n  }\n]"),
        (Format::Xml, b"<explain>\n  <Query>\n    <Alias>\xe9</Alias>\n", b"  </Query>\n</explain>"),
        (Format::Yaml, b"- Plan: \n    Alias: \"\xe9\"", b""),
    ] {
        let (kept, addition) = splice(&[plan, end].concat(), format, &no_waits(), true);
        assert!(kept >= plan.len() && addition.as_bytes().ends_with(end), "{kept} {addition}");
    }
}
