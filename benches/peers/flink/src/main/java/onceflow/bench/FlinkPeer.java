package onceflow.bench;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Objects;
import java.util.concurrent.ExecutionException;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.table.api.TableEnvironment;

/** Runs files of Flink SQL on a cluster within this process, which listens only on loopback. */
public final class FlinkPeer {
  private static final Pattern VARIABLE = Pattern.compile("\\$\\{(\\w+)}");
  private static final Pattern COMMENT = Pattern.compile("(?m)^\\s*--.*$");
  private static final Pattern END_OF_STATEMENT = Pattern.compile("(?m);\\s*$");
  private static final Pattern SET = Pattern.compile("SET '(.+)' = '(.*)'");

  private FlinkPeer() {}

  /**
   * Takes the paths of the files, and works until the process is killed or the job fails.
   *
   * <p>A statement ends with a semicolon at the end of a line, and the one that starts the job
   * comes last. Variables are filled in from the environment, as in a topology file.
   */
  public static void main(String[] args)
      throws IOException, InterruptedException, ExecutionException {
    TableEnvironment tables = TableEnvironment.create(settings());
    StringBuilder files = new StringBuilder();
    for (String path : args) {
      files.append(Files.readString(Path.of(path)));
    }
    String script = COMMENT.matcher(files).replaceAll("");
    for (String statement : END_OF_STATEMENT.split(withVariables(script).strip())) {
      // Only Flink's SQL client runs SET itself.
      Matcher set = SET.matcher(statement.strip());
      if (set.matches()) {
        tables.getConfig().set(set.group(1), set.group(2));
      } else {
        tables.executeSql(statement).await();
      }
    }
  }

  private static String withVariables(String script) {
    return VARIABLE
        .matcher(script)
        .replaceAll(found -> Matcher.quoteReplacement(variable(found.group(1))));
  }

  private static String variable(String name) {
    return Objects.requireNonNull(System.getenv(name), () -> name + " is not set");
  }

  private static Configuration settings() {
    Configuration settings = new Configuration();
    settings.setString("rest.address", "127.0.0.1");
    settings.setString("rest.bind-address", "127.0.0.1");
    settings.setString("rest.bind-port", "0");
    settings.setString("jobmanager.bind-host", "127.0.0.1");
    settings.setString("taskmanager.bind-host", "127.0.0.1");
    settings.setString("taskmanager.host", "127.0.0.1");
    settings.setString("parallelism.default", "1");
    settings.setString("pipeline.object-reuse", "true");
    settings.setString("state.backend.type", "hashmap");
    settings.setString("execution.checkpointing.mode", "EXACTLY_ONCE");
    settings.setString("execution.checkpointing.interval", "1s");
    settings.setString("execution.checkpointing.dir", Path.of("checkpoints").toUri().toString());
    // A restart would hide a fault in the figures.
    settings.setString("restart-strategy.type", "none");
    settings.setString("table.local-time-zone", "UTC");
    return settings;
  }
}
