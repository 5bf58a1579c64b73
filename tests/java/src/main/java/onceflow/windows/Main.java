package onceflow.windows;

import java.time.Duration;
import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.StreamsConfig;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.KGroupedStream;
import org.apache.kafka.streams.kstream.KTable;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.kstream.Produced;
import org.apache.kafka.streams.kstream.SessionWindows;
import org.apache.kafka.streams.kstream.Suppressed;
import org.apache.kafka.streams.kstream.TimeWindows;
import org.apache.kafka.streams.kstream.Windowed;
import org.apache.kafka.streams.processor.StateStore;

/**
 * Totals a topic of numbers by key in three kinds of window, until standard input ends. The final
 * results go to the topic's name with ".tumbling", ".hopping" and ".session" after it.
 */
public final class Main {
  private static final Duration GRACE = Duration.ofSeconds(5);

  private Main() {}

  /** Takes the brokers and the topic, whose name its group has too. */
  public static void main(String[] args) throws Exception {
    String topic = args[1];
    var builder = new StreamsBuilder();
    KGroupedStream<String, Totals> numbers =
        builder.stream(topic, Consumed.with(Serdes.String(), Serdes.String()))
            .mapValues(text -> Totals.of(Long.parseLong(text)))
            .groupByKey();
    TimeWindows tumbling = TimeWindows.ofSizeAndGrace(Duration.ofMinutes(1), GRACE);
    TimeWindows hopping = tumbling.advanceBy(Duration.ofSeconds(25));
    SessionWindows session = SessionWindows.ofInactivityGapAndGrace(Duration.ofSeconds(10), GRACE);
    writeFinal(numbers.windowedBy(tumbling).reduce(Totals::plus, store()), topic + ".tumbling");
    writeFinal(numbers.windowedBy(hopping).reduce(Totals::plus, store()), topic + ".hopping");
    writeFinal(numbers.windowedBy(session).reduce(Totals::plus, store()), topic + ".session");

    var settings = new Properties();
    settings.put(StreamsConfig.BOOTSTRAP_SERVERS_CONFIG, args[0]);
    settings.put(StreamsConfig.APPLICATION_ID_CONFIG, topic);
    settings.put(StreamsConfig.COMMIT_INTERVAL_MS_CONFIG, 100);
    // Every update then reaches `suppress` at once, whenever the commits fall.
    settings.put(StreamsConfig.STATESTORE_CACHE_MAX_BYTES_CONFIG, 0);
    try (var streams = new KafkaStreams(builder.build(), settings)) {
      streams.start();
      System.in.readAllBytes();
    }
  }

  /** A short retention would open a new RocksDB for every minute of event time. */
  private static <S extends StateStore> Materialized<String, Totals, S> store() {
    return Materialized.<String, Totals, S>with(Serdes.String(), Totals.SERDE)
        .withRetention(Duration.ofDays(1));
  }

  private static void writeFinal(KTable<Windowed<String>, Totals> windows, String topic) {
    windows
        .suppress(Suppressed.untilWindowCloses(Suppressed.BufferConfig.unbounded()))
        .toStream()
        .map((key, totals) -> KeyValue.pair(key.key(), totals.json(key.window())))
        .to(topic, Produced.with(Serdes.String(), Serdes.String()));
  }
}
