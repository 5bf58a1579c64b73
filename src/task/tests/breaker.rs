use super::rig::{CALL, Rig, answer, status};
use crate::plan::Reply;

fn count(outcomes: &[String], ending: &str) -> usize {
    outcomes.iter().filter(|outcome| outcome.ends_with(ending)).count()
}

/// Fifty records a second.
fn load(rig: &mut Rig, keys: usize, seconds: usize) {
    (0..seconds * 50).for_each(|at| _ = rig.send(&format!("k{}", at % keys), at).wait(20));
}

#[test]
fn an_outage_under_load_uses_up_no_record_and_costs_a_call_a_second() {
    for (on_error, keys) in [("attempts: 1", 500), ("attempts: 1", 5), ("", 40), ("attempts: 1, retry: [1s, 2s]", 7)] {
        let mut rig = Rig::calling(on_error);
        load(&mut rig, keys, 1);
        load(rig.fail(&[""]), keys, 60);
        let probes = Vec::from_iter(rig.times().into_iter().filter(|&time| time >= 3000));
        assert!(probes.len() > 50 && probes.windows(2).all(|pair| pair[1] - pair[0] >= 1000), "{on_error}: {probes:?}");
        let outcomes = rig.fail(&[]).wait(10_000).outcomes();
        assert_eq!(count(&outcomes, "delivered"), 61 * 50, "{on_error}");
    }
}

#[test]
fn calls_ramp_up_after_an_outage() {
    let mut rig = Rig::calling("");
    load(rig.fail(&[""]), 100, 2);
    rig.serve(|_| None).wait(1000).answer("", status(200));
    assert_eq!([0, 250, 250, 250, 250].map(|time| rig.wait(time).send("k0", 0).unanswered.len()), [2, 4, 8, 16, 16]);
}

#[test]
fn records_that_always_fail_cannot_pose_as_an_outage() {
    let tiers = "attempts: 1, retry: [1s, 1s]";
    for (on_error, keys, code) in
        [("", 1, 500), ("", 4, 500), ("", 30, 500), ("attempts: 3", 30, 503), (tiers, 30, 503)]
    {
        let mut rig = Rig::calling(on_error);
        rig.serve(move |call| status(if call.http().url.ends_with("/0") { code } else { 200 }));
        (0..keys).for_each(|key| _ = rig.send(&key.to_string(), 0));
        assert_eq!(count(&rig.wait(200_000).outcomes(), &format!("answered {code}")), keys, "{on_error}");
        assert_eq!(count(&rig.send("k", 1).wait(1000).outcomes(), "delivered"), 1);
    }
}

#[test]
fn by_default_one_record_waits_out_a_service_that_is_away_for_15_minutes() {
    let away = [429, 502, 503, 504].map(status).into_iter();
    for reply in away.chain([Some(Reply::Unsent("refused".into())), Some(Reply::Unknown("late".into()))]) {
        for (on_error, seconds) in [("", 900), ("attempts: 2, breaker: {max_outage: 1m}", 60)] {
            let (mut rig, reply) = (Rig::calling(on_error), reply.clone());
            rig.serve(move |_| reply.clone()).send("a", 0).send("b", 1).wait(seconds * 1000).expect(&[]);
            assert_eq!(rig.wait(10_000).outcomes().len(), 2);
            // The time in which nothing waits is no part of the next outage.
            rig.wait(3_600_000).send("c", 2).wait(50_000).expect(&[]).fail(&[]).wait(1000).expect(&["2 delivered"]);
        }
    }
}

#[test]
fn a_long_outage_gives_up_no_record_while_others_are_still_to_be_tried() {
    let mut rig = Rig::calling("breaker: {max_outage: 10s}");
    load(rig.fail(&[""]), 1000, 10);
    assert_eq!(count(&rig.wait(600_000).expect(&[]).fail(&[]).wait(5000).outcomes(), "delivered"), 500);
}

#[test]
fn bad_records_at_the_head_of_every_key_are_given_up_in_the_end() {
    let mut rig = Rig::calling("");
    rig.serve(|call| status(if call.http().url.ends_with("/0") { 500 } else { 200 }));
    (0..20).for_each(|at| _ = rig.send(&(at % 10).to_string(), at / 10));
    let outcomes = rig.wait(900_000).expect(&[]).wait(30_000).outcomes();
    assert_eq!((count(&outcomes, "answered 500"), count(&outcomes, "delivered")), (10, 10));
}

#[test]
fn a_rate_limit_costs_no_record() {
    for (on_error, per_second) in [("", 1), ("", 10), ("attempts: 1", 10), ("", 50), ("attempts: 1", 50)] {
        let (mut rig, mut tokens) = (Rig::calling(on_error), 0);
        rig.serve(|_| None);
        (0..100).for_each(|at| _ = rig.send(&at.to_string(), 0));
        // Calls take 20 ms.
        for _ in 0..250 * 50 {
            tokens = (tokens + per_second).min(50 * per_second);
            for (ticket, _) in std::mem::take(&mut rig.unanswered) {
                let is_allowed = tokens >= 50;
                tokens -= if is_allowed { 50 } else { 0 };
                rig.driver.reply(ticket, status(if is_allowed { 200 } else { 429 }).unwrap());
            }
            rig.wait(20);
        }
        assert_eq!(count(&rig.outcomes(), "delivered"), 100, "{on_error}, {per_second} a second");
    }
}

#[test]
fn one_records_long_retry_after_does_not_put_off_the_others() {
    let mut rig = Rig::calling("");
    rig.serve(|_| answer(429, &[("retry-after", "300")], "")).send("a", 0).wait(910_000).expect(&[]);
    let calls = rig.calls.len();
    rig.fail(&[]).send("b", 0).wait(6000);
    assert_eq!(rig.calls.len(), calls + 1, "only the second record is due");
}

#[test]
fn an_outage_keeps_to_retry_after() {
    let mut rig = Rig::calling("");
    rig.serve(|_| answer(503, &[("retry-after", "30")], "")).send("a", 0).wait(300_000).expect(&[]);
    assert!(rig.times().windows(2).all(|pair| pair[1] - pair[0] == 30_000), "{:?}", rig.times());
}

#[test]
fn calls_that_may_not_be_repeated_stop_at_once() {
    let mut rig = Rig::new("steps: [http: {url: 'http://pay/{key}', idempotent: false}]");
    rig.serve(|_| status(500));
    (0..1000).for_each(|at| _ = rig.send(&at.to_string(), 0));
    assert_eq!(rig.calls.len(), 16);
    assert_eq!(count(&rig.fail(&[]).wait(5000).outcomes(), "delivered"), 984);
}

#[test]
fn failures_among_successes_leave_it_closed() {
    let mut rig = Rig::calling("attempts: 1");
    load(rig.fail(&["0", "2", "4", "6", "8"]), 100, 4);
    assert_eq!((rig.calls.len(), count(&rig.outcomes(), "answered 503")), (200, 100));
}

#[test]
fn a_service_that_cannot_be_reached_is_never_a_records_fault_once_the_breaker_is_open() {
    let mut rig = Rig::calling("attempts: 1");
    rig.serve(|_| Some(Reply::Unsent("refused".into())));
    (0..6).for_each(|key| _ = rig.send(&key.to_string(), 0));
    rig.wait(600_000).expect(&[]);
    assert_eq!(count(&rig.fail(&[]).wait(2000).outcomes(), "delivered"), 6);
}

#[test]
fn refused_credentials_are_an_outage_unless_they_came_with_the_record() {
    let mut rig = Rig::calling("attempts: 1, breaker: off");
    rig.serve(|_| status(401)).send("a", 0).wait(10_000).expect(&[]);
    assert_eq!(rig.times(), [0, 3000, 4000, 5000, 6000, 7000, 8000, 9000, 10_000]);
    rig.serve(|call| status(if call.http().url.ends_with("/0") { 401 } else { 200 })).send("b", 1).wait(5000);
    rig.expect(&["0 invalid: the service answered 401", "1 delivered"]);
}

#[test]
fn each_step_has_a_breaker_of_its_own() {
    let mut rig = Rig::new(&format!("steps: [{CALL}, http: 'http://pay/down']\non_error: {{attempts: 1}}"));
    load(rig.fail(&["down"]), 500, 4);
    assert!(rig.expect(&[]).driver.has_outage());
    assert_eq!(count(&rig.fail(&[]).wait(3000).outcomes(), "delivered"), 200);
}

#[test]
fn time_outs_that_other_calls_have_overtaken_are_no_outage() {
    let mut rig = Rig::calling("attempts: 1, retry: 1m");
    rig.serve(|call| status(200).filter(|_| !call.http().url.contains("slow")));
    (0..1000).for_each(|at| _ = rig.send(&format!("{}{at}", if at < 8 { "slow" } else { "k" }), 0));
    (0..8).rev().for_each(|at| _ = rig.wait(1250).answer(&format!("slow{at}/0"), Some(Reply::Unknown("late".into()))));
    assert_eq!(count(&rig.outcomes(), "delivered"), 992);
}

#[test]
fn a_run_of_bad_records_longer_than_the_in_flight_queue_is_got_past() {
    let mut rig = Rig::calling("attempts: 1");
    rig.fail(&["/0"]);
    (0..1000).for_each(|at| _ = rig.send(&at.to_string(), usize::from(at >= 300)));
    let outcomes = rig.wait(300_000).outcomes();
    assert_eq!((count(&outcomes, "answered 503"), count(&outcomes, "delivered")), (300, 700));
}

#[test]
fn a_service_that_is_back_for_one_call_costs_no_record() {
    for (code, keys, seconds) in [(503, 20, 30), (503, 20, 31), (500, 20, 31), (500, 5000, 30), (500, 5000, 31)] {
        let mut rig = Rig::calling("attempts: 1");
        load(rig.serve(move |_| status(code)), keys, seconds);
        let mut is_up = true;
        load(rig.serve(move |_| status(if std::mem::take(&mut is_up) { 200 } else { code })), keys, 10);
        assert_eq!(
            count(&rig.fail(&[]).wait(9000).outcomes(), "delivered"),
            (seconds + 10) * 50,
            "{code}, {keys} keys"
        );
    }
}

#[test]
fn slow_failures_one_at_a_time_cost_no_record() {
    let mut rig = Rig::new(&format!("concurrency: 1\nsteps: [{CALL}]\non_error: {{attempts: 1}}"));
    load(rig.serve(|_| None), 50, 1);
    (0..6).for_each(|_| _ = rig.wait(10_000).answer("", Some(Reply::Unknown("late".into()))));
    assert!(rig.expect(&[]).driver.has_outage());
}
