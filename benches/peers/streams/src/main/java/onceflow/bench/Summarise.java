package onceflow.bench;

import com.fasterxml.jackson.databind.DeserializationFeature;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.ObjectReader;
import com.fasterxml.jackson.databind.ObjectWriter;
import com.fasterxml.jackson.databind.json.JsonMapper;
import com.fasterxml.jackson.module.blackbird.BlackbirdModule;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import org.apache.kafka.streams.processor.api.ContextualProcessor;
import org.apache.kafka.streams.processor.api.Record;
import org.apache.kafka.streams.processor.api.RecordMetadata;

/** Sends on a summary of each paid order, and a dead letter for each one that cannot be read. */
final class Summarise extends ContextualProcessor<byte[], byte[], byte[], byte[]> {
  static final String PAID = "paid";
  static final String BROKEN = "broken";

  private static final ObjectMapper JSON =
      JsonMapper.builder()
          .addModule(new BlackbirdModule())
          .disable(DeserializationFeature.FAIL_ON_UNKNOWN_PROPERTIES)
          .build();
  private static final ObjectReader ORDERS = JSON.readerFor(Order.class);
  private static final ObjectWriter SUMMARIES = JSON.writerFor(Order.Summary.class);

  @Override
  public void process(Record<byte[], byte[]> input) {
    try {
      Order order = ORDERS.readValue(input.value());
      if (order.isPaid()) {
        context().forward(input.withValue(SUMMARIES.writeValueAsBytes(order.summary())), PAID);
      }
    } catch (IOException error) {
      RecordMetadata origin = context().recordMetadata().orElseThrow();
      input
          .headers()
          .add("x-original-topic", text(origin.topic()))
          .add("x-original-partition", text(origin.partition()))
          .add("x-original-offset", text(origin.offset()))
          .add("x-ex-message", text(error.getMessage()));
      context().forward(input, BROKEN);
    }
  }

  private static byte[] text(Object value) {
    return String.valueOf(value).getBytes(StandardCharsets.UTF_8);
  }
}
