package onceflow.bench;

import java.util.Map;
import org.apache.kafka.streams.state.RocksDBConfigSetter;
import org.rocksdb.BlockBasedTableConfig;
import org.rocksdb.Options;

/**
 * Tunes RocksDB for a join, whose look-up is a scan of one key's range of time.
 *
 * <p>Only a Bloom filter of prefixes can skip a scan. A stored key begins with the record's key.
 */
public final class ScansOfOneKey implements RocksDBConfigSetter {
  private static final int ORDER_ID_BYTES = "ord-000000000".length();

  private final PointLookups filters = new PointLookups();

  @Override
  public void setConfig(String store, Options options, Map<String, Object> settings) {
    filters.setConfig(store, options, settings);
    options.useCappedPrefixExtractor(ORDER_ID_BYTES);
    options.setMemtableWholeKeyFiltering(false);
    BlockBasedTableConfig tables = (BlockBasedTableConfig) options.tableFormatConfig();
    options.setTableFormatConfig(tables.setWholeKeyFiltering(false));
  }

  @Override
  public void close(String store, Options options) {
    filters.close(store, options);
  }
}
