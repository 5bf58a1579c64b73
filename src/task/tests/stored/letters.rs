//! Every form of a dead letter, in every envelope. `ops/dead_letters/original.rs` reads them back.

use bumpalo::Bump;

use super::super::{NOW_MS, header, record};
use super::{line, rig};
use crate::base::record::{Header, Record};
use crate::format::codec::Catalog;
use crate::format::registry::{Purpose, Resolver};
use crate::stored::headers::Past;
use crate::stored::replay::Correction;
use crate::task::dead_letter::DeadLetterWriter;
use crate::task::report::FailureReport;
use crate::task::{Context, DeadLetterForm, Effects, Failure, TopicRules};
use crate::tests::compatibility::golden;

fn written(envelope: &str, variant: &str) -> String {
    let (settings, form) = match variant {
        "redacted" => (", redact: true", DeadLetterForm::Whole),
        "spring" => (", headers: spring", DeadLetterForm::Whole),
        "pointer" => ("", DeadLetterForm::Pointer),
        "bare pointer" => ("", DeadLetterForm::BarePointer),
        _ => ("", DeadLetterForm::Whole),
    };
    let rig = rig(&format!("from: in, on_error: {{dead_letter: {{envelope: {envelope}{settings}}}}}"));
    let headers = [header("n", b"\0\xff"), Header { name: b"none", value: None }];
    let whole = Record { key: Some(b"\xff"), headers: &headers, ..record("oops") };
    let record = &if variant == "tombstone" { Record { value: None, timestamp: None, ..whole } } else { whole };
    let (task, failure) = (&rig.driver.task().id, &Failure::invalid("steps[0].require", "no"));
    let mut report = FailureReport {
        stage: &task.stage,
        source: &task.partition,
        record,
        failure,
        attempts: 1,
        past: Past::default(),
        event_id: None,
        now_ms: NOW_MS,
    };
    let mut compensation = None;
    if variant == "replayed" {
        report.past = Past { replays: 2, correction: Some(Correction::of(record)), ..Past::default() };
        (report.event_id, compensation) = (Some(&b"\xfe\xff"[..]), Some("failed: no such field".to_owned()));
    }

    let (arena, rules) = (Bump::new(), vec![TopicRules::NONE; task.stage.outputs.len()]);
    let (mut catalog, mut resolver) = (Catalog::default(), Resolver::new(None, Purpose::DryRun));
    loop {
        let context = Context {
            arena: &arena,
            now_ms: NOW_MS,
            catalog: &catalog,
            tables: &[],
            rules: &rules,
            missing_topics: &[],
            verdicts: None,
        };
        let mut effects = Effects::default();
        match (DeadLetterWriter { task, record, report, compensation: compensation.clone(), context })
            .write(form, &mut effects)
        {
            Ok(_) => return line(&format!("{envelope} {variant}"), &effects.get(0)),
            Err(need) => catalog.learn(&need, resolver.answer(&need).unwrap()),
        }
    }
}

#[test]
fn every_form_is_written_as_the_golden_file() {
    let variants = ["whole", "tombstone", "replayed", "spring", "redacted", "pointer", "bare pointer"];
    let lines = ["off", "json", "avro"].map(|envelope| variants.map(|variant| written(envelope, variant)).concat());
    golden::hold("dead-letter-forms-v1.tsv", &lines.concat());
}
