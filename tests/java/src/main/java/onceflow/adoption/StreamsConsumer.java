package onceflow.adoption;

import java.util.Properties;
import org.apache.kafka.common.serialization.Serde;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.StreamsConfig;
import org.apache.kafka.streams.errors.LogAndContinueExceptionHandler;
import org.apache.kafka.streams.errors.LogAndContinueProcessingExceptionHandler;
import org.apache.kafka.streams.kstream.Consumed;

/** Kafka Streams with its own dead-letter topic, for what it cannot read or cannot process. */
final class StreamsConsumer {
  private StreamsConsumer() {}

  static KafkaStreams start(String brokers, String topic) {
    var settings = new Properties();
    settings.put(StreamsConfig.BOOTSTRAP_SERVERS_CONFIG, brokers);
    settings.put(StreamsConfig.APPLICATION_ID_CONFIG, topic);
    settings.put(StreamsConfig.COMMIT_INTERVAL_MS_CONFIG, 100);
    settings.put(StreamsConfig.ERRORS_DEAD_LETTER_QUEUE_TOPIC_NAME_CONFIG, topic + "-dlt");
    settings.put(
        StreamsConfig.DESERIALIZATION_EXCEPTION_HANDLER_CLASS_CONFIG,
        LogAndContinueExceptionHandler.class);
    settings.put(
        StreamsConfig.PROCESSING_EXCEPTION_HANDLER_CLASS_CONFIG,
        LogAndContinueProcessingExceptionHandler.class);

    Serde<String> text = Serdes.String();
    Serde<Integer> digits =
        Serdes.serdeFrom(
            (name, cents) -> text.serializer().serialize(name, cents.toString()),
            (name, bytes) -> Integer.valueOf(text.deserializer().deserialize(name, bytes)));
    var builder = new StreamsBuilder();
    builder.stream(topic, Consumed.with(text, digits))
        .foreach((key, cents) -> Payments.charge(cents));
    var streams = new KafkaStreams(builder.build(), settings);
    streams.start();
    return streams;
  }
}
