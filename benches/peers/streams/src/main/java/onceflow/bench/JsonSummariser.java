package onceflow.bench;

import com.fasterxml.jackson.databind.DeserializationFeature;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.ObjectReader;
import com.fasterxml.jackson.databind.ObjectWriter;
import com.fasterxml.jackson.databind.json.JsonMapper;
import com.fasterxml.jackson.module.blackbird.BlackbirdModule;
import java.io.IOException;

/** Typed Jackson, with Blackbird. */
final class JsonSummariser implements Summariser {
  private static final ObjectMapper JSON =
      JsonMapper.builder()
          .addModule(new BlackbirdModule())
          .disable(DeserializationFeature.FAIL_ON_UNKNOWN_PROPERTIES)
          .build();
  private static final ObjectReader ORDERS = JSON.readerFor(Order.class);
  private static final ObjectWriter SUMMARIES = JSON.writerFor(Order.Summary.class);

  @Override
  public byte[] summarise(byte[] value) throws IOException {
    Order order = ORDERS.readValue(value);
    return order.isPaid() ? SUMMARIES.writeValueAsBytes(order.summary()) : null;
  }
}
