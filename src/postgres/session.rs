//! One connection.

use std::time::Duration;

use native_tls::{Certificate, TlsConnector};
use postgres_native_tls::MakeTlsConnector;
use tokio::task::AbortHandle;
use tokio_postgres::Client;

use super::Failure;
use crate::plan::{Database, Verify};

/// For a question of our own.
pub const PATIENCE: Duration = Duration::from_secs(10);

/// What was acknowledged must outlast a crash of the server, and a time without a zone is in UTC.
const SETTINGS: &str = "SELECT set_config('synchronous_commit', 'on', false) \
    WHERE current_setting('synchronous_commit') = 'off'; SET TIME ZONE 'UTC'";

/// Dropping it closes the connection at once, which rolls back whatever it had open.
pub struct Session {
    pub client: Client,
    connection: AbortHandle,
}

impl Session {
    /// `settings` are `SET` commands.
    pub async fn open(database: &Database, settings: &str) -> Result<Session, Failure> {
        let tls = match database.tls.get_or_init(|| tls(database)) {
            Ok(connector) => MakeTlsConnector::new(connector.clone()),
            Err(error) => return Err(Failure::Outage(format!("cannot set up TLS: {error}"))),
        };
        let opened = within(PATIENCE, async {
            let (client, connection) = database.config.connect(tls).await.map_err(Failure::outage)?;
            // Its error also fails the client's next request.
            let session = Session { client, connection: tokio::spawn(connection).abort_handle() };
            session.run(&format!("{SETTINGS}; {settings}")).await.map(|()| session)
        });
        opened.await.map_err(|failure| failure.within(format_args!("cannot connect to database `{}`", database.name)))
    }

    /// Commands with none of a record's values.
    pub async fn run(&self, sql: &str) -> Result<(), Failure> {
        self.client.batch_execute(sql).await.map_err(Failure::outage)
    }

    pub async fn prepare(&self, sql: &str) -> Result<tokio_postgres::Statement, Failure> {
        self.client.prepare(sql).await.map_err(Failure::outage)
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.connection.abort();
    }
}

pub async fn within<T>(limit: Duration, work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    let silence = |_| Failure::Outage(format!("no answer in {}", humantime::format_duration(limit)));
    tokio::time::timeout(limit, work).await.map_err(silence)?
}

fn tls(Database { verify, authorities, .. }: &Database) -> native_tls::Result<TlsConnector> {
    let mut builder = TlsConnector::builder();
    builder.danger_accept_invalid_certs(*verify == Verify::Nothing);
    builder.danger_accept_invalid_hostnames(*verify != Verify::ChainAndName);
    builder.disable_built_in_roots(authorities.is_some() || *verify == Verify::Nothing);
    for certificate in authorities.as_ref().map_or(Ok(Vec::new()), |pem| Certificate::stack_from_pem(pem.as_bytes()))? {
        builder.add_root_certificate(certificate);
    }
    builder.build()
}
