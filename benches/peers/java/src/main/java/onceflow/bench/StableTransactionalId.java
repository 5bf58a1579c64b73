package onceflow.bench;

import java.util.HashMap;
import java.util.Map;
import org.apache.kafka.clients.producer.Producer;
import org.apache.kafka.clients.producer.ProducerConfig;
import org.apache.kafka.streams.processor.internals.DefaultKafkaClientSupplier;

/**
 * Keeps the one stream thread's transactional id across restarts.
 *
 * <p>Without a persistent store, Streams draws a new id at each start. The transaction that a crash
 * left open then blocks readers until it times out, instead of being aborted at once.
 */
final class StableTransactionalId extends DefaultKafkaClientSupplier {
  private final String id;

  StableTransactionalId(String id) {
    this.id = id;
  }

  @Override
  public Producer<byte[], byte[]> getProducer(Map<String, Object> config) {
    Map<String, Object> stable = new HashMap<>(config);
    stable.put(ProducerConfig.TRANSACTIONAL_ID_CONFIG, id);
    return super.getProducer(stable);
  }
}
