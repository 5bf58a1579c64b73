package onceflow.windows;

import java.nio.ByteBuffer;
import org.apache.kafka.common.serialization.Serde;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.kstream.Window;

/** What is known of the numbers in one window. */
record Totals(long count, long sum, long min, long max) {
  static final Serde<Totals> SERDE =
      Serdes.serdeFrom(
          (topic, totals) -> totals == null ? null : totals.encode(),
          (topic, bytes) -> bytes == null ? null : decode(ByteBuffer.wrap(bytes)));

  static Totals of(long number) {
    return new Totals(1, number, number, number);
  }

  Totals plus(Totals other) {
    return new Totals(
        count + other.count, sum + other.sum, Math.min(min, other.min), Math.max(max, other.max));
  }

  String json(Window window) {
    return "{\"start\":\"%s\",\"end\":\"%s\",\"count\":%s,\"sum\":%s,\"min\":%s,\"max\":%s}"
        .formatted(window.startTime(), window.endTime(), count, sum, min, max);
  }

  private byte[] encode() {
    return ByteBuffer.allocate(32).putLong(count).putLong(sum).putLong(min).putLong(max).array();
  }

  private static Totals decode(ByteBuffer bytes) {
    return new Totals(bytes.getLong(), bytes.getLong(), bytes.getLong(), bytes.getLong());
  }
}
