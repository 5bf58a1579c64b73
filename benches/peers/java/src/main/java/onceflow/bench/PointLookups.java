package onceflow.bench;

import java.util.Map;
import org.apache.kafka.streams.state.RocksDBConfigSetter;
import org.rocksdb.BlockBasedTableConfig;
import org.rocksdb.BloomFilter;
import org.rocksdb.Cache;
import org.rocksdb.CompressionType;
import org.rocksdb.DataBlockIndexType;
import org.rocksdb.LRUCache;
import org.rocksdb.Options;

/** Tunes RocksDB for look-ups of random keys, most of which are absent. */
public final class PointLookups implements RocksDBConfigSetter {
  private static final Cache SHARED_CACHE = new LRUCache(128L << 20);

  private final BloomFilter filter = new BloomFilter(10);

  @Override
  public void setConfig(String store, Options options, Map<String, Object> settings) {
    BlockBasedTableConfig tables = (BlockBasedTableConfig) options.tableFormatConfig();
    tables.setBlockCache(SHARED_CACHE);
    tables.setFilterPolicy(filter);
    tables.setDataBlockIndexType(DataBlockIndexType.kDataBlockBinaryAndHash);
    options.setTableFormatConfig(tables);
    options.setCompressionType(CompressionType.NO_COMPRESSION);
    options.setMemtablePrefixBloomSizeRatio(0.02);
    options.setMemtableWholeKeyFiltering(true);
  }

  @Override
  public void close(String store, Options options) {
    filter.close();
  }
}
