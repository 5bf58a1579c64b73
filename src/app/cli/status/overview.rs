//! A stage's status as a table, with what needs a person below it.

use std::io;

use super::span;
use crate::app::cli::output::{self, counted};
use crate::app::cli::{moment, table};
use crate::base::record::now_ms;
use crate::ops::status::{PartitionStatus, StageStatus};

/// For how long a late record needs a person.
const LATE_NEWS_MS: i64 = 24 * 3600 * 1000;

const HEADING: [&str; 11] = [
    "PARTITION",
    "LAG",
    "AGE",
    "CATCH-UP",
    "RETENTION",
    "RETRIES",
    "REPLAYS",
    "HELD KEYS",
    "HELD",
    "DEAD LETTERS",
    "OLDEST DEAD LETTER",
];

pub fn print(status: &StageStatus) -> io::Result<()> {
    let state = match (&status.paused, status.has_run, status.members) {
        (Some(reason), ..) => match status.paused_at {
            Some(at) => format!("has been paused for {}: {reason}", span(now_ms() - at)),
            None => format!("is paused: {reason}"),
        },
        (None, false, _) => "has never run".to_owned(),
        (None, true, 0) => "is not running".to_owned(),
        (None, true, _) => "is running".to_owned(),
    };
    output::text_line(&format!("stage `{}` {state}", status.stage))?;
    let members = if status.members == 0 { String::new() } else { format!(": {}", status.member_ids.join(", ")) };
    output::text_line(&format!("group `{}` has {}{members}", status.group, counted(status.members as u64, "member")))?;
    if let Some(backlog) = status.outbox {
        let age = backlog.age_ms.map(|age_ms| format!(", the oldest for {}", span(age_ms))).unwrap_or_default();
        output::text_line(&format!("its outbox has {} waiting{age}", counted(backlog.rows as u64, "row")))?;
    }
    if !status.partitions.is_empty() {
        let mut rows = vec![HEADING.map(str::to_owned).to_vec()];
        rows.extend(status.partitions.iter().map(|it| row(name(it), it)));
        rows.extend((status.partitions.len() > 1).then(|| row("total".to_owned(), &total(&status.partitions))));
        table::print(&rows)?;
    }
    for (partition, windows) in status.partitions.iter().filter_map(|it| Some((name(it), it.windows?))) {
        let closed =
            (windows.watermark > 0).then(|| format!("; those up to {} have closed", moment::show(windows.watermark)));
        output::text_line(&format!(
            "{partition} has {}{}",
            counted(windows.open, "open window"),
            closed.unwrap_or_default()
        ))?;
    }
    let mut problems = status.problems.iter().cloned().chain(status.partitions.iter().flat_map(warnings));
    problems.try_for_each(|problem| output::text_line(&format!("! {problem}")))
}

fn name(status: &PartitionStatus) -> String {
    format!("{}/{}", status.topic, status.partition)
}

fn row(name: String, status: &PartitionStatus) -> Vec<String> {
    let time = |millis: Option<i64>| millis.map_or_else(|| "-".to_owned(), span);
    let catch_up = time(status.catch_up_ms.filter(|_| status.lag > 0));
    let retention = time(status.retention_left_ms);
    vec![
        name,
        status.lag.to_string(),
        time(status.age_ms),
        if status.never_catches_up { "never".to_owned() } else { catch_up },
        if status.retention_at_risk { "AT RISK".to_owned() } else { retention },
        status.waiting_retries.to_string(),
        status.waiting_replays.to_string(),
        status.held_keys.to_string(),
        status.held_records.to_string(),
        status.open_letters.to_string(),
        time(status.oldest_letter_age_ms),
    ]
}

/// The sum of each count, and the worst of each time.
fn total(all: &[PartitionStatus]) -> PartitionStatus {
    let sum = |count: fn(&PartitionStatus) -> u64| all.iter().map(count).sum();
    let longest = |time: fn(&PartitionStatus) -> Option<i64>| all.iter().filter_map(time).max();
    PartitionStatus {
        lag: sum(|it| it.lag),
        age_ms: longest(|it| it.age_ms),
        catch_up_ms: longest(|it| it.catch_up_ms),
        never_catches_up: all.iter().any(|it| it.never_catches_up),
        retention_left_ms: all.iter().filter_map(|it| it.retention_left_ms).min(),
        retention_at_risk: all.iter().any(|it| it.retention_at_risk),
        waiting_retries: sum(|it| it.waiting_retries),
        waiting_replays: sum(|it| it.waiting_replays),
        held_keys: sum(|it| it.held_keys),
        held_records: sum(|it| it.held_records),
        open_letters: sum(|it| it.open_letters),
        oldest_letter_age_ms: longest(|it| it.oldest_letter_age_ms),
        ..PartitionStatus::default()
    }
}

fn warnings(status: &PartitionStatus) -> impl Iterator<Item = String> {
    let (name, from) = (name(status), status.offset.unwrap_or_default());
    let retention = match (status.deleted_unread, status.retention_left_ms) {
        (1.., _) => {
            let to = from + status.deleted_unread as i64 - 1;
            Some(format!("offsets {from} to {to} of {name} were deleted before they were read"))
        }
        (0, Some(left_ms)) if status.retention_at_risk => Some(format!(
            "retention may delete the oldest unread record of {name} in {}; raise the topic's retention.ms",
            span(left_ms)
        )),
        _ => None,
    };
    let blocked = status.blocked.map(|blocked| {
        format!(
            "a transaction of the source's producer has been open in {name} at offset {} for {} or more, and hides {}",
            blocked.offset,
            span(blocked.for_ms),
            counted(blocked.hidden, "record")
        )
    });
    let late = status.windows.and_then(|windows| windows.late).filter(|late| now_ms() - late.last_at < LATE_NEWS_MS);
    let late = late.map(|late| {
        format!(
            "{name} has sent {} to `late`, the last {} ago; they count in no window, so consider a longer `grace`",
            counted(late.records as u64, "late record"),
            span((now_ms() - late.last_at).max(0))
        )
    });
    retention.into_iter().chain(blocked).chain(late)
}
