//! Large values, in S3 and in a folder.

use std::fs;
use std::io::Write;
use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::support::http::Request;
use crate::support::s3::{Bucket, SECRET, web_server};
use crate::support::{Instance, Kafka, Project, QUICK, Record, Service, Stage, noise, wait_until};

const HEADER: &str = "x-claim-check";
const FROM: &str = "from: {topic: '${IN}', claim_check: big}";
const TO: &str = "to: {topic: '${OUT}', claim_check: {store: big, above: 100B}}";
const FOLDER: &str = "file://my objects";

/// Its file has the store `big`.
fn stage(store: &str, body: &str) -> Stage<'static> {
    let stage = Stage::simple("");
    stage.rewrite(QUICK, body);
    edit(&stage, |text| format!("{text}stores:\n  big: {store}\n"));
    stage
}

fn stage_with_folder(body: &str) -> Stage<'static> {
    let stage = stage(FOLDER, body);
    fs::create_dir(stage.project.path().join("my objects")).unwrap();
    stage
}

fn edit(stage: &Stage<'_>, change: impl Fn(String) -> String) {
    let text = fs::read_to_string(stage.project.path().join("topology.yaml")).unwrap();
    stage.project.write("topology.yaml", change(text));
}

fn name(value: &str) -> String {
    hex::encode(Sha256::digest(value))
}

/// As another program would write it.
fn reference(key: &str, value: &str) -> Record {
    Record::new(key, json!({"size": value.len(), "sha256": name(value)}).to_string()).with_header(HEADER, "1")
}

fn document(number: u32, length: usize) -> String {
    format!(r#"{{"n":{number},"text":"{}"}}"#, noise(length))
}

/// Puts it into the folder, and returns its record.
fn filed(stage: &Stage<'_>, key: &str, value: &str) -> Record {
    stage.project.write(&format!("my objects/{}", name(value)), value);
    reference(key, value)
}

/// The values, each fetched from the folder if it is a reference.
fn unfiled(stage: &Stage<'_>, records: &[Record]) -> Vec<String> {
    let object = |name: &str| fs::read_to_string(stage.project.path().join("my objects").join(name)).unwrap();
    let whole = |record: &Record| match record.header(HEADER) {
        Some(_) => object(record.json()["sha256"].as_str().unwrap()),
        None => record.text().to_owned(),
    };
    records.iter().map(whole).collect()
}

fn causes(stage: &Stage<'_>) -> Vec<String> {
    let letters = stage.dead_letters();
    assert!(letters.iter().all(|letter| letter.header("x-exception-class") == Some("invalid")), "{letters:?}");
    letters.iter().map(|letter| letter.header("x-ex-message").unwrap().to_owned()).collect()
}

fn lines(printed: &str) -> Vec<Value> {
    printed.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn a_value_of_20_mb_crosses_two_stages_on_topics_of_1_mb() {
    let (bucket, kafka) = (Bucket::existing(), Kafka::shared());
    let to = "to: {topic: '${OUT}', claim_check: big}";
    let stage = stage(&bucket.store("a/b"), &format!("{FROM}\nsteps: [{{set: {{n: value.n + 1}}}}]\n{to}"));
    let last = format!("{}.last", stage.name);
    let second = format!(
        "  second:\n    from: {{topic: '${{OUT}}', claim_check: big}}\n    steps: [{{set: {{n: value.n * 10}}}}]\n    \
         to: {{topic: {last}, claim_check: big}}\nstores:"
    );
    edit(&stage, |text| text.replace("stores:", &second));
    let limit = [("max.message.bytes", "1000000")];
    kafka.set_config(&stage.input, &limit);
    [&stage.output, &last].iter().for_each(|topic| kafka.create_topic(topic, 1, &limit));

    let text = noise(1_000_000).repeat(20);
    let large = |number| format!(r#"{{"n":{number},"text":"{text}"}}"#);
    let input = format!("{{\"n\":1}}\n{}\n{{\"n\":3}}\n", large(2));
    stage.project.run_with_stdin(&format!("send topology.yaml {} --key 'k'", stage.input), input).succeeded();
    stage.drain().succeeded();

    let [before, claimed, after] = &kafka.read_all(&last)[..] else { panic!("three records were sent") };
    assert_eq!((before.text(), after.text()), (r#"{"n":20}"#, r#"{"n":40}"#));
    assert!(before.headers.is_empty() && after.headers.is_empty());
    assert_eq!(claimed.headers, [(HEADER.to_owned(), Some(b"1".to_vec()))]);
    let (expected, name) = (large(30), name(&large(30)));
    let url = format!("s3://{}/a/b/{name}", bucket.name);
    assert_eq!(claimed.json(), json!({"url": url, "size": expected.len(), "sha256": name}));
    assert!(bucket.get(&format!("a/b/{name}")) == Some(expected));
}

#[test]
fn only_values_above_the_threshold_go_to_the_folder_and_all_keep_their_order_through_kills() {
    let stage = stage_with_folder(&format!("steps: [{{dedupe: {{id: value.n, for: 1h}}}}]\n{TO}"));
    let values = Vec::from_iter((100..400).map(|number| document(number, [81, 82, 3000][number as usize % 3])));
    assert!(values.iter().any(|value| value.len() == 100) && values.iter().any(|value| value.len() == 101));
    let progress = stage.progress();
    for instalment in values.chunks(100) {
        let (mut instance, before) = (stage.start("a"), progress.total());
        let twice = instalment.iter().flat_map(|value| [value; 2]);
        stage.send(twice.map(|value| Record::new(&value[5..7], value).with_header("trace", "t")));
        wait_until("some have settled", || progress.total() > before);
        instance.kill9();
    }
    stage.send([Record::tombstone("gone")]);
    stage.drain_as("a").succeeded();

    let mut outputs = stage.outputs();
    assert_eq!(outputs.pop().unwrap().value, None);
    assert_eq!(unfiled(&stage, &outputs), values);
    for (record, value) in outputs.iter().zip(&values) {
        assert_eq!((record.header(HEADER).is_some(), record.header("trace")), (value.len() > 100, Some("t")));
    }
}

#[test]
fn every_element_and_emitted_record_is_stored_for_itself() {
    let emit = "{emit: {topic: '${OUT}', claim_check: {store: big, above: 0B}}}";
    let stage = stage_with_folder(&format!("steps: [{emit}, {{explode: value}}]\n{TO}"));
    let elements = [document(1, 200), document(2, 0), document(3, 200), document(1, 200)];
    let list = format!("[{}]", elements.join(","));
    stage.send([Record::new("k", &list)]);
    stage.drain().succeeded();
    assert_eq!(unfiled(&stage, &stage.outputs()), [&[list][..], &elements].concat());
}

#[test]
fn retries_and_dead_letters_carry_the_reference_and_a_replay_fetches_it() {
    for envelope in ["off", "json"] {
        let is_mended = Arc::new(AtomicBool::new(false));
        let works = Arc::clone(&is_mended);
        let service = Service::new(move |call| if call.id == 2 || works.load(SeqCst) { 200 } else { 503 });
        let on_error = format!(
            "on_error: {{attempts: 1, retry: [50ms], breaker: off, dead_letter: {{envelope: {envelope}}}, \
             compensate: {{topic: '${{OUT}}.undo', value: value.n}}}}"
        );
        let from = "from: {topic: '${IN}', claim_check: big, event_id: value.n}";
        let stage = stage_with_folder(&format!("{from}\n{}\n{TO}\n{on_error}", service.steps("value.n")));
        let values = [document(1, 5000), document(2, 5000)];
        let sent = values.each_ref().map(|value| filed(&stage, "k", value));
        service.stall(|call| call.id == 1 && call.earlier == 1);
        stage.send(&sent);
        let mut instance = stage.start("a");
        service.wait_for_calls(1, 2);
        let retry = stage.kafka.read_all(&stage.tier(1)).remove(0);
        assert_eq!((&retry.value, retry.header(HEADER)), (&sent[0].value, Some("1")));
        service.release();
        stage.progress().wait_until_settled(2);

        let letter = stage.dead_letters().remove(0);
        assert_eq!(letter.header("x-event-id"), Some("1"));
        match envelope {
            "off" => assert_eq!((&letter.value, letter.header(HEADER)), (&sent[0].value, Some("1"))),
            _ => assert_eq!(letter.header(HEADER), None, "an envelope is no reference"),
        }
        let undo = stage.kafka.read_all(&format!("{}.undo", stage.output)).remove(0);
        assert_eq!((undo.text(), undo.header(HEADER)), ("1", None));
        is_mended.store(true, SeqCst);
        stage.project.run("dlt replay topology.yaml --yes --include-compensated --wait").succeeded();
        assert!(instance.terminate().success());
        assert_eq!(unfiled(&stage, &stage.outputs()), [values[1].clone(), values[0].clone()]);
    }
}

#[test]
fn an_object_that_is_missing_altered_or_elsewhere_is_invalid() {
    let bucket = Bucket::existing();
    let stage = stage(&bucket.store("ours"), FROM);
    let [missing, altered, longer, theirs, sound] = [1, 2, 3, 4, 5].map(|number| document(number, 50));
    bucket.put(&format!("ours/{}", name(&altered)), &document(9, 50));
    bucket.put(&format!("ours/{}", name(&longer)), &document(3, 51));
    bucket.put(&format!("theirs/{}", name(&theirs)), &theirs);
    bucket.put(&format!("ours/{}", name(&sound)), &sound);
    let outside = |url: String, sha256: String| {
        let value = json!({"url": url, "size": theirs.len(), "sha256": sha256});
        Record::new("k", value.to_string()).with_header(HEADER, "1")
    };
    stage.send([
        reference("k", &missing),
        reference("k", &altered),
        reference("k", &longer),
        outside(format!("s3://{}/theirs/{}", bucket.name, name(&theirs)), name(&theirs)),
        outside(String::new(), format!("../theirs/{}", name(&theirs))),
        Record::new("k", reference("k", &sound).text()).with_header(HEADER, "2"),
        reference("k", &sound),
    ]);
    stage.drain().succeeded();

    let expected = ["is missing", "checksum", "another size", "is missing", "is no reference", "format version"];
    let causes = causes(&stage);
    assert!(causes.len() == 6 && causes.iter().zip(expected).all(|(cause, part)| cause.contains(part)), "{causes:?}");
    let [whole] = &stage.outputs()[..] else { panic!("one is sound") };
    assert_eq!((whole.text(), whole.header(HEADER)), (sound.as_str(), None));
}

#[test]
fn a_stage_without_a_claim_check_refuses_a_reference() {
    let stage = Stage::simple("steps: [{filter: has(value.n)}]");
    stage.send([reference("k", &document(1, 50))]);
    stage.drain().succeeded();
    assert_eq!(causes(&stage), ["its value is in an object store; set `from.claim_check`"]);
}

/// Starts an instance whose store fails for `cause`, and sees that nothing settles.
fn wait_out(stage: &Stage<'_>, cause: &str) -> Instance {
    let instance = stage.start("a");
    instance.wait_for_log("breaker open", 1);
    assert!(instance.log().contains(cause), "{}", instance.log());
    assert!(stage.outputs().is_empty() && stage.dead_letters().is_empty());
    instance
}

fn finish(stage: &Stage<'_>, mut instance: Instance, count: u64) -> Vec<Record> {
    stage.progress().wait_until_settled(count);
    assert!(instance.terminate().success() && !instance.log().contains(SECRET));
    assert_eq!(stage.dead_letters(), []);
    stage.outputs()
}

#[test]
fn a_writer_waits_for_a_store_that_cannot_be_reached() {
    let bucket = Bucket::existing();
    let stage = stage(&bucket.store(""), TO);
    let values = [document(1, 200), document(2, 0), document(3, 200)];
    stage.send(values.iter().map(|value| Record::new("k", value)));
    bucket.set_reachable(false);
    let instance = wait_out(&stage, "store `big`");
    bucket.set_reachable(true);
    let whole = |record: &Record| match record.json()["sha256"].as_str() {
        Some(name) => bucket.get(name).unwrap(),
        None => record.text().to_owned(),
    };
    assert_eq!(Vec::from_iter(finish(&stage, instance, 3).iter().map(whole)), values);
}

#[test]
fn a_reader_waits_for_a_bucket_that_is_missing() {
    let (bucket, value) = (Bucket::missing(), document(1, 200));
    let stage = stage(&bucket.store("p"), FROM);
    stage.send([reference("k", &value)]);
    let instance = wait_out(&stage, "NoSuchBucket");
    assert!(stage.project.run("check topology.yaml --cluster").exited_with(1).stdout.contains("NoSuchBucket"));
    // The object must be there by the time that the bucket is.
    drop(instance);
    bucket.put(&format!("p/{}", name(&value)), &value);
    assert_eq!(finish(&stage, stage.start("a"), 1)[0].text(), value);
}

/// The tests' S3 server has no rights for single objects, so this one is scripted.
#[test]
fn one_objects_403_is_its_records_own() {
    let values = [1, 2, 3].map(|number| document(number, 200));
    let (listener, known) = (TcpListener::bind("127.0.0.1:0").unwrap(), values.clone());
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let Some(request) = Request::read(&stream) else { continue };
            let (status, body) = match known.iter().position(|value| request.path().ends_with(&name(value))) {
                Some(1) => (403, "<Error><Code>AccessDenied</Code></Error>"),
                Some(at) => (200, known[at].as_str()),
                None if request.target.contains("list-type") => (200, "<ListBucketResult></ListBucketResult>"),
                None => (404, "<Error><Code>NoSuchKey</Code></Error>"),
            };
            let head = "Connection: close\r\nETag: \"1\"\r\nLast-Modified: Thu, 01 Jan 2026 00:00:00 GMT";
            _ = write!(stream, "HTTP/1.1 {status} \r\n{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len());
        }
    });
    let stage =
        stage(&format!("{{url: 's3://b', endpoint: '{endpoint}', access_key_id: a, secret_access_key: s}}"), FROM);
    stage.send(["a", "b", "c"].iter().zip(&values).map(|(key, value)| reference(key, value)));
    stage.drain().succeeded();
    assert_eq!(Vec::from_iter(stage.outputs().iter().map(Record::text)), [&values[0], &values[2]]);
    assert_eq!(causes(&stage), ["store `big`: it answered 403 Forbidden (AccessDenied)"]);
}

#[test]
fn readers_and_writers_wait_for_a_folder_that_is_missing() {
    let value = document(1, 200);
    for (body, record) in [(FROM, reference("k", &value)), (TO, Record::new("k", &value))] {
        let stage = stage_with_folder(body);
        let [folder, unmounted] = ["my objects", "unmounted"].map(|name| stage.project.path().join(name));
        filed(&stage, "k", &value);
        fs::rename(&folder, &unmounted).unwrap();
        stage.send([record]);
        let instance = wait_out(&stage, "does not exist");
        fs::rename(&unmounted, &folder).unwrap();
        assert_eq!(unfiled(&stage, &finish(&stage, instance, 1)), [value.as_str()]);
    }
}

#[test]
fn an_endpoint_that_is_not_the_stores_is_an_outage() {
    let (bucket, value) = (Bucket::existing(), document(1, 200));
    bucket.put(&format!("p/{}", name(&value)), &value);
    let stage = stage(&bucket.store("p"), FROM);
    stage.project.run("topics apply topology.yaml").succeeded();
    stage.send([reference("k", &value)]);
    let path_too_many = format!("{}/{}", bucket.endpoint, bucket.name);
    for (endpoint, cause) in [(web_server(404), "404"), (web_server(200), "no S3 server"), (path_too_many, "404")] {
        let (right, wrong) = (format!("'{}'", bucket.endpoint), format!("'{endpoint}'"));
        edit(&stage, |text| text.replace(&right, &wrong));
        let refused = stage.project.run("check topology.yaml --cluster").exited_with(1).stdout;
        assert!(refused.contains("store `big`") && refused.contains(cause), "{refused}");
        assert!(wait_out(&stage, cause).terminate().success());
        edit(&stage, |text| text.replace(&wrong, &right));
    }
    assert_eq!(finish(&stage, stage.start("a"), 1)[0].text(), value);
}

#[test]
fn readers_and_writers_wait_at_a_mount_point_without_its_volume() {
    let value = document(1, 200);
    for (body, record) in [(FROM, reference("k", &value)), (TO, Record::new("k", &value))] {
        let stage = stage_with_folder(body);
        let [folder, volume] = ["my objects", "volume"].map(|name| stage.project.path().join(name));
        if body == FROM {
            filed(&stage, "k", &value);
        }
        stage.project.run("topics apply topology.yaml").succeeded();
        stage.project.run("check topology.yaml --cluster").succeeded();
        stage.drain_as("a").succeeded();
        fs::rename(&folder, &volume).unwrap();
        fs::create_dir(&folder).unwrap();
        stage.send([record]);
        assert!(
            stage.project.run("check topology.yaml --cluster").exited_with(1).stdout.contains("may not be mounted")
        );
        let send = format!("send topology.yaml {}", if body == FROM { &stage.input } else { &stage.output });
        stage.project.run_with_stdin(&send, document(1, 600_000)).exited_with(1).saying("may not be mounted");
        let instance = wait_out(&stage, "may not be mounted");
        // This fails if anything was written to the mount point.
        fs::rename(&volume, &folder).unwrap();
        assert_eq!(unfiled(&stage, &finish(&stage, instance, 1)), [value.as_str()]);
    }
}

#[test]
fn check_asks_the_store_and_nothing_shows_a_secret() {
    let bucket = Bucket::existing();
    let mut stage = stage(&bucket.store("p"), &format!("{FROM}\n{TO}"));
    // The file's endpoint and key count, and not these.
    let other = Bucket::missing();
    other.set_reachable(false);
    stage.project = stage.project.with_env("AWS_ENDPOINT_URL_S3", &other.endpoint).with_env("AWS_SESSION_TOKEN", "x");
    stage.project.run("topics apply topology.yaml").succeeded();
    let check = || stage.project.run("check topology.yaml --cluster");
    assert!(!check().succeeded().stdout.contains("`above`"));
    edit(&stage, |text| text.replace("100B", "2MB"));
    assert!(check().succeeded().stdout.contains("set `claim_check.above` well below"));

    edit(&stage, |text| text.replace(SECRET, &format!("not-{SECRET}")));
    let refused = check().exited_with(1);
    assert_eq!(refused.stdout.matches("SignatureDoesNotMatch").count(), 1, "{}", refused.stdout);
    let sent = stage.project.run_with_stdin(&format!("send topology.yaml {}", stage.input), document(1, 600_000));
    stage.send([reference("k", "1")]);
    let log = wait_out(&stage, "403").log();
    let graph = stage.project.run("graph topology.yaml").succeeded().stdout;
    for shown in [refused.stdout, refused.stderr, sent.exited_with(1).saying("403").stderr, log, graph] {
        assert!(!shown.contains(SECRET), "{shown}");
    }
}

#[test]
fn send_stores_a_large_value_and_tail_and_try_fetch_it() {
    let stage = stage_with_folder(&format!("{FROM}\nsteps: [{{map: size(value.text)}}]"));
    let (large, input) = (document(1, 600_000), &stage.input);
    let values = format!("{large}\n{}", document(2, 1000));
    stage.project.run_with_stdin(&format!("send topology.yaml {input}"), &values).succeeded();
    let sent = stage.kafka.read_all(input);
    assert_eq!(Vec::from_iter(sent.iter().map(|record| record.header(HEADER))), [Some("1"), None]);

    let printed = |line: &str| stage.project.run(line).succeeded();
    let values_of = |line: &str| Vec::from_iter(lines(&printed(line).stdout).iter().map(|it| it["value"].clone()));
    let tail = format!("tail topology.yaml {input}");
    assert!(values_of(&tail) == lines(&values) && !printed(&tail).stdout.contains(HEADER));
    assert_eq!(values_of("try topology.yaml --live"), [600_000, 1000]);

    fs::remove_file(stage.project.path().join("my objects").join(name(&large))).unwrap();
    let expired = printed(&tail).saying("is missing").stdout;
    assert_eq!(lines(&expired)[0]["value"], sent[0].json());
}

#[test]
fn send_does_not_store_a_reference() {
    let stage = stage_with_folder("to: {topic: '${OUT}', claim_check: {store: big, above: 0B}}");
    stage.kafka.create_topic(&stage.output, 1, &[]);
    let record = filed(&stage, "k", "7");
    let line = json!({"value": record.json(), "headers": [{"name": HEADER, "value": "1"}]}).to_string();
    stage.project.run_with_stdin(&format!("send topology.yaml {} --records", stage.output), line).succeeded();
    assert_eq!(unfiled(&stage, &stage.outputs()), ["7"]);
}

#[test]
fn cases_need_no_store_and_see_whole_values() {
    let project = Project::offline(
        "name: t
stores: {big: '${UNSET}'}
stages:
  a: {from: in, to: {topic: mid, claim_check: {store: big, above: 0B}}}
  b: {from: {topic: mid, claim_check: big}, steps: [{map: value.n}], to: out}",
    );
    let cases = "cases:
  - name: it crosses
    steps:
      - send: {value: {n: 7}}
      - expect:
          - output: {topic: mid, value: {n: 7}, headers: {x-claim-check: null}}
          - output: {topic: out, value: 7}";
    project.write("topology.test.yaml", cases);
    project.run("test topology.yaml").succeeded();
    let first = project.run_with_stdin("try topology.yaml --stage a", r#"{"n":7}"#).succeeded().stdout;
    assert_eq!(lines(&first)[0]["value"], json!({"n": 7}));
}

#[test]
fn mistakes_are_named() {
    let check = |store: &str, stages: &str| {
        Project::offline(&format!("name: t\nstores:\n  big: {store}\nstages: {{{stages}}}")).run("check topology.yaml")
    };
    let writer = "a: {from: in, to: {topic: mid, claim_check: big}}";
    check("{url: 'file://objects', endpoint: '${UNSET:-}'}", writer).succeeded();
    for (store, message) in [
        ("gs://bucket", "expected a store's URL"),
        ("s3://bucket/a/../b", "expected a store's URL"),
        ("{url: 's3://b', endpoint: 'localhost:9000'}", "expected a server's URL"),
        ("{url: 's3://b', endpoint: 'http://user:word@localhost'}", "expected a server's URL"),
        ("{url: 's3://b', region: EU West}", "expected a region"),
        ("{url: 's3://b', access_key_id: a}", "half of the credentials"),
        (r#"{url: 's3://b', access_key_id: "a\nb", secret_access_key: c}"#, "expected a key"),
        ("{url: 'file://objects', region: eu}", "the store is a folder"),
    ] {
        check(store, writer).exited_with(2).saying(message);
    }
    for (stages, message) in [
        ("a: {from: in, to: {topic: out, claim_check: bigg}}", "did you mean `big`?"),
        ("a: {from: in, to: {topic: out, claim_check: {store: big, above: 1GiB}}}", "32"),
        (&format!("{writer}, b: {{from: mid, to: out}}"), "add `claim_check: big` to its `from`"),
        ("a: {from: {topic: in, claim_check: big}, to: out, on_error: {compensate: {topic: undo}}}", "a `value`"),
    ] {
        check("s3://b", stages).exited_with(2).saying(message);
    }
}
