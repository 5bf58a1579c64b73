//! Describes groups with a client of its own, which lasts only as long as it gets answers. One that has met an error
//! could abort the process later, or go on asking a coordinator that has moved.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::producer::{BaseProducer, Producer as _};

use super::native::{Native, Roll};
use super::{ClientError, notices, settings};
use crate::plan::Connection;

pub struct Describer {
    config: ClientConfig,
    idle: Mutex<Option<Native<BaseProducer>>>,
}

impl Describer {
    pub fn new(connection: &Connection) -> Describer {
        Describer { config: settings::admin(connection), idle: Mutex::default() }
    }

    pub fn roll(&self, group: &str, wait: Duration) -> Result<Roll, ClientError> {
        let kept = self.idle().take();
        match kept.map(|client| self.ask(client, group, wait)) {
            Some(Err(error)) if error.code == Code::NotCoordinator => {}
            Some(answer) => return answer,
            None => {}
        }
        self.ask(Native::new(self.config.create()?, BaseProducer::client), group, wait)
    }

    fn ask(&self, client: Native<BaseProducer>, group: &str, wait: Duration) -> Result<Roll, ClientError> {
        while let Some(event) = client.poll(Duration::ZERO) {
            notices::log(&event.content());
        }
        match client.describe_group(group, wait) {
            Err(error) if error.code == Code::GroupIdNotFound => Ok(Roll::default()),
            roll => roll.inspect(|_| *self.idle() = Some(client)),
        }
    }

    fn idle(&self) -> MutexGuard<'_, Option<Native<BaseProducer>>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
