use std::io;
use std::path::PathBuf;

use rdkafka::error::KafkaError;

use super::KAFKA_VERSION;
use super::java::OLDEST_RELEASE;

/// Why the private broker is not running. Each message ends with the way out, where there is one.
#[derive(Debug, thiserror::Error)]
pub enum DevError {
    #[error(
        "the private Kafka needs Java {OLDEST_RELEASE} or later, but `{}` was not found; \
         install it (on Debian: apt-get install default-jdk-headless) or point JAVA_HOME at one",
        .0.display()
    )]
    JavaMissing(PathBuf),
    #[error(
        "the private Kafka needs Java {OLDEST_RELEASE} or later, but `{} -version` says: {says}; \
         install a newer one, or point JAVA_HOME at one",
        java.display()
    )]
    JavaUnfit { java: PathBuf, says: String },
    #[error(
        "Kafka {KAFKA_VERSION} is fetched once through Maven, but `mvn` was not found; \
         install it (on Debian: apt-get install maven)"
    )]
    MavenMissing,
    #[error("Maven could not fetch Kafka {KAFKA_VERSION}; check the network and ~/.m2/settings.xml. It said:\n{0}")]
    FetchFailed(String),
    #[error("there is no cache folder to keep Kafka's jars in; set HOME or XDG_CACHE_HOME")]
    NoCacheFolder,
    #[error("port {0} is taken; stop what listens there, or pass another --port (0 picks a free one)")]
    PortTaken(u16),
    #[error("Kafka ended by itself. Its last warnings and errors:\n{0}")]
    Ended(String),
    #[error("Kafka started but did not become ready")]
    NotReady(#[source] KafkaError),
    #[error("stopped before Kafka was ready")]
    Interrupted,
    #[error("cannot {action}")]
    Io { action: String, source: io::Error },
}

/// For `map_err`: names what was being done.
pub(super) fn cannot(action: impl Into<String>) -> impl FnOnce(io::Error) -> DevError {
    |source| DevError::Io { action: action.into(), source }
}
