package onceflow.bench;

import java.io.IOException;
import java.util.List;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.springframework.kafka.core.KafkaTemplate;
import org.springframework.kafka.listener.BatchMessageListener;

/** The work of {@link Summarise} for one poll, within the transaction that the container began. */
final class SummariseBatch implements BatchMessageListener<byte[], byte[]> {
  private final Summariser format = new JsonSummariser(id -> true);
  private final KafkaTemplate<byte[], byte[]> template;
  private final String target;

  SummariseBatch(KafkaTemplate<byte[], byte[]> template, String target) {
    this.template = template;
    this.target = target;
  }

  @Override
  public void onMessage(List<ConsumerRecord<byte[], byte[]>> inputs) {
    for (ConsumerRecord<byte[], byte[]> input : inputs) {
      try {
        byte[] summary = format.summarise(input.value());
        if (summary != null) {
          send(target, input, summary);
        }
      } catch (IOException error) {
        // Throwing to an error handler would roll the whole batch back for each broken order.
        DeadLetters.describe(
            error, input.topic(), input.partition(), input.offset(), input.headers());
        send(input.topic() + ".DLT", input, input.value());
      }
    }
  }

  private void send(String topic, ConsumerRecord<byte[], byte[]> input, byte[] value) {
    template.send(
        new ProducerRecord<>(topic, null, input.timestamp(), input.key(), value, input.headers()));
  }
}
