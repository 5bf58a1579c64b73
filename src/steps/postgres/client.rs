//! Runs one step's transactions on its database's pool, and learns whether the step writes.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::sync::OnceCell;
use tokio::task::JoinSet;

use super::marks::{self, Sign};
use super::pool::{PooledConnection, Share};
use super::session::{PATIENCE, within};
use super::transaction::{self, Ended, GRACE, PreparedStep};
use super::{Postgres, PostgresError, SchemaChange, Work};
use crate::plan::Stage;

/// A table of automatic marks is often nearly empty, and a plan from then would read all of it for each record of a backlog.
const PLAN_LIFE: u64 = 256;
/// In serializable transactions, the automatic marks of unrelated records conflict. That must not use up their attempts.
const SERIALIZATION_RETRIES: u32 = 100;

pub struct PostgresClient {
    stage: Arc<Stage>,
    place: usize,
    share: Share,
    is_marked: AtomicBool,
    may_create: bool,
    /// The table is created only at the start, since a table of marks that vanishes later must not quietly come back
    /// empty.
    created: OnceCell<()>,
}

impl PostgresClient {
    /// A step with automatic marks creates their table even without `may_create`, since nobody has asked for them.
    pub fn new(stage: &Arc<Stage>, place: usize, may_create: bool) -> io::Result<PostgresClient> {
        let step = step_at(stage, place);
        Ok(PostgresClient {
            stage: Arc::clone(stage),
            place,
            share: Share::new(&step.database, stage, place)?,
            is_marked: step.needs_marks().into(),
            may_create: may_create || step.automatic_marks().is_some(),
            created: OnceCell::new(),
        })
    }

    /// Returns the encoded [`Outcome`](super::Outcome).
    pub async fn transact(self: &Arc<PostgresClient>, work: Arc<Work>) -> Result<String, PostgresError> {
        // Dropping the set cancels the transaction.
        let (mut task, client) = (JoinSet::new(), Arc::clone(self));
        task.spawn_on(async move { client.take_turn(&work).await }, self.share.runtime());
        task.join_all().await.remove(0)
    }

    async fn take_turn(&self, work: &Work) -> Result<String, PostgresError> {
        let (step, turn) = (step_at(&self.stage, self.place), self.share.turn().await);
        let mut connection = turn.connection().await?;
        let mut retries = if step.automatic_marks().is_some() { SERIALIZATION_RETRIES } else { 0 };
        loop {
            self.prepare(&mut connection, step).await?;
            let PooledConnection { session, prepared, .. } = &mut connection;
            let result = match prepared[&self.share.user].transact(session, step, work).await {
                Ok(Ended::Done(outcome)) => Ok(outcome),
                Ok(Ended::Stopped(sign)) => {
                    within(PATIENCE, session.run("ROLLBACK")).await?;
                    self.is_marked.fetch_or(sign == Sign::Writes, Ordering::Relaxed);
                    prepared.remove(&self.share.user);
                    continue;
                }
                Err(failure) if retries > 0 && failure.is_of_serialization() => {
                    within(PATIENCE, session.run("ROLLBACK")).await?;
                    retries -= 1;
                    continue;
                }
                Err(failure) => Err(failure),
            };
            let is_clean = match &result {
                Ok(_) => true,
                // A refusal may come of this connection alone, as after a failover or a changed table.
                Err(PostgresError::Outage(_) | PostgresError::Refused(_)) => false,
                Err(_) => within(GRACE, session.run("ROLLBACK")).await.is_ok(),
            };
            if is_clean {
                turn.put_back(connection);
            }
            return result;
        }
    }

    async fn prepare(&self, connection: &mut PooledConnection, step: &Postgres) -> Result<(), PostgresError> {
        let PooledConnection { session, prepared, transactions } = connection;
        let (user, is_marked) = (self.share.user, self.is_marked.load(Ordering::Relaxed));
        // Another worker may have learnt it first.
        let is_marked = is_marked || prepared.get(&user).is_some_and(PreparedStep::is_marked);
        session.configure(user, transaction::settings(step, is_marked)).await?;
        if prepared.get(&user).is_none_or(|prepared| prepared.is_marked() != is_marked) {
            if is_marked && self.may_create {
                self.created.get_or_try_init(|| create_table(step)).await?;
            }
            prepared.insert(user, PreparedStep::open(session, &self.stage, step, is_marked).await?);
        }
        if step.automatic_marks().is_some() && !session.is_shared {
            *transactions += 1;
            if transactions.is_multiple_of(PLAN_LIFE) {
                within(PATIENCE, session.run("DISCARD PLANS")).await?;
            }
        }
        Ok(())
    }
}

async fn create_table(step: &Postgres) -> Result<(), PostgresError> {
    let Some((change, marks)) = SchemaChange::for_step(step).zip(step.once.as_ref()) else { return Ok(()) };
    change.apply().await.map(drop).map_err(|failure| marks::unusable(marks, failure))
}

fn step_at(stage: &Stage, place: usize) -> &Postgres {
    stage.steps[place].as_kind().expect("the client was made for this step")
}

#[cfg(test)]
mod tests {
    use std::io::Read;
    use std::net::TcpListener;

    use super::*;
    use crate::topology::{self, Reach};

    #[test]
    fn a_cancelled_call_closes_its_connection_and_passes_its_turn_on() {
        let silent = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("postgres://u@{}/db?connect_timeout=3600", silent.local_addr().unwrap());
        let stages = "{s: {from: in, to: out, steps: [postgres: {statements: SELECT 1}]}}";
        let text = format!("name: t\ndatabases: {{main: {{url: '{url}', connections: 1}}}}\nstages: {stages}");
        let plan = topology::compile(&text, "t.yaml".as_ref(), Default::default(), Reach::Cluster, &Default::default());
        let client = Arc::new(PostgresClient::new(&plan.unwrap().stages[0], 0, false).unwrap());
        let call = || {
            let (own, work) =
                (Arc::clone(&client), Work { id: String::new(), is_replay: false, executions: Vec::new() });
            client.share.runtime().spawn(async move { own.transact(work.into()).await })
        };
        let first = call();
        let (mut connection, _) = silent.accept().unwrap();
        let (second, third) = (call(), call());
        second.abort();
        first.abort();
        connection.set_read_timeout(Some(PATIENCE * 18)).unwrap();
        connection.read_to_end(&mut Vec::new()).unwrap();
        let _next = silent.accept().unwrap();
        assert!(!third.is_finished());
    }
}
