package onceflow.bench;

import java.io.IOException;
import java.nio.charset.StandardCharsets;
import org.apache.kafka.common.header.Headers;

/** The headers of a dead letter. */
final class DeadLetters {
  private DeadLetters() {}

  static void describe(IOException error, String topic, int partition, long offset, Headers into) {
    into.add("x-original-topic", text(topic))
        .add("x-original-partition", text(partition))
        .add("x-original-offset", text(offset))
        .add("x-ex-message", text(error.getMessage()));
  }

  private static byte[] text(Object value) {
    return String.valueOf(value).getBytes(StandardCharsets.UTF_8);
  }
}
