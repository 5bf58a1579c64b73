//! The connections to one database, which all the steps of a process share.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tokio::runtime::Handle;
use tokio::sync::oneshot;

use super::PostgresError;
use super::session::SqlSession;
use super::transaction::PreparedStep;
use crate::plan::{Database, Stage};

const IDLE_LIMIT: Duration = Duration::from_secs(10);
const SWEEP_INTERVAL: Duration = Duration::from_secs(2);

struct Pool {
    database: Arc<Database>,
    /// The pool has a thread of its own, since a connection outlasts the worker that has opened it.
    runtime: Handle,
    state: Mutex<PoolState>,
}

#[derive(Default)]
struct PoolState {
    users: Vec<User>,
    /// The longest unused come first.
    idle: Vec<Idle>,
    tickets: u64,
}

/// A step, in all of its stage's workers.
struct User {
    stage: String,
    place: usize,
    turns: usize,
    waiting: VecDeque<(u64, oneshot::Sender<ConnectionPermit>)>,
}

struct Idle {
    connection: PooledConnection,
    user: usize,
    since: Instant,
}

pub struct PooledConnection {
    pub session: SqlSession,
    /// They are kept by [`Share::user`].
    pub prepared: HashMap<usize, PreparedStep>,
    pub transactions: u64,
}

/// One step's access to the pool.
#[derive(Clone)]
pub struct Share {
    pool: Arc<Pool>,
    pub user: usize,
}

/// The right to one connection.
pub struct ConnectionPermit(Share);

impl Share {
    pub fn new(database: &Arc<Database>, stage: &Stage, place: usize) -> io::Result<Share> {
        let pool = Pool::of(database)?;
        let mut state = pool.state();
        let user = state.users.iter().position(|user| user.stage == stage.id && user.place == place);
        let user = user.unwrap_or_else(|| {
            state.users.push(User { stage: stage.id.clone(), place, turns: 0, waiting: VecDeque::new() });
            state.users.len() - 1
        });
        drop(state);
        Ok(Share { pool, user })
    }

    /// The one on which to take turns.
    pub fn runtime(&self) -> &Handle {
        &self.pool.runtime
    }

    pub async fn turn(&self) -> ConnectionPermit {
        let (sender, granted) = oneshot::channel();
        {
            let state = &mut *self.pool.state();
            state.tickets += 1;
            state.users[self.user].waiting.push_back((state.tickets, sender));
        }
        self.pool.grant();
        granted.await.expect("the pool keeps whoever waits")
    }
}

impl ConnectionPermit {
    pub async fn connection(&self) -> Result<PooledConnection, PostgresError> {
        let Share { pool, user } = &self.0;
        let kept = {
            let idle = &mut pool.state().idle;
            idle.retain(|it| !it.connection.session.client.is_closed());
            // Its own last one has its settings.
            let at = idle.iter().rposition(|it| it.user == *user).or(idle.len().checked_sub(1));
            at.map(|at| idle.remove(at).connection)
        };
        if let Some(connection) = kept {
            return Ok(connection);
        }
        let session = SqlSession::connect(&pool.database, pool.database.role).await?;
        Ok(PooledConnection { session, prepared: HashMap::new(), transactions: 0 })
    }

    /// Call this only between transactions, so that a call which is cancelled takes its connection along.
    pub fn put_back(self, connection: PooledConnection) {
        self.0.pool.state().idle.push(Idle { connection, user: self.0.user, since: Instant::now() });
    }
}

impl Drop for ConnectionPermit {
    fn drop(&mut self) {
        self.0.pool.state().users[self.0.user].turns -= 1;
        self.0.pool.grant();
    }
}

impl Pool {
    fn of(database: &Arc<Database>) -> io::Result<Arc<Pool>> {
        static POOLS: Mutex<Vec<Arc<Pool>>> = Mutex::new(Vec::new());
        let mut pools = POOLS.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(pool) = pools.iter().find(|pool| Arc::ptr_eq(&pool.database, database)) {
            return Ok(Arc::clone(pool));
        }
        let runtime = crate::base::runtime::new()?;
        let pool = Arc::new(Pool {
            database: Arc::clone(database),
            runtime: runtime.handle().clone(),
            state: Mutex::default(),
        });
        let own = Arc::clone(&pool);
        std::thread::Builder::new().name("postgres".to_owned()).spawn(move || runtime.block_on(own.close_idle()))?;
        pools.push(Arc::clone(&pool));
        Ok(pool)
    }

    fn state(&self) -> MutexGuard<'_, PoolState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn grant(self: &Arc<Pool>) {
        loop {
            let Some((user, waiter)) = self.state().next_turn(self.database.connections) else { return };
            // If it has just been cancelled, the turn is dropped and passes on.
            _ = waiter.send(ConnectionPermit(Share { pool: Arc::clone(self), user }));
        }
    }

    async fn close_idle(&self) {
        loop {
            tokio::time::sleep(SWEEP_INTERVAL).await;
            let idle = &mut self.state().idle;
            idle.extract_if(.., |it| it.since.elapsed() >= IDLE_LIMIT).for_each(|it| it.connection.session.close());
        }
    }
}

impl PoolState {
    /// It goes to the step that has the fewest. The last connections are kept for steps that have none, so that one
    /// whose statements hang cannot take them all.
    fn next_turn(&mut self, limit: usize) -> Option<(usize, oneshot::Sender<ConnectionPermit>)> {
        let free = limit - self.users.iter().map(|user| user.turns).sum::<usize>();
        let reserved = self.users.iter().filter(|user| user.turns == 0).count().min(limit.div_ceil(4));
        let waiting = self.users.iter_mut().enumerate().filter_map(|(at, user)| {
            while user.waiting.front()?.1.is_closed() {
                user.waiting.pop_front();
            }
            Some((user.turns, user.waiting[0].0, at))
        });
        let (_, _, at) = waiting.min().filter(|&(turns, ..)| free > if turns == 0 { 0 } else { reserved })?;
        self.users[at].turns += 1;
        self.users[at].waiting.pop_front().map(|(_, waiter)| (at, waiter))
    }
}
