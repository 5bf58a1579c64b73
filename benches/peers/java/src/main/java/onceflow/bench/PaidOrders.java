package onceflow.bench;

import com.fasterxml.jackson.databind.ObjectReader;
import com.fasterxml.jackson.databind.ObjectWriter;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.time.Duration;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.JoinWindows;
import org.apache.kafka.streams.kstream.KStream;
import org.apache.kafka.streams.kstream.Produced;
import org.apache.kafka.streams.kstream.StreamJoined;

/** The inner join of orders and payments. Each side stores only the field that a match needs. */
final class PaidOrders {
  private static final ObjectReader ORDERS = JsonSummariser.JSON.readerFor(Placed.class);
  private static final ObjectReader PAYMENTS = JsonSummariser.JSON.readerFor(Payment.class);
  private static final ObjectWriter MATCHES = JsonSummariser.JSON.writerFor(Match.class);

  private PaidOrders() {}

  static Topology join(String orders, String payments, String target) {
    var builder = new StreamsBuilder();
    var keyed = Consumed.with(Serdes.String(), Serdes.ByteArray());
    KStream<String, Long> customers =
        builder.stream(orders, keyed)
            .mapValues(it -> PaidOrders.<Placed>read(ORDERS, it).customerId);
    KStream<String, String> paymentIds =
        builder.stream(payments, keyed)
            .mapValues(it -> PaidOrders.<Payment>read(PAYMENTS, it).paymentId);
    // A task merges its two partitions by timestamp, and each is in order, so no record is late.
    var within = JoinWindows.ofTimeDifferenceWithNoGrace(Duration.ofMinutes(15));
    var stored = StreamJoined.with(Serdes.String(), Serdes.Long(), Serdes.String());
    customers
        .join(paymentIds, PaidOrders::match, within, stored)
        .to(target, Produced.with(Serdes.String(), Serdes.ByteArray()));
    return builder.build();
  }

  private static <T> T read(ObjectReader reader, byte[] value) {
    try {
      return reader.readValue(value);
    } catch (IOException error) {
      throw new UncheckedIOException(error);
    }
  }

  private static byte[] match(String orderId, Long customerId, String paymentId) {
    try {
      return MATCHES.writeValueAsBytes(new Match(orderId, customerId, paymentId));
    } catch (IOException error) {
      throw new UncheckedIOException(error);
    }
  }

  record Placed(long customerId) {}

  record Payment(String paymentId) {}

  record Match(String orderId, long customerId, String paymentId) {}
}
