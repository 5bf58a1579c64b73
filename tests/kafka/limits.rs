//! Each stated limit that needs no server, tried at its figure and past it, under caps on memory and CPU time.

use serde_json::json;

use crate::support::Project;

/// 1 GiB and a minute, which is many times what any of these takes, and the stack of a worker's thread.
const CAPS: &str = "ulimit -d 1048576; ulimit -t 60; ulimit -s 2048";
const MIB: usize = 1 << 20;

/// `try` in a project with the file `input`.
struct Trial {
    project: Project,
    line: &'static str,
}

/// What the refusal says, the largest size that passes, sizes that do not, and the trial of a size.
/// Where it takes seconds to reach a limit, the first size is a smaller one.
type Limit = (&'static str, usize, &'static [usize], fn(usize) -> Trial);

impl Trial {
    fn with_file(self, name: &str, contents: impl AsRef<[u8]>) -> Trial {
        self.project.write(name, contents);
        self
    }

    fn with_input(self, input: impl AsRef<[u8]>) -> Trial {
        self.with_file("input", input)
    }

    fn with_replies(self, replies: String) -> Trial {
        Trial { line: "try topology.yaml input --replies replies", ..self }.with_file("replies", replies)
    }

    /// The mistake, or the dead letter.
    fn refusal(self) -> Option<String> {
        let mut instance = self.project.start_after(CAPS, self.line);
        let (status, log) = (instance.wait(), instance.log());
        assert!(matches!(status.code(), Some(0..=2)), "{status}");
        let letter = log.lines().find(|line| line.starts_with(r#"{"outcome":"dead_letter""#));
        let error = letter.map(|line| line.rsplit_once(r#""error":"#).unwrap().1.to_owned());
        if status.success() { error } else { Some(log) }
    }
}

fn assert_hold(limits: &[Limit]) {
    let mut faults = Vec::new();
    for &(words, admitted, refused, trial) in limits {
        faults.extend(trial(admitted).refusal().map(|refusal| format!("{words}: at {admitted}: {refusal:.600}")));
        for &size in refused {
            let refusal = trial(size).refusal().unwrap_or_else(|| "it passes".to_owned());
            faults.extend((!refusal.contains(words)).then(|| format!("{words}: at {size}: {refusal:.600}")));
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

fn file(topology: &str) -> Trial {
    Trial { project: Project::offline(topology), line: "try topology.yaml input" }.with_input("{}")
}

fn stage(keys: &str) -> Trial {
    file(&format!("name: t\nstages: {{s: {{{keys}}}}}\n"))
}

fn steps(steps: &str) -> Trial {
    stage(&format!("from: in, to: out, steps: [{steps}]"))
}

fn expression(source: &str) -> Trial {
    steps(&format!("map: '[{source}]'"))
}

fn on_error(keys: &str) -> Trial {
    stage(&format!("from: in, to: out, steps: [http: 'http://pay/'], on_error: {{{keys}}}"))
}

fn aggregate(keys: &str) -> Trial {
    let trial = steps(&format!("aggregate: {{{keys}}}"));
    Trial { line: "try topology.yaml input --key 1", ..trial }
}

fn writing(format: &str, schema: impl AsRef<[u8]>) -> Trial {
    stage(&format!("from: in, to: {{topic: out, format: {format}, schema: schema}}")).with_file("schema", schema)
}

/// A Protobuf option of a type that holds itself.
fn with_option(rest: &str) -> Trial {
    let declared = "import 'google/protobuf/descriptor.proto'; message M { optional M a = 1; }
        extend google.protobuf.FileOptions { optional M a = 5000; }";
    writing("protobuf", format!("{declared} option (a){rest};"))
}

fn text(bytes: usize) -> String {
    format!("\"{}\"", "a".repeat(bytes))
}

fn zeros(count: usize) -> String {
    format!("{{\"n\":[{}0]}}", "0,".repeat(count - 1))
}

fn text_and_zeros(count: usize) -> String {
    format!("{{\"text\":{},\"all\":{}}}", text(MIB), zeros(count))
}

fn nested(open: &str, core: &str, close: &str, depth: usize) -> String {
    [&open.repeat(depth), core, &close.repeat(depth)].concat()
}

fn joined(count: usize, item: impl Fn(usize) -> String) -> String {
    Vec::from_iter((0..count).map(item)).join(", ")
}

/// With spaces at its end.
fn padded(text: &str, bytes: usize) -> String {
    text.to_owned() + &" ".repeat(bytes - text.len())
}

#[test]
fn a_record_past_a_limit_is_a_dead_letter_that_names_it() {
    assert_hold(&[
        ("limit of 32 MiB", 1, &[32 * MIB - 1], |bytes| steps("map: 1").with_input(text(bytes))),
        ("limit of 32 MiB", 1, &[MIB], |bytes| expression(&joined(32, |_| "value".into())).with_input(text(bytes))),
        ("limit of 128 levels", 128, &[129, 100_000], |depth| {
            steps("map: 1").with_input(nested("{\"a\":", "1", "}", depth))
        }),
        ("limit of 128 levels", 128, &[129], |depth| steps(&joined(depth, |_| "map: [value]".into())).with_input("1")),
        ("limit of 1000000 elements", 999_999, &[1_000_000], |count| steps("map: 1").with_input(zeros(count))),
        ("limit of 10000 records", 10_000, &[10_001], |count| {
            steps("explode: value.n, filter: false").with_input(zeros(count))
        }),
        ("limit of 10000 records", 20, &[1000], |count| {
            steps("let: {n: value.n}, explode: n, explode: n, explode: n, filter: false").with_input(zeros(count))
        }),
        ("outputs pass the limit of 64 MiB", 1, &[10_000], |count| {
            steps("let: {whole: value}, explode: value.all.n, map: whole").with_input(text_and_zeros(count))
        }),
        ("more than 1024 bytes", 1024, &[1025], |bytes| {
            stage("from: {topic: in, event_id: value}, to: out, steps: [dedupe: {for: 1h}]").with_input(text(bytes))
        }),
        ("the URL has over 16 KiB", 16_373, &[16_374, MIB], |bytes| {
            steps("http: 'http://pay/{value}'").with_input(text(bytes))
        }),
        ("over 16 KiB", 16_384, &[16_385], |bytes| {
            steps("http: {url: 'http://pay/', headers: {a: value}}").with_input(text(bytes))
        }),
        ("limit of 64 MiB", 1, &[10_000], |count| {
            steps("let: {whole: value}, explode: value.all.n, http: {url: 'http://pay/', body: whole}")
                .with_input(text_and_zeros(count))
        }),
        ("requests and answers pass the limit of 64 MiB", 2, &[10_000], |count| {
            let replies = format!("{{\"body\": {}, \"times\": \"always\"}}", text(MIB / 4));
            steps("explode: value.n, http: {url: 'http://pay/', into: reply}")
                .with_input(zeros(count))
                .with_replies(replies)
        }),
        ("limit of 60 kB", 59_900, &[60_000], |bytes| aggregate("fields: {a: last(value)}").with_input(text(bytes))),
        ("limit of 3000 open sessions", 2, &[3001], |count| {
            aggregate("time: timestamp(value), window: {session: 1ms}, grace: 1d, fields: {n: count()}")
                .with_input(String::from_iter((1..=count).map(|second| format!("{second}\n"))))
        }),
    ]);
}

#[test]
fn an_expression_past_a_limit_is_refused_with_its_figure() {
    assert_hold(&[
        ("limit of 10000000 units", 300, &[310, 100_000], |count| {
            expression("value.all.n.all(a, !value.text.contains(\"b\"))").with_input(text_and_zeros(count))
        }),
        ("limit of 64 MiB", 1, &[100_000], |bytes| {
            expression(r#"size(value.replace("a", value).replace("a", value))"#).with_input(text(bytes))
        }),
        ("limit of 16 KiB", 16_382, &[16_383, 500_000], |bytes| expression(&padded("value", bytes))),
        ("limit of 100 levels", 90, &[101, 8000], |depth| expression(&nested("(", "value", ")", depth))),
        ("limit of 100 levels", 90, &[101, 8000], |terms| {
            expression(&format!("value{}", "+1".repeat(terms))).with_input("1")
        }),
        ("limit of 1000 digits", 999, &[1000, 999_999_999], |exponent| {
            expression("decimal(value)").with_input(format!("1e{exponent}"))
        }),
        ("limit of 32 levels", 32, &[33, 5000], |depth| {
            expression(&format!(r#""a".matches("{}")"#, nested("(", "a", ")", depth)))
        }),
        ("limit of 32 levels", 32, &[33], |depth| {
            expression(r#""a".matches(value)"#).with_input(nested("(", "a", ")", depth).replacen('(', "\"(", 1) + "\"")
        }),
        ("limit of 4 MiB", 2, &[1000], |count| expression(&format!(r#""a".matches("((a{{1000}}){{{count}}}){{9}}")"#))),
        ("limit of 256 KiB", 2, &[1000], |count| {
            expression(r#""a".matches(value)"#).with_input(format!("\"(a{{1000}}){{{count}}}\""))
        }),
        ("at most 1024 bytes", 1024, &[1025], |bytes| expression(r#""a".matches(value)"#).with_input(text(bytes))),
        ("from 0 to 100", 100, &[101, usize::MAX], |places| {
            expression("value.format([0.5])").with_input(format!("\"%.{places}f\""))
        }),
        ("years 1 to 9999", 253_402_300_799, &[253_402_300_800], |second| {
            expression("timestamp(value)").with_input(second.to_string())
        }),
        ("292 years", 2_562_047, &[2_562_048], |hours| {
            expression("duration(value)").with_input(format!("\"{hours}h\""))
        }),
    ]);
}

#[test]
fn a_topology_past_a_limit_is_refused_with_its_figure() {
    assert_hold(&[
        ("limit of 1 MiB", MIB, &[MIB + 1], |bytes| {
            file(&padded("name: t\nstages: {s: {from: in, to: out}}\n", bytes))
        }),
        ("deeper than 64 levels", 59, &[60, 200, 100_000], |depth| {
            steps(&format!("map: {}", nested("[", "1", "]", depth)))
        }),
        ("deeper than 64 levels", 59, &[60, 100_000], |depth| {
            file(&format!(
                "name: t\nstages:\n s:\n  from: in\n  to: out\n  steps:\n  - map:\n    {}1",
                "- ".repeat(depth)
            ))
        }),
        ("limit of 8 MiB", 3, &[60], |doublings| {
            let lists = joined(doublings, |at| format!("&a{} [*a{at}, *a{at}]", at + 1));
            steps(&format!("map: [&a0 1, {lists}]"))
        }),
        ("up to 64 letters", 64, &[65], |letters| {
            file(&format!("name: {}\nstages: {{s: {{from: in, to: out}}}}", text(letters)))
        }),
        ("at most 200 steps", 200, &[201, 10_000], |count| steps(&joined(count, |_| "explode: '[1]'".into()))),
        ("at most 500 stages", 1, &[501, 10_000], |count| {
            file(&format!("name: t\nstages: {{{}}}", joined(count, |at| format!("s{at}: {{from: a{at}, to: b{at}}}"))))
        }),
        ("249", 249, &[250], |letters| stage(&format!("from: in, to: {}", text(letters)))),
        ("to 10000", 10_000, &[10_001, usize::MAX], |calls| {
            stage(&format!("from: in, to: out, concurrency: {calls}, steps: [http: 'http://pay/']"))
        }),
        ("to 100", 100, &[101], |attempts| on_error(&format!("attempts: {attempts}"))),
        ("at most 9 retry tiers", 9, &[10], |tiers| {
            on_error(&format!("retry: [{}]", joined(tiers, |at| format!("{}s", at + 1))))
        }),
        ("to 30d", 30, &[31, usize::MAX], |days| on_error(&format!("retry: {days}d"))),
        ("to 5m", 300, &[301], |seconds| steps(&format!("http: {{url: 'http://pay/', timeout: {seconds}s}}"))),
        ("to 32.0 MiB", 32, &[33, usize::MAX], |size| {
            steps(&format!("http: {{url: 'http://pay/', max_reply: {size}MiB}}"))
        }),
        ("more than 1500 windows", 1500, &[1501], |size| {
            aggregate(&format!("window: {{hopping: {{size: {size}s, every: 1s}}}}, fields: {{n: count()}}"))
        }),
        ("at most 200 fields", 200, &[201], |count| {
            aggregate(&format!("fields: {{{}}}", joined(count, |at| format!("n{at}: count()"))))
        }),
    ]);
}

#[test]
fn a_schema_past_a_limit_is_refused_with_its_figure() {
    assert_hold(&[
        ("limit of 8 MiB", 100, &[8 * MIB + 1], |bytes| {
            writing("avro", padded(r#"{"type":"map","values":"int"}"#, bytes))
        }),
        ("limit of 8 MiB", 100, &[8 * MIB + 1], |bytes| writing("protobuf", padded("message M {}", bytes))),
        ("limit of 8 MiB", 100, &[8 * MIB + 1], |bytes| writing("json_schema", padded("{}", bytes))),
        ("limit of 64 levels", 63, &[65, 127], |depth| {
            writing("avro", nested(r#"{"type":"map","values":"#, r#""int""#, "}", depth))
        }),
        ("nest", 31, &[32, 100_000], |depth| writing("protobuf", nested("message M {", "", "}", depth))),
        ("limit of 127 levels", 126, &[127, 100_000], |depth| {
            writing("json_schema", nested(r#"{"items":"#, "{}", "}", depth))
        }),
        ("limit of 64 levels", 64, &[65, 100_000], |depth| {
            with_option(&format!("= {{{}}}", nested("a <", "", ">", depth - 1)))
        }),
        ("limit of 64 levels", 64, &[65, 100_000], |depth| with_option(&format!("{} = {{}}", ".a".repeat(depth)))),
        ("1 to 512 bytes", 512, &[513], |bytes| {
            writing("avro", format!(r#"{{"type":"record","name":{},"fields":[]}}"#, text(bytes)))
        }),
        ("limit of 250000 types", 10, &[250_000], |count| {
            let symbols = joined(count, |at| format!("\"s{at}\""));
            writing("avro", format!(r#"{{"type":"enum","name":"E","symbols":[{symbols}]}}"#)).with_input("\"s0\"")
        }),
        ("limit of 1000 digits", 999, &[1000, 999_999_999], |exponent| {
            writing("avro", r#"{"type":"bytes","logicalType":"big-decimal"}"#).with_input(format!("1e{exponent}"))
        }),
        ("limit of 200 files", 3, &[201], |count| {
            let importing = |at: usize| if at < count { format!("import '{at}.proto';") } else { String::new() };
            let first = writing("protobuf", importing(0) + "message M {}");
            (0..count).fold(first, |trial, at| trial.with_file(&format!("{at}.proto"), importing(at + 1)))
        }),
        ("units of work", 2, &[60], |letters| {
            writing("json_schema", json!({"not": {"pattern": "^(a|a(?=a)|aa)+\\1b$"}}).to_string())
                .with_input(text(letters))
        }),
        ("768 KiB of stack", 1, &[128], |depth| {
            let mut chain = json!({"$ref": "#/$defs/0", "$defs": {"200": {"items": {"$ref": "#"}}}});
            for at in 0..200 {
                chain["$defs"][at.to_string()] =
                    json!({"anyOf": [{"type": "null"}, {"$ref": format!("#/$defs/{}", at + 1)}]});
            }
            writing("json_schema", chain.to_string()).with_input(nested("[", "", "]", depth) + "\n1")
        }),
    ]);
}

#[test]
fn a_file_past_its_limit_is_refused_even_if_it_has_no_end() {
    let endless = |line| Trial { line, ..steps("http: 'http://pay/'") }.refusal().unwrap();
    for (line, words) in [
        ("check /dev/zero", "limit of 1 MiB"),
        ("try topology.yaml /dev/zero", "limit of 256 MiB"),
        ("try topology.yaml input --replies /dev/zero", "limit of 1 MiB"),
    ] {
        assert!(endless(line).contains(words), "{line}");
    }
    assert_hold(&[
        ("limit of 1 MiB", MIB, &[MIB + 1], |bytes| {
            let cases = padded("cases: [{name: a, steps: [send: {value: 1}, expect: {output: {value: 1}}]}]\n", bytes);
            Trial { line: "test topology.yaml", ..steps("map: value") }.with_file("topology.test.yaml", cases)
        }),
        ("deeper than 64 levels", 10, &[100_000], |depth| {
            steps("http: 'http://pay/'").with_replies(format!("{{\"body\": {}}}", nested("[", "", "]", depth)))
        }),
    ]);
}

#[test]
fn an_array_of_small_values_takes_little_more_memory_than_its_text() {
    // The first ends the run, and by then the array has been checked and cut.
    let trial = stage("from: in, to: out").with_input(format!("[{}0]", "0,".repeat(4 * MIB)));
    let mut instance =
        trial.project.start_after(&format!("{CAPS}; ulimit -d 150000"), "try topology.yaml input --records");
    assert_eq!(instance.wait().code(), Some(1));
    assert!(instance.log().contains("line 1"));
}
