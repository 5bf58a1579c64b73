package onceflow.bench;

import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.util.function.Function;
import org.apache.kafka.common.header.Headers;
import org.apache.kafka.streams.processor.api.ContextualProcessor;
import org.apache.kafka.streams.processor.api.ProcessorContext;
import org.apache.kafka.streams.processor.api.Record;
import org.apache.kafka.streams.processor.api.RecordMetadata;

/** Sends on a summary of each paid order, and a dead letter for each one that cannot be read. */
final class Summarise extends ContextualProcessor<byte[], byte[], byte[], byte[]> {
  static final String PAID = "paid";
  static final String BROKEN = "broken";

  private final Function<ProcessorContext<?, ?>, Summariser> formatOfTask;
  private Summariser format;

  Summarise(Function<ProcessorContext<?, ?>, Summariser> formatOfTask) {
    this.formatOfTask = formatOfTask;
  }

  @Override
  public void init(ProcessorContext<byte[], byte[]> context) {
    super.init(context);
    format = formatOfTask.apply(context);
  }

  @Override
  public void process(Record<byte[], byte[]> input) {
    try {
      byte[] summary = format.summarise(input.value());
      if (summary != null) {
        context().forward(input.withValue(summary), PAID);
      }
    } catch (IOException error) {
      describe(error, context().recordMetadata().orElseThrow(), input.headers());
      context().forward(input, BROKEN);
    }
  }

  /** Adds a dead letter's headers. */
  static void describe(IOException error, RecordMetadata origin, Headers headers) {
    headers
        .add("x-original-topic", text(origin.topic()))
        .add("x-original-partition", text(origin.partition()))
        .add("x-original-offset", text(origin.offset()))
        .add("x-ex-message", text(error.getMessage()));
  }

  private static byte[] text(Object value) {
    return String.valueOf(value).getBytes(StandardCharsets.UTF_8);
  }
}
