package onceflow.bench;

import com.fasterxml.jackson.databind.ObjectReader;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.common.utils.Bytes;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.kstream.EmitStrategy;
import org.apache.kafka.streams.kstream.Grouped;
import org.apache.kafka.streams.kstream.KGroupedStream;
import org.apache.kafka.streams.kstream.KStream;
import org.apache.kafka.streams.kstream.KTable;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.kstream.Suppressed;
import org.apache.kafka.streams.kstream.TimeWindows;
import org.apache.kafka.streams.kstream.Windowed;
import org.apache.kafka.streams.processor.api.ContextualFixedKeyProcessor;
import org.apache.kafka.streams.processor.api.FixedKeyRecord;
import org.apache.kafka.streams.state.WindowStore;

/** The final count and sum of each key's orders in each minute of event time. */
final class Minutes {
  private Minutes() {}

  static Topology byCustomer(String source, String target, boolean suppress) {
    var builder = new StreamsBuilder();
    var cents = orders(builder, source, Sale.class).mapValues(Parsed::cents).groupByKey();
    sum(cents, Duration.ofSeconds(5), target, suppress);
    return builder.build();
  }

  /** Only the street and the total go through the repartition topic. */
  static Topology byStreet(String source, String target, boolean suppress) {
    var builder = new StreamsBuilder();
    var cents =
        orders(builder, source, Sale.Shipped.class)
            .map((key, it) -> KeyValue.pair(it.street.getBytes(StandardCharsets.UTF_8), it.cents))
            .groupByKey(Grouped.with(Serdes.ByteArray(), Serdes.Long()));
    var grace = Duration.ofMillis(Long.parseLong(System.getenv("BENCH_GRACE_MS")));
    sum(cents, grace, target, suppress);
    return builder.build();
  }

  private static KStream<byte[], Parsed> orders(
      StreamsBuilder builder, String source, Class<? extends Sale> fields) {
    ObjectReader reader = JsonSummariser.JSON.readerFor(fields);
    KStream<byte[], Parsed> orders =
        builder.<byte[], byte[]>stream(source).processValues(() -> new Parse(reader));
    orders.filter((key, it) -> it.broken != null).mapValues(Parsed::broken).to(source + ".DLT");
    return orders.filter((key, it) -> it.broken == null);
  }

  /** Without {@code suppress}, the store itself emits each window as it closes. */
  private static void sum(
      KGroupedStream<byte[], Long> cents, Duration grace, String target, boolean suppress) {
    // A short retention would open a new RocksDB for every minute of event time.
    var store =
        Materialized.<byte[], byte[], WindowStore<Bytes, byte[]>>with(
                Serdes.ByteArray(), Serdes.ByteArray())
            .withRetention(grace.multipliedBy(2).plusHours(2));
    KTable<Windowed<byte[]>, byte[]> totals =
        cents
            .windowedBy(TimeWindows.ofSizeAndGrace(Duration.ofMinutes(1), grace))
            .emitStrategy(suppress ? EmitStrategy.onWindowUpdate() : EmitStrategy.onWindowClose())
            .aggregate(() -> new byte[16], (key, it, before) -> add(before, it), store);
    if (suppress) {
      totals = totals.suppress(Suppressed.untilWindowCloses(Suppressed.BufferConfig.unbounded()));
    }
    totals.toStream().map(Minutes::result).to(target);
  }

  /** Totals are two longs: the count and the sum. */
  private static byte[] add(byte[] totals, long cents) {
    ByteBuffer old = ByteBuffer.wrap(totals);
    ByteBuffer next = ByteBuffer.allocate(16);
    return next.putLong(old.getLong() + 1).putLong(old.getLong() + cents).array();
  }

  private static KeyValue<byte[], byte[]> result(Windowed<byte[]> key, byte[] totals) {
    ByteBuffer numbers = ByteBuffer.wrap(totals);
    String json =
        "{\"orders\":"
            + numbers.getLong()
            + ",\"totalCents\":"
            + numbers.getLong()
            + ",\"minute\":\""
            + key.window().startTime()
            + "\"}";
    return KeyValue.pair(key.key(), json.getBytes(StandardCharsets.UTF_8));
  }

  /** An order's total, or its bytes if it cannot be read. */
  private record Parsed(long cents, String street, byte[] broken) {}

  /** Sets the event time too, for which a timestamp extractor would parse the order again. */
  private static final class Parse extends ContextualFixedKeyProcessor<byte[], byte[], Parsed> {
    private final ObjectReader sales;

    Parse(ObjectReader sales) {
      this.sales = sales;
    }

    @Override
    public void process(FixedKeyRecord<byte[], byte[]> input) {
      try {
        Sale sale = sales.readValue(input.value());
        Parsed parsed = new Parsed(sale.totalCents(), sale.street(), null);
        context().forward(input.withValue(parsed).withTimestamp(sale.millis()));
      } catch (IOException error) {
        var at = context().recordMetadata().orElseThrow();
        DeadLetters.describe(error, at.topic(), at.partition(), at.offset(), input.headers());
        context().forward(input.withValue(new Parsed(0, null, input.value())));
      }
    }
  }
}
