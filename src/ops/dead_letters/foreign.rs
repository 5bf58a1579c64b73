//! The dead letters of Spring Kafka, Kafka Streams and Kafka Connect.

use super::dead_letter::{DeadLetter, Dialect, SourcePosition};
use crate::base::record::Header;
use crate::stored::headers::{SPRING_CLASS_PREFIX, StoredBlock};

const SPRING_DLT: &str = "kafka_dlt-";
/// What `@RetryableTopic` writes, on its dead letters too.
const SPRING_RETRY: &str = "kafka_";
const STREAMS: &str = "__streams.errors.";
const CONNECT: &str = "__connect.errors.";
const THEIRS: [&str; 7] =
    [SPRING_DLT, "kafka_original-", "kafka_exception-", "kafka_key-exception-", "retry_topic-", STREAMS, CONNECT];
const MAX_MESSAGE_BYTES: usize = 1024;

/// Whether one of these programs added it to the record.
pub fn is_theirs(header: &Header<'_>) -> bool {
    THEIRS.iter().any(|prefix| header.name.starts_with(prefix.as_bytes()))
}

/// Whether one of them has added its headers after this block, which has then come with its record.
pub fn has_failed_after(block: &StoredBlock<'_>) -> bool {
    let class = Family { headers: block.headers(), prefix: SPRING_DLT }.text("exception-fqcn");
    let springs_are_ours = class.is_some_and(|class| class.starts_with(SPRING_CLASS_PREFIX));
    let is_ours = |header: &Header<'_>| springs_are_ours && header.name.starts_with(SPRING_DLT.as_bytes());
    block.headers().iter().any(|header| is_theirs(header) && !is_ours(header))
}

/// Fills in what another program's headers say.
pub fn read(letter: DeadLetter<'_>) -> DeadLetter<'_> {
    let family = |prefix| Family { headers: letter.stored.headers, prefix };
    let springs = [SPRING_RETRY, SPRING_DLT].map(family).into_iter().find(|it| it.first("original-topic").is_some());
    let apaches = [(family(STREAMS), Dialect::Streams), (family(CONNECT), Dialect::Connect)];
    let (kind, origin, class, step, message) = if let Some(it) = springs {
        let class = it.text("exception-cause-fqcn").or(it.text("exception-fqcn")).or(it.text("key-exception-fqcn"));
        let message = it.last("exception-message").or(it.last("key-exception-message"));
        (Dialect::Spring, it.spring_origin(), class, None, message)
    } else if let Some((it, kind)) = apaches.iter().find(|(it, _)| it.last("topic").is_some()) {
        let class = it.text("exception").or(it.text("exception.class.name"));
        let message = it.last("message").or(it.last("exception.message"));
        (*kind, it.apache_origin(letter.stored.timestamp), class, it.text("stage"), message)
    } else {
        return letter;
    };
    let Some(origin) = origin.filter(|origin| origin.partition >= 0 && origin.offset >= 0) else {
        return letter.damaged(format!("its {} headers do not say where it came from", kind.name()));
    };
    let message = String::from_utf8_lossy(message.map_or(&[], |text| &text[..text.len().min(MAX_MESSAGE_BYTES)]));
    let (group, step) = (family(SPRING_DLT).text("original-consumer-group"), step.unwrap_or_default());
    DeadLetter { kind, origin: Some(origin), class: class.unwrap_or_default(), step, message, group, ..letter }
}

struct Family<'a> {
    headers: &'a [Header<'a>],
    prefix: &'static str,
}

impl<'a> Family<'a> {
    fn all(&self, name: &str) -> impl DoubleEndedIterator<Item = &'a [u8]> {
        let is_it =
            move |header: &&Header<'_>| header.name.strip_prefix(self.prefix.as_bytes()) == Some(name.as_bytes());
        self.headers.iter().filter(is_it).filter_map(|header| header.value)
    }

    fn first(&self, name: &str) -> Option<&'a [u8]> {
        self.all(name).next()
    }

    fn last(&self, name: &str) -> Option<&'a [u8]> {
        self.all(name).next_back()
    }

    fn text(&self, name: &str) -> Option<&'a str> {
        str::from_utf8(self.last(name)?).ok()
    }

    /// Spring adds a set at each failure, so the first names the source. Its numbers are big-endian.
    fn spring_origin(&self) -> Option<SourcePosition<'a>> {
        let long = |name| Some(i64::from_be_bytes(self.first(name)?.try_into().ok()?));
        Some(SourcePosition {
            topic: str::from_utf8(self.first("original-topic")?).ok()?,
            partition: i32::from_be_bytes(self.first("original-partition")?.try_into().ok()?),
            offset: long("original-offset")?,
            timestamp: long("original-timestamp").filter(|&time| time >= 0),
        })
    }

    /// These dead letters keep their record's time.
    fn apache_origin(&self, timestamp: Option<i64>) -> Option<SourcePosition<'a>> {
        let (partition, offset) = (self.text("partition")?.parse().ok()?, self.text("offset")?.parse().ok()?);
        Some(SourcePosition { topic: self.text("topic")?, partition, offset, timestamp })
    }
}
