package onceflow.bench;

import java.time.Instant;
import java.util.List;

/** The fields of an order that the windows need. */
public final class Sale {
  private String occurredAt;
  private List<Order.Item> items;

  public void setOccurredAt(String occurredAt) {
    this.occurredAt = occurredAt;
  }

  public void setItems(List<Order.Item> items) {
    this.items = items;
  }

  long millis() {
    return Instant.parse(occurredAt).toEpochMilli();
  }

  long totalCents() {
    return Order.totalCents(items);
  }
}
