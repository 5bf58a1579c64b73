//! `define`, `include`, merge keys and nested variables.

use std::path::Path;

use super::{STAGE, assert_one_mistake, load};
use crate::plan::Plan;
use crate::steps::http::Http;
use crate::topology::{Mistakes, Reach, compile, json_schema};

fn with_steps(define: &str, steps: &str) -> String {
    format!("{STAGE}    steps: {steps}\ndefine:\n{define}")
}

/// The first is the topology file.
fn load_files(files: &[(&str, &[u8])]) -> Result<Plan, Mistakes> {
    let folder = tempfile::tempdir().unwrap();
    for (name, bytes) in files {
        let path = folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, bytes).unwrap();
    }
    let (text, path) = (str::from_utf8(files[0].1).unwrap(), folder.path().join(files[0].0));
    compile(text, &path, Default::default(), Reach::Cluster, &Default::default())
}

/// For each mistake: its message, and then `file:line:column` of each place that it points to.
fn places(loaded: Result<Plan, Mistakes>) -> Vec<String> {
    let mistakes = loaded.unwrap_err();
    let place =
        |file: &str, line, column| format!(" {}:{line}:{column}", Path::new(file).file_name().unwrap().display());
    let shown = mistakes.to_string();
    let lines = mistakes.located().map(|at| {
        assert!(at.related.iter().all(|it| shown.contains(it.label)), "{shown}");
        let related = String::from_iter(at.related.iter().map(|it| place(&it.file, it.line, it.column)));
        format!("{}{}{related}", at.message, place(&at.file, at.line, at.column))
    });
    lines.collect()
}

/// All that recognises the steps after an edit.
fn identity(text: &str) -> String {
    let plan = load(text).unwrap();
    let steps = plan.stages.iter().flat_map(|stage| &stage.steps).map(|step| {
        let keying = step.needs().time.and_then(|timing| timing.keying.as_ref().map(|it| it.hash.clone()));
        format!("{} {:?} {keying:?}\n", step.label, step.fingerprint.as_ref().map(|it| &it.hashes))
    });
    let tables = plan.stages.iter().flat_map(|stage| &stage.tables).map(|table| table.expressions.text.clone());
    steps.chain(tables).collect()
}

#[test]
fn a_move_into_define_is_no_edit_and_a_change_there_is_one() {
    let steps = "[key: $0, http: 'http://a/{$1}', lookup: {table: rates, key: key, into: rate},
      state: {time: $2, next: 1}, join: {with: {topic: b, key: $3, time: $4}, within: 1m, into: other}]";
    let file = |steps: &str, define: &str, parts: &[String]| {
        let text = with_steps(define, steps) + "tables: {rates: {topic: rates, key: $5}}";
        parts.iter().enumerate().fold(text, |text, (at, part)| text.replace(&format!("${at}"), part))
    };
    let expressions = Vec::from_iter((0..6).map(|at| format!("value.a{at} + value.b")));
    let defined = |expressions: &[String]| {
        let define = String::from_iter(expressions.iter().enumerate().map(|(at, it)| format!("  d{at}: {it}\n")));
        let names = Vec::from_iter((0..6).map(|at| format!("d{at}")));
        identity(&file("[steps: all]", &format!("{define}  all: [steps: inner]\n  inner: {steps}\n"), &names))
    };
    let plain = identity(&file(steps, "", &expressions));
    assert_eq!(defined(&expressions), plain);
    for at in 0..6 {
        let mut edited = expressions.clone();
        edited[at] = "value.edited".into();
        assert_ne!(defined(&edited), plain, "{at}");
    }
}

#[test]
fn a_name_is_written_out_as_one_operand_and_only_where_it_is_a_name() {
    let define = "  url: key\n  sum: value.a + i\n  a: value.?a\n  noted: |-\n    value.x || value.y // why\n  inside: 1 in value.l\n";
    let call = |body: &str| {
        identity(&with_steps(define, &format!("[let: {{i: 1}}, http: {{url: 'http://a', body: '{body}'}}]")))
    };
    for (short, long) in [
        ("url.encode(url)", "url.encode(key)"),
        ("sum * 2", "(value.a + i) * 2"),
        ("value.l.map(i, sum)", "value.l.map(i, value.a + i)"),
        ("value.l.map(i, inside, sum)", "value.l.map(i, 1 in value.l, value.a + i)"),
        ("[value.l.all(i, inside), cel.bind(i, url, i)]", "[value.l.all(i, 1 in value.l), cel.bind(i, key, i)]"),
        (
            "a.orValue(value.sum) + value.?sum.orValue(\"sum\")",
            "value.?a.orValue(value.sum) + value.?sum.orValue(\"sum\")",
        ),
        ("noted && !inside", "(value.x || value.y) && !(1 in value.l)"),
    ] {
        assert_eq!(call(short), call(long));
    }
}

#[test]
fn a_header_from_a_defined_variable_counts_as_a_secret() {
    let text =
        with_steps("  a: env.SET\n  b: a + key\n  unused: env.UNSET", "[http: {url: 'http://a', headers: {x-b: b}}]");
    let plan = load(&text).unwrap();
    assert!(plan.stages[0].steps[0].as_kind::<Http>().unwrap().headers[0].1.reads_env());
}

#[test]
fn a_mistake_in_a_definition_points_there_and_to_its_uses() {
    let found = |define, steps| places(load(&with_steps(define, steps)));
    assert_eq!(
        found("  a: 1 + valu.x\n  b: 2 * a\n  c: [filter: b > 1]", "[steps: c]"),
        ["unknown name `valu` t.yaml:8:10 t.yaml:9:10 t.yaml:10:15 t.yaml:6:20"]
    );
    assert_eq!(found("  a: value.x + 1", "[filter: a * a > nope]"), ["unknown name `nope` t.yaml:6:29"]);
    assert_eq!(
        found("  a: nope(1)", "[key: a, map: a]"),
        ["unknown function `nope` t.yaml:8:6 t.yaml:6:18 t.yaml:6:26"]
    );
}

#[test]
fn definitions_that_cannot_work_are_refused() {
    for (define, steps, words) in [
        ("  a: a + 1", "[]", "`a` names itself |"),
        ("  a: b\n  b: c\n  c: a", "[key: a]", "`a` names itself, through `b`, `c`"),
        ("  a: [steps: b]\n  b: [steps: a]", "[steps: a]", "`a` names itself, through `b`"),
        ("  a: 1) + (2", "[key: a * 2]", "8:"),
        ("  a: {b: 1}", "[]", "one expression, or a list of steps"),
        ("  a: [fliter: x]", "[]", "did you mean `filter`?"),
        ("  value: 1", "[]", "`value` is taken"),
        ("  item: 1", "[]", "`item` is taken"),
        ("  a: 1", "[let: {a: 2}]", "taken by a definition"),
        ("  a: 1", "[map: 'value.l.map(a, a)']", "a variable that `define` does not have"),
        ("  it: 1", "[]", "`it` is taken"),
        ("  a: b", "[map: 'value.l.map(a, a)']", "`a` is taken by a definition"),
        ("  a: b", "[map: 'value.l.map((a), a)']", "`a` is taken by a definition"),
        ("  a: b", "[map: 'cel.bind(a, 2, a)']", "`a` is taken by a definition"),
        ("  a: b", "[map: 'value.l.all(i, a, a > i)']", "`a` is taken by a definition"),
        ("  a: b\n  c: value.transformMap(k, a, k)", "[]", "`a` is taken by a definition"),
        ("  a: sha256(it)", "[key: a(value.c)]", "definitions take no arguments"),
        ("  clean: []", "[use: clean]", "`- steps: clean`"),
        ("  a: 1", "[steps: a]", "it is no list"),
        ("  clean: []", "[steps: claen]", "did you mean `clean`?"),
        ("  clean: []", "[filter: clean]", "`- steps: clean`"),
        ("  clean: []", "[{steps: clean, key: key}]", "are in one step"),
        ("  total: 1", "[key: TOTAL]", "did you mean `total`?"),
        ("  a: 1 +\u{a0}2", "[]", "8:9: the expression has a no-break space"),
        ("  total: 1", "[key: totl]", "did you mean `total`?"),
    ] {
        assert_one_mistake(&with_steps(define, steps), &[words]);
    }
}

#[test]
fn definitions_that_grow_without_bound_are_refused() {
    let tower = |first: &str, next: &str, levels: usize| {
        let level = |at: usize| format!("  a{at}: {}\n", next.replace('$', &format!("a{}", at - 1)));
        format!("  a0: {first}\n{}", String::from_iter((1..levels).map(level)))
    };
    let long = format!("'\"{}\"'", "x".repeat(2000));
    assert_one_mistake(&with_steps(&tower(&long, "$ + $", 30), "[key: a29]"), &["limit of 16 KiB"]);
    assert_one_mistake(&with_steps(&tower("[key: key]", "[steps: $, steps: $]", 30), "[]"), &["at most 200 steps"]);
    assert_one_mistake(&with_steps(&tower("1", "$", 100), "[]"), &["deeper than 32"]);
    load(&with_steps(&tower("[]", "[steps: $, steps: $, steps: $]", 30), "[steps: a29]")).unwrap();
    let heavy = format!("  a: [remove: {}]", "x".repeat(900_000));
    let found = places(load(&with_steps(&heavy, &format!("[{}]", "steps: a, ".repeat(10)))));
    assert!(found.len() == 1 && found[0].contains("limit of 8 MiB"), "{found:?}");
}

#[test]
fn included_files_add_their_names_however_they_were_saved() {
    let main = format!("{STAGE}    steps: [steps: priced]\ninclude: [lib/a.yaml, lib/more/b.yaml]\n");
    let a = b"include: more/../more/b.yaml\nx-note: 1\ndefine: {priced: [lookup: {table: rates, key: id, into: r}, emit: {topic: '${file:out}'}]}";
    let b = "define:\n  id: value.id\ntables:\n  rates: ${file:topic}\n";
    let load = |b: &[u8]| {
        let others = [("lib/more/b.yaml", b), ("lib/more/topic", b"fx"), ("lib/out", b"copies")];
        load_files(&[&[("t.yaml", main.as_bytes()), ("lib/a.yaml", &a[..])][..], &others].concat()).unwrap()
    };
    let stage = load(b.as_bytes()).stages.remove(0);
    assert!(stage.tables[0].topic == "fx" && stage.outputs.contains(&"copies".to_owned()));
    let windows = format!("\u{feff}{}", b.replace('\n', "\r\n"));
    for saved in [windows.clone().into_bytes(), windows.encode_utf16().flat_map(u16::to_le_bytes).collect()] {
        assert_eq!(load(&saved).stages[0].version, stage.version);
    }
    assert_ne!(load(b.replace("value.id", "value.no").as_bytes()).stages[0].version, stage.version);
}

#[test]
fn a_mistake_in_an_included_file_points_there_and_to_the_other_place() {
    let main = format!("{STAGE}include: a.yaml\ndefine: {{a: 1}}\ntables: {{t: x}}\n");
    for (included, start, end) in [
        ("define: {a: 2}", "`a` is given twice", "a.yaml:1:10 t.yaml:7:10"),
        ("\ntables: {t: y}", "`t` is given twice", "a.yaml:2:10 t.yaml:8:10"),
        ("stages: {}", "`stages` is not a key of an included file", "a.yaml:1:1 t.yaml:6:10"),
        ("include: t.yaml", "the files include each other in a loop", "a.yaml:1:10 t.yaml:6:10"),
        ("include: no.yaml", "cannot read", "a.yaml:1:10 t.yaml:6:10"),
        ("define: [", "not valid YAML", "t.yaml:6:10"),
        ("", "the file is empty", "a.yaml:1:1 t.yaml:6:10"),
    ] {
        let found = places(load_files(&[("t.yaml", main.as_bytes()), ("a.yaml", included.as_bytes())]));
        assert!(found.len() == 1 && found[0].starts_with(start) && found[0].ends_with(end), "{found:?}");
    }
}

#[test]
fn a_mapping_s_own_keys_win_over_merged_ones_and_then_the_first() {
    let text = "name: t\nx-a: &a {workers: 2, to: a}\nx-b: &b {workers: 3, concurrency: 4, from: in}
stages: {s: {to: own, <<: [*a, *b]}}";
    let stage = load(text).unwrap().stages.remove(0);
    assert_eq!((stage.workers, stage.concurrency, stage.outputs[1].as_str()), (2, 4, "own"));
    assert_one_mistake(&format!("{STAGE}    x-a: 1"), &["not a key of a stage"]);
}

#[test]
fn an_override_keeps_the_place_of_the_merged_key() {
    let steps = "[let: {a: 1, <<: {rate: 1, a: 3, fee: rate * 100}, z: fee, rate: 2}]";
    let plan = load(&format!("{STAGE}    steps: {steps}")).unwrap();
    let mut names = plan.stages[0].steps[0].names.clone();
    names.sort_by_key(|(_, slot)| *slot);
    assert_eq!(Vec::from_iter(names.iter().map(|(name, _)| name.as_str())), ["a", "rate", "fee", "z"]);
    assert!(load(&format!("{STAGE}    steps: [let: {{<<: {{a: nope}}, a: 1}}]")).is_ok());
}

#[test]
fn a_variable_in_a_string_is_refused_as_a_key_and_is_a_warning_elsewhere() {
    let file = |source: &str| with_steps("  secret: '\"${SET:-s3cret}\"'", &format!("[key: '{source}']"));
    assert_one_mistake(&file(r#"hmacSha256("${SET}", key)"#), &["6:30", "`${SET}`", "`env.NAME`"]);
    assert_one_mistake(&file("hmacSha256(secret, key)"), &["`${SET:…}`", "`env.NAME`"]);
    let warnings = load(&file(r#""${SET}" + key"#)).unwrap().warnings;
    assert!(matches!(&warnings[..], [only] if only.fix.contains("`env.NAME`")), "{warnings:?}");
    assert!(load(&file(r#"hmacSha256(env.SET, "$" + key) // "${SET}""#)).unwrap().warnings.is_empty());
}

#[test]
fn a_quoted_bool_as_a_condition_is_told_to_drop_its_quotes() {
    assert_one_mistake(&format!("{STAGE}    steps: [filter: \"true\"]"), &["| drop the quotes"]);
}

#[test]
fn the_schema_checks_the_steps_of_a_definition() {
    let schema = jsonschema::validator_for(&json_schema()).unwrap();
    let file =
        |step: &str| serde_json::json!({"name": "t", "x-a": 1, "stages": {}, "define": {"a": "1", "b": [{step: "c"}]}});
    assert!(schema.is_valid(&file("steps")) && !schema.is_valid(&file("stpes")));
}

#[test]
fn a_default_may_hold_variables() {
    let from = |topic: &str| STAGE.replace("from: in", &format!("from: {topic}"));
    let plan = load(
        &(from("${NO:-${EMPTY:-a}.${NO:-b}}.c")
            + "    group: ${SET:-${NO}}\n    steps: [http: '${NO:-${NO:-http://a}}/{key}']"),
    )
    .unwrap();
    assert_eq!((plan.stages[0].source.topics[0].name.as_str(), plan.stages[0].group.as_str()), ("a.b.c", "a: [b"));
    assert_one_mistake(&from("${NO:-${OTHER}}"), &["OTHER is not set"]);
    assert_one_mistake(&from("${NO:-${OTHER}"), &["is not closed"]);
    assert_one_mistake(&from(&("${NO:-".repeat(9999) + &"}".repeat(9999))), &["deeper than 16"]);
    for written in ["$TOPIC", "$TOPIC.v1", "$(TOPIC)", "'%TOPIC%'"] {
        assert_one_mistake(&from(written), &["write `${TOPIC}`"]);
    }
    assert_one_mistake(&format!("{STAGE}kafka: {{brokers: $BROKERS}}"), &["write `${BROKERS}`"]);
}

#[test]
fn a_space_that_is_none_is_named_unless_it_is_in_a_value() {
    assert_one_mistake(&STAGE.replace("from: ", "from:\u{a0}"), &["4:10", "no-break space (U+00A0)"]);
    assert_one_mistake(&STAGE.replace("  s:", "\u{2003}\u{2003}s:"), &["3:1", "U+2003"]);
    assert_one_mistake(&STAGE.replace("to: ", "to:\u{200b} "), &["5:8", "invisible"]);
    assert_one_mistake(&format!("{STAGE}    steps:\n      -\u{a0}key: key"), &["7:8", "U+00A0"]);
    load(&format!("{STAGE}    group: 'a:\u{a0}b' # c:\u{a0}d\n")).unwrap();
    assert_one_mistake(&format!("```yaml\n{STAGE}```"), &["Markdown"]);
    load(&format!("{STAGE}    group: a:\u{a0}b\n")).unwrap();
}
