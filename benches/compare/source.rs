//! A topic of orders, in JSON or in Avro.

use crate::avro_orders::{AvroOrders, ORDER_SCHEMA, SUMMARY_SCHEMA};
use crate::job::PARTITIONS;
use crate::odd_orders::{Large, Poisoned};
use crate::support::orders::{Encoding, Json};
use crate::support::{Kafka, Registry};

#[derive(Clone, Copy)]
pub enum Format {
    Json,
    /// JSON of ten times the size.
    Large,
    /// JSON, with one order in ten broken.
    Poisoned,
    /// Through the real registry.
    Avro,
}

pub struct Source {
    pub topic: String,
    pub format: Format,
    /// Its target and its dead-letter topic get as many.
    pub partitions: i32,
}

impl Source {
    pub fn create(kafka: &Kafka, format: Format) -> Source {
        Source::partitioned(kafka, format, PARTITIONS)
    }

    pub fn partitioned(kafka: &Kafka, format: Format, partitions: i32) -> Source {
        Source { topic: kafka.topic("orders", partitions), format, partitions }
    }

    /// How its orders, and their summaries, are written.
    pub fn encoding(&self) -> Box<dyn Encoding + Sync> {
        match self.format {
            Format::Json => Box::new(Json),
            Format::Large => Box::new(Large),
            Format::Poisoned => Box::new(Poisoned),
            Format::Avro => Box::new(AvroOrders {
                order_id: register(&self.topic, ORDER_SCHEMA),
                // Equal texts share an id, so this is the id in every target.
                summary_id: register("summaries", SUMMARY_SCHEMA),
            }),
        }
    }

    /// A new topic for its summaries.
    pub fn create_target(&self, kafka: &Kafka) -> String {
        let target = kafka.topic("summaries", self.partitions);
        if let Format::Avro = self.format {
            register(&target, SUMMARY_SCHEMA);
        }
        target
    }
}

fn register(topic: &str, schema: &str) -> u32 {
    Registry::shared().register(&format!("{topic}-value"), "AVRO", schema, &[])
}
