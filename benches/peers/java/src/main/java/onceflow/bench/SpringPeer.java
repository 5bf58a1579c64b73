package onceflow.bench;

import java.util.Map;
import org.apache.kafka.clients.consumer.ConsumerConfig;
import org.apache.kafka.clients.producer.ProducerConfig;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;
import org.springframework.kafka.core.ConsumerFactory;
import org.springframework.kafka.core.DefaultKafkaConsumerFactory;
import org.springframework.kafka.core.DefaultKafkaProducerFactory;
import org.springframework.kafka.core.KafkaTemplate;
import org.springframework.kafka.core.ProducerFactory;
import org.springframework.kafka.listener.ContainerProperties;
import org.springframework.kafka.listener.KafkaMessageListenerContainer;
import org.springframework.kafka.transaction.KafkaTransactionManager;

/** A backlog of orders on Spring Kafka. The benchmark names its topics in the environment. */
public final class SpringPeer {
  /** A poll is a transaction, so this stands in for the others' commit interval of 100 ms. */
  private static final int RECORDS_PER_POLL = 20_000;

  private SpringPeer() {}

  /** Works until the process is killed. */
  public static void main(String[] args) {
    String brokers = System.getenv("KAFKA_BROKERS");
    String group = System.getenv("BENCH_GROUP");
    ProducerFactory<byte[], byte[]> producers = producers(brokers, group);
    var template = new KafkaTemplate<>(producers);
    template.setMicrometerEnabled(false);

    var container = new ContainerProperties(System.getenv("BENCH_SOURCE"));
    container.setKafkaAwareTransactionManager(new KafkaTransactionManager<>(producers));
    container.setMessageListener(new SummariseBatch(template, System.getenv("BENCH_TARGET")));
    container.setMicrometerEnabled(false);
    new KafkaMessageListenerContainer<>(consumers(brokers, group), container).start();
  }

  private static ProducerFactory<byte[], byte[]> producers(String brokers, String group) {
    Map<String, Object> settings =
        Map.of(
            ProducerConfig.BOOTSTRAP_SERVERS_CONFIG, brokers,
            ProducerConfig.COMPRESSION_TYPE_CONFIG, "lz4",
            ProducerConfig.BATCH_SIZE_CONFIG, 262_144,
            ProducerConfig.LINGER_MS_CONFIG, 100);
    var bytes = new ByteArraySerializer();
    var factory = new DefaultKafkaProducerFactory<>(settings, bytes, bytes);
    factory.setTransactionIdPrefix(group + "-");
    return factory;
  }

  private static ConsumerFactory<byte[], byte[]> consumers(String brokers, String group) {
    Map<String, Object> settings =
        Map.of(
            ConsumerConfig.BOOTSTRAP_SERVERS_CONFIG, brokers,
            ConsumerConfig.GROUP_ID_CONFIG, group,
            ConsumerConfig.GROUP_INSTANCE_ID_CONFIG, group,
            ConsumerConfig.ISOLATION_LEVEL_CONFIG, "read_committed",
            ConsumerConfig.AUTO_OFFSET_RESET_CONFIG, "earliest",
            ConsumerConfig.MAX_POLL_RECORDS_CONFIG, RECORDS_PER_POLL);
    var bytes = new ByteArrayDeserializer();
    return new DefaultKafkaConsumerFactory<>(settings, bytes, bytes);
  }
}
