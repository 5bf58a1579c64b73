//! The web console in headless Chromium, which `tests/console/visit.mjs` drives.

use std::process::Command;

use crate::support::{Admin, Instance, Record, Stage};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const TOKEN: &str = "correct-horse-battery";
const MARKUP: &str = "<img src=x onerror='window.ran=1'><script>window.ran=1</script>";

#[track_caller]
fn visit(scenario: &str, instance: &Instance) {
    let mut command = Command::new(format!("{ROOT}/scripts/node-tools"));
    command.args(["node", &format!("{ROOT}/tests/console/visit.mjs"), scenario, &Admin::of(instance).url]);
    let mut browser = Instance::spawn(command.env("TOKEN", TOKEN).env("MARKUP", MARKUP));
    assert!(browser.wait().success(), "the visit failed");
}

#[test]
fn an_operator_finds_replays_and_discards_letters_and_sees_markup_as_text() {
    let stage = Stage::simple("steps: [{require: {that: value.n < 0, message: the bad deploy <b>refuses</b> it}}]");
    let marked = format!(r#"{{"n":9007199254740993,"note":"{MARKUP}","turn":"a{}b"}}"#, '\u{202e}');
    stage.send([
        Record::new(MARKUP, &marked).with_header(MARKUP, MARKUP),
        Record::new("k", r#"{"n":1}"#),
        Record::new("k", r#"{"n":2}"#),
        Record::new("broken", MARKUP),
    ]);
    stage.drain_as("a").succeeded();

    stage.rewrite("", "");
    stage.set_admin("{listen: '127.0.0.1:0'}");
    let mut instance = stage.start("a");
    visit("look", &instance);
    assert!(instance.terminate().success());

    stage.rewrite("", "");
    stage.set_admin(&format!("{{listen: '127.0.0.1:0', token: {TOKEN}}}"));
    let instance = stage.start("a");
    visit("operate", &instance);

    let outputs = stage.outputs();
    assert_eq!(Vec::from_iter(outputs.iter().map(Record::text)), [&marked, r#"{"n":1}"#, r#"{"n":2}"#]);
    assert!(!instance.log().contains(TOKEN) && !instance.log().contains("onerror"));
}
