//! Statements within a message, and values within a comment.

use waitaccum_text::{comment_value, first_statement, is_utility_command, without_wrapper};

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
        ("SELECT 1 /*reroute='x',route=bare*/", None),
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
