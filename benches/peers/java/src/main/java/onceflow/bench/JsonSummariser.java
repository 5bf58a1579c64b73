package onceflow.bench;

import com.fasterxml.jackson.databind.DeserializationFeature;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.ObjectReader;
import com.fasterxml.jackson.databind.ObjectWriter;
import com.fasterxml.jackson.databind.json.JsonMapper;
import com.fasterxml.jackson.module.blackbird.BlackbirdModule;
import java.io.IOException;
import java.util.function.Predicate;

/** Typed Jackson, with Blackbird. */
final class JsonSummariser implements Summariser {
  static final ObjectMapper JSON =
      JsonMapper.builder()
          .addModule(new BlackbirdModule())
          .disable(DeserializationFeature.FAIL_ON_UNKNOWN_PROPERTIES)
          .build();
  private static final ObjectReader ORDERS = JSON.readerFor(Order.class);
  private static final ObjectWriter SUMMARIES = JSON.writerFor(Order.Summary.class);

  private final Predicate<String> isNew;

  /** Orders whose event id fails the test are dropped. */
  JsonSummariser(Predicate<String> isNew) {
    this.isNew = isNew;
  }

  @Override
  public byte[] summarise(byte[] value) throws IOException {
    Order order = ORDERS.readValue(value);
    boolean wanted = isNew.test(order.eventId()) && order.isPaid();
    return wanted ? SUMMARIES.writeValueAsBytes(order.summary()) : null;
  }
}
