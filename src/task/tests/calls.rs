use std::collections::BTreeSet;

use super::rig::{CALL, Rig, answer, header_of, status};
use crate::base::record::NextOffset;
use crate::plan::Reply;

fn call(settings: &str) -> Rig {
    Rig::new(&format!("steps:\n  - http: {{{settings}}}\non_error: {{attempts: 1, retry: 1s}}"))
}

#[test]
fn calls_overtake_each_other_but_records_settle_in_sequence() {
    let mut rig = Rig::calling("");
    rig.serve(|_| None).send("a", 0).send("b", 1).send("a", 2).send("", 3);
    assert_eq!(rig.urls(), ["a/0", "b/1"], "a key has one call at a time");
    rig.answer("b/1", status(200)).expect(&[]);
    assert_eq!(rig.driver.task().position().next, NextOffset(0));
    rig.answer("a/0", status(200)).expect(&["0 delivered", "1 delivered"]);
    rig.answer("a/2", status(200)).expect(&["2 delivered", "3 invalid: a part of the URL is null"]);
}

#[test]
fn concurrency_bounds_the_calls_in_flight_and_null_keys_share_none() {
    let mut rig = Rig::new("concurrency: 3\nsteps: [http: 'http://pay/{value}']");
    rig.serve(|_| None);
    (0..5).for_each(|value| _ = rig.send("", value));
    assert_eq!(rig.urls(), ["0", "1", "2"]);
    assert_eq!(rig.answer("1", status(200)).urls(), ["0", "1", "2", "3"]);
}

#[test]
fn later_steps_see_the_reply() {
    let steps =
        "[http: {url: 'http://pay/', into: r, accept: 404}, map: '[r.status, r.headers.?etag.orValue(null), r.body]']";
    let replies = [
        (
            answer(200, &[("content-type", "application/problem+JSON; q=1")], r#"{"p":4.50}"#),
            r#"[200,null,{"p":4.50}]"#,
        ),
        (answer(404, &[("content-type", "text/html"), ("etag", "e")], "1"), r#"[404,"e","1"]"#),
        (answer(200, &[], "[1]"), "[200,null,[1]]"),
        (answer(200, &[], "ok"), r#"[200,null,"ok"]"#),
        (status(204), "[204,null,null]"),
    ];
    for (reply, value) in replies {
        let mut rig = Rig::new(&format!("steps: {steps}"));
        assert_eq!(rig.serve(move |_| reply.clone()).send("k", 1).lines, [format!("out k {value}")]);
    }
}

#[test]
fn a_reply_decides_the_class() {
    let outcome = |settings: &str, reply: Option<Reply>| {
        call(&format!("url: 'http://pay/', into: r, {settings}")).serve(move |_| reply.clone()).send("k", 1).outcomes()
    };
    let (late, refused) = (Some(Reply::Unknown("late".into())), Some(Reply::Unsent("refused".into())));
    let malformed = answer(200, &[("content-type", "application/json")], "{");
    let running = answer(409, &[("retry-after", "1")], "");
    for reply in [408, 429, 500, 503].map(status).into_iter().chain([late.clone(), refused.clone(), malformed, running])
    {
        assert_eq!(outcome("", reply), ["0 tier 1"]);
    }
    assert_eq!(outcome("", answer(403, &[("retry-after", "1")], "")), ["0 tier 1"]);
    assert_eq!(outcome("method: POST", status(303)), ["0 delivered"]);
    for code in [302, 303, 400, 403, 404, 409, 422] {
        assert_eq!(outcome("", status(code)), [format!("0 invalid: the service answered {code}")]);
    }
    assert_eq!(outcome("accept: [503]", status(503)), ["0 delivered"]);

    let in_doubt = "0 transient: late; the call may have taken effect, and is not idempotent";
    assert_eq!(outcome("idempotent: false", late), [in_doubt]);
    assert_eq!(outcome("idempotent: false", refused), ["0 tier 1"]);
    for code in [408, 425, 429, 503] {
        assert_eq!(outcome("idempotent: false", status(code)), ["0 tier 1"]);
    }
    for code in [500, 502, 504, 507, 599] {
        assert!(outcome("idempotent: false", status(code))[0].ends_with("is not idempotent"), "{code}");
    }
}

#[test]
fn a_409_is_transient_only_after_an_unknown_outcome() {
    let late = Some(Reply::Unknown("late".into()));
    for (on_error, first, last) in [
        ("", late.clone(), "0 delivered"),
        ("", status(500), "0 delivered"),
        ("attempts: 1, retry: [1s, 1s]", late, "0 delivered"),
        ("", status(429), "0 invalid: the service answered 409"),
    ] {
        let (mut rig, mut replies) = (Rig::calling(on_error), [first, status(409), status(200)].into_iter());
        assert_eq!(rig.serve(move |_| replies.next().unwrap()).send("k", 1).wait(9000).outcomes().pop().unwrap(), last);
    }
}

#[test]
fn record_data_stays_inside_its_part_of_the_url() {
    let url = |key: &str| {
        let mut rig = call("url: 'http://pay/a/{key}/b?q={key}'");
        let outcome =
            rig.offer(crate::base::record::Record { key: Some(key.as_bytes()), ..super::record("1") }).outcomes();
        rig.urls().first().map_or(outcome.concat(), |url| url.to_string())
    };
    assert_eq!(url("../x?y#z@\\ é"), "a/..%2Fx%3Fy%23z%40%5C%20%C3%A9/b?q=..%2Fx%3Fy%23z%40%5C%20%C3%A9");
    assert_eq!(url("%2e"), "a/%252e/b?q=%252e");
    for key in ["", ".", ".."] {
        assert_eq!(url(key), "0 invalid: a segment of the URL's path would be empty, `.` or `..`");
    }
    assert_eq!(url(&"x".repeat(20_000)), "0 invalid: the URL has over 16 KiB");
    assert!(call("url: 'http://pay/.{value}'").send("k", r#"".""#).calls.is_empty());
}

#[test]
fn record_data_cannot_add_a_header() {
    let mut rig = call("url: 'http://pay/', headers: {X-Who: value}");
    rig.send("k", r#""a\r\nx-admin: 1""#).expect(&["0 invalid: header x-who has a control character, or over 16 KiB"]);
    rig.send("k", "null").send("k", 7);
    assert_eq!([0, 1].map(|at| header_of(&rig.calls[at].1, "x-who")), [None, Some("7")]);
}

#[test]
fn a_body_is_json_unless_it_is_text_or_bytes() {
    for (body, content_type, sent) in [
        ("value", "application/json", r#"{"p":4.50}"#),
        ("key", "text/plain; charset=utf-8", "k"),
        ("bytes(key)", "application/octet-stream", "k"),
    ] {
        let mut rig = call(&format!("url: 'http://pay/', body: {body}"));
        let call = &rig.send("k", r#"{"p":4.50}"#).calls[0].1;
        assert_eq!(
            (header_of(call, "content-type"), call.http().body.as_deref()),
            (Some(content_type), Some(sent.as_bytes()))
        );
    }
}

fn idempotency_keys(rig: &Rig) -> Vec<&str> {
    rig.calls.iter().map(|(_, call)| header_of(call, "idempotency-key").unwrap()).collect()
}

#[test]
fn the_idempotency_key_is_the_same_on_every_attempt_and_in_every_release() {
    let mut rig = Rig::calling("attempts: 2, retry: 1s");
    assert_eq!(idempotency_keys(rig.fail(&[""]).send("k", 1).wait(9000)), ["95fdb7ea-dd39-4639-b04f-28d67df0bc21"; 4]);

    let mut rig = Rig::new(&format!("from: {{topic: in, event_id: value}}\nsteps: [filter: 1 < 2, {CALL}]"));
    assert_eq!(idempotency_keys(rig.send("k", 1).send("other", 1)), ["dd2f95fc-4414-4141-ab5d-9f07b0bd8b45"; 2]);
}

#[test]
fn each_step_and_element_has_a_call_and_a_key_of_its_own_and_all_settle_together() {
    let second = "http: {url: 'http://pay/then/{value}/{reply.status}'}";
    let mut rig = Rig::new(&format!("steps: [explode: value, {CALL}, {second}]\non_error: {{attempts: 2}}"));
    let mut failed = false;
    rig.serve(move |call| {
        status(if call.http().url.ends_with("2/200") && !std::mem::replace(&mut failed, true) { 503 } else { 200 })
    });
    assert!(rig.send("k", "[1,2]").lines.is_empty());
    assert_eq!(rig.wait(1000).lines, ["out k 1", "out k 2"]);
    assert_eq!(rig.urls(), ["k/1", "k/2", "then/1/200", "then/2/200", "then/2/200"]);
    assert_eq!(BTreeSet::from_iter(idempotency_keys(&rig)).len(), 4);
}

#[test]
fn a_failed_attempt_leaves_nothing_and_a_good_one_emits_once() {
    let mut rig = Rig::new(&format!("steps: [emit: {{topic: log}}, {CALL}, require: value == 1]"));
    assert_eq!(rig.send("k", 1).lines, ["log k 1", "out k 1"]);
    assert!(rig.send("k", 2).lines[2..].iter().all(|line| line.starts_with("in.DLT k 2")));
    assert_eq!((rig.lines.len(), rig.calls.len()), (3, 2));
}

#[test]
fn pauses_in_place_double_with_jitter_up_to_their_cap() {
    let mut rig = Rig::calling("attempts: 5, backoff: {first: 1s, max: 4s}, breaker: off");
    rig.fail(&[""]).send("k", 1).wait(60_000).expect(&["0 transient: the service answered 503"]);
    let pauses = Vec::from_iter(rig.times().windows(2).map(|pair| pair[1] - pair[0]));
    assert_eq!(pauses.len(), 4);
    assert!(pauses.iter().zip([1000, 2000, 4000, 4000]).all(|(pause, most)| (most / 2..most).contains(pause)));
    assert!(rig.lines[0].contains("x-attempt=5 "));
}

#[test]
fn retry_after_is_waited_out_in_place_or_else_in_a_tier() {
    for (text, time, outcomes) in [
        ("3", 3000, &[][..]),
        ("60", 60_000, &["0 tier 1"]),
        ("Sun, 01 Mar 2026 10:01:00 GMT", 52_993, &["0 tier 1"]),
        ("Sunday, 01-Mar-26 10:01:00 GMT", 52_993, &["0 tier 1"]),
        ("Sun Mar  1 10:01:00 2026", 52_993, &["0 tier 1"]),
        ("1.5", 1500, &[]),
        ("soon", 50, &[]),
        ("99999999999999999999", 300_000, &["0 tier 1"]),
        ("999999999999", 300_000, &["0 tier 1"]),
    ] {
        let mut rig = Rig::calling("retry: 1s");
        rig.serve(move |_| answer(429, &[("retry-after", text)], "")).send("k", 1).expect(outcomes);
        let second = rig.fail(&[]).wait(400_000).times()[1];
        assert!((time..time + 51).contains(&second), "{text}: {second}");
    }
}

#[test]
fn no_tier_repeats_a_call_that_is_not_idempotent() {
    let steps = format!("[http: {{url: 'http://pay/once', idempotent: false}}, {CALL}]");
    let mut rig = Rig::new(&format!("steps: {steps}\non_error: {{attempts: 2, retry: 1s}}"));
    rig.fail(&["k/1"]).send("k", 1).wait(9000);
    rig.expect(&["0 transient: the service answered 503; a tier would repeat a call that is not idempotent"]);
    assert_eq!(rig.urls(), ["once", "k/1", "k/1"]);
}

#[test]
fn each_element_has_all_of_its_attempts() {
    let (mut rig, mut fails) =
        (Rig::new(&format!("steps: [explode: value, {CALL}]\non_error: {{attempts: 2}}")), false);
    rig.serve(move |_| {
        fails = !fails;
        status(if fails { 503 } else { 200 })
    });
    rig.send("k", "[1,2,3]").wait(1000).expect(&["0 delivered"]);
}

#[test]
fn credentials_of_the_record_are_its_own_fault() {
    let send = |token: &str| {
        call(&format!("url: 'http://pay/', headers: {{authorization: '\"Bearer \" + {token}'}}"))
            .serve(|_| status(401))
            .send("k", 1)
            .outcomes()
    };
    assert_eq!(send("key"), ["0 invalid: the service answered 401"]);
    assert_eq!(send(r#"env.?TOKEN.orValue("t")"#), [""; 0]);
}
