//! One stage's way to Kafka. No client is made until someone asks for something.

use std::sync::{Arc, OnceLock};

use crate::kafka::{ClientError, Cluster, ConnectError};
use crate::ops::control::{Control, MovedKeys, partition_counts};
use crate::ops::dead_letters::DeadLetterTopics;
use crate::ops::state::{self, KeyState, StateQuery};
use crate::ops::status::Observer;
use crate::plan::{Plan, Stage, file_stages};

/// The client's own words, such as "Failed while waiting for controller", name neither Kafka nor its address.
#[derive(Debug, thiserror::Error)]
#[error("Kafka at {0} does not answer")]
pub struct KafkaAway(String);

#[derive(Clone)]
pub struct StageClients {
    /// This is its first part.
    pub stage: Arc<Stage>,
    plan: Arc<Plan>,
    /// All stages share these clients.
    observer: Arc<OnceLock<Arc<Observer>>>,
}

impl StageClients {
    pub fn for_each(plan: &Arc<Plan>, stages: &[Arc<Stage>]) -> impl Iterator<Item = StageClients> {
        let observer = Arc::default();
        let clients = move |stage| StageClients { stage, plan: Arc::clone(plan), observer: Arc::clone(&observer) };
        file_stages(stages).cloned().map(clients)
    }

    /// Runs `work` off the server's thread, since every other method here blocks.
    pub async fn work<T: Send + 'static>(
        &self,
        work: impl FnOnce(&StageClients) -> anyhow::Result<T> + Send + 'static,
    ) -> anyhow::Result<T> {
        let clients = self.clone();
        let done = tokio::task::spawn_blocking(move || {
            clients.observer.get().inspect(|observer| observer.cluster.drain_notices());
            work(&clients)
        });
        let name_kafka = |error: anyhow::Error| {
            if error.chain().any(is_outage) { error.context(KafkaAway(self.brokers().to_owned())) } else { error }
        };
        done.await?.map_err(name_kafka)
    }

    pub fn brokers(&self) -> &str {
        &self.plan.kafka.brokers
    }

    pub fn dlt(&self) -> anyhow::Result<DeadLetterTopics> {
        DeadLetterTopics::open(&self.plan, &self.stage, self.cluster()?)
    }

    /// What `redact` keeps out of the dead letters stays out of the console too.
    pub fn state_of(&self, key: &str) -> anyhow::Result<KeyState> {
        state::of_key(&self.plan, &self.stage, self.cluster()?, StateQuery { key, reveals: false }, &mut |_, _| {})
    }

    pub fn control(&self) -> anyhow::Result<Control> {
        self.cluster()?.existing(&self.plan.control_topic())?;
        Ok(Control::open(&self.plan)?)
    }

    /// Finds the moved keys that keep the stage paused, whatever an operator has asked for.
    pub fn moved_keys(&self) -> anyhow::Result<Option<MovedKeys>> {
        let (parts, control) = (|| self.plan.parts_of(&self.stage), self.control()?);
        let topics = self.cluster()?.topics(parts().flat_map(|part| part.topics()))?;
        let mut moved = parts().filter_map(|part| control.moved_keys(part, &partition_counts(part, &topics)));
        Ok(moved.find(|moved| !moved.is_only_order))
    }

    fn cluster(&self) -> anyhow::Result<&Arc<Cluster>> {
        Ok(&self.observer()?.cluster)
    }

    /// Several may connect at once, and all but one in vain. With a lock, each would wait out the others' failures.
    pub fn observer(&self) -> anyhow::Result<&Arc<Observer>> {
        if let Some(observer) = self.observer.get() {
            return Ok(observer);
        }
        let connected = Arc::new(Cluster::connect(&self.plan.kafka, &self.plan.control_topic())?);
        Ok(self.observer.get_or_init(|| Observer::new(&self.plan, &connected)))
    }
}

fn is_outage(error: &(dyn std::error::Error + 'static)) -> bool {
    matches!(error.downcast_ref(), Some(ConnectError::Unreachable { .. }))
        || error.downcast_ref().is_some_and(ClientError::is_unreachable)
}
