package onceflow.bench;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.LocalDateTime;
import java.time.ZoneOffset;
import java.util.HashMap;
import java.util.Map;
import org.apache.flink.table.annotation.DataTypeHint;
import org.apache.flink.table.data.StringData;
import org.apache.flink.table.functions.FunctionContext;
import org.apache.flink.table.functions.ScalarFunction;

/** What Nexmark's queries need beyond SQL. Text stays in Flink's own form, to spare a copy. */
public final class NexmarkFunctions {
  private NexmarkFunctions() {}

  /** The milliseconds since 1970 of a window's bound. */
  public static final class Millis extends ScalarFunction {
    private static final long serialVersionUID = 1;

    /** The bound is in UTC. */
    public long eval(@DataTypeHint("TIMESTAMP(3)") LocalDateTime time) {
      return time.toInstant(ZoneOffset.UTC).toEpochMilli();
    }
  }

  /** How often the letter c stands in a text. */
  public static final class CountOfC extends ScalarFunction {
    private static final long serialVersionUID = 1;

    /** In UTF-8, no other letter has that byte. */
    public long eval(
        @DataTypeHint(value = "STRING", bridgedTo = StringData.class) StringData text) {
      long count = 0;
      for (byte letter : text.toBytes()) {
        count += letter == 'c' ? 1 : 0;
      }
      return count;
    }
  }

  /** The side input, read once from a file and held in memory. */
  public static final class Label extends ScalarFunction {
    private static final long serialVersionUID = 1;
    private transient Map<Long, StringData> labels;

    @Override
    public void open(FunctionContext context) throws IOException {
      labels = new HashMap<>();
      for (String line : Files.readAllLines(Path.of("labels.csv"))) {
        String[] fields = line.split(",");
        labels.put(Long.valueOf(fields[0]), StringData.fromString(fields[1]));
      }
    }

    /** Gives null for a key that has no row. */
    @DataTypeHint(value = "STRING", bridgedTo = StringData.class)
    public StringData eval(Long key) {
      return labels.get(key);
    }
  }
}
