use std::error::Error;
use std::io;
use std::path::PathBuf;

use super::java::OLDEST_RELEASE;
use super::server::Server;

/// Why a private server is not running. Each message ends with the way out, where there is one.
#[derive(Debug, thiserror::Error)]
pub enum DevError {
    #[error(
        "a private Kafka or registry needs Java {OLDEST_RELEASE} or later, but `{}` was not found; \
         install it (on Debian: apt-get install default-jdk-headless) or point JAVA_HOME at one",
        .0.display()
    )]
    JavaMissing(PathBuf),
    #[error(
        "a private Kafka or registry needs Java {OLDEST_RELEASE} or later, but `{} -version` says: {says}; \
         install a newer one, or point JAVA_HOME at one",
        java.display()
    )]
    JavaUnfit { java: PathBuf, says: String },
    #[error(
        "{0} is fetched once through Maven, but `mvn` was not found; \
         install it (on Debian: apt-get install maven)"
    )]
    MavenMissing(Server),
    #[error("Maven could not fetch {0}; check the network and ~/.m2/settings.xml. It said:\n{1}")]
    FetchFailed(Server, String),
    #[error("there is no cache folder to keep {0}'s jars in; set HOME or XDG_CACHE_HOME")]
    NoCacheFolder(Server),
    #[error("port {1} is taken; stop what listens there, or pass another {flag} (0 picks a free one)", flag = .0.port_flag)]
    PortTaken(Server, u16),
    #[error("{0} ended by itself. Its last warnings and errors:\n{1}")]
    Ended(Server, String),
    #[error("{0} started but did not become ready")]
    NotReady(Server, #[source] Box<dyn Error + Send + Sync>),
    #[error("stopped before {0} was ready")]
    Interrupted(Server),
    #[error("cannot {action}")]
    Io { action: String, source: io::Error },
}

/// Makes a function for `map_err`.
pub(super) fn not_ready<E: Error + Send + Sync + 'static>(server: Server) -> impl FnOnce(E) -> DevError {
    move |cause| DevError::NotReady(server, Box::new(cause))
}

/// Makes a function for `map_err` that names what was being done.
pub(super) fn cannot(action: impl Into<String>) -> impl FnOnce(io::Error) -> DevError {
    |source| DevError::Io { action: action.into(), source }
}
