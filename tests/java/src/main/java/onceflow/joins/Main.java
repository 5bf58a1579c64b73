package onceflow.joins;

import java.time.Duration;
import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.StreamsConfig;
import org.apache.kafka.streams.kstream.JoinWindows;
import org.apache.kafka.streams.kstream.KStream;
import org.apache.kafka.streams.kstream.StreamJoined;
import org.apache.kafka.streams.kstream.ValueJoiner;
import org.apache.kafka.streams.state.BuiltInDslStoreSuppliers;

/**
 * Joins two topics of numbers by key in three ways, until standard input ends. The results go to
 * the left topic's name with ".inner", ".left" and ".outer" after it.
 */
public final class Main {
  private Main() {}

  /** Takes the brokers, the left topic, whose name its group has too, and the right topic. */
  public static void main(String[] args) throws Exception {
    var builder = new StreamsBuilder();
    KStream<String, String> left = builder.stream(args[1]);
    KStream<String, String> right = builder.stream(args[2]);
    // The grace covers all of the input, so the order in which the topics are fetched cannot count.
    JoinWindows interval =
        JoinWindows.ofTimeDifferenceAndGrace(Duration.ofSeconds(5), Duration.ofMinutes(20))
            .before(Duration.ofSeconds(2));
    ValueJoiner<String, String, String> pair =
        (own, other) -> own == null ? other : "[" + own + "," + other + "]";
    left.join(right, pair, interval, stores()).to(args[1] + ".inner");
    left.leftJoin(right, pair, interval, stores()).to(args[1] + ".left");
    left.outerJoin(right, pair, interval, stores()).to(args[1] + ".outer");

    var settings = new Properties();
    settings.put(StreamsConfig.BOOTSTRAP_SERVERS_CONFIG, args[0]);
    settings.put(StreamsConfig.APPLICATION_ID_CONFIG, args[1]);
    settings.put(StreamsConfig.COMMIT_INTERVAL_MS_CONFIG, 100);
    settings.put(StreamsConfig.DEFAULT_KEY_SERDE_CLASS_CONFIG, Serdes.StringSerde.class);
    settings.put(StreamsConfig.DEFAULT_VALUE_SERDE_CLASS_CONFIG, Serdes.StringSerde.class);
    // Unmatched records are otherwise looked for only once a second, and only when a record comes.
    settings.put(
        StreamsConfig.InternalConfig.EMIT_INTERVAL_MS_KSTREAMS_OUTER_JOIN_SPURIOUS_RESULTS_FIX, 0L);
    try (var streams = new KafkaStreams(builder.build(), settings)) {
      streams.start();
      System.in.readAllBytes();
    }
  }

  private static StreamJoined<String, String, String> stores() {
    return StreamJoined.with(Serdes.String(), Serdes.String(), Serdes.String())
        .withDslStoreSuppliers(BuiltInDslStoreSuppliers.IN_MEMORY)
        .withLoggingDisabled();
  }
}
