package onceflow.bench;

import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.HashMap;
import java.util.Locale;
import java.util.Map;
import org.apache.avro.io.BinaryDecoder;
import org.apache.avro.io.BinaryEncoder;
import org.apache.avro.io.DatumReader;
import org.apache.avro.io.DecoderFactory;
import org.apache.avro.io.EncoderFactory;
import org.apache.avro.specific.SpecificData;
import org.apache.avro.specific.SpecificDatumReader;
import org.apache.avro.util.Utf8;
import shop.Item;
import shop.Order;
import shop.Status;
import shop.Summary;

/** Apache Avro's generated classes, with every decoder, encoder and record reused. */
final class AvroSummariser implements Summariser {
  private static final int PREFIX_BYTES = 5;
  private static final Utf8 GOLD = new Utf8("gold");

  private final Registry registry;
  private final byte[] summaryPrefix;
  private final SpecificData model = new SpecificData();
  private final Map<Integer, DatumReader<Order>> readers = new HashMap<>();
  private final ByteArrayOutputStream output = new ByteArrayOutputStream();
  private final BinaryEncoder encoder = EncoderFactory.get().binaryEncoder(output, null);
  private final Summary summary = new Summary();
  private BinaryDecoder decoder;
  private Order order;

  AvroSummariser(Registry registry, String target) {
    this.registry = registry;
    Registry.Registered latest = registry.latest(target + "-value");
    if (!latest.schema().equals(Summary.getClassSchema())) {
      throw new IllegalStateException(target + " has another schema");
    }
    summaryPrefix = ByteBuffer.allocate(PREFIX_BYTES).put((byte) 0).putInt(latest.id()).array();
    model.setFastReaderEnabled(true);
  }

  @Override
  public byte[] summarise(byte[] value) throws IOException {
    read(value);
    if (order.getStatus() != Status.PAID) {
      return null;
    }
    long totalCents = 0;
    for (Item item : order.getItems()) {
      totalCents += item.getQty() * item.getPriceCents();
    }
    summary.setEventId(order.getEventId());
    summary.setOrderId(order.getOrderId());
    summary.setCustomerId(order.getCustomer().getId());
    summary.setCountry(order.getCustomer().getCountry().toString().toUpperCase(Locale.ROOT));
    summary.setLines(order.getItems().size());
    summary.setTotalCents(totalCents);
    summary.setPriority(GOLD.equals(order.getCustomer().getTier()));

    output.reset();
    encoder.writeFixed(summaryPrefix);
    summary.customEncode(encoder);
    encoder.flush();
    return output.toByteArray();
  }

  private void read(byte[] value) throws IOException {
    if (value.length < PREFIX_BYTES || value[0] != 0) {
      throw new IOException("no schema id");
    }
    int id = ByteBuffer.wrap(value).getInt(1);
    int length = value.length - PREFIX_BYTES;
    decoder = DecoderFactory.get().binaryDecoder(value, PREFIX_BYTES, length, decoder);
    order = readers.computeIfAbsent(id, this::readerFor).read(order, decoder);
  }

  private DatumReader<Order> readerFor(int id) {
    return new SpecificDatumReader<>(registry.byId(id), Order.getClassSchema(), model);
  }
}
