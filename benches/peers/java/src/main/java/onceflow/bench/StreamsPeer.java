package onceflow.bench;

import java.nio.file.Path;
import java.util.Properties;
import java.util.function.Function;
import org.apache.kafka.clients.consumer.ConsumerConfig;
import org.apache.kafka.clients.producer.ProducerConfig;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsConfig;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.processor.api.ProcessorContext;

/** The workloads on Kafka Streams. The benchmark names its topics in the environment. */
public final class StreamsPeer {
  private StreamsPeer() {}

  /** Takes the names of a topology and of a contender, and works until the process is killed. */
  public static void main(String[] args) {
    String source = System.getenv("BENCH_SOURCE");
    String target = System.getenv("BENCH_TARGET");
    boolean suppress = args[1].equals("streams-suppress");
    Topology topology =
        switch (args[0]) {
          case "window" -> Minutes.byCustomer(source, target, suppress);
          case "rekey-window" -> Minutes.byStreet(source, target, suppress);
          case "join" -> PaidOrders.join(source, System.getenv("BENCH_PAYMENTS"), target);
          default -> summaries(source, target, args[0].equals("dedupe"));
        };
    String group = System.getenv("BENCH_GROUP");
    Properties settings = settings(group);
    settings.put(
        StreamsConfig.ROCKSDB_CONFIG_SETTER_CLASS_CONFIG,
        args[0].equals("join") ? ScansOfOneKey.class : PointLookups.class);
    new KafkaStreams(topology, settings, new StableTransactionalId(group)).start();
  }

  private static Topology summaries(String source, String target, boolean dedupe) {
    Function<ProcessorContext<?, ?>, Summariser> format =
        task -> dedupe ? new JsonSummariser(new SeenIds(task)::add) : format(target);
    Topology topology =
        new Topology()
            .addSource("orders", source)
            .addProcessor("summarise", () -> new Summarise(format), "orders")
            .addSink(Summarise.PAID, target, "summarise")
            .addSink(Summarise.BROKEN, source + ".DLT", "summarise");
    if (dedupe) {
      topology.addStateStore(SeenIds.store(), "summarise");
    }
    return topology;
  }

  private static Summariser format(String target) {
    String url = System.getenv("BENCH_REGISTRY");
    return url == null
        ? new JsonSummariser(id -> true)
        : new AvroSummariser(new Registry(url), target);
  }

  private static Properties settings(String group) {
    Properties settings = new Properties();
    settings.put(StreamsConfig.APPLICATION_ID_CONFIG, group);
    settings.put(StreamsConfig.BOOTSTRAP_SERVERS_CONFIG, System.getenv("KAFKA_BROKERS"));
    settings.put(StreamsConfig.STATE_DIR_CONFIG, Path.of("state").toAbsolutePath().toString());
    settings.put(StreamsConfig.PROCESSING_GUARANTEE_CONFIG, StreamsConfig.EXACTLY_ONCE_V2);
    settings.put(StreamsConfig.COMMIT_INTERVAL_MS_CONFIG, 100);
    settings.put(StreamsConfig.DEFAULT_KEY_SERDE_CLASS_CONFIG, Serdes.ByteArraySerde.class);
    settings.put(StreamsConfig.DEFAULT_VALUE_SERDE_CLASS_CONFIG, Serdes.ByteArraySerde.class);
    // Each entry also keeps its whole source record, uncounted, so 64 MiB would fill the heap.
    settings.put(StreamsConfig.STATESTORE_CACHE_MAX_BYTES_CONFIG, 16L << 20);
    // Otherwise a window that the backlog's last record closes may wait for one more record.
    settings.put(StreamsConfig.InternalConfig.EMIT_INTERVAL_MS_KSTREAMS_WINDOWED_AGGREGATION, 0L);
    settings.put(StreamsConfig.mainConsumerPrefix(ConsumerConfig.GROUP_INSTANCE_ID_CONFIG), group);
    settings.put(StreamsConfig.producerPrefix(ProducerConfig.COMPRESSION_TYPE_CONFIG), "lz4");
    if ("tuned".equals(System.getenv("BENCH_BATCHING"))) {
      settings.put(StreamsConfig.producerPrefix(ProducerConfig.BATCH_SIZE_CONFIG), 262_144);
      settings.put(StreamsConfig.producerPrefix(ProducerConfig.LINGER_MS_CONFIG), 100);
      settings.put(StreamsConfig.consumerPrefix(ConsumerConfig.MAX_POLL_RECORDS_CONFIG), 5_000);
    }
    return settings;
  }
}
