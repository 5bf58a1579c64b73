package onceflow.adoption;

import org.apache.kafka.streams.KafkaStreams;
import org.springframework.context.ConfigurableApplicationContext;

/**
 * Runs consumers that leave dead letters as their frameworks write them, until standard input ends.
 * Each consumer's group has the name of its topic.
 */
public final class Main {
  private Main() {}

  /** Takes the brokers, then the topics of the recoverer, of the retry topics and of Streams. */
  public static void main(String[] args) throws Exception {
    ConfigurableApplicationContext spring = SpringConsumers.start(args[0], args[1], args[2]);
    KafkaStreams streams = StreamsConsumer.start(args[0], args[3]);
    try (spring;
        streams) {
      System.in.readAllBytes();
    }
  }
}
