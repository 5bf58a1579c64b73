//! A topic of orders, in JSON or in Avro.

use crate::avro_orders::{AvroOrders, ORDER_SCHEMA, SUMMARY_SCHEMA};
use crate::job::PARTITIONS;
use crate::support::orders::{Encoding, Json};
use crate::support::{Kafka, Registry};

#[derive(Clone, Copy)]
pub enum Format {
    Json,
    /// Through the real registry.
    Avro,
}

pub struct Source {
    pub topic: String,
    pub format: Format,
}

impl Source {
    pub fn create(kafka: &Kafka, format: Format) -> Source {
        Source { topic: kafka.topic("orders", PARTITIONS), format }
    }

    /// How its orders, and their summaries, are written.
    pub fn encoding(&self) -> Box<dyn Encoding + Sync> {
        match self.format {
            Format::Json => Box::new(Json),
            Format::Avro => Box::new(AvroOrders {
                order_id: register(&self.topic, ORDER_SCHEMA),
                // Equal texts share an id, so this is the id in every target.
                summary_id: register("summaries", SUMMARY_SCHEMA),
            }),
        }
    }

    /// A new topic for its summaries.
    pub fn create_target(&self, kafka: &Kafka) -> String {
        let target = kafka.topic("summaries", PARTITIONS);
        if let Format::Avro = self.format {
            register(&target, SUMMARY_SCHEMA);
        }
        target
    }
}

fn register(topic: &str, schema: &str) -> u32 {
    Registry::shared().register(&format!("{topic}-value"), "AVRO", schema, &[])
}
