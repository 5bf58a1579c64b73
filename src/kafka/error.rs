//! Errors of the Kafka client.

use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};

use crate::base::descriptors;

#[derive(Clone, Debug, thiserror::Error)]
#[error("{text}")]
pub struct ClientError {
    pub(super) code: Code,
    text: String,
}

impl ClientError {
    pub(super) fn new(code: Code, text: impl Into<String>) -> Self {
        let mut error = ClientError { code, text: text.into() };
        // A client that can get no socket only finds the brokers out of reach.
        if error.is_unreachable()
            && let Some(advice) = descriptors::shortage_in(&error.text).or_else(descriptors::shortage)
            && !error.text.contains(&advice)
        {
            error.text = format!("{}. {advice}", error.text);
        }
        error
    }

    /// This fails work that rests on what was known of the topics, and must be done again.
    pub fn outdated(text: &str) -> Self {
        ClientError::new(Code::Outdated, text)
    }

    pub fn timed_out(text: &str) -> Self {
        ClientError::new(Code::OperationTimedOut, text)
    }

    pub fn missing_topic(topic: &str) -> Self {
        let text =
            format!("the topic {topic} does not exist; `onceflow topics apply FILE` creates a topology's topics");
        ClientError::new(Code::UnknownTopic, text)
    }

    /// The cluster will not make a topic as it must be.
    pub fn unfit_topic(text: String) -> Self {
        ClientError::new(Code::PolicyViolation, text)
    }

    /// Says what was being done, and keeps the kind of error.
    pub fn within(self, action: &str) -> Self {
        ClientError::new(self.code, format!("{action}: {self}"))
    }

    /// Whether only a person can mend it. Anything else is waited out.
    pub fn is_permanent(&self) -> bool {
        matches!(
            self.code,
            Code::TopicAuthorizationFailed
                | Code::GroupAuthorizationFailed
                | Code::ClusterAuthorizationFailed
                | Code::TransactionalIdAuthorizationFailed
                | Code::InvalidTransactionTimeout
                | Code::InvalidSessionTimeout
                | Code::InconsistentGroupProtocol
                | Code::InvalidGroupId
                | Code::GroupMaxSizeReached
                | Code::UnsupportedVersion
                | Code::UnsupportedCompressionType
                | Code::InvalidArgument
                | Code::BadCompression
                | Code::NotImplemented
        )
    }

    pub fn is_unknown_topic(&self) -> bool {
        self.code == Code::UnknownTopicOrPartition
    }

    /// Whether the cluster will not make a topic as it was asked for.
    pub fn is_unfit_topic(&self) -> bool {
        matches!(self.code, Code::InvalidConfig | Code::InvalidPartitions | Code::InvalidReplicationFactor)
            || matches!(self.code, Code::InvalidRequest | Code::InvalidTopic | Code::PolicyViolation)
    }

    /// Whether the question ran out of time, or met offsets that an open transaction holds.
    pub fn is_unanswered(&self) -> bool {
        matches!(self.code, Code::OperationTimedOut | Code::TimedOutQueue | Code::UnstableOffsetCommit)
    }

    /// Whether no broker could be reached, or none answered in time.
    pub fn is_unreachable(&self) -> bool {
        matches!(self.code, Code::OperationTimedOut | Code::TimedOutQueue | Code::RequestTimedOut)
            || matches!(self.code, Code::BrokerTransportFailure | Code::AllBrokersDown | Code::Resolve)
    }

    /// Whether another client has taken this one's id, or its transaction timed out.
    pub fn is_fenced(&self) -> bool {
        matches!(self.code, Code::Fenced | Code::ProducerFenced | Code::InvalidProducerEpoch | Code::FencedInstanceId)
    }

    /// Whether the group's coordinator has refused a transaction's offsets because a rebalance came first.
    pub(super) fn is_stale_generation(&self) -> bool {
        matches!(self.code, Code::IllegalGeneration | Code::StaleMemberEpoch | Code::RebalanceInProgress)
    }

    /// Whether the broker will never take some record, as opposed to not now.
    pub(super) fn is_refusal(&self) -> bool {
        matches!(
            self.code,
            Code::MessageSizeTooLarge | Code::MessageBatchTooLarge | Code::InvalidRecord | Code::InvalidTimestamp
        )
    }
}

impl From<Code> for ClientError {
    fn from(code: Code) -> Self {
        ClientError::new(code, code.to_string())
    }
}

impl From<KafkaError> for ClientError {
    fn from(error: KafkaError) -> Self {
        match error {
            // Its own message ends with the setting's value, which may be a password.
            KafkaError::ClientConfig(_, _, key, _) => {
                ClientError::new(Code::InvalidArgument, format!("librdkafka refuses the setting {key}"))
            }
            KafkaError::ClientCreation(reason) => ClientError::new(Code::InvalidArgument, reason),
            KafkaError::Transaction(error) => ClientError::new(error.code(), error.string()),
            KafkaError::AdminOp(code) => code.into(),
            other => ClientError::new(other.rdkafka_error_code().unwrap_or(Code::Unknown), other.to_string()),
        }
    }
}

/// Why records were not written, sorted by what must happen next. Each of these ends a session.
#[derive(Clone, Debug, thiserror::Error)]
pub enum CommitError {
    /// Find the record and leave it out. The broker will never take one of these, and does not say which.
    #[error("{cause}")]
    Refused { cause: ClientError, tags: Vec<usize> },
    /// Open a new session and read what has committed, since the transaction may have succeeded all the same.
    #[error(transparent)]
    InDoubt(ClientError),
    /// Send the same records in a new session, if their partitions are still ours. A rebalance has overtaken the
    /// offsets, so the transaction was never asked to commit.
    #[error(transparent)]
    StaleGeneration(ClientError),
    /// Another producer has taken the id. The outcome is in doubt too, and a new session would take the id back.
    #[error(transparent)]
    Fenced(ClientError),
    /// Exit, since only a person can mend it.
    #[error(transparent)]
    Fatal(ClientError),
}

impl From<ClientError> for CommitError {
    fn from(cause: ClientError) -> Self {
        match cause {
            _ if cause.is_permanent() => CommitError::Fatal(cause),
            _ if cause.is_fenced() => CommitError::Fenced(cause),
            _ => CommitError::InDoubt(cause),
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    #[error("the settings under `kafka` do not work together: {0}")]
    Settings(ClientError),
    #[error(
        "cannot log in to Kafka at {brokers}: {cause}\n\
         Check the `sasl.*` settings under `kafka.properties`."
    )]
    Credentials { brokers: String, cause: ClientError },
    #[error(
        "cannot set up TLS with Kafka at {brokers}: {cause}\n\
         Check `security.protocol` and `ssl.ca.location` under `kafka.properties`."
    )]
    Tls { brokers: String, cause: ClientError },
    #[error("cannot reach Kafka at {brokers}: {cause}{}", advice_on_reaching(.cause))]
    Unreachable { brokers: String, cause: ClientError },
}

/// A cause that is a lack of descriptors has its own advice.
fn advice_on_reaching(cause: &ClientError) -> &'static str {
    match descriptors::shortage_in(&cause.text) {
        Some(_) => "",
        None => {
            "\nCheck `kafka.brokers`, and `security.protocol` if the listener uses TLS or SASL. \
             `onceflow dev` starts a local broker."
        }
    }
}
