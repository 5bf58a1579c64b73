//! The `postgres` step, on real PostgreSQL.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::postgres::{Database, Postgres};
use crate::support::{Kafka, Project, QUICK, Record, Stage, unique, wait_until};

const TOTALS: &str = "CREATE TABLE totals (name text PRIMARY KEY, total bigint NOT NULL CHECK (total >= 0))";

/// Adds one to its key's total, and writes the event's id with the new total.
const COUNTING: &str = "from: {topic: '${IN}', event_id: value}
steps:
  - postgres:
      once: true
      statements:
        - sql: INSERT INTO totals VALUES ($1, 1) ON CONFLICT (name) DO UPDATE SET total = totals.total + 1 RETURNING total
          params: [key]
      into: sum
  - map: '[value, sum.rows[0].total]'";

fn stage_with(schema: &str, body: &str) -> (Stage<'static>, Database) {
    let (stage, database) = (Stage::simple(body), Postgres::shared().database());
    database.run(schema);
    database.declare_in(&stage.project);
    (stage, database)
}

fn send(stage: &Stage<'_>, values: impl IntoIterator<Item = Value>) {
    stage.send(values.into_iter().map(|value| Record::new("k", value.to_string())));
}

fn outputs(stage: &Stage<'_>) -> Vec<Value> {
    stage.outputs().iter().map(Record::json).collect()
}

/// Each dead letter's class and message.
fn causes(stage: &Stage<'_>) -> Vec<String> {
    let cause =
        |letter: &Record| ["x-exception-class", "x-ex-message"].map(|name| letter.header(name).unwrap()).join(": ");
    stage.dead_letters().iter().map(cause).collect()
}

#[test]
fn totals_are_exact_through_repeats_kills_a_freeze_and_a_crash_of_the_server() {
    const EVENTS: u32 = 5000;
    const KEYS: u32 = 50;
    const ROUNDS: u32 = 10;
    let (server, stage) = (Postgres::private(), Stage::new(Kafka::shared(), 4, ""));
    let database = server.database();
    database.run(TOTALS);
    stage.rewrite(QUICK, &COUNTING.replace("once: true", "once: true\n      timeout: 2s"));
    // No slowness of the machine may use up a record's attempts.
    stage.project.append("    concurrency: 8\n    on_error: {attempts: 100}\n");
    database.declare_in(&stage.project);
    stage.project.run("database apply topology.yaml").succeeded();
    stage.project.run("topics apply topology.yaml").succeeded();

    let (names, progress, mut random) = (["a", "b"], stage.progress(), fastrand::Rng::with_seed(7));
    let (mut instances, mut sent) = (names.map(|name| stage.start(name)), Vec::new());
    for round in 0..ROUNDS {
        let (first, victim, before) = (round * EVENTS / ROUNDS, round as usize % 2, sent.len());
        for id in first..first + EVENTS / ROUNDS {
            sent.push(id);
            sent.extend((id % 10 == 9).then(|| random.u32(..=id)));
        }
        instances[victim].wait_for_log("task started", 1);
        let session = database.session();
        stage.send(sent[before..].iter().map(|id| Record::new((id % KEYS).to_string(), id.to_string())));
        let marks = || session.number("SELECT count(*) FROM processed_events");
        wait_until("the instances have begun on them", || marks() > first.into());
        match round {
            3 => {
                server.crash();
                server.start();
            }
            5 => server.restart(),
            7 => {
                instances[victim].freeze();
                progress.wait_until_settled(sent.len() as u64);
                instances[victim].thaw();
            }
            _ => {
                thread::sleep(Duration::from_millis(random.u64(..30)));
                instances[victim].kill9();
                instances[victim] = stage.start(names[victim]);
            }
        }
    }
    progress.wait_until_settled(sent.len() as u64);
    drop(instances);

    assert_eq!(causes(&stage), [""; 0]);
    assert_eq!(database.rows("SELECT total, count(*) FROM totals GROUP BY 1"), [format!("{}|{KEYS}", EVENTS / KEYS)]);
    // Each event was counted in its key's order, and each repeat has the first one's total.
    let mut written =
        Vec::from_iter(stage.outputs().iter().map(|it| serde_json::from_str::<[u32; 2]>(it.text()).unwrap()));
    written.sort_unstable();
    sent.sort_unstable();
    assert!(written == Vec::from_iter(sent.iter().map(|&id| [id, id / KEYS + 1])));
}

#[test]
fn every_type_goes_in_and_comes_back_and_a_repeat_has_it_from_the_mark() {
    // The type, the parameter, how the server prints it, and how it comes back.
    let types = [
        ("smallint", "-7", "-7", "-7"),
        ("integer", "value.whole", "3", "3"),
        ("bigint", "9223372036854775807", "9223372036854775807", "9223372036854775807"),
        ("numeric", "value.price", "12345678901234567890.004500", "12345678901234567890.004500"),
        ("numeric", "decimal('-0.00001')", "-0.00001", "-0.00001"),
        ("numeric", "100000000", "100000000", "100000000"),
        ("real", "0.1", "0.1", "0.1"),
        ("double precision", "2.5", "2.5", "2.5"),
        ("text", "value.sql", "é'); DROP TABLE things; --", r#""é'); DROP TABLE things; --""#),
        ("varchar(9)", "7", "7", r#""7""#),
        ("boolean", "true", "t", "true"),
        ("timestamptz", "value.at", "2026-03-01 09:00:00.25+00", r#""2026-03-01T09:00:00.25Z""#),
        ("timestamp", "timestamp(value.at)", "2026-03-01 09:00:00.25", r#""2026-03-01T09:00:00.25Z""#),
        ("date", "'1999-12-31'", "1999-12-31", r#""1999-12-31""#),
        ("uuid", "'A0EEBC999C0B4EF8BB6D6BB9BD380A11'", UUID, &format!("\"{UUID}\"")),
        ("json", "value.nested", r#"{"b":[1,4.50],"a":null}"#, r#"{"b":[1,4.50],"a":null}"#),
        ("jsonb", "[1, 'x']", r#"[1, "x"]"#, r#"[1, "x"]"#),
        ("bytea", r"b'\x00\xff'", r"\x00ff", r#""AP8=""#),
        ("text[]", "value.tags", r#"{"a,\"b\\",NULL,"NULL"}"#, r#"["a,\"b\\",null,"NULL"]"#),
        ("integer[]", "[]", "{}", "[]"),
        ("mood", "'glad'", "glad", r#""glad""#),
        ("integer", "value.?absent", "", "null"),
    ];
    const UUID: &str = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11";
    let list = |item: &dyn Fn(usize) -> String| Vec::from_iter((0..types.len()).map(item)).join(",");
    let (stage, database) = stage_with(
        &format!(
            "CREATE TYPE mood AS ENUM ('glad'); CREATE TABLE things ({})",
            list(&|at| format!("c{at} {}", types[at].0))
        ),
        &format!(
            "from: {{topic: '${{IN}}', event_id: key}}
steps:
  - postgres:
      once: true
      into: thing
      statements:
        - sql: INSERT INTO things VALUES ({}) RETURNING *
          params: [{}]
  - map: thing.rows[0]",
            list(&|at| format!("${}", at + 1)),
            list(&|at| format!("'({})'", types[at].1.replace('\'', "''")))
        ),
    );
    let value = r#"{"whole":3.0,"price":12345678901234567890.004500,"sql":"é'); DROP TABLE things; --",
        "at":"2026-03-01T10:00:00.25+01:00","nested":{"b":[1,4.50],"a":null},"tags":["a,\"b\\",null,"NULL"]}"#;
    stage.send([Record::new("k", value), Record::new("k", value)]);
    stage.drain().succeeded();
    assert_eq!(causes(&stage), [""; 0]);
    assert_eq!(database.rows("SELECT * FROM things"), [types.map(|it| it.2).join("|")]);
    let row = format!("{{{}}}", list(&|at| format!("\"c{at}\":{}", types[at].3)));
    assert_eq!(Vec::from_iter(stage.outputs().iter().map(Record::text)), [&row, &row]);
}

fn reserving(settings: &str) -> String {
    format!(
        "from: {{topic: '${{IN}}', event_id: value.id}}
on_error: {{attempts: 2, backoff: 1ms, breaker: off}}
steps:
  - postgres:
      {settings}
      into: taken
      statements:
        - sql: INSERT INTO orders VALUES ($1)
          params: value.id
        - sql: UPDATE totals SET total = total - $2 WHERE name = $1 AND total >= $2 RETURNING total
          for_each: value.items
          params: [item.sku, item.count]
          expect_rows: 1
  - map: '[value.id, taken.ok, taken.unmet, taken.statements[0].count, taken.count, taken.rows.map(it, it.total)]'"
    )
}

#[test]
fn an_unmet_expectation_rolls_back_and_is_an_answer_a_retry_or_a_dead_letter() {
    let order = |id: &str, tea: i32, mugs: i32| json!({"id": id, "items": [{"sku": "tea", "count": tea}, {"sku": "mug", "count": mugs}]});
    let schema = format!("{TOTALS}; INSERT INTO totals VALUES ('tea', 5), ('mug', 1); CREATE TABLE orders (id text)");
    let (stage, database) = stage_with(&schema, &reserving("once: true\n      on_unmet: result"));
    // By the time that `b` comes again, there are mugs for it.
    send(&stage, [order("a", 1, 1), order("b", 1, 1), order("c", 0, -3), order("b", 1, 1), order("a", 1, 1)]);
    send(&stage, [json!({"id": "d", "items": []})]);
    stage.drain().succeeded();
    let (a, b) = (json!(["a", true, null, 1, 2, [4, 0]]), json!(["b", false, 1, 0, 0, []]));
    let (c, d) = (json!(["c", true, null, 1, 2, [4, 3]]), json!(["d", true, null, 1, 0, []]));
    assert_eq!(outputs(&stage), [a.clone(), b.clone(), c, b, a, d]);

    for settings in ["once: true", "on_unmet: retry", "on_unmet: result"] {
        stage.rewrite("", &reserving(settings));
        database.declare_in(&stage.project);
        send(&stage, [order("e", 1, 9)]);
        stage.drain().succeeded();
    }
    let unmet = "statements[1]: `expect_rows` does not hold for 0 rows";
    assert_eq!(causes(&stage), [format!("invalid: {unmet}"), format!("transient: {unmet}")]);
    assert_eq!(outputs(&stage)[6..], [json!(["e", false, 1, 0, 0, []])]);
    assert_eq!(database.rows("SELECT * FROM totals ORDER BY 1"), ["mug|3", "tea|4"]);
    assert_eq!(database.rows("SELECT * FROM orders ORDER BY 1"), ["a", "c", "d"]);
    assert_eq!(database.rows("SELECT id FROM processed_events WHERE id !~ '/' ORDER BY 1"), ["a", "b", "c", "d"]);
}

#[test]
fn a_table_of_marks_that_another_program_has_filled_still_counts() {
    let schema = "CREATE SCHEMA old; CREATE TABLE seen (n int);
        CREATE TABLE old.\"Inbox\" (event_id bigint PRIMARY KEY, answer text, handler text NOT NULL);
        INSERT INTO old.\"Inbox\" VALUES (1, NULL, 'java')";
    let body = "from: {topic: '${IN}', event_id: value}
steps:
  - postgres:
      once: {table: 'old.\"Inbox\"', column: event_id, result: answer}
      statements: {sql: 'INSERT INTO seen VALUES ($1)', params: value}
      into: done
  - map: '[value, done.count]'";
    let (stage, database) = stage_with(schema, body);
    send(&stage, [json!(1), json!(2), json!("secret"), json!(2)]);
    let instance = stage.start("a");
    instance.wait_for_log("violates not-null constraint", 1);
    database.run("ALTER TABLE old.\"Inbox\" ALTER handler SET DEFAULT 'onceflow'");
    stage.progress().wait_until_settled(4);
    assert_eq!(outputs(&stage), [json!([1, 0]), json!([2, 1]), json!([2, 1])]);
    assert_eq!(causes(&stage), ["invalid: `once`: parameter $1: a value does not fit its type (SQLSTATE 22P02)"]);
    assert_eq!(database.rows("SELECT n FROM seen"), ["2"]);
}

#[test]
fn a_value_that_is_refused_is_one_dead_letter_that_does_not_show_it() {
    let schema = "CREATE TABLE people (name text UNIQUE DEFERRABLE INITIALLY DEFERRED, age int CHECK (age >= 0),
        born timestamptz, likes tsquery)";
    let body = "steps:
  - postgres:
      once: true
      statements:
        - sql: INSERT INTO people VALUES ($1, $2, $3, to_tsquery($4))
          params: [value.name, value.?age, value.?born, value.?likes]";
    let (stage, database) = stage_with(schema, body);
    let misfits = [
        (json!({"name": "b", "age": "secret"}), "parameter $2: a value does not fit its type (SQLSTATE 22P02)"),
        (json!({"name": "b", "age": 1.5}), "parameter $2: a value does not fit its type (SQLSTATE 22P02)"),
        (json!({"name": "b", "age": 1u64 << 40}), "parameter $2: a number is out of range (SQLSTATE 22003)"),
        (json!({"name": {"a": "secret"}}), "parameter $1: a map does not fit the type text"),
        (json!({"name": "secret\0"}), "parameter $1: a character is not allowed (SQLSTATE 22021)"),
        (json!({"name": "b", "born": "01/02/03"}), "parameter $3: this text does not fit the type timestamptz"),
        (json!({"age": 1}), "statements[0]: parameter $1: "),
        (json!({"name": "b", "age": -1}), "violated (SQLSTATE 23514), constraint people_age_check, table people"),
        (json!({"name": "secret"}), "violated (SQLSTATE 23505), constraint people_name_key, table people"),
        (json!({"name": "b", "likes": "secret & &"}), "a syntax error (SQLSTATE 42601)"),
    ];
    send(&stage, [json!({"name": "secret"})].into_iter().chain(misfits.iter().map(|it| it.0.clone())));
    let mut instance = stage.start("a");
    stage.progress().wait_until_settled(misfits.len() as u64 + 1);
    stage.send([Record::new("other", r#"{"name":"z"}"#)]);
    stage.progress().wait_until_settled(misfits.len() as u64 + 2);
    assert!(instance.terminate().success());

    let causes = causes(&stage);
    assert_eq!(causes.len(), misfits.len(), "{causes:#?}");
    for (cause, (_, expected)) in causes.iter().zip(misfits) {
        assert!(cause.starts_with("invalid: ") && cause.contains(expected) && !cause.contains("secret"), "{cause}");
    }
    assert!(!instance.log().contains("secret"));
    assert_eq!(database.rows("SELECT name FROM people ORDER BY 1"), ["secret", "z"]);
    assert_eq!(database.number("SELECT count(*) FROM processed_events"), 2);
}

#[test]
fn a_deadlock_and_a_time_out_are_transient() {
    let body = "on_error: {attempts: 1, breaker: off}
steps:
  - postgres:
      timeout: 3m
      statements:
        - sql: SELECT set_config('deadlock_timeout', '10ms', true)
        - sql: UPDATE totals SET total = total + 1 WHERE name = 'a'
        - sql: SELECT pg_advisory_xact_lock(1)
        - sql: UPDATE totals SET total = total + 1 WHERE name = 'b'
        - sql: SELECT set_config('statement_timeout', '10ms', true)
        - sql: SELECT pg_sleep(100)";
    let (stage, database) = stage_with(&format!("{TOTALS}; INSERT INTO totals VALUES ('a', 0), ('b', 0)"), body);
    let waiting = |count| {
        let sql =
            "SELECT count(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND datname = current_database()";
        wait_until("they wait for their locks", || database.number(sql) == count);
    };
    let (gate, rival) = (database.session(), database.session());
    gate.run("SELECT pg_advisory_lock(1)");
    rival.run("SET deadlock_timeout = '1h'; BEGIN; SELECT FROM totals WHERE name = 'b' FOR UPDATE");
    stage.send_under("k", [1]);
    let _instance = stage.start("a");
    waiting(1);
    let rival = thread::spawn(move || rival.run("SELECT FROM totals WHERE name = 'a' FOR UPDATE; COMMIT"));
    waiting(2);
    drop(gate);
    rival.join().unwrap();
    stage.send_under("k", [2]);
    stage.progress().wait_until_settled(2);
    let expected = ["statements[3]: a deadlock (SQLSTATE 40P01)", "statements[5]: timed out (SQLSTATE 57014)"];
    for (cause, expected) in causes(&stage).iter().zip(expected) {
        assert!(cause.starts_with(&format!("transient: {expected}")), "{cause}");
    }
    assert_eq!((stage.dead_letters().len(), database.number("SELECT sum(total) FROM totals")), (2, 0));
}

#[test]
fn an_error_that_other_records_do_not_meet_is_invalid_whatever_its_class() {
    let schema = "CREATE FUNCTION fail(state text) RETURNS int LANGUAGE plpgsql AS $$
        BEGIN IF state <> 'day' THEN RAISE 'no' USING ERRCODE = state; END IF; RETURN 1; END $$;
        CREATE TABLE day ()";
    // A missing table passes for one record's fault only once a record of another key has got through after it.
    for (sql, bad, state, keys) in [
        ("date_trunc($1, now())", "timezone", "0A000", ["k"; 3]),
        ("fail($1)", "08006", "08006", ["k"; 3]),
        ("$1::text::regclass", "night", "42P01", ["a", "b", "c"]),
    ] {
        let body = format!("steps: [postgres: {{statements: {{sql: 'SELECT {sql}', params: [value]}}}}]");
        let (stage, _database) = stage_with(schema, &body);
        stage
            .send(keys.iter().zip(["day", bad, "day"]).map(|(key, value)| Record::new(*key, json!(value).to_string())));
        stage.drain().succeeded();
        assert_eq!(outputs(&stage), ["day", "day"]);
        assert!(
            matches!(&causes(&stage)[..], [cause] if cause.starts_with("invalid") && cause.contains(state)),
            "{sql}"
        );
    }
}

#[test]
fn a_missing_table_is_an_outage_and_lost_marks_do_not_come_back_empty() {
    let (stage, database) = stage_with("", &format!("{COUNTING}\non_error: {{attempts: 1, breaker: off}}"));
    stage.send_under("k", [1]);
    let (instance, progress) = (stage.start("a"), stage.progress());
    instance.wait_for_log("42P01", 1);
    database.run(TOTALS);
    progress.wait_until_settled(1);

    database.run("ALTER TABLE processed_events RENAME TO moved");
    stage.send_under("k", [1, 2]);
    instance.wait_for_log("a table does not exist", 1);
    let refusals = || Postgres::shared().log().matches("EXPLAIN INSERT INTO \"processed_events\"").count();
    let before = refusals();
    wait_until("a new connection finds no table", || refusals() > before);
    database.run("ALTER TABLE moved RENAME TO processed_events");
    progress.wait_until_settled(3);
    assert_eq!(outputs(&stage), [json!([1, 1]), json!([1, 1]), json!([2, 2])]);
}

/// Passes everything on, but spoils the step's first `BEGIN` and hangs up before the reply to its first `COMMIT`.
/// `done` says that it has done each. Returns its port.
fn unreliable_proxy(port: u16, done: Arc<[AtomicBool; 2]>) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let own_port = listener.local_addr().unwrap().port();
    let pass_on = move |mut client: TcpStream| -> io::Result<()> {
        let (mut server, mut buffer) = (TcpStream::connect(("127.0.0.1", port))?, [0; 8192]);
        let (mut replies, mut back) = (server.try_clone()?, client.try_clone()?);
        thread::spawn(move || io::copy(&mut replies, &mut back));
        while let Ok(size @ 1..) = client.read(&mut buffer) {
            if buffer[..size].starts_with(b"Q\0\0\0\x15BEGIN READ WRITE") && !done[0].swap(true, Ordering::Relaxed) {
                buffer[5] = b'X';
            }
            if buffer[..size].ends_with(b"Q\0\0\0\x0bCOMMIT\0") && !done[1].swap(true, Ordering::Relaxed) {
                client.shutdown(Shutdown::Both)?;
            }
            server.write_all(&buffer[..size])?;
        }
        server.shutdown(Shutdown::Write)
    };
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let pass_on = pass_on.clone();
            thread::spawn(move || pass_on(client));
        }
    });
    own_port
}

#[test]
fn a_failed_begin_leaves_no_mark_and_a_commit_whose_reply_is_lost_is_settled_by_its_mark() {
    let (server, done) = (Postgres::shared(), Arc::<[AtomicBool; 2]>::default());
    let (stage, database) = (Stage::simple(&format!("{COUNTING}\non_error: {{attempts: 1}}")), server.database());
    // A sequence is not rolled back, so it tells whether the statement ran again.
    database.run(&format!("{TOTALS}; ALTER TABLE totals ADD runs serial"));
    let port = unreliable_proxy(server.port, Arc::clone(&done));
    let url = database.url.replace(&format!(":{}/", server.port), &format!(":{port}/"));
    Database { url, ..database.clone() }.declare_in(&stage.project);
    stage.send_under("k", [1, 2]);
    stage.drain().succeeded().saying("breaker open");
    assert!(done.iter().all(|done| done.load(Ordering::Relaxed)));
    assert_eq!(outputs(&stage), [json!([1, 1]), json!([2, 2])]);
    assert_eq!(database.rows("SELECT total, last_value FROM totals, totals_runs_seq"), ["2|2"]);
}

#[test]
fn tls_is_verified_and_no_password_is_shown() {
    let (server, stage, user) = (Postgres::shared(), Stage::simple(""), unique("user").replace('-', "_"));
    let database = server.database();
    database.run(&format!("CREATE USER {user} PASSWORD 'open/sesame'"));
    let body = "steps:
  - postgres: {statements: SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid(), into: it}
  - map: it.rows[0].ssl";
    let declare = |login: &str, mode: &str, rest: &str| {
        let url = format!("postgres://{user}{login}@127.0.0.1:{}/{}?sslmode={mode}", server.port, database.name);
        stage.rewrite("", body);
        stage.project.write("url", url);
        stage.project.append(&format!("databases:\n  main: {{url: '${{file:url}}', {rest}}}\n"));
    };
    let trusting = format!("ca_file: {}", server.authority.display());
    declare("", "verify-full", &format!("{trusting}, password: open/sesame"));
    stage.send_numbers([1]);
    assert!(!stage.drain().succeeded().stderr.contains("sesame"));
    assert_eq!(outputs(&stage), [json!(true)]);

    for (login, mode, rest, code, said) in [
        (":open%2Fsesame", "require", "", 0, ""),
        (":open%2Fsesame", "verify-full", "", 1, "certificate verify failed"),
        (":open%2Fsesame", &format!("verify-full&sslrootcert={}", server.authority.display()), "", 0, ""),
        (":open%2Fsesame", "disable", "", 1, "no encryption"),
        (":open%2Fsesame", "sometimes", "", 2, "expected a PostgreSQL URL"),
        (":shut-sesame", "verify-ca", &trusting, 1, "password authentication failed"),
    ] {
        declare(login, mode, rest);
        let run = stage.project.run("check topology.yaml --cluster").exited_with(code);
        let printed = run.stdout + &run.stderr;
        assert!(printed.contains(said) && !printed.contains("sesame"), "{printed}");
    }
    stage.send_numbers([2]);
    let instance = stage.start("a");
    instance.wait_for_log("password authentication failed", 1);
    assert!(!instance.log().contains("sesame"));
}

#[test]
fn check_prepares_every_statement() {
    let body = "steps:
  - postgres: {statements: [SELECT 1, SELECT nothing FROM totals]}
  - postgres: {statements: {sql: 'SELECT $1::int, $2::int', params: value}}
  - postgres: {statements: SELECT point '(1 2)'}
  - postgres: {statements: SELECT now() - now() AS span, into: it}
  - postgres: {statements: SELECT 1; SELECT 2}
  - postgres: {statements: SELECT 1, once: true}
  - postgres: {statements: SELECT 1, once: {table: totals, column: total}}
  - postgres: {statements: DELETE FROM totals}";
    let (stage, database) = stage_with(&format!("{TOTALS}; INSERT INTO totals VALUES ('a', 1)"), body);
    let run = stage.project.run("check topology.yaml --cluster").exited_with(1);
    let printed = run.stdout + &run.stderr;
    for said in [
        "steps[0].postgres: statements[1]: column \"nothing\" does not exist",
        "steps[1].postgres: statements[0]: it takes 2 parameters, and `params` has 1",
        "steps[2].postgres: statements[0]: invalid input syntax",
        "steps[3].postgres: statements[0]: column span has the type interval; cast it to text",
        "steps[4].postgres: statements[0]: cannot insert multiple commands",
        "steps[5].postgres: `once`, whose table `onceflow database apply` creates",
        "steps[6].postgres: `once`: there is no unique or exclusion constraint",
    ] {
        assert!(printed.contains(said), "{said}\n{printed}");
    }
    assert!(!printed.contains("steps[7]"), "{printed}");
    assert_eq!(database.number("SELECT count(*) FROM totals"), 1);
}

#[test]
fn the_table_of_marks_is_planned_applied_and_pruned() {
    let (stage, database) = stage_with(TOTALS, COUNTING);
    let run = |line: &str| stage.project.run(&format!("database {line} topology.yaml"));
    let planned = run("plan").succeeded().stdout;
    Postgres::shared().database().run(&planned);
    assert!(include_str!("../../docs/guides/write-to-postgresql.md").contains(&planned), "{planned}");
    assert_eq!(run("apply").succeeded().stdout, planned);
    assert_eq!(run("apply").succeeded().stdout, "");

    stage.send_under("k", [1, 2]);
    stage.drain().succeeded();
    database.run(
        "UPDATE processed_events SET processed_at = now() - interval '61 days' WHERE id = '1';
         INSERT INTO processed_events VALUES ('another.stage', '1', '1', NULL, '2000-01-01')",
    );
    run("prune --older-than 60d").exited_with(2);
    assert_eq!(run("prune --older-than 60d --yes").succeeded().stdout, "deleted 1 mark\n");
    stage.send_under("k", [1, 2]);
    stage.drain().succeeded();
    assert_eq!(outputs(&stage)[2..], [json!([1, 3]), json!([2, 2])]);
    assert_eq!(database.number("SELECT count(*) FROM processed_events"), 3);
}

#[test]
fn try_prints_the_statements_or_takes_scripted_results() {
    let body = COUNTING.replace("${IN}", "in").replace('\n', "\n    ");
    let topology = format!("name: t\ndatabases: {{main: '${{UNSET}}'}}\nstages:\n  s:\n    to: out\n    {body}\n");
    let project = Project::offline(&topology);
    let lines = |flags: &str, input: &str| {
        let printed = project.run_with_stdin(&format!("try topology.yaml --key 'k' {flags}"), input).succeeded().stdout;
        Vec::from_iter(printed.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()))
    };
    let call = lines("", "1").remove(0);
    assert_eq!((&call["outcome"], &call["params"]), (&json!("call"), &json!([["k"]])));
    assert!(call["sql"][0].as_str().unwrap().starts_with("INSERT INTO totals"));

    let replies = json!([{"sqlstate": "40P01"}, {"rows": [{"total": 7}]}, {"sqlstate": 23514}]);
    project.write("replies.json", replies.to_string());
    let printed = lines("--replies replies.json", "1\n1\n2");
    let outcomes = Vec::from_iter(printed.iter().map(|line| json!([line["outcome"], line["value"]])));
    assert_eq!(json!(outcomes), json!([["delivered", [1, 7]], ["delivered", [1, 7]], ["dead_letter", 2]]));
}

#[test]
fn the_recipe_for_debezium_upserts_and_deletes() {
    let recipes = crate::docs::blocks("docs/guides/recipes.md", "yaml");
    let recipe = recipes.iter().find_map(|it| it.split_once("  products:\n")).unwrap().1;
    let body =
        Vec::from_iter(recipe.lines().map(|line| &line[4..])).join("\n").replace("shop.public.products", "'${IN}'");
    // A condition may also pick the items of a list.
    let log = "\n        - {for_each: '[1, 2]', when: 'value.op == \"d\" && item > 1', sql: 'INSERT INTO log VALUES ($1)', params: item}";
    let tables =
        "CREATE TABLE products (id int PRIMARY KEY, price numeric, changed_at timestamptz); CREATE TABLE log (n int)";
    let (stage, database) = stage_with(tables, &(body + log));
    let columns = json!([
        {"field": "id", "type": "int32"},
        {"field": "price", "type": "bytes", "name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "2"}},
        {"field": "changed_at", "type": "int64", "name": "io.debezium.time.MicroTimestamp"},
    ]);
    let row_of = |field| json!({"field": field, "type": "struct", "optional": true, "fields": columns});
    let schema =
        json!({"type": "struct", "fields": [row_of("before"), row_of("after"), {"field": "op", "type": "string"}]});
    let row = |id: u8, price: &str| json!({"id": id, "price": price, "changed_at": 1_772_359_207_250_000_i64});
    let changes = [
        json!({"op": "r", "before": null, "after": row(1, "AQ==")}),
        json!({"op": "c", "before": null, "after": row(2, "AQ==")}),
        json!({"op": "u", "before": null, "after": row(1, "BOI=")}),
        json!({"op": "d", "before": row(2, "AQ=="), "after": null}),
        json!({"op": "t", "before": null, "after": null}),
    ];
    let key = json!({"schema": {"type": "int32"}, "payload": 1}).to_string();
    stage.send(changes.map(|payload| Record::new(&key, json!({"schema": schema, "payload": payload}).to_string())));
    stage.send([Record::tombstone(&key)]);
    stage.project.run("database apply topology.yaml").succeeded();
    stage.drain().succeeded();
    let rows = database.rows("SELECT id, price, changed_at AT TIME ZONE 'UTC' FROM products");
    assert_eq!(rows, ["1|12.50|2026-03-01 10:00:07.25"]);
    assert_eq!((database.rows("SELECT n FROM log"), causes(&stage).len()), (vec!["2".to_owned()], 1));
}
