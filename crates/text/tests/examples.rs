//! Statements as people write them. The server's lexer is the witness in `tests/server/lexer.rs`.

mod common;

use common::{assert_normalised, normalised};
use waitaccum_text::{EXAMINED_BYTES, NORMALISED_BYTES};

fn shown(text: &str) -> String {
    normalised(text, None)
}

#[test]
fn every_kind_of_literal_is_a_parameter_and_comments_are_gone() {
    assert_normalised(
        Some(true),
        &[
            ("SELECT 1, $2, 'it''s', $1", "SELECT $3, $2, $4, $1"),
            (r"SELECT E'\'', n'x', B'01', x'ff', 'a\'", "SELECT $1, $2, $3, $4, $5"),
            ("SELECT U&'d!0061' UESCAPE '!', U&\"a\"", "SELECT $1 UESCAPE $2, U&\"a\""),
            ("SELECT E'a' -- '\n 'b\\'c', d", "SELECT $1, d"),
            ("DO $a$ $$ $b$a$; SELECT a$$b$$", "DO $1; SELECT a$$b$$"),
            ("SELECT 1.e5, .5E-3, 1_000.0_1, 0xFF, 0o17, 0b_1, -1", "SELECT $1, $2, $3, $4, $5, $6, -$7"),
            (" /* a /* b */ ' */ SELECT\n\t\"it's \"\"--\"+--c\rt1.é", "SELECT \"it's \"\"--\"+ t1.é"),
            ("SELECT date'2020-01-01'AS d", "SELECT date $1 AS d"),
        ],
    );
    assert_normalised(Some(false), &[(r"SELECT 'a\', b', N'\'', c", "SELECT $1, $2, c")]);
}

#[test]
fn what_may_be_inside_a_literal_is_left_out() {
    assert_normalised(
        Some(true),
        &[
            ("SELECT 1, 'it's hidden' AS x", "SELECT $1, $2 ..."),
            ("SELECT \"t\", $a$ hidden $b$", "SELECT \"t\", $1 ..."),
            ("SELECT \"a\" hidden\"", "SELECT $1 ..."),
            ("SELECT x /* hidden", "SELECT x $1 ..."),
            ("SELECT f(postgres://app:hidden@db)", "SELECT f(postgres $1 ..."),
        ],
    );
    assert_normalised(
        None,
        &[
            (r"SELECT 'a', 'b\' hidden \'c'", "SELECT $1, $2 ..."),
            (r"SELECT 'a', N'b\', hidden", "SELECT $1, $2 ..."),
            ("SELECT 'a', 'b'hidden'c'", "SELECT $1, $2 ..."),
            (r"SELECT E'\'', 'a\b'::text, c", "SELECT $1, $2::text, c"),
        ],
    );
}

#[test]
fn a_secret_is_hidden_however_it_is_given() {
    for text in [
        "CREATE ROLE r PASSWORD 's3cret'",
        "alter user r with encrypted PassWord/**/$x$s3cret$x$",
        "CREATE ROLE r PASSWORD s3cret LOGIN",
        "CREATE ROLE r PASSWORD my-#s3cret! LOGIN",
        "CREATE ROLE r PASSWORD $1s3cret",
        "CREATE ROLE r PASSWORD \"my s3cret\"",
        "CREATE ROLE r PASSWORD 'it's s3cret'",
        "CREATE USER r IDENTIFIED BY s3cret",
        "SELECT 1; ALTER ROLE r PASSWORD s3cret",
        "CREATE USER MAPPING FOR r SERVER s OPTIONS (user 'u', pwd 's3cret')",
        "ALTER USER MAPPING FOR r SERVER s OPTIONS (SET \"password\" \"s3cret\")",
        "ALTER SERVER s OPTIONS (ADD api_key s3cret)",
        "CREATE FOREIGN TABLE t () SERVER s OPTIONS (program 'curl -u a:s3cret')",
        "IMPORT FOREIGN SCHEMA a FROM SERVER s INTO b OPTIONS (token s3cret)",
        "CREATE SUBSCRIPTION s\nCONNECTION 'service=s3cret' PUBLICATION p",
        "ALTER SUBSCRIPTION s CONNECTION \"user=s3cret\"",
        "SELECT dblink_connect('postgresql://app:s3cret@db/x')",
        "SELECT * FROM public.DBLINK ('s3cret', 'SELECT 1') t(x int)",
        "SELECT connect(\"postgres://app:s3cret@db\")",
        "SELECT connect('dbname = s3cret')",
        "SELECT connect('host=db user=s3cret')",
        "SELECT connect('DSN=x;UID=u;PWD=s3cret')",
        "SELECT connect('redis://:s3cret@cache')",
        "SELECT http_get('https://app:s3cret@example.org')",
        "SELECT http_get('https://example.org/?token=s3cret')",
        "ALTER SYSTEM SET primary_conninfo = 's3cret'",
        "ALTER SYSTEM SET primary_conninfo TO s3cret",
        "ALTER SYSTEM SET archive_command = 'upload --key s3cret %p'",
        "SET app.password TO s3cret",
        "SET LOCAL app.jwt_secret = \"s3cret\"",
        "ALTER DATABASE d SET \"app\".\"key\" = s3cret",
        "SELECT set_config('app.encryption_key', 's3cret', false)",
        "COPY t FROM /* a */ PROGRAM 'curl -u a:s3cret'",
        "SELECT crypt ('s3cret', gen_salt('bf'))",
        "SELECT \"hmac\"(x, 's3cret', 'sha1')",
        "SELECT Encrypt(x, 's3cret', 'aes')",
        "SELECT decrypt_iv(x, 's3cret', y, 'aes')",
        "SELECT pgp_sym_decrypt_bytea(x, 's3cret')",
        "SELECT vault.create_secret('s3cret')",
        "UPDATE users SET passwd = \"s3cret\"",
        "DO $$BEGIN EXECUTE 'ALTER ROLE r PASSWORD ''s3cret'''; END$$",
        "DO $$BEGIN PERFORM dblink_connect($$user=s3cret$$); END$$",
        r"DO E'BEGIN PERFORM\ncrypt(\'s3cret\', x); END'",
        "SELECT connect('AccountName=a;AccountKey=s3cret')",
        "SELECT connect('app:s3cret@tcp(db:3306)/x')",
        "SELECT connect('scott/s3cret@//db:1521/x')",
        "SELECT http_get('https://example.org/x#access_token=s3cret')",
        "SET app.secretkey = 's3cret'",
        "SET /* a */ app.key1 = 's3cret'",
        "SET app.password TO a, s3cret",
        "SELECT set_config('jwt_secret.v', 's3cret', true)",
        "SELECT set_config(setting_name => 'app.key', new_value => 's3cret', is_local => true)",
        "CREATE ROLE api_key PASSWORD \"s3cret\"",
        "UPDATE users SET api_key = 's3cret'",
        "SELECT 1 -- s3cret",
        &format!("SELECT 's3cret', {} crypt(a, b)", "x, ".repeat(5000)),
    ] {
        let shown = shown(text);
        assert!(!shown.contains("s3cret") && shown.contains('$'), "{text} is shown as {shown}");
        assert_eq!(shown[..2], text[..2]);
    }
}

#[test]
fn a_column_that_is_named_like_a_secret_keeps_its_statement() {
    for text in [
        "SELECT password_hash FROM users WHERE id = $1",
        "SELECT user, password AS p FROM users ORDER BY password DESC",
        "UPDATE role SET password = crypt($1, salt), \"password\" = \"excluded\".\"password\"",
        "CREATE TABLE users (role text, password text, api_key text)",
        "ALTER TABLE users ALTER name SET NOT NULL, ALTER password TYPE text",
        "ALTER ROLE r PASSWORD NULL",
    ] {
        assert_eq!(shown(text), text);
    }
}

#[test]
fn a_word_or_a_quoted_name_in_the_place_of_a_string_is_a_literal() {
    assert_normalised(
        Some(true),
        &[
            (
                r#"ALTER FUNCTION f SET app.email TO "jane@example.com""#,
                "ALTER FUNCTION f SET app.email TO $1",
            ),
            (
                "alter routine f(int) stable set a = b, c set d to e",
                "alter routine f(int) stable set a = $1, $2 set d to $3",
            ),
            (
                "CREATE OR REPLACE PROCEDURE p() SET a.b = jane BEGIN ATOMIC UPDATE t SET x = y; UPDATE t SET x = z; END",
                "CREATE OR REPLACE PROCEDURE p() SET a.b = $1 BEGIN ATOMIC UPDATE t SET x = y; UPDATE t SET x = z; END",
            ),
            (
                "CREATE AGGREGATE a(text) (sfunc = f, initcond = \"Jane\")",
                "CREATE AGGREGATE a(text) (sfunc = f, initcond = $1)",
            ),
            (
                "CREATE SCHEMA s CREATE TRIGGER g AFTER INSERT ON t EXECUTE PROCEDURE f(jane)",
                "CREATE SCHEMA s CREATE TRIGGER g AFTER INSERT ON t EXECUTE PROCEDURE f($1)",
            ),
            (
                "SELECT true, NOT False WHERE a IS TRUE OR b IS NOT false",
                "SELECT $1, NOT $2 WHERE a IS TRUE OR b IS NOT false",
            ),
            ("ALTER ROLE password SET a.b = jane", "ALTER ROLE password SET a.b = $1"),
            ("ALTER ROLE set SET local.to TO jane", "ALTER ROLE set SET local.to TO $1"),
            ("ALTER USER mapping SET a.b = jane", "ALTER USER mapping SET a.b = $1"),
            (
                "SET LOCAL TIME ZONE \"Europe/Vaduz\"; SET session.a = b",
                "SET LOCAL TIME ZONE $1; SET session.a = $2",
            ),
            (
                "CREATE INDEX ON t USING x (a) WITH (k = jane, b = off) WHERE (a = b)",
                "CREATE INDEX ON t USING x (a) WITH (k = $1, b = off) WHERE (a = b)",
            ),
            ("ALTER SUBSCRIPTION s SET (slot_name = \"Jane\")", "ALTER SUBSCRIPTION s SET (slot_name = $1)"),
            (
                "ALTER TEXT SEARCH DICTIONARY d (stopwords = jane)",
                "ALTER TEXT SEARCH DICTIONARY d (stopwords = $1)",
            ),
            (
                "COPY t (a, b) TO STDOUT (FORMAT csv, NULL jane)",
                "COPY t (a, b) TO STDOUT (FORMAT csv, NULL $1)",
            ),
            (
                "CREATE TRIGGER g AFTER INSERT ON t EXECUTE FUNCTION s.f(jane, \"Doe\", 1)",
                "CREATE TRIGGER g AFTER INSERT ON t EXECUTE FUNCTION s.f($1, $2, $3)",
            ),
        ],
    );
}

#[test]
fn names_stay() {
    for text in [
        "UPDATE subscriptions SET key = other, (a, b) = (c, d) WHERE (t.key = u.key)",
        "INSERT INTO options (program, connection) VALUES (a, b)",
        "CREATE TABLE options (program text, CHECK (a = b))",
        "ALTER TABLE t SET SCHEMA s",
        "ALTER FUNCTION f SET SCHEMA s",
        "ALTER SERVER s OPTIONS (DROP host)",
        "CREATE TRIGGER g AFTER INSERT ON t FOR EACH ROW WHEN (new.a = new.b) EXECUTE FUNCTION f()",
        "SET ROLE jane",
        "SET work_mem TO DEFAULT",
    ] {
        assert_eq!(shown(text), text);
    }
}

#[test]
fn only_so_much_is_read_and_written() {
    let padded = |length: usize| format!("SELECT 'a', b{}", " ".repeat(length - 13));
    assert_eq!(shown(&padded(EXAMINED_BYTES)), "SELECT $1, b");
    assert_eq!(shown(&padded(EXAMINED_BYTES + 1)), "SELECT $1, $2 ...");

    let long = normalised(&"é, ".repeat(NORMALISED_BYTES), Some(true));
    assert_eq!(long, "é, ".repeat(NORMALISED_BYTES / 4).trim_end());
}

/// With a cost that grew by the square, each of these would take hours.
#[test]
fn no_repetition_makes_it_slow() {
    let lexical =
        ["(", "(1,", "((1),", "/*", "$a", "$a$b", "'\n", "''--\n", "\"", "http://", "set a.", "1.", "pas"];
    let grammatical = [
        "1 OR ",
        "IN (1,1)",
        "CASE WHEN 1 THEN ",
        "GROUP BY CUBE(",
        "::a(",
        "::a.",
        "interval day ",
        ";CREATE TABLE a",
    ];
    for piece in lexical.into_iter().chain(grammatical) {
        let text = format!("x {}", piece.repeat(EXAMINED_BYTES / piece.len() - 2));
        assert!(!shown(&text).is_empty() && !normalised(&text, Some(false)).is_empty(), "{piece}");
    }
}
