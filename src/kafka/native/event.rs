//! The events of a client's queue.

use std::marker::PhantomData;

use super::*;

const NO_TOKEN: &str = "Failed to acquire SASL OAUTHBEARER token";

pub struct NativeEvent<'c>(pub(super) Owned<rd_kafka_event_t>, PhantomData<&'c ()>);

pub enum Content {
    Error(ClientError),
    Log {
        level: i32,
        facility: String,
        text: String,
    },
    Assign,
    Revoke,
    /// The broker has put a record at this offset. Only the barrier's client is told so.
    Delivered(i64),
    /// The records with these tags have failed together.
    Undelivered(ClientError, Vec<usize>),
    /// The statistics are JSON.
    Statistics(String),
    Other,
}

impl NativeEvent<'_> {
    #[inline]
    pub(super) fn next(queue: &Owned<rd_kafka_queue_t>, wait: Duration) -> Option<Self> {
        let event = unsafe { rd_kafka_queue_poll(queue.0, millis(wait)) };
        (!event.is_null()).then(|| NativeEvent(Owned(event, rd_kafka_event_destroy), PhantomData))
    }

    pub(super) fn error(&self) -> ClientError {
        unsafe { ClientError::new(rd_kafka_event_error(self.0.0).into(), text(rd_kafka_event_error_string(self.0.0))) }
    }

    /// Delivery reports are taken out of the event, so this is called once.
    pub fn content(&self) -> Content {
        let event = self.0.0;
        let next_message = || unsafe { rd_kafka_event_message_next(event).as_ref() };
        match unsafe { rd_kafka_event_type(event) } {
            RD_KAFKA_EVENT_DR if self.error().code == Code::NoError => {
                next_message().map_or(Content::Other, |message| Content::Delivered(message.offset))
            }
            RD_KAFKA_EVENT_DR => {
                let tags = std::iter::from_fn(next_message).map(|message| message._private.addr());
                Content::Undelivered(self.error(), tags.collect())
            }
            RD_KAFKA_EVENT_ERROR => Content::Error(with_certificate_refusal(self.error())),
            RD_KAFKA_EVENT_LOG => unsafe {
                let (mut facility, mut line, mut level) = (null(), null(), 0);
                rd_kafka_event_log(event, &mut facility, &mut line, &mut level);
                let (facility, text) = (text(facility), text(line));
                // The admin client gets this error only as a line of its log.
                match text.find(NO_TOKEN).filter(|_| facility == "ERROR") {
                    Some(start) => Content::Error(ClientError::new(Code::Authentication, &text[start..])),
                    None => Content::Log { level, facility, text },
                }
            },
            RD_KAFKA_EVENT_REBALANCE if self.error().code == Code::AssignPartitions => Content::Assign,
            RD_KAFKA_EVENT_REBALANCE => Content::Revoke,
            RD_KAFKA_EVENT_STATS => Content::Statistics(unsafe { text(rd_kafka_event_stats(event)) }),
            _ => Content::Other,
        }
    }

    /// Returns the partitions that are assigned or revoked.
    pub fn partitions(&self) -> Vec<Partition> {
        unsafe { partitions(rd_kafka_event_topic_partition_list(self.0.0)) }
    }
}

/// Under TLS 1.3 a broker refuses our certificate after the handshake, which librdkafka calls a failure of transport.
fn with_certificate_refusal(error: ClientError) -> ClientError {
    if error.code != Code::BrokerTransportFailure {
        return error;
    }
    let text = error.to_string();
    if !["alert bad certificate", "alert certificate", "alert unknown ca"].iter().any(|alert| text.contains(alert)) {
        return error;
    }
    ClientError::new(Code::SSL, format!("the broker needs a client certificate that it trusts: {text}"))
}
