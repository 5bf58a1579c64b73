//! The breaker's three promises, over random mixes of records and outages, in virtual time.
//! `ONCEFLOW_MIXES` is how many seeds to run.

use std::collections::BTreeMap;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;

use super::rig::status;
use super::{NOW_MS, record, stage};
use crate::base::record::{Partition, Record};
use crate::format::codec::Catalog;
use crate::plan::Reply;
use crate::task::{Event, Outcome, TestDriver};

const SEEDS: u64 = 30;
const MINUTE_MS: i64 = 60_000;
/// Each with its attempts in all.
const POLICIES: [(&str, usize); 4] = [("", 3), ("attempts: 1", 1), ("attempts: 4", 4), ("attempts: 2, retry: 3s", 4)];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Nature {
    Sound,
    FailsOnce,
    Bad,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    Status(u16),
    TimeOut,
    NoConnection,
}

#[derive(Debug)]
struct Mix {
    policy: (&'static str, usize),
    /// Stretches of records, each with its length and its percentage of bad ones.
    stretches: Vec<(usize, u8)>,
    /// Records take them in turn.
    keys: usize,
    /// The last records are sound, and have keys of their own.
    newcomers: usize,
    /// Between two records.
    gap_ms: i64,
    latency_ms: i64,
    bad: Fault,
    outage: Option<(Range<i64>, Fault)>,
}

#[derive(Default)]
struct Run {
    calls: usize,
    open_ms: i64,
    /// The records that were not bad and became dead letters.
    wronged: Vec<usize>,
    /// When the last that was not bad settled.
    served_ms: i64,
    unsettled: usize,
}

impl Mix {
    fn new(random: &mut Rng) -> Mix {
        let stretch = |random: &mut Rng| {
            let longest = random.choice([3, 40, 400, 1500]).unwrap();
            (random.usize(1..=longest), random.choice([0, 0, 2, 10, 50, 90, 100, 100]).unwrap())
        };
        Mix {
            policy: random.choice(POLICIES).unwrap(),
            stretches: (0..random.usize(1..5)).map(|_| stretch(random)).collect(),
            keys: random.choice([1, 2, 7, 60, 500, usize::MAX, usize::MAX]).unwrap(),
            newcomers: random.choice([0, 1, 2, 30]).unwrap(),
            gap_ms: random.choice([0, 0, 2, 20]).unwrap(),
            latency_ms: random.choice([1, 5, 40]).unwrap(),
            bad: random.choice([500, 500, 503, 401]).map(Fault::Status).unwrap(),
            outage: None,
        }
    }

    fn len(&self) -> usize {
        self.stretches.iter().map(|(length, _)| length).sum::<usize>() + self.newcomers
    }

    fn natures(&self, random: &mut Rng) -> Vec<Nature> {
        let shares = self.stretches.iter().flat_map(|&(length, share)| std::iter::repeat_n(share, length));
        // With one attempt, or in an outage that takes the first, a failure of its own may be a record's last.
        let may_fail_once = self.policy.1 > 1 && self.outage.is_none();
        let nature = |share| match random.u8(..100) {
            roll if roll < share => Nature::Bad,
            98.. if may_fail_once => Nature::FailsOnce,
            _ => Nature::Sound,
        };
        shares.map(nature).chain(std::iter::repeat_n(Nature::Sound, self.newcomers)).collect()
    }

    fn play(&self, random: &mut Rng) -> Run {
        let stage = stage(&format!("steps: [http: 'http://pay/{{value}}']\non_error: {{{}}}", self.policy.0));
        let (mut driver, catalog) = (TestDriver::new(&stage, Partition::new("in", 2), NOW_MS), Catalog::default());
        let (natures, mut replies) = (self.natures(random), BTreeMap::new());
        let (mut run, mut tries) = (Run { unsettled: natures.len(), ..Run::default() }, vec![0; natures.len()]);
        let (mut sent, mut now_ms) = (0, 0);
        while run.unsettled > 0 && now_ms < 600 * MINUTE_MS {
            while sent < natures.len() && sent as i64 * self.gap_ms <= now_ms {
                let key = if sent + self.newcomers < natures.len() { sent % self.keys } else { sent + 1000 };
                let (key, value) = (key.to_string(), sent.to_string());
                driver.offer(&Record { offset: sent as i64, key: Some(key.as_bytes()), ..record(&value) }, &catalog);
                sent += 1;
            }
            while let Some(due) = replies.first_entry().filter(|first| matches!(first.key(), (at, _) if *at <= now_ms))
            {
                let ((_, ticket), reply) = due.remove_entry();
                driver.reply(ticket, reply);
            }
            while let Some(event) = driver.next_event(&catalog).unwrap() {
                match event {
                    Event::Call(ticket, _) => {
                        let at = driver.caller(ticket).unwrap() as usize;
                        // Calls overtake each other on their way, so an outage begins and ends amid them.
                        let arrives_ms = now_ms + random.i64(0..=self.latency_ms);
                        let (reply, took_ms) = self.reply(natures[at], tries[at], arrives_ms);
                        replies.insert((arrives_ms + took_ms, ticket), reply);
                        (run.calls, tries[at]) = (run.calls + 1, tries[at] + 1);
                    }
                    Event::Settled(settled, _) if !matches!(settled.outcome, Outcome::Retry(..) | Outcome::Held) => {
                        run.unsettled -= 1;
                        if natures[settled.id as usize] != Nature::Bad {
                            run.served_ms = now_ms;
                            run.wronged.extend(
                                (!matches!(settled.outcome, Outcome::Delivered)).then_some(settled.id as usize),
                            );
                        }
                    }
                    Event::Settled(..) => {}
                }
            }
            let times = [
                driver.next_timer_ms().map(|time_ms| time_ms - NOW_MS),
                replies.keys().next().map(|(at_ms, _)| *at_ms),
                (sent < natures.len()).then_some(sent as i64 * self.gap_ms),
            ];
            let Some(next_ms) = times.into_iter().flatten().min() else { break };
            run.open_ms += if driver.has_outage() { next_ms - now_ms } else { 0 };
            now_ms = next_ms;
            driver.set_clock(NOW_MS + now_ms);
            // An error that every record meets is waited out for ever.
            if self.bad == Fault::Status(401) && run.open_ms > 20 * MINUTE_MS {
                break;
            }
        }
        run
    }

    /// With the time that it takes.
    fn reply(&self, nature: Nature, earlier: u32, now_ms: i64) -> (Reply, i64) {
        let fault = match (&self.outage, nature) {
            (Some((span, fault)), _) if span.contains(&now_ms) => *fault,
            (_, Nature::Bad) => self.bad,
            (_, Nature::FailsOnce) if earlier == 0 => Fault::Status(503),
            _ => Fault::Status(200),
        };
        match fault {
            Fault::Status(code) => (status(code).unwrap(), 1),
            Fault::TimeOut => (Reply::Unknown("timed out".into()), 10_000),
            Fault::NoConnection => (Reply::Unsent("refused".into()), 1),
        }
    }

    /// Holds for every mix.
    fn check(&self, seed: u64, random: &mut Rng) -> Run {
        let run = self.play(random);
        let most_calls = 2 * self.policy.1 * self.len() + (run.open_ms / 1000) as usize;
        assert!(run.calls <= most_calls, "seed {seed}: {} calls, over {most_calls}: {self:?}", run.calls);
        assert!(run.wronged.is_empty(), "seed {seed}: sound records {:?} were dead-lettered: {self:?}", run.wronged);
        assert!(run.unsettled == 0 || self.bad == Fault::Status(401), "seed {seed}: records wait for ever: {self:?}");
        run
    }
}

fn each_seed(check: impl Fn(u64, &mut Rng)) {
    let count = std::env::var("ONCEFLOW_MIXES").map_or(SEEDS, |count| count.parse().expect("it is a number"));
    let fails = |&seed: &u64| catch_unwind(AssertUnwindSafe(|| check(seed, &mut Rng::with_seed(seed)))).is_err();
    assert_eq!(Vec::from_iter((0..count).filter(fails)), [0u64; 0], "these seeds fail");
}

#[test]
fn calls_are_bounded_and_bad_records_cost_no_sound_one() {
    each_seed(|seed, random| _ = Mix::new(random).check(seed, random));
}

#[test]
fn sound_records_get_past_any_bad_ones_of_other_keys() {
    each_seed(|seed, random| {
        let mix = Mix { keys: usize::MAX, newcomers: random.usize(1..4), ..Mix::new(random) };
        let run = mix.check(seed, random);
        // What it takes to send the records, and to make all their attempts 16 at a time.
        let work_ms = mix.len() as i64 * (mix.gap_ms + mix.policy.1 as i64 * mix.latency_ms / 16);
        let took_ms = run.served_ms;
        assert!(run.unsettled == 0 && took_ms < work_ms + MINUTE_MS, "seed {seed}: it took {took_ms} ms: {mix:?}");
    });
}

#[test]
fn an_outage_dead_letters_nothing() {
    each_seed(|seed, random| {
        let mut mix = Mix::new(random);
        let faults =
            [429, 500, 502, 503, 401].map(Fault::Status).into_iter().chain([Fault::TimeOut, Fault::NoConnection]);
        let fault = random.choice(Vec::from_iter(faults)).unwrap();
        let from_ms = random.i64(0..=mix.len() as i64 * mix.gap_ms.max(mix.latency_ms / 32) / 2);
        mix.outage = Some((
            from_ms..from_ms + random.choice([400, 400, 3000, 3000, 20_000, 90_000, 14 * MINUTE_MS]).unwrap(),
            fault,
        ));
        // Other outages are told from bad records by their keys, and by the records that they hold up.
        if fault != Fault::Status(401) && (fault == Fault::Status(500) || !mix.policy.0.is_empty()) {
            mix.keys = usize::MAX;
            mix.stretches.push((1200, 0));
        }
        // Where bad records have just met the outage's error, it takes as many keys.
        if fault == mix.bad && fault == Fault::Status(401) {
            mix.bad = Fault::Status(500);
        }
        mix.stretches.iter_mut().for_each(|(_, share)| *share = (*share).min(10));
        let run = mix.check(seed, random);
        assert!(run.unsettled == 0 || mix.bad == Fault::Status(401), "seed {seed}: {mix:?}");
    });
}
