package onceflow.bench;

import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.UUID;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.processor.PunctuationType;
import org.apache.kafka.streams.processor.api.ProcessorContext;
import org.apache.kafka.streams.state.KeyValueIterator;
import org.apache.kafka.streams.state.KeyValueStore;
import org.apache.kafka.streams.state.StoreBuilder;
import org.apache.kafka.streams.state.Stores;

/**
 * The event ids that one task has seen in the last 24 hours, each with the time when it expires.
 *
 * <p>A window store would expire them itself, but its look-up is a range scan of every segment,
 * which no Bloom filter can skip.
 */
final class SeenIds {
  private static final String STORE = "seen";
  private static final Duration KEEP = Duration.ofHours(24);
  private static final Duration SWEEP_EVERY = Duration.ofSeconds(10);
  private static final int SWEEP_IDS = 10_000;

  private final ProcessorContext<?, ?> task;
  private final KeyValueStore<byte[], Long> expiries;
  private byte[] sweepFrom;

  SeenIds(ProcessorContext<?, ?> task) {
    this.task = task;
    expiries = task.getStateStore(STORE);
    task.schedule(SWEEP_EVERY, PunctuationType.WALL_CLOCK_TIME, this::sweep);
  }

  /** Without the record cache, which only costs time when each key is written once. */
  static StoreBuilder<KeyValueStore<byte[], Long>> store() {
    return Stores.keyValueStoreBuilder(
        Stores.persistentKeyValueStore(STORE), Serdes.ByteArray(), Serdes.Long());
  }

  /** Returns false if the id is a repeat. */
  boolean add(String eventId) {
    UUID id = UUID.fromString(eventId);
    ByteBuffer bytes = ByteBuffer.allocate(16);
    bytes.putLong(id.getMostSignificantBits()).putLong(id.getLeastSignificantBits());
    long now = task.currentSystemTimeMs();
    Long expiry = expiries.get(bytes.array());
    if (expiry != null && expiry > now) {
      return false;
    }
    expiries.put(bytes.array(), now + KEEP.toMillis());
    return true;
  }

  /** Deletes the expired ids in the next slice of the store. */
  private void sweep(long now) {
    try (KeyValueIterator<byte[], Long> entries = expiries.range(sweepFrom, null)) {
      for (int left = SWEEP_IDS; left > 0 && entries.hasNext(); left--) {
        KeyValue<byte[], Long> entry = entries.next();
        if (entry.value <= now) {
          expiries.put(entry.key, null);
        }
      }
      sweepFrom = entries.hasNext() ? entries.next().key : null;
    }
  }
}
