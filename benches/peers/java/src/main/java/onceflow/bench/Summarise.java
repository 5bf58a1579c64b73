package onceflow.bench;

import java.io.IOException;
import java.util.function.Function;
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
      RecordMetadata at = context().recordMetadata().orElseThrow();
      DeadLetters.describe(error, at.topic(), at.partition(), at.offset(), input.headers());
      context().forward(input, BROKEN);
    }
  }
}
