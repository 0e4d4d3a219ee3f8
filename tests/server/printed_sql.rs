//! The SQL that a finding prints runs as it is, wherever the report was made.

use harness::{eventually, require};
use postgres::error::SqlState;
use serde_json::Value;

use crate::history::start;

const TAG: &str = r#"Łódź O'Brien\ü  "<5%>""#;
const DATABASES: [&str; 3] = ["UTF8", "LATIN1", "SQL_ASCII"];

#[test]
fn it_finds_a_tags_rows_in_any_encoding_with_any_search_path_and_either_kind_of_strings() {
    let server = start("");
    let mut session = server.connect();
    for (encoding, schema) in DATABASES.into_iter().zip(["public", "\"Wait's\"", "tools"]) {
        session.run(&format!("CREATE DATABASE \"{encoding}\" ENCODING '{encoding}' TEMPLATE template0"));
        server.connect_as("postgres", encoding).run(&format!(
            "CREATE SCHEMA IF NOT EXISTS {schema}; CREATE EXTENSION pg_waitaccum SCHEMA {schema}"
        ));
    }
    let work = |tag: &str, seconds: u32| {
        let mut tenant = server.connect();
        tenant.run(&format!("SET pg_waitaccum.tag = $${tag}$$"));
        tenant.spawn_with(move |client| {
            (0..seconds * 20).try_for_each(|_| client.batch_execute("SELECT pg_sleep(0.05)"))
        })
    };
    let findings = |report: String| serde_json::from_str::<Value>(&report).unwrap()["findings"].clone();
    let is_load = |finding: &&Value| finding["kind"] == "load";
    let window = eventually(|| {
        let usual = work("usual", 4);
        let since: String = session.value("SELECT quote_literal(clock_timestamp()) FROM pg_sleep(0.3)");
        session.run("SELECT pg_sleep(2)");
        [(); 8].map(|()| work(TAG, 1)).into_iter().chain([usual]).for_each(|tenant| _ = tenant.succeed());
        let window = format!("{since}, '{}'", session.next_edge());
        let found =
            findings(session.value(&format!("SELECT pg_waitaccum_report({window}, format => 'json')")));
        require!(
            found
                .as_array()
                .unwrap()
                .iter()
                .find(is_load)
                .is_some_and(|it| it["query"].to_string().contains("tag")),
            "{found}"
        );
        Ok(window)
    });

    for (encoding, schema) in DATABASES.into_iter().zip(["public", "\"Wait's\"", "tools"]) {
        for is_standard in ["on", "off"] {
            let mut reader = server.connect_as("postgres", encoding);
            reader.run("SET search_path = ''");
            // From 19 on, it cannot be off.
            _ = reader.client.batch_execute(&format!("SET standard_conforming_strings = {is_standard}"));
            let mut report = |format| {
                reader.value::<String>(&format!(
                    "SELECT {schema}.pg_waitaccum_report({window}, format => '{format}')"
                ))
            };
            let (found, text, html) = (findings(report("json")), report("text"), report("html"));
            let query = found.as_array().unwrap().iter().find(is_load).unwrap()["query"].as_str().unwrap();
            assert!(query.lines().all(|line| text.contains(line)), "{query}\n{text}");
            let filter = query.lines().last().unwrap().trim().replace('>', "&gt;").replace('"', "&quot;");
            assert!(html.contains(&filter), "{filter}");
            let rows = reader.rows(query);
            let row = rows
                .iter()
                .find(|row| row.get::<_, Option<&str>>("label") == Some("SELECT pg_sleep($1)"))
                .unwrap();
            // The printed window is that of the incident, and may leave out an execution at its edges.
            let count = row.get::<_, i64>("count");
            assert!((80..=160).contains(&count), "{encoding}: {query}: {count}");
            found
                .as_array()
                .unwrap()
                .iter()
                .for_each(|finding| _ = reader.rows(finding["query"].as_str().unwrap()));
        }
    }
    for value in [r#"{"url_encoded": "%FF"}"#, r#"{"url_encoded": 1}"#, r#"{"url_encoded": "a", "b": 1}"#] {
        let error = session.error(&format!(r#"SELECT pg_waitaccum_top(filter => '{{"tag": {value}}}')"#));
        assert_eq!(error.code(), &SqlState::INVALID_PARAMETER_VALUE);
    }
}
