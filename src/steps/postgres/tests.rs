//! `databases`, the `postgres` step and the outbox.

use tokio_postgres::config::{Host, SslMode};

use crate::plan::{ServerRole, Verify};
use crate::topology::tests::{STAGE, assert_one_mistake, load};

const DATABASES: &str = "databases:\n  main: postgres://shop@db/shop\n";

fn with_step(step: &str) -> String {
    format!("{STAGE}    steps:\n      - postgres: {step}\n{DATABASES}")
}

fn with_outbox(from: &str, rest: &str) -> String {
    format!("name: t\n{DATABASES}stages:\n  s:\n    from: {from}\n    {rest}\n")
}

#[test]
fn a_mistake_in_the_step_is_named() {
    for (step, words) in [
        ("{statements: COMMIT}", &["cannot be COMMIT", "one transaction"][..]),
        (r#"{statements: "-- why\n /* a /* b */ c */ ; rollback"}"#, &["cannot be ROLLBACK"]),
        ("{statements: 'SELECT ${SET}'}", &["not filled into SQL", "`$1`"]),
        ("{statements: ''}", &["expected one SQL statement"]),
        ("{statements: {sql: SELECT 1, expect_rows: 2..1}}", &["a number of rows"]),
        ("{statements: {sql: SELECT $1, params: [item]}}", &["unknown name `item`"]),
        ("{statements: [{sql: SELECT 1, for_each: value}, {sql: SELECT $1, params: item}]}", &["unknown name `item`"]),
        ("{statements: SELECT 1, on_unmet: result}", &["add `into`"]),
        ("{statements: SELECT 1, database: mian}", &["did you mean `main`?"]),
        ("{statements: SELECT 1, once: {table: 'a; b'}}", &["the name of a table"]),
        ("{statements: SELECT 1, once: {result: answer}}", &["add `column`"]),
        ("{statements: SELECT 1, once: {column: id}, into: r}", &["first result", "`result`"]),
        ("{statements: SELECT 1, into: r}\n      - filter: r.row", &["`rows`"]),
        ("{statements: SELECT 1, id: a}\n      - postgres: {statements: SELECT 1, id: a}", &["have the id `a`"]),
        (
            "{statements: SELECT 1, once: {column: id}}\n      - postgres: {statements: SELECT 2, once: {column: ID}}",
            &["look like repeats"],
        ),
    ] {
        assert_one_mistake(&with_step(step), words);
    }
    load(&with_step("{statements: '/* commit */ SELECT 1 -- end'}")).unwrap();
    let text = with_step("{statements: SELECT 1}");
    assert_one_mistake(&text.replace(DATABASES, ""), &["has no database"]);
    assert_one_mistake(&format!("{text}  other: postgres://db/other\n"), &["several databases"]);
    assert_one_mistake(&text.replace("postgres://", "mysql://"), &["a PostgreSQL URL"]);
}

#[test]
fn the_url_says_what_tls_verifies_and_no_password_is_shown() {
    for (query, mode, verify) in [
        ("", SslMode::Prefer, Verify::Nothing),
        ("?sslmode=require", SslMode::Require, Verify::Nothing),
        ("?sslrootcert=system", SslMode::Require, Verify::ChainAndName),
        ("?connect_timeout=3&sslmode=verify-full", SslMode::Require, Verify::ChainAndName),
    ] {
        let text = with_step("{statements: SELECT 1}").replace("shop@db/shop", &format!("u:hunter2@db/shop{query}"));
        let plan = load(&text).unwrap();
        let step: &super::Postgres = plan.stages[0].steps[0].as_kind().unwrap();
        assert_eq!((step.database.hosts[0].get_ssl_mode(), step.database.verify), (mode, verify));
        assert!(!format!("{step:?}").contains("hunter2"));
    }
}

#[test]
fn the_url_is_read_as_libpq_reads_it() {
    for (url, hosts, user, role) in [
        ("u:a/b?c@db/shop", "db:5432", "u", ServerRole::Any),
        ("db/shop?user=u@cloud&port=6432", "db:6432", "u@cloud", ServerRole::Any),
        ("u@a:1,[::1]:2/shop", "a:1 ::1:2", "u", ServerRole::Primary),
        ("u@/shop?host=a,b&port=7&keepalives_count=3", "a:7 b:7", "u", ServerRole::Primary),
        ("u@a,b/shop?target_session_attrs=standby", "a:5432 b:5432", "u", ServerRole::Standby),
        ("u@a,b/shop?target_session_attrs=any", "a:5432 b:5432", "u", ServerRole::Any),
        ("u@/shop?host=%2Frun%2Fpg&client_encoding=UTF8&gssencmode=disable", "/run/pg:5432", "u", ServerRole::Any),
        ("u@/shop?hostaddr=127.0.0.1", "127.0.0.1:5432", "u", ServerRole::Any),
    ] {
        let text =
            with_step("{statements: SELECT 1}").replace("postgres://shop@db/shop", &format!("'postgres://{url}'"));
        let plan = load(&text).unwrap();
        let step: &super::Postgres = plan.stages[0].steps[0].as_kind().unwrap();
        let shown = step.database.hosts.iter().map(|it| match (it.get_hosts(), it.get_ports()) {
            ([Host::Tcp(name)], [port]) => format!("{name}:{port}"),
            ([Host::Unix(folder)], [port]) => format!("{}:{port}", folder.display()),
            _ => panic!("each has one host"),
        });
        assert_eq!((Vec::from_iter(shown).join(" ").as_str(), step.database.role), (hosts, role), "{url}");
        assert!(step.database.hosts.iter().all(|it| (it.get_user(), it.get_dbname()) == (Some(user), Some("shop"))));
    }
}

#[test]
fn an_outbox_leaves_state_calls_and_retries_to_the_next_stage() {
    for rest in [
        "steps: [http: 'http://pay/']",
        "steps: [postgres: {statements: SELECT 1}]",
        "steps: [dedupe: {id: key, for: 1h}]",
        "on_error: {retry: 1s}",
        "on_error: {dead_letter: {then: hold_key}}",
    ] {
        assert_one_mistake(
            &with_outbox("{outbox: events}", rest),
            &["a stage with an outbox", "a stage that reads it"],
        );
    }
}

#[test]
fn a_mistake_in_an_outbox_is_named() {
    for (from, rest, words) in [
        ("{outbox: events, topic: in}", "", &["`topic` does not go with `outbox`"][..]),
        ("{outbox: events, start: latest}", "", &["`start` does not go with `outbox`"]),
        ("{outbox: {topic_prefix: a.}}", "to: out", &["no row names its topic"]),
        ("{outbox: {topic_prefix: a b}}", "", &["the start of a topic's name"]),
        ("{outbox: {columns: {key: a-b}}}", "", &["the name of a table or a column"]),
        ("{outbox: events}", "to: t.s.outbox.receipts", &["cannot be a topic of receipts"]),
        ("{outbox: events}", "to: a\n  again: {from: {outbox: Events}, to: b}", &["another stage relays this table"]),
    ] {
        assert_one_mistake(&with_outbox(from, rest), words);
    }
}
