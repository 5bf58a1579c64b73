//! Creating and changing topics. Each call returns once clients can see its effect.

use rdkafka::admin::{
    AdminClient, AdminOptions, AlterConfig, NewPartitions, NewTopic, ResourceSpecifier, TopicReplication,
};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{Offset, TopicPartitionList};

use super::{Kafka, PATIENCE, block_on, unique, wait_until};

impl Kafka {
    /// Creates a topic with a unique name, and returns the name.
    pub fn topic(&self, prefix: &str, partitions: i32) -> String {
        let topic = unique(prefix);
        self.create_topic(&topic, partitions, &[]);
        topic
    }

    pub fn create_topic(&self, topic: &str, partitions: i32, configs: &[(&str, &str)]) {
        let replication = TopicReplication::Fixed(self.replicas);
        let new = NewTopic { config: configs.to_vec(), ..NewTopic::new(topic, partitions, replication) };
        block_on(self.admin().create_topics([&new], &patiently())).unwrap().remove(0).unwrap();
        self.wait_for_partitions(topic, partitions);
    }

    pub fn delete_topic(&self, topic: &str) {
        block_on(self.admin().delete_topics(&[topic], &patiently())).unwrap().remove(0).unwrap();
        self.wait_for_partitions(topic, 0);
    }

    /// Replaces all of the topic's settings.
    pub fn set_config(&self, topic: &str, configs: &[(&str, &str)]) {
        let specifier = ResourceSpecifier::Topic(topic);
        let change = AlterConfig { specifier, entries: configs.iter().copied().collect() };
        block_on(self.admin().alter_configs([&change], &patiently())).unwrap().remove(0).unwrap();
        wait_until("the broker has the new settings", || {
            configs.iter().all(|(name, value)| self.setting(topic, name) == *value)
        });
    }

    pub fn setting(&self, topic: &str, name: &str) -> String {
        let settings = block_on(self.admin().describe_configs([&ResourceSpecifier::Topic(topic)], &patiently()));
        settings.unwrap().remove(0).unwrap().get(name).unwrap().value.clone().unwrap()
    }

    /// Deletes its offsets too, as their expiry would.
    pub fn delete_group(&self, group: &str) {
        wait_until("the group is empty", || {
            block_on(self.admin().delete_groups(&[group], &patiently())).unwrap()[0].is_ok()
        });
    }

    /// Sets the group's offsets to what they are with Kafka's own tool, which drops their metadata.
    pub fn reset_offsets(&self, group: &str, topic: &str) {
        let arguments = ["--group", group, "--topic", topic, "--reset-offsets", "--to-current", "--execute"];
        // The tool does nothing, and succeeds, while the group has a member.
        wait_until("the offsets are reset", || {
            self.java_tool("org.apache.kafka.tools.consumer.group.ConsumerGroupCommand", &arguments, "");
            self.progress(group, topic).metadata().is_empty()
        });
    }

    /// Commits an offset for partition 0 with no metadata, as any other program would.
    pub fn set_offset(&self, group: &str, topic: &str, offset: i64) {
        self.transaction().send_offset(self, group, topic, offset).commit();
        wait_until("the offset is committed", || self.committed(group, topic)[0] == Some(offset));
    }

    /// Grows the topic to `total` partitions.
    pub fn add_partitions(&self, topic: &str, total: i32) {
        let grown = NewPartitions::new(topic, total as usize);
        block_on(self.admin().create_partitions([&grown], &patiently())).unwrap().remove(0).unwrap();
        self.wait_for_partitions(topic, total);
    }

    /// Deletes the records below `offset`, as retention would.
    pub fn delete_records(&self, topic: &str, partition: i32, offset: i64) {
        let mut below = TopicPartitionList::new();
        below.add_partition_offset(topic, partition, Offset::Offset(offset)).unwrap();
        let deleted = block_on(self.admin().delete_records(&below, &patiently())).unwrap();
        deleted.elements()[0].error().unwrap();
    }

    /// 0 if there is no such topic.
    pub fn partitions(&self, topic: &str) -> i32 {
        partition_count(&self.client(&[]).create().unwrap(), topic)
    }

    fn wait_for_partitions(&self, topic: &str, count: i32) {
        wait_until(&format!("{topic} has {count} partitions, each with a leader"), || {
            let client: BaseConsumer = self.client(&[]).create().unwrap();
            partition_count(&client, topic) == count
                && (0..count).all(|partition| client.fetch_watermarks(topic, partition, PATIENCE).is_ok())
        });
    }

    pub(super) fn admin(&self) -> AdminClient<DefaultClientContext> {
        self.client(&[]).create().unwrap()
    }
}

pub(super) fn partition_count(client: &BaseConsumer, topic: &str) -> i32 {
    client.fetch_metadata(Some(topic), PATIENCE).unwrap().topics()[0].partitions().len() as i32
}

pub(super) fn patiently() -> AdminOptions {
    AdminOptions::new().request_timeout(Some(PATIENCE)).operation_timeout(Some(PATIENCE))
}
