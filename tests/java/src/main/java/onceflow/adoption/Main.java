package onceflow.adoption;

import org.apache.kafka.streams.CloseOptions;
import org.apache.kafka.streams.CloseOptions.GroupMembershipOperation;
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
    System.in.readAllBytes();
    spring.close();
    // By default it stays a member until its session ends, and nothing else can take over.
    streams.close(CloseOptions.groupMembershipOperation(GroupMembershipOperation.LEAVE_GROUP));
  }
}
