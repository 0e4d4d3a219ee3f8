//! Statements within a message, values within a comment, and an application within its name.

use waitaccum_text::{
    comment_value, first_statement, is_utility_command, without_client_address, without_wrapper,
};

#[test]
fn a_statement_ends_at_its_own_semicolon() {
    for (message, first) in [
        ("SELECT 1", "SELECT 1"),
        ("; SELECT 1; SELECT 2", "SELECT 1"),
        ("SELECT ';' /* ; */, $$;$$; TABLE t", "SELECT ';' /* ; */, $$;$$"),
        (
            "CREATE RULE r AS ON INSERT TO t DO (SELECT 1; SELECT 2); END",
            "CREATE RULE r AS ON INSERT TO t DO (SELECT 1; SELECT 2)",
        ),
        ("SELECT 1; /*a='b'*/", "SELECT 1; /*a='b'*/"),
    ] {
        assert_eq!(first_statement(message.as_bytes()), first.as_bytes(), "{message}");
    }
}

#[test]
fn the_command_around_a_query_is_no_part_of_it() {
    for (statement, query) in [
        ("explain (ANALYZE, FORMAT json) SELECT 1", "SELECT 1"),
        (
            "PREPARE p (timestamp with time zone) AS WITH w AS (TABLE t) TABLE w",
            "WITH w AS (TABLE t) TABLE w",
        ),
        ("EXPLAIN VERBOSE (TABLE t) UNION TABLE u", "(TABLE t) UNION TABLE u"),
        ("PREPARE insert AS INSERT INTO t TABLE u", "INSERT INTO t TABLE u"),
        ("COPY (SELECT (1) FROM t) TO STDOUT (FORMAT csv)", "SELECT (1) FROM t"),
        ("COPY t (x) TO STDOUT", "COPY t (x) TO STDOUT"),
        ("CREATE TEMP TABLE u (x) WITH (fillfactor = 50) AS TABLE t WITH NO DATA;", "TABLE t"),
        (
            "EXPLAIN CREATE MATERIALIZED VIEW v AS WITH data AS (TABLE t) TABLE data",
            "WITH data AS (TABLE t) TABLE data",
        ),
        ("DECLARE c NO SCROLL CURSOR WITH HOLD FOR TABLE t FOR UPDATE", "TABLE t FOR UPDATE"),
        ("INSERT INTO t SELECT 1", "INSERT INTO t SELECT 1"),
    ] {
        assert_eq!(without_wrapper(statement.as_bytes()), query.as_bytes(), "{statement}");
    }
}

#[test]
fn a_value_is_taken_from_a_comment_at_either_end_and_from_nowhere_else() {
    for (statement, value) in [
        ("SELECT 1 /*route='%2Fcart'*/", Some("/cart")),
        ("SELECT 1 /*action='x%2Cy',route='a%20b',z='1'*/;\n", Some("a b")),
        ("SELECT 1; /* ROUTE = 'it\\'s' */ /*other='1'*/", Some("it's")),
        ("/*+ SeqScan(t) */ /*route='%C3%A9'*/ SELECT 1", Some("é")),
        ("SELECT 1 /*route=''*/", Some("")),
        ("SELECT '/*route=''x''*/'", None),
        ("SELECT $$/*route='x'*/$$", None),
        ("SELECT 1 /*reroute='x',route=bare*/", Some("bare")),
        ("SELECT 1 /*reroute='x',routes=y,route*/", None),
        ("SELECT 1 /*controller:carts,route:index,z:1*/", Some("index")),
        ("SELECT 1 /* line:a.rb:7:in 'x', route: Mail::Send */", Some("Mail::Send")),
        (r"SELECT 1 /*route:App\Cart 100%25*/", Some(r"App\Cart 100%25")),
        ("SELECT 1 /* a = b , route = %2Fcart/:id=1 , c */", Some("/cart/:id=1")),
        ("SELECT 1 /*route='%%2Fcart%%2F100%%25'*/", Some("/cart/100%")),
        ("SELECT 1 /*route='100%'*/", Some("100%")),
        ("SELECT 1 /*%%72oute=\"a, b\"*/", Some("a, b")),
        ("SELECT 1 /*a='b' route='it's'*/", Some("it's")),
        (r#"/* {"app": "dbt", "route": "model.orders"} */ SELECT 1"#, Some("model.orders")),
        ("SELECT 1 /*a='b,route=c'*/", None),
        ("SELECT 1 /*a:b:route:c*/", None),
        ("SELECT 1 /*route='open*/", None),
        ("SELECT 1 */", None),
    ] {
        let found = comment_value(statement.as_bytes(), b"route").map(Vec::from_iter);
        assert_eq!(found.as_deref(), value.map(str::as_bytes), "{statement}");
    }
}

#[test]
fn select_into_is_a_utility_command() {
    for (statement, is_utility) in [
        ("/* a */ update t SET x = 1", false),
        ("WITH w AS (INSERT INTO t VALUES (1) RETURNING x) INSERT INTO u TABLE w", false),
        ("(SELECT 'into')", false),
        ("WITH w AS (INSERT INTO t VALUES (1) RETURNING x) SELECT 'x' AS insert INTO u FROM w", true),
        ("SELECT 'x' INTO u", true),
        ("ALTER ROLE r PASSWORD 'x'", true),
    ] {
        assert_eq!(is_utility_command(statement.as_bytes()), is_utility, "{statement}");
    }
}

#[test]
fn a_key_may_have_a_colon() {
    let found = comment_value(b"SELECT 1 /*db='x',db:driver='pq'*/", b"db:driver").map(Vec::from_iter);
    assert_eq!(found.unwrap(), b"pq");
}

#[test]
fn an_address_is_no_part_of_an_application_wherever_the_server_cuts_it() {
    for address in [
        "192.0.2.7:51234",
        "[2001:db8::7]:51234",
        "[::ffff:192.0.2.7]:1",
        "unix(4711@db-1.example.org):6432",
        "unix:6432",
        "192.0.2.7:51234 - unix:6432",
    ] {
        let names = (0..=63).map(|length| "a".repeat(length)).chain(["billing - nightly".into()]);
        for application in names {
            let name = format!("{application} - {address}");
            let cut = &name.as_bytes()[..name.len().min(63)];
            assert_eq!(without_client_address(cut), application.as_bytes(), "{name}");
        }
    }
    let longest = format!("{} - nightly", "a".repeat(53));
    for name in [
        "",
        "billing - nightly",
        "job - 7",
        "job - 1.2.3",
        "job - 12:30",
        "192.0.2.7:5",
        "a - unix",
        "a -",
        &longest,
    ] {
        assert_eq!(without_client_address(name.as_bytes()), name.as_bytes(), "{name}");
    }
}
