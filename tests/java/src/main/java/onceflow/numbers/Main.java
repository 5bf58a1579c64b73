package onceflow.numbers;

import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.DoubleDeserializer;
import org.apache.kafka.common.serialization.DoubleSerializer;
import org.apache.kafka.common.serialization.IntegerDeserializer;
import org.apache.kafka.common.serialization.LongSerializer;

/** Writes and reads numbers with Kafka's own serializers. */
public final class Main {
  private static final Duration PATIENCE = Duration.ofSeconds(60);

  private Main() {}

  /** Takes the brokers and a topic. It fills that with rows, unless its records are listed. */
  public static void main(String[] args) {
    if (args.length == 2) {
      write(args[0], args[1]);
    } else {
      expect(args[0], args[1], List.of(args).subList(2, args.length));
    }
  }

  private static void write(String brokers, String topic) {
    Map<String, Object> settings = Map.of("bootstrap.servers", brokers);
    try (var producer =
        new KafkaProducer<>(settings, new LongSerializer(), new DoubleSerializer())) {
      producer.send(new ProducerRecord<>(topic, 7L, 2.5));
      producer.send(new ProducerRecord<>(topic, -9007199254740993L, -0.1));
    }
  }

  private static void expect(String brokers, String topic, List<String> expected) {
    Map<String, Object> settings =
        Map.of("bootstrap.servers", brokers, "isolation.level", "read_committed");
    var found = new ArrayList<String>();
    try (var consumer =
        new KafkaConsumer<>(settings, new IntegerDeserializer(), new DoubleDeserializer())) {
      var partitions = List.of(new TopicPartition(topic, 0));
      consumer.assign(partitions);
      consumer.seekToBeginning(partitions);
      long deadline = System.nanoTime() + PATIENCE.toNanos();
      while (found.size() < expected.size() && System.nanoTime() < deadline) {
        for (var record : consumer.poll(Duration.ofMillis(200))) {
          found.add(record.key() + "=" + record.value());
        }
      }
    }
    if (!found.equals(expected)) {
      throw new AssertionError(found);
    }
  }
}
