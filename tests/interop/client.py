"""Registers, writes and reads records through Confluent's Python client, for the tests to compare with onceflow.

Usage: client.py register|write|read BROKERS REGISTRY_URL

Standard input is a JSON list of topics. Each has `topic`, the `key` and `value` formats that `formats.of` takes,
and `records` ([key, value] pairs, for `register` and `write`) or `count` (for `read`).
Standard output is a JSON list with a result for each topic. Values are spelt as `tagged` describes.
"""

import sys
from typing import Any

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaException, Producer, TopicPartition
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.serialization import MessageField, SerializationContext

import formats
import tagged

PATIENCE_SECONDS = 60


class Topic:
    """A topic of one partition, with the formats of its keys and values."""

    def __init__(self, description: dict[str, Any], brokers: str, registry: SchemaRegistryClient) -> None:
        self.description = description
        self.name: str = description["topic"]
        self.brokers = brokers
        self.key, self.value = (formats.of(description[part], registry) for part in ("key", "value"))
        self.key_context = SerializationContext(self.name, MessageField.KEY)
        self.value_context = SerializationContext(self.name, MessageField.VALUE)

    def register(self) -> None:
        """The serializers register their schemas as they meet their first record."""
        self._serialized()

    def write(self) -> None:
        producer = Producer({"bootstrap.servers": self.brokers})
        outcomes = []
        for key, value in self._serialized():
            producer.produce(self.name, key=key, value=value, on_delivery=lambda error, _: outcomes.append(error))
        if producer.flush(PATIENCE_SECONDS) or any(outcomes):
            raise RuntimeError(f"not every record reached {self.name}: {outcomes}")

    def read(self) -> list[tuple[Any, Any]]:
        consumer = Consumer(
            {
                "bootstrap.servers": self.brokers,
                "group.id": "python",
                "isolation.level": "read_committed",
                "enable.auto.commit": False,
                "fetch.wait.max.ms": 20,
            }
        )
        consumer.assign([TopicPartition(self.name, 0, OFFSET_BEGINNING)])
        records = []
        for message in consumer.consume(self.description["count"], PATIENCE_SECONDS):
            if error := message.error():
                raise KafkaException(error)
            key = self.key.read(message.key(), self.key_context)
            records.append((key, self.value.read(message.value(), self.value_context)))
        consumer.close()
        return records

    def _serialized(self) -> list[tuple[bytes, bytes]]:
        return [
            (self.key.write(key, self.key_context), self.value.write(value, self.value_context))
            for key, value in self.description["records"]
        ]


def main() -> None:
    command, brokers, url = sys.argv[1:]
    action = {"register": Topic.register, "write": Topic.write, "read": Topic.read}[command]
    # After a time-out the client registers again, which Apicurio refuses while the first is still under way.
    registry = SchemaRegistryClient({"url": url, "timeout": 180})
    topics = [Topic(description, brokers, registry) for description in tagged.loads(sys.stdin.read())]
    print(tagged.dumps([action(topic) for topic in topics]))


if __name__ == "__main__":
    main()
