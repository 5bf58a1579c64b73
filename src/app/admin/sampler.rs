//! Each stage's status, sampled when someone asks, once for all who ask, and never waited on for long.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::watch;
use tokio::time::{Instant, timeout, timeout_at};

use super::stage_clients::{KafkaAway, StageClients};
use crate::base::sync::lock;
use crate::base::text;
use crate::ops::status::{Monitor, Snapshot, StageStatus};

const FRESH_FOR: Duration = Duration::from_secs(2);
/// An older sample is not shown, since it is worse than none.
const KEPT_FOR: Duration = Duration::from_secs(120);
/// This is half of what Prometheus allows a scrape by default.
const PATIENCE: Duration = Duration::from_secs(5);
const PATIENCE_AFTER_FAILURE: Duration = Duration::from_secs(1);
/// After this long without a snapshot of all stages, each asks for its own, so that one's trouble hides no other.
const SNAPSHOT_PATIENCE: Duration = Duration::from_secs(3);
/// The stages take turns, which needs one thread and one reader. After this long, the next one begins all the same.
const TURN: Duration = Duration::from_millis(200);

pub struct Sampler {
    pub clients: StageClients,
    monitor: Mutex<Option<Monitor>>,
    state: watch::Sender<SamplerState>,
}

pub struct Sample {
    pub status: Option<StageStatus>,
    /// This says why `status` is old or missing.
    pub error: Option<SampleError>,
}

#[derive(Clone)]
pub struct SampleError {
    pub kind: Hindrance,
    pub message: String,
}

/// The last two are Kafka's, and so the same for all stages. The worst is last.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Hindrance {
    OfStage,
    KafkaSlow,
    KafkaAway,
}

impl From<&anyhow::Error> for SampleError {
    fn from(error: &anyhow::Error) -> SampleError {
        match error.downcast_ref::<KafkaAway>() {
            Some(away) => SampleError { kind: Hindrance::KafkaAway, message: away.to_string() },
            None => SampleError { kind: Hindrance::OfStage, message: text::with_causes(error) },
        }
    }
}

#[derive(Default)]
struct SamplerState {
    /// The sample that is being taken is waited for until then.
    awaited_until: Option<Instant>,
    fresh_until: Option<Instant>,
    last: Option<(Instant, StageStatus)>,
    error: Option<SampleError>,
}

/// The samples come in the order of the samplers.
pub async fn recent(samplers: &[Arc<Sampler>]) -> Vec<Sample> {
    let due = Vec::from_iter(samplers.iter().filter(|it| it.state.send_if_modified(begin_if_due)).cloned());
    if !due.is_empty() {
        tokio::spawn(take_all(due));
    }
    join_all(samplers.iter().map(|sampler| sampler.latest())).await
}

fn begin_if_due(state: &mut SamplerState) -> bool {
    let now = Instant::now();
    let is_due = state.awaited_until.is_none() && state.fresh_until.is_none_or(|until| until <= now);
    if is_due {
        state.awaited_until = Some(now + if state.error.is_some() { PATIENCE_AFTER_FAILURE } else { PATIENCE });
    }
    is_due
}

async fn take_all(samplers: Vec<Arc<Sampler>>) {
    let mut snapshot = None;
    if let [first, _, ..] = &samplers[..] {
        let stages = Vec::from_iter(samplers.iter().map(|sampler| Arc::clone(&sampler.clients.stage)));
        let asked = first.clients.work(move |clients| clients.observer()?.snapshot(&stages));
        snapshot = timeout(SNAPSHOT_PATIENCE, asked).await.ok().and_then(Result::ok).map(Arc::new);
    }
    for sampler in samplers {
        _ = timeout(TURN, tokio::spawn(sampler.take(snapshot.clone()))).await;
    }
}

impl Sampler {
    pub fn new(clients: StageClients) -> Sampler {
        Sampler { clients, monitor: Mutex::default(), state: watch::Sender::default() }
    }

    async fn latest(&self) -> Sample {
        let (mut watched, awaited_until) = (self.state.subscribe(), self.state.borrow().awaited_until);
        if let Some(deadline) = awaited_until {
            _ = timeout_at(deadline, watched.wait_for(|state| state.awaited_until.is_none())).await;
        }
        let state = watched.borrow();
        let slow = |_| {
            let message = format!("Kafka at {} is slow to answer", self.clients.brokers());
            SampleError { kind: Hindrance::KafkaSlow, message }
        };
        Sample {
            status: state.last.as_ref().filter(|(at, _)| at.elapsed() < KEPT_FOR).map(|(_, status)| status.clone()),
            error: state.error.clone().or_else(|| state.awaited_until.map(slow)),
        }
    }

    /// Makes the next request take a new sample, so that it shows a change.
    pub fn expire(&self) {
        self.state.send_modify(|state| state.fresh_until = None);
    }

    async fn take(self: Arc<Self>, snapshot: Option<Arc<Snapshot>>) {
        let sampler = Arc::clone(&self);
        let taken = self.clients.work(move |clients| {
            let (observer, stage) = (clients.observer()?, &clients.stage);
            let snapshot = snapshot.map_or_else(|| observer.snapshot(std::slice::from_ref(stage)).map(Arc::new), Ok)?;
            lock(&sampler.monitor).get_or_insert_with(|| Monitor::new(observer, stage)).sample(&snapshot)
        });
        let (taken, now) = (taken.await, Instant::now());
        self.state.send_modify(|state| {
            (state.awaited_until, state.fresh_until) = (None, Some(now + FRESH_FOR));
            state.error = taken.as_ref().err().map(SampleError::from);
            if let Ok(status) = taken {
                state.last = Some((now, status));
            }
        });
    }
}
